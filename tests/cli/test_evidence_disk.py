"""A full disk, a lake that cannot be written, and the order of syncs."""

import itertools
import os
import re
import shutil
import subprocess

import pytest

needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
TOTAL = "SELECT amt FROM marts.total"


@pytest.fixture
def lake(project):
    """The total is 30, and a file has landed that makes it 75."""
    project.sources(t={"primary_key": "id", "strategy": "scd_type2"})
    project.write("models/total.sql", "SELECT sum(amt) AS amt FROM {{ ref('t') }}")
    project.load("t/first.csv", "id,amt\n1,10\n2,20\n")
    project.drop("t/second.csv", "id,amt\n2,25\n4,40\n")
    return project


def under(wrapper, project, *args):
    command = [*wrapper, project.binary, *args]
    return subprocess.run(command, cwd=project.root, capture_output=True, text=True, timeout=120, check=False)


def assert_recovers(project):
    project.run()
    assert project.rows(TOTAL) == [(75,)]
    assert project.rows("SELECT count(*), sum(rows_staged) FROM ledger.batches") == [(2, 4)]
    assert not list(project.root.glob("lake/**/.tmp/*/*"))
    project.call("verify")


@needs_strace
@pytest.mark.parametrize("call", ["linkat", "fsync", "pwrite64"])
def test_a_disk_that_fills_at_any_point_gives_an_error_and_the_next_run_recovers(lake, new_project, call):
    # SQLite makes many small writes.
    for first in itertools.count(1, 7 if call == "pwrite64" else 1):
        copy = new_project(f"from {first}")
        shutil.copytree(lake.root, copy.root, dirs_exist_ok=True)
        inject = ["-e", f"trace={call}", "-e", f"inject={call}:error=ENOSPC:when={first}+"]
        done = under(["strace", "-f", "-o", os.devnull, *inject], copy, "run")
        if done.returncode == 0:
            break
        assert done.returncode == 1 and re.search("No space left|disk is full|disk I/O", done.stderr), done.stderr
        assert_recovers(copy)
    assert first > 1 and copy.rows(TOTAL) == [(75,)]


@pytest.mark.parametrize("folder", ["", "raw", "staged", "integration", "history", "marts"])
def test_a_lake_that_cannot_be_written_gives_an_error_and_can_be_read(lake, folder):
    # Root ignores permissions unless it gives up the right to.
    wrapper = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    locked = lake.root / "lake" / folder
    subprocess.run(["chmod", "-R", "a-w", locked], check=True)
    try:
        done = under(wrapper, lake, "run")
        assert (
            done.returncode == 1 and "Permission denied" in done.stderr and f"lake/{folder}".strip("/") in done.stderr
        )
        assert under(wrapper, lake, "query", "--format", "csv", TOTAL).stdout.split() == ["amt", "30"]
    finally:
        subprocess.run(["chmod", "-R", "u+w", locked], check=True)
    assert_recovers(lake)


@needs_strace
@pytest.mark.parametrize("others", [0, 100], ids=["each file", "the file system"])
def test_raw_is_synced_before_the_ledger_hears_of_it(lake, tmp_path, others):
    for number in range(others):
        lake.drop(f"t/{number}.csv", f"id,amt\n{100 + number},0\n")
    log = tmp_path / "calls"
    traced = ["-e", "trace=fsync,fdatasync,syncfs,linkat,pwrite64"]
    assert under(["strace", "-f", "-y", "-s", "5000", "-o", log, *traced], lake, "run").returncode == 0
    calls = log.read_text().splitlines()

    def place(pattern, after=0):
        return next(at for at in range(after, len(calls)) if re.search(pattern, calls[at]))

    copied = place(r"linkat.*-second\.csv")
    copy_synced = place(r"syncfs|fsync\(\d+<.*-second\.csv>", copied)
    name_synced = place(r"syncfs|fsync\(\d+<.*/raw/t/[\d-]+>", copied)
    receipt = place(r"linkat.*/_receipts/")
    receipt_synced = place(r"fsync\(\d+<.*/_receipts/[\d-]+>", receipt)
    recorded = place(r"pwrite64.*ledger\.db-wal.*-second\.csv")
    assert max(copy_synced, name_synced) < receipt < receipt_synced < recorded < place(r"sync\(.*db-wal", recorded)
