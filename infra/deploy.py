"""Checks a project, creates or updates its stack, and puts the project in force."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import boto3

INFRA = Path(__file__).parent
CLOUDFORMATION = [sys.executable, "-m", "awscli", "cloudformation"]
# The `e_machine` field of an ELF header.
ARCHITECTURES = {62: "x86_64", 183: "arm64"}


def run(*command: str | Path, quiet: bool = False) -> None:
    """A quiet command is heard only if it fails."""
    done = subprocess.run(command, capture_output=quiet, text=True)
    if done.returncode:
        sys.exit(done.stderr or done.returncode)


def architecture(zips: Path) -> str:
    with zipfile.ZipFile(zips / "ingest.zip") as archive, archive.open("bootstrap") as binary:
        return ARCHITECTURES[int.from_bytes(binary.read(20)[18:], "little")]


def artifact_bucket(session: Any) -> str:
    """One private bucket holds the zips of all the account's stacks in a region."""
    account, region, s3 = (
        session.client("sts").get_caller_identity()["Account"],
        session.region_name,
        session.client("s3"),
    )
    name = f"landfall-artifacts-{account}-{region}"
    where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
    try:
        s3.create_bucket(Bucket=name, **where)
    except s3.exceptions.BucketAlreadyOwnedByYou:
        pass
    return name


def describe(session: Any, stack: str) -> tuple[dict[str, str], dict[str, str]]:
    """A stack's parameters and outputs."""
    (found,) = session.client("cloudformation").describe_stacks(StackName=stack)["Stacks"]
    parameters = {each["ParameterKey"]: each["ParameterValue"] for each in found.get("Parameters", [])}
    return parameters, {each["OutputKey"]: each["OutputValue"] for each in found["Outputs"]}


def subscribe(session: Any, bucket: str, prefix: str, queue: str) -> None:
    """Adds the queue to an existing bucket's notifications, which CloudFormation cannot do. The others stay."""
    s3 = session.client("s3")
    settings = s3.get_bucket_notification_configuration(Bucket=bucket)
    del settings["ResponseMetadata"]
    ours: dict[str, Any] = {"QueueArn": queue, "Events": ["s3:ObjectCreated:*"]}
    if prefix:
        ours["Filter"] = {"Key": {"FilterRules": [{"Name": "prefix", "Value": quote_plus(prefix, safe="/")}]}}
    others = [each for each in settings.get("QueueConfigurations", []) if each["QueueArn"] != queue]
    settings["QueueConfigurations"] = [*others, ours]
    try:
        s3.put_bucket_notification_configuration(Bucket=bucket, NotificationConfiguration=settings)
    except s3.exceptions.ClientError as error:
        sys.exit(f"The stack is deployed, but only sweeps will find its files: {bucket} cannot notify {queue}. {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", required=True, type=Path)
    parser.add_argument("--stack", required=True)
    parser.add_argument("--landfall", default="landfall", help="the command-line binary")
    parser.add_argument("--zips", default=INFRA.parent / "dist/lambdas", type=Path, help="the functions' zips")
    parser.add_argument("--role", default="", help="a role for CloudFormation to act as")
    parser.add_argument("parameters", nargs="*", metavar="Name=value", help="one left out keeps its last value")
    args = parser.parse_args()

    run(args.landfall, "--project", args.project, "check")
    session = boto3.Session()
    if not session.region_name:
        sys.exit("No AWS region is set. Set AWS_DEFAULT_REGION, or `region` in your AWS profile.")
    upload = ["--s3-bucket", artifact_bucket(session), "--s3-prefix", args.stack]
    catalog = args.stack.lower().replace("-", "_")
    parameters = [f"CatalogName={catalog}", f"Architecture={architecture(args.zips)}", *args.parameters]
    with tempfile.TemporaryDirectory() as scratch:
        # The template finds the zips at ../dist/lambdas.
        infra = Path(shutil.copytree(INFRA, Path(scratch, "infra")))
        shutil.copytree(args.zips, Path(scratch, "dist/lambdas"))
        template, packaged = infra / "template.yaml", infra / "packaged.yaml"
        print("Uploading the functions", flush=True)
        run(
            *CLOUDFORMATION,
            "package",
            "--template-file",
            template,
            "--output-template-file",
            packaged,
            *upload,
            quiet=True,
        )
        options = ["--capabilities", "CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND", "--no-fail-on-empty-changeset"]
        options += ["--parameter-overrides", *parameters, *(["--role-arn", args.role] if args.role else [])]
        run(*CLOUDFORMATION, "deploy", "--template-file", packaged, "--stack-name", args.stack, *options)
    settings, outputs = describe(session, args.stack)
    run(args.landfall, "--project", args.project, "deploy", "--stack", args.stack)
    if bucket := settings["ExistingLandingBucket"]:
        subscribe(session, bucket, settings["LandingPrefix"], outputs["EventQueue"])
    print(f"Drop files in {outputs['Landing']}")


if __name__ == "__main__":
    main()
