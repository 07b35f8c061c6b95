"""Times the everyday commands on a small lake and a large one, and how soon `watch` publishes a file."""

import argparse
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

HEADER = "order_id,ordered_on,customer,amount,updated_at\n"
RUNS = 5
DROPS = 21


def orders(first: int, count: int) -> str:
    rows = range(first, first + count)
    return HEADER + "".join(f"{n},2026-03-{n % 28 + 1:02},c{n % 997},{n % 500}.25,2026-04-01 10:00:00\n" for n in rows)


def seconds(*command: str | Path) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def watch_delays(landfall: Path, project: Path) -> list[float]:
    """From each file's close until `watch` says that it has published the release."""
    delays = []
    with subprocess.Popen([landfall, "--project", project, "watch"], stderr=subprocess.PIPE, text=True) as watch:
        assert watch.stderr
        watch.stderr.readline()
        for drop in range(DROPS + 1):
            (project / f"landing/orders/drop-{drop}.csv").write_text(orders(10**9 + drop * 10, 10))
            written = time.perf_counter()
            next(line for line in watch.stderr if line.startswith("published"))
            delays.append(time.perf_counter() - written)
            time.sleep(0.1)
        watch.send_signal(signal.SIGINT)
    # The first also waited for the start.
    return delays[1:]


def measure(landfall: Path, root: Path, rows: int, batches: int) -> dict[str, str]:
    root.mkdir()
    sample, project = root / "orders.csv", root / "0"
    sample.write_text(orders(0, rows))
    times = {"init": [seconds(landfall, "--project", root / str(run), "init", sample) for run in range(RUNS)]}
    for batch in range(1, batches):
        folder = project / f"landing/orders/{batch // 1000}"
        folder.mkdir(exist_ok=True)
        (folder / f"{batch}.csv").write_text(orders(rows + batch * 5, 5))
    seconds(landfall, "--project", project, "run")
    for command in ["status", "report"]:
        times[command] = [seconds(landfall, "--project", project, command) for _ in range(RUNS)]
    times["watch"] = watch_delays(landfall, project)
    return {
        "lake": f"{rows:,} rows in the sample, {batches:,} batches",
        **{f"`{command}`": f"{statistics.median(taken):.3f} s" for command, taken in times.items()},
        "report.html": f"{(project / 'report.html').stat().st_size / 1e6:.2f} MB",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--landfall", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=2_000_000, help="in the large lake's sample")
    parser.add_argument("--batches", type=int, default=100_000, help="in the large lake")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {"small": (1_000, 10), "large": (args.rows, args.batches)}
        lines = [measure(args.landfall.resolve(), Path(scratch) / name, *size) for name, size in sizes.items()]
        for cells in [lines[0].keys(), ["---"] * len(lines[0]), *(line.values() for line in lines)]:
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
