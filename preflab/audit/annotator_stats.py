"""Statistics of each annotator's votes. Every vote must be named, and each result has one entry for each name."""

import numpy as np
from scipy import sparse

from preflab.audit.timestamps import NO_TIMESTAMPS_REASON
from preflab.audit.votes import Votes
from preflab.records.keys import KeyGroups, combine_keys
from preflab.stats.agreement import count_agreeing_pairs, count_votes
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import ClusterJackknife, GroupStatistics

_MAX_INTERVAL_SECONDS = 1800  # a longer interval between two votes is not counted as time spent voting
_MAX_LOG_SECONDS = 20  # keeps exp() of a wide interval's upper end finite


def estimate_gold_accuracy(votes: Votes) -> list[Estimate]:
    is_correct = votes.choice == np.sign(votes.gold - 0.5)
    return _estimate_rates(votes, is_correct, ~np.isnan(votes.gold), "no vote is on a gold item")


def estimate_first_position_rate(votes: Votes) -> list[Estimate]:
    """The fraction of decided votes that are for the response shown first."""
    position_choices = votes.choice * votes.display_order
    return _estimate_rates(votes, position_choices > 0, position_choices != 0, "the order shown is not known")


def compute_relative_position_bias(votes: Votes) -> GroupStatistics:
    """P(choosing the response shown first), minus the fraction of peers who choose that same response."""
    has_position_choice = votes.choice * votes.display_order != 0
    peer_counts = votes.sum_over_peers(votes.choice != 0) * has_position_choice
    peer_means = votes.sum_over_peers(votes.choice) / np.maximum(peer_counts, 1)
    has_peers = peer_counts > 0
    differences = votes.display_order * (votes.choice - peer_means) / 2 * has_peers
    return votes.annotator_jackknife.compute_statistic(np.divide, differences, has_peers)


def estimate_repeat_consistency(votes: Votes) -> list[Estimate]:
    """The fraction of an annotator's pairs of votes on the same comparison that are equal."""
    groups = votes.repeat_groups
    agreeing_pairs, all_pairs = count_agreeing_pairs(count_votes(groups.group_ids, votes.choice, len(groups)))
    is_repeated = all_pairs > 0
    jackknife = _create_jackknife(votes, groups.first_rows[is_repeated])
    return jackknife.estimate_proportions(
        agreeing_pairs[is_repeated], all_pairs[is_repeated], "no comparison is repeated"
    )


def estimate_cycle_rate(votes: Votes) -> list[Estimate]:
    """The fraction of intransitive triples, among the triples of responses whose three pairs an annotator decided."""
    comparisons = votes.comparisons
    votes = votes.without_repeats
    votes = votes.filter((votes.choice != 0) & comparisons.compute_multiway_mask()[votes.comparison_index])
    responses = np.array([comparisons.first[votes.comparison_index], comparisons.second[votes.comparison_index]])
    winners_and_losers = np.where(votes.choice > 0, responses, responses[::-1])  # [2, votes]

    # A node is a (response, annotator), and an edge goes from the winner to the loser.
    nodes = KeyGroups.from_keys(combine_keys(winners_and_losers, votes.annotator.codes).ravel())
    winner_nodes, loser_nodes = nodes.group_ids.reshape(2, -1)
    size = len(nodes) + 1  # one unused node keeps the matrix from being empty
    edges = sparse.csr_array((np.ones(len(votes)), (winner_nodes, loser_nodes)), (size, size))
    two_step_paths = edges @ edges
    cyclic_counts = (two_step_paths * edges.T).sum(axis=1)[:-1] / 3  # a cycle is counted at each of its nodes
    transitive_counts = (two_step_paths * edges).sum(axis=1)[:-1]

    jackknife = _create_jackknife(votes, nodes.first_rows % max(len(votes), 1))
    return jackknife.estimate_proportions(
        cyclic_counts, cyclic_counts + transitive_counts, "no three responses were all compared"
    )


def estimate_seconds_per_vote(votes: Votes, timestamps: np.ndarray | None) -> list[Estimate]:
    """The geometric mean of the durations. If no vote has one, it is that of the intervals between timestamps."""
    seconds = votes.duration
    if timestamps is not None and np.isnan(seconds).all():
        order = np.lexsort((timestamps, votes.annotator.codes))
        intervals = np.diff(timestamps[order])
        is_consecutive = (np.diff(votes.annotator.codes[order]) == 0) & (intervals < _MAX_INTERVAL_SECONDS)
        seconds = np.full(len(votes), np.nan)
        seconds[order[1:]] = np.where(is_consecutive, intervals, np.nan)
    rows = np.flatnonzero(seconds > 0)
    jackknife = _create_jackknife(votes, rows)
    log_means = jackknife.estimate_means(np.log(seconds[rows]), np.ones(len(rows)), NO_TIMESTAMPS_REASON)
    return [log_mean.map(lambda value: np.exp(min(value, _MAX_LOG_SECONDS))) for log_mean in log_means]


def estimate_drift(votes: Votes, timestamps: np.ndarray, peer_agreement: np.ndarray) -> list[Estimate]:
    """The mean of `peer_agreement` in the later half of an annotator's votes, minus that in the earlier half.

    Both arrays are [votes], and votes with NaN in either are ignored.
    """
    rows = np.flatnonzero(~np.isnan(timestamps + peer_agreement))
    rows = rows[np.lexsort((timestamps[rows], votes.annotator.codes[rows]))]
    annotators = KeyGroups.from_keys(votes.annotator.codes[rows])
    median_timestamps = timestamps[rows[annotators.first_rows + annotators.count_rows() // 2]]
    is_late = timestamps[rows] >= median_timestamps[annotators.group_ids]
    agreement = peer_agreement[rows]
    drift = _create_jackknife(votes, rows).compute_difference_of_means(agreement, is_late, agreement, ~is_late)
    return drift.to_estimates("too few timed votes are shared with others", bounds=(-1, 1))


def _create_jackknife(votes: Votes, rows: np.ndarray) -> ClusterJackknife:
    return ClusterJackknife(votes.cluster[rows], votes.annotator.codes[rows], votes.annotator_count)


def _estimate_rates(votes: Votes, is_success: np.ndarray, is_trial: np.ndarray, missing_reason: str) -> list[Estimate]:
    if not is_trial.any():  # skips a pass over all votes
        return [Estimate.unavailable(missing_reason)] * votes.annotator_count
    return votes.annotator_jackknife.estimate_proportions(is_success & is_trial, is_trial, missing_reason)
