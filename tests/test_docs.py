"""The manual's examples. The guides run from top to bottom, with a tiny model and a stub server for the judge."""

import csv
import gzip
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import openpyxl
import pytest

import preflab
from preflab.cli.main import create_cli, load_plugin_options
from scripts.generate_reference import REFERENCE_PATH
from tests.files import SUPPORT_PATH, write_jsonl
from tests.honesty.helpers import create_graded_replies

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
WINNER_COLUMN_INDEX = 4  # in an exported labelling sheet

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def example_globals(tmp_path, monkeypatch):
    """Create the files that the examples name, from model-written text with simulated votes."""
    monkeypatch.chdir(tmp_path)
    records = list(preflab.read_records(SUPPORT_PATH))[:40]
    pairs = [(record.messages[0].content, record.responses[0].text, record.responses[2].text) for record in records]

    with Path("votes.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["Prompt", "Response A", "Response B", "Winner", "Rater"])
        for index, pair in enumerate(pairs):
            winners = {"ann": "A", "bo": "B" if index % 2 else "A", "cy": "A"}
            writer.writerows([*pair, winner, annotator] for annotator, winner in winners.items())
    Path("people.csv").write_text("item,winner\n1,a\n")
    Path("gpt.csv").write_text("item,verdict\n1,a\n")

    transcript = "\n\nHuman: {}\n\nAssistant: {}".format
    rows = [{"chosen": transcript(prompt, a), "rejected": transcript(prompt, b)} for prompt, a, b in pairs]
    Path("hh.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    preflab.detect_hallucinations(write_jsonl(tmp_path / "graded.jsonl", create_graded_replies(60, 0)), fit="wepr.json")
    return {"__name__": "example", "reply": create_graded_replies(1, 1)[0], "chunks": create_graded_replies(2, 2)}


def list_code_blocks(page):
    """(language, code) for each fenced block."""
    return re.findall(r"(?s)```(\w+)\n(.*?)```", page.read_text())


def list_preflab_commands(script):
    return [shlex.split(line, comments=True)[1:] for line in script.splitlines() if line.startswith("preflab ")]


def fill_labelling_sheet(path):
    workbook = openpyxl.load_workbook(path)
    for row in [*sheet.iter_rows() for sheet in workbook]:
        if len(row) > WINNER_COLUMN_INDEX and row[2].value and not row[WINNER_COLUMN_INDEX].value:
            row[WINNER_COLUMN_INDEX].value = "A"
    workbook.save(path)


def parse_command(arguments):
    arguments = load_plugin_options(arguments)
    command = create_cli()
    while isinstance(command, click.Group):
        command = command.commands[arguments.pop(0)]
    return command.make_context("preflab", arguments)


@for_each_page
def test_examples_work(page, example_globals, llama, server, run_cli):
    """A guide's commands are run. On other pages, commands are parsed and studies are validated."""
    server.answer = lambda request: "AB"[request["seed"] % 2]
    is_guide = page.parent.name == "guides"
    for language, code in list_code_blocks(page):
        code = re.sub(r"HuggingFaceTB/[\w-]+", str(llama), code).replace("http://localhost:8000/v1", server.url)
        if language == "python":
            if filename := re.match(r"# (\w+\.py)\n", code):  # a file that later examples name
                Path(filename[1]).write_text(code)
            exec(code, dict(example_globals))
        elif language == "yaml" and "stages:" in code:
            Path("study.yaml").write_text(code)
            assert is_guide or preflab.run_study("study.yaml", None, {"data": "votes.csv"}, dry_run=True).stages
        elif language == "sh":
            for arguments in list_preflab_commands(code):
                if not is_guide:
                    assert parse_command(arguments)
                    continue
                if arguments[:2] == ["import", "blind.xlsx"]:
                    fill_labelling_sheet("blind.xlsx")
                run_cli(*arguments)


@for_each_page
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_reference_is_up_to_date():
    """In a new process, since the classes that other tests register would add options."""
    script = "from scripts.generate_reference import render_reference; print(render_reference(), end='')"
    expected = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, encoding="utf-8")
    assert REFERENCE_PATH.read_text(encoding="utf-8") == expected, "run `make generate`"
