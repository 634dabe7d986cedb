"""Early stopping. The votes in VALIDATION contradict those in TRAIN, so the first evaluation is the best."""

from pathlib import Path

import pytest
import torch

import preflab
from preflab.trainers.early_stopping import STOPPING_LOSS_KEY
from tests.trainers.helpers import create_pair, inject_failure, load_weights, run_in_processes, run_trainer

TRAIN = [create_pair(f"{index} The sky") for index in range(8)]  # one step per epoch, so 10 steps
VALIDATION = [create_pair(f"{index} The grass", " bad", " good", split="validation") for index in range(40)]
TEST = [create_pair(f"{index} yes", split="test") for index in range(5)]
OPTIONS = {"lr": 1e-4, "schedule": "constant"}


@pytest.fixture(scope="module", params=["reward", "dpo"])
def stopped_result(request, llama, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stopped") / "model"
    return run_trainer(request.param, TRAIN + VALIDATION, llama, directory, **OPTIONS)


def test_run_stops_after_two_evaluations_without_improvement(stopped_result):
    assert (stopped_result.best_step, stopped_result.steps) == (2, 6)
    assert [row["step"] for row in stopped_result.history if STOPPING_LOSS_KEY in row] == [2, 4, 6]


def test_weights_with_the_lowest_validation_loss_are_saved(stopped_result, llama, tmp_path):
    run_trainer(stopped_result.method, TRAIN, llama, tmp_path / "two_steps", max_steps=2, **OPTIONS)
    assert torch.allclose(load_weights(Path(stopped_result.output)), load_weights(tmp_path / "two_steps"), atol=1e-6)


def test_run_completes_if_the_validation_loss_keeps_falling(llama, tmp_path):
    validation = [create_pair(f"{index} The grass", split="validation") for index in range(70)]
    result = preflab.train_sft(TRAIN + validation, llama, tmp_path / "model", **OPTIONS)
    assert (result.best_step, result.steps) == (10, 10)


@pytest.mark.parametrize(
    ("options", "expected_stopping_count", "expected_reported_count"),
    [
        ({}, 20, 20),
        ({"eval_split": "test"}, 40, 5),
        ({"eval_data": TEST}, 40, 5),
        ({"eval_data": VALIDATION[:10]}, 30, 10),
        ({"eval_data": VALIDATION}, 0, 40),
        ({"epochs": 10}, 0, 40),
        ({"max_steps": 10}, 0, 40),
        ({"snapshots": 1}, 0, 40),
    ],
)
def test_stopping_prompts_are_not_reported(llama, options, expected_stopping_count, expected_reported_count):
    plan = preflab.train_reward(TRAIN + VALIDATION + TEST, llama, dry_run=True, **options)
    assert (plan.stopping_prompts, plan.held_out_prompts) == (expected_stopping_count, expected_reported_count)


def test_small_validation_split_is_only_reported(llama):
    plan = preflab.train_reward(TRAIN + VALIDATION[:10], llama, dry_run=True)
    assert (plan.stopping_prompts, plan.held_out_prompts) == (0, 10)


@pytest.mark.parametrize(("large_conversation", "small_conversation"), [("a", "b"), ("b", "a")])
def test_validation_split_dominated_by_one_conversation_is_only_reported(llama, large_conversation, small_conversation):
    conversations = [large_conversation] * 39 + [small_conversation]
    validation = [
        create_pair(f"{index} no", split="validation", conversation=name) for index, name in enumerate(conversations)
    ]
    plan = preflab.train_reward(TRAIN + validation, llama, dry_run=True)
    assert (plan.stopping_prompts, plan.held_out_prompts) == (0, 40)


def test_resumed_run_restores_the_same_best_weights(stopped_result, llama, tmp_path):
    arguments = (stopped_result.method, TRAIN + VALIDATION, llama, tmp_path / "resumed")
    with inject_failure(KeyboardInterrupt, call_number=5), pytest.raises(KeyboardInterrupt):
        run_trainer(*arguments, **OPTIONS)
    assert run_trainer(*arguments, **OPTIONS).history == stopped_result.history
    assert torch.equal(load_weights(tmp_path / "resumed"), load_weights(Path(stopped_result.output)))


def test_fsdp_restores_the_same_best_weights_as_one_process(llama, tmp_path, monkeypatch):
    data_path = tmp_path / "data.jsonl"
    preflab.import_data(TRAIN + VALIDATION, data_path)
    preflab.train_dpo(data_path, llama, tmp_path / "one", **OPTIONS)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    result = run_in_processes(2, "train", "dpo", data_path, "--model", llama, "-o", tmp_path / "two", **OPTIONS)
    assert result["best_step"] == 2
    weight_differences = load_weights(tmp_path / "two") - load_weights(tmp_path / "one")
    assert weight_differences.abs().mean() < 2e-6  # one step changes a weight by 1e-4
