"""The examples give the figures that they promise, and the marts that DuckDB gives for the same SQL."""

import shutil
from decimal import Decimal
from pathlib import Path

import duckdb
import jinja2
import polars
import pytest
import yaml

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def load(project, example, status=0):
    shutil.copytree(EXAMPLES / example, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("lake"))
    project.run(status=status)


def test_atlasmart_ends_at_690_in_any_order_of_arrival(project):
    shutil.copytree(
        EXAMPLES / "atlasmart", project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("lake", "landing")
    )
    for file in sorted((EXAMPLES / "atlasmart/landing").glob("*/*"), reverse=True):
        project.load(f"{file.parent.name}/{file.name}", file.read_bytes(), status=3 if "malformed" in file.name else 0)
    totals = "sum(lines), sum(orders), sum(units), sum(gmv), sum(cost), sum(profit)"
    assert project.rows(f"SELECT {totals} FROM marts.daily_sales") == [(8, 5, 10, 690, 425, 265)]
    assert project.rows("SELECT sum(units) FROM marts.stock") == [(137,)]
    assert project.rows("SELECT count(*) FROM quarantine.sales") == [(4,)]


def test_the_change_feed_applies_updates_and_deletes(project):
    load(project, "change-feed")
    plans = project.rows("SELECT plan, monthly_revenue FROM marts.plans ORDER BY 1")
    assert plans == [("basic", 19), ("business", 249), ("team", 79)]
    assert project.rows("SELECT account_id, new_plan FROM marts.plan_changes ORDER BY 1") == [
        (1, "team"),
        (2, "business"),
    ]


def test_rentals_drop_delisted_homes_city_by_city(project):
    load(project, "rentals")
    assert project.rows("SELECT id FROM integration.listings ORDER BY 1") == [(101,), (103,), (104,), (201,), (202,)]


class DbtUtils:
    @staticmethod
    def generate_surrogate_key(columns):
        return "md5(" + " || '-' || ".join(f"{column}::text" for column in columns) + ")"


def comparable(rows):
    rounded = [[round(float(v), 9) if isinstance(v, float | Decimal) else v for v in row] for row in rows]
    return sorted(rounded, key=lambda row: [str(v) for v in row if isinstance(v, str)])


@pytest.mark.parametrize("example", ["payments", "rentals"])
def test_marts_equal_duckdbs(project, example):
    load(project, example)
    settings, db = yaml.safe_load((project.root / "landfall.yml").read_text()), duckdb.connect()
    db.execute("SET TimeZone = 'UTC'")
    for source in settings["sources"]:
        db.register(source, polars.read_delta(str(project.root / "lake/integration" / source)).to_arrow())
    macros = "".join(file.read_text() for file in project.root.glob("macros/*.sql"))

    def ref(name):
        (file,) = project.root.glob(f"models/*/{name}.sql")
        names = {
            "ref": ref,
            "source": lambda _, table: table,
            "var": settings.get("vars", {}).get,
            "dbt_utils": DbtUtils,
        }
        db.execute(f"CREATE TABLE IF NOT EXISTS {name} AS {jinja2.Template(macros + file.read_text()).render(names)}")
        return name

    marts = [file.stem for file in project.root.glob("models/marts/*.sql")]
    assert marts
    for mart in marts:
        ours = polars.read_delta(str(project.root / "lake/marts" / mart)).rows()
        assert comparable(ours) == comparable(db.table(ref(mart)).fetchall()) != []
