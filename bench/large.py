"""Loads at the edges, each with its address space capped at 1 GB.

    python bench/large.py --landfall BINARY [CASE...]

limits      a file past each stated limit, with a good file after it
wide        500 columns, beside DuckDB and Polars converting them to Parquet
plain       5 million rows with deletion vectors, and without
huge        one 10 GB file, against the rate on 466 MB; it needs 25 GB of disk
keys        100 million rows in which every key comes 19 times
tenfold     the race's backfills and recent changes, at its size and at ten times the rows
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
from pathlib import Path

import duckdb
import polars as pl
from workloads import SALES, WORKLOADS, Generator, Workload

KEYED = {"primary_key": SALES.key, "revision": SALES.revision}
DECLARED = {"columns": {name: kind for name, (kind, _) in SALES.columns.items()}}


class Bench:
    def __init__(self, binary: Path, scratch: Path) -> None:
        self.binary, self.scratch, self.project = binary, scratch, scratch / "project"

    def landing(self) -> Path:
        """An empty project's landing folder."""
        shutil.rmtree(self.project, ignore_errors=True)
        (self.project / "landing/t").mkdir(parents=True)
        return self.project / "landing/t"

    def run(self, status: int = 0) -> tuple[float, int, str]:
        """The seconds, the megabytes of memory, and the first line of the summary."""
        os.sync()
        command = ["/usr/bin/time", "-f", "%M", "prlimit", f"--as={1 << 30}", str(self.binary), "run"]
        started = time.perf_counter()
        done = subprocess.run(command, cwd=self.project, capture_output=True, text=True, check=False)
        seconds, said = time.perf_counter() - started, done.stderr.splitlines()
        if done.returncode != status:
            raise SystemExit(done.stderr)
        return seconds, int(said[-1]) >> 10, said[0]

    def load(self, label: str, source: dict, status: int = 0) -> float:
        """Loads landing into a new lake, and returns the megabytes a second."""
        shutil.rmtree(self.project / "lake", ignore_errors=True)
        (self.project / "landfall.yml").write_text(json.dumps({"sources": {"t": source}}))
        seconds, memory, said = self.run(status)
        size = sum(file.stat().st_size for file in (self.project / "landing/t").iterdir()) / 1e6
        print(f"{label:24} {size:8.1f} MB {seconds:7.2f} s {memory:5} MB memory  {said}", flush=True)
        return size / seconds

    def sales(self, files: int) -> Path:
        folder = self.scratch / f"sales-{files}"
        if not folder.exists():
            Generator(SALES, SALES.rows, int(time.time())).history(folder, files)
        return folder

    def limits(self) -> None:
        row = b"1," + b"x" * 98 + b"\n"
        files = {
            "record": lambda: b'id,a\n1,"' + b"x" * (300 << 20),
            "columns": lambda: b"id," + b"c," * 50_000_000,
            "JSON keys": lambda: b"".join(b'{"id":1,"k%d":1}\n' % n for n in range(3_000_000)),
            "JSON depth": lambda: b'{"id":1,"a":' * 3_000_000,
            "decompressed size": lambda: gzip.compress(b"id,a\n") + gzip.compress(row * 1_000_000) * 20,
        }
        for limit, content in files.items():
            landing = self.landing()
            (landing / "a").write_bytes(content())
            (landing / "b").write_text("id\n7\n")
            self.load(limit, {"primary_key": "id"}, status=3)

    def wide(self) -> None:
        file, out = self.landing() / "wide.csv", self.scratch / "wide.parquet"
        kinds = [
            "{} % 1000",
            "({} % 99999 * 0.01)::DECIMAL(9,2)",
            "'w' || {} % 50",
            "DATE '2026-01-01' + ({} % 90)::INT",
        ]
        columns = ", ".join(f"{kinds[n % 4].format(f'hash(i + {n})')} AS c{n}" for n in range(499))
        duckdb.execute(f"COPY (SELECT i AS id, {columns} FROM range(60000) t(i)) TO '{file}'")
        self.load("500 columns, inferred", {"primary_key": "id"})
        for peer, convert in {
            "duckdb": lambda: duckdb.execute(f"COPY (FROM '{file}') TO '{out}'"),
            "polars": lambda: pl.scan_csv(file, try_parse_dates=True).sink_parquet(out, compression="snappy"),
        }.items():
            started = time.perf_counter()
            convert()
            print(f"{peer:36} {time.perf_counter() - started:7.2f} s")

    def plain(self) -> None:
        shutil.copytree(self.sales(8), self.landing(), copy_function=os.link, dirs_exist_ok=True)
        self.load("deletion vectors", KEYED | DECLARED)
        self.load("no deletion vectors", KEYED | DECLARED | {"deletion_vectors": False})

    def repeated(self, label: str, times: int, new_keys: bool) -> None:
        header, rows = next(self.sales(1).iterdir()).read_bytes().split(b"\n", 1)
        shutil.copytree(self.sales(1), self.landing(), copy_function=os.link, dirs_exist_ok=True)
        small = self.load("466 MB", KEYED | DECLARED)
        with (self.landing() / "sales.csv").open("wb") as file:
            file.write(header + b"\n")
            for n in range(times):
                file.write((b"\n" + rows).replace(b"\nO1", b"\n%02d" % n)[1:] if new_keys else rows)
        print(f"  {self.load(label, KEYED | DECLARED) / small:.0%} of the rate on 466 MB")

    def huge(self) -> None:
        self.repeated("10 GB", 22, new_keys=True)

    def keys(self) -> None:
        self.repeated("100 million rows", 19, new_keys=False)

    def backfill_and_change(self, w: Workload, files: Path) -> tuple[float, float, float]:
        """The backfill's seconds and memory, and the seconds of the recent changes."""
        landing = self.landing()
        columns = {name: kind for name, (kind, _) in w.columns.items()}
        source = {"primary_key": w.key, "revision": w.revision, "columns": columns}
        (self.project / "landfall.yml").write_text(json.dumps({"sources": {"t": source}}))
        (self.project / "models").mkdir()
        (self.project / "models/summary.sql").write_text(w.mart.format(table="{{ ref('t') }}"))
        shutil.copytree(files / "history", landing, copy_function=os.link, dirs_exist_ok=True)
        seconds, memory, _ = self.run()
        shutil.copytree(files / "recent", landing, copy_function=os.link, dirs_exist_ok=True)
        return seconds, memory, self.run()[0]

    def tenfold(self) -> None:
        for w in WORKLOADS.values():
            folders = {scale: self.scratch / f"{w.name}-times-{scale}" for scale in (1, 10)}
            for scale, folder in folders.items():
                generator = Generator(w, w.rows * scale, int(time.time()))
                generator.history(folder / "history", 8)
                generator.correction(folder / "recent", w.rows // 50)
            runs = [[self.backfill_and_change(w, folder) for folder in folders.values()] for _ in range(3)]
            for at, label in enumerate(["backfill seconds", "backfill memory", "recent seconds"]):
                once, ten = (statistics.median(run[size][at] for run in runs) for size in (0, 1))
                print(f"{w.name:8} {label:17} {once:8.3f} {ten:8.3f} {ten / once:6.2f}x", flush=True)
            for folder in folders.values():
                shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--landfall", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("cases", nargs="*", default=["limits", "wide", "plain", "huge", "keys", "tenfold"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.landfall, Path(scratch))
        for case in options.cases:
            getattr(bench, case)()


if __name__ == "__main__":
    main()
