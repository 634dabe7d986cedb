"""Firth's bias-reduced logistic regression, with cluster-robust confidence intervals."""

import numpy as np
from scipy.special import expit

from preflab.stats.estimate import Estimate
from preflab.stats.intervals import GroupStatistics

_RIDGE_PENALTY = 1e-3  # keeps the information matrix invertible if features are collinear
_MAX_ITERATIONS = 50
_MAX_STEP = 2.0
_MIN_SANDWICH_CLUSTERS = 30
_MAX_SANDWICH_COEFFICIENT = 3.0


def fit_logistic_coefficients(features: np.ndarray, outcomes: np.ndarray, clusters: np.ndarray) -> list[Estimate]:
    """`features` is [features, rows], and no intercept is added. `outcomes` is [rows], in [0, 1].

    Newton's method solves Firth's score equation, where h is the leverage of each row:
        features @ (outcomes - p + h * (1/2 - p)) = 0
    The correction keeps a coefficient and its interval finite even if its feature separates the outcomes.
    """
    coefficients = np.zeros(len(features))
    for _ in range(_MAX_ITERATIONS):
        p = expit(coefficients @ features)
        information = (features * (p * (1 - p))) @ features.T + _RIDGE_PENALTY * np.eye(len(features))
        covariance = np.linalg.inv(information)
        leverage = np.einsum("fr,fr->r", covariance @ features, features) * p * (1 - p)
        gradient = features @ (outcomes - p + leverage * (0.5 - p)) - _RIDGE_PENALTY * coefficients
        step = covariance @ gradient
        coefficients += step / max(np.abs(step).max() / _MAX_STEP, 1)
        if np.abs(step).max() < 1e-6:
            break

    cluster_gradients = np.array([np.bincount(clusters, feature * (outcomes - p)) for feature in features])
    cluster_count = np.array([np.count_nonzero(np.bincount(clusters, feature != 0)) for feature in features])
    variance = ((covariance @ cluster_gradients) ** 2).sum(axis=1) * cluster_count / np.maximum(cluster_count - 1, 1)
    # The sandwich estimator is too small with few clusters or near separation. The model-based variance is its floor.
    needs_floor = (cluster_count < _MIN_SANDWICH_CLUSTERS) | (np.abs(coefficients) > _MAX_SANDWICH_COEFFICIENT)
    variance = np.where(needs_floor, np.maximum(variance, np.diag(covariance)), variance)
    variance = np.where(cluster_count > 1, variance, np.inf)
    return GroupStatistics(coefficients, variance, cluster_count).to_estimates("it does not vary")
