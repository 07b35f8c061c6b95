"""Lambda's Runtime API on loopback, so that tests and benchmarks can call a function's real binary."""

import contextlib
import json
import queue
import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self


class FunctionError(Exception):
    """`kind` is what the state machine's Retry and Catch see."""

    def __init__(self, reply: Mapping[str, str]) -> None:
        super().__init__(reply["errorMessage"])
        self.kind = reply["errorType"]


class Function:
    """One process, started at once and kept warm."""

    def __init__(self, command: Sequence[str | Path], env: Mapping[str, str], log: Path) -> None:
        events: queue.Queue[bytes] = queue.Queue()
        replies: queue.Queue[tuple[str, bytes]] = queue.Queue()
        ready = threading.Event()

        class Api(BaseHTTPRequestHandler):
            disable_nagle_algorithm = True

            def do_GET(self) -> None:
                ready.set()
                if event := events.get():
                    self.send_response(200)
                    self.send_header("Lambda-Runtime-Aws-Request-Id", "request")
                    self.send_header("Lambda-Runtime-Deadline-Ms", str(int((time.time() + 900) * 1000)))
                    self.send_header("Content-Length", str(len(event)))
                    self.end_headers()
                    self.wfile.write(event)

            def do_POST(self) -> None:
                reply = self.rfile.read(int(self.headers["Content-Length"]))
                self.send_response(202)
                self.send_header("Content-Length", "0")
                self.end_headers()
                replies.put((self.path.rsplit("/", 1)[1], reply))

            def log_message(self, format: str, *args: object) -> None:
                pass

        self.events, self.replies, self.ready, self.log = events, replies, ready, log
        self.api = ThreadingHTTPServer(("127.0.0.1", 0), Api)
        threading.Thread(target=self.api.serve_forever, args=(0.02,), daemon=True).start()
        context = {
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{self.api.server_port}",
            "AWS_LAMBDA_FUNCTION_NAME": Path(command[0]).name,
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "3008",
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
        }
        with log.open("a") as output:
            self.started = time.perf_counter()
            self.process = subprocess.Popen(command, env={**context, **env}, stdout=output, stderr=output)

    def invoke(self, event: object) -> Any:
        self.events.put(json.dumps(event).encode())
        while True:
            try:
                outcome, reply = self.replies.get(timeout=0.2)
            except queue.Empty:
                if self.process.poll() is not None:
                    raise RuntimeError(f"the function ended:\n{self.log.read_text()[-4000:]}") from None
                continue
            if outcome == "error":
                raise FunctionError(json.loads(reply))
            return json.loads(reply)

    def logs(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def peak_bytes(self) -> int:
        (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        return int(kilobytes) * 1024

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.events.put(b"")
        self.api.shutdown()
        self.api.server_close()


class Functions(contextlib.ExitStack):
    """The five functions, each started when it is first called, with this class in the place of the state machine."""

    def __init__(self, binaries: Path, env: dict[str, str], logs: Path) -> None:
        super().__init__()
        self.binaries, self.env, self.logs = binaries, env, logs
        self.running: dict[str, Function] = {}
        # The function and the seconds of each call.
        self.calls: list[tuple[str, float]] = []

    def invoke(self, name: str, event: object) -> Any:
        if name not in self.running:
            self.running[name] = self.enter_context(
                Function([self.binaries / name], self.env, self.logs / f"{name}.log")
            )
        began = time.perf_counter()
        reply = self.running[name].invoke(event)
        self.calls.append((name, time.perf_counter() - began))
        return reply

    def drive(self, work: dict[str, Any]) -> dict[str, Any]:
        """Runs an execution to its end."""
        while (step := work["next"]) != "done":
            if step == "drive":
                work["driven"] = [self.drive(child)["tally"] for child in work["children"]]
            if step == "pieces":
                shared = {key: work[key] for key in ["project", "source", "batches", "plan"]}
                work["pieces"] = [self.invoke("stage", shared | {"piece": piece})["piece"] for piece in work["pieces"]]
            work = self.invoke({"drive": "sweep", "copy": "ingest", "pieces": "stage"}.get(step, step), work)
        return work


def s3_event(bucket: str, key: str, **named: str) -> dict[str, Any]:
    """S3's notification of a put. `key` is form-encoded, and `named` gives its versionId or eTag."""
    record = {
        "eventSource": "aws:s3",
        "eventName": "ObjectCreated:Put",
        "eventTime": "2026-03-02T10:00:00.000Z",
        "userIdentity": {},
        "requestParameters": {},
        "s3": {"bucket": {"name": bucket}, "object": {"key": key, **named}},
    }
    return {"Records": [record]}


def sqs_event(*bodies: object) -> dict[str, Any]:
    """The messages' ids count from 0."""
    records = [
        {"eventSource": "aws:sqs", "messageId": str(n), "body": json.dumps(body)} for n, body in enumerate(bodies)
    ]
    return {"Records": records}
