"""Direct Preference Optimization (DPO). The DPO loss is in preflab/losses/sigmoid.py, beside its variants."""

from collections.abc import Sequence

import torch
from torch import Tensor

from preflab.losses.base import check_output_shape
from preflab.models.device import copy_to_device
from preflab.models.loading.source import ModelSource
from preflab.models.rendering import TokenSequence
from preflab.records.record import Record, Response
from preflab.trainers.base import UnreducedMetrics, WeightedValues, copy_columns
from preflab.trainers.examples import Example
from preflab.trainers.preference import PreferenceTrainer, compute_pair_metrics
from preflab.trainers.reference_cache import ReferenceLogprobCache
from preflab.trainers.settings import DpoSettings


class DpoTrainer(PreferenceTrainer[DpoSettings]):
    """Minimises any `PreferenceLoss`. The reference model is the policy before training."""

    name = "dpo"
    _reference_cache: ReferenceLogprobCache | None = None

    @property
    def needs_start_model(self) -> bool:
        return self.settings.loss.needs_reference

    def render_response(self, record: Record, response: Response) -> TokenSequence:
        return self.builder.renderer.render_for_preference(record, response)

    def precompute_reference(self, batches: Sequence[Sequence[Example]], source: ModelSource) -> None:
        if not self.settings.loss.needs_reference:
            return
        model_identity = f"{source.identity}-4bit" if self.settings.four_bit else source.identity
        self._reference_cache = ReferenceLogprobCache(self.scorer, batches, model_identity)

    def compute_loss(self, logprobs: Tensor, batch: Example, /) -> UnreducedMetrics:
        loss = self.settings.loss
        a, b, p, weights = copy_columns(batch.pairs, logprobs.device, "a", "b", "preference_probability", "weight")
        lengths = copy_to_device(batch.lengths, logprobs.device)  # [sequences]
        ref_logprobs = self._get_ref_logprobs(batch, logprobs)  # [sequences]

        rewards = loss.compute_rewards(logprobs.detach(), ref_logprobs, lengths)  # [sequences], for the metrics
        check_output_shape(loss, "compute_rewards", rewards, len(logprobs))
        training_rewards = loss.compute_training_rewards(logprobs, ref_logprobs, lengths)
        check_output_shape(loss, "compute_training_rewards", training_rewards, len(logprobs))
        losses = loss.compute_loss(training_rewards[a], training_rewards[b], p)  # [pairs]
        check_output_shape(loss, "compute_loss", losses, len(p))
        if self.settings.sft_weight:
            nll = -logprobs / lengths
            losses = losses + self.settings.sft_weight * compute_chosen_nll(nll[a], nll[b], p)

        metrics = compute_pair_metrics(losses, rewards[a] - rewards[b], p, weights)
        non_tie_weights = metrics["margin"].weights
        chosen = torch.where(p > 0.5, a, b)
        rejected = torch.where(p > 0.5, b, a)
        return metrics | {
            "chosen_logprob": WeightedValues(logprobs[chosen], non_tie_weights),
            "rejected_logprob": WeightedValues(logprobs[rejected], non_tie_weights),
            "chosen_reward": WeightedValues(rewards[chosen], non_tie_weights),
            "rejected_reward": WeightedValues(rewards[rejected], non_tie_weights),
        }

    def _get_ref_logprobs(self, batch: Example, logprobs: Tensor) -> Tensor:
        if self._reference_cache is None:
            return torch.zeros_like(logprobs)
        return copy_to_device(self._reference_cache.get_logprobs(batch.sequences), logprobs.device)


def compute_chosen_nll(nll_a: Tensor, nll_b: Tensor, preference_probability: Tensor) -> Tensor:
    """The per-token negative log-likelihood of the preferred response, times |2p - 1|, which is 0 for a tie."""
    strength = 2 * preference_probability - 1
    return strength.relu() * nll_a + (-strength).relu() * nll_b
