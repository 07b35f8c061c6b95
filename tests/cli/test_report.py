"""The report as a browser shows it. Chromium must be on PATH, or named by CHROMIUM."""

import hashlib
import json
import os
import re
import shutil
import subprocess

import pytest

MARKUP = "<img src=x onerror=alert(1)><b>&amp;\"'<!--<script>"
CLOSING = "</script></pre></title>" + MARKUP
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom""".split()
# The report's own policy forbids added scripts, so a page around it drives it and writes down what it sees.
DRIVER = """<meta charset="utf-8"><iframe src="%s" onload="{
    const page = this.contentDocument, byId = (id) => page.getElementById(id);
    const all = (selector) => [...page.querySelectorAll(selector)];
    const search = (words) => { byId('search').value = words; byId('search').dispatchEvent(new Event('input')); };
    const seen = JSON.stringify((() => { %s })());
    document.body.textContent = 'SEEN' + [...new TextEncoder().encode(seen)].join();
}"></iframe>"""


def browse(project, script):
    """Opens a fresh report, and returns what the script does."""
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    browser = next(filter(None, map(shutil.which, names)), None)
    assert browser, "install Chromium, or name it in CHROMIUM"
    project.call("report")
    driver = project.root.parent / "driver.html"
    driver.write_text(DRIVER % ((project.root / "report.html").as_uri(), script))
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [browser, *FLAGS, *sandbox, f"--user-data-dir={project.root.parent / 'profile'}", driver.as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    seen = re.search(r"SEEN([\d,]+)<", done.stdout)
    assert seen, done.stdout + done.stderr
    return json.loads(bytes(map(int, seen[1].split(","))))


def test_it_shows_the_whole_story(project):
    control = {"sql": "SELECT amount FROM {{ ref('total') }}"}
    project.settings(sources={"sales": {"checks": ["amount > 0"]}}, controls={"takings": control})
    project.write("models/staging/paid.sql", "SELECT * FROM {{ ref('sales') }}")
    project.write("models/total.sql", "SELECT sum(amount) AS amount FROM {{ ref('paid') }}")
    model = {"name": "total", "description": "All we took", "columns": [{"name": "amount", "tests": ["not_null"]}]}
    project.write("models/schema.yml", json.dumps({"models": [model]}))
    project.load("sales/a.csv", "id,amount\n1,10\n2,-1\n", status=3)
    project.load("sales/b.csv", second := "id,amount,shop\n3,2.5,x\n4,-2,x\n5,-3,x\n", status=3)
    text, nodes, edges, reasons, bars, links = browse(
        project,
        """return [page.body.innerText, all('.node text:first-of-type').map((node) => node.textContent),
            all('.edge').length, all('#quarantine + div td').map((cell) => cell.innerText), all('.in').length,
            all('[src], link, [href]:not([href^=\\'#\\'])').length]""",
    )
    assert (nodes, edges, links) == (["sales", "paid", "total"], 2, 0)
    assert reasons[:3] == ["sales", "3", "2"] and "amount > 0" in reasons[3] and len(reasons) == 5 and bars > 0
    story = ["release 2", "All we took", "not_null", "takings", "12.5", "shop added", "integer to decimal(18,1)"]
    for words in [*story, hashlib.sha256(second.encode()).hexdigest()]:
        assert words in text


def test_markup_stays_text(new_project):
    project = new_project(MARKUP.replace('"', ""))
    source = {"description": f"source {CLOSING}", "columns": {"n": "integer"}, "primary_key": "id"}
    project.settings(sources={"t": source}, controls={f"name {CLOSING}": {"sql": "SELECT min(v) FROM {{ ref('t') }}"}})
    project.write("models/m.sql", f"SELECT v AS \"{CLOSING.replace(chr(34), '')}\" FROM {{{{ ref('t') }}}}")
    project.write("models/schema.yml", json.dumps({"models": [{"name": "m", "description": f"model {CLOSING}"}]}))
    project.write("tests/only_one.sql", "SELECT * FROM {{ ref('m') }} OFFSET 1")
    rows = [{"id": 1, "n": 1, "v": f"value {CLOSING}", CLOSING: 1}, {"id": 2, "n": "<img src=x></script>"}]
    project.drop(f"t/file {CLOSING}.jsonl", "\n".join(map(json.dumps, rows)))
    project.drop(f"t/rejected {CLOSING}.csv", "<img src=x>\n1\n")
    project.run(status=3)
    project.load("t/more.jsonl", json.dumps({"id": 3, "v": f"value {CLOSING}"}), status=1)
    text, strays, scripts, files = browse(
        project,
        """return [page.body.innerText, all('img, td b b, pre b').length, all('script').length,
            all('#batch-rows tr:not(.remark)').map((row) => row.cells[2].textContent)]""",
    )
    assert (strays, scripts) == (0, 2)
    assert files == ["t/more.jsonl", f"t/rejected {CLOSING}.csv", f"t/file {CLOSING}.jsonl"]
    for kind in ["source", "name", "model", "value", "file", "rejected"]:
        assert f"{kind} {CLOSING}" in text
    assert '"<img src=x></script>"' in text and "held back" in text and project.root.name in text


def test_every_batch_can_be_found_though_one_page_is_drawn(project):
    project.sources(t={})
    for n in range(60):
        project.drop(f"t/{n:02}.csv", f"n\n{n}\n")
    project.run()
    digest = hashlib.sha256(b"n\n7\n").hexdigest()
    first, second, found = browse(
        project,
        f"""const files = () => all('#batch-rows tr').map((row) => row.cells[2].textContent);
            return [files(), (byId('older').click(), files()), (search('{digest[:20]}'), files())]""",
    )
    assert (len(first), first[0], second[0], found) == (25, "t/59.csv", "t/34.csv", ["t/07.csv"])


@pytest.mark.parametrize(("model", "words"), [(None, "Nothing is published"), ("SELECT {{ ref('gone') }}", "gone")])
def test_an_empty_or_broken_project_still_gets_a_page(project, model, words):
    project.sources(t={})
    if model:
        project.write("models/m.sql", model)
    assert words in browse(project, "return page.body.innerText")
    assert not (project.root / "lake").exists()
