"""DPO's optimum and its reference model."""

import json
import shutil

import pytest
from peft import AutoPeftModelForCausalLM
from scipy.special import expit
from transformers import AutoModelForCausalLM

import preflab
from tests.tiny import compute_response_logprob, save_model
from tests.trainers.helpers import LN2, compute_rewards, create_pair, create_pairs, run_in_processes


def load_response_logprob(directory, prompt="The sky", response=" good"):
    return compute_response_logprob(AutoModelForCausalLM.from_pretrained(directory), prompt, response)


@pytest.mark.parametrize(("beta", "expected_probability"), [(1, 0.6), (0.5, 0.692), (0.1, 0.983)])
def test_policy_converges_to_the_closed_form_optimum(uniform_policy, tmp_path, beta, expected_probability):
    """For a 60/40 vote and a uniform reference, P(good) = sigmoid(logit(0.6) / beta)."""

    def compute_good_probability(directory):
        return expit(load_response_logprob(directory) - load_response_logprob(directory, response=" bad"))

    data = [create_pair("The sky", " good", " bad", *[1] * 6, *[0] * 4)]
    preflab.train_dpo(data, uniform_policy, tmp_path / "model", beta=beta, epochs=200, lr=3e-4)
    assert compute_good_probability(uniform_policy) == pytest.approx(0.5, abs=0.003)
    assert compute_good_probability(tmp_path / "model") == pytest.approx(expected_probability, abs=0.004)


@pytest.mark.parametrize("loss", ["sigmoid", "ipo"])
def test_score_is_beta_times_the_log_ratio(llama, tmp_path, loss):
    preflab.train_dpo([create_pair()], llama, tmp_path / "dpo", loss=loss, beta=0.3, lr=1e-3, epochs=2)
    log_ratio = load_response_logprob(tmp_path / "dpo") - load_response_logprob(llama)
    reward, _ = compute_rewards([create_pair()], tmp_path / "dpo")
    assert reward == pytest.approx(0.3 * log_ratio, rel=1e-3)


@pytest.mark.parametrize(("architecture", "dropout_name"), [("gpt2", "attn_pdrop"), ("llama", "attention_dropout")])
def test_first_loss_is_ln_2_despite_dropout(tmp_path, architecture, dropout_name):
    model = save_model(tmp_path / "base", architecture, **{dropout_name: 0.5})
    preflab.train_sft(create_pairs(4), model, tmp_path / "sft", lora=True, lr=1e-2)
    config_path = tmp_path / "sft/adapter_config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"lora_dropout": 0.5}))
    assert preflab.train_dpo(create_pairs(4), tmp_path / "sft", tmp_path / "dpo", lora=True).first_loss == LN2


@pytest.mark.parametrize("is_dpo_lora", [False, True])
@pytest.mark.parametrize("is_sft_lora", [False, True])
def test_reference_is_the_sft_model(llama, tmp_path, is_sft_lora, is_dpo_lora):
    preflab.train_sft([create_pair()], llama, tmp_path / "sft", lora=is_sft_lora, lr=1e-2, epochs=5)
    result = preflab.train_dpo([create_pair()], tmp_path / "sft", tmp_path / "dpo", lora=is_dpo_lora)
    sft_logprob = load_response_logprob(tmp_path / "sft")
    assert sft_logprob > load_response_logprob(llama) + 1
    assert result.history[0]["chosen_logprob"] == pytest.approx(sft_logprob, abs=1e-4)
    assert result.first_loss == LN2


def test_dpo_adapter_includes_the_sft_adapter(llama, tmp_path):
    options = {"lora": True, "lr": 1e-2, "epochs": 3}
    preflab.train_sft([create_pair()], llama, tmp_path / "sft", **options)
    held_out = [create_pair(prompt, split="validation") for prompt in ("yes", "no")]
    result = preflab.train_dpo([create_pair(), *held_out], tmp_path / "sft", tmp_path / "dpo", **options)
    shutil.rmtree(tmp_path / "sft")
    run_in_processes(1, "merge", tmp_path / "dpo", "-o", tmp_path / "merged")
    assert not (tmp_path / "merged/adapter_config.json").exists()

    adapter_model = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "dpo")
    merged_model = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    for model in (adapter_model, merged_model):
        mean_logprob = sum(compute_response_logprob(model, prompt, " good") for prompt in ("yes", "no")) / 2
        assert mean_logprob == pytest.approx(result.held_out["chosen_logprob"].value, abs=1e-4)


@pytest.fixture
def misses_reference_cache(llama, tmp_path):
    """A function that trains, and returns whether the run computed the reference log-probabilities."""

    def list_cache_files():
        return {path: path.stat().st_ino for path in (tmp_path / "cache").rglob("*.npy")}

    def train_and_check_cache(model=llama, **options):
        files_before = list_cache_files()
        result = preflab.train_dpo(create_pairs(4), model, tmp_path / "out", overwrite=True, epochs=1, **options)
        assert result.first_loss == LN2
        return list_cache_files() != files_before

    return train_and_check_cache


def test_reference_cache_is_reused_with_other_hyperparameters(misses_reference_cache):
    assert misses_reference_cache()
    assert not misses_reference_cache(beta=0.5, lr=1e-3, seed=1)


@pytest.mark.parametrize("options", [{"template": "chat"}, {"max_length": 9}, {"precision": "bfloat16"}])
def test_reference_cache_is_not_reused_if_the_logprobs_would_differ(misses_reference_cache, options):
    assert misses_reference_cache()
    assert misses_reference_cache(**options)


def test_reference_cache_is_not_reused_for_new_weights_at_the_same_path(misses_reference_cache, tmp_path):
    assert misses_reference_cache(save_model(tmp_path / "other", "llama"))
    assert misses_reference_cache(save_model(tmp_path / "other", "llama", initializer_range=0.05))
