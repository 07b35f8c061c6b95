"""A project and its stack on the emulator, driven as a user would: by the deploy script and the two command lines."""

import csv
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from infra.deploy import describe
from infra.package import FUNCTIONS, write_zip

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ["LANDFALL_BIN_DIR"])
ATLASMART = ROOT / "examples/atlasmart"
GMV = "SELECT CAST(sum(gmv) AS INTEGER) FROM marts.daily_sales"


def zips(folder):
    """The zips that LANDFALL_ZIPS names, or else ones that run this build's binaries."""
    if named := os.environ.get("LANDFALL_ZIPS"):
        return Path(named).resolve()
    # Uploading 500 MB would take most of each test's time. The deploy script reads ingest for its architecture.
    for name in FUNCTIONS:
        script = f"#!/bin/sh\nexec {shlex.quote(str(BIN / name))}\n".encode()
        write_zip((BIN / name).read_bytes() if name == "ingest" else script, folder / f"{name}.zip", level=1)
    return folder


def eventually(read, expected, seconds=180):
    deadline = time.monotonic() + seconds
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.5)
    assert found == expected


class Stack:
    def __init__(self, aws, name, folder):
        self.aws, self.name, self.folder, self.s3 = aws, name, folder, aws.client("s3")
        self.landing = f"s3://{name}-landing/"

    def use_atlasmart(self):
        shutil.copytree(ATLASMART, self.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("lake", "landing"))

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_bytes(text.encode())

    def deploy(self, zips, **parameters):
        options = ["--landfall", BIN / "landfall", "--project", self.folder, "--stack", self.name, "--zips", zips]
        settings = [f"{name}={value}" for name, value in parameters.items()]
        subprocess.run(
            [sys.executable, "-m", "infra.deploy", *options, *settings], env=self.aws.env, cwd=ROOT, check=True
        )
        self.outputs = describe(self.aws, self.name)[1]
        self.landing = self.outputs["Landing"]
        self.settle()

    def landfall(self, *arguments, local=False, status=0):
        """Runs a command on the stack, or on the project's folder. `status=None` allows any."""
        command = [BIN / "landfall", "--project", self.folder, *arguments, *([] if local else ["--stack", self.name])]
        done = subprocess.run(command, env=self.aws.env, capture_output=True, text=True)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def rows(self, sql, local=False, status=0):
        text = self.landfall("query", "--format", "csv", sql, local=local, status=status).stdout
        return list(csv.reader(io.StringIO(text)))[1:]

    def value(self, sql):
        """None while the query fails, as it does before a first release."""
        return next((row[0] for row in self.rows(sql, status=None) if row), None)

    def place(self, file):
        bucket, prefix = self.landing.removeprefix("s3://").split("/", 1)
        return {"Bucket": bucket, "Key": prefix + file}

    def put(self, file, text):
        return self.s3.put_object(**self.place(file), Body=text.encode())

    def copy_in(self, folder):
        command = [sys.executable, "-m", "awscli", "s3", "cp", "--recursive", "--quiet", folder, self.landing]
        subprocess.run(command, env=self.aws.env, check=True)

    def executions(self, **which):
        pages = self.aws.client("stepfunctions").get_paginator("list_executions")
        machine = describe(self.aws, self.name)[1]["StateMachine"]
        return pages.paginate(stateMachineArn=machine, **which).build_full_result()["executions"]

    def described(self, **which):
        client = self.aws.client("stepfunctions")
        return [client.describe_execution(executionArn=each["executionArn"]) for each in self.executions(**which)]

    def failures(self):
        return [each.get("cause") for each in self.described(statusFilter="FAILED")]

    def settle(self, seconds=180):
        """Waits until no event is queued and no execution is running."""
        sqs = self.aws.client("sqs")
        queue = sqs.get_queue_url(QueueName=self.outputs["EventQueue"].rsplit(":", 1)[1])["QueueUrl"]
        depths = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]

        def busy():
            queued = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=depths)["Attributes"]
            return sum(map(int, queued.values())) + len(self.executions(statusFilter="RUNNING"))

        eventually(busy, 0, seconds)

    def metric(self, name):
        """Each value that the functions have logged for a metric."""
        pages = self.aws.client("logs").get_paginator("filter_log_events").paginate(logGroupName=self.outputs["Logs"])
        lines = [line for event in pages.search("events") for line in event["message"].splitlines()]
        logged = [json.loads(line) for line in lines if '"CloudWatchMetrics"' in line]
        return [line[name] for line in logged if name in line]
