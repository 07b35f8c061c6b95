"""Bad rows go to quarantine and bad files are rejected, each with a reason that a supplier could act on."""

import gzip
import io
import json
import zipfile

import polars as pl
import pytest

GOOD = "id,amt\n4,1\n"
BIG = gzip.compress(("id,amt\n" + "".join(f"{n},{n * n}\n" for n in range(10, 20_000))).encode())


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a.csv", content)
    return archive.getvalue()


REJECTED = {
    "unclosed quote": (lambda: 'id,amt\n1,2\n2,"3\n3,4\n', "line 3 is never closed"),
    "stray quote that a later one closes": (lambda: 'id,amt\n1,"2\n2,3\n3,"4"\n', "takes in the rows up to line 4"),
    "cut-off gzip": (lambda: BIG[:-9], "cut off"),
    "gzip with a changed byte": (lambda: BIG[:-8] + b"\0\0\0\0" + BIG[-4:], "damaged"),
    "cut-off zip": (lambda: zipped(GOOD)[:-30], "cut off"),
    "cut-off Parquet": (lambda: b"PAR1\x15\x04" + bytes(50), "cut off"),
    "cut-off JSON array": (lambda: '[{"id": 1},\n{"id": 2}', "cut off"),
    "line break in a JSON string": (
        lambda: '[{"id": 1, "a": "x\ny"}, {"id": 2, "padding": "' + "p" * 40 + '"}]',
        "line 1",
    ),
    "no key": (lambda: "ids,amt\n1,2\n", "no column id"),
    "no header": (lambda: "1,2\n3,4\n", "format.header"),
    "title or header": (lambda: "tags\na|b\nc|d\n", "may be a title"),
    "Latin-1": (lambda: "id,amt\n1,2\n2,é\n".encode("latin-1"), "line 3 is not UTF-8 text. Set `format.encoding`"),
    "old Excel": (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Save it as .xlsx"),
    "error page": (lambda: "<!DOCTYPE html><title>403</title>", "HTML"),
    "ambiguous number": (lambda: 'id,amt\n1,"1,234"\n', "format.decimal"),
    "ambiguous date": (lambda: "id,day\n1,03/04/2026\n", "format.date"),
    "dates in both orders": (lambda: "id,day\n1,13/04/2026\n2,04/13/2026\n", "opposite ways"),
    "too many columns": (lambda: "id," + ",".join(f"c{n}" for n in range(2000)), "2000 columns"),
    "too many JSON keys": (lambda: "".join(json.dumps({"id": n, f"k{n}": 1}) + "\n" for n in range(2001)), "2000"),
    "JSON too deep": (lambda: '{"id": 1, "a": ' + "[" * 200 + "]" * 200 + "}", "128 deep"),
    "record too long": (lambda: gzip.compress(b"id,amt\n1," + b"x" * (65 << 20), 1), "64 MB"),
    "bomb": (lambda: zipped(b"\n" * (257 << 20)), "expands to more than 256 MB"),
}


@pytest.mark.parametrize("fault", REJECTED)
def test_a_bad_file_is_rejected_whole_and_blocks_no_other(project, fault):
    content, reason = REJECTED[fault]
    project.sources(t={"primary_key": "id", "columns": {"amt": "decimal(12,3)", "day": "date"}})
    project.drop("t/bad", content())
    assert reason in project.load("t/good.csv", GOOD, status=3)
    assert project.rows("SELECT id FROM staged.t") == [(4,)]
    assert len(list((project.root / "lake/staged/t").iterdir())) == 1
    [(state, error)] = project.rows("SELECT state, error FROM ledger.batches WHERE file = 't/bad'")
    assert state == "rejected" and reason in error
    project.run()


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("2,1,190.755,2026-01-01", 'amt: "190.755" does not fit decimal(5,2) without loss'),
        ("2,1,1000.00,2026-01-01", 'amt: "1000.00" does not fit decimal(5,2)'),
        ("2,1,ten,2026-01-01", 'amt: "ten" is not a decimal(5,2)'),
        ('2,1,"1,5",2026-01-01', "format.decimal"),
        ("2,1,1,2026-02-30", 'day: "2026-02-30" is not a date'),
        ("2,1,1,2026-01-01 10:00", "does not fit date without loss"),
        ("02,1,1,2026-01-01", "declare the type, as in `columns: {id: text}`"),
        (",1,1,2026-01-01", "id is empty"),
        ("2,NULL,1,2026-01-01", "rev is empty"),
        ("2,1,-1,2026-01-01", 'the check `amt > 0` is false, as amt is "-1"'),
        ("2,1,1", "format.short_rows"),
        ("2,1,1,2026-01-01,", "the row has 5 fields"),
        ('2,1,"1"5,2026-01-01', "text follows a closing quote"),
        ("id,rev,amt,day", "repeats the header"),
        ("Total,,99.00,", '"99.00" is not the sum of amt'),
    ],
)
def test_a_bad_row_is_quarantined_with_its_line_and_text(project, row, reason):
    columns = {"amt": "decimal(5,2)", "day": "date"}
    project.sources(t={"primary_key": "id", "revision": "rev", "columns": columns, "checks": ["amt > 0"]})
    project.drop("t/a.csv", "id,rev,amt,day\n1,1,1.50,2026-01-01\n")
    assert reason in project.load("t/b.csv", f"id,rev,amt,day\n3,1,2.50,2026-01-01\n{row}\n", status=3)
    [(file, line, why, record)] = project.text("SELECT _file, _line, _reason, _record FROM quarantine.t")
    assert (file, line, record) == ("t/b.csv", "3", row) and reason in why
    counts = "SELECT rows_read, rows_staged, rows_quarantined FROM ledger.batches WHERE file = 't/b.csv'"
    assert project.rows(counts) == [(2, 1, 1)]


def test_a_bad_json_line_harms_no_other(project):
    project.sources(t={})
    project.load("t/a.jsonl", '{"n": 1}\n{"n": 2, "junk": \n[3]\n{"n": 04}\n{"n": 5}\n', status=3)
    assert project.rows("SELECT * EXCEPT (_batch_id, _arrived_at, _file) FROM integration.t") == [(1, 1), (5, 5)]
    assert project.rows("SELECT _line FROM quarantine.t ORDER BY 1") == [(2,), (3,), (4,)]


def test_a_bad_parquet_row_is_kept_as_json(project):
    project.sources(t={"columns": {"n": "integer"}})
    file = io.BytesIO()
    pl.DataFrame({"n": ["1", 'a "b"'], "x": [1.5, 2.25], "gap": [1, None]}).write_parquet(file)
    project.load("t/a.parquet", file.getvalue(), status=3)
    [(line, record)] = project.rows("SELECT _line, _record FROM quarantine.t")
    assert (line, json.loads(record)) == (2, {"n": 'a "b"', "x": "2.25", "gap": None})


def test_many_bad_rows_give_one_line_for_each_reason(project):
    project.sources(t={"columns": {"n": "integer"}})
    said = project.load("t/a.csv", "n,m\n1,1\n" + "".join(f"x{n},1\n2\n" for n in range(5000)), status=3)
    assert "line 3 and 4,999 more: n:" in said and "line 4 and 4,999 more: the row has 1" in said
    assert len(said.splitlines()) < 8


@pytest.mark.parametrize(
    ("settings", "state"),
    [
        ({"on_bad_row": "reject_file"}, "rejected"),
        ({"max_bad_rows": "25%"}, "integrated"),
        ({"max_bad_rows": "24%"}, "rejected"),
        ({"max_bad_rows": 0}, "rejected"),
    ],
)
def test_too_many_bad_rows_reject_the_file(project, settings, state):
    project.sources(t={"checks": ["n > 0"]} | settings)
    assert "n > 0" in project.load("t/a.csv", "n\n1\n2\n0\n3\n", status=3)
    assert project.rows("SELECT state FROM ledger.batches") == [(state,)]


def test_a_revision_is_not_ranked_as_text_unless_declared_so(project):
    project.sources(t={"primary_key": "id", "revision": "rev"})
    assert "would rank 10 below 9" in project.load("t/a.csv", "id,rev\n1,v9\n1,v10\n", status=3)
    project.sources(t={"primary_key": "id", "revision": "rev", "columns": {"rev": "text"}})
    project.run()
    assert project.rows("SELECT rev FROM integration.t") == [("v9",)]
