"""PPO and GRPO."""

import json
import math
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import expit
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import preflab
from preflab import PreflabError, Record, Response
from preflab.trainers.grpo import compute_group_advantages
from preflab.trainers.online import compute_clipped_policy_loss, update_kl_coefficient
from preflab.trainers.optimizer import TrainingOptimizer
from preflab.trainers.ppo import compute_clipped_value_loss, compute_gae
from tests.files import write_jsonl
from tests.tiny import compute_reference_logprob, compute_response_logprob, make_tokenizer, save_model
from tests.trainers.helpers import (
    create_pair,
    create_pairs,
    create_prompts,
    get_metric,
    inject_failure,
    load_weights,
    record_objectives,
    run_trainer,
)

SINGLE_PROMPT = [Record(prompt="The sky")]
PROMPTS = create_prompts(5)
SHORT_RUN = {"new_tokens": 5, "batch_size": 2, "samples": 3, "lr": 1e-3}
PRETRAINING_TEXT = "The grass is green and the sky is blue"
for_both_methods = pytest.mark.parametrize("method", ["ppo", "grpo"])


def score_length(text, record):
    return len(text)


def test_gae_equals_a_worked_example():
    # The TD errors are 0 + 0.9 * 0.2 - 0.5 = -0.32, then 0 + 0.9 * 0.4 - 0.2 = 0.16, then 1 - 0.4 = 0.6.
    advantages = compute_gae(np.array([0, 0, 1.0]), np.array([0.5, 0.2, 0.4]), gamma=0.9, gae_lambda=0.5)
    assert advantages == pytest.approx([-0.32 + 0.45 * 0.43, 0.16 + 0.45 * 0.6, 0.6])


def test_gae_with_lambda_one_is_the_return_minus_the_value():
    rewards, values = np.random.default_rng(0).normal(size=(2, 50))
    returns = rewards[::-1].cumsum()[::-1]
    assert compute_gae(rewards, values, gamma=1, gae_lambda=1) == pytest.approx(returns - values)


def test_group_advantage_is_the_total_reward_minus_the_group_mean():
    token_rewards = [np.array([-0.5, 3.5]), np.array([1.0])]  # totals of 3 and 1
    assert compute_group_advantages(token_rewards).tolist() == [1, 1, -1]


def test_clipped_policy_loss_equals_a_worked_example():
    ratios = torch.tensor([1.5, 1.5, 0.5, 0.5])
    advantages = torch.tensor([1.0, -1, 1, -1])
    assert compute_clipped_policy_loss(ratios, advantages, clip=0.2).tolist() == pytest.approx([-1.2, 1.5, -0.5, 0.8])


def test_clipped_value_loss_equals_a_worked_example():
    values = torch.tensor([0.9, -1])
    losses = compute_clipped_value_loss(values, old_values=torch.zeros(2), returns=torch.ones(2), clip=0.2)
    assert losses.tolist() == pytest.approx([0.8**2 / 2, 2])


@pytest.mark.parametrize(("kl", "expected_beta"), [(0, 0.98), (11, 1.01), (99, 1.02)])
def test_kl_coefficient_changes_by_at_most_two_percent(kl, expected_beta):
    assert update_kl_coefficient(beta=1, kl=kl, target_kl=10) == pytest.approx(expected_beta)


def test_beta_decreases_while_the_kl_is_below_the_target(llama, tmp_path):
    result = preflab.train_grpo(PROMPTS, llama, tmp_path / "out", reward=score_length, target_kl=50, **SHORT_RUN)
    assert get_metric(result.history, "beta") == pytest.approx([0.05, 0.05 * 0.98, 0.05 * 0.98**2])


@for_both_methods
@pytest.mark.parametrize("beta", [1, 0.5])
def test_policy_converges_to_the_closed_form_optimum(uniform_policy, tmp_path, method, beta):
    """The optimum is proportional to reference * exp(reward / beta), so P(good) = sigmoid(1 / beta)."""
    options = {"beta": beta, "epochs": 100, "samples": 48, "new_tokens": 2, "lr": 2e-4, "schedule": "linear"}
    options["reward"] = lambda text, _: float(text == " good")
    run_trainer(method, SINGLE_PROMPT, uniform_policy, tmp_path / "out", **options)
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    log_odds = compute_response_logprob(model, "The sky", " good") - compute_response_logprob(model, "The sky", " bad")
    assert expit(log_odds) == pytest.approx(expit(1 / beta), abs=0.02)


def test_grpo_raises_held_out_accuracy_on_a_verifiable_task(llama, tmp_path):
    """The answer is the question's last digit. The SFT model has learned only that an answer is a digit."""
    rng = np.random.default_rng(0)
    questions = ["".join(digits) + "=" for digits in rng.choice(list("123"), (400, 6))]
    demonstrations = [
        Record(prompt=question, demonstration=Response(str(rng.integers(1, 4)))) for question in questions[100:]
    ]
    preflab.train_sft(demonstrations, llama, tmp_path / "sft", epochs=3, lr=3e-3)
    data = [
        Record(prompt=question, answers=[question[-2]], split="validation" if index < 100 else None)
        for index, question in enumerate(questions)
    ]
    options = {"reward": "number", "new_tokens": 3, "epochs": 10, "lr": 1e-3}
    result = preflab.train_grpo(data, tmp_path / "sft", tmp_path / "out", **options)
    assert result.held_out["reward_before"].high < 0.6
    assert result.held_out["reward"].low > 0.8


@pytest.fixture(scope="module", params=["ppo-llama", "ppo-opt", "grpo-llama", "grpo-opt"])
def history_with_sampling_config(request, tmp_path_factory):
    """The history of a run at temperature 0.7, on a model whose configs set dropout, top_k and another temperature."""
    method, architecture = request.param.split("-")
    dropout_name = {"llama": "attention_dropout", "opt": "dropout"}[architecture]
    directory = tmp_path_factory.mktemp("sampling_config")
    base = save_model(directory / "base", architecture, **{dropout_name: 0.5})
    (base / "generation_config.json").write_text('{"do_sample": true, "top_k": 2, "temperature": 0.1}')
    options = SHORT_RUN | {"reward": score_length, "temperature": 0.7, "passes": 2}
    return run_trainer(method, PROMPTS, base, directory / "out", **options).history


def test_first_ratio_of_every_step_is_one(history_with_sampling_config):
    assert get_metric(history_with_sampling_config, "first_ratio") == pytest.approx([1] * 3, abs=1e-5)


def test_kl_is_measured_from_the_starting_model(history_with_sampling_config):
    assert history_with_sampling_config[0]["kl"] == pytest.approx(0, abs=1e-4)
    assert abs(history_with_sampling_config[-1]["kl"]) > 1e-2


def test_history_has_the_rollout_metrics(history_with_sampling_config):
    assert {"reward", "entropy", "length", "end_rate", "clip_fraction"} < set(history_with_sampling_config[0])


@pytest.fixture(scope="module")
def rollout_example(llama, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rollouts") / "model"
    with record_objectives() as objectives:
        preflab.train_grpo(SINGLE_PROMPT, llama, directory, reward=score_length, new_tokens=12, samples=16)
    (example,) = objectives[0].examples
    return example


def test_training_uses_the_sampled_ids_without_retokenizing(rollout_example):
    tokenizer = make_tokenizer()
    response_ids = [sequence.ids[sequence.loss_mask].tolist() for sequence in rollout_example.sequences]
    assert any(tokenizer(tokenizer.decode(ids)).input_ids != ids for ids in response_ids)


def test_old_logprobs_equal_those_of_a_transformers_forward_pass(rollout_example, llama):
    model = AutoModelForCausalLM.from_pretrained(llama)
    sequences = rollout_example.sequences
    expected = sum(compute_reference_logprob(model, sequence.ids, sequence.loss_mask).item() for sequence in sequences)
    assert rollout_example.experience["old_logprobs"].sum() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("fixed_length", "expected_score"), [(False, -1), (True, 15)])
def test_truncated_response_gets_low_score_unless_fixed_length(llama, tmp_path, fixed_length, expected_score):
    demonstrations = [
        Record(prompt="The sky", demonstration=Response(text)) for text in (" good", " is blue and green")
    ]
    preflab.train_sft(demonstrations, llama, tmp_path / "sft", epochs=60, lr=3e-3)
    options = {"reward": lambda text, _: 3.0 + len(text), "new_tokens": 3, "fixed_length": fixed_length, "samples": 16}
    with record_objectives() as objectives:
        preflab.train_grpo(SINGLE_PROMPT, tmp_path / "sft", tmp_path / "out", **options)

    (example,) = objectives[-1].examples
    tokenizer = make_tokenizer()
    texts = [tokenizer.decode(sequence.ids[sequence.loss_mask]) for sequence in example.sequences]
    advantages = dict(zip(texts, example.experience["advantages"][example.lengths.cumsum() - 1], strict=True))
    good_score = 3.0 + len(" good")
    assert advantages[" is blue and"] - advantages[" good</s>"] == pytest.approx(expected_score - good_score, abs=1e-3)


@pytest.fixture(scope="module", params=["full", "lora"])
def critic_run(request, llama, tmp_path_factory):
    lora = request.param == "lora"
    directory = tmp_path_factory.mktemp("critic")
    reward_path = preflab.train_reward(create_pairs(4), llama, directory / "rm", lr=1e-2, epochs=3, lora=lora).output
    with record_objectives() as objectives:
        result = preflab.train_ppo(SINGLE_PROMPT, llama, directory / "out", reward=reward_path, new_tokens=4, lora=lora)
    if lora:
        reward_path = preflab.merge_adapter(reward_path, directory / "merged").output
    (example,) = objectives[-1].examples
    return SimpleNamespace(result=result, example=example, reward_path=reward_path)


def test_critic_is_initialized_from_the_reward_model(critic_run):
    model = AutoModelForSequenceClassification.from_pretrained(critic_run.reward_path)
    (sequence,) = critic_run.example.sequences
    hidden_states = model.model(torch.tensor(sequence.ids[None]).long()).last_hidden_state[0, :-1]
    expected_values = model.score(hidden_states)[sequence.loss_mask[1:], 0] + model.config.reward_shift
    assert critic_run.example.experience["old_values"] == pytest.approx(expected_values.tolist(), abs=1e-4)
    assert not critic_run.result.noted


def test_ppo_advantages_are_whitened(critic_run):
    advantages = critic_run.example.experience["advantages"]
    assert (advantages.mean(), advantages.std()) == pytest.approx((0, 1), abs=1e-4)


def test_ppo_learns_from_a_reward_model_with_another_tokenizer(uniform_policy, tmp_path):
    base = save_model(tmp_path / "base", "gpt2", vocab_size=321)
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens([" goo"])
    tokenizer.save_pretrained(base)
    preflab.train_reward([create_pair()], base, tmp_path / "reward", lr=1e-2, epochs=20)
    options = {"reward": tmp_path / "reward", "new_tokens": 2, "samples": 16, "epochs": 10, "lr": 1e-3}
    assert preflab.train_ppo(SINGLE_PROMPT, uniform_policy, tmp_path / "out", **options).noted
    policy = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert compute_response_logprob(policy, "The sky", " good") > math.log(0.9)


@pytest.fixture(scope="module")
def ptx_losses(llama, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ptx")
    text_path = write_jsonl(directory / "text.jsonl", [{"text": PRETRAINING_TEXT}])
    options = SHORT_RUN | {"reward": score_length, "pretraining": text_path, "epochs": 4, "passes": 1}
    return get_metric(preflab.train_ppo(PROMPTS, llama, directory / "out", **options).history, "ptx_loss")


def test_ptx_loss_is_the_per_token_loss_on_the_pretraining_text(ptx_losses, llama):
    ids = make_tokenizer()(f"{PRETRAINING_TEXT}</s>").input_ids
    logprob = compute_reference_logprob(AutoModelForCausalLM.from_pretrained(llama), ids, [True] * len(ids)).item()
    assert ptx_losses[0] == pytest.approx(-logprob / (len(ids) - 1), rel=1e-4)


def test_ptx_loss_is_minimized(ptx_losses):
    assert ptx_losses[-1] < ptx_losses[0] - 1


@pytest.mark.parametrize(("method", "lora"), [("ppo", False), ("ppo", True), ("grpo", True)])
def test_run_resumed_after_sigint_within_a_step_equals_an_uninterrupted_run(llama, tmp_path, monkeypatch, method, lora):
    options = SHORT_RUN | {"reward": "regex:e", "passes": 2, "minibatches": 2, "target_kl": 1, "snapshots": 2}
    expected = run_trainer(method, PROMPTS, llama, tmp_path / "uninterrupted", lora=lora, **options)
    compute_gradients = TrainingOptimizer.compute_gradients
    updates = []

    def interrupt_sixth_update(optimizer, objectives):
        updates.append(objectives)
        if len(updates) == 6:
            signal.raise_signal(signal.SIGINT)
        return compute_gradients(optimizer, objectives)

    monkeypatch.setattr(TrainingOptimizer, "compute_gradients", interrupt_sixth_update)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with SIGINT ignored
    with pytest.raises(KeyboardInterrupt):
        run_trainer(method, PROMPTS, llama, tmp_path / "resumed", lora=lora, **options)
    assert run_trainer(method, PROMPTS, llama, tmp_path / "resumed", lora=lora, **options).history == expected.history
    assert len(updates) == 4 + 4 + 2  # no update is repeated
    for subdirectory in ("", "steps/1", "steps/2"):
        expected_weights = load_weights(tmp_path / "uninterrupted" / subdirectory)
        assert torch.equal(load_weights(tmp_path / "resumed" / subdirectory), expected_weights)


def test_run_with_an_unversioned_reward_function_is_not_resumed(llama, tmp_path):
    with inject_failure(KeyboardInterrupt, call_number=3), pytest.raises(KeyboardInterrupt):
        preflab.train_grpo(PROMPTS, llama, tmp_path / "out", reward=score_length, **SHORT_RUN)
    with record_objectives() as objectives:
        result = preflab.train_grpo(PROMPTS, llama, tmp_path / "out", reward=score_length, **SHORT_RUN)
    assert len(objectives) == result.steps == 3


@for_both_methods
def test_non_finite_loss_saves_the_last_good_model(llama, tmp_path, monkeypatch, method):
    monkeypatch.setattr(TrainingOptimizer, "get_lr_factor", lambda _, step_number: 1e41 if step_number == 3 else 1)
    options = SHORT_RUN | {"reward": score_length, "epochs": 2, "checkpoint_minutes": 0, "passes": 1}
    with pytest.raises(PreflabError, match=r"not finite at step 4.*after step 2, is the model .*last-good"):
        run_trainer(method, PROMPTS, llama, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "out.partial/last-good")
    assert math.isfinite(compute_response_logprob(model, "The", " sky"))


@for_both_methods
@pytest.mark.parametrize("options", [{}, {"lora": True, "activation_checkpointing": True}])
def test_first_ratio_is_near_one_in_bfloat16(llama, tmp_path, method, options):
    options = SHORT_RUN | options | {"reward": score_length, "precision": "bfloat16"}
    result = run_trainer(method, PROMPTS, llama, tmp_path / "out", **options)
    assert result.history[-1]["first_ratio"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("exact", "5 prompts: no gold answer"),
        ("regex:(", "not a regular expression"),
        ("numbr", "Did you mean 'number'"),
        ("regexp:a", "names no reward"),
        ("missing.py:score", "There is no file at missing.py"),
        (lambda text, record: math.nan, "must return a finite number"),
        (lambda text: 1, r"\(response, record\) raised TypeError"),
        (lambda text, record: None, "could score none"),
    ],
)
def test_invalid_reward_error_names_the_cause(llama, tmp_path, reward, message):
    with pytest.raises(PreflabError, match=message):
        preflab.train_grpo(PROMPTS, llama, tmp_path / "out", reward=reward, **SHORT_RUN)


def test_command_line_trains_on_the_published_gsm8k_file(real_data_directory, llama, tmp_path, run_cli):
    options = ["--model", llama, "--reward", "number", "--new-tokens", 4, "--max-steps", 1, "--batch-size", 2]
    result = run_cli(
        "train", "grpo", real_data_directory / "gsm8k/test.jsonl.gz", *options, "-o", tmp_path / "out", "--json"
    )
    assert (result["prompts"], result["left_out"]) == (1319, {})
    assert json.loads((tmp_path / "out/preflab.json").read_text())["settings"]["reward"] == "number"
