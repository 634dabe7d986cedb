"""Recovering from a lack of GPU memory, and QLoRA."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM

import preflab
from preflab import PreflabError
from preflab.models.scoring.scorer import Scorer
from tests.files import SUPPORT_PATH
from tests.tiny import compute_response_logprob
from tests.trainers.helpers import create_pair, load_weights

LONG_PAIRS = [create_pair(f"{index}" + " and" * 500) for index in range(4)]
QLORA_OPTIONS = {"four_bit": True, "lr": 1e-2, "epochs": 5}


def simulate_small_gpu(monkeypatch, max_token_count):
    """A pass fails if it has more than `max_token_count` tokens, or if it trains without activation checkpointing."""
    forward = Scorer.forward
    checkpoint_activations = Scorer.checkpoint_activations
    checkpointed_scorers = set()

    def record_checkpointing(scorer):
        checkpointed_scorers.add(scorer)
        checkpoint_activations(scorer)

    def forward_or_raise(scorer, batch):
        stores_activations = torch.is_grad_enabled() and scorer not in checkpointed_scorers
        if batch.inputs["input_ids"].numel() > max_token_count or stores_activations:
            raise torch.OutOfMemoryError
        return forward(scorer, batch)

    monkeypatch.setattr(Scorer, "checkpoint_activations", record_checkpointing)
    monkeypatch.setattr(Scorer, "forward", forward_or_raise)


@pytest.fixture(scope="module")
def qlora_dpo_result(llama, tmp_path_factory):
    return preflab.train_dpo([create_pair()], llama, tmp_path_factory.mktemp("qlora") / "dpo", **QLORA_OPTIONS)


@pytest.fixture(scope="module")
def qlora_reward_result(llama, tmp_path_factory):
    return preflab.train_reward([create_pair()], llama, tmp_path_factory.mktemp("qlora") / "reward", **QLORA_OPTIONS)


def test_retries_after_out_of_memory_give_the_same_weights(llama, tmp_path, monkeypatch):
    preflab.train_dpo(LONG_PAIRS, llama, tmp_path / "large_gpu", lr=1e-3, token_budget=4096)
    simulate_small_gpu(monkeypatch, max_token_count=600)
    preflab.train_dpo(LONG_PAIRS, llama, tmp_path / "small_gpu", lr=1e-3, token_budget=4096)
    assert (load_weights(tmp_path / "small_gpu") - load_weights(tmp_path / "large_gpu")).abs().mean() < 2e-6


def test_pair_that_exceeds_the_memory_raises_a_preflab_error(llama, tmp_path, monkeypatch):
    simulate_small_gpu(monkeypatch, max_token_count=100)
    with pytest.raises(PreflabError, match="does not fit the GPU"):
        preflab.train_dpo(LONG_PAIRS, llama, tmp_path / "out")


def test_qlora_dpo_starts_at_a_loss_of_ln_2(qlora_dpo_result):
    assert qlora_dpo_result.first_loss == pytest.approx(math.log(2), abs=1e-4)


def test_merged_qlora_adapter_has_learned_the_preference(qlora_dpo_result, llama, tmp_path):
    def compute_logprob_gap(directory):
        model = AutoModelForCausalLM.from_pretrained(directory)
        return compute_response_logprob(model, "The sky", " good") - compute_response_logprob(model, "The sky", " bad")

    preflab.merge_adapter(qlora_dpo_result.output, tmp_path / "merged")
    assert compute_logprob_gap(tmp_path / "merged") > compute_logprob_gap(llama) + 3


def test_qlora_reward_model_learns(qlora_reward_result):
    assert qlora_reward_result.last_loss < 0.3


def test_qlora_ppo_starts_at_a_ratio_of_one(qlora_dpo_result, qlora_reward_result, tmp_path):
    options = {"reward": qlora_reward_result.output, "four_bit": True, "new_tokens": 3, "max_steps": 1, "batch_size": 4}
    result = preflab.train_ppo(SUPPORT_PATH, qlora_dpo_result.output, tmp_path / "ppo", **options)
    assert result.history[0]["first_ratio"] == pytest.approx(1, abs=0.02)
