"""The real template on the emulator, with IAM enforced. Files are dropped in the bucket and nothing else is called."""

import gzip
import json
import random
import shutil
import sys

import pytest
from stacks import ATLASMART, BIN, GMV, ROOT, Stack, eventually

from infra.package import write_zip

pytestmark = pytest.mark.e2e

UNSETTLED = "SELECT count(*) FROM ledger.batches WHERE state NOT IN ('integrated', 'duplicate', 'rejected')"
RELEASES = "SELECT count(*) FROM ledger.releases"
TOTAL = "SELECT count(*) AS n, sum(v) AS total FROM {{ ref('t') }}"


@pytest.fixture
def stack(aws, tmp_path, request):
    made = Stack(aws, request.node.name.replace("_", "-")[:24].strip("-"), tmp_path)
    made.write("landfall.yml", "sources:\n  t: {primary_key: id, revision: rev}\n")
    return made


def same_as_a_local_run(stack, *queries):
    stack.landfall("run", local=True, status=None)
    for sql in queries:
        found = stack.rows(sql)
        assert found and found == stack.rows(sql, local=True), sql


def glue_columns(stack, schema, table):
    found = stack.aws.client("glue").get_table(DatabaseName=f"{stack.name.replace('-', '_')}_{schema}", Name=table)
    return [(column["Name"], column["Type"]) for column in found["Table"]["StorageDescriptor"]["Columns"]]


def test_atlasmart_reaches_690_by_itself_and_outlives_its_stack(stack, built):
    stack.use_atlasmart()
    stack.deploy(built)
    stack.copy_in(ATLASMART / "landing")
    eventually(lambda: stack.value(GMV), "690")
    stack.settle()
    assert stack.failures() == []
    assert stack.metric("RowsQuarantined") and stack.metric("SecondsToRelease") and stack.metric("BytesReceived")
    assert "gmv" in dict(glue_columns(stack, "marts", "daily_sales"))

    before = stack.outputs
    stack.deploy(built, Concurrency=5, LogRetentionDays=30, RawLockDays=1)
    assert (stack.outputs, stack.value(GMV)) == (before, "690")

    cloudformation = stack.aws.client("cloudformation")
    cloudformation.delete_stack(StackName=stack.name)
    cloudformation.get_waiter("stack_delete_complete").wait(StackName=stack.name, WaiterConfig={"Delay": 1})
    for bucket in [stack.place("")["Bucket"], before["RawBucket"], before["TablesBucket"]]:
        assert stack.s3.list_objects_v2(Bucket=bucket)["KeyCount"] > 0
    assert stack.aws.client("dynamodb").scan(TableName=before["LedgerTable"])["Count"] > 0


def test_every_command_works_on_the_stack(stack, built):
    stack.write("landfall.yml", "sources:\n  t: {primary_key: id, revision: rev, strategy: scd_type2}\n")
    stack.write("models/staging/rows.sql", "{{ config(materialized='table') }} SELECT * FROM history.t")
    stack.write("models/total.sql", TOTAL)
    stack.deploy(built)
    for revision, value in [(1, 10), (2, 20)]:
        stack.put(f"t/{revision}.csv", f"id,rev,v\n1,{revision},{value}\n")
        stack.settle()
    total, newest = "SELECT total FROM marts.total", stack.value("SELECT _batch_id FROM integration.t")
    assert (
        stack.rows("SELECT v FROM staging.rows ORDER BY 1")
        == stack.rows("SELECT v FROM raw.t ORDER BY 1")
        == [["10"], ["20"]]
    )
    assert newest in stack.landfall("trace", "t", "1").stdout
    for command in [
        ["status"],
        ["verify"],
        ["replay", "--check"],
        ["report", "--output", stack.folder / "report.html"],
    ]:
        stack.landfall(*command)
    first = stack.value("SELECT max(release_id) - 1 FROM ledger.releases")
    for command, expected in [(["rollback", first], "10"), (["retract", newest], "10"), (["restore", newest], "20")]:
        stack.landfall(*command)
        assert stack.value(total) == expected, command
    stack.landfall("replay")
    stack.settle()
    assert (stack.value(total), stack.failures()) == ("20", [])


def test_poison_files_and_lost_events_block_nothing(stack, built):
    stack.write("models/total.sql", TOTAL)
    stack.deploy(built)
    stack.s3.put_object(**stack.place("t/cut.csv.gz"), Body=gzip.compress(b"id,rev,v\n" + b"9,1,9\n" * 999)[:-20])
    stack.put("t/quote.csv", 'id,rev,v\n8,1,"8\n')
    stack.put("t/good.csv", "id,rev,v\n1,1,10\n")
    stack.settle()
    states = "SELECT file, state FROM ledger.batches ORDER BY 1"
    assert stack.rows(states) == [
        ["t/cut.csv.gz", "rejected"],
        ["t/good.csv", "integrated"],
        ["t/quote.csv", "rejected"],
    ]
    assert (stack.rows("SELECT * FROM marts.total"), sum(stack.metric("FilesRejected"))) == ([["1", "10"]], 2)

    stack.s3.put_bucket_notification_configuration(Bucket=stack.place("")["Bucket"], NotificationConfiguration={})
    stack.put("t/lost.csv", "id,rev,v\n2,1,5\n")
    stack.settle()
    assert stack.rows("SELECT * FROM marts.total") == [["1", "10"]]
    stack.landfall("run")
    assert stack.rows("SELECT * FROM marts.total") == [["2", "15"]]

    events, sweeps = stack.aws.client("events"), len(stack.metric("SourcesStale"))
    (rule,) = events.list_rules(NamePrefix=stack.name)["Rules"]
    (target,) = events.list_targets_by_rule(Rule=rule["Name"])["Targets"]
    stack.aws.client("stepfunctions").start_execution(stateMachineArn=target["Arn"], input=target["Input"])
    stack.settle()
    assert (len(stack.metric("SourcesStale")), stack.failures()) == (sweeps + 1, []), "the schedule's sweep runs too"


def test_a_step_that_fails_for_good_marks_its_batch(stack, built):
    stack.deploy(built)
    iam, functions = stack.aws.client("iam"), stack.aws.client("lambda")
    resource = stack.aws.client("cloudformation").describe_stack_resource(
        StackName=stack.name, LogicalResourceId="Stage"
    )
    role = functions.get_function_configuration(FunctionName=resource["StackResourceDetail"]["PhysicalResourceId"])[
        "Role"
    ]
    outage = {"RoleName": role.rsplit("/", 1)[1], "PolicyName": "outage"}
    deny = {"Version": "2012-10-17", "Statement": [{"Effect": "Deny", "Action": "s3:PutObject", "Resource": "*"}]}
    iam.put_role_policy(**outage, PolicyDocument=json.dumps(deny))
    stack.put("t/a.csv", "id,rev,v\n1,1,10\n")
    stack.settle()
    ((state, error),) = stack.rows("SELECT state, error FROM ledger.batches")
    assert state == "failed" and "AccessDenied" in error and stack.failures() == [error]
    assert "1 load failed" in stack.landfall("run", status=1).stderr

    iam.delete_role_policy(**outage)
    stack.landfall("run")
    assert stack.rows("SELECT state, error FROM ledger.batches") == [["integrated", ""]]


def test_a_failed_test_holds_back_the_release(stack, built):
    stack.write("models/total.sql", TOTAL)
    stack.write("tests/positive.sql", "SELECT * FROM {{ ref('total') }} WHERE total < 0")
    stack.deploy(built)
    stack.put("t/1.csv", "id,rev,v\n1,1,10\n")
    stack.settle()
    stack.put("t/2.csv", "id,rev,v\n2,1,-99\n")
    stack.settle()
    assert stack.value("SELECT count(*) FROM integration.t") == "2", "ingestion goes on"
    assert (stack.rows("SELECT * FROM marts.total"), stack.metric("ReleasesHeldBack")) == ([["1", "10"]], [1])
    assert "positive" in stack.landfall("run", status=1).stderr
    stack.put("t/3.csv", "id,rev,v\n2,2,5\n")
    eventually(lambda: stack.rows("SELECT * FROM marts.total"), [["2", "15"]])


def test_changes_to_the_project_need_no_new_file(stack, built):
    stack.write("models/total.sql", TOTAL)
    stack.write("models/old.sql", "SELECT 1 AS one")
    stack.deploy(built)
    stack.put("t/1.csv", "id,rev,v\n1,1,10\n2,1,-3\n")
    stack.settle()
    glue = stack.aws.client("glue")

    def listed(schema):
        return [
            table["Name"]
            for table in glue.get_tables(DatabaseName=f"{stack.name.replace('-', '_')}_{schema}")["TableList"]
        ]

    assert (sorted(listed("marts")), listed("integration")) == (["old", "total"], [])

    settings = "primary_key: id, revision: rev, checks: [v > 0], deletion_vectors: false, freshness: {error_after: 1s}"
    stack.write("landfall.yml", f"sources:\n  t: {{{settings}}}\n")
    stack.write("models/total.sql", "SELECT sum(v) AS total, CAST(max(v) AS DECIMAL(9,2)) AS most FROM {{ ref('t') }}")
    (stack.folder / "models/old.sql").unlink()
    stack.deploy(built)
    assert stack.rows("SELECT * FROM marts.total") == [["10", "10.00"]]
    assert (listed("marts"), listed("integration"), stack.failures()) == (["total"], ["t"], [])
    assert glue_columns(stack, "marts", "total")[1] == ("most", "decimal(9,2)")
    assert max(stack.metric("SourcesStale")) == 1


def test_an_existing_bucket_keeps_its_files_and_notifications(stack, built):
    sqs = stack.aws.client("sqs")
    anyone = {"Statement": [{"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage", "Resource": "*"}]}
    url = sqs.create_queue(QueueName="theirs", Attributes={"Policy": json.dumps(anyone)})["QueueUrl"]
    queue = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])
    theirs = {"Id": "theirs", "QueueArn": queue["Attributes"]["QueueArn"], "Events": ["s3:ObjectRemoved:*"]}
    stack.s3.create_bucket(Bucket="exports")
    stack.s3.put_bucket_notification_configuration(
        Bucket="exports", NotificationConfiguration={"QueueConfigurations": [theirs]}
    )
    stack.s3.put_object(Bucket="exports", Key="in/t/old.csv", Body=b"id,rev,v\n1,1,10\n")
    stack.s3.put_object(Bucket="exports", Key="t/outside.csv", Body=b"id,rev,v\n3,1,99\n")
    stack.deploy(built, ExistingLandingBucket="exports", LandingPrefix="in/")
    stack.put("t/new.csv", "id,rev,v\n2,1,5\n")
    stack.settle()
    assert stack.rows("SELECT _file, v FROM integration.t ORDER BY id") == [["t/old.csv", "10"], ["t/new.csv", "5"]]
    assert theirs in stack.s3.get_bucket_notification_configuration(Bucket="exports")["QueueConfigurations"]


def test_a_large_file_is_staged_in_pieces_with_a_worker_failing_once(stack, built):
    chance, lines = random.Random(8), ["id,rev,v,note"]
    for n in range(60_000):
        # The last row widens `v`, so the pieces before it are staged again.
        value = "1.25" if n == 59_999 else chance.randrange(1000)
        note = chance.choice(['"a\nb,1,2,3\n"', '"say ""hi""\r\nthere"', "plain", "x" * 400])
        key = "" if n % 997 == 0 else chance.randrange(40_000)
        lines.append(f"{key},{n % 7},{value},{note}{',extra' * (n % 1499 == 1)}")
    stack.write("landing/t/large.csv", "\n".join(lines) + "\n")
    stack.write("models/total.sql", TOTAL)
    zips = shutil.copytree(built, stack.folder / "zips")
    bootstrap = f"""#!{sys.executable}
import pathlib, sys
sys.path += [{str(ROOT)!r}, {str(ROOT / "tests/aws")!r}]
__import__("crashing_stage").serve({str(BIN / "stage")!r}, pathlib.Path({str(stack.folder)!r}))
"""
    write_zip(bootstrap.encode(), zips / "stage.zip")
    # The merge, too, has to go on from a cursor.
    write_zip(f"#!/bin/sh\nLANDFALL_ROUND_ROWS=9000 exec '{BIN / 'integrate'}'\n".encode(), zips / "integrate.zip")
    stack.deploy(zips, PieceBytes=500_000, WorkSeconds=0, Concurrency=2)
    stack.copy_in(stack.folder / "landing")
    stack.settle()
    assert (stack.folder / "crashed").exists() and stack.failures() == []
    assert stack.s3.list_objects_v2(Bucket=stack.outputs["TablesBucket"], Prefix="work/merges/")["KeyCount"] > 2
    client = stack.aws.client("stepfunctions")
    runs = [
        run for each in stack.executions() for run in client.list_map_runs(executionArn=each["executionArn"])["mapRuns"]
    ]
    assert max(client.describe_map_run(mapRunArn=run["mapRunArn"])["itemCounts"]["succeeded"] for run in runs) > 5
    same_as_a_local_run(
        stack,
        "SELECT id, rev, v, note, _line FROM staged.t ORDER BY _line",
        "SELECT id, rev, v, note, _line FROM integration.t ORDER BY id",
        "SELECT _line, _reason, _record FROM quarantine.t ORDER BY _line",
        "SELECT sha256, bytes, state, rows_read, rows_staged, rows_quarantined FROM ledger.batches",
        "SELECT * FROM marts.total",
    )


def test_a_file_that_cannot_be_cut_is_refused_above_its_limit(stack, built):
    stack.deploy(built, PieceBytes=1000, WholeFileBytes=5000)
    rows = "".join(f"{n},1,{n * n}\n" for n in range(5000))
    stack.s3.put_object(**stack.place("t/large.csv.gz"), Body=gzip.compress(f"id,rev,v\n{rows}".encode()))
    stack.put("t/small.csv", "id,rev,v\n1,1,10\n")
    stack.settle()
    large, small = stack.rows("SELECT state, error FROM ledger.batches ORDER BY file")
    assert (large[0], small[0]) == ("failed", "integrated") and "several files" in large[1]


def flood(stack, built, files):
    stack.deploy(built, Concurrency=5)
    stack.copy_in(stack.folder / "landing")
    stack.settle(seconds=900)
    assert (stack.failures(), stack.value(UNSETTLED)) == ([], "0")
    releases = int(stack.value(RELEASES))
    print(f"{files} files: {releases} releases, {len(stack.executions())} executions")
    assert 0 < releases <= files // 10


def test_200_revisions_at_once_give_the_rows_of_a_local_run(stack, built):
    stack.write("models/total.sql", TOTAL)
    chance = random.Random(200)
    for n, revision in enumerate(chance.sample(range(200), 200)):
        rows = "".join(f"{key},{revision},{chance.randrange(1000)}\n" for key in chance.sample(range(300), 5))
        stack.write(f"landing/t/{n}.csv", "id,rev,v\n" + rows)
    flood(stack, built, 200)
    same_as_a_local_run(
        stack, "SELECT id, rev, v, _file, _line FROM integration.t ORDER BY id", "SELECT * FROM marts.total"
    )


def test_2000_files_at_once_are_each_integrated_once(stack, built):
    # The emulator's queries take time in the square of a source's batches, so the files are spread over ten.
    # None has a key, so a batch that was integrated twice would show.
    sources = [f"t{n}" for n in range(10)]
    stack.write("landfall.yml", "sources:\n" + "".join(f"  {name}: {{strategy: append_only}}\n" for name in sources))
    every = " UNION ALL ".join(f"SELECT n FROM {{{{ ref('{name}') }}}}" for name in sources)
    stack.write("models/total.sql", f"SELECT count(*) AS n, count(DISTINCT n) AS different FROM ({every})")
    for n in range(2000):
        stack.write(f"landing/t{n % 10}/{n}.csv", f"n\n{n}\n")
    flood(stack, built, 2000)
    assert stack.rows("SELECT * FROM marts.total") == [["2000", "2000"]]
    assert stack.rows("SELECT state, count(*) FROM ledger.batches GROUP BY 1") == [["integrated", "2000"]]
