"""Times a whole `landfall run` on one file of each format, beside DuckDB and Polars converting it to Parquet.

    python bench/formats.py --landfall BINARY [--format csv] [--runs 3]

The peers' times leave out Python's start and imports. With bad rows they are told to drop or null what does not fit.
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
from workloads import SALES, Generator

FORMATS = ["csv", "tsv", "csv.gz", "csv.zst", "zip", "jsonl", "json", "parquet", "xlsx"]
TYPES = {name: kind for name, (kind, _) in SALES.columns.items()}
POLARS: dict[str, type[pl.DataType] | pl.DataType] = {
    "text": pl.String,
    "integer": pl.Int64,
    "date": pl.Date,
    "timestamp": pl.Datetime("us"),
}
# Rows that make about 1 MB and 200 MB, before any packing.
ROWS = {"jsonl": (4_000, 800_000), "json": (4_000, 800_000), "parquet": (40_000, 8_000_000), "xlsx": (14_000, 500_000)}


def write(file: Path, kind: str, rows: int, bad: bool, seed: int) -> None:
    db = Generator(SALES, rows, seed).db
    columns = {name: sql for name, (_, sql) in SALES.columns.items()}
    if bad:
        columns["quantity"] = f"if(i % 10 = 7, 'many', ({columns['quantity']})::VARCHAR)"
    select = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
    query = f"SELECT {select} FROM (SELECT i, 1 AS rev FROM range({rows}) t(i))"
    if kind == "xlsx":
        db.sql(query).pl().write_excel(file)
        return
    options = {"tsv": "csv, DELIMITER '\t'", "jsonl": "json", "json": "json, ARRAY true", "parquet": "parquet"}
    db.execute(f"COPY ({query}) TO '{file}' (FORMAT {options.get(kind, 'csv')}, COMPRESSION {compression(kind)})")
    if kind in ("csv.gz", "csv.zst", "zip"):
        pack(file, kind)


def compression(kind: str) -> str:
    return "snappy" if kind == "parquet" else "uncompressed"


def pack(file: Path, kind: str) -> None:
    content = file.read_bytes()
    if kind == "zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
            archive.writestr("sales.csv", content)
    else:
        file.write_bytes(gzip.compress(content, 3) if kind == "csv.gz" else pa.compress(content, "zstd", asbytes=True))


def with_duckdb(file: Path, kind: str, mode: str, out: Path) -> None:
    types = {name: {"text": "VARCHAR", "integer": "BIGINT"}.get(own, own) for name, own in TYPES.items()}
    options = "" if mode == "inferred" else f", columns={types}, ignore_errors={mode == 'bad rows'}"
    reader = f"read_{'json' if 'json' in kind else 'csv'}('{file}'{options})"
    if kind == "parquet":
        reader = f"(SELECT * REPLACE (try_cast(quantity AS BIGINT) AS quantity) FROM '{file}')"
    duckdb.connect().execute(f"SET preserve_insertion_order = false; COPY (FROM {reader}) TO '{out}'")


def with_polars(file: Path, kind: str, mode: str, out: Path) -> None:
    # Polars does not read JSON numbers as decimals.
    money = pl.Float64() if kind == "jsonl" else pl.Decimal(12, 2)
    schema = None if mode == "inferred" else {name: POLARS.get(own, money) for name, own in TYPES.items()}
    lenient = mode == "bad rows"
    if kind == "xlsx":
        rows = pl.read_excel(file).lazy()
    elif kind == "parquet":
        rows = pl.scan_parquet(file)
    elif kind == "json":
        rows = pl.read_json(file).lazy()
    elif kind == "jsonl":
        rows = pl.scan_ndjson(file, schema=schema, ignore_errors=lenient)
    else:
        source = zipfile.ZipFile(file).read("sales.csv") if kind == "zip" else file
        separator = "\t" if kind == "tsv" else ","
        rows = pl.scan_csv(source, schema=schema, separator=separator, try_parse_dates=True, ignore_errors=lenient)
    rows.with_columns(pl.col("quantity").cast(pl.Int64, strict=False)).sink_parquet(out, compression="snappy")


def with_landfall(binary: Path, mode: str, project: Path) -> None:
    source = {} if mode == "inferred" else {"columns": TYPES}
    (project / "landfall.yml").write_text(json.dumps({"sources": {"t": source}}))
    done = subprocess.run([binary, "run"], cwd=project, capture_output=True, text=True, check=False)
    if done.returncode != (3 if mode == "bad rows" else 0) or "rejected" in done.stderr:
        raise SystemExit(done.stderr)


def compare(kind: str, rows: int, options: argparse.Namespace, project: Path) -> None:
    file = project / "landing/t" / f"sales.{kind}"
    file.parent.mkdir(parents=True)

    def timed(name: str, work: Callable[[], None]) -> float:
        # Each starts alike: its own last output has just been removed, and nothing is left to write to the disk.
        if name == "landfall":
            shutil.rmtree(project / "lake", ignore_errors=True)
        else:
            (project / f"{name}.parquet").unlink(missing_ok=True)
        os.sync()
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    for mode in ("declared", "inferred", "bad rows"):
        if mode != "inferred":
            write(file, kind, rows, mode == "bad rows", options.seed)
        contenders = {
            "landfall": lambda mode=mode: with_landfall(options.landfall, mode, project),
            "polars": lambda mode=mode: with_polars(file, kind, mode, project / "polars.parquet"),
        }
        if kind not in ("zip", "xlsx"):
            contenders["duckdb"] = lambda mode=mode: with_duckdb(file, kind, mode, project / "duckdb.parquet")
        runs = [{name: timed(name, work) for name, work in contenders.items()} for _ in range(options.runs)]
        seconds = {name: statistics.median(run[name] for run in runs) for name in contenders}
        ours, peer = seconds.pop("landfall"), min(seconds, key=lambda name: seconds[name])
        print(
            f"{kind:8} {file.stat().st_size / 1e6:6.1f} MB {mode:9} landfall {ours:6.3f} s"
            f"  {peer:7}{seconds[peer]:6.3f} s  {seconds[peer] / ours:5.2f}x",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--landfall", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--format", action="append", choices=FORMATS)
    parser.add_argument("--size", action="append", choices=["small", "large"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=int(time.time()))
    options = parser.parse_args()
    for size in options.size or ["small", "large"]:
        for kind in options.format or FORMATS:
            with tempfile.TemporaryDirectory() as scratch:
                compare(kind, ROWS.get(kind, (11_000, 2_250_000))[size == "large"], options, Path(scratch))


if __name__ == "__main__":
    main()
