"""`status`, and `run` with --json, --dry-run and --select."""

import json
import os

import pytest


@pytest.fixture
def shop(project):
    project.sources(
        sales={"primary_key": "id", "columns": {"amount": "integer"}, "warn_after": "1h"},
        stock={"error_after": "1ms"},
        returns={},
    )
    project.write("models/staging/paid.sql", "SELECT * FROM {{ ref('sales') }}")
    project.write("models/total.sql", "SELECT sum(amount) AS amount FROM {{ ref('paid') }}")
    project.write("models/shelves.sql", "SELECT count(*) AS n FROM {{ ref('stock') }}")
    project.write("tests/not_too_much.sql", "SELECT * FROM {{ ref('total') }} WHERE amount > 100")
    project.drop("sales/a.csv", "id,amount\n1,10\n2,lots\n")
    project.drop("sales/b.csv", "amount\n5\n")
    project.drop("stock/a.csv", "n\n1\n")
    return project


def status(project):
    found = json.loads(project.call("status", "--json").stdout)
    return found | {"sources": {source["source"]: source for source in found["sources"]}}


def files(project):
    """SQLite's shared memory aside, which a reader writes too."""
    found = (path for path in project.root.rglob("*") if not path.name.endswith("-shm"))
    return {path: path.is_file() and path.read_bytes() for path in found}


def test_before_the_first_run_it_counts_landing_and_makes_no_lake(shop):
    said = shop.call("status").stdout
    assert "3 new files" in said and "nothing is published yet" in said
    assert not (shop.root / "lake").exists()


def test_it_says_what_was_set_aside_and_the_remedy(shop):
    shop.drop("stray\x1b[2J.csv", "n\n")
    shop.run(status=3)
    said = shop.call("status").stdout
    for words in [
        "sales/a.csv",
        "line 3",
        '"lots"',
        "Correct the value",
        "sales/b.csv: rejected",
        "release 1",
        "stray",
    ]:
        assert words in said
    assert "\x1b" not in said
    sales, stock, returns = status(shop)["sources"].values()
    assert (sales["rows"], sales["rows_quarantined"], sales["batches"]) == (1, 1, {"integrated": 1, "rejected": 1})
    assert [source["freshness"] for source in (sales, stock, returns)] == ["fresh", "error", "unchecked"]


def test_a_corrected_file_is_no_longer_listed(shop):
    shop.run(status=3)
    shop.load("sales/b.csv", "id,amount\n3,5\n")
    assert [batch["file"] for batch in status(shop)["sources"]["sales"]["set_aside"]] == ["sales/a.csv"]


def test_it_says_why_a_release_is_held_back_until_one_is_published(shop):
    shop.run(status=3)
    shop.load("sales/c.csv", "id,amount\n3,500\n", status=1)
    said = shop.call("status").stdout
    assert "not_too_much" in said and "510" in said and "readers still see release 1" in said
    shop.load("sales/d.csv", "id,amount\n3,50\n")
    assert (status(shop)["held_back"], status(shop)["release"]["id"]) == (None, 2)


def test_run_prints_its_outcome_as_json(shop):
    outcome = json.loads(shop.call("run", "--json", status=3).stdout)
    assert (outcome["status"], outcome["release"]["outcome"]) == ("set_aside", "published")
    first, second = outcome["sources"][0]["batches"]
    assert (first["file"], first["rows_quarantined"], second["state"]) == ("sales/a.csv", 1, "rejected")
    assert json.loads(shop.call("run", "--json").stdout)["release"]["outcome"] == "unchanged"


def test_an_error_is_json_too(shop):
    shop.write("landfall.yml", "sources: {sales: {primary_keys: id}}")
    outcome = json.loads(shop.call("run", "--json", status=2).stdout)
    assert outcome["status"] == "failed" and "primary_key" in outcome["error"]


def test_a_dry_run_shows_the_work_and_writes_nothing(shop):
    before = files(shop)
    said = shop.call("run", "--dry-run").stdout
    assert "would load sales/a.csv into sales" in said and "total" in said
    assert files(shop) == before
    shop.run(status=3)
    os.utime(shop.root / "landing/sales/a.csv")
    assert shop.call("run", "--dry-run").stdout == "nothing to do\n"
    shop.drop("stock/b.csv", "n\n2\n")
    before = files(shop)
    said = shop.call("run", "--dry-run").stdout
    assert "stock/b.csv" in said and "shelves" in said and "total" not in said
    assert files(shop) == before


def test_a_dry_run_sees_changed_settings(shop):
    shop.run(status=3)
    shop.sources(sales={"primary_key": "id", "columns": {"amount": "float"}}, stock={}, returns={})
    plan = json.loads(shop.call("run", "--dry-run", "--json").stdout)
    assert plan["restaged"] == ["sales"] and len(plan["release"]["build"]) == 2


def test_select_builds_only_what_it_names(shop):
    built = json.loads(shop.call("run", "--json", "--select", "+total", status=3).stdout)["release"]["built"]
    assert [model["model"] for model in built] == ["paid", "total"]
    assert "only selected models" in shop.call("status").stdout
    assert "totl" in shop.run("--select", "totl", status=2)
