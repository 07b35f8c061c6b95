"""A scratch project, driven through the real binary."""

import csv
import io
import json
import os
import subprocess
from decimal import Decimal, InvalidOperation
from pathlib import Path

import pytest

csv.field_size_limit(1 << 30)


class Project:
    def __init__(self, root):
        root.mkdir(parents=True, exist_ok=True)
        self.root = root
        self.binary = Path(os.environ["LANDFALL_BIN_DIR"]) / "landfall"

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)

    def settings(self, **top_level):
        self.write("landfall.yml", json.dumps(top_level, indent=2))

    def sources(self, **sources):
        self.settings(sources=sources)

    def drop(self, path, content):
        self.write(f"landing/{path}", content)

    def call(self, *args, status=0):
        """Runs a command, checks its exit status, and returns the finished process."""
        done = subprocess.run([self.binary, *args], cwd=self.root, capture_output=True, timeout=600, check=False)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, f"{args} exited with {done.returncode}:\n{done.stderr}"
        return done

    def run(self, *args, status=0):
        """Returns what the run said."""
        return self.call("run", *args, status=status).stderr

    def load(self, path, content, status=0):
        self.drop(path, content)
        return self.run(status=status)

    def text(self, sql):
        """A query's rows, every value as it was printed."""
        printed = self.call("query", "--format", "csv", sql).stdout
        return [tuple(row or [""]) for row in csv.reader(io.StringIO(printed, newline=""))][1:]

    def rows(self, sql):
        """A query's rows. Whatever looks like a number is a Decimal, and NULL is None."""
        return [tuple(map(value, row)) for row in self.text(sql)]


def value(text):
    try:
        return Decimal(text) if text[-1:].isdigit() else text or None
    except InvalidOperation:
        return text


@pytest.fixture
def new_project(tmp_path):
    """Makes further projects, by name."""
    return lambda name: Project(tmp_path / name)


@pytest.fixture
def project(new_project):
    return new_project("project")
