"""The score of answering only above a confidence threshold: +1 if correct, 0 for abstaining, -penalty if wrong."""

import math
from dataclasses import dataclass

import numpy as np

from preflab.stats.cross_fitting import FOLD_COUNT
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import compute_nanmean_ci
from preflab.stats.ranking import Ranking

NO_CONFIDENCE_REASON = "no answer has a confidence"


@dataclass(frozen=True)
class ThresholdOutcome:
    threshold: float | None  # the minimum confidence at which to answer; None is to never answer
    right: int
    wrong: int
    silent: int
    score: Estimate  # per question


@dataclass(frozen=True)
class Abstention:
    penalty: float
    always: ThresholdOutcome  # threshold 0
    theoretical: ThresholdOutcome  # threshold penalty / (1 + penalty), which is optimal for a calibrated model
    best: ThresholdOutcome  # the empirical optimum; its score is cross-validated


def evaluate_abstention(confidence: np.ndarray, is_correct: np.ndarray, keys: np.ndarray, penalty: float) -> Abstention:
    """All arrays are [answers], without NaN. The answers to one question have equal `keys`."""
    ranking = Ranking(-confidence, is_correct)
    candidate_thresholds = np.append([math.inf], -ranking.thresholds)
    payoffs = np.where(is_correct == 1, 1, -penalty)

    def find_best_threshold(mask: np.ndarray | bool) -> float:
        answer_counts, correct_counts = ranking.count_accepted(mask)
        total_scores = correct_counts - penalty * (answer_counts - correct_counts)
        return float(candidate_thresholds[np.argmax(total_scores)])

    def evaluate_threshold(threshold: float, scoring_thresholds: np.ndarray | None = None) -> ThresholdOutcome:
        is_answered = confidence >= threshold
        is_scored = is_answered if scoring_thresholds is None else confidence >= scoring_thresholds
        correct_count = int(is_correct @ is_answered)
        return ThresholdOutcome(
            threshold=None if math.isinf(threshold) else threshold,
            right=correct_count,
            wrong=int(is_answered.sum()) - correct_count,
            silent=int((~is_answered).sum()),
            score=compute_nanmean_ci(payoffs * is_scored, keys, NO_CONFIDENCE_REASON),
        )

    folds = keys % FOLD_COUNT
    fold_thresholds = np.array([find_best_threshold(folds != fold) for fold in range(FOLD_COUNT)])
    return Abstention(
        penalty=penalty,
        always=evaluate_threshold(0),
        theoretical=evaluate_threshold(penalty / (1 + penalty)),
        best=evaluate_threshold(find_best_threshold(True), scoring_thresholds=fold_thresholds[folds]),
    )
