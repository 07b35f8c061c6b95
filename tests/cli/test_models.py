"""Models as dbt users write them, and the tests and controls that gate a release."""

import json
import re

import polars
import pytest

ORDERS = "id,customer,status,amount\n1,a,paid,10.50\n2,b,paid,4.00\n3,a,void,1.00\n"
TOTAL = "SELECT sum(amount) AS amount FROM {{ ref('orders') }}"


@pytest.fixture
def shop(project):
    project.sources(orders={"primary_key": "id"}, customers={"primary_key": "id"})
    project.drop("orders/a.csv", ORDERS)
    project.drop("customers/a.csv", "id,name\na,Ada\nb,Bo\n")
    return project


def built(project):
    """The models that the last release worked out."""
    return project.text("SELECT built FROM ledger.releases ORDER BY release_id DESC LIMIT 1")[0][0]


def schema(project, model, **entry):
    project.write("models/schema.yml", json.dumps({"version": 2, "models": [{"name": model, **entry}]}))


def test_a_dbt_project_runs_as_it_is(shop):
    shop.write(
        "dbt_project.yml",
        "name: shop\nprofile: shop\nvars:\n  shop: {statuses: [paid, void]}\n"
        "models:\n  shop:\n    +materialized: view\n"
        "    staging: {+materialized: ephemeral}\n    old: {+enabled: false}\n",
    )
    shop.write("models/docs.md", "{% docs orders %}Orders.{% enddocs %}")
    shop.write("models/old/gone.sql", "SELECT {{ broken(")
    shop.write("macros/unused.sql", "{% macro grant() %}{% do run_query('GRANT') %}{% endmacro %}")
    shop.write(
        "macros/pivot.sql",
        "{% macro statuses() %}{{ return(var('statuses')) }}{% endmacro %}\n"
        "{% macro pivot(value='amount') %}{% set sums = [] %}{% for s in statuses() %}"
        "{% do sums.append(\"sum(iff(status = '\" ~ s ~ \"', \" ~ value ~ ', 0)) AS ' ~ s.upper()) %}"
        "{% endfor %}{{ sums | join(', ') }}{% endmacro %}",
    )
    shop.write("models/staging/stg_orders.sql", "SELECT * FROM {{ source('shop', 'orders') }};")
    shop.write(
        "models/marts/spend.sql",
        "{{ config(materialized='incremental', unique_key='k', tags=['daily']) }}\n"
        "SELECT {{ dbt_utils.generate_surrogate_key(['customer', 'NULL']) }} AS k, {{ shop.pivot() }}\n"
        "FROM {{ ref('stg_orders') }} {% if is_incremental() %}WHERE id > (SELECT max(id) FROM {{ this }}){% endif %}\n"
        "GROUP BY stg_orders.customer",
    )
    status = {"name": "void", "tests": [{"accepted_values": {"values": [0, 1]}}]}
    schema(shop, "spend", description="{{ doc('orders') }}", columns=[status])
    shop.run()
    key = shop.text("SELECT md5('a-_dbt_utils_surrogate_key_null_')")[0][0]
    assert shop.rows(f"SELECT paid, void FROM marts.spend WHERE k = '{key}'") == [(10.5, 1)]
    assert built(shop) == "spend"
    assert not (shop.root / "lake/staging").exists()


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("SELECT *\nFROM {{ ref('order') }}", ["m.sql, line 2", "Did you mean `orders`"]),
        ("SELECT 1\n{% if %}", ["m.sql, line 2", "syntax error"]),
        ("SELECT 1,\n{{ run_started_at }}", ["m.sql, line 2", "run_started_at"]),
        ("SELECT {{ var('rate') }}", ["var('rate')", "landfall.yml"]),
        ("SELECT {{ dbt_utils.star(ref('orders')) }}", ["dbt_utils.star is not supported"]),
        ("SELECT '{{ env_var('HOME') }}'", ["env_var is not supported"]),
        ("{{ config(post_hook='DELETE FROM x') }} SELECT 1", ["post_hook"]),
        ("{{ config(materialized='snapshot') }} SELECT 1", ["snapshot"]),
        ("SELECT * FROM {{ source('a', 'orders') }}, {{ source('b', 'orders') }}", ["both reach"]),
        ("SELECT * FROM {{ ref('m') }}", ["cycle"]),
        ("SELECT 1\nFROM marts.nowhere", ["m.sql, line 2", "no table marts.nowhere"]),
        ("SELECT 1\nFROM orders GROUP 1", ["m.sql, line 2", "syntax error"]),
        ("COPY (SELECT 1) TO 'out.csv'", ["can only read"]),
        ("SELECT {{ forever() }}", ["macros/loop.sql", "deep"]),
    ],
)
def test_a_wrong_project_is_refused_before_anything_runs(shop, model, words):
    shop.write("macros/loop.sql", "{% macro forever() %}{{ forever() }}{% endmacro %}")
    shop.write("models/m.sql", model)
    said = shop.run(status=2)
    assert all(word in said for word in words), said
    assert shop.rows("SELECT count(*) FROM ledger.batches") == [(0,)]


@pytest.mark.parametrize("mistake", ["amnt", "amount + status", "lower(id, id)", "nofn(id)"])
def test_an_sql_error_names_the_typed_line(shop, mistake):
    loop = "{% for n in range(9) %}\n{{ n }} AS c{{ n }},\n{% endfor %}"
    shop.write("models/m.sql", f"SELECT\n{loop}\n{mistake} AS x\nFROM {{{{ ref('orders') }}}}")
    assert "models/m.sql, line 5" in shop.run(status=1)


@pytest.mark.parametrize(
    ("entry", "shown"),
    [
        ({"columns": [{"name": "customer", "tests": ["unique"]}]}, r"unique\(m.customer\).*\n.*n_rows\n +a +2"),
        ({"columns": [{"name": "nullif(id, 2)", "tests": ["not_null"]}]}, r"1 row breaks it\n.*\n +2 +b"),
        (
            {"columns": [{"name": "status", "tests": [{"relationships": {"to": "ref('customers')", "field": "id"}}]}]},
            r"3 rows break it[^$]*void",
        ),
        (
            {"tests": [{"dbt_utils.unique_combination_of_columns": {"combination_of_columns": ["customer"]}}]},
            r"a +2",
        ),
        ({"columns": [{"name": "amount", "data_tests": [{"at_least": {"least": 2}}]}]}, r"at_least[^$]*1\.00"),
    ],
)
def test_a_failed_test_shows_its_rows_and_ingestion_goes_on(shop, entry, shown):
    shop.write("models/m.sql", "SELECT * FROM {{ ref('orders') }}")
    shop.write(
        "tests/generic/at_least.sql",
        "{% test at_least(model, column_name, least) %}"
        "SELECT * FROM {{ model }} WHERE {{ column_name }} < {{ least }}{% endtest %}",
    )
    schema(shop, "m", **entry)
    assert re.search(shown, shop.run(status=1))
    assert shop.rows("SELECT count(*) FROM integration.orders") == [(3,)]
    assert not list((shop.root / "lake").glob("marts/**/*.*"))


def test_severity_where_and_thresholds_soften_a_test(shop):
    shop.write("models/m.sql", "SELECT * FROM {{ ref('orders') }}")
    tests = [
        {"unique": {"name": "soft", "config": {"severity": "warn"}}},
        {"unique": {"config": {"where": "status = 'paid'"}}},
        {"unique": {"name": "tolerant", "error_if": ">1"}},
    ]
    schema(shop, "m", columns=[{"name": "customer", "tests": tests}])
    assert re.findall(r"test (\S+) warns", shop.run()) == ["soft", "tolerant"]


def test_an_unknown_test_is_refused(shop):
    shop.write("models/m.sql", TOTAL)
    schema(shop, "m", tests=["dbt_expectations.expect_anything"])
    assert "dbt_expectations.expect_anything" in shop.run(status=2)


def test_control_characters_in_offending_rows_are_escaped(shop):
    shop.write("tests/none.sql", "SELECT chr(27) || '[2J' AS text")
    assert "\x1b" not in shop.run(status=1)


def test_controls_are_recorded_and_compared_by_value(shop):
    controls = {"total": {"sql": TOTAL, "equals": 15.5}, "orders": {"sql": "SELECT count(*) FROM integration.orders"}}
    shop.settings(sources={"orders": {}, "customers": {}}, controls=controls)
    shop.run()
    assert json.loads(shop.text("SELECT controls FROM ledger.releases")[0][0]) == {"total": "15.50", "orders": "3"}
    assert "it is 16.50, and should be 15.5" in shop.load("orders/b.csv", "id,amount\n4,1\n", status=1)


def test_only_what_changed_is_built(shop):
    shop.write("models/staging/total.sql", TOTAL)
    shop.write("models/twice.sql", "SELECT amount * 2 AS amount FROM {{ ref('total') }}")
    shop.write("models/names.sql", "SELECT name FROM {{ ref('customers') }}")
    shop.run()
    shop.run()
    assert shop.rows("SELECT count(*) FROM ledger.releases") == [(1,)]
    shop.load("customers/b.csv", "id,name\nc,Cy\n")
    assert built(shop) == "names"
    shop.drop("orders/b.csv", "id,amount\n4,1\n")
    planned = shop.call("run", "--dry-run")
    assert "twice" in planned.stdout + planned.stderr
    assert "names" not in planned.stdout + planned.stderr
    shop.run("--select", "total")
    assert (built(shop), shop.rows("SELECT * FROM marts.twice")) == ("total", [(31,)])
    shop.run()
    assert (built(shop), shop.rows("SELECT * FROM marts.twice")) == ("twice", [(33,)])
    for key, choice in ((5, "total+"), (6, "+twice")):
        shop.drop(f"orders/{key}.csv", f"id,amount\n{key},1\n")
        shop.run("--select", choice)
        assert built(shop) == "total; twice"
    assert "Did you mean `twice`" in shop.run("--select", "twise", status=2)


@pytest.mark.parametrize("declared", [{}, {"id": "integer"}])
def test_a_model_waits_for_its_source_and_the_others_publish(project, declared):
    project.sources(orders={}, refunds={"columns": declared})
    project.write("models/total.sql", TOTAL)
    project.write("models/staging/stg_refunds.sql", "SELECT * FROM {{ ref('refunds') }}")
    project.write("models/refunded.sql", "SELECT sum(amount) AS amount FROM {{ ref('stg_refunds') }}")
    schema(project, "refunded", columns=[{"name": "amount", "tests": ["not_null"]}])
    assert re.search("refunded waits.*refunds", project.load("orders/a.csv", ORDERS))
    assert project.rows("SELECT * FROM marts.total") == [(15.5,)]
    project.load("refunds/a.csv", "id,amount\n1,2.5\n")
    assert project.rows("SELECT * FROM marts.refunded") == [(2.5,)]


def test_models_can_read_every_table(shop):
    tables = ["raw.orders", "staged.orders", "quarantine.orders", "conflicts.orders", "ledger.batches"]
    shop.write("models/m.sql", "SELECT " + ", ".join(f"(SELECT count(*) FROM {t}) c{n}" for n, t in enumerate(tables)))
    shop.run()
    assert shop.rows("SELECT * FROM marts.m") == [(3, 3, 0, 0, 2)]
    shop.load("orders/b.csv", "id,customer,status,amount\n1,a,paid,9\n,a,paid,1\n", status=3)
    assert shop.rows("SELECT * FROM marts.m") == [(5, 4, 1, 2, 3)]


def test_queries_outlive_a_broken_model_and_need_no_lake(shop):
    assert shop.rows("SELECT count(*) FROM integration.orders") == [(0,)]
    shop.write("models/m.sql", TOTAL)
    shop.run()
    shop.write("models/m.sql", "{% broken")
    assert shop.rows("SELECT * FROM m") == [(15.5,)]
    assert ("marts", "m") in shop.text("SHOW TABLES")
    assert shop.text("DESCRIBE marts.m") == [("amount", "decimal(38,2)")]


def test_outside_readers_get_every_type_and_empty_tables(shop):
    columns = "id, id / 2 AS half, NULL AS nothing, [id] AS list, {'a': status} AS pair, now() AS at, 1.50 AS exact"
    shop.write("models/m.sql", f"SELECT {columns} FROM {{{{ ref('orders') }}}} WHERE id = 1")
    shop.write("models/empty.sql", "SELECT * FROM {{ ref('m') }} WHERE false")
    shop.run()
    (row,) = polars.read_delta(str(shop.root / "lake/marts/m")).to_dicts()
    assert row | {"at": 0} == {
        "id": 1,
        "half": 0.5,
        "nothing": None,
        "list": [1],
        "pair": {"a": "paid"},
        "at": 0,
        "exact": 1.5,
    }
    assert polars.read_delta(str(shop.root / "lake/marts/empty")).shape == (0, 7)


def test_a_model_spills_and_one_that_cannot_names_the_remedy(project, monkeypatch):
    monkeypatch.setenv("LANDFALL_MODEL_MEMORY_MB", "32")
    project.sources(t={})
    project.write(
        "models/staging/wide.sql", "SELECT value AS n, md5(value::text) AS k FROM generate_series(1, 1000000)"
    )
    project.write("models/grouped.sql", "SELECT count(*) AS n FROM (SELECT k FROM wide GROUP BY k)")
    project.write("models/joined.sql", "SELECT count(*) AS n, sum(a.n - b.n) AS gap FROM wide a JOIN wide b USING (k)")
    project.write("models/sorted.sql", "SELECT k FROM wide ORDER BY k")
    project.run()
    assert project.rows("SELECT * FROM grouped, joined, (SELECT count(*) FROM sorted)") == [(10**6, 10**6, 0, 10**6)]
    project.write(
        "models/whole.sql", "SELECT array_agg(k) AS keys, array_agg(n) AS ups, array_agg(-n) AS downs FROM wide"
    )
    assert "config(engine='athena')" in project.run(status=1)


def test_an_athena_model_runs_on_datafusion_locally(shop):
    shop.write("models/m.sql", "{{ config(engine='athena') }}" + TOTAL)
    shop.run()
    assert shop.rows("SELECT * FROM marts.m") == [(15.5,)]
