"""The main job: raw copy, ledger, staged Parquet, current table, and what outside readers find."""

import gzip
import hashlib
import itertools
import os
import shutil
from decimal import Decimal

import deltalake
import polars as pl
import pyarrow.parquet as pq
import pytest

KEYED = {"primary_key": "id", "revision": "rev"}
CURRENT = "SELECT id, rev, amt FROM integration.t ORDER BY id"


def raw_copies(project):
    return [file for file in (project.root / "lake/raw/t").rglob("*") if file.is_file()]


def test_raw_keeps_the_exact_bytes_apart_from_landing(project):
    content = "\ufeffID,Note\r\n1,Åse\r\n".encode()
    project.sources(t={})
    project.load("t/x y+z%20é.csv", content)
    with (project.root / "landing/t/x y+z%20é.csv").open("r+b") as landed:
        landed.write(b"spoilt")
    assert [file.read_bytes() for file in raw_copies(project)] == [content]
    assert project.text("SELECT file, sha256, bytes, state FROM ledger.batches") == [
        ("t/x y+z%20é.csv", hashlib.sha256(content).hexdigest(), str(len(content)), "integrated")
    ]


def test_the_highest_revision_wins_in_any_order_and_deletes_keep_their_rank(new_project):
    files = ["7,1,70,U\n8,1,80,U\n", "7,10,71,U\n7,9,72,U\n8,2,81,U\n", "8,3,,D\n9,1,90,U\n"]
    for number, order in enumerate(itertools.permutations(files)):
        project = new_project(str(number))
        project.sources(t=KEYED | {"deleted_when": "op = 'D'"})
        for name, rows in enumerate(order):
            project.load(f"t/{name}.csv", "id,rev,amt,op\n" + rows)
        assert project.rows(CURRENT) == [(7, 10, 71), (9, 1, 90)]


def test_a_tie_goes_to_the_later_file_but_not_to_a_touched_one(project):
    project.sources(t=KEYED)
    project.load("t/z.csv", "id,rev,amt\n1,1,5\n")
    project.load("t/a.csv", "id,rev,amt\n1,1,6\n")
    assert "nothing new" in project.load("t/z.csv", "id,rev,amt\n1,1,5\n")
    assert project.rows(CURRENT) == [(1, 1, 6)]


def test_a_new_batch_needs_no_old_raw_file_even_when_it_widens_a_column(project):
    project.sources(t=KEYED)
    project.load("t/a.csv", "id,rev,amt\n1,1,5\n2,1,6\n")
    for file in raw_copies(project):
        file.unlink()
    project.load("t/b.csv.gz", gzip.compress(b"id,rev,amt\n2.00,2,6.25\n"))
    assert project.text(CURRENT) == [("1.00", "1", "5.00"), ("2.00", "2", "6.25")]


def test_a_half_copied_file_is_superseded_by_the_whole(project):
    whole = "amt,rev,id\n5,1,1\n6,1,234\n"
    project.sources(t=KEYED, log={"strategy": "append_only", "path": "t/**"})
    project.load("t/a.csv", whole[:-2])
    project.load("t/a.csv", whole)
    for table in ("t", "log"):
        assert project.rows(f"SELECT id FROM integration.{table} ORDER BY id") == [(1,), (234,)]


def test_without_a_key_a_corrected_file_replaces_its_rows_and_a_resent_one_counts_once(project):
    project.sources(t={})
    project.drop("t/a.csv", "amt\n40\n40\n")
    project.drop("t/b.csv", "amt\n900\n")
    project.load("t/a copy.csv", "amt\n40\n40\n")
    assert "1 row replaced" in project.load("t/b.csv", "amt\n9\n")
    assert project.rows("SELECT sum(amt) FROM integration.t") == [(89,)]
    project.load("t/a copy.csv", "amt\n1\n")
    assert project.rows("SELECT sum(amt) FROM integration.t") == [(90,)]


def test_landing_may_be_emptied_and_old_times_are_not_skipped(project):
    project.sources(t=KEYED)
    project.load("t/a.csv", "id,rev,amt\n1,1,1\n")
    shutil.rmtree(project.root / "landing")
    project.run()
    project.drop("t/b.csv", "id,rev,amt\n2,1,2\n")
    os.utime(project.root / "landing/t/b.csv", (1e6, 1e6))
    project.run()
    assert project.rows(CURRENT) == [(1, 1, 1), (2, 1, 2)]


def test_stray_files_are_reported_and_half_written_ones_passed_over(project):
    project.sources(t={})
    for name in ("t/.hidden.csv", "t/~$book.xlsx", "t/big.csv.part", "t/_SUCCESS"):
        project.drop(name, "a\n1\n")
    said = project.load("elsewhere/a.csv", "a\n1\n")
    [line] = said.splitlines()
    assert "elsewhere/a.csv matches no source" in line


@pytest.mark.parametrize(
    ("source", "named"),
    [({"primary_keys": "id"}, "Did you mean `primary_key`"), ({"checks": ["a >"]}, "checks"), ({"path": "{a"}, "path")],
)
def test_wrong_settings_change_nothing(project, source, named):
    project.sources(t=source)
    assert named in project.load("t/a.csv", "id\n1\n", status=2)
    assert not (project.root / "lake").exists()


@pytest.mark.parametrize("deletion_vectors", [True, False])
def test_outside_readers_agree_across_checkpoints_compaction_and_new_columns(project, deletion_vectors):
    project.sources(t=KEYED | {"deletion_vectors": deletion_vectors})
    project.load("t/0.csv", "id,rev,amt,memo\n" + "".join(f"{key},0,1,\n" for key in range(1000)))
    for run in range(1, 24):
        late = f",n{run},2026-03-{run:02} 10:00:00.000{run:03}" if run > 12 else ",,"
        project.load(f"t/{run}.csv", f"id,rev,amt,memo,seen\n{run * 7},{run},2{late}\n{2000 + run},0,3{late}\n")
    folder = str(project.root / "lake/integration/t")
    table = pl.read_delta(folder)
    assert (table.height, table["amt"].sum(), table["memo"].count()) == (1023, 1000 + 23 + 69, 22)
    newest = pl.scan_delta(folder).filter(pl.col("seen") >= table["seen"].max()).collect()
    assert sorted(newest["id"]) == [161, 2023]
    delta = deltalake.DeltaTable(folder)
    assert len(delta.file_uris()) <= 11
    by_sql = deltalake.QueryBuilder().register("t", delta).execute("SELECT sum(amt) AS amt FROM t WHERE id > 6")
    assert by_sql.read_all()["amt"].to_pylist() == [1085]
    if not deletion_vectors:
        assert delta.to_pyarrow_table().num_rows == 1023
    staged = (project.root / "lake/staged/t").rglob("*")
    assert sum(pq.read_table(file).num_rows for file in staged) == 1046


def test_every_type_reads_back_the_same_in_other_engines(project):
    import duckdb

    rows = [
        (n * 7919 - 2**62 * (n % 3 - 1), Decimal(n * n - 50_000) / 100, f"é{n % 7}" * (n % 5), f"k{n * 31}", n % 3 == 0)
        for n in range(30_000)
    ]
    rows = [tuple(None if (n + at) % 11 == 0 or v == "" else v for at, v in enumerate(r)) for n, r in enumerate(rows)]
    project.sources(t={})
    lines = (",".join("" if value is None else str(value) for value in row) for row in rows)
    project.load("t/a.csv", "big,money,few,many,flag\n" + "\n".join(lines))
    files, columns = sorted((project.root / "lake/staged/t").iterdir()), ["big", "money", "few", "many", "flag"]
    assert pl.read_parquet(files).sort("_line").select(columns).rows() == rows
    assert pl.from_arrow(pq.read_table(files)).sort("_line").select(columns).rows() == rows
    assert (
        duckdb.sql(f"SELECT {', '.join(columns)} FROM read_parquet({[*map(str, files)]}) ORDER BY _line").fetchall()
        == rows
    )
