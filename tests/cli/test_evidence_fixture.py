"""Each lake in tests/fixtures was written by an earlier landfall. Never write one again: every version must open it."""

import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parent.parent / "fixtures"
CURRENT = "SELECT id, amount FROM integration.orders ORDER BY id"
TOTAL = "SELECT amount FROM marts.total"


@pytest.fixture
def old(project):
    """Order 2 was revised, 3 was deleted, 5 is in quarantine and 9 was retracted. The log has a checkpoint."""
    shutil.copytree(FIXTURES / "format-1", project.root, dirs_exist_ok=True)
    return project


def test_format_1_reads_as_it_was_written(old):
    assert old.rows(CURRENT) == [(1, 10), (2, 27.5), (4, 40), (6, 60)]
    assert old.rows(TOTAL) == [(137.5,)]
    assert old.rows("SELECT _valid_from, _valid_to FROM history.orders WHERE id = 3") == [(1, 5)]
    assert old.rows("SELECT _file, _line FROM quarantine.orders") == [("orders/first.csv", 6)]
    assert "deletes the key" in old.call("trace", "orders", "3").stdout
    old.call("verify")
    old.call("replay", "--check")


def test_format_1_goes_on(old):
    old.call("rollback", "1")
    assert old.rows(TOTAL) == [(160,)]
    # Finding these keys takes the old key index, and the late revision of 3 loses to the old tombstone.
    old.load("orders/new.csv", "id,rev,op,amount\n1,2,U,11\n3,2,U,33\n")
    assert old.rows(CURRENT) == [(1, 11), (2, 27.5), (4, 40), (6, 60)]
    old.call("restore", old.text("SELECT batch_id FROM ledger.batches WHERE state = 'retracted'")[0][0])
    assert old.rows(TOTAL) == [(1038.5,)]
    old.call("replay", "--check")


def test_format_1_replays_from_raw_alone(old):
    for path in (old.root / "lake").iterdir():
        if path.name != "raw":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    old.call("replay")
    assert old.rows(TOTAL) == [(137.5,)]
