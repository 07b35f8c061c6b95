"""What `query` prints, and the command line's own manners: help, completions, colour."""

import json
import os
import subprocess
from decimal import Decimal

import pytest
from terminal import on_terminal

MANY = "SELECT value AS n FROM generate_series(1, 1000000000)"


@pytest.fixture
def notes(project):
    project.sources(notes={"primary_key": "id", "columns": {"amount": "decimal(38,10)"}})
    rows = [
        {"id": 1, "amount": "1234567890123456789012345678.0123456789", "note": 'a "b",\nc'},
        {"id": 2, "amount": None, "note": "\x1b[2J\x9b\u202e"},
        {"id": 30, "amount": "-0.5", "note": "港"},
    ]
    project.load("notes/a.jsonl", "\n".join(map(json.dumps, rows)))
    return project


def printed(project, format, sql):
    return project.call("query", "--format", format, sql).stdout


def test_csv_is_exact_and_tells_null_from_empty_text(notes):
    assert printed(
        notes, "csv", "SELECT amount, note, '' AS blank FROM integration.notes WHERE id < 3 ORDER BY id"
    ) == ('amount,note,blank\n1234567890123456789012345678.0123456789,"a ""b"",\nc",""\n,\x1b[2J\x9b\u202e,""\n')


def test_no_rows_still_give_a_header(notes):
    sql = "SELECT id, note FROM integration.notes WHERE id < 0"
    assert printed(notes, "csv", sql) == "id,note\n"
    assert printed(notes, "table", sql).split()[:2] == ["id", "note"]
    assert json.loads(printed(notes, "json", sql)) == []


def test_json_keeps_decimals_nulls_and_odd_floats(notes):
    sql = "SELECT amount, note, CAST('NaN' AS DOUBLE) AS odd, [id] AS ids FROM integration.notes ORDER BY id"
    text = printed(notes, "json", sql)
    first, second, _ = json.loads(text, parse_float=Decimal)
    assert first["amount"] == Decimal("1234567890123456789012345678.0123456789")
    assert second == {"amount": None, "note": "\x1b[2J\x9b\u202e", "odd": "NaN", "ids": [2]}
    assert not set(text) & set("\x1b\x9b\u202e")


def test_a_table_is_aligned_and_spells_out_control_characters(notes):
    assert printed(notes, "table", "SELECT note, id FROM integration.notes WHERE id > 1 ORDER BY id").splitlines() == [
        "note                     id",
        "───────────────────────  ──",
        r"\u{1b}[2J\u{9b}\u{202e}   2",
        "港                       30",
    ]


@pytest.mark.parametrize("format", ["table", "csv", "json"])
def test_control_characters_never_reach_a_terminal(notes, format):
    shown = on_terminal(notes, "query", "--format", format, "SELECT note FROM integration.notes", NO_COLOR="1")
    assert "[2J" in shown and not set(shown) & set("\x1b\x9b\u202e")


def test_rows_wider_than_the_terminal_become_blocks_with_nothing_cut(notes):
    shown = on_terminal(notes, "query", f"SELECT '{'x' * 90}' AS a, '{'y' * 90}' AS b", NO_COLOR="1")
    assert shown.splitlines()[:2] == ["a  " + "x" * 90, "b  " + "y" * 90]


@pytest.mark.parametrize("format", ["table", "csv", "json"])
def test_output_streams_and_a_closed_pipe_ends_it_quietly(notes, format):
    command = [notes.binary, "query", "--format", format, MANY]
    with subprocess.Popen(command, cwd=notes.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as query:
        assert b"17" in query.stdout.read(2000)
        query.stdout.close()
        assert (query.wait(timeout=60), query.stderr.read()) == (0, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_failed_write_is_an_error(notes):
    with open("/dev/full", "w") as full:
        done = subprocess.run([notes.binary, "query", "SELECT 1"], cwd=notes.root, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"No space left" in done.stderr


def test_show_tables_and_describe(notes):
    assert "notes" in printed(notes, "table", "SHOW TABLES")
    assert [row[0] for row in notes.text("DESCRIBE integration.notes")][:3] == ["id", "amount", "note"]


def test_sql_may_start_with_a_comment(notes):
    assert notes.rows("-- one\nSELECT 1") == [(1,)]


def test_colour_needs_a_terminal_and_no_no_color(notes):
    assert "\x1b[" in on_terminal(notes, "query", "SELECT nothing", status=2)
    assert "\x1b" not in on_terminal(notes, "query", "SELECT nothing", status=2, NO_COLOR="1")
    assert "\x1b" not in on_terminal(notes, "--help", NO_COLOR="1")
    assert "\x1b" not in notes.call("query", "SELECT nothing", status=2).stderr


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_the_options(project, shell):
    assert "dry-run" in project.call("completions", shell).stdout
