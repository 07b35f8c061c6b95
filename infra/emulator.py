"""Runs ministack, an AWS emulator, on loopback. As a command, it serves the lake of local.env until Ctrl-C."""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import boto3

INFRA = Path(__file__).parent
SCHEMAS = ["staging", "intermediate", "marts", "integration", "history", "athena"]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def local_settings(stack: str = "local", port: int = 4566) -> dict[str, str]:
    """local.env, for a stack of this name on this port."""
    text = (INFRA / "local.env").read_text().replace("local", stack).replace(":4566", f":{port}")
    return dict(line.split("=", 1) for line in text.splitlines())


@contextlib.contextmanager
def server(command: Sequence[str | Path], port: int, env: Mapping[str, str], log: Path) -> Iterator[None]:
    """Runs a server from when it listens on `port`, and ends it with every process that it started."""
    with log.open("w") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output, process_group=0)
    try:
        while True:
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} ended:\n{log.read_text()[-4000:]}")
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Emulator:
    """Points clients and commands at a running ministack, and never at AWS."""

    def __init__(self, port: int, certificate: Path | None) -> None:
        self.port, self.certificate = port, certificate and str(certificate)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        self.env = inherited | {
            name: value for name, value in local_settings(port=port).items() if name.startswith("AWS_")
        }
        self.env |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
        if self.certificate:
            self.env |= dict.fromkeys(["AWS_CA_BUNDLE", "SSL_CERT_FILE"], self.certificate)
            self.env["AWS_ENDPOINT_URL"] = f"https://127.0.0.1:{port}"
        self.session = boto3.Session("test", "test", region_name="us-east-1")
        self.reported: set[str] = set()

    def client(self, service: str) -> Any:
        return self.session.client(service, endpoint_url=self.env["AWS_ENDPOINT_URL"], verify=self.certificate)

    def create_lake(self, stack: str) -> dict[str, str]:
        """Deploys local.yaml, and returns the environment of a function that works on it."""
        cloudformation = self.client("cloudformation")
        cloudformation.create_stack(StackName=stack, TemplateBody=(INFRA / "local.yaml").read_text())
        cloudformation.get_waiter("stack_create_complete").wait(
            StackName=stack, WaiterConfig={"Delay": 0.1, "MaxAttempts": 600}
        )
        for schema in SCHEMAS:
            self.client("glue").create_database(DatabaseInput={"Name": f"{stack}_{schema}"})
        return local_settings(stack) | self.env

    def started(self, stack: str) -> list[dict[str, Any]]:
        """The inputs of the stack's executions that have been started since the last call, oldest first."""
        client, machine = self.client("stepfunctions"), local_settings(stack)["LANDFALL_STATE_MACHINE"]
        listed = (
            client.get_paginator("list_executions")
            .paginate(stateMachineArn=machine)
            .search("executions[].executionArn")
        )
        new = [arn for arn in listed if arn not in self.reported]
        self.reported.update(new)
        return [json.loads(client.describe_execution(executionArn=arn)["input"]) for arn in reversed(new)]


@contextlib.contextmanager
def emulator(
    scratch: Path, port: int = 0, tls: bool = False, module: str = "ministack", **settings: str
) -> Iterator[Emulator]:
    """IAM is enforced, so the real template's buckets need `tls`. By default ministack would listen everywhere."""
    certificate, key = scratch / "certificate.pem", scratch / "key.pem"
    if tls:
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=emulator -addext subjectAltName=IP:127.0.0.1"
        files = ["-addext", "basicConstraints=CA:FALSE", "-out", str(certificate), "-keyout", str(key)]
        subprocess.run([*request.split(), *files], check=True, capture_output=True)
        settings |= {"USE_SSL": "1", "MINISTACK_SSL_CERT": str(certificate), "MINISTACK_SSL_KEY": str(key)}
    aws = Emulator(port or free_port(), certificate if tls else None)
    loopback = {"BIND_HOST": "127.0.0.1", "MINISTACK_HOST": "127.0.0.1", "GATEWAY_PORT": str(aws.port)}
    others = {"IOT_MTLS_ENABLED": "0", "SFTP_ENABLED": "0", "AUTH": "true", "TMPDIR": str(scratch)}
    with server(
        [sys.executable, "-m", module], aws.port, aws.env | loopback | others | settings, scratch / "ministack.log"
    ):
        yield aws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", required=True, type=Path)
    parser.add_argument("--landfall", default="landfall", help="the command-line binary")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory() as scratch,
        emulator(Path(scratch), 4566) as aws,
        contextlib.suppress(KeyboardInterrupt),
    ):
        env = aws.create_lake("local")
        subprocess.run([args.landfall, "--project", args.project, "deploy", "--stack", "local"], env=env, check=True)
        copy = ["s3", "cp", "--recursive", args.project / "landing", "s3://local-landing"]
        subprocess.run([sys.executable, "-m", "awscli", *copy], env=env, check=True)
        print("The stack `local` is ready. Ctrl-C ends it.", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
