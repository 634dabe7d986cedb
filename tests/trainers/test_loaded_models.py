"""Training and scoring with a model object and a peft config."""

import json

import pytest
import torch
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import preflab
from preflab import PreflabError
from tests.trainers.helpers import compute_rewards, create_pairs, load_weights, perturb_weights, run_trainer

PAIRS = create_pairs(3)
OPTIONS = {"lr": 1e-3, "epochs": 2}
ONLINE_OPTIONS = OPTIONS | {"reward": "regex:e", "new_tokens": 4, "samples": 4}
OPTIONS_BY_METHOD = {"sft": OPTIONS, "reward": OPTIONS, "dpo": OPTIONS, "ppo": ONLINE_OPTIONS, "grpo": ONLINE_OPTIONS}
for_each_trainer = pytest.mark.parametrize("method", OPTIONS_BY_METHOD)


def create_lora_config(rank=4):
    return LoraConfig(r=rank, lora_alpha=6, target_modules=["q_proj", "v_proj"])


@pytest.fixture
def model(llama):
    return AutoModelForCausalLM.from_pretrained(llama)


@pytest.fixture
def tokenizer(llama):
    return AutoTokenizer.from_pretrained(llama)


@for_each_trainer
def test_loaded_model_trains_to_the_same_weights_as_its_directory(llama, model, tokenizer, tmp_path, method):
    run_trainer(method, PAIRS, llama, tmp_path / "from_directory", **OPTIONS_BY_METHOD[method])
    run_trainer(method, PAIRS, model, tmp_path / "from_memory", tokenizer=tokenizer, **OPTIONS_BY_METHOD[method])
    assert torch.equal(load_weights(tmp_path / "from_memory"), load_weights(tmp_path / "from_directory"))


@pytest.mark.parametrize("lora", [False, True])
def test_training_does_not_modify_a_loaded_model(model, tokenizer, tmp_path, lora):
    expected = {name: weight.clone() for name, weight in model.state_dict().items()}
    preflab.train_ppo(PAIRS, model, tmp_path / "out", tokenizer=tokenizer, lora=lora, **ONLINE_OPTIONS)
    torch.testing.assert_close(dict(model.state_dict()), expected, rtol=0, atol=0)


def test_output_is_not_reused_after_the_loaded_weights_change(model, tokenizer, tmp_path):
    preflab.train_sft(PAIRS, model, tmp_path / "out", tokenizer=tokenizer, **OPTIONS)
    perturb_weights(model)
    with pytest.raises(PreflabError, match="--overwrite"):
        preflab.train_sft(PAIRS, model, tmp_path / "out", tokenizer=tokenizer, **OPTIONS)


def test_implicit_reward_uses_the_loaded_model_as_its_reference(model, tokenizer, tmp_path):
    perturb_weights(model)
    held_out = create_pairs(5)[3:]
    result = preflab.train_dpo(PAIRS, model, tmp_path / "dpo", tokenizer=tokenizer, eval_data=held_out, **OPTIONS)
    chosen_reward, rejected_reward, *_ = compute_rewards(held_out, tmp_path / "dpo")
    assert chosen_reward - rejected_reward == pytest.approx(result.margins[0], abs=1e-4)


def test_loaded_reward_model_gives_the_same_rewards_as_its_directory(llama, tmp_path):
    directory = preflab.train_reward(PAIRS, llama, tmp_path / "reward", **OPTIONS).output
    model = AutoModelForSequenceClassification.from_pretrained(directory)
    rewards = compute_rewards(PAIRS, model, tokenizer=AutoTokenizer.from_pretrained(directory))
    assert rewards == pytest.approx(compute_rewards(PAIRS, directory), abs=1e-6)


@for_each_trainer
def test_peft_config_defines_the_saved_adapter(llama, tmp_path, method):
    run_trainer(method, PAIRS, llama, tmp_path / "out", peft_config=create_lora_config(), **OPTIONS_BY_METHOD[method])
    config = json.loads((tmp_path / "out/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], sorted(config["target_modules"])) == (4, 6, ["q_proj", "v_proj"])


def test_peft_config_gets_the_default_learning_rate_of_lora(llama):
    plan = preflab.train_sft(PAIRS, llama, peft_config=create_lora_config(), dry_run=True)
    assert plan.lr == preflab.train_sft(PAIRS, llama, lora=True, dry_run=True).lr


def test_equal_peft_config_reuses_the_output(llama, tmp_path):
    expected = preflab.train_sft(PAIRS, llama, tmp_path / "out", peft_config=create_lora_config(), **OPTIONS)
    assert preflab.train_sft(PAIRS, llama, tmp_path / "out", peft_config=create_lora_config(), **OPTIONS) == expected


def test_different_peft_config_does_not_reuse_the_output(llama, tmp_path):
    preflab.train_sft(PAIRS, llama, tmp_path / "out", peft_config=create_lora_config(), **OPTIONS)
    with pytest.raises(PreflabError, match="--overwrite"):
        preflab.train_sft(PAIRS, llama, tmp_path / "out", peft_config=create_lora_config(rank=8), **OPTIONS)
