"""Public functions give the same results for a loaded model as for a directory with the same contents."""

import subprocess
import sys

import pytest
import torch
from peft import LoraConfig
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import preflab
from preflab import LoadedModel
from tests.tiny import make_model, make_tokenizer

PAIRS = [{"prompt": f"The sky {index} is", "chosen": " blue", "rejected": " green"} for index in range(4)]
TRAINING_OPTIONS = {"max_steps": 2, "lr": 1e-3}


def count_characters(text, _):
    return len(text)


def list_responses(result):
    return [*record.responses for record in result.dataset]


@pytest.fixture
def loaded_llama():
    """Equal to the `llama` fixture, but built from a config, so it has no `name_or_path`."""
    return LoadedModel(make_model("llama"), make_tokenizer())


@pytest.mark.parametrize(
    ("train", "options"),
    [
        (preflab.train_sft, {}),
        (preflab.train_reward, {"lora": True}),
        (preflab.train_dpo, {"peft_config": LoraConfig(r=2, use_dora=True)}),
        (preflab.train_ppo, {"reward": count_characters, "new_tokens": 4}),
        (preflab.train_grpo, {"reward": count_characters, "new_tokens": 4, "lora": True}),
    ],
)
def test_trained_weights_equal_those_from_directory(train, options, llama, loaded_llama, tmp_path):
    weights = []
    for name, model in {"stored": llama, "loaded": loaded_llama}.items():
        train(PAIRS, model, tmp_path / name, max_steps=2, **options)
        (weights_path,) = (tmp_path / name).glob("*.safetensors")
        weights.append(load_file(weights_path))
    torch.testing.assert_close(*weights)


def test_samples_equal_those_from_directory(llama, loaded_llama):
    expected, actual = (
        list_responses(preflab.sample_responses(PAIRS, {"policy": model}, new_tokens=6))
        for model in (llama, loaded_llama)
    )
    assert actual == expected


def test_modified_weights_do_not_reuse_saved_calls(loaded_llama, tmp_path):
    def sample_texts():
        result = preflab.sample_responses(PAIRS, loaded_llama, tmp_path / "samples.jsonl", new_tokens=6)
        return [response.text for response in list_responses(result)]

    original_texts = sample_texts()
    loaded_llama.model.lm_head.weight.data.neg_()
    assert sample_texts() != original_texts


def test_modified_weights_do_not_reuse_earlier_output(loaded_llama, tmp_path):
    preflab.train_sft(PAIRS, loaded_llama, tmp_path / "sft", **TRAINING_OPTIONS)
    loaded_llama.model.lm_head.weight.data.neg_()
    with pytest.raises(preflab.PreflabError, match="holds another model"):
        preflab.train_sft(PAIRS, loaded_llama, tmp_path / "sft", **TRAINING_OPTIONS)


def test_modified_weights_do_not_reuse_reference_logprobs(loaded_llama, tmp_path):
    first_loss = preflab.train_dpo(PAIRS, loaded_llama, tmp_path / "first", **TRAINING_OPTIONS).first_loss
    loaded_llama.model.lm_head.weight.data.neg_()
    result = preflab.train_dpo(PAIRS, loaded_llama, tmp_path / "second", **TRAINING_OPTIONS)
    assert result.first_loss == pytest.approx(first_loss)  # ln 2, as long as the reference equals the policy


def test_dpo_policy_is_scored_in_another_process(llama, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(llama)
    model.lm_head.weight.data.neg_()  # it now differs from the checkpoint that `name_or_path` names
    model.save_pretrained(tmp_path / "start")
    make_tokenizer().save_pretrained(tmp_path / "start")
    preflab.train_dpo(PAIRS, tmp_path / "start", tmp_path / "stored", lora=True, **TRAINING_OPTIONS)
    expected = preflab.score_responses(PAIRS, tmp_path / "stored", tmp_path / "expected.jsonl")

    preflab.train_dpo(PAIRS, model, tmp_path / "loaded", tokenizer=make_tokenizer(), lora=True, **TRAINING_OPTIONS)
    command = [sys.executable, "-m", "preflab", "score", expected.output, "--model", tmp_path / "loaded"]
    subprocess.run([*command, "-o", tmp_path / "actual.jsonl"], check=True, capture_output=True)

    actual_rewards = [
        response.reward for record in preflab.open_dataset(tmp_path / "actual.jsonl") for response in record.responses
    ]
    assert actual_rewards == pytest.approx([response.reward for response in list_responses(expected)], abs=1e-5)


def test_snapshot_of_adapter_can_be_merged(loaded_llama, tmp_path):
    preflab.train_dpo(PAIRS, loaded_llama, tmp_path / "dpo", lora=True, snapshots=1, **TRAINING_OPTIONS)
    result = preflab.merge_adapter(tmp_path / "dpo" / "steps" / "1", tmp_path / "merged")
    assert result.parameters == loaded_llama.model.num_parameters()
