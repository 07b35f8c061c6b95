"""Times the models against dbt-duckdb, and each strategy against `latest_only`.

    python bench/models.py --landfall BINARY dbt --dbt VENV/bin/dbt --airbnb FOLDER
    python bench/models.py --landfall BINARY strategies

FOLDER holds one market's Inside Airbnb downloads, as <date>/{listings,calendar,reviews}.csv.gz.
VENV has dbt-duckdb. Either command fails on a wrong result or a missed goal.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

import polars as pl
import yaml  # type: ignore[import-untyped]
from workloads import SALES, Generator

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"

# The two parts of dbt_utils that the examples use, so that dbt needs no download.
DBT_UTILS = """
{% macro generate_surrogate_key(columns) %}
md5({% for c in columns %}coalesce({{ c }}::text, '_dbt_utils_surrogate_key_null_')
{{ " || '-' || " if not loop.last }}{% endfor %})
{% endmacro %}
{% test unique_combination_of_columns(model, combination_of_columns) %}
SELECT 1 FROM {{ model }} GROUP BY {{ combination_of_columns | join(', ') }} HAVING count(*) > 1
{% endtest %}
"""


def timed(command: list, folder: Path) -> float:
    started = time.perf_counter()
    environment = os.environ | {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nexit status {done.returncode}: {command}")
    return time.perf_counter() - started


def write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def duckdb_of_dbt(dbt: Path, folder: Path, sql: str) -> None:
    """Runs SQL on dbt's database with dbt's own DuckDB, whose file format may differ from ours."""
    program = "import duckdb, sys; duckdb.connect('dbt.duckdb').execute(sys.argv[1])"
    timed([dbt.with_name("python"), "-c", program, sql], folder)


def dbt_project(ours: Path, theirs: Path, group: str, dbt: Path) -> None:
    """The same models, macros and tests, over the same current rows in DuckDB's own tables."""
    shutil.copytree(ours, theirs, ignore=shutil.ignore_patterns("lake", "landing"))
    settings = yaml.safe_load((ours / "landfall.yml").read_text())
    project = {"name": "example", "profile": "example", "vars": settings.get("vars", {})}
    write(theirs / "dbt_project.yml", json.dumps(project | {"models": {"example": {"+materialized": "table"}}}))
    output = {"type": "duckdb", "path": "dbt.duckdb", "threads": os.cpu_count(), "settings": {"TimeZone": "UTC"}}
    write(theirs / "profiles.yml", json.dumps({"example": {"target": "local", "outputs": {"local": output}}}))
    write(theirs / "dbt_packages/dbt_utils/dbt_project.yml", json.dumps({"name": "dbt_utils"}))
    write(theirs / "dbt_packages/dbt_utils/macros/utils.sql", DBT_UTILS)
    load = f"CREATE SCHEMA {group};"
    for source in settings["sources"]:
        pl.read_delta(str(ours / "lake/integration" / source)).write_parquet(theirs / f"{source}.parquet")
        load += f"CREATE TABLE {group}.{source} AS FROM '{source}.parquet';"
    duckdb_of_dbt(dbt, theirs, load)


def comparable(rows: Iterable[tuple]) -> list[list]:
    """Decimals stay exact, and floats keep 12 digits."""
    plain = [[Decimal(f"{v:.12g}") if isinstance(v, float) else v for v in row] for row in rows]
    return sorted(plain, key=lambda row: [v for v in row if isinstance(v, str)])


def against_dbt(options: argparse.Namespace, scratch: Path) -> bool:
    ratios = []
    for example, group in (("payments", "payments"), ("rentals", "airbnb")):
        ours, theirs = scratch / example, scratch / f"{example}-dbt"
        shutil.copytree(EXAMPLES / example, ours, ignore=shutil.ignore_patterns("lake"))
        if example == "rentals":
            shutil.rmtree(ours / "landing")
            for file in options.airbnb.glob("*/*.csv.gz"):
                (ours / "landing/market" / file.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, ours / "landing/market" / file.parent.name / file.name)
        timed([options.landfall, "run"], ours)
        dbt_project(ours, theirs, group, options.dbt)
        build = [options.dbt, "build"]
        timed(build, theirs)  # fills dbt's cache of parsed files
        times = []
        for run in range(options.runs):
            for model in ours.glob("models/*/*.sql"):
                model.write_text(f"{model.read_text()}-- {run}\n")  # so that every model and test runs again
            times.append((timed([options.landfall, "run"], ours), timed(build, theirs)))
        for mart in (ours / "lake/marts").iterdir():
            duckdb_of_dbt(options.dbt, theirs, f"COPY {mart.name} TO 'mart.parquet'")
            rows = comparable(pl.read_delta(str(mart)).rows())
            if not rows or rows != comparable(pl.read_parquet(theirs / "mart.parquet").rows()):
                sys.exit(f"{example}: {mart.name} differs from dbt's")
            print(f"{example}: {mart.name} has the same {len(rows)} rows")
        own, peer = map(statistics.median, zip(*times, strict=True))
        print(f"{example}: landfall {own:.3f} s, dbt build {peer:.2f} s, {peer / own:.0f}x")
        ratios.append(own / peer)
    return max(ratios) <= 0.5


def strategies(options: argparse.Namespace, scratch: Path) -> bool:
    Generator(SALES, SALES.rows, options.seed).history(scratch / "files", 8)
    keyed = {"primary_key": list(SALES.key), "revision": SALES.revision}
    sources: dict[str, dict] = {
        "latest_only": keyed,
        "scd_type2": keyed,
        "append_only": keyed,
        "snapshot": keyed | {"path": "sales/{day}/*", "revision": "day"},  # the 8 files are one snapshot
        "none": {},
    }
    columns = {name: kind for name, (kind, _) in SALES.columns.items()}
    times: dict[str, list[float]] = {strategy: [] for strategy in sources}
    cpu = dict.fromkeys(sources, 0.0)
    for _ in range(options.runs):
        for strategy, source in sources.items():
            project = scratch / strategy
            shutil.copytree(scratch / "files", project / "landing/sales/2026-01-01", copy_function=os.link)
            write(
                project / "landfall.yml",
                json.dumps({"sources": {"sales": source | {"strategy": strategy, "columns": columns}}}),
            )
            os.sync()
            before = os.times()
            times[strategy].append(timed([options.landfall, "run"], project))
            cpu[strategy] += (sum(os.times()[2:4]) - sum(before[2:4])) / options.runs
            shutil.rmtree(project)
    medians = {strategy: statistics.median(runs) for strategy, runs in times.items()}
    for strategy, seconds in medians.items():
        print(
            f"{strategy:12} {seconds:6.2f} s {seconds / medians['latest_only']:5.2f}x {cpu[strategy]:6.2f} CPU-seconds"
        )
    return max(medians.values()) <= 2 * medians["latest_only"]


def main() -> int:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--landfall", type=path, required=True, help="the release binary")
    parser.add_argument("--runs", type=int, default=3)
    commands = parser.add_subparsers(required=True)
    dbt = commands.add_parser("dbt")
    dbt.add_argument("--dbt", type=path, required=True)
    dbt.add_argument("--airbnb", type=path, required=True)
    dbt.set_defaults(measure=against_dbt)
    each = commands.add_parser("strategies")
    each.add_argument("--seed", type=int, default=1)
    each.set_defaults(measure=strategies)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if options.measure(options, Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
