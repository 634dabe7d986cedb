"""The base class of the trainers that learn from a fixed data set: SFT, the reward model and DPO."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from preflab.models.distributed import map_across_ranks
from preflab.models.rendering import TokenSequence
from preflab.stats.intervals import compute_mean_ci
from preflab.trainers.base import Evaluation, Metrics, Objective, Step, Trainer, UnreducedMetrics
from preflab.trainers.examples import Example, concatenate_examples
from preflab.trainers.provenance import VoteProvenance
from preflab.trainers.settings import TrainSettings


class OfflineTrainer[SettingsT: TrainSettings](Trainer[SettingsT]):
    """Each step is one optimiser update on `compute_loss`."""

    @cached_property
    def vote_provenance(self) -> VoteProvenance:
        return VoteProvenance()

    @property
    def can_stop_early(self) -> bool:
        return not (self.settings.epochs or self.settings.max_steps or self.settings.snapshots)

    @abstractmethod
    def compute_loss(self, scores: Tensor, batch: Example, /) -> UnreducedMetrics:
        """The loss, followed by other metrics. `scores` are summed log-probabilities or rewards, [sequences]."""

    def create_step(self, examples: Sequence[Example], history: Sequence[Metrics]) -> Step:
        return Step(updates=[[Objective(self.scorer, examples, self.compute_loss)]])

    def summarize_step(self, step: Step, update_metrics: Sequence[Metrics]) -> Metrics:
        return update_metrics[0]

    def compute_validation_loss(self, examples: Sequence[Example]) -> float:
        losses, weights = self._compute_metrics(examples, "validation")["loss"]
        return float(losses @ weights / weights.sum())

    def evaluate(self, examples: Sequence[Example]) -> Evaluation:
        examples = list(examples)
        row_counts = [len(example.pairs) or len(example.sequences) for example in examples]
        clusters = np.repeat([example.conversation_hash for example in examples], row_counts)
        metrics = self._compute_metrics(examples, "held-out")
        return self.summarize_evaluation(metrics, concatenate_examples(examples), clusters)

    def summarize_evaluation(self, metrics: UnreducedMetrics, batch: Example, clusters: np.ndarray) -> Evaluation:
        """`clusters` has the conversation of each value in `metrics`."""
        estimates = {
            name: compute_mean_ci(values.numpy(), weights.numpy(), clusters)
            for name, (values, weights) in metrics.items()
        }
        return Evaluation(estimates)

    def get_provenance(self) -> set[str]:
        return self.vote_provenance.get_fingerprints()

    def score_groups(self, groups: list[list[TokenSequence]], progress_label: str) -> np.ndarray:
        """The model's output for all sequences, without gradients, [sequences]."""
        score = partial(self.scorer.score_groups, progress_label=progress_label)
        return np.concatenate(map_across_ranks(score, groups))

    def _compute_metrics(self, examples: Sequence[Example], progress_label: str) -> UnreducedMetrics:
        examples = list(examples)
        scores = self.score_groups([example.sequences for example in examples], progress_label)
        return self.compute_loss(torch.from_numpy(scores), concatenate_examples(examples))
