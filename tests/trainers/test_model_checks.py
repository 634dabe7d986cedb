"""Models that would train without an error, but not as their owner intends."""

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from peft.helpers import rescale_adapter_scale
from transformers import AutoModelForCausalLM

import preflab
from preflab import PreflabError
from preflab.models.generation.local import LocalModel
from tests.tiny import make_model, make_tokenizer
from tests.trainers.helpers import create_pairs


def train_one_step(model, directory, train=preflab.train_sft, **options):
    options = {"tokenizer": make_tokenizer(), "max_steps": 1} | options
    return train(create_pairs(2), model, directory / "out", **options)


@pytest.mark.parametrize("train", [preflab.train_sft, preflab.train_reward, preflab.train_dpo])
def test_missing_layer_is_not_initialised_randomly(tmp_path, train):
    model = make_model("llama")
    model.model.layers = model.model.layers[:1]
    with pytest.raises(PreflabError, match=r"lacks the weights model\.layers\.1"):
        train_one_step(model, tmp_path, train)


def test_missing_output_head_is_not_initialised_randomly(tmp_path):
    with pytest.raises(PreflabError, match="lacks the weights lm_head"):
        train_one_step(make_model("llama", tie_word_embeddings=False).model, tmp_path)


@pytest.mark.parametrize(("options", "filename"), [({}, "adapter_config.json"), ({"lora": False}, "config.json")])
def test_peft_model_continues_its_adapter_by_default(tmp_path, options, filename):
    train_one_step(get_peft_model(make_model("llama"), LoraConfig()), tmp_path, **options)
    assert (tmp_path / "out" / filename).exists()


def test_peft_config_with_lora_disabled_is_refused(tmp_path):
    with pytest.raises(PreflabError, match="conflicts with lora=False"):
        train_one_step(make_model("llama"), tmp_path, peft_config=LoraConfig(), lora=False)


def test_partly_frozen_model_is_refused(tmp_path):
    model = make_model("llama")
    model.model.layers[0].requires_grad_(False)
    with pytest.raises(PreflabError, match="has requires_grad=False"):
        train_one_step(model, tmp_path)


def test_rescaled_adapter_is_refused(tmp_path):
    model = get_peft_model(make_model("llama"), LoraConfig())
    with rescale_adapter_scale(model, 0.5), pytest.raises(PreflabError, match="scale differs"):
        train_one_step(model, tmp_path)


def test_token_without_an_embedding_is_refused(tmp_path):
    tokenizer = make_tokenizer()
    tokenizer.add_tokens([*(f"<unused{index}>" for index in range(400)), "The sky"])
    with pytest.raises(PreflabError, match="resize_token_embeddings"):
        train_one_step(make_model("llama"), tmp_path, tokenizer=tokenizer)


def test_tokenizer_name_is_refused(tmp_path):
    with pytest.raises(PreflabError, match="must be a loaded transformers tokenizer"):
        train_one_step(make_model("llama"), tmp_path, tokenizer="llama")


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_training_works_where_the_caller_disabled_gradients(tmp_path, context):
    model = make_model("llama")
    with context():
        assert train_one_step(model, tmp_path).steps == 1


def test_adapter_is_not_recorded_under_its_base_models_name(llama):
    base, other = (AutoModelForCausalLM.from_pretrained(llama) for _ in range(2))
    models = [base, get_peft_model(other, LoraConfig())]
    result = preflab.sample_responses(
        [{"prompt": "The sky"}], models, tokenizer=make_tokenizer(), samples=1, new_tokens=1
    )
    (record,) = result.dataset
    assert ["@" in response.author for response in record.responses] == [False, True]


def test_unmodified_loaded_judge_has_the_provenance_of_its_checkpoint(llama):
    loaded = preflab.LoadedModel(AutoModelForCausalLM.from_pretrained(llama), make_tokenizer())
    assert LocalModel(loaded).model_identity == LocalModel(str(llama)).model_identity


def test_ppo_accepts_peft_config_with_a_reward_adapter(llama, tmp_path):
    preflab.train_reward(create_pairs(2), llama, tmp_path / "reward", lora=True, max_steps=1)
    options = {"max_steps": 1, "new_tokens": 2, "fixed_length": True, "peft_config": LoraConfig(r=2)}
    preflab.train_ppo(create_pairs(2), llama, tmp_path / "ppo", reward=tmp_path / "reward", **options)
    assert LoraConfig.from_pretrained(tmp_path / "ppo").r == 2


def test_peft_config_that_cannot_be_saved_is_refused(tmp_path):
    with pytest.raises(PreflabError, match="cannot save peft_config"):
        train_one_step(make_model("llama"), tmp_path, peft_config=LoraConfig(r=np.int64(2)))
