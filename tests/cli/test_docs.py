"""The manual is true: its commands run and print what it shows, and its links and lists are whole."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").glob("*.md")])


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def execute(project, *command):
    environment = os.environ | {"PATH": f"{project.binary.parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        command, cwd=project.root, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}"
    return done.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_run_and_print_the_lines_shown(project, page):
    printed = []
    for language, text in blocks(page, "sh", "text"):
        if language == "sh":
            printed = execute(project, "bash", "-eo", "pipefail", "-c", text).splitlines()
        else:
            assert set(text.splitlines()) <= set(printed), "\n".join(printed)
    assert (project.root / "report.html").exists()


def test_the_python_readers_see_a_corrected_row(project):
    project.call("init")
    project.run()
    project.load("orders/fix.csv", "order_id,ordered_on,amount,updated_at\n1001,2026-03-02,40.25,2026-04-01\n")
    polars, delta_rs = (execute(project, sys.executable, "-c", text) for _, text in blocks("docs/readers.md", "python"))
    assert "59.75" in polars and "48.00" not in polars and "332.00" in delta_rs


@pytest.mark.parametrize("page", ["docs/settings.md", "docs/readers.md"])
def test_the_settings_shown_are_valid(project, page):
    assert blocks(page, "yaml")
    for _, text in blocks(page, "yaml"):
        project.write("landfall.yml", text)
        project.call("check")


def test_the_schema_file_is_current_and_every_setting_is_documented(project):
    schema = project.call("schema").stdout
    assert schema == (ROOT / "docs/landfall.schema.json").read_text(), (
        "run: landfall schema > docs/landfall.schema.json"
    )
    schema, page = json.loads(schema), (ROOT / "docs/settings.md").read_text()
    names = [name for part in [schema, *schema["$defs"].values()] for name in part.get("properties", [])]
    assert "primary_key" in names and not [name for name in names if f"`{name}`" not in page]


def test_every_command_is_documented_and_has_examples(project):
    commands = re.findall(r"^  ([a-z]+)  ", project.call("--help").stdout, re.MULTILINE)
    assert "watch" in commands
    for command in set(commands) - {"help"}:
        assert f"`{command}" in (ROOT / "docs/commands.md").read_text()
        assert f"landfall {command}" in project.call(command, "--help").stdout.partition("Examples:")[2]


def test_the_readme_links_every_page():
    assert not [page for page in PAGES[1:] if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
