"""`run`, `status` and `report` with --stack."""

import json

import pytest
from stacks import Stack

pytestmark = pytest.mark.e2e


def test_a_stack_says_what_it_set_aside_and_held_back(aws, built, tmp_path):
    stack = Stack(aws, "commands", tmp_path)
    stack.write("landfall.yml", "sources:\n  t: {primary_key: id, columns: {v: integer}}\n")
    stack.write("models/total.sql", "SELECT sum(v) AS total FROM {{ ref('t') }}")
    stack.write("tests/small.sql", "SELECT * FROM {{ ref('total') }} WHERE total > 100")
    stack.deploy(built)
    # Without events, the files are left for the sweep that `run` starts.
    stack.s3.put_bucket_notification_configuration(Bucket=stack.place("")["Bucket"], NotificationConfiguration={})
    stack.put("t/a.csv", "id,v\n1,5\n2,lots\n")
    stack.put("stray.csv", "n\n")
    done = stack.landfall("run", "--json", status=3)
    assert "quarantined 1 row" in done.stderr and "stray.csv" in done.stderr and "published release" in done.stderr
    assert json.loads(done.stdout)["sweep"]["rows_staged"] == 1
    stack.landfall("run")

    stack.put("t/b.csv", "id,v\n3,500\n")
    assert "test small failed" in stack.landfall("run", status=1).stderr
    said = stack.landfall("status").stdout
    assert '"lots"' in said and "held back" in said
    assert json.loads(stack.landfall("status", "--json").stdout)["sources"][0]["rows"] == 2
    stack.landfall("report")
    page = (tmp_path / "report.html").read_text()
    assert "<h1>commands</h1>" in page and "t/b.csv" in page
    assert "--dry-run" in stack.landfall("run", "--dry-run", status=2).stderr
    assert not (tmp_path / "lake").exists()
