"""Time verify, trace, and a lake that has aged, each against its yardstick in the same run.

    python evidence.py --landfall target/release/landfall [verify] [trace] [aged]

It fails on a wrong result or a missed goal.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl

MODEL = "SELECT region, count(*) AS orders, sum(amount) AS amount FROM {{ ref('orders') }} GROUP BY region"
SCAN = "SELECT count(*), sum(id), sum(rev), sum(amount), max(region), max(customer) FROM integration.orders"


class Project:
    def __init__(self, binary: Path, root: Path) -> None:
        self.binary, self.root, self.landing = binary, root, root / "landing/orders"
        self.landing.mkdir(parents=True)
        (root / "models").mkdir()
        (root / "models/by_region.sql").write_text(MODEL)
        (root / "landfall.yml").write_text(
            json.dumps({"sources": {"orders": {"primary_key": "id", "revision": "rev"}}})
        )

    def call(self, *args: str) -> str:
        return subprocess.run([self.binary, *args], cwd=self.root, capture_output=True, text=True, check=True).stdout

    def drop(self, name: str, rows: pl.DataFrame) -> None:
        rows.write_csv(self.landing / f"{name}.csv")


def orders(count: int, keys: int, first: int = 0) -> pl.DataFrame:
    """Rows with keys drawn at random, so that statistics rule out no file and some keys are revised."""
    number = pl.int_range(first, first + count)
    return pl.select(
        id=number.hash(1) % keys,
        rev=number,
        region=pl.format("region {}", number.hash(2) % 20),
        customer=pl.format("customer {}", number.hash(3) % 100_000),
        amount=pl.format("{}.{}", number.hash(4) % 1000, number.hash(5) % 90 + 10),
    )


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def race(what: str, ours: Callable[[], float], theirs: Callable[[], float], goal: float | None, rounds: int) -> bool:
    """Takes turns, and compares the medians."""
    own, other = map(statistics.median, zip(*((ours(), theirs()) for _ in range(rounds)), strict=True))
    holds = goal is None or own <= goal * other
    verdict = "" if goal is None else f"  goal {goal:g}: {'met' if holds else 'MISSED'}"
    print(f"{what:<66} {own * 1000:7.1f} ms / {other * 1000:7.1f} ms = {own / other:.2f}{verdict}", flush=True)
    return holds


def timed(project: Project, *args: str) -> Callable[[], float]:
    return lambda: seconds(lambda: project.call(*args))


def tool(*command: str | Path) -> Callable[[], float]:
    return lambda: seconds(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True))


def loaded(binary: Path, folder: Path, rows: int, files: int) -> Project:
    project = Project(binary, folder / f"{files} files")
    for number, part in enumerate(orders(rows, 2 * rows).iter_slices(rows // files)):
        project.drop(f"{number:05}", part)
    project.call("run")
    return project


def verify(binary: Path, folder: Path) -> list[bool]:
    results = []
    for files in (1, 8, 1000):
        project = loaded(binary, folder, 5_000_000, files)
        openssl = tool("openssl", "dgst", "-sha256", *project.root.glob("lake/raw/orders/*/*"))
        results.append(race(f"verify / openssl, 5M rows in {files} files", timed(project, "verify"), openssl, 1, 7))
        shutil.rmtree(project.root)
    return results


def trace(binary: Path, folder: Path) -> list[bool]:
    project = loaded(binary, folder, 5_000_000, 8)
    sql = "SELECT id, count(*) FROM staged.orders GROUP BY id ORDER BY 2 DESC, 1 LIMIT 1"
    key, revisions = project.call("query", "--format", "csv", sql).splitlines()[1].split(",")
    if project.call("trace", "orders", key).count("sha256") != int(revisions):
        sys.exit(f"the trace of {key} does not show its {revisions} revisions")

    def load() -> float:
        shutil.rmtree(project.root / "lake")
        return timed(project, "run")()

    return [race("trace / loading, 5M rows", timed(project, "trace", "orders", key), load, 0.1, 5)]


def aged(binary: Path, folder: Path) -> list[bool]:
    batches, rows, per_run, keys = 5000, 100, 10, 1_000_000
    old, new = Project(binary, folder / "aged"), Project(binary, folder / "at once")
    for number, part in enumerate(orders(batches * rows, keys).iter_slices(rows)):
        old.drop(f"{number:05}", part)
        new.drop(f"{number:05}", part)
        if (number + 1) % per_run == 0:
            old.call("run")
    new.call("run")
    if old.call("query", SCAN) != new.call("query", SCAN):
        sys.exit("the aged lake holds other rows")

    def one_more(project: Project) -> Callable[[], float]:
        numbers = iter(range(batches, 2 * batches))

        def load() -> float:
            number = next(numbers)
            project.drop(f"{number:05}", orders(rows, keys, number * rows))
            # A run waits out the clock tick in which a file was written.
            time.sleep(0.02)
            return timed(project, "run")()

        return load

    listing = tool("find", old.landing, "-type", "f", "-printf", "%p %s %T@ %C@ %i\n")
    return [
        race("full scan, after 500 runs / after one", timed(old, "query", SCAN), timed(new, "query", SCAN), 1.5, 21),
        race("one more batch, after 500 runs / after one", one_more(old), one_more(new), 1.5, 21),
        race("a run with nothing new / listing 5,000 files with find", timed(old, "run"), listing, None, 21),
    ]


def main() -> int:
    parts = {part.__name__: part for part in (verify, trace, aged)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--landfall", type=Path, required=True)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; the default is all")
    options, results = parser.parse_args(), []
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            results += parts[name](options.landfall.resolve(), Path(folder))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
