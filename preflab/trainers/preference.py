"""The base class of the trainers that learn from pairwise preferences: the reward model and DPO."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from preflab.models.rendering import TokenSequence
from preflab.records.record import Record, Response
from preflab.stats.intervals import compute_mean_ci, compute_proportion_ci
from preflab.trainers.base import Evaluation, UnreducedMetrics, WeightedValues, copy_columns
from preflab.trainers.examples import Example
from preflab.trainers.offline import OfflineTrainer
from preflab.trainers.settings import TrainSettings


class PreferenceTrainer[SettingsT: TrainSettings](OfflineTrainer[SettingsT]):
    """The loss is averaged over the pairs of each prompt, and then over the prompts of the step."""

    uses_vote_weights = True
    _is_shorter_preferred = False  # in the training votes; it sets the direction of the length baseline

    @abstractmethod
    def render_response(self, record: Record, response: Response) -> TokenSequence: ...

    def build_example(self, record: Record) -> Example | None:
        self.vote_provenance.add_record(record)
        return self.builder.build_preference_example(record, self.render_response)

    def fit_baseline(self, train_examples: Sequence[Example]) -> None:
        pair_tables = (example.pairs for example in train_examples)
        preference_for_longer = sum(
            pairs["weight"] @ (pairs["length_sign"] * (pairs["preference_probability"] - 0.5)) for pairs in pair_tables
        )
        self._is_shorter_preferred = preference_for_longer < 0

    def summarize_evaluation(self, metrics: UnreducedMetrics, batch: Example, clusters: np.ndarray) -> Evaluation:
        """Add the accuracy of the length baseline, and the model's lead over it. Ties have weight 0."""
        model_accuracy = metrics["accuracy"].values.numpy()
        weights = metrics["accuracy"].weights.numpy()
        length_signs, probabilities = copy_columns(
            batch.pairs, torch.device("cpu"), "length_sign", "preference_probability"
        )
        baseline_accuracy = compute_pair_accuracy(length_signs, probabilities).numpy()

        estimates = super().summarize_evaluation(metrics, batch, clusters).estimates
        estimates["accuracy"] = compute_proportion_ci(model_accuracy, weights, clusters)
        estimates["longer_wins"] = compute_proportion_ci(baseline_accuracy, weights, clusters)
        if self._is_shorter_preferred:
            baseline_accuracy = 1 - baseline_accuracy
            estimates["shorter_wins"] = compute_proportion_ci(baseline_accuracy, weights, clusters)
        estimates["lead_over_length"] = compute_mean_ci(model_accuracy - baseline_accuracy, weights, clusters)
        return Evaluation(estimates, margins=metrics["margin"].values.numpy()[weights > 0].tolist())


def compute_pair_metrics(
    losses: Tensor, margins: Tensor, preference_probability: Tensor, weights: Tensor
) -> UnreducedMetrics:
    """`margins` is reward_a - reward_b, and all shapes are [pairs]. Ties count only in the loss."""
    non_tie_weights = weights * (preference_probability != 0.5)
    return {
        "loss": WeightedValues(losses, weights),
        "accuracy": WeightedValues(compute_pair_accuracy(margins, preference_probability), non_tie_weights),
        "margin": WeightedValues(margins * (preference_probability - 0.5).sign(), non_tie_weights),
    }


def compute_pair_accuracy(margins: Tensor, preference_probability: Tensor) -> Tensor:
    """1 if the margin's sign agrees with the label, 0 if it disagrees, and 0.5 for a zero margin or a tie."""
    return 0.5 + margins.sign() * (preference_probability - 0.5).sign() / 2
