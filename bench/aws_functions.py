"""Measures the release zips against MinIO (S3) and ministack (the rest): sizes, cold starts, requests and cost.

Each load runs twice: directly for its durations, and through a proxy for its requests.
"""

import argparse
import contextlib
import gzip
import itertools
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import boto3

from infra.emulator import Emulator, emulator, free_port, server
from infra.package import FUNCTIONS
from infra.proxy import Request, proxy
from infra.runtime import Function, Functions, s3_event, sqs_event

SETTINGS = "sources:\n  sales: {primary_key: [order_id, line_no], revision: revision_no}\n"
MODEL = "SELECT order_date, count(*) AS lines, sum(amount) AS gmv FROM {{ ref('sales') }} GROUP BY order_date"
HEADER = "order_id,line_no,revision_no,order_date,status,quantity,amount,cost,customer,sku\n"
# The template's defaults.
MEMORY_GB = dict.fromkeys(FUNCTIONS, 3008 / 1024) | {"ingest": 1769 / 1024}
SQS_BATCH = 100
# Dollars for one, in us-east-1.
PRICES = {
    "Lambda GB-seconds": 0.0000166667,
    "Lambda calls": 0.20e-6,
    "state transitions": 0.025e-3,
    "S3 writes and listings": 0.005e-3,
    "S3 reads": 0.0004e-3,
    "DynamoDB write units": 0.625e-6,
    "DynamoDB reads": 0.125e-6,
    "Glue requests": 1e-6,
}


def sales(first: int, rows: int) -> bytes:
    """Order lines with new keys, of about 65 bytes each. Their other columns repeat after 100,000."""
    pick = random.Random(first).randrange
    rest = [
        f",1,2026-{pick(1, 13):02}-{pick(1, 29):02},{'cancelled' if pick(9) == 0 else 'paid'},{pick(1, 9)},"
        f"{pick(500)}.{pick(100):02},{pick(300)}.{pick(100):02},C{pick(10**6):06},SKU-{pick(10**4):04}\n"
        for _ in range(min(rows, 100_000))
    ]
    lines = (f"O{n // 3:09},{n % 3 + 1}{tail}" for n, tail in zip(range(first, first + rows), itertools.cycle(rest)))
    return (HEADER + "".join(lines)).encode()


def billed(request: Request) -> Iterator[tuple[str, float]]:
    """What AWS charges for one request."""
    if not request.operation:
        listing = "list-type" in request.path or "?versions" in request.path
        free = request.method == "DELETE" or "?delete" in request.path
        yield ("S3 writes and listings" if listing or request.method in ("PUT", "POST") else "S3 reads"), not free
        return
    body = json.loads(request.body)
    if request.operation in ("PutItem", "DeleteItem", "TransactWriteItems"):
        writes = [next(iter(action.values())) for action in body.get("TransactItems", [])]
        units = sum(math.ceil(len(json.dumps(write.get("Item", ""))) / 1024) for write in writes or [body])
        yield "DynamoDB write units", units * (2 if writes else 1)
    elif request.operation == "BatchGetItem":
        yield "DynamoDB reads", sum(len(table["Keys"]) for table in body["RequestItems"].values())
    elif request.operation == "Query":
        yield "DynamoDB reads", 1
    elif request.operation.endswith(("Table", "Tables")):
        yield "Glue requests", 1


class Bench:
    def __init__(self, aws: Emulator, s3_port: int, scratch: Path, landfall: Path) -> None:
        self.aws, self.s3_port, self.scratch, self.landfall = aws, s3_port, scratch, landfall
        self.env = {"AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{s3_port}", "AWS_SECRET_ACCESS_KEY": "testtest"}
        session = boto3.Session("test", "testtest", region_name="us-east-1")
        self.s3 = session.client("s3", endpoint_url=self.env["AWS_ENDPOINT_URL_S3"])
        self.names = (f"bench{n}" for n in itertools.count())
        (scratch / "project/models").mkdir(parents=True)
        (scratch / "project/landfall.yml").write_text(SETTINGS)
        (scratch / "project/models/daily.sql").write_text(MODEL)

    def lake(self) -> tuple[str, dict[str, str]]:
        name = next(self.names)
        env = self.aws.create_lake(name) | self.env
        for bucket in ["landing", "raw", "tables"]:
            self.s3.create_bucket(Bucket=f"{name}-{bucket}")
        self.s3.put_bucket_versioning(Bucket=f"{name}-landing", VersioningConfiguration={"Status": "Enabled"})
        deploy = [self.landfall, "--project", self.scratch / "project", "deploy", "--stack", name]
        subprocess.run(list(map(str, deploy)), env=env, check=True, capture_output=True)
        self.aws.started(name)
        return name, env

    def land(self, lake: str, number: int, content: bytes) -> dict[str, Any]:
        bucket, key = f"{lake}-landing", f"sales/{number:05}.csv"
        return s3_event(bucket, key, versionId=self.s3.put_object(Bucket=bucket, Key=key, Body=content)["VersionId"])

    def cold_starts(self, zips: Path, runs: int) -> None:
        (name, env), rows = self.lake(), {function: list[Sequence[float]]() for function in FUNCTIONS}
        python = []
        for run in range(runs):
            event: Any = self.land(name, run, sales(run * 100, 100))
            began = time.perf_counter()
            handler = [sys.executable, str(Path(__file__).with_name("aws_boto3_ingest.py")), json.dumps(event)]
            with subprocess.Popen(handler, env=env, stdout=subprocess.PIPE) as process:
                assert process.stdout and process.stdout.readline() == b"recorded\n"
                python.append(time.perf_counter() - began)
            self.aws.started(name)
            for function in FUNCTIONS:
                with Function([self.scratch / function], env, self.scratch / "cold.log") as cold:
                    cold.ready.wait()
                    ready = time.perf_counter()
                    event = cold.invoke({} if function == "sweep" else event)
                    rows[function].append((ready - cold.started, time.perf_counter() - cold.started, cold.peak_bytes()))
                if function == "ingest":
                    (event,) = self.aws.started(name)
        print(
            "| function | zip | unzipped | peak memory | start to ready | start to first reply |\n" + "|---" * 6 + "|"
        )
        for function, measured in rows.items():
            ready, reply, peak = map(statistics.median, zip(*measured, strict=True))
            sizes = [(zips / f"{function}.zip").stat().st_size, (self.scratch / function).stat().st_size, peak]
            cells = [f"{size / 2**20:.0f} MB" for size in sizes] + [f"{took * 1e3:.0f} ms" for took in (ready, reply)]
            print(f"| {function} | {' | '.join(cells)} |")
        ours, theirs = statistics.median(row[1] for row in rows["ingest"]), statistics.median(python)
        print(f"\nTo a recorded batch: ingest {ours * 1e3:.0f} ms, boto3 {theirs * 1e3:.0f} ms, {theirs / ours:.1f}x\n")

    def load(self, files: Sequence[bytes], together: int, counted: bool) -> tuple[Counter[str], Functions]:
        """Lands the files, and runs each group of `together` from its events to its release."""
        (name, env), used = self.lake(), Counter[str]()
        with proxy(self.aws.port) as services, proxy(self.s3_port) as s3:
            through = {"AWS_ENDPOINT_URL": services.url, "AWS_ENDPOINT_URL_S3": s3.url} if counted else {}
            with Functions(self.scratch, env | through, self.scratch) as functions:
                events = [self.land(name, number, content) for number, content in enumerate(files)]
                for start in range(0, len(events), together):
                    assert functions.invoke("ingest", sqs_event(*events[start : start + together])) == {
                        "batchItemFailures": []
                    }
                    for work in self.aws.started(name):
                        calls = len(functions.calls)
                        assert functions.drive(work)["tally"]["release"]
                        # A choice and a task for each call, then a last choice, the last state and the end.
                        used["state transitions"] += 2 * (len(functions.calls) - calls) + 3
                used.update({f"peak {function}": each.peak_bytes() for function, each in functions.running.items()})
        for what, amount in itertools.chain.from_iterable(map(billed, services.requests + s3.requests)):
            used[what] += int(amount)
        return used, functions

    def cost(self, title: str, files: Sequence[bytes], together: int, scale: float) -> None:
        """Prints what `scale` times these files use."""
        (counts, _), (peaks, timed) = self.load(files, together, True), self.load(files, together, False)
        seconds = {function: sum(took for name, took in timed.calls if name == function) for function in timed.running}
        used: dict[str, float] = {what: counts[what] for what in PRICES}
        used |= {
            "Lambda GB-seconds": sum(took * MEMORY_GB[name] for name, took in seconds.items()),
            "Lambda calls": len(timed.calls),
        }
        print(f"{title}\n\n| | used | dollars |\n|---|---|---|")
        for what, price in PRICES.items():
            print(f"| {what} | {used[what] * scale:,.0f} | {used[what] * scale * price:.5f} |")
        print(f"| total | | {sum(used[what] * scale * price for what, price in PRICES.items()):.4f} |\n")
        print(
            ", ".join(
                f"{name} {took * scale:.1f} s and {peaks[f'peak {name}'] / 2**20:.0f} MB"
                for name, took in seconds.items()
            ),
            "\n",
            flush=True,
        )
        if len(files) == 1:
            print("Calls:", ", ".join(f"{name} {took:.2f} s" for name, took in timed.calls), "\n")


@contextlib.contextmanager
def bench(args: argparse.Namespace) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder, emulator(scratch := Path(folder), AUTH="false") as aws:
        for name in FUNCTIONS:
            with zipfile.ZipFile(args.zips / f"{name}.zip") as archive:
                (scratch / name).write_bytes(archive.read("bootstrap"))
            (scratch / name).chmod(0o755)
        port = free_port()
        env = aws.env | {
            "MINIO_ROOT_USER": "test",
            "MINIO_ROOT_PASSWORD": "testtest",
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        with server(
            [args.minio, "server", "--address", f"127.0.0.1:{port}", scratch / "minio"],
            port,
            env,
            scratch / "minio.log",
        ):
            yield Bench(aws, port, scratch, args.landfall)


def main() -> None:
    parts = ["cold", "trickle", "burst", "gigabyte", "gzip"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--landfall", required=True, type=Path)
    parser.add_argument("--minio", required=True, type=Path)
    parser.add_argument("--zips", default="dist/lambdas", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    small = [sales(n * 150, 150) for n in range(1000)]
    with bench(args) as run:
        if "cold" in args.only:
            run.cold_starts(args.zips, runs=11)
        if "trickle" in args.only:
            run.cost("1,000 files of 10 KB, each with a release of its own (from 50)", small[:50], 1, 20)
        if "burst" in args.only:
            run.cost("1,000 files of 10 KB, dropped at once", small, SQS_BATCH, 1)
        if "gigabyte" in args.only:
            large = sales(0, 15_500_000)
            run.cost(f"1 GB of CSV (from one file of {len(large) / 1e9:.2f} GB)", [large], 1, 1e9 / len(large))
        if "gzip" in args.only:
            packed = gzip.compress(text := sales(0, 4_000_000), 1)
            run.cost(
                f"1 GB of gzip (from {len(text) / 1e6:.0f} MB of CSV in {len(packed) / 1e6:.0f} MB)",
                [packed],
                1,
                1e9 / len(packed),
            )


if __name__ == "__main__":
    main()
