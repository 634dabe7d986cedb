"""Whether confidence matches accuracy: ECE, the Brier score, reliability bins, and temperature and Platt scaling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from preflab.results import Result
from preflab.stats.abstention import NO_CONFIDENCE_REASON, Abstention, evaluate_abstention
from preflab.stats.cross_fitting import CrossFit
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import ClusterJackknife, JackknifeReplicates, compute_nanproportion_ci
from preflab.stats.ranking import Ranking

_SCALING_PRIOR_STD = 30.0  # nearly flat; it keeps the slope finite if the outcomes are separable


@dataclass(frozen=True)
class CalibrationBin:
    low: float
    high: float
    answers: int
    confidence: float
    accuracy: Estimate


@dataclass(frozen=True)
class ScalingFit:
    """The recalibrated confidence is sigmoid(slope * logit(confidence) + shift). `ece` and `brier` are out-of-fold."""

    slope: float  # 1 / temperature, for temperature scaling
    shift: float
    ece: Estimate
    brier: Estimate


@dataclass(frozen=True)
class Calibration(Result):
    main_table = "bins"

    answers: int
    left_out: int  # answers without a confidence or an outcome
    accuracy: Estimate
    confidence: Estimate
    ece: Estimate
    brier: Estimate
    ece_by_chance: float | None  # the expected ECE of a calibrated model at this sample size
    auroc: Estimate
    aurac: Estimate
    bins: list[CalibrationBin]
    temperature: ScalingFit | None
    platt: ScalingFit | None
    abstention: list[Abstention]
    risks: list[dict[str, float]]  # the risk-coverage curve


def compute_calibration(
    confidence: np.ndarray, is_correct: np.ndarray, keys: np.ndarray, bin_count: int, penalties: Sequence[float]
) -> Calibration:
    """All arrays are [answers]. `keys` are hashes that are equal for the answers to one question."""
    valid_mask = ~np.isnan(confidence + is_correct)
    confidence, is_correct, keys = confidence[valid_mask], is_correct[valid_mask], keys[valid_mask]
    clusters = np.unique(keys, return_inverse=True)[1]
    ranking = Ranking(-confidence, is_correct)
    ranking_metrics = ranking.compute_metrics(clusters)
    return Calibration(
        answers=len(is_correct),
        left_out=len(valid_mask) - len(is_correct),
        accuracy=compute_nanproportion_ci(is_correct, clusters, NO_CONFIDENCE_REASON),
        confidence=compute_nanproportion_ci(confidence, clusters, NO_CONFIDENCE_REASON),
        ece=_estimate_ece(confidence, is_correct, clusters, bin_count),
        brier=_estimate_brier_score(confidence, is_correct, clusters),
        ece_by_chance=_compute_chance_ece(confidence, bin_count),
        auroc=ranking_metrics.auroc,
        aurac=ranking_metrics.aurac,
        bins=_compute_bins(confidence, is_correct, clusters, bin_count),
        temperature=_fit_scaling(confidence, is_correct, keys, clusters, bin_count, has_shift=False),
        platt=_fit_scaling(confidence, is_correct, keys, clusters, bin_count, has_shift=True),
        abstention=[evaluate_abstention(confidence, is_correct, keys, penalty) for penalty in penalties],
        risks=ranking.compute_risk_coverage(),
    )


def assign_bins(confidence: np.ndarray, bin_count: int) -> np.ndarray:
    """The index of each confidence among equal-width bins [low, high). The last bin includes 1."""
    # floor(confidence * bin_count) is wrong at the edges: 0.29 * 100 is 28.999...
    return np.searchsorted(np.arange(1, bin_count) / bin_count, confidence, side="right")


def compute_ece(
    confidence: np.ndarray, is_correct: np.ndarray, clusters: np.ndarray, bin_count: int
) -> JackknifeReplicates:
    """The expected calibration error: sum over bins of |sum(is_correct - confidence)| / n. Ignores rows with NaN."""
    bin_indices = assign_bins(confidence, bin_count)
    residuals = is_correct - confidence
    valid_mask = ~np.isnan(residuals)
    residuals = np.nan_to_num(residuals)

    def compute_masked_ece(mask: np.ndarray) -> float:
        return float(np.abs(np.bincount(bin_indices, residuals * mask)).sum() / (valid_mask & mask).sum())

    return JackknifeReplicates.compute(compute_masked_ece, clusters)


def _estimate_ece(confidence: np.ndarray, is_correct: np.ndarray, clusters: np.ndarray, bin_count: int) -> Estimate:
    return compute_ece(confidence, is_correct, clusters, bin_count).to_estimate(NO_CONFIDENCE_REASON, bounds=(0, 1))


def _estimate_brier_score(confidence: np.ndarray, is_correct: np.ndarray, clusters: np.ndarray) -> Estimate:
    return compute_nanproportion_ci((confidence - is_correct) ** 2, clusters, NO_CONFIDENCE_REASON)


def _compute_chance_ece(confidence: np.ndarray, bin_count: int) -> float | None:
    """Under calibration, a bin's residual sum is about N(0, v) with v = sum(c * (1 - c)), and E|sum| = sqrt(2v/pi)."""
    if not len(confidence):
        return None
    variances = np.bincount(assign_bins(confidence, bin_count), confidence * (1 - confidence))
    return float(np.sqrt(2 / np.pi * variances).sum() / len(confidence))


def _compute_bins(
    confidence: np.ndarray, is_correct: np.ndarray, clusters: np.ndarray, bin_count: int
) -> list[CalibrationBin]:
    """The bins of the reliability diagram that are not empty."""
    bin_indices = assign_bins(confidence, bin_count)
    answer_counts = np.bincount(bin_indices, minlength=bin_count)
    confidence_sums = np.bincount(bin_indices, confidence, bin_count)
    jackknife = ClusterJackknife(clusters, bin_indices, bin_count)
    accuracies = jackknife.estimate_proportions(is_correct, np.ones(len(is_correct)), "the bin is empty")
    return [
        CalibrationBin(
            low=index / bin_count,
            high=(index + 1) / bin_count,
            answers=int(answer_counts[index]),
            confidence=float(confidence_sums[index] / answer_counts[index]),
            accuracy=accuracies[index],
        )
        for index in np.flatnonzero(answer_counts).tolist()
    ]


def _fit_scaling(
    confidence: np.ndarray,
    is_correct: np.ndarray,
    keys: np.ndarray,
    clusters: np.ndarray,
    bin_count: int,
    *,
    has_shift: bool,
) -> ScalingFit | None:
    """Platt scaling if `has_shift`, and temperature scaling otherwise."""
    logits = logit(confidence.clip(1e-12, 1 - 1e-12))[:, None]  # [answers, 1]
    cross_fit = CrossFit(logits, is_correct, keys, _SCALING_PRIOR_STD, intercept=has_shift)
    if not cross_fit.full_model or not all(cross_fit.fold_models):
        return None
    slope = float(cross_fit.full_model.weights[0])
    if slope <= 0 and not has_shift:  # a temperature must be positive
        return None
    scaled_confidence = expit(cross_fit.predict_log_odds(logits, keys))
    return ScalingFit(
        slope=slope,
        shift=cross_fit.full_model.bias,
        ece=_estimate_ece(scaled_confidence, is_correct, clusters, bin_count),
        brier=_estimate_brier_score(scaled_confidence, is_correct, clusters),
    )
