"""Training a Bradley-Terry reward model."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from preflab.files import compute_fingerprint
from preflab.models.device import DeviceConfig
from preflab.models.loading.source import ModelSource
from preflab.models.rendering import TokenSequence
from preflab.records.record import Record, Response
from preflab.trainers.base import UnreducedMetrics, copy_columns
from preflab.trainers.example_builder import ExampleBuilder
from preflab.trainers.examples import Example
from preflab.trainers.preference import PreferenceTrainer, compute_pair_metrics
from preflab.trainers.settings import RewardSettings

_CENTERING_PROMPT_COUNT = 1024


class RewardTrainer(PreferenceTrainer[RewardSettings]):
    name = "reward"
    head = "reward"

    @cached_property
    def _demonstration_sample(self) -> dict[str, Record]:
        """Training records that have a demonstration, by a seeded hash. Those with the lowest hashes are kept."""
        return {}

    def render_response(self, record: Record, response: Response) -> TokenSequence:
        return self.builder.renderer.render_for_reward(record, response)

    def build_example(self, record: Record) -> Example | None:
        if record.demonstration and record.has_context and record.is_training:
            sample = self._demonstration_sample
            sample[compute_fingerprint(self.settings.seed, record.hash_context(), record.demonstration)] = record
            if len(sample) > 2 * _CENTERING_PROMPT_COUNT:
                self._demonstration_sample = dict(sorted(sample.items())[:_CENTERING_PROMPT_COUNT])
        return super().build_example(record)

    def load_models(self, source: ModelSource, device_config: DeviceConfig) -> None:
        super().load_models(source, device_config)
        self.scorer.model.config.pad_token_id = self.builder.renderer.ensure_pad_token()

    def compute_loss(self, rewards: Tensor, batch: Example, /) -> UnreducedMetrics:
        """The Bradley-Terry loss, with margin = reward_a - reward_b and p = P(a is better):

        loss = -p * log sigmoid(margin) - (1 - p) * log sigmoid(-margin)
        """
        a, b, p, weights = copy_columns(batch.pairs, rewards.device, "a", "b", "preference_probability", "weight")
        margins = rewards[a] - rewards[b]
        losses = binary_cross_entropy_with_logits(margins, p, reduction="none")
        return compute_pair_metrics(losses, margins, p, weights)

    def finalize_model(self, train_examples: Sequence[Example]) -> None:
        """Set `reward_shift` so that the demonstrations, or without any the responses, have a mean reward of 0.

        InstructGPT centres on all its demonstrations. This uses a seeded sample of the prompts.
        """
        groups = self._render_demonstrations()
        if not groups:
            order = np.random.default_rng(self.settings.seed).permutation(len(train_examples))
            groups = [train_examples[index].sequences for index in order[:_CENTERING_PROMPT_COUNT].tolist()]
        self.scorer.model.config.reward_shift = -float(self.score_groups(groups, "centring").mean())

    def _render_demonstrations(self) -> list[list[TokenSequence]]:
        builder = ExampleBuilder(self.builder.renderer, self.builder.max_length)  # its counts are not reported
        groups = []
        for _, record in sorted(self._demonstration_sample.items())[:_CENTERING_PROMPT_COUNT]:
            assert record.demonstration
            sequence = builder.render_response(record, record.demonstration, self.render_response)
            if isinstance(sequence, TokenSequence):
                groups.append([sequence])
        return groups
