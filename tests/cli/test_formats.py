"""One table, saved in every way that people and their tools save it."""

import datetime as dt
import gzip
import io
import json
import zipfile
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

CLEAN = "id,sold_on,buyer,total\n1,2026-05-23,Åse,2450.75\n2,2026-05-04,Li,8.50\n"
ROWS = [(1, "2026-05-23", "Åse", Decimal("2450.75")), (2, "2026-05-04", "Li", Decimal("8.5"))]
NAMES = ["id", "sold_on", "buyer", "total"]
TYPED = [(id, dt.date.fromisoformat(day), buyer, total) for id, day, buyer, total in ROWS]
OBJECTS = [dict(zip(NAMES, (*row[:3], float(row[3])), strict=True)) for row in ROWS]
LINES = "".join(json.dumps(record) + "\n" for record in OBJECTS)
SELECT = "SELECT id, sold_on, buyer, total + 0 FROM integration.t WHERE id < 9 ORDER BY id"


def zipped(**members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name.replace("_", "."), content)
    return archive.getvalue()


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def workbook(left=0, **sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, left if len(row) > 1 else 0, row)
    return file.getvalue()


TABLE = pa.table(list(zip(*TYPED, strict=True)), names=NAMES)
FORMS = {
    "windows.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,\r\n\r\n",
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "pipes.dat": CLEAN.replace(",", " | "),
    "quoted.csv": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "trailing-comma.csv": CLEAN.replace("75\n", "75,\n").replace("50\n", "50,\n"),
    "german.csv": "ID;Sold on;Buyer;Total\n1;23.05.2026;Åse;2.450,75\n2;04.05.2026;Li;8,50\n",
    "french.csv": "id;sold_on;buyer;total\n1;23/05/2026;Åse;2\u202f450,75\n2;04/05/2026;Li;8,5\n",
    "american.csv": 'TOTAL,Buyer ,Sold-On,Id\n"2,450.75",Åse,5/23/26,1\n8.5,Li,5/4/26,2\n',
    "words.csv": 'id,sold_on,buyer,total\n1,"May 23, 2026",Åse,2450.75\n2,4-May-26,Li,8.50',
    "titled.csv": "Sales, May\nAccount:,4711\n\n" + CLEAN + "\nGrand Total,,,2459.25\n",
    "two-cell-title.csv": "Report,May,2026\n" + CLEAN + "Total sales,,,2459.25\n",
    "padded-title.csv": "Sales report,,,\n,,,\n" + CLEAN,
    "excel.csv": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "lines.jsonl": LINES,
    "no-extension": "\n" + LINES.replace("\n", "\r\n\r\n"),
    "array.json": json.dumps(OBJECTS),
    "pretty.json": "".join(json.dumps(record, indent=2) + "\n" for record in OBJECTS),
    "members.csv.gz": gzip.compress(CLEAN.encode()[:30]) + gzip.compress(CLEAN.encode()[30:]),
    "lines.jsonl.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "several.zip": zipped(a_csv=CLEAN[: CLEAN.index("\n2,")], b_jsonl=json.dumps(OBJECTS[1]), README_txt="Hello"),
    "table.parquet": parquet(TABLE, row_group_size=1),
    "table.parquet.gz": gzip.compress(parquet(TABLE)),
    "book.xlsx": workbook(Sales=[NAMES, *TYPED]),
    "report.xlsx": workbook(2, Sales=[["Sales"], [], NAMES, *TYPED, [], ["Total", None, None, 2459.25]]),
    "book.zip": zipped(book_xlsx=workbook(Sales=[NAMES, *TYPED])),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows_as_a_first_file_and_as_a_later_one(project, name):
    project.sources(first={"path": "form/*"}, t={"path": "**", "primary_key": "id"})
    project.drop("clean.csv", "id,sold_on,buyer,total\n9,2026-01-01,Bo,1.5\n")
    project.load(f"form/{name}", FORMS[name])
    assert project.rows(SELECT) == ROWS
    assert project.rows(SELECT.replace(".t ", ".first ")) == ROWS


@pytest.mark.parametrize(
    ("format", "content"),
    [
        ({"delimiter": "^"}, CLEAN.replace(",", "^")),
        ({"quote": "'"}, CLEAN.replace("Li", "'Li'")),
        ({"encoding": "windows-1252"}, CLEAN.encode("windows-1252")),
        ({"header": 3}, "a,b,c,d\nw,x,y,z\n" + CLEAN),
        ({"header": NAMES}, CLEAN.split("\n", 1)[1]),
        ({"date": "%Y_%d_%m"}, CLEAN.replace("2026-05-23", "2026_23_05").replace("2026-05-04", "2026_04_05")),
        ({"thousands": " "}, CLEAN.replace("2450", "2 450")),
        ({"sheet": "may"}, workbook(April=[["x"], [1]], May=[NAMES, *TYPED])),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_setting_overrides_recognition(project, format, content):
    project.sources(t={"format": format})
    project.load("t/file", content)
    assert project.rows(SELECT) == ROWS


def test_escapes_short_rows_null_words_zones_and_totals_can_be_set(project):
    format = {"escape": "\\", "short_rows": "pad", "nulls": ["-", "-999"], "timezone": "Asia/Tokyo", "totals": False}
    project.sources(t={"format": format})
    project.load("t/a.csv", 'name,n,seen\n"a \\"b\\", C:\\dir",-999,2026-01-01 09:00\nNA,-\nTotal,7\n')
    assert project.rows("SELECT name, n, seen = '2026-01-01T00:00:00Z' FROM integration.t ORDER BY _line") == [
        ('a "b", C:\\dir', None, "true"),
        ("NA", None, None),
        ("Total", 7, None),
    ]


def test_what_was_recognised_is_recorded_and_what_was_passed_over_is_reported(project):
    project.sources(t={})
    project.drop("t/a.csv", "Umsatz\n" + FORMS["german.csv"] + "Summe;;;2.459,25\n")
    said = project.load("t/b.xlsx", workbook(Sales=[NAMES, *TYPED], Costs=[["x"], [1]]))
    assert all(part in said for part in ('"Umsatz"', "line 5 holds the columns' totals", '"Costs"', "format.sheet"))
    [(recognised,)] = project.rows("SELECT recognised FROM ledger.batches WHERE file = 't/a.csv'")
    assert all(part in recognised for part in ("';'", "decimal commas", "day first"))


def test_a_workbook_whose_table_is_on_a_later_sheet_names_the_setting(project):
    project.sources(t={"primary_key": "id"})
    said = project.load("t/a.xlsx", workbook(Cover=[["Sales report"]], Data=[NAMES, *TYPED]), status=3)
    assert 'sheet "Data" also has data' in said and "format.sheet" in said


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (",city\nAl,Oslo\nBo,Rome\n", [("Al", "Oslo"), ("Bo", "Rome")]),
        ("shop,amt\nCorner,2\nTotal Wine,2\n", [("Corner", "2"), ("Total Wine", "2")]),
        ("shop,amt\nA,$2.10\nB,$3.20\nTotal,$5.30\n", [("A", "$2.10"), ("B", "$3.20")]),
    ],
)
def test_headers_and_totals_are_told_from_data(project, content, rows):
    project.sources(t={})
    project.load("t/a.csv", content)
    assert project.text("SELECT * EXCEPT (_batch_id, _arrived_at, _file, _line) FROM integration.t") == rows


def test_json_is_flattened_and_keeps_every_digit(project):
    project.sources(t={"columns": {"attrs": "json"}})
    project.load(
        "t/a.jsonl",
        '{"id": 123456789012345678901, "Buyer": {"home": {"city": "Troms\\u00f8"}}, "rate": 1.10, "tags": [1, "a"]}\n'
        '{"rate": 2e-3, "ID": 2, "attrs": {"k": {"deep": 1}}, "id": 3, "empty": ""}\n',
    )
    assert project.text("SELECT id, id_2, buyer_home_city, rate, tags, attrs FROM integration.t ORDER BY _line") == [
        ("123456789012345678901", "", "Tromsø", "1.100", '[1, "a"]', ""),
        ("2", "3", "", "0.002", "", '{"k": {"deep": 1}}'),
    ]


def test_parquet_keeps_its_own_types_and_meets_the_recorded_ones(project):
    project.sources(t={})
    project.load("t/a.csv", "n\n1.5\n")
    columns = {
        "n": pa.array([2, None], pa.int8()),
        "zip": ["10001", "NA"],
        "ratio": [0.1, float("inf")],
        "until": pa.array([dt.datetime(9999, 12, 31), None], pa.timestamp("us")),
        "who": [{"name": "Al"}, None],
        "tags": [[1, 2], None],
    }
    project.load("t/b.parquet", parquet(pa.table(columns), use_deprecated_int96_timestamps=True))
    sql = "SELECT n, zip || '!', ratio, until::date, who_name, tags FROM integration.t ORDER BY _file, _line"
    assert project.text(sql)[1:] == [
        ("2.0", "10001!", "0.1", "9999-12-31", "Al", "[1,2]"),
        ("", "NA!", "inf", "", "", ""),
    ]


@pytest.mark.parametrize("dictionaries", [True, False])
def test_parquet_text_is_the_same_with_dictionaries_and_without(project, dictionaries):
    project.sources(
        t={
            "primary_key": "id",
            "columns": {"n": "integer"},
            "skip_when": "kind = 'secret'",
            "checks": ["kind <> 'wrong'"],
            "deleted_when": "kind = 'gone'",
        }
    )
    kinds, count = ["a", "", None, "secret", "wrong", "gone", 'b "é"\n'], 30_000
    ids = [f"k{n // 7}-{kinds[n % 7] == 'secret'}" if n % 1000 else "" for n in range(count)]
    columns = {
        "id": ids,
        "kind": [kinds[n % 7] for n in range(count)],
        "n": ["many" if n % 11 == 0 else str(n % 9) for n in range(count)],
        "price": pa.array([Decimal(n - 9) / 100 for n in range(count)], pa.decimal128(9, 2)),
    }
    project.load("t/a.parquet", parquet(pa.table(columns), use_dictionary=dictionaries, row_group_size=20_000), 3)
    read = [n for n in range(count) if kinds[n % 7] != "secret"]
    good = [n for n in read if ids[n] and n % 11 and kinds[n % 7] != "wrong"]
    staged = project.text("SELECT id, coalesce(kind, 'NULL'), n FROM staged.t ORDER BY _line")
    assert staged == [(ids[n], "NULL" if n % 7 == 2 else kinds[n % 7], str(n % 9)) for n in good]
    last = {ids[n]: n for n in good}.values()
    assert project.rows("SELECT _line FROM integration.t ORDER BY 1") == [(n + 1,) for n in last if n % 7 != 5]
    records = [json.loads(record) for (record,) in project.text("SELECT _record FROM quarantine.t ORDER BY _line")]
    bad = sorted(set(read) - set(good))
    assert records == [
        {"id": ids[n], "kind": kinds[n % 7], "n": columns["n"][n], "price": f"{(n - 9) / 100:.2f}"} for n in bad
    ]
    for part in (project.root / "lake/staged/t").iterdir():
        assert b"True" not in part.read_bytes(), "a dictionary keeps a skipped row's value"
        assert pq.read_table(part).num_rows == len(pl.read_parquet(part)) > 0


def test_a_parquet_dictionary_that_stands_for_too_much_text_rejects_only_its_file(project):
    project.sources(t={"primary_key": "id"})
    for name, long_rows in [("a", 9000), ("b", 2)]:
        keys = pa.array([int(n < long_rows) for n in range(9000)], pa.int32())
        ids = pa.DictionaryArray.from_arrays(keys, ["short", "x" * 300_000])
        project.drop(f"t/{name}.parquet", parquet(pa.table({"id": ids})))
    assert "column id holds more than 256 MB of text" in project.run(status=3)
    assert project.rows("SELECT _file, length(id) FROM integration.t ORDER BY 2") == [
        ("t/b.parquet", 5),
        ("t/b.parquet", 300_000),
    ]


def test_quotes_and_line_breaks_survive_every_cut_of_a_large_file(project):
    project.sources(t={"primary_key": "id"})
    project.load("t/a.csv", "id,note,size\n" + "".join(f'{n},"up\n{n},""down""",{n}" pipe\n' for n in range(150_000)))
    same = """note = 'up' || chr(10) || id || ',"down"' AND size = id || '" pipe' AND _line = 2 * id + 2"""
    assert project.rows(f"SELECT count(*) FROM integration.t WHERE {same}") == [(150_000,)]
