"""The saved model, the result object, and resuming or reusing a run."""

import json
import pickle
from pathlib import Path

import msgspec
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import preflab
from preflab import Message, PreflabError, Record, Response
from tests.tiny import save_model
from tests.trainers.helpers import create_pair, create_pairs, create_rankings, inject_failure, load_weights, run_trainer


@pytest.fixture(scope="module")
def sft_directory(llama, tmp_path_factory):
    data = [Record(messages=[Message("user", "The sky")], demonstration=Response("is blue"))]
    directory = tmp_path_factory.mktemp("sft") / "model"
    preflab.train_sft(data, llama, directory, epochs=40, lr=5e-3, trackers="tensorboard")
    return directory


@pytest.fixture(scope="module")
def dpo_result(llama, tmp_path_factory):
    held_out = [create_pair(prompt) for prompt in ("yes", "no", "good")]
    directory = tmp_path_factory.mktemp("dpo") / "model"
    return preflab.train_dpo(create_pairs(2), llama, directory, eval_data=held_out, epochs=2, lr=1e-3)


@pytest.fixture(scope="module", params=["train", "dry run", "score"])
def result(request, dpo_result, llama):
    if request.param == "dry run":
        return preflab.train_dpo(create_pairs(2), llama, dry_run=True)
    return dpo_result if request.param == "train" else preflab.score_responses(create_pairs(2), dpo_result.output)


def test_saved_model_answers_a_chat_in_plain_transformers(sft_directory):
    model = AutoModelForCausalLM.from_pretrained(sft_directory)
    tokenizer = AutoTokenizer.from_pretrained(sft_directory)
    chat = [{"role": "user", "content": "The sky"}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    assert tokenizer.decode(model.generate(**inputs, max_new_tokens=20)[0]).endswith("Assistant: is blue</s>")


def test_model_card_describes_the_run(sft_directory):
    card = (sft_directory / "README.md").read_text()
    assert json.loads((sft_directory / "preflab.json").read_text())["data"] in card
    assert "| `epochs` | `40` |" in card
    assert f"torch {torch.__version__}" in card


def test_tracker_logs_are_saved_with_the_model(sft_directory):
    assert list((sft_directory / "logs").rglob("events.out.tfevents*"))


def test_unused_sampling_settings_do_not_prevent_saving(tmp_path):
    base = save_model(tmp_path / "base", "llama")
    (base / "generation_config.json").write_text('{"temperature": 0.9, "top_p": 0.6}')
    assert preflab.train_sft(create_pairs(1), base, tmp_path / "out", epochs=1).steps == 1


def test_equal_run_returns_the_stored_result(llama, tmp_path):
    data = [*create_pairs(2), create_pair("yes", split="validation"), create_pair("no", split="validation")]
    expected = preflab.train_sft(data, llama, tmp_path / "model")
    assert preflab.train_sft(data, llama, tmp_path / "model") == expected


def test_replacing_another_model_requires_overwrite(llama, sft_directory):
    with pytest.raises(PreflabError, match="--overwrite"):
        preflab.train_sft(create_pairs(3), llama, sft_directory)


def test_starting_model_is_never_overwritten(sft_directory):
    with pytest.raises(PreflabError, match="would overwrite the input"):
        preflab.train_sft(create_pairs(3), sft_directory, sft_directory, overwrite=True)


def test_directory_with_other_files_is_never_overwritten(llama, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(PreflabError, match="not a model that preflab wrote"):
        preflab.train_sft(create_pairs(3), llama, tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("exception_class", "checkpoint_minutes", "repeated_step_count"),
    [
        (KeyboardInterrupt, 10, 1),
        (MemoryError, 0, 2),  # a timed checkpoint is saved only after the next step's loss is known to be finite
    ],
)
@pytest.mark.parametrize(("method", "lora"), [("sft", False), ("reward", True), ("dpo", False), ("dpo", True)])
def test_run_resumed_in_epoch_two_equals_an_uninterrupted_run(
    llama, tmp_path, method, lora, exception_class, checkpoint_minutes, repeated_step_count
):
    def train_model(name):
        options = {"epochs": 3, "batch_size": 2, "lr": 1e-3, "lora": lora, "checkpoint_minutes": checkpoint_minutes}
        return run_trainer(method, create_rankings(5), llama, tmp_path / name, **options)

    expected = train_model("uninterrupted")
    with inject_failure(exception_class, call_number=5) as objectives:
        with pytest.raises(exception_class):
            train_model("resumed")
        assert not (tmp_path / "resumed").exists()
        assert train_model("resumed").history == expected.history
    assert len(objectives) == 9 + repeated_step_count
    assert torch.equal(load_weights(tmp_path / "resumed"), load_weights(tmp_path / "uninterrupted"))


def test_result_survives_pickling(result):
    assert pickle.loads(pickle.dumps(result)) == result


def test_result_is_restored_from_its_json(result):
    assert msgspec.convert(result.to_dict(), type(result)) == result


def test_result_has_a_short_repr(result):
    assert len(repr(result)) < 300


def test_result_shows_its_summary_in_a_notebook(result):
    assert "2 prompts" in result._repr_html_()


def test_training_report_compares_accuracy_with_the_length_baseline(dpo_result):
    assert "The longer reply wins" in dpo_result._repr_html_()


def test_training_result_converts_its_history_to_a_dataframe(dpo_result):
    assert dpo_result.to_pandas()["step"].tolist() == [1, 2]


def test_held_out_estimate_can_be_indexed_by_its_json_keys(dpo_result):
    estimate = dpo_result.held_out["loss"]
    assert (estimate["value"], estimate["low"], estimate["high"]) == (estimate.value, estimate.low, estimate.high)


def test_score_without_an_output_writes_no_file(dpo_result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = preflab.score_responses(create_pairs(2), dpo_result.output)
    assert (result.output, len(result.dataset)) == (None, 2)
    assert not list(Path().iterdir())
