"""The base class of PPO and GRPO, which sample responses, score them, and minimise the clipped policy loss.

The KL penalty is part of the reward, and nothing is divided by a group's standard deviation or a response's length.
Both methods therefore have DPO's optimum: policy is proportional to reference * exp(reward / beta).
The old log-probabilities come from the sampler, which saves a forward pass.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
lazy from peft import LoraConfig

from preflab.errors import PreflabError
from preflab.files import hash_files, list_files
from preflab.formats.reading import read_records
from preflab.models.device import DeviceConfig
from preflab.models.generation.calls import SamplingParams
from preflab.models.generation.sampler import Sampler
from preflab.models.loading.source import ModelSource
from preflab.models.loading.weights import copy_frozen_model
from preflab.models.rendering import RenderError, TokenSequence
from preflab.models.scoring.scorer import Reduction, Scorer
from preflab.records.record import Record
from preflab.rewards.parsing import parse_reward
from preflab.stats.intervals import compute_mean_ci
from preflab.trainers.base import (
    Evaluation,
    Metrics,
    Objective,
    Step,
    Trainer,
    UnreducedMetrics,
    WeightedValues,
    copy_columns,
)
from preflab.trainers.example_builder import ExampleBuilder
from preflab.trainers.examples import EXPERIENCE_DTYPE, Example
from preflab.trainers.rollouts import Rollout, RolloutGenerator, RolloutGroup, compute_rollout_metrics
from preflab.trainers.settings import OnlineSettings
from preflab.trainers.sft import compute_language_model_loss
from preflab.trainers.store import ExampleStore

_MAX_EVALUATION_PROMPT_COUNT = 512


class OnlineTrainer[SettingsT: OnlineSettings](Trainer[SettingsT]):
    """A subclass defines the advantages. The reference model is the policy before training."""

    initial_metric_name = "reward"
    adam_epsilon = 1e-5

    def __init__(self, settings: SettingsT, builder: ExampleBuilder, peft_config: LoraConfig | None = None) -> None:
        super().__init__(settings, builder, peft_config)
        if settings.new_tokens >= builder.max_length:
            raise PreflabError(
                f"--new-tokens ({settings.new_tokens}) must be less than the maximum length ({builder.max_length}), "
                "which includes the prompt. Lower --new-tokens, or raise --max-length."
            )
        self.reward = parse_reward(settings.reward, settings)
        self.reward_source = self.reward.find_model_source()
        self.token_reduction = Reduction(per_token=True, temperature=settings.temperature)
        self._provenance = self.reward.compute_provenance()
        self._pretraining_examples = self._load_pretraining_examples()

    def build_example(self, record: Record) -> Example | None:
        try:
            prompt_ids = self._render_prompt(record)
        except RenderError as error:
            self.builder.skipped_counts[f"prompts: {error}"] += 1
            return None
        return Example([TokenSequence.from_parts(prompt_ids, [])], record=record.replace_responses([]))

    def get_fingerprint_values(self) -> dict[str, Any]:
        pretraining = [hash_files(list_files(path)) if path.exists() else path for path in self.settings.pretraining]
        values = {"reward": self.reward.compute_fingerprint(), "pretraining": pretraining}
        return super().get_fingerprint_values() | values

    def get_manifest_settings(self) -> dict[str, Any]:
        return super().get_manifest_settings() | {"reward": self.reward.format_resolved()}

    def get_provenance(self) -> set[str]:
        return self._provenance

    def load_models(self, source: ModelSource, device_config: DeviceConfig) -> None:
        settings = self.settings
        score_records = self.reward.create_scorer()
        model = self.load_trainable_model(source, "policy", device_config).to(device_config.device)
        reference = Scorer(copy_frozen_model(model), "policy", device_config, settings.token_budget)
        self.trainable_models = [Scorer(model, "policy", device_config, settings.token_budget)]
        self.rollout_generator = RolloutGenerator(
            sampler=Sampler.create(self.scorer, self.builder.renderer, None),
            sampling_params=SamplingParams(settings.new_tokens, settings.temperature),
            renderer=self.builder.renderer,
            reference=reference,
            score_records=score_records,
        )

    def estimate_token_count(self, example: Example) -> int:
        response_token_count = self.settings.samples * self.settings.new_tokens
        return self.settings.passes * (super().estimate_token_count(example) + response_token_count)

    def configure_scorers(self, token_count: float) -> None:
        super().configure_scorers(token_count)
        reference = self.rollout_generator.reference
        reference.token_budget = self.scorer.token_budget
        reference.group_budget = self.scorer.group_budget
        if self.scorer.is_compiled:
            reference.compile_layers()

    def create_step(self, examples: Sequence[Example], history: Sequence[Metrics]) -> Step:
        settings = self.settings
        rng = np.random.default_rng([settings.seed, len(history)])
        beta = settings.beta
        if settings.target_kl and history:
            beta = update_kl_coefficient(history[-1]["beta"], history[-1]["kl"], settings.target_kl)

        groups = self.rollout_generator.generate_groups(examples, settings.samples, rng)
        rollouts = [*group for group in groups]
        scores = iter(self._penalize_invalid_rollouts(rollouts))
        token_rewards = [[compute_token_rewards(rollout, next(scores), beta) for rollout in group] for group in groups]
        rollout_examples = [_create_rollout_example(group) for group in groups]
        self.assign_advantages(rollout_examples, token_rewards)

        updates = []
        for _ in range(settings.passes):
            order = rng.permutation(len(groups))
            for indices in np.array_split(order, min(settings.minibatches, len(groups))):
                minibatch = [rollout_examples[index] for index in indices]
                updates.append(self.create_objectives(minibatch) + self._sample_ptx_objectives(len(minibatch), rng))

        rollout_metrics = {
            name: float(np.average(np.asarray(values), weights=np.asarray(weights)))
            for name, (values, weights) in compute_rollout_metrics(rollouts).items()
        }
        return Step(updates, rollout_metrics | {"beta": beta})

    @abstractmethod
    def assign_advantages(self, examples: list[Example], token_rewards: list[list[np.ndarray]]) -> None:
        """Fill in each example's `experience`. token_rewards[i][j] is [tokens], for response j to prompt i."""

    def create_objectives(self, minibatch: list[Example]) -> list[Objective]:
        return [Objective(self.scorer, minibatch, self._compute_policy_loss, self.token_reduction)]

    def summarize_step(self, step: Step, update_metrics: Sequence[Metrics]) -> Metrics:
        first_update = update_metrics[0]
        means = {name: float(np.mean([metrics[name] for metrics in update_metrics])) for name in first_update}
        return means | step.rollout_metrics | {"first_ratio": first_update["ratio"]}

    def evaluate(self, examples: Sequence[Example]) -> Evaluation:
        """Sample one response for each prompt, with the same seeds in every evaluation."""
        rng = np.random.default_rng(self.settings.seed)
        indices = rng.permutation(len(examples))[:_MAX_EVALUATION_PROMPT_COUNT]
        sampled_examples = [examples[index] for index in indices.tolist()]
        rollouts = [*group for group in self.rollout_generator.generate_groups(sampled_examples, 1, rng)]
        clusters = [example.conversation_hash for example in sampled_examples]
        estimates = {
            name: compute_mean_ci(values, weights, clusters)
            for name, (values, weights) in compute_rollout_metrics(rollouts).items()
        }
        return Evaluation(estimates)

    def _render_prompt(self, record: Record) -> list[int]:
        if not record.has_context:
            raise RenderError("no prompt text")
        if not self.reward.can_score(record):
            raise RenderError("no gold answer" if self.reward.is_built_in() else "the reward cannot score them")
        self.builder.renderer.check_control_tokens(record.messages)
        prompt_ids = self.builder.renderer.render_prompt(record)
        if len(prompt_ids) + self.settings.new_tokens > self.builder.max_length:
            raise RenderError("no room for new_tokens within max_length")
        return prompt_ids

    def _penalize_invalid_rollouts(self, rollouts: list[Rollout]) -> np.ndarray:
        """The scores, with min(low_score, lowest score) for a rollout that has no score or no stop token."""
        scores = np.array([rollout.score for rollout in rollouts])
        has_stop_token = np.array([rollout.has_stop_token for rollout in rollouts])
        is_invalid = np.isnan(scores)
        # If no rollout has a stop token, the penalty would make all scores equal and remove the learning signal.
        if has_stop_token.any() and not self.settings.fixed_length:
            is_invalid |= ~has_stop_token
        return np.where(is_invalid, min(self.settings.low_score, np.nanmin(scores)), scores)

    def _compute_policy_loss(self, logprobs: Tensor, batch: Example) -> UnreducedMetrics:
        old_logprobs, advantages = copy_columns(batch.experience, logprobs.device, "old_logprobs", "advantages")
        ratios = (logprobs - old_logprobs).exp()  # [tokens]
        losses = compute_clipped_policy_loss(ratios, advantages, self.settings.clip)
        is_clipped = losses > -advantages * ratios
        ones = torch.ones_like(logprobs)
        return {
            "loss": WeightedValues(losses, ones),
            "ratio": WeightedValues(ratios, ones),
            "clip_fraction": WeightedValues(is_clipped.float(), ones),
        }

    def _load_pretraining_examples(self) -> ExampleStore:
        """Chunks of `max_length` tokens. They overlap by one token, since a chunk's first token is not predicted."""
        examples = ExampleStore()
        if not self.settings.pretraining:
            return examples
        chunk_length = self.builder.max_length
        for record in read_records(self.settings.pretraining):
            ids = self.builder.renderer.render_document(record)
            for start in range(0, len(ids) - 1, chunk_length - 1):
                examples.append(Example([TokenSequence.from_parts([], ids[start : start + chunk_length])]))
        return examples

    def _sample_ptx_objectives(self, example_count: int, rng: np.random.Generator) -> list[Objective]:
        """The pretraining loss of PPO-ptx (Ouyang et al. 2022), or nothing if there is no pretraining text."""
        if not self._pretraining_examples:
            return []
        indices = rng.integers(len(self._pretraining_examples), size=example_count)
        examples = [self._pretraining_examples[index] for index in indices]
        return [Objective(self.scorer, examples, _compute_ptx_loss, weight=self.settings.ptx_weight)]


def compute_token_rewards(rollout: Rollout, score: float, beta: float) -> np.ndarray:
    """reward[t] = -beta * (log policy[t] - log reference[t]), plus `score` at the last token."""
    rewards = -beta * rollout.log_ratios
    rewards[-1] += score
    return rewards


def compute_clipped_policy_loss(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's clipped surrogate loss (Schulman et al. 2017), with ratio = policy / old policy. All shapes are [tokens].

    loss = max(-advantage * ratio, -advantage * clamp(ratio, 1 - clip, 1 + clip))
    """
    return torch.maximum(-advantages * ratios, -advantages * ratios.clamp(1 - clip, 1 + clip))


def update_kl_coefficient(beta: float, kl: float, target_kl: float) -> float:
    """The adaptive KL controller of Ziegler et al. 2019, which changes beta by at most 2%."""
    relative_error = float(np.clip(kl / target_kl - 1, -0.2, 0.2))
    return beta * (1 + 0.1 * relative_error)


def _compute_ptx_loss(logprobs: Tensor, batch: Example) -> UnreducedMetrics:
    return {"ptx_loss": compute_language_model_loss(logprobs, batch)}


def _create_rollout_example(group: RolloutGroup) -> Example:
    old_logprobs = np.concatenate([rollout.logprobs for rollout in group])
    experience = np.zeros(len(old_logprobs), EXPERIENCE_DTYPE)
    experience["old_logprobs"] = old_logprobs
    return Example([rollout.sequence for rollout in group], experience=experience)
