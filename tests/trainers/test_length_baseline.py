"""The length baseline that held-out accuracy is compared with."""

import pytest

import preflab
from tests.trainers.helpers import create_pair

SHORT_TEXT = " yes"
LONG_TEXT = " no and the sky is blue"


@pytest.fixture(scope="module")
def shorter_wins_command(llama, tmp_path_factory):
    """A `train reward` command that has already run, on data in which the shorter response always wins."""
    directory = tmp_path_factory.mktemp("shorter_wins")
    records = [
        create_pair(f"{index}", SHORT_TEXT, LONG_TEXT, split="train" if index < 8 else "validation")
        for index in range(14)
    ]
    preflab.import_data(records, directory / "data.jsonl")
    preflab.train_reward(directory / "data.jsonl", llama, directory / "model")
    return directory, ["train", "reward", directory / "data.jsonl", "--model", llama, "-o", directory / "model"]


@pytest.fixture(scope="module")
def soft_label_run(llama, tmp_path_factory):
    """The shorter response has (4 * 1 + 6 * 0.45) / 10 = 67% of the preference, though 6 of 10 labels are below 0.5."""
    data = [create_pair(f"{index}", SHORT_TEXT, LONG_TEXT, 1.0 if index < 4 else 0.45) for index in range(10)]
    data += [create_pair(f"{index} no", SHORT_TEXT, LONG_TEXT, split="validation") for index in range(4)]
    return data, preflab.train_reward(data, llama, tmp_path_factory.mktemp("soft") / "model", max_steps=1)


def test_trainer_takes_the_direction_from_the_training_data(shorter_wins_command, run_cli):
    _, command = shorter_wins_command
    assert "cannot be told from the rule that the shorter reply wins, at 100.0%" in run_cli(*command).out


def test_audit_takes_the_direction_from_the_training_data(shorter_wins_command, run_cli):
    directory, _ = shorter_wins_command
    output = run_cli("audit", directory / "data.jsonl", "--model", directory / "model").out
    assert "The rule that the shorter reply wins gets 100.0%" in " ".join(output.split())


def test_trainer_weights_a_soft_label_by_its_probability(soft_label_run):
    _, result = soft_label_run
    assert result.held_out["shorter_wins"].value == 1


def test_audit_weights_a_soft_label_by_its_probability(soft_label_run):
    data, result = soft_label_run
    assert preflab.audit_labels(data, model=result.output).rewards.shorter_wins.value == 1
