"""A model's rewards against the votes: scored files, --against and --model."""

import json
import math
from types import SimpleNamespace

import pytest

import preflab
from preflab import Source, audit_labels
from tests.files import write_jsonl
from tests.tiny import make_model, make_tokenizer
from tests.trainers.helpers import create_pair, create_pairs


def create_scored_pair(prompt, margin, split="test"):
    """A record with four votes for the first response."""
    record = create_pair(prompt, "x", "y", 1, 1, 1, 1, split=split)
    record.responses[0].reward = margin
    record.responses[1].reward = 0.0
    return record


def create_scored_pairs(margins):
    return [create_scored_pair(f"q{index}", margin) for index, margin in enumerate(margins)]


@pytest.fixture(scope="module")
def paired_result(tmp_path_factory):
    """One model is right on 39 of 40 held-out pairs, and the other on 25. The other's file is in reverse order."""
    other_path = tmp_path_factory.mktemp("scores") / "other.jsonl"
    preflab.import_data(create_scored_pairs([1.0] * 25 + [-1.0] * 15)[::-1], other_path)
    records = [*create_scored_pairs([math.log(4)] * 39 + [-3.0]), create_scored_pair("t", -9.0, split="train")]
    return audit_labels(records, against=other_path)


@pytest.fixture(scope="module")
def dpo_run(llama, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dpo") / "model"
    records = [*create_pairs(4), *(create_pair(f"{index} yes", split="validation") for index in range(6))]
    result = preflab.train_dpo(records, llama, directory, lr=1e-3, beta=0.3)
    return SimpleNamespace(directory=directory, records=records, result=result)


@pytest.fixture(scope="module")
def loaded_reward_model():
    return {"model": make_model("llama", head="reward"), "tokenizer": make_tokenizer()}


def test_accuracy_uses_only_held_out_votes(paired_result):
    assert (paired_result.rewards.votes, paired_result.rewards.accuracy.value) == (160, 39 / 40)


def test_paired_difference_matches_responses_across_files(paired_result):
    assert paired_result.rewards.against.difference.value == pytest.approx((39 - 25) / 40)


def test_large_paired_difference_is_significant(paired_result):
    assert paired_result.rewards.against.p_value < 0.001


def test_predicted_probability_is_the_mean_sigmoid_of_the_margins(paired_result):
    expected = (39 * 0.8 + 1 / (1 + math.exp(3))) / 40
    assert paired_result.rewards.bands[0].predicted.value == pytest.approx(expected)


def test_held_out_pair_that_the_model_gets_wrong_is_listed(paired_result):
    assert [item.prompt for item in paired_result.items.model_disagrees] == ["q39"]


def test_dpo_policy_scores_with_its_implicit_reward(dpo_run):
    held_out_records = list(preflab.score_responses(dpo_run.records, dpo_run.directory).dataset)[4:]
    margins = [record.responses[0].reward - record.responses[1].reward for record in held_out_records]
    assert margins == pytest.approx(dpo_run.result.margins, abs=1e-4)


def test_audit_of_a_dpo_policy_matches_its_held_out_accuracy(dpo_run):
    expected = dpo_run.result.to_dict()["held_out"]["accuracy"]["value"]
    assert audit_labels(dpo_run.records, model=dpo_run.directory).rewards.accuracy.value == pytest.approx(expected)


def test_loaded_model_gives_the_same_result_as_auditing_its_scores(loaded_reward_model):
    records = create_pairs(6)
    expected = audit_labels(preflab.score_responses(records, **loaded_reward_model).dataset).rewards
    assert expected.votes == 6
    assert audit_labels(records, **loaded_reward_model).rewards == expected


def test_rows_skipped_while_scoring_are_saved(loaded_reward_model, tmp_path):
    rows = [{"prompt": "The sky", "response_a": " good", "response_b": " bad", "winner": "a"}] * 2
    path = write_jsonl(tmp_path / "votes.jsonl", [*rows, rows[0] | {"winner": "unclear?"}])
    audit_labels(Source(path, skip_bad=True), tmp_path / "report.html", **loaded_reward_model)
    assert json.loads((tmp_path / "report.bad.jsonl").read_text())["line"] == 3
