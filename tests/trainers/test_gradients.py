"""One step's loss and gradient for SFT, the reward model and DPO, against TRL and against closed forms."""

import math

import numpy as np
import pytest
import torch
import trl
from datasets import Dataset
from scipy.special import expit
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from preflab import Judgment
from preflab.trainers.dpo import DpoTrainer
from preflab.trainers.reward_model import RewardTrainer
from preflab.trainers.settings import DpoSettings, RewardSettings, SftSettings
from preflab.trainers.sft import SftTrainer
from tests.tiny import assert_same_gradients, compute_response_logprob, flatten_gradients, make_model, make_tokenizer
from tests.trainers.helpers import create_pair, create_pairs, create_rankings, perturb_weights, run_one_step

PAIRS = create_pairs(4)
TRL_ROWS = [
    {"prompt": record.prompt, "chosen": record.responses[0].text, "rejected": record.responses[1].text}
    for record in PAIRS
]
TRL_OPTIONS = {"use_cpu": True, "bf16": False, "activation_checkpointing": False, "report_to": []}


def assert_step_equals_trl(trainer_class, settings, model_path, trl_trainer):
    metrics, model = run_one_step(trainer_class, settings, PAIRS, model_path, perturb_weights)
    perturb_weights(trl_trainer.model)
    batch = trl_trainer.data_collator(list(trl_trainer.train_dataset))
    expected_loss = trl_trainer.compute_loss(trl_trainer.model, batch)
    expected_loss.backward()
    assert metrics["loss"] == pytest.approx(expected_loss.item(), rel=1e-5)
    assert_same_gradients(flatten_gradients(model), flatten_gradients(trl_trainer.model))


@pytest.mark.parametrize("loss", ["sigmoid", "ipo"])
def test_dpo_step_equals_trl(llama, tmp_path, loss):
    policy = AutoModelForCausalLM.from_pretrained(llama)
    reference = AutoModelForCausalLM.from_pretrained(llama)
    config = trl.DPOConfig(tmp_path, beta=0.3, loss_type=[loss], **TRL_OPTIONS)
    trl_trainer = trl.DPOTrainer(policy, reference, config, train_dataset=Dataset.from_list(TRL_ROWS))
    assert_step_equals_trl(DpoTrainer, DpoSettings(beta=0.3, loss=loss), llama, trl_trainer)


def test_reward_step_equals_trl(llama, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(llama, num_labels=1)
    torch.nn.init.zeros_(model.score.weight)
    tokenizer = make_tokenizer()
    tokenizer.pad_token = "<s>"
    config = trl.RewardConfig(tmp_path, **TRL_OPTIONS)
    trl_trainer = trl.RewardTrainer(
        model, config, train_dataset=Dataset.from_list(TRL_ROWS), processing_class=tokenizer
    )
    assert_step_equals_trl(RewardTrainer, RewardSettings(), llama, trl_trainer)


def test_sft_step_equals_trl(llama, tmp_path):
    dataset = Dataset.from_list([{"prompt": row["prompt"], "completion": row["chosen"]} for row in TRL_ROWS])
    model = AutoModelForCausalLM.from_pretrained(llama)
    trl_trainer = trl.SFTTrainer(model, trl.SFTConfig(tmp_path, **TRL_OPTIONS), train_dataset=dataset)
    assert_step_equals_trl(SftTrainer, SftSettings(), llama, trl_trainer)


def test_loss_is_the_mean_of_per_prompt_means(llama):
    records = [*create_rankings(3), create_pair("The grass", " good", " bad", 0.5, 0.8, 0.0)]
    metrics, _ = run_one_step(DpoTrainer, DpoSettings(beta=1, label_smoothing=0.1), records, llama, perturb_weights)

    policy = make_model("llama")
    perturb_weights(policy)
    reference = make_model("llama")
    prompt_losses = []
    for record in records:
        rewards = [
            compute_response_logprob(policy, record.prompt, response.text)
            - compute_response_logprob(reference, record.prompt, response.text)
            for response in record.responses
        ]
        labels = np.array([0.1 + 0.8 * vote.p for vote in record.votes])
        predictions = expit([rewards[vote.a] - rewards[vote.b] for vote in record.votes])
        prompt_losses.append(np.mean(-labels * np.log(predictions) - (1 - labels) * np.log(1 - predictions)))
    assert metrics["loss"] == pytest.approx(np.mean(prompt_losses), rel=1e-4)


def test_sft_weight_adds_the_per_token_loss_of_the_chosen_response(llama):
    record = create_pair("The sky", " bad", " is blue", 0.0)
    metrics, _ = run_one_step(DpoTrainer, DpoSettings(sft_weight=0.5), [record], llama)
    per_token_loss = -compute_response_logprob(make_model("llama"), "The sky", " is blue") / 3
    assert metrics["loss"] == pytest.approx(math.log(2) + 0.5 * per_token_loss, rel=1e-5)


@pytest.mark.parametrize(
    ("trainer_class", "settings_class"),
    [(SftTrainer, SftSettings), (RewardTrainer, RewardSettings), (DpoTrainer, DpoSettings)],
)
@pytest.mark.parametrize("token_budget", [1, 20, 40])
def test_token_budget_does_not_change_the_step(llama, trainer_class, settings_class, token_budget):
    def run_step(budget):
        settings = settings_class(token_budget=budget)
        return run_one_step(trainer_class, settings, create_rankings(5), llama, perturb_weights)

    expected_metrics, expected_model = run_step(4096)
    metrics, model = run_step(token_budget)
    assert metrics == pytest.approx(expected_metrics, rel=1e-4, abs=1e-6)
    assert_same_gradients(flatten_gradients(model), flatten_gradients(expected_model))


def test_weighted_votes_equal_the_soft_label_of_their_weighted_mean(llama):
    weighted_record = create_pair()
    weighted_record.judgments = [Judgment(0, 1, 1.0, weight=1.5), Judgment(1, 0, 1.0, weight=0.5)]
    soft_record = create_pair("The sky", " good", " bad", 0.75)
    weighted_metrics, _ = run_one_step(DpoTrainer, DpoSettings(), [weighted_record], llama, perturb_weights)
    soft_metrics, _ = run_one_step(DpoTrainer, DpoSettings(), [soft_record], llama, perturb_weights)
    assert weighted_metrics["loss"] == pytest.approx(soft_metrics["loss"])
