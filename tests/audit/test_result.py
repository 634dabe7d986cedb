"""AuditResult as a Python object."""

import json
import pickle
from dataclasses import asdict

import msgspec
import pandas as pd
import pytest

from benchmarks.panels import simulate_panel
from preflab import PreflabError, audit_labels, open_dataset
from preflab.audit.results import CSV_TABLE_NAMES, AuditResult
from preflab.report.audit import render_audit_page, render_audit_section


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """An audit with camps, careless annotators, a judge, rewards, a breakdown and a cleaned file."""
    directory = tmp_path_factory.mktemp("study")
    table = simulate_panel(1, minority_fraction=0.2, random_fraction=0.1, item_count=600)
    records = list(open_dataset(table.assign(prompt=table["item"].astype(str), response_a="x", response_b="yy")))
    for record in records:
        for response in record.responses:
            response.reward = float(len(response.text))
    options = {
        "judges": "r010",
        "group": {"minority": "r00[0-5]"},
        "clean": directory / "clean.jsonl",
        "weighted": True,
    }
    result = audit_labels(records, directory / "labels" / "report.html", **options)
    assert all([result.camps.camps, result.dropping, result.judges, result.rewards, result.by, result.cleaned])
    return result


@pytest.fixture(scope="module")
def decoded_result(result):
    return msgspec.convert(result.to_dict(), AuditResult)


@pytest.fixture(scope="module")
def unpickled_result(result):
    return pickle.loads(pickle.dumps(result))


def test_repr_is_short(result):
    assert len(repr(result)) < 200


def test_asdict_equals_the_json_form(result):
    assert json.loads(json.dumps(asdict(result))) == result.to_dict()


def test_result_pickles(result, unpickled_result):
    assert unpickled_result == result


@pytest.mark.parametrize("name", CSV_TABLE_NAMES)
def test_table_is_unchanged_by_pickling(result, unpickled_result, name):
    pd.testing.assert_frame_equal(unpickled_result.table(name), result.table(name))


def test_result_decodes_from_json(result, decoded_result):
    assert decoded_result == result


def test_result_without_the_shorter_baseline_decodes(result):
    """The first release did not store `rewards.shorter_wins`."""
    json_result = result.to_dict()
    del json_result["rewards"]["shorter_wins"]
    assert msgspec.convert(json_result, AuditResult).rewards.shorter_wins is None


def test_decoded_result_renders_the_same_page(result, decoded_result):
    assert render_audit_page(decoded_result, "votes") == render_audit_page(result, "votes")


def test_decoded_result_explains_why_it_has_no_pair_table(decoded_result):
    with pytest.raises(PreflabError, match="decoded from JSON"):
        decoded_result.table("pairs")


def test_every_listed_table_is_a_dataframe(result):
    assert all(isinstance(result.table(name), pd.DataFrame) for name in result.table_names)


def test_main_table_has_one_row_for_each_annotator(result):
    assert list(result.to_pandas()["name"]) == [profile.name for profile in result.raters]


def test_unknown_table_name_gets_a_suggestion(result):
    with pytest.raises(PreflabError, match="Did you mean 'pairs'"):
        result.table("pair")


def test_study_section_names_the_stages_page(result):
    assert "is in labels/report.html" in render_audit_section(result)
