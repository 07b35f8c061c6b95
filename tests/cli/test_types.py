"""Inferred types, and how a source's columns change over time."""

import pytest

LINEAGE = "_batch_id, _arrived_at, _file, _line"


def column(project, name="x"):
    return [value for (value,) in project.text(f"SELECT {name} FROM integration.t ORDER BY _arrived_at, _file, _line")]


def kind(project):
    return project.text("SELECT arrow_typeof(x) FROM integration.t LIMIT 1")[0][0]


@pytest.mark.parametrize(
    ("values", "wanted_kind", "wanted"),
    [
        (["3", "-4", "NA"], "Int64", ["3", "-4", ""]),
        (["3.0", "12.0"], "Int64", ["3", "12"]),
        (["3", "190.75"], "Decimal128(18, 2)", ["3.00", "190.75"]),
        (["70000000000000000001", "1"], "Decimal128(38, 0)", None),
        (["1.234", "2.500"], "Decimal128(18, 3)", None),
        (['"1,234"', "2.5"], "Decimal128(18, 1)", ["1234.0", "2.5"]),
        (["t", "FALSE"], "Boolean", ["true", "false"]),
        (["03/04/2026", "13/04/2026"], "Date32", ["2026-04-03", "2026-04-13"]),
        (["0042", "42"], "Utf8", None),
        (["T", "F"], "Utf8", None),
        (["NA", "FR"], "Utf8", None),
        (["$5", "6"], "Utf8", None),
        (["03/04/2026", "05/04/2026"], "Utf8", None),
        (['"1,234"', "5"], "Utf8", ["1,234", "5"]),
        (["1e300", "1.5e-300"], "Utf8", None),
        (["2026-01-01 10:00:00.123456789"], "Utf8", None),
    ],
)
def test_a_type_is_inferred_only_where_nothing_is_lost(project, values, wanted_kind, wanted):
    project.sources(t={})
    project.load("t/a.csv", "k,x\n" + "".join(f"a,{value}\n" for value in values))
    assert (kind(project).removesuffix("View"), column(project)) == (wanted_kind, wanted or values)


@pytest.mark.parametrize(("last", "first"), [("2.125", "3.000"), ("three", "3")])
def test_the_last_value_of_a_large_file_counts_like_the_first(project, last, first):
    project.sources(t={})
    project.load("t/a.csv", "x,pad\n" + f"3,{'p' * 60}\n" * 100_000 + f"{last},p\n")
    assert project.text("SELECT x, count(*) FROM staged.t GROUP BY x ORDER BY 2") == [(last, "1"), (first, "100000")]
    assert len(list((project.root / "lake/staged/t").iterdir())) <= 3


@pytest.mark.parametrize("odd", ["#DIV/0!", "(12.00)", "NaN"])
def test_one_value_that_makes_a_column_text_is_named(project, odd):
    project.sources(t={})
    said = project.load("t/a.csv", f"k,x\na,1.5\na,{odd}\n")
    assert f'column x is text, because "{odd}" on line 3' in said


def test_a_declared_number_reads_money_and_percentages(project):
    project.sources(t={"columns": {"x": "decimal(10,2)"}})
    project.load("t/a.csv", 'k,x\na,"$1,234.00"\na,11\'373.94\na,(12.00)\na,77.7%\na,1.500\n')
    assert column(project) == ["1234.00", "11373.94", "-12.00", "77.70", "1.50"]


def test_rows_that_are_set_aside_teach_no_types(project):
    source = {"primary_key": "id", "checks": ["id < 5"], "skip_when": "id = 'soon'", "columns": {"n": "integer"}}
    project.sources(t=source)
    project.load("t/a.csv", "id,x,n\n1,7,1\n,text,1\n9,1.25,1\nsoon,maybe,1\n2,word,1.5\n3,a,b,c\n", status=3)
    assert (kind(project), column(project)) == ("Int64", ["7"])
    assert project.rows("SELECT rows_read, rows_quarantined, rows_skipped FROM ledger.batches") == [(6, 4, 1)]


def test_columns_come_go_move_and_widen_and_each_version_is_recorded(project):
    project.sources(t={"columns": {"total": {"was": ["Amount"]}}})
    project.load("t/0.csv", "")
    project.load("t/1.csv", "day,amount,memo\n2026-01-01,5,\n")
    project.load("t/2.csv", "Memo,Total,Day,Net,net\nlate,2.5,2026-01-02 10:30,1,2\n")
    project.load("t/3.csv", "total\n7\n")
    assert project.rows(
        f"SELECT extract(hour FROM day), * EXCEPT (day, {LINEAGE}) FROM integration.t ORDER BY _file"
    ) == [
        (0, 5, None, None, None),
        (10, 2.5, "late", 1, 2),
        (None, 7, None, None, None),
    ]
    assert "total: integer to decimal(18,1)" in str(project.rows("SELECT * FROM ledger.schemas"))


def test_null_words_come_back_when_their_column_turns_out_to_be_text(project):
    project.sources(t={})
    project.load("t/a.csv", "k,x,y\na,NA,NA\n")
    project.load("t/b.csv", "k,x,y\na,FR,1\n")
    assert (column(project), column(project, "y")) == (["NA", "FR"], ["", "1"])


def test_a_new_column_can_reject_its_file(project):
    project.sources(t={"new_columns": "reject_file"})
    project.drop("t/a.csv", "x,y\n1,2\n")
    project.drop("t/b.csv", "x,z\n3,4\n")
    assert "new column (z)" in project.load("t/c.csv", "x\n5\n", status=3)
    assert column(project) == ["1", "5"]


def test_captures_are_typed_columns_and_a_key_part_may_be_null(project):
    path = "t/{shop}/{day:%d%m%Y}.csv"
    project.sources(t={"path": path, "primary_key": ["shop", "size"], "nullable_keys": "size", "revision": "day"})
    project.drop("t/7/02012026.csv", "size,x\n,new\nM,only\n")
    project.load("t/7/31122025.csv", "size,x\n,old\n")
    rows = project.rows("SELECT shop + 1, day, size, x FROM integration.t ORDER BY x")
    assert rows == [(8, "2026-01-02", None, "new"), (8, "2026-01-02", "M", "only")]


def test_new_settings_read_raw_again_and_readers_keep_the_old_table_until_then(project):
    project.sources(t={})
    project.load("t/a.csv", "x\n10001\n")
    project.load("t/b.csv", "x\n02134\n", status=3)
    project.sources(t={"columns": {"x": "text"}})
    raw = next((project.root / "lake/raw/t").rglob("*b.csv"))
    raw.rename(project.root / "away")
    assert "b.csv" in project.run(status=1)
    assert (kind(project), column(project)) == ("Int64", ["10001"])
    (project.root / "away").rename(raw)
    project.run()
    assert column(project) == ["10001", "02134"]
    assert project.rows("SELECT count(*) FROM quarantine.t") == [(0,)]
    assert not list((project.root / "lake/quarantine/t").iterdir())
