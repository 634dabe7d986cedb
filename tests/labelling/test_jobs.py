import csv
import json
from collections import Counter
from typing import NamedTuple
from xml.etree import ElementTree

import openpyxl
import pytest

import preflab
from preflab import Message, PreflabError, Record, Response
from preflab.pipeline.exporting import ExportResult
from tests.files import get_response_texts, list_votes, load_records, write_jsonl

# A spreadsheet would evaluate, convert or reformat each of these.
UNSAFE_CELL_TEXTS = ["=1+1", "+2", "@x", "007", " a\r\nb_x000D_ ", "<r><t>x</t></r>", "http://example.org"]
RECORDS = [
    Record(
        item=str(index),
        user="secret-user",
        messages=[Message("user", f"q{index}")],
        responses=[Response(f"good {index}", "secret-model"), Response(UNSAFE_CELL_TEXTS[index % 7], "other-model")],
    )
    for index in range(30)
]
ANNOTATORS = ["ann", "bo", "cy"]
TASKS_PER_ANNOTATOR = 22  # 30 pairs * overlap 2 / 3 annotators, plus 10% gold


class CompletedJob(NamedTuple):
    result: ExportResult
    records: list[Record]  # imported from the completed files


def export_job(directory, format_name, suffix):
    gold_rows = [{"prompt": f"g{index}", "chosen": "good", "rejected": "bad"} for index in range(5)]
    guidelines_path = directory / "rules.txt"
    guidelines_path.write_text("=Prefer the good one.\nPrompt\n")
    return preflab.export_data(
        RECORDS,
        format_name,
        directory / f"job.{suffix}",
        raters=",".join(ANNOTATORS),
        overlap=2,
        gold=write_jsonl(directory / "gold.jsonl", gold_rows),
        guidelines=guidelines_path,
    )


def choose_winner(prompt, response_a):
    if prompt == "q0":
        return "Tie"
    return "A" if response_a.startswith("good") else "b"


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def fill_workbook(path):
    workbook = openpyxl.load_workbook(path)
    for _, prompt, response_a, _, winner, _ in workbook["Pairs"].iter_rows(min_row=2):
        winner.value = choose_winner(prompt.value, response_a.value)
    workbook.save(path)


def fill_csv(path):
    """The file is also saved with another delimiter, and with its rows reversed."""
    title, header, *rows = read_csv_rows(path)
    filled_rows = [
        [task_id, prompt, response_a, response_b, choose_winner(prompt, response_a)]
        for task_id, prompt, response_a, response_b, *_ in reversed(rows)
    ]
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([title, header, *filled_rows])


def fill_label_studio_tasks(path):
    tasks = json.loads(path.read_text())
    for task in tasks:
        winner = choose_winner(task["data"]["prompt"], task["data"]["response_a"])
        choice = {"from_name": "winner", "type": "choices", "value": {"choices": [winner]}}
        task["annotations"] = [{"completed_by": 1, "result": [choice]}]
    path.write_text(json.dumps(tasks))


def list_good_first_flags(record):
    """For each vote, whether the good response was displayed first."""
    return [get_response_texts(record)[vote.a].startswith("good") for vote in record.votes]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("sheet", "xlsx", fill_workbook), id="xlsx"),
        pytest.param(("sheet", "csv", fill_csv), id="csv"),
        pytest.param(("label-studio", "json", fill_label_studio_tasks), id="label-studio"),
    ],
)
def job(request, tmp_path_factory):
    format_name, suffix, fill_file = request.param
    directory = tmp_path_factory.mktemp("job")
    result = export_job(directory, format_name, suffix)
    paths = [directory / f"job.{name}.{suffix}" for name in ANNOTATORS]
    for path in paths:
        fill_file(path)
    return CompletedJob(result=result, records=list(preflab.read_records([*paths, paths[0]])))  # one file twice


@pytest.fixture(scope="module")
def blank_job_directory(tmp_path_factory):
    """The unfilled files of each format, in a subdirectory named for their suffix."""
    directory = tmp_path_factory.mktemp("blank")
    for format_name, suffix in [("sheet", "xlsx"), ("sheet", "csv"), ("label-studio", "json")]:
        (directory / suffix).mkdir()
        export_job(directory / suffix, format_name, suffix)
    return directory


def test_result_counts_all_tasks(job):
    assert job.result.rows == len(ANNOTATORS) * TASKS_PER_ANNOTATOR


def test_each_task_imports_as_one_vote_by_its_annotator(job):
    vote_counts = Counter(annotator for annotator, *_ in list_votes(job.records))
    assert vote_counts == dict.fromkeys(ANNOTATORS, TASKS_PER_ANNOTATOR)


def test_imported_votes_match_answers(job):
    for record in job.records:
        expected = [0.5, 0.5] if record.item == "0" else list_good_first_flags(record)
        assert [vote.p for vote in record.votes] == expected


def test_gold_label_follows_display_order(job):
    gold_records = [record for record in job.records if record.item is None]
    assert gold_records
    for record in gold_records:
        assert [vote.gold for vote in record.votes] == list_good_first_flags(record)


def test_each_pair_is_displayed_in_both_orders(job):
    assert all(sorted(list_good_first_flags(record)) == [False, True] for record in job.records if record.item)


def test_key_restores_original_fields(job):
    for record in job.records:
        if record.item:
            assert record.user == "secret-user"
            assert sorted(record.responses, key=str) == sorted(RECORDS[int(record.item)].responses, key=str)


def test_every_two_annotators_share_items(job):
    assert len({frozenset(vote.annotator for vote in record.votes) for record in job.records if record.item}) == 3


@pytest.mark.parametrize("annotator", ANNOTATORS)
def test_workbook_stores_text_as_strings(blank_job_directory, annotator):
    workbook = openpyxl.load_workbook(blank_job_directory / f"xlsx/job.{annotator}.xlsx")
    assert workbook["Guidelines"]["A1"].value == "=Prefer the good one."
    assert {cell.data_type for row in workbook["Pairs"].iter_rows(min_row=2, max_col=4) for cell in row} == {"s"}


@pytest.mark.parametrize("annotator", ANNOTATORS)
def test_csv_contains_no_formula(blank_job_directory, annotator):
    rows = read_csv_rows(blank_job_directory / f"csv/job.{annotator}.csv")
    assert not any(cell.startswith(("=", "+", "@")) for row in rows for cell in row)


def test_label_studio_tasks_define_config_variables(blank_job_directory):
    config = ElementTree.parse(blank_job_directory / "json/job.xml")
    variables = {element.get("value").removeprefix("$") for element in config.iter("Text")}
    tasks = json.loads((blank_job_directory / "json/job.ann.json").read_text())
    assert variables < tasks[0]["data"].keys()


@pytest.mark.parametrize("annotator", ANNOTATORS)
def test_label_studio_tasks_omit_provenance(blank_job_directory, annotator):
    assert "secret" not in (blank_job_directory / f"json/job.{annotator}.json").read_text()


def test_existing_job_is_not_overwritten(blank_job_directory):
    with pytest.raises(PreflabError, match="job in progress"):
        preflab.export_data(RECORDS, "sheet", blank_job_directory / "xlsx/job.xlsx")


def test_blank_rows_are_not_votes(tmp_path):
    preflab.export_data(RECORDS, "sheet", tmp_path / "job.xlsx")
    with pytest.raises(PreflabError, match="30 not answered"):
        preflab.import_data(tmp_path / "job.xlsx", tmp_path / "out.jsonl")


def test_missing_key_file_error_names_option(tmp_path):
    preflab.export_data(RECORDS, "sheet", tmp_path / "job.xlsx")
    (tmp_path / "job.key.parquet").unlink()
    with pytest.raises(PreflabError, match="--key"):
        load_records(tmp_path / "job.xlsx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"raters": "../up,b"}, "file name"),
        ({"raters": "a,A"}, "twice"),
        ({"overlap": 3}, "--raters"),
        ({"majority": True}, "does not apply"),
    ],
)
def test_invalid_options_write_no_file(tmp_path, options, message):
    with pytest.raises(PreflabError, match=message):
        preflab.export_data(RECORDS, "sheet", tmp_path / "job.xlsx", **options)
    assert not list(tmp_path.iterdir())
