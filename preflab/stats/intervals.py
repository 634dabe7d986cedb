"""95% confidence intervals from the cluster jackknife, with Student's t quantiles.

The votes of one conversation are correlated, so the sampling unit (the cluster) is the conversation and not the vote.
Every `missing_reason` is the reason that an estimate reports if its value is undefined.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import stdtrit

from preflab.stats.estimate import Estimate

type Formula = Callable[..., np.ndarray]  # a statistic as an elementwise function of column sums
type Bounds = tuple[float, float]

TOO_FEW_CLUSTERS_REASON = "an interval needs at least two conversations"
_NO_DATA_REASON = "there is no data"
_UNBOUNDED = (-math.inf, math.inf)
_MAX_REPLICATES = 100
_MIN_VARIANCE = 1e-18  # a smaller variance is rounding error


class GroupStatistics(NamedTuple):
    """A statistic and its variance in each group. All arrays are [groups]."""

    value: np.ndarray
    variance: np.ndarray  # infinite if the statistic depends on a single cluster
    cluster_count: np.ndarray

    def to_estimates(self, missing_reason: str, bounds: Bounds = _UNBOUNDED) -> list[Estimate]:
        """value +/- t * sqrt(variance), clipped to `bounds`."""
        half_width = compute_t_quantile(self.cluster_count) * np.sqrt(self.variance)
        low = np.minimum(np.clip(self.value - half_width, *bounds), self.value)
        high = np.maximum(np.clip(self.value + half_width, *bounds), self.value)
        return _create_estimates(self.value, low, high, missing_reason)


class ClusterJackknife:
    """The leave-one-cluster-out jackknife for any smooth function of column sums, in all groups at once.

    Rows are summed into cells, one for each (group, cluster). With theta_c the statistic without cluster c,
        variance = (C - 1) / C * sum_c (theta_c - mean(theta))^2
    where C counts the group's clusters that have a nonzero sum.
    """

    def __init__(self, clusters: np.ndarray, groups: np.ndarray | None = None, group_count: int = 1) -> None:
        """`clusters` and `groups` are [rows], with indices from 0."""
        self.group_count = group_count
        cluster_count = int(clusters.max(initial=0)) + 1
        row_keys = clusters if groups is None else groups.astype(np.int64) * cluster_count + clusters
        if group_count * cluster_count <= 2 * len(row_keys):  # a dense table of cells is small, and needs no sort
            cell_keys = np.arange(group_count * cluster_count)
            self._row_cells = row_keys
        else:
            cell_keys, self._row_cells = np.unique(row_keys, return_inverse=True)
        self._cell_groups = cell_keys // cluster_count

    def compute_statistic(self, formula: Formula, *columns: ArrayLike) -> GroupStatistics:
        """Apply `formula` to the sums of `columns`, each of which is [rows]."""
        groups = self._cell_groups
        cell_sums = np.array(
            [np.bincount(self._row_cells, np.asarray(column, float), len(groups)) for column in columns]
        )  # [columns, cells]
        is_nonzero = cell_sums.any(axis=0)
        if not is_nonzero.all():
            cell_sums = cell_sums.compress(is_nonzero, axis=1)
            groups = groups[is_nonzero]
        group_sums = np.array([np.bincount(groups, sums, self.group_count) for sums in cell_sums], float)
        cluster_count = np.bincount(groups, minlength=self.group_count)
        with np.errstate(all="ignore"):
            value = formula(*group_sums)
            replicates = formula(*(group_sums.take(groups, axis=1) - cell_sums))  # [cells]
            replicate_mean = np.bincount(groups, replicates, self.group_count) / cluster_count
            sum_of_squares = np.bincount(groups, (replicates - replicate_mean[groups]) ** 2, self.group_count)
            variance = sum_of_squares * (cluster_count - 1) / cluster_count
        has_variance = np.isfinite(variance) & (cluster_count > 1)
        return GroupStatistics(value, np.where(has_variance, variance, np.inf), cluster_count)

    def compute_difference_of_means(
        self, first: np.ndarray, first_weights: np.ndarray, second: np.ndarray, second_weights: np.ndarray
    ) -> GroupStatistics:
        """The weighted mean of `first` minus the weighted mean of `second`. All arguments are [rows]."""

        def subtract_means(a: np.ndarray, a_weight: np.ndarray, b: np.ndarray, b_weight: np.ndarray) -> np.ndarray:
            return a / a_weight - b / b_weight

        columns = (first * first_weights, first_weights, second * second_weights, second_weights)
        return self.compute_statistic(subtract_means, *columns)

    def estimate_means(self, totals: ArrayLike, weights: ArrayLike, missing_reason: str) -> list[Estimate]:
        """sum(totals) / sum(weights) in each group."""
        return self.compute_statistic(np.divide, totals, weights).to_estimates(missing_reason)

    def estimate_proportions(
        self, successes: ArrayLike, trials: ArrayLike, missing_reason: str, max_sample_size: float | None = None
    ) -> list[Estimate]:
        """p = sum(successes) / sum(trials) in each group, with Wilson's interval at the effective sample size.

        The effective sample size is p * (1 - p) / variance, capped at `max_sample_size` (by default, sum(trials)).
        At zero variance, as when every trial succeeds, it is the number of clusters, so the interval keeps a width.
        """
        proportion, variance, cluster_count = self.compute_statistic(np.divide, successes, trials)
        row_groups = self._cell_groups[self._row_cells]
        limit = max_sample_size or np.bincount(row_groups, np.asarray(trials, float), self.group_count)
        with np.errstate(all="ignore"):
            effective_size = np.minimum(proportion * (1 - proportion) / variance, limit)
        sample_size = np.maximum(np.where(variance > _MIN_VARIANCE, effective_size, cluster_count), 1e-12)
        low, high = compute_wilson_interval(proportion, sample_size, compute_t_quantile(cluster_count))
        return _create_estimates(proportion, low, high, missing_reason)


class JackknifeReplicates(NamedTuple):
    """The delete-a-group jackknife (Kott 2001), for a statistic that is not a function of column sums."""

    value: float
    replicates: np.ndarray  # the statistic without each group of clusters

    @classmethod
    def compute(cls, statistic: Callable[[np.ndarray], float], clusters: np.ndarray) -> Self:
        """`statistic` takes a boolean mask of the rows to use. `clusters` is [rows], with any labels."""
        groups = np.unique(clusters, return_inverse=True)[1] % _MAX_REPLICATES
        with np.errstate(all="ignore"):
            value = float(statistic(np.ones(len(groups), bool)))
            replicates = [statistic(groups != group) for group in range(groups.max(initial=-1) + 1)]
        return cls(value, np.array(replicates, float))

    @property
    def variance(self) -> float:
        if len(self.replicates) < 2 or not np.isfinite(self.replicates).all():
            return math.inf
        return float(self.replicates.var() * (len(self.replicates) - 1))

    def subtract(self, other: JackknifeReplicates) -> JackknifeReplicates:
        """The paired difference of two statistics that were computed on the same clusters."""
        return JackknifeReplicates(self.value - other.value, self.replicates - other.replicates)

    def to_estimate(self, missing_reason: str, bounds: Bounds = _UNBOUNDED) -> Estimate:
        if math.isfinite(self.value) and math.isinf(self.variance):
            return Estimate.unavailable("there are too few cases for an interval")
        statistics = GroupStatistics(
            value=np.array([self.value]),
            variance=np.array([self.variance]),
            cluster_count=np.array([len(self.replicates)]),
        )
        return statistics.to_estimates(missing_reason, bounds)[0]

    def to_proportion_estimate(self, missing_reason: str, fallback_sample_size: int) -> Estimate:
        """Wilson's interval at the effective sample size, or at `fallback_sample_size` if the variance is zero."""
        symmetric_estimate = self.to_estimate(missing_reason)
        if symmetric_estimate.value is None:
            return symmetric_estimate
        has_variance = self.variance > _MIN_VARIANCE
        sample_size = self.value * (1 - self.value) / self.variance if has_variance else fallback_sample_size
        quantile = compute_t_quantile(len(self.replicates))
        low, high = compute_wilson_interval(np.array(self.value), np.array(sample_size), quantile)
        return Estimate(value=self.value, low=float(low), high=float(high))


def compute_mean_ci(
    values: ArrayLike, weights: ArrayLike, clusters: ArrayLike, missing_reason: str = _NO_DATA_REASON
) -> Estimate:
    """A weighted mean. All arguments are [rows], and `clusters` may have any labels."""
    totals = np.asarray(values, float) * np.asarray(weights)
    return _create_jackknife(clusters).estimate_means(totals, weights, missing_reason)[0]


def compute_proportion_ci(
    values: ArrayLike, weights: ArrayLike, clusters: ArrayLike, missing_reason: str = _NO_DATA_REASON
) -> Estimate:
    """A weighted mean of values in [0, 1]. Each row is one observation, whatever its weight."""
    weights = np.asarray(weights, float)
    kish_sample_size = float(weights.sum() ** 2 / (weights**2).sum()) if weights.any() else 1
    successes = np.asarray(values) * np.asarray(weights)
    return _create_jackknife(clusters).estimate_proportions(successes, weights, missing_reason, kish_sample_size)[0]


def compute_nanmean_ci(values: ArrayLike, clusters: ArrayLike, missing_reason: str = _NO_DATA_REASON) -> Estimate:
    """The mean of the values that are not NaN. `values` is [..., rows] and `clusters` is [rows]."""
    return compute_mean_ci(*_mask_nan(values, clusters), missing_reason)


def compute_nanproportion_ci(values: ArrayLike, clusters: ArrayLike, missing_reason: str = _NO_DATA_REASON) -> Estimate:
    """As `compute_nanmean_ci`, for values in [0, 1]."""
    return compute_proportion_ci(*_mask_nan(values, clusters), missing_reason)


def compute_wilson_interval(
    proportion: np.ndarray, sample_size: np.ndarray, quantile: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(p + k / 2 +/- sqrt(k * p * (1 - p) + k^2 / 4)) / (1 + k), where k = quantile^2 / sample_size."""
    k = quantile**2 / sample_size
    center = proportion + k / 2
    half_width = np.sqrt(k * np.maximum(proportion * (1 - proportion), 0) + k**2 / 4)
    low = np.clip((center - half_width) / (1 + k), 0, proportion)
    high = np.clip((center + half_width) / (1 + k), proportion, 1)
    return low, high


def compute_t_quantile(cluster_count: ArrayLike, level: float = 0.975) -> np.ndarray:
    """Student's t quantile with max(cluster_count - 1, 1) degrees of freedom."""
    return np.asarray(stdtrit(np.maximum(np.asarray(cluster_count) - 1, 1), level))


def compute_win_indicator(margin: ArrayLike) -> np.ndarray:
    """1 for a positive margin, 0 for a negative one and 0.5 for zero. NaN stays NaN."""
    return np.asarray((1 + np.sign(np.asarray(margin))) / 2)


def _mask_nan(values: ArrayLike, clusters: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Flat (values, weights, clusters), with weight 0 for each NaN."""
    flat_values = np.asarray(values, float).ravel()
    return np.nan_to_num(flat_values), ~np.isnan(flat_values), np.resize(np.asarray(clusters), len(flat_values))


def _create_jackknife(cluster_labels: ArrayLike) -> ClusterJackknife:
    labels = np.asarray(cluster_labels)
    are_indices = labels.dtype.kind == "i" and labels.min(initial=0) >= 0 and labels.max(initial=0) < 2**31
    return ClusterJackknife(labels if are_indices else np.unique(labels, return_inverse=True)[1])


def _create_estimates(values: np.ndarray, lows: np.ndarray, highs: np.ndarray, missing_reason: str) -> list[Estimate]:
    estimates = []
    for value, low, high in zip(values.tolist(), lows.tolist(), highs.tolist(), strict=True):
        if math.isfinite(value + low + high):
            estimates.append(Estimate(value=value, low=low, high=high))
        else:
            estimates.append(Estimate.unavailable(TOO_FEW_CLUSTERS_REASON if math.isfinite(value) else missing_reason))
    return estimates
