"""How well an uncertainty score separates wrong answers from correct ones: AUROC, AURAC and the risk-coverage curve."""

import math
from dataclasses import dataclass

import numpy as np

from preflab.results import KeyAccess
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import JackknifeReplicates

SINGLE_CLASS_REASON = "it needs both right and wrong answers"


@dataclass(frozen=True)
class RankingMetrics(KeyAccess):
    auroc: Estimate  # a wrong answer is the positive class
    aurac: Estimate
    accuracy: float | None  # of all answers, which is the AURAC of an uninformative score
    answers: int


class Ranking:
    """Answers in order of increasing uncertainty. Equal scores are tied, and an answer with a NaN is ignored.

    In each method, `mask` is [answers] and selects the answers to use.
    """

    def __init__(self, uncertainty: np.ndarray, is_correct: np.ndarray) -> None:
        self._valid_mask = ~np.isnan(uncertainty) & ~np.isnan(is_correct)
        self._correct_mask = self._valid_mask & (is_correct == 1)
        scores = np.where(self._valid_mask, uncertainty, np.inf)
        self.thresholds, self._ranks = np.unique(scores, return_inverse=True)

    def count_accepted(self, mask: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The number of answers, and of correct answers, with uncertainty <= each of `thresholds`.

        Both are [1 + thresholds], with a leading 0 for accepting nothing.
        """
        answer_counts = np.bincount(self._ranks, self._valid_mask & mask, len(self.thresholds))
        correct_counts = np.bincount(self._ranks, self._correct_mask & mask, len(self.thresholds))
        return np.append([0], answer_counts.cumsum()), np.append([0], correct_counts.cumsum())

    def compute_auroc(self, mask: np.ndarray | bool = True) -> float:
        """P(a wrong answer is more uncertain than a correct one), where a tie counts as 1/2.

        This equals scikit-learn's roc_auc_score, which takes about 3 ms a call. The jackknife makes 101 calls.
        """
        answer_counts, correct_counts = self.count_accepted(mask)
        wrong_counts = answer_counts - correct_counts
        pair_count = correct_counts[-1] * wrong_counts[-1]
        return float(np.trapezoid(correct_counts, wrong_counts) / pair_count) if pair_count else math.nan

    def compute_aurac(self, mask: np.ndarray | bool = True) -> float:
        """The area under the rejection-accuracy curve: mean over k of the accuracy of the k most certain answers."""
        answer_counts, correct_counts = self.count_accepted(mask)
        k = np.arange(1, answer_counts[-1] + 1)
        return float(np.mean(np.interp(k, answer_counts, correct_counts) / k)) if len(k) else math.nan

    def compute_risk_coverage(self, point_count: int = 50) -> list[dict[str, float]]:
        """The error rate (risk) of the most certain answers, at evenly spaced fractions of all answers (coverage)."""
        answer_counts, correct_counts = self.count_accepted()
        total = answer_counts[-1]
        return [
            {"coverage": float(k / total), "risk": float(1 - np.interp(k, answer_counts, correct_counts) / k)}
            for k in np.unique(np.ceil(np.linspace(0, total, point_count + 1)))[1:]
        ]

    def compute_metrics(self, clusters: np.ndarray) -> RankingMetrics:
        answer_count = int(self._valid_mask.sum())
        correct_count = int(self._correct_mask.sum())
        minority_count = min(correct_count, answer_count - correct_count)
        auroc = JackknifeReplicates.compute(self.compute_auroc, clusters)
        aurac = JackknifeReplicates.compute(self.compute_aurac, clusters)
        return RankingMetrics(
            auroc=auroc.to_proportion_estimate(SINGLE_CLASS_REASON, minority_count),
            aurac=aurac.to_proportion_estimate("there are no answers", answer_count),
            accuracy=correct_count / answer_count if answer_count else None,
            answers=answer_count,
        )
