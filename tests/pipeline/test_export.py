"""The result and the checks of `export`. tests/formats has the round trips through each training format."""

import pickle

import msgspec
import pytest

import preflab
from preflab import PreflabError
from preflab.pipeline.exporting import ExportResult
from tests.pipeline.helpers import create_labelled_record

RECORDS = [create_labelled_record("a", "ann", split="train"), create_labelled_record("b", "ann", split="test")]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return preflab.export_data(RECORDS, "trl", tmp_path_factory.mktemp("exported") / "pairs.jsonl")


def test_result_pickles(result):
    assert pickle.loads(pickle.dumps(result)) == result


def test_result_decodes_from_json(result):
    assert msgspec.convert(result.to_dict(), ExportResult) == result


def test_notebook_report_names_lost_information(result):
    assert "cannot store: annotators" in result._repr_html_()


def test_unknown_format_gets_suggestion(tmp_path):
    with pytest.raises(PreflabError, match="Did you mean 'sharegpt'"):
        preflab.export_data(RECORDS, "share-gpt", tmp_path / "pairs.jsonl")


def test_job_option_is_rejected_for_training_format(tmp_path):
    with pytest.raises(PreflabError, match="'raters' does not apply"):
        preflab.export_data(RECORDS, "trl", tmp_path / "pairs.jsonl", raters="ann")


def test_split_file_does_not_overwrite_input(tmp_path):
    input_path = tmp_path / "pairs.test.jsonl"
    preflab.open_dataset(RECORDS).write_file(input_path)
    with pytest.raises(PreflabError, match="overwrite the input"):
        preflab.export_data(input_path, "trl", tmp_path / "pairs.jsonl")
