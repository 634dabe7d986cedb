"""Training a reward model, and scoring with it."""

import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import preflab
from preflab import Message, PreflabError, Record, Response
from tests.trainers.helpers import compute_rewards, create_pair, create_pairs, create_rankings, run_in_processes

HELD_OUT = [create_pair(prompt, split="validation") for prompt in ("yes", "no")]
LOG_ODDS_CASES = [([0.8], math.log(4)), ([1, 1, 1, 1, 0], math.log(4)), ([1, 0.5], math.log(3))]


@pytest.fixture(scope="module", params=LOG_ODDS_CASES)
def converged_model(request, llama, tmp_path_factory):
    probabilities, log_odds = request.param
    data = [create_pair("The sky", " good", " bad", *probabilities)]
    result = preflab.train_reward(data, llama, tmp_path_factory.mktemp("converged") / "model", epochs=150, lr=1e-3)
    return SimpleNamespace(rewards=compute_rewards(data, result.output), log_odds=log_odds)


@pytest.fixture(scope="module", params=["plain", "chat"])
def ranking_model(request, llama, tmp_path_factory):
    data = create_rankings(4)
    if request.param == "chat":
        for record in data:
            record.messages = [Message("user", record.prompt)]
            record.prompt = None
    path = preflab.train_reward(data, llama, tmp_path_factory.mktemp("ranking") / "model", lr=1e-2, epochs=3).output
    rewards = compute_rewards(data, path)
    assert max(rewards) - min(rewards) > 0.1  # otherwise the comparisons would pass trivially
    return SimpleNamespace(data=data, path=path, rewards=rewards)


@pytest.fixture(scope="module")
def lora_result(llama, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lora") / "model"
    return preflab.train_reward([*create_pairs(4), *HELD_OUT], llama, directory, lora=True, lr=1e-2, epochs=3)


def test_margin_converges_to_the_log_odds_of_the_labels(converged_model):
    reward_a, reward_b = converged_model.rewards
    assert reward_a - reward_b == pytest.approx(converged_model.log_odds, abs=0.01)


def test_rewards_are_centered_on_the_responses(converged_model):
    assert sum(converged_model.rewards) == pytest.approx(0, abs=1e-4)


def test_rewards_are_centered_on_the_demonstrations_if_there_are_any(llama, tmp_path):
    data = [*create_pairs(4), Record(prompt="The grass", demonstration=Response(" is green"))]
    preflab.train_reward(data, llama, tmp_path / "model", lr=1e-2, epochs=3)
    demonstration_reward, _ = compute_rewards([create_pair("The grass", " is green")], tmp_path / "model")
    assert demonstration_reward == pytest.approx(0, abs=1e-4)


def test_reward_does_not_depend_on_the_batch(ranking_model):
    unbatched_rewards = compute_rewards(ranking_model.data, ranking_model.path, token_budget=1)
    assert unbatched_rewards == pytest.approx(ranking_model.rewards, abs=1e-4)


def test_reward_equals_the_transformers_output_plus_reward_shift(ranking_model):
    model = AutoModelForSequenceClassification.from_pretrained(ranking_model.path)
    tokenizer = AutoTokenizer.from_pretrained(ranking_model.path)

    def format_text(record, response):
        if not record.messages:
            return record.prompt + response.text + "</s>"
        chat = [message.to_chat_dict() for message in record.messages + response.to_messages()]
        return tokenizer.apply_chat_template(chat, tokenize=False)

    texts = [format_text(record, response) for record in ranking_model.data for response in record.responses]
    logits = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 0]
    assert (logits + model.config.reward_shift).tolist() == pytest.approx(ranking_model.rewards, abs=1e-4)


def test_lora_model_gives_its_held_out_margins_in_a_new_process(lora_result, tmp_path):
    preflab.import_data(HELD_OUT, tmp_path / "data.jsonl")
    run_in_processes(1, "score", tmp_path / "data.jsonl", model=lora_result.output, output=tmp_path / "scored.jsonl")
    responses = [record.responses for record in preflab.read_records(tmp_path / "scored.jsonl")]
    margins = [chosen.reward - rejected.reward for chosen, rejected in responses]
    assert margins == pytest.approx(lora_result.margins, abs=1e-4)


def test_merged_lora_model_gives_the_same_rewards(lora_result, tmp_path):
    preflab.merge_adapter(lora_result.output, tmp_path / "merged")
    expected = compute_rewards(HELD_OUT, lora_result.output)
    assert compute_rewards(HELD_OUT, tmp_path / "merged") == pytest.approx(expected, abs=1e-4)


def test_lora_model_gives_the_same_margin_in_peft(lora_result, llama):
    base_model = AutoModelForSequenceClassification.from_pretrained(llama, num_labels=1)
    model = PeftModel.from_pretrained(base_model, lora_result.output)
    tokenizer = AutoTokenizer.from_pretrained(lora_result.output)
    chosen_reward = model(**tokenizer("yes good</s>", return_tensors="pt")).logits.item()
    rejected_reward = model(**tokenizer("yes bad</s>", return_tensors="pt")).logits.item()
    assert chosen_reward - rejected_reward == pytest.approx(lora_result.margins[0], abs=1e-4)


def test_lora_model_without_its_head_is_refused(lora_result, tmp_path):
    directory = Path(shutil.copytree(lora_result.output, tmp_path / "model"))
    path = directory / "adapter_model.safetensors"
    save_file({name: weight.clone() for name, weight in load_file(path).items() if "score" not in name}, path)
    with pytest.raises(PreflabError, match=r"lacks .*score"):
        compute_rewards(HELD_OUT, directory)


def test_policy_is_refused_as_a_reward_model(llama, tmp_path):
    with pytest.raises(PreflabError, match="no reward head"):
        preflab.score_responses(create_pairs(1), llama, tmp_path / "scored.parquet")
    assert not (tmp_path / "scored.parquet").exists()


def test_response_over_max_length_gets_no_reward(lora_result):
    result = preflab.score_responses([create_pair("yes", " good", " is" * 20)], lora_result.output, max_length=8)
    (record,) = result.dataset
    assert record.responses[1].reward is None
    assert (result.scored, result.unscored) == (1, {"responses: longer than 8 tokens": 1})
