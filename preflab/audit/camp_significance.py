"""The camps test: is disagreement noise, or polarisation (polarization) into two clusters of annotators?

Let x_i be annotator i's choice on a comparison: +1 for the first response, -1 for the second, and 0 for a tie.

Statistic. For each of two groups g, with h the other group, and over pairs of votes on the same comparison:
    within_g = mean(x_i * x_k) for i != k, both in g
    between  = mean(x_i * x_k) for i in g and k in h
    gap_g    = (within_g - between) / 2
Without ties, P(x_i = x_k) = (1 + E[x_i * x_k]) / 2. So gap_g is g's agreement with itself minus its agreement with h.

Null hypothesis. All annotators have the same preference s and differ only in their noise: E[x_i] = c_i * s.
Then within_g is proportional to c_g^2 and between to c_g * c_h, so the noisier group has no positive gap:
    H0: min(gap_0, gap_1) <= 0

p-value. With var_g the cluster jackknife variance of gap_g over C conversations, and T Student's t distribution:
    p_g = 2 * P(T_{C - 1} > gap_g / sqrt(var_g))
    p   = max(p_0, p_1)
The maximum makes this an intersection-union test: each gap must be significant.

Groups that are fitted to noise also have positive gaps on the votes that they were fitted to. A permutation test would
correct for that by refitting many times. This test uses 5-fold cross-validation instead: each vote is labelled with
the group that its annotator gets from the other folds. The factor 2 in p_g allows for the dependence between folds.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, stdtr

from preflab.audit.annotator_embedding import UNASSIGNED, AgreementMatrix, cluster_annotators
from preflab.audit.votes import Votes
from preflab.stats.intervals import ClusterJackknife

SIGNIFICANCE_LEVEL = 0.05

_FOLD_COUNT = 5
_MIN_GAP = 0.02  # with enough votes, a negligible gap would be significant
_MIN_GROUP_SIZE = 2
_MIN_GAP_CLUSTERS = 5
_MIN_COMPARISON_VARIANCE = 0.15  # var_g >= this / comparison count, since a few comparisons may be equal by chance
_POSITION_BIAS_SIGNIFICANCE_LEVEL = 0.01


class CampsTestResult(NamedTuple):
    p_value: float
    groups: np.ndarray  # [annotators]: 0, 1 or UNASSIGNED, fitted on all votes


class _GapTest(NamedTuple):
    gap: float
    p_value: float


class _GroupSums(NamedTuple):
    """Sums over one group's votes. All arrays are [comparisons]."""

    vote_count: np.ndarray
    choice_sum: np.ndarray
    squared_choice_sum: np.ndarray


def run_camps_test(votes: Votes) -> CampsTestResult:
    """Every vote must be named, be its annotator's only vote on the comparison, and have a peer."""
    # Annotators who favour the same display position agree with each other, so that bias is subtracted first.
    has_position_bias = _detect_differing_position_bias(votes)
    choices = votes.choice.astype(float)
    if has_position_bias:
        choices -= _compute_position_bias(votes) * votes.display_order

    matrix = AgreementMatrix.from_votes(votes, choices, np.arange(len(votes)))
    groups = cluster_annotators(matrix)
    vote_groups = _assign_out_of_fold_groups(votes, choices, matrix)
    gap_tests = _compute_gap_tests(votes, choices, vote_groups)
    p_value = max(test.p_value for test in gap_tests)

    min_gap = min(test.gap for test in gap_tests)
    min_group_size = min(np.sum(groups == group) for group in (0, 1))
    if min_gap < _MIN_GAP or min_group_size < _MIN_GROUP_SIZE:
        p_value = max(p_value, SIGNIFICANCE_LEVEL)
    elif has_position_bias and _can_position_bias_explain_gaps(votes, vote_groups, groups):
        p_value = 1.0
    return CampsTestResult(p_value=p_value, groups=groups)


def _assign_out_of_fold_groups(votes: Votes, choices: np.ndarray, matrix: AgreementMatrix) -> np.ndarray:
    """For each vote, its annotator's group when the annotators are clustered without the vote's fold."""
    folds = votes.cluster % _FOLD_COUNT
    vote_groups = np.full(len(votes), UNASSIGNED)
    for fold in range(_FOLD_COUNT):
        rows = np.flatnonzero(folds == fold)
        training_matrix = matrix - AgreementMatrix.from_votes(votes, choices, rows)
        vote_groups[rows] = cluster_annotators(training_matrix)[votes.annotator.codes[rows]]
    return vote_groups


def _compute_gap_tests(votes: Votes, choices: np.ndarray, vote_groups: np.ndarray) -> list[_GapTest]:
    """gap_g and p_g for g = 0 and 1."""
    first, second = (
        _GroupSums(
            vote_count=votes.sum_by_comparison(in_group),
            choice_sum=votes.sum_by_comparison(choices * in_group),
            squared_choice_sum=votes.sum_by_comparison(choices**2 * in_group),
        )
        for in_group in (vote_groups == 0, vote_groups == 1)
    )
    # If comparisons have three or more votes, within_g and between are measured on the same comparisons.
    # Otherwise a team that was assigned easier comparisons would look like a camp.
    is_paired = bool(np.median(votes.count_comparison_votes()) >= 3)
    clusters = votes.comparisons.cluster
    return [
        _compute_gap_test(first, second, clusters, is_paired=is_paired),
        _compute_gap_test(second, first, clusters, is_paired=is_paired),
    ]


def _compute_gap_test(group: _GroupSums, other: _GroupSums, clusters: np.ndarray, *, is_paired: bool) -> _GapTest:
    # The mean products on each comparison. The sum of x_i * x_k over i != k is sum(x)^2 - sum(x^2).
    within_pair_counts = group.vote_count * (group.vote_count - 1)
    between_pair_counts = group.vote_count * other.vote_count
    within = (group.choice_sum**2 - group.squared_choice_sum) / np.maximum(within_pair_counts, 1)
    between = group.choice_sum * other.choice_sum / np.maximum(between_pair_counts, 1)

    within_weights = within_pair_counts > 0
    between_weights = between_pair_counts > 0
    if is_paired:
        within_weights = between_weights = (group.vote_count - 1) * (within_weights & between_weights)

    statistic = ClusterJackknife(clusters).compute_difference_of_means(within, within_weights, between, between_weights)
    gap = float(statistic.value[0]) / 2
    has_enough_clusters = np.count_nonzero(np.bincount(clusters, within_weights)) >= _MIN_GAP_CLUSTERS
    if not (gap > 0 and has_enough_clusters):
        return _GapTest(gap=0.0, p_value=1.0)

    variance = max(statistic.variance[0] / 4, _MIN_COMPARISON_VARIANCE / np.count_nonzero(within_weights))
    p_value = 2 * stdtr(statistic.cluster_count[0] - 1, -gap / math.sqrt(variance))
    return _GapTest(gap=gap, p_value=float(p_value))


def _detect_differing_position_bias(votes: Votes) -> bool:
    """Whether some annotators choose the response shown first more often than their peers do.

    With r = display_order * (choice - mean choice of the peers), each annotator has z^2 = sum(r)^2 / sum(r^2).
    The p-value is the smaller of a chi-squared test on sum(z^2) and a Bonferroni-corrected test on max(z^2).
    """
    peer_means = votes.sum_over_peers(votes.choice) / votes.sum_over_peers(np.ones(len(votes)))
    residuals = votes.display_order * (votes.choice - peer_means)
    sums = np.bincount(votes.annotator.codes, residuals)
    squared_sums = np.bincount(votes.annotator.codes, residuals**2)
    z_squared = sums[squared_sums > 0] ** 2 / squared_sums[squared_sums > 0]
    if not len(z_squared):
        return False
    omnibus_p_value = chdtrc(len(z_squared), z_squared.sum())
    outlier_p_value = len(z_squared) * chdtrc(1, z_squared.max())
    return bool(min(omnibus_p_value, outlier_p_value) < _POSITION_BIAS_SIGNIFICANCE_LEVEL)


def _compute_position_bias(votes: Votes) -> np.ndarray:
    """For each vote, its annotator's mean of choice * display_order over the votes with a known order."""
    codes = votes.annotator.codes
    ordered_counts = np.bincount(codes, votes.display_order != 0)
    biases = np.bincount(codes, votes.choice * votes.display_order) / np.maximum(ordered_counts, 1)
    return np.asarray(biases[codes])


def _can_position_bias_explain_gaps(votes: Votes, vote_groups: np.ndarray, groups: np.ndarray) -> bool:
    """Whether the mean unadjusted gap is at most the groups' difference in P(choosing the response shown first)."""
    mean_gap = np.mean([test.gap for test in _compute_gap_tests(votes, votes.choice, vote_groups)])
    position_choices = votes.choice * votes.display_order
    first_bias, second_bias = (position_choices[groups[votes.annotator.codes] == group].mean() for group in (0, 1))
    return bool(mean_gap <= abs(first_bias - second_bias) / 2)
