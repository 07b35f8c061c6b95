"""`watch` follows files, settings and models, outlives mistakes, and stops cleanly."""

import signal
import subprocess
import time

import pytest


class Watch:
    def __init__(self, project):
        self.log = project.root.parent / "watch.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen([project.binary, "watch"], cwd=project.root, stderr=log)
        self.until("watching")

    def until(self, words):
        deadline = time.monotonic() + 60
        while words not in (said := self.log.read_text()):
            assert time.monotonic() < deadline and self.process.poll() is None, said
            time.sleep(0.02)
        return said


@pytest.fixture
def watch(project):
    project.sources(sales={})
    watch = Watch(project)
    project.write("models/total.sql", "SELECT sum(amount) AS amount FROM {{ ref('sales') }}")
    project.drop("sales/a.csv", "id,amount\n1,10\n1,20\n")
    watch.until("marts.total")
    yield watch
    watch.process.kill()
    watch.process.wait()


def total(project, watch, wanted):
    deadline = time.monotonic() + 60
    while (found := project.rows("SELECT amount FROM marts.total")) != [(wanted,)]:
        assert time.monotonic() < deadline, (found, watch.log.read_text())
        time.sleep(0.05)


def test_files_settings_and_models_take_effect(project, watch):
    project.drop("sales/2026/03/b.csv", "id,amount\n2,5\n")
    total(project, watch, 35)
    project.sources(sales={"primary_key": "id"})
    total(project, watch, 25)
    project.write("models/total.sql", "SELECT max(amount) AS amount FROM {{ ref('sales') }}")
    total(project, watch, 20)


def test_it_outlives_a_broken_model_and_broken_settings(project, watch):
    project.write("models/total.sql", "SELECT * FROM {{ ref('sails') }}")
    watch.until("sails")
    project.drop("sales/b.csv", "id,amount\n2,5\n")
    total(project, watch, 35)
    project.write("models/total.sql", "SELECT amout FROM {{ ref('sales') }}")
    watch.until("amout")
    project.write("landfall.yml", "sauces: {}")
    watch.until("sauces")
    project.write("models/total.sql", "SELECT min(amount) AS amount FROM {{ ref('sales') }}")
    project.sources(sales={})
    total(project, watch, 5)


def test_a_file_that_is_still_open_is_not_taken_at_a_pause(project, watch):
    with (project.root / "landing/sales/slow.csv").open("w") as file:
        for piece in ["id,amount\n2,1", "0", "0\n"]:
            file.write(piece)
            file.flush()
            time.sleep(0.4)
    total(project, watch, 130)
    assert project.rows("SELECT count(*) FROM ledger.batches") == [(2,)]


def test_a_stray_file_is_reported_once(project, watch):
    project.drop("stray.csv", "n\n")
    watch.until("stray.csv")
    project.drop("sales/b.csv", "id,amount\n2,5\n")
    assert watch.until("sales/b.csv").count("stray.csv") == 1


def test_other_commands_work_beside_it_and_ctrl_c_stops_it(project, watch):
    assert "nothing new" in project.run()
    watch.process.send_signal(signal.SIGINT)
    assert watch.process.wait(timeout=60) == 0
    assert project.rows("SELECT amount FROM marts.total") == [(30,)]


def test_it_needs_a_project(project):
    assert "landfall init" in project.call("watch", status=2).stderr
