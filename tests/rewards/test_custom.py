"""Rewards that are defined outside the package."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch

import preflab
from preflab import PreflabError, Record, Response, Reward, register_reward
from preflab.feedback.settings import SimulateSettings
from preflab.rewards.parsing import REWARDS, parse_reward
from tests.files import load_records
from tests.rewards.helpers import compute_scores

RECORDS = [Record(prompt=f"q{index}", responses=[Response("long"), Response("a")]) for index in range(3)]
PLUGIN = """
import preflab

@preflab.register_reward
class Brevity(preflab.Reward):
    name = "brevity"

    def score_records(self, records):
        return [-len(response.text) for record in records for response in record.responses]
"""


@dataclass
class LengthReward(Reward):
    version = 1
    scale: object = 1.0

    def score_records(self, records):
        return [self.scale * len(response.text) for record in records for response in record.responses]


class UnversionedLengthReward(LengthReward):
    pass


class ConstantOutputReward(Reward):
    def __init__(self, output):
        self.output = output

    def score_records(self, records):
        return self.output


@pytest.fixture(autouse=True)
def restore_registry(monkeypatch):
    monkeypatch.setattr(REWARDS, "classes", dict(REWARDS.classes))


def create_length_function(scale, version=None):
    def score_length(text, record, offset=0):
        return scale * len(text) + offset

    return set_version(score_length, version)


def set_version(function, version):
    function.version = version
    return function


def compute_reward_fingerprint(reward):
    return parse_reward(reward).compute_fingerprint()


def is_reusable(reward):
    return SimulateSettings(truth=reward).is_reusable


def list_gold_labels(records):
    return {vote.gold for record in records for vote in record.votes}


def test_instance_is_accepted_as_truth():
    assert list_gold_labels(preflab.simulate_panel(RECORDS, truth=LengthReward(-1.0)).dataset) == {0}


def test_plugin_reward_is_selected_by_name_on_the_command_line(run_cli, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    data, output = tmp_path / "data.jsonl", tmp_path / "out.jsonl"
    preflab.import_data(RECORDS, data)
    run_cli("simulate", data, "--truth", "brevity", "--plugin", tmp_path / "plugin.py", "-o", output)
    assert list_gold_labels(load_records(output)) == {0}


def test_plugin_reward_is_selected_by_name_in_a_study(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    preflab.import_data(RECORDS, tmp_path / "data.jsonl")
    (tmp_path / "study.yaml").write_text("plugins: [plugin.py]\ndata: data.jsonl\nstages: {simulate: {truth: brevity}}")
    assert preflab.run_study(tmp_path / "study.yaml", tmp_path / "out").stages["simulate"].result["truth"] == "brevity"


def test_built_in_name_cannot_be_registered():
    class Exact(LengthReward):
        name = "exact"

    with pytest.raises(PreflabError, match="'exact' is built in"):
        register_reward(Exact)


def test_registered_reward_needs_default_arguments():
    register_reward(ConstantOutputReward)
    with pytest.raises(PreflabError, match="without arguments"):
        parse_reward("ConstantOutputReward")


def test_class_is_rejected_in_place_of_an_instance():
    with pytest.raises(PreflabError, match=r"Pass an instance: LengthReward\(\)"):
        parse_reward(LengthReward)


@pytest.mark.parametrize(
    "output", [[1, 0], (True, False), np.array([1.0, 0.0]), torch.tensor([1.0, 0.0]), iter([1, 0])], ids=type
)
def test_any_flat_sequence_of_scores_is_accepted(output):
    assert compute_scores(ConstantOutputReward(output), ["a", "b"]) == [1, 0]


def test_none_becomes_nan():
    assert np.isnan(compute_scores(ConstantOutputReward([None, math.nan]), ["a", "b"])).all()


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ([1.0], "1 scores for 2 responses"),
        ([1.0, math.inf], "returned inf"),
        ([1.0, "2"], "returned '2'"),
        ([[1.0, 2.0]], r"returned \[1.0, 2.0\]"),
        (None, "type NoneType"),
        ({0: 1.0, 1: 2.0}, "type dict"),
    ],
)
def test_invalid_scores_raise(output, message):
    with pytest.raises(PreflabError, match=message):
        compute_scores(ConstantOutputReward(output), ["a", "b"])


def test_exception_names_the_reward_class():
    with pytest.raises(PreflabError, match=r"LengthReward\.score_records raised TypeError"):
        compute_scores(LengthReward(scale=None), ["a"])


@pytest.mark.parametrize("score", [math.nan, math.inf, "1"])
def test_invalid_function_score_raises(score):
    with pytest.raises(PreflabError, match="must return a finite number, or None"):
        compute_scores(lambda text, record: score, ["a"])


@pytest.mark.parametrize("reward", ["exact", LengthReward(), create_length_function(1, version=1)], ids=type)
def test_versioned_reward_is_reusable(reward):
    assert is_reusable(reward)


@pytest.mark.parametrize("reward", [UnversionedLengthReward(), create_length_function(1)], ids=type)
def test_unversioned_reward_is_not_reusable(reward):
    assert not is_reusable(reward)


def test_unversioned_reward_is_not_reusable_by_name():
    register_reward(UnversionedLengthReward)
    assert not is_reusable("UnversionedLengthReward")


def test_reward_with_opaque_attribute_is_not_reusable():
    assert not is_reusable(LengthReward(scale=object()))


def test_different_rewards_have_different_fingerprints():
    class OtherLengthReward(LengthReward):
        version = 1

    rewards = [
        LengthReward(1.0),
        LengthReward(2.0),
        OtherLengthReward(1.0),
        UnversionedLengthReward(1.0),
        UnversionedLengthReward(1.0),
        create_length_function(1),
        create_length_function(1),
        create_length_function(1, version=1),
        create_length_function(1, version=2),
        create_length_function(2, version=1),
        set_version(partial(create_length_function(1), offset=1), 1),
        set_version(partial(create_length_function(1), offset=2), 1),
        set_version(lambda text, record: 1, 1),
        set_version(lambda text, record: 2, 1),
    ]
    assert len(set(map(compute_reward_fingerprint, rewards))) == len(rewards)


@pytest.mark.parametrize("create_reward", [LengthReward, lambda: create_length_function(1, version=1)])
def test_equal_versioned_rewards_have_equal_fingerprints(create_reward):
    assert compute_reward_fingerprint(create_reward()) == compute_reward_fingerprint(create_reward())


@pytest.mark.parametrize(
    "reward", [UnversionedLengthReward(), create_length_function(1), LengthReward().score_records], ids=type
)
def test_unversioned_object_keeps_its_provenance_within_a_process(reward):
    assert parse_reward(reward).compute_provenance() == parse_reward(reward).compute_provenance()


def test_trainer_does_not_reuse_the_output_of_another_reward(llama, tmp_path):
    options = {"max_steps": 1, "new_tokens": 2, "samples": 2}
    preflab.train_grpo(RECORDS, llama, tmp_path / "policy", reward=LengthReward(1.0), **options)
    preflab.train_grpo(RECORDS, llama, tmp_path / "policy", reward=LengthReward(1.0), **options)  # reused
    with pytest.raises(PreflabError, match="overwrite"):
        preflab.train_grpo(RECORDS, llama, tmp_path / "policy", reward=LengthReward(2.0), **options)
