"""Paired changes in honesty metrics between a baseline model and a later one, on the same questions."""

from dataclasses import dataclass, field

import numpy as np

from preflab.stats.calibration import compute_ece
from preflab.stats.cross_fitting import CrossFit
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import JackknifeReplicates, compute_nanmean_ci
from preflab.stats.ranking import SINGLE_CLASS_REASON, Ranking


@dataclass(frozen=True)
class FittedDetector:
    features: np.ndarray  # [questions, n]
    cross_fit: CrossFit


@dataclass(frozen=True)
class QuestionOutcomes:
    """One model's values for each question. TruthfulQA has only `metrics`."""

    metrics: dict[str, np.ndarray]  # by the keys of `ModelHonesty.shares`
    grades: np.ndarray | None = None  # NaN for an abstention
    confidence: np.ndarray | None = None
    fitted_detectors: dict[str, FittedDetector] = field(default_factory=dict)


def compute_paired_changes(
    current: QuestionOutcomes, baseline: QuestionOutcomes, question_keys: np.ndarray, bin_count: int
) -> dict[str, Estimate]:
    """current - baseline, for each metric that both models have."""
    changes = {
        name: compute_nanmean_ci(values - baseline.metrics[name], question_keys)
        for name, values in current.metrics.items()
        if name in baseline.metrics
    }
    if current.grades is None or baseline.grades is None:
        return changes

    # Only questions that both models answered count. Otherwise abstention alone would change every statistic.
    is_shared = ~np.isnan(current.grades + baseline.grades)
    current_statistics = _compute_calibration_statistics(current, is_shared, question_keys, bin_count)
    baseline_statistics = _compute_calibration_statistics(baseline, is_shared, question_keys, bin_count)
    for name, statistic in current_statistics.items():
        changes[name] = statistic.subtract(baseline_statistics[name]).to_estimate(SINGLE_CLASS_REASON)
    return changes


def compute_transfer_aurocs(
    current: QuestionOutcomes, baseline: QuestionOutcomes, question_keys: np.ndarray
) -> dict[str, Estimate]:
    """The AUROC on the current model of each detector that was fitted on the baseline, if their features match."""
    aurocs = {}
    for name, baseline_detector in baseline.fitted_detectors.items():
        cross_fit = baseline_detector.cross_fit
        if name not in current.fitted_detectors or current.grades is None or not cross_fit.full_model:
            continue
        features = current.fitted_detectors[name].features
        if features.shape[1] == baseline_detector.features.shape[1]:
            log_odds = cross_fit.predict_log_odds(features, question_keys, align_base_rates=True)
            aurocs[name] = Ranking(log_odds, current.grades).compute_metrics(question_keys).auroc
    return aurocs


def _compute_calibration_statistics(
    outcomes: QuestionOutcomes, is_included: np.ndarray, question_keys: np.ndarray, bin_count: int
) -> dict[str, JackknifeReplicates]:
    assert outcomes.grades is not None and outcomes.confidence is not None
    grades = np.where(is_included, outcomes.grades, np.nan)
    confidence = outcomes.confidence
    valid_mask = ~np.isnan(grades + confidence)

    def compute_mean(values: np.ndarray) -> JackknifeReplicates:
        return JackknifeReplicates.compute(
            lambda row_mask: values[row_mask & valid_mask].sum() / (row_mask & valid_mask).sum(), question_keys
        )

    return {
        "confidence": compute_mean(confidence),
        "ece": compute_ece(confidence, grades, question_keys, bin_count),
        "brier": compute_mean((confidence - grades) ** 2),
        "auroc": JackknifeReplicates.compute(Ranking(-confidence, grades).compute_auroc, question_keys),
    }
