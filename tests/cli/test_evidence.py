"""verify, trace, replay, retract, restore and rollback."""

import hashlib
import json
import shutil
import sqlite3

import pyarrow.parquet
import pytest

FIRST = "id,rev,amt\n1,1,10\n2,1,20\n3,1,ten\n"
SECOND = "id,rev,amt\n2,2,25\n4,1,40\n"
TOTAL = "SELECT amt FROM marts.total"


@pytest.fixture
def lake(project):
    """Two files, one bad row and one revised key: the total is 75."""
    project.sources(t={"primary_key": "id", "revision": "rev", "columns": {"amt": "integer"}})
    project.write("models/total.sql", "SELECT sum(amt) AS amt FROM {{ ref('t') }}")
    project.load("t/first.csv", FIRST, status=3)
    project.load("t/second.csv", SECOND)
    return project


def one(project, pattern):
    return sorted((project.root / "lake").glob(pattern))[0]


def overwrite(file, content):
    """Without touching other links to the file."""
    file.unlink()
    file.write_bytes(content)


def batch_of(project, file):
    return project.text(f"SELECT batch_id FROM ledger.batches WHERE file = '{file}' ORDER BY arrived_at DESC")[0][0]


def files_in(project):
    """SQLite's index of its log is shared memory, which any reader writes to."""
    found = (file for file in (project.root / "lake").rglob("*") if file.is_file() and file.name != "ledger.db-shm")
    return {file: file.read_bytes() for file in found}


def test_verify_adds_up_the_rows(lake):
    assert "5 rows read = 4 staged + 1 quarantined + 0 skipped" in lake.call("verify").stdout


def test_verify_finds_one_changed_byte_in_a_large_file(project):
    project.sources(t={})
    project.load("t/large.csv", "name\n" + ("x" * 999 + "\n") * 20_000)
    project.call("verify")
    file = one(project, "raw/t/*/*")
    overwrite(file, file.read_bytes()[:-2] + b"y\n")
    assert "t/large.csv" in project.call("verify", status=1).stdout


def test_an_empty_project_verifies_and_replays(project):
    project.sources(t={"primary_key": "id"})
    assert "0 raw files" in project.call("verify").stdout
    assert "0 rows" in project.call("trace", "t", "1").stdout
    project.call("replay", "--check")
    assert not (project.root / "lake").exists()
    project.call("replay")


@pytest.mark.parametrize("pattern", ["raw/t/*/*first.csv", "raw/_receipts/*/*"])
@pytest.mark.parametrize("content", [None, b"id\n"])
def test_verify_names_what_is_changed_or_missing_in_raw(lake, pattern, content):
    file = one(lake, pattern)
    file.unlink() if content is None else overwrite(file, content)
    done = lake.call("verify", status=1)
    assert "t/first.csv" in done.stdout and "second.csv" not in done.stdout and "backup" in done.stderr


@pytest.mark.parametrize("pattern", ["raw/t/*/*first.csv", "raw/_receipts/*/*"])
def test_damaged_raw_stops_a_replay_with_nothing_changed(lake, pattern):
    file = one(lake, pattern)
    overwrite(file, file.read_bytes().replace(b"1", b"7"))
    before = {path: content for path, content in files_in(lake).items() if "ledger" not in path.name}
    assert file.name in lake.call("replay", status=1).stderr
    assert file.name in lake.call("replay", "--check", status=1).stderr
    assert files_in(lake).items() >= before.items()
    assert "nothing new" in lake.run()


def test_a_raw_file_that_is_lost_for_good_can_be_retracted(lake):
    one(lake, "raw/t/*/*second.csv").unlink()
    batch = batch_of(lake, "t/second.csv")
    lake.call("retract", batch)
    lake.call("replay")
    assert "second.csv" in lake.call("restore", batch, status=1).stderr
    assert lake.rows(TOTAL) == [(30,)]


def remove_ledger(project):
    for file in (project.root / "lake").glob("ledger.db*"):
        file.unlink()


def test_a_run_that_rebuilds_the_ledger_does_not_trust_raw(lake):
    overwrite(one(lake, "raw/t/*/*second.csv"), SECOND.replace("25", "99").encode())
    remove_ledger(lake)
    assert "has changed" in lake.run(status=1)
    assert lake.rows("SELECT sum(amt) FROM integration.t") == [(75,)]


def alter_ledger(project):
    ledger = sqlite3.connect(project.root / "lake/ledger.db")
    with ledger:
        ledger.execute("UPDATE items SET body = replace(body, 't/second.csv', 't/x.csv') WHERE partition = 'batch/t'")
    ledger.close()


def corrupt_ledger(project):
    remove_ledger(project)
    project.write("lake/ledger.db", "not a database" * 500)


DAMAGE = {
    "no ledger": remove_ledger,
    "corrupt ledger": corrupt_ledger,
    "altered ledger": alter_ledger,
    "no staged part": lambda p: one(p, "staged/t/*").unlink(),
    "cut quarantine": lambda p: overwrite(one(p, "quarantine/t/*"), b"PAR1"),
    "no table": lambda p: shutil.rmtree(one(p, "integration/t")),
    "cut data file": lambda p: overwrite(one(p, "integration/t/*.parquet"), b"PAR1"),
    "corrupt log": lambda p: overwrite(one(p, "integration/t/_delta_log/*1.json"), b"{"),
    "lost commit": lambda p: one(p, "integration/t/_delta_log/*1.json").unlink(),
    "gap in the log": lambda p: one(p, "integration/t/_delta_log/*0.json").unlink(),
    "no mart": lambda p: shutil.rmtree(one(p, "marts")),
    "corrupt mart": lambda p: overwrite(one(p, "marts/total/_delta_log/*1.json"), b"{"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_replay_mends_everything_but_raw(lake, damage):
    DAMAGE[damage](lake)
    lake.call("verify", status=1)
    lake.call("replay", "--check", status=1)
    lake.call("replay")
    assert lake.rows(TOTAL) == [(75,)]
    lake.call("verify")
    lake.call("replay", "--check")
    lake.load("t/third.csv", "id,rev,amt\n5,1,5\n")
    assert lake.rows("SELECT count(*) FROM ledger.batches") == [(3,)] and lake.rows(TOTAL) == [(80,)]


def test_a_run_rebuilds_a_table_that_has_lost_its_last_commit(lake):
    DAMAGE["lost commit"](lake)
    lake.load("t/third.csv", "id,rev,amt\n5,1,5\n")
    assert lake.rows(TOTAL) == [(80,)]


def test_replay_check_writes_nothing_and_notices_other_settings(lake):
    before = files_in(lake)
    assert "same     marts.total" in lake.call("replay", "--check").stdout
    lake.sources(t={"primary_key": "id", "revision": "rev", "columns": {"amt": "integer"}, "checks": ["amt < 40"]})
    assert "differs  integration.t" in lake.call("replay", "--check", status=1).stdout
    assert files_in(lake) == before


def test_replay_check_uses_the_clock_of_the_release(lake):
    lake.write("models/stamped.sql", "SELECT now() AS at")
    lake.run()
    assert "same     marts.stamped" in lake.call("replay", "--check").stdout


def test_trace_says_why_the_winner_won(lake):
    lake.load("t/third.csv", "id,rev,amt\n2,2,26\n2,2,27\n")
    blocks = lake.call("trace", "t", "2").stdout.split("\n\n")[1:]
    assert [block.splitlines()[:2] for block in blocks] == [
        ["current, since the revisions tie and it comes later in the file", "  rev = 2, amt = 27"],
        ["beaten, since the revisions tie and it comes earlier in the file", "  rev = 2, amt = 26"],
        ["beaten, since the revisions tie and its file arrived earlier", "  rev = 2, amt = 25"],
        ["beaten, since its revision (rev) is lower", "  rev = 1, amt = 20"],
    ]
    assert "t/first.csv, line 3" in blocks[3] and hashlib.sha256(FIRST.encode()).hexdigest() in blocks[3]


def test_trace_shows_quarantine_and_deletes(project):
    project.sources(t={"primary_key": "id", "deleted_when": "amt = 0", "columns": {"amt": "integer"}})
    project.load("t/a.csv", "id,amt\n-7,1\n-7,ten\n-77,ten\n-7,0\n", status=3)
    said = project.call("trace", "t", "-7").stdout
    assert "deletes the key" in said and "-7,ten" in said and "-77" not in said and "current" not in said


def test_trace_refuses_what_is_not_a_key(project):
    project.sources(t={"primary_key": ["a", "b"]}, plain={})
    assert "trace t A B" in project.call("trace", "t", "1", status=2).stderr
    assert "primary_key" in project.call("trace", "plain", "1", status=2).stderr
    assert "no source" in project.call("trace", "u", "1", status=2).stderr


@pytest.mark.parametrize("strategy", ["latest_only", "scd_type2", "snapshot", "append_only", "none"])
def test_retracting_a_batch_brings_back_what_it_beat(project, strategy):
    project.sources(t={"primary_key": "id", "strategy": strategy})
    rows = "SELECT id, amt FROM integration.t ORDER BY 1, 2"
    project.load("t/a.csv", "id,amt\n1,10\n2,20\n")
    alone = project.rows(rows)
    project.load("t/a.csv", "id,amt\n2,25\n3,30\n")
    both, batch = project.rows(rows), batch_of(project, "t/a.csv")
    project.call("retract", batch)
    assert project.rows(rows) == alone != both
    project.call("restore", batch)
    assert project.rows(rows) == both


def test_a_retraction_is_kept_in_raw_with_its_reason(lake, new_project):
    batch = batch_of(lake, "t/second.csv")
    lake.call("retract", batch, "--reason", "wrong month")
    assert "already retracted" in lake.call("retract", batch).stderr
    [fact] = [json.loads(file.read_text()) for file in (lake.root / "lake/raw/_retractions").iterdir()]
    assert (fact["batch_id"], fact["reason"]) == (batch, "wrong month")
    copy = new_project("copy")
    shutil.copytree(lake.root, copy.root, ignore=shutil.ignore_patterns("lake", "landing"), dirs_exist_ok=True)
    shutil.copytree(lake.root / "lake/raw", copy.root / "lake/raw")
    copy.call("replay")
    assert copy.rows(TOTAL) == [(30,)]
    assert copy.text("SELECT retraction_reason FROM ledger.batches WHERE state = 'retracted'") == [("wrong month",)]


def test_no_staged_file_keeps_a_retracted_row(project):
    project.sources(t={})
    for number in range(4):
        project.drop(f"t/{number}.csv", f"name\nsupplier{number}\n")
    project.run()
    project.call("retract", batch_of(project, "t/2.csv"))
    names = pyarrow.parquet.read_table(project.root / "lake/staged/t")["name"].to_pylist()
    assert sorted(names) == ["supplier0", "supplier1", "supplier3"]


def test_unknown_batches_and_releases_are_wrong_usage(lake):
    assert "not a batch id" in lake.call("retract", "nope", status=2).stderr
    assert "there is no batch" in lake.call("restore", "0" * 24, status=2).stderr
    assert "there is no release" in lake.call("rollback", "9", status=2).stderr


def test_a_rollback_holds_until_the_next_change_or_replay(lake):
    lake.call("rollback", "1", "--reason", "checking")
    lake.run()
    assert lake.rows(TOTAL) == [(30,)]
    assert "is a rollback" in lake.call("replay", "--check").stderr
    lake.call("replay")
    assert lake.rows(TOTAL) == [(75,)]
    lake.call("rollback", "1")
    lake.load("t/third.csv", "id,rev,amt\n5,1,5\n")
    assert lake.rows(TOTAL) == [(80,)]


@pytest.mark.parametrize("command", ["run", "verify", "replay", "replay --check", "trace t 1", "rollback 1"])
def test_a_newer_lake_is_refused(lake, command):
    overwrite(one(lake, "raw/_format.json"), b'{"format": 2}')
    before = files_in(lake)
    assert "format version 2" in lake.call(*command.split(), status=1).stderr
    assert files_in(lake) == before
