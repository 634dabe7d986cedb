"""Annotator reliability: agreement with peers without ties, shrunk towards the panel's mean by empirical Bayes."""

from dataclasses import dataclass

import numpy as np

from preflab.audit.camps import CampAnalysis
from preflab.audit.votes import Votes
from preflab.stats.intervals import GroupStatistics

_MIN_PRIOR_STD = 0.03  # of reliability across annotators
_MIN_VARIANCE = 1e-6
_MAX_BERNOULLI_VARIANCE = 0.25
_POSTERIOR_CLUSTER_COUNT = 1000  # the posterior is normal, and Student's t with this many clusters is close to it
_MAX_VOTE_WEIGHT = 2


@dataclass(frozen=True)
class Reliability:
    """The statistics have one entry for each annotator name."""

    observed: GroupStatistics
    posterior: GroupStatistics
    median: float  # of the observed values, weighted by votes; NaN if no vote has a peer

    def compute_vote_weights(self) -> np.ndarray:
        """clip((posterior - 0.5) / (median - 0.5), 0, 2), or 1 for an annotator without peers."""
        weights = (self.posterior.value - 0.5) / (self.median - 0.5)
        return np.nan_to_num(np.clip(weights, 0, _MAX_VOTE_WEIGHT), nan=1.0)


def compute_reliability(votes: Votes, camps: CampAnalysis) -> Reliability:
    """Every vote must be named. If there are camps, each annotator is compared with the camp that they match best."""
    vote_camps = camps.get_vote_camps(votes)
    peer_masks = [vote_camps == camp for camp in range(len(camps.camps))] or [np.ones(len(votes), bool)]
    candidates = np.array([_measure_peer_agreement(votes, mask) for mask in peer_masks])  # [camps, 4, annotators]
    lower_bounds = candidates[:, 0] - np.sqrt(candidates[:, 1])  # agreement - its standard error
    best_camps = np.argmax(np.nan_to_num(lower_bounds, nan=-1), axis=0)
    agreement, variance, cluster_count, vote_count = candidates[best_camps, :, np.arange(votes.annotator_count)].T

    observed = GroupStatistics(agreement, variance, cluster_count)
    has_peers = vote_count > 0
    if not has_peers.any():
        return Reliability(observed=observed, posterior=observed, median=np.nan)

    # The normal prior is fitted by the method of moments.
    weights = vote_count[has_peers]
    prior_mean = np.average(agreement[has_peers], weights=weights)
    excess_variance = np.average((agreement[has_peers] - prior_mean) ** 2 - variance[has_peers], weights=weights)
    prior_variance = max(excess_variance, _MIN_PRIOR_STD**2)
    data_weight = prior_variance / (prior_variance + variance)
    posterior = GroupStatistics(
        value=prior_mean + data_weight * (agreement - prior_mean),
        variance=data_weight * variance,
        cluster_count=np.full(votes.annotator_count, _POSTERIOR_CLUSTER_COUNT),
    )
    median = float(np.median(np.repeat(agreement[has_peers], weights.astype(int))))
    return Reliability(observed=observed, posterior=posterior, median=median)


def _measure_peer_agreement(votes: Votes, peer_mask: np.ndarray) -> list[np.ndarray]:
    """Each annotator's mean agreement with the decided votes in `peer_mask`.

    Returns [agreement, its variance, cluster count, count of votes with such peers], each of which is [annotators].
    """
    is_decided = votes.choice != 0
    peer_vote_count = votes.sum_over_peers(peer_mask & is_decided) * is_decided
    has_peers = peer_vote_count > 0
    peer_choice_sum = votes.sum_over_peers(peer_mask * votes.choice)
    agreement = (0.5 + votes.choice * peer_choice_sum / np.maximum(2 * peer_vote_count, 1)) * has_peers
    statistic = votes.annotator_jackknife.compute_statistic(np.divide, agreement, has_peers)
    vote_count = np.bincount(votes.annotator.codes, has_peers, votes.annotator_count)

    # The jackknife variance of a few equal votes is 0, so the variance of independent votes is its floor.
    vote_variance = agreement[has_peers].var() if has_peers.any() else _MAX_BERNOULLI_VARIANCE
    variance = np.maximum(statistic.variance, vote_variance / np.maximum(vote_count, 1))
    variance = np.where(np.isfinite(statistic.variance), variance, _MAX_BERNOULLI_VARIANCE)
    return [statistic.value, np.maximum(variance, _MIN_VARIANCE), statistic.cluster_count, vote_count]
