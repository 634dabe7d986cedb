"""Inter-annotator agreement coefficients, each written as a function of sums over units for `ClusterJackknife`.

A unit is whatever the annotators label, usually a comparison. `counts` is [3, units]: the votes for the second
response, for a tie, and for the first response. Which response is called first is arbitrary, so alpha, Fleiss' kappa
and AC1 are computed on the units together with their mirror images, in which the two responses are swapped.
"""

from collections.abc import Callable

import numpy as np

from preflab.stats.intervals import ClusterJackknife, GroupStatistics

CHOICES = (-1, 0, 1)  # the second response, a tie, and the first response
DECIDED_ROWS = [0, 2]  # the rows of `counts` other than ties
COEFFICIENT_BOUNDS = (-1, 1)


def count_votes(units: np.ndarray, choices: np.ndarray, unit_count: int) -> np.ndarray:
    """Build `counts` from each vote's unit index and its value in CHOICES."""
    cells = np.multiply(choices + 1, unit_count, dtype=np.int64) + units
    return np.bincount(cells, minlength=3 * unit_count).reshape(3, unit_count)


def count_agreeing_pairs(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each unit, the number of pairs of equal votes, and the number of all pairs of votes."""
    vote_counts = counts.sum(axis=0)
    return (counts * (counts - 1)).sum(axis=0) // 2, vote_counts * (vote_counts - 1) // 2


def compute_nominal_alpha(counts: np.ndarray, jackknife: ClusterJackknife) -> GroupStatistics:
    """Krippendorff's alpha = 1 - (n - 1) * sum_u(d_u / (m_u - 1)) / (n^2 - sum_c(n_c^2)).

    Unit u has m_u > 1 votes and d_u ordered pairs of unequal votes. Of all n such votes, n_c are for choice c.
    """

    def compute_alpha(disagreement: np.ndarray, decided: np.ndarray, ties: np.ndarray) -> np.ndarray:
        n = 2 * (decided + ties)  # mirroring doubles every sum, and gives n_c = (decided, 2 * ties, decided)
        return 1 - 2 * disagreement * (n - 1) / (n**2 - 2 * decided**2 - 4 * ties**2)

    agreeing_pairs, all_pairs = count_agreeing_pairs(counts)
    vote_counts = counts.sum(axis=0)
    is_pairable = vote_counts > 1
    disagreement = 2 * (all_pairs - agreeing_pairs) / np.maximum(vote_counts - 1, 1)
    ties = counts[1] * is_pairable
    decided = (vote_counts - counts[1]) * is_pairable
    return jackknife.compute_statistic(compute_alpha, disagreement, decided, ties)


def compute_ordinal_alpha(
    units: np.ndarray, values: np.ndarray, unit_count: int, jackknife: ClusterJackknife, *, is_mirrored: bool
) -> GroupStatistics:
    """Krippendorff's alpha with the ordinal distance. `units` and `values` are [votes].

    The ordinal distance is the squared difference of mid-ranks r, so no table of all pairs of values is needed:
        alpha = 1 - (n - 1) * sum_u(s_u / (m_u - 1)) / s
    where s = n * sum(r^2) - sum(r)^2 over all n votes, and s_u is the same over the m_u votes of unit u.
    If `is_mirrored`, every unit also counts with its values negated.
    """
    vote_counts = np.bincount(units, minlength=unit_count)
    is_pairable = vote_counts[units] > 1
    units, values = units[is_pairable], values[is_pairable]
    ranked_values = np.concatenate([values, -values]) if is_mirrored else values
    _, value_indices, frequencies = np.unique(ranked_values, return_inverse=True, return_counts=True)
    centered_ranks = np.cumsum(frequencies) - frequencies / 2 - len(ranked_values) / 2
    ranks = centered_ranks[value_indices[: len(values)]]
    rank_sums = np.bincount(units, ranks, unit_count)
    squared_rank_sums = np.bincount(units, ranks**2, unit_count)
    correction = 0.5 if is_mirrored else 1.0  # mirroring doubles n, and (2n - 1) / 2 = n - 0.5

    def compute_alpha(within: np.ndarray, n: np.ndarray, rank_sum: np.ndarray, square_sum: np.ndarray) -> np.ndarray:
        return 1 - within * (n - correction) / (n * square_sum - rank_sum**2)

    return jackknife.compute_statistic(
        compute_alpha,
        (vote_counts * squared_rank_sums - rank_sums**2) / np.maximum(vote_counts - 1, 1),
        vote_counts * (vote_counts > 1),
        np.zeros(unit_count) if is_mirrored else rank_sums,  # mirrored ranks cancel
        squared_rank_sums,
    )


def compute_fleiss_kappa(counts: np.ndarray, jackknife: ClusterJackknife) -> GroupStatistics:
    """Fleiss' kappa, whose chance agreement is sum_c(pi_c^2)."""
    return _compute_chance_corrected_agreement(counts, jackknife, lambda sum_of_squares: sum_of_squares)


def compute_gwet_ac1(counts: np.ndarray, jackknife: ClusterJackknife) -> GroupStatistics:
    """Gwet's AC1, whose chance agreement is (1 - sum_c(pi_c^2)) / (category_count - 1)."""
    category_count = 3 if counts[1].any() else 2
    return _compute_chance_corrected_agreement(
        counts, jackknife, lambda sum_of_squares: (1 - sum_of_squares) / (category_count - 1)
    )


def _compute_chance_corrected_agreement(
    counts: np.ndarray, jackknife: ClusterJackknife, compute_chance: Callable[[np.ndarray], np.ndarray]
) -> GroupStatistics:
    """(observed - chance) / (1 - chance), where every unit with two or more votes has the same weight.

    `compute_chance` takes sum_c(pi_c^2), where pi_c is the mean fraction of a unit's votes for choice c.
    """

    def compute_coefficient(agreement: np.ndarray, ties: np.ndarray, unit_count: np.ndarray) -> np.ndarray:
        tie_rate = ties / unit_count
        chance = compute_chance(tie_rate**2 + (1 - tie_rate) ** 2 / 2)  # mirroring splits the rest evenly
        return (agreement / unit_count - chance) / (1 - chance)

    agreeing_pairs, all_pairs = count_agreeing_pairs(counts)
    is_pairable = all_pairs > 0
    agreement = agreeing_pairs / np.maximum(all_pairs, 1)
    tie_fractions = is_pairable * counts[1] / np.maximum(counts.sum(axis=0), 1)
    return jackknife.compute_statistic(compute_coefficient, agreement, tie_fractions, is_pairable)


def compute_kendall_tau(counts: np.ndarray, jackknife: ClusterJackknife) -> GroupStatistics:
    """Kendall's tau-b, pooled over all pairs of annotators who ranked the same responses."""
    decided = counts[0] + counts[2]
    net_concordance = (counts[2] - counts[0]) ** 2 - decided  # concordant - discordant, over ordered pairs of votes
    untied_pairs = decided * (counts.sum(axis=0) - 1)  # ordered pairs whose first vote is not a tie
    return jackknife.compute_statistic(np.divide, net_concordance, untied_pairs)


def compute_cohen_kappa(first: np.ndarray, second: np.ndarray, jackknife: ClusterJackknife) -> GroupStatistics:
    """Cohen's kappa of two annotators' choices, each [comparisons]. It is not mirrored."""

    def compute_kappa(n: np.ndarray, agreeing: np.ndarray, *marginals: np.ndarray) -> np.ndarray:
        chance = sum(a * b for a, b in zip(marginals[:3], marginals[3:], strict=True))  # n^2 * chance agreement
        return (agreeing * n - chance) / (n**2 - chance)

    marginals = [choices == choice for choices in (first, second) for choice in CHOICES]
    return jackknife.compute_statistic(compute_kappa, np.ones(len(first)), first == second, *marginals)
