"""The functions' real binaries on emulated S3 and DynamoDB, with the test in the place of SQS and Step Functions."""

import hashlib
import itertools
import json
import os
import random
import uuid
from urllib.parse import quote_plus

import pytest
from stacks import ATLASMART, BIN, GMV, ROOT, Stack

from infra.proxy import proxy
from infra.runtime import Function, FunctionError, Functions, s3_event, sqs_event

TEST_EVENT = {"Service": "Amazon S3", "Event": "s3:TestEvent", "Time": "2026-03-02T10:00:00.000Z", "Bucket": "any"}
KEYED = "sources:\n  t: {primary_key: id}\n"


class Lake(Stack):
    """A stack whose workflow does nothing, so that each step is called from here."""

    def __init__(self, aws, folder):
        super().__init__(aws, f"f{uuid.uuid4().hex[:8]}", folder)
        self.env = aws.create_lake(self.name)
        self.functions = Functions(BIN, self.env, folder)
        self.invoke, self.drive = self.functions.invoke, self.functions.drive

    def configure(self, settings=None, **env):
        if settings:
            self.write("landfall.yml", settings)
        self.landfall("deploy")
        self.env.update(env)
        self.started()

    def land(self, file, text):
        """Returns the event that S3 would send."""
        put = self.put(file, text)
        version = {"versionId": put["VersionId"]} if put.get("VersionId", "null") != "null" else {}
        return s3_event(f"{self.name}-landing", quote_plus(file, safe="/"), eTag=put["ETag"].strip('"'), **version)

    def ingest(self, event):
        return [each["itemIdentifier"] for each in self.invoke("ingest", event)["batchItemFailures"]]

    def started(self):
        return self.aws.started(self.name)

    def drive_all(self):
        return [self.drive(work) for work in self.started()]

    def metric(self, name):
        return sum(
            line.get(name, 0) for each in self.functions.running.values() for line in each.logs() if "_aws" in line
        )


@pytest.fixture
def lake(aws, tmp_path):
    made = Lake(aws, tmp_path)
    with made.functions:
        yield made


def test_atlasmart_reaches_690_through_awkward_events(lake):
    lake.use_atlasmart()
    lake.configure()
    sales, correction, malformed = (path.read_text() for path in sorted((ATLASMART / "landing/sales").iterdir()))
    # The correction overwrites the first file before that is copied, and its event comes first.
    odd = "sales/mars 2026 a+b 100%25 é.csv"
    first, second = lake.land(odd, sales), lake.land(odd, correction)
    others = [lake.land("sales/malformed.csv", malformed)]
    others += [
        lake.land(f"inventory/{path.name}", path.read_text()) for path in (ATLASMART / "landing/inventory").iterdir()
    ]
    assert lake.ingest(TEST_EVENT) == [] and lake.started() == []
    assert lake.ingest(second) == []
    lake.drive_all()
    assert lake.ingest(sqs_event(TEST_EVENT, first, first, *others)) == []
    assert sorted(work["source"] for work in lake.started()) == ["inventory", "sales"]
    # Those executions are lost. The repeated events start them again.
    assert lake.ingest(sqs_event(second, first, *others)) == []
    lake.drive_all()

    assert lake.value(GMV) == "690"
    batches = lake.rows(
        f"SELECT sha256, state, batch_id FROM ledger.batches WHERE file = '{odd}' ORDER BY arrived_at, batch_id"
    )
    assert [row[:2] for row in batches] == [
        [hashlib.sha256(t.encode()).hexdigest(), "integrated"] for t in (sales, correction)
    ]
    assert lake.value("SELECT count(*) FROM ledger.batches") == str(2 + len(others))
    for name in ["ingest", "stage", "integrate", "present"]:
        assert any(batches[0][2] in json.dumps(line) for line in lake.functions.running[name].logs()), (
            f"{name} logs the batch id"
        )
    assert lake.metric("RowsQuarantined") == int(lake.value("SELECT count(*) FROM quarantine.sales")) > 0


def test_the_shipped_events_load_the_example(lake):
    lake.use_atlasmart()
    lake.configure()
    lake.copy_in(ATLASMART / "landing")
    for name in ["ingest", "stage", "integrate", "present", "sweep"]:
        event = (ROOT / f"infra/events/{name}.json").read_text().replace("local-landing", f"{lake.name}-landing")
        reply = lake.invoke(name, json.loads(event))
        assert name != "present" or lake.value(GMV) == "690", reply


def test_versions_of_one_instant_rank_in_the_order_they_were_written(lake):
    lake.configure(KEYED)
    events = [lake.land("t/a.csv", f"id,v\n1,{value}\n") for value in "abacadae"]
    random.Random(1).shuffle(events)
    lake.ingest(sqs_event(*events))
    lake.drive_all()
    assert lake.rows("SELECT v FROM integration.t") == [["e"]]
    assert lake.value("SELECT count(*) FROM ledger.batches") == "8"


def test_a_burst_of_events_shares_a_listing(lake):
    with proxy(lake.aws.port) as network:
        lake.configure(KEYED, AWS_ENDPOINT_URL=network.url)
        events = [lake.land(f"t/{n % 4}.csv", f"id,v\n{n % 4},{n}\n") for n in range(20)]
        lake.ingest(sqs_event(*reversed(events)))
        assert sum("?versions" in request.path for request in network.requests) == 1
        lake.drive_all()
    assert lake.rows("SELECT v FROM integration.t ORDER BY id") == [["16"], ["17"], ["18"], ["19"]]


def test_a_bad_message_fails_alone(lake):
    lake.configure(KEYED)
    good, stray, hidden = (lake.land(file, "id\n1\n") for file in ["t/a.csv", "elsewhere/a.csv", "t/a.csv.part"])
    assert lake.ingest(sqs_event("hello", good, s3_event("another", "t/a.csv"), stray, hidden)) == ["0", "2"]
    lake.drive_all()
    assert lake.rows("SELECT file, state FROM ledger.batches") == [["t/a.csv", "integrated"]]
    assert lake.metric("FilesUnmatched") == 1


def test_without_versioning_an_overwritten_file_is_reported_once(lake):
    lake.s3.put_bucket_versioning(Bucket=f"{lake.name}-landing", VersioningConfiguration={"Status": "Suspended"})
    lake.configure(KEYED)
    kept = lake.land("t/a.csv", "id,v\n1,kept\n")
    lake.ingest(kept)
    lost, last = lake.land("t/a.csv", "id,v\n2,lost\n"), lake.land("t/a.csv", "id,v\n1,last\n")
    for event in [lost, last, lost, kept, last]:
        lake.ingest(event)
    lake.drive_all()
    assert lake.rows("SELECT id, v FROM integration.t") == [["1", "last"]]
    assert (lake.metric("FilesMissed"), lake.metric("FilesReceived")) == (1, 2)


def test_a_large_copy_resumes_in_new_processes_with_the_true_hash(lake):
    lake.configure(KEYED, LANDFALL_PIECE_BYTES="1000", LANDFALL_WORK_SECONDS="0")
    text = os.urandom(8_500_000).hex()
    lake.ingest(lake.land("t/large.csv", text))
    (work,) = lake.started()
    for calls in itertools.count(1):  # noqa: B007
        with Function([BIN / "ingest"], lake.env, lake.folder / "copy.log") as ingest:
            # The reply of each first call is lost, and the state machine calls again.
            work = [ingest.invoke(work) for _ in range(2 if calls == 1 else 1)][-1]
        if work["next"] != "copy":
            break
    assert (calls, work["next"]) == (3, "stage")
    assert lake.rows("SELECT sha256, bytes FROM ledger.batches") == [
        [hashlib.sha256(text.encode()).hexdigest(), "17000000"]
    ]
    (copy,) = lake.s3.list_objects_v2(Bucket=f"{lake.name}-raw", Prefix="t/")["Contents"]
    assert lake.s3.get_object(Bucket=f"{lake.name}-raw", Key=copy["Key"])["Body"].read() == text.encode()


def test_a_rebuild_goes_on_from_its_cursor_and_readers_keep_the_old_table(lake):
    lake.configure(KEYED)
    for n in range(4):
        lake.ingest(lake.land(f"t/{n}.csv", f"id,v,c{n}\n0,{n},\n{n + 1},{n},\n"))
        lake.drive_all()
    rows = "SELECT id, v FROM integration.t ORDER BY id"
    before = lake.rows(rows)
    # Files of different columns share no part, so each is a round of its own.
    lake.configure("sources:\n  t: {primary_key: id, skip_when: id = '4'}\n", LANDFALL_WORK_SECONDS="0")
    lake.env["LANDFALL_ROUND_ROWS"] = "1"
    lake.functions.running.clear()
    work = {"next": "stage", "source": "t"}
    while work["next"] == "stage":
        work = lake.invoke("stage", work)
    seen = []
    while work["next"] == "integrate":
        with Function([BIN / "integrate"], lake.env, lake.folder / "merge.log") as integrate:
            work = integrate.invoke(work)
        seen.append(lake.rows(rows))
    assert seen == [before] * 3 + [before[:-1]] * 2
    assert len(lake.rows("SELECT file FROM ledger.batches WHERE state = 'integrated'")) == 4


def test_dropped_connections_and_lost_replies_change_nothing(lake):
    with proxy(lake.aws.port) as network:
        lake.configure(KEYED, AWS_ENDPOINT_URL=network.url)
        text = "id,v\n" + "".join(f"{n},{n * 7}\n" for n in range(50_000))
        broken = set()

        def first_time(request):
            if (key := (request.method, request.path, request.operation, request.body)) not in broken:
                broken.add(key)
                return "cut" if request.method == "GET" and "?versions" not in request.path else "lose"

        # The SDK allows each process only so many retries, so only ingest's requests all break.
        network.fault = first_time
        lake.ingest(lake.land("t/a.csv", text))
        chance = random.Random(1)
        network.fault = lambda _: chance.choice(["refuse", "lose", *[None] * 10])
        lake.drive_all()
    assert lake.rows("SELECT sha256, state FROM ledger.batches") == [
        [hashlib.sha256(text.encode()).hexdigest(), "integrated"]
    ]
    assert lake.rows("SELECT count(*), sum(v) FROM integration.t") == [["50000", str(7 * sum(range(50_000)))]]


def test_only_an_error_that_can_pass_is_transient(lake):
    with proxy(lake.aws.port) as network:
        lake.configure(KEYED, AWS_ENDPOINT_URL=network.url)
        with pytest.raises(FunctionError, match="no source `gone`") as wrong:
            lake.invoke("stage", {"source": "gone"})
        network.fault = lambda _: "refuse"
        with pytest.raises(FunctionError) as down:
            lake.invoke("stage", {"source": "t"})
    assert (wrong.value.kind, down.value.kind) == ("Failed", "Transient")


def test_a_sweep_goes_on_from_its_cursor_and_then_costs_little(lake):
    with proxy(lake.aws.port) as network:
        lake.configure(KEYED, AWS_ENDPOINT_URL=network.url, LANDFALL_WORK_SECONDS="0")
        # More than one page of a listing. Most are passed over, which spares the emulator's slow queries.
        for n in range(1100):
            lake.put(f"t/{n}.csv{'.tmp' if n % 10 else ''}", f"id\n{n}\n")
        assert lake.drive({"next": "sweep", "scheduled": True})["tally"]["batches"] == 0, (
            "these are their events' to take"
        )
        assert lake.invoke("sweep", lake.invoke("sweep", {}))["sweep"]["landing"]["after"]
        lake.functions.running.clear()
        del lake.env["LANDFALL_WORK_SECONDS"]
        assert lake.drive({"next": "sweep"})["tally"]["batches"] == 110
        assert lake.rows("SELECT count(*), count(DISTINCT id) FROM integration.t") == [["110", "110"]]
        network.requests.clear()
        lake.drive({"next": "sweep"})
    assert len(network.requests) < 100
    assert not any(b"batch/t" in request.body and request.operation == "BatchGetItem" for request in network.requests)
