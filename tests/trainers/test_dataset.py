"""Which records are trained on, held out or skipped."""

import tracemalloc

import pytest

import preflab
from preflab import Message, PreflabError, Record, Response
from tests.files import write_jsonl
from tests.trainers.helpers import compute_rewards, create_pair, create_pairs

HELD_OUT = [create_pair(f"{index} The grass", " good", " is bad", split="validation") for index in range(5)]


@pytest.fixture(scope="module")
def held_out_run(llama, tmp_path_factory):
    """A reward model's result, and the margins that `score` gives for its held-out pairs."""
    leaked = create_pair("0 The grass", " yes", " no")
    data = [*create_pairs(4), *HELD_OUT, leaked, create_pair("secret", split="test")]
    result = preflab.train_reward(data, llama, tmp_path_factory.mktemp("held_out") / "model", epochs=2, eval_steps=1)
    rewards = compute_rewards(HELD_OUT, result.output)
    return result, [chosen - rejected for chosen, rejected in zip(rewards[::2], rewards[1::2], strict=True)]


def test_held_out_prompts_are_excluded_from_training(held_out_run):
    result, _ = held_out_run
    assert (result.prompts, result.held_out_prompts, result.left_out) == (4, 5, {"prompts: also held out": 1})


def test_held_out_margins_equal_those_of_the_saved_model(held_out_run):
    result, margins = held_out_run
    assert result.margins == pytest.approx(margins, abs=1e-5)


def test_held_out_accuracy_is_the_fraction_of_positive_margins(held_out_run):
    result, margins = held_out_run
    assert result.held_out["accuracy"].value == pytest.approx(sum(margin > 0 for margin in margins) / 5)


def test_longer_wins_is_zero_if_the_shorter_response_is_always_chosen(held_out_run):
    result, _ = held_out_run
    assert result.held_out["longer_wins"].value == 0


def test_eval_steps_adds_held_out_metrics_to_the_history(held_out_run):
    result, _ = held_out_run
    assert "held_out_loss" in result.history[0]


def test_held_out_plain_prompt_excludes_the_same_prompt_as_a_chat(llama):
    chat = Record(messages=[Message("user", "The sky")], demonstration=Response("good"))
    assert preflab.train_sft([chat, create_pair("yes")], llama, eval_data=[create_pair()], dry_run=True).prompts == 1


def test_missing_test_split_is_refused(llama):
    with pytest.raises(PreflabError, match="no usable test split"):
        preflab.train_reward([create_pair()], llama, eval_split="test", dry_run=True)


def test_unusable_pairs_are_counted_by_reason(llama):
    data = [
        create_pair(),
        create_pair("The sky" + " and" * 20),
        create_pair("The grass", " is" * 20 + " good", " is" * 20 + " bad"),
        create_pair("yes", " good", " good"),
    ]
    plan = preflab.train_dpo(data, llama, max_length=12, epochs=1, dry_run=True)
    assert (plan.prompts, plan.steps) == (1, 1)
    assert plan.left_out == {
        "votes: the prompt alone fills max_length": 1,
        "votes: responses identical once cut at max_length": 1,
        "votes: identical responses": 1,
    }


def test_dry_run_shows_the_loss_mask(llama, tmp_path, run_cli):
    chat = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)]
    path = write_jsonl(tmp_path / "chat.jsonl", [{"messages": chat}])
    output = run_cli("train", "sft", path, "--model", llama, "--dry-run").out
    assert "Assistant:⟦ b</s>⟧User: c" in output
    assert "Assistant:⟦ d</s>⟧" in output


def test_dry_run_writes_nothing(llama, tmp_path):
    preflab.train_sft([create_pair()], llama, tmp_path / "out", dry_run=True)
    assert not list(tmp_path.glob("out*"))


def test_model_trained_on_chats_renders_plain_prompts_as_chats(llama, tmp_path):
    chat = Record(messages=[Message("user", "Hi")], demonstration=Response("yes"))
    preflab.train_sft([chat], llama, tmp_path / "sft")
    plan = preflab.train_dpo([create_pair()], tmp_path / "sft", dry_run=True)
    assert plan.example[0][0].text == "User: The sky\n\nAssistant:"


def test_examples_are_not_held_in_memory(llama, tmp_path):
    def measure_peak_bytes(record_count):
        records = [Record(prompt=f"{index}", demonstration=Response("~" * 1000)) for index in range(record_count)]
        preflab.import_data(records, tmp_path / "data.parquet")
        tracemalloc.start()
        preflab.train_sft(tmp_path / "data.parquet", llama, dry_run=True)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(1)  # completes the imports
    assert measure_peak_bytes(3200) - measure_peak_bytes(2100) < 1100 * 500  # an example's tokens take 5,000 bytes
