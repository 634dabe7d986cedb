import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from datasets import Dataset, DatasetDict

import preflab
from preflab import Judgment, Message, PreflabError, Rating, Record, Response, Shot
from preflab.records.columns import SCHEMA
from tests.files import load_records, write_jsonl

ROWS = [{"prompt": f"q{index}", "chosen": "007", "rejected": "NA", "user": "007"} for index in range(3)]
WRITERS = {
    "data.parquet": lambda path: pd.DataFrame(ROWS).to_parquet(path),
    "data.xlsx": lambda path: pd.DataFrame(ROWS).to_excel(path, index=False),
    "data.csv.gz": lambda path: pd.DataFrame(ROWS).to_csv(path, index=False),
    "data.tsv": lambda path: pd.DataFrame(ROWS).to_csv(path, sep="\t", index=False),
    "data.json": lambda path: path.write_text(json.dumps(ROWS, indent=1)),
    "data.json.gz": lambda path: pd.DataFrame(ROWS).to_json(path, orient="records"),
    "saved_dataset": lambda path: Dataset.from_list(ROWS).save_to_disk(path),
}


@pytest.mark.parametrize("filename", WRITERS)
def test_every_file_type_gives_the_same_records(tmp_path, filename):
    WRITERS[filename](tmp_path / filename)
    assert load_records(tmp_path / filename) == load_records(ROWS)


@pytest.mark.parametrize("convert", [pd.DataFrame, Dataset.from_list, pa.Table.from_pylist, iter])
def test_every_object_type_gives_the_same_records(convert):
    assert load_records(convert(ROWS)) == load_records(ROWS)


def test_dataset_dict_keys_are_splits():
    datasets = DatasetDict(train=Dataset.from_list(ROWS[:1]), test_prefs=Dataset.from_list(ROWS[1:2]))
    assert [record.split for record in load_records(datasets)] == ["train", "test"]


def test_file_names_in_a_directory_are_splits(tmp_path):
    write_jsonl(tmp_path / "test-00000.jsonl", ROWS[:1])
    write_jsonl(tmp_path / "train-00000.jsonl", ROWS[1:2])
    assert [record.split for record in load_records(tmp_path)] == ["test", "train"]


def test_merged_prompt_cell_belongs_to_each_of_its_rows(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["prompt", "response_a", "response_b", "winner"], ["q", "x", "y", "a"], [None, "x", "y", "b"]):
        workbook.active.append(row)
    workbook.active.merge_cells("A2:A3")
    workbook.save(tmp_path / "data.xlsx")
    assert [len(record.votes) for record in load_records(tmp_path / "data.xlsx")] == [2]


def test_empty_table_of_records_is_an_empty_dataset():
    dataset = preflab.open_dataset(SCHEMA.empty_table())
    assert list(dataset) == load_records(dataset.to_pandas()) == []


@pytest.mark.parametrize("filename", ["data.csv", "data.jsonl"])
def test_empty_file_is_refused(tmp_path, filename):
    (tmp_path / filename).touch()
    with pytest.raises(PreflabError, match="has no rows"):
        load_records(tmp_path / filename)


def test_dataframe_of_records_reads_back_as_the_same_records():
    records = [
        Record(prompt="plain", demonstration=Response("d"), answers=["a"], metadata='{"n":1}'),
        Record(messages=[Message("user", "few-shot")], shots=[Shot("q", "r")], kind="few_shot", split="test"),
        Record(
            item="007",
            turn=2,
            messages=[Message("user", "chat")],
            responses=[Response("x", ratings=[Rating("flag", None)]), Response("", reward=1.0, cut=True)],
            judgments=[Judgment(0, 1, 1.0, "ann"), Judgment(1, 0, None, no_vote="skipped", duration=0.5)],
        ),
    ]
    assert load_records(preflab.open_dataset(records).to_pandas()) == records
