"""The size of the majorities, and how far the KL-regularised optimal policy would amplify them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from preflab.audit.leaderboard import LeaderboardEntry, compute_leaderboard
from preflab.audit.tallies import VoteTallies
from preflab.audit.votes import Votes
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import ClusterJackknife

_HISTOGRAM_EDGES = np.linspace(0.5, 1, 11).round(12)
_MAX_NEAR_TIE_PROBABILITY = 0.6
_NO_VOTES_REASON = "there are no votes"
_NONE_CONTESTED_REASON = "no pair has both a majority and votes against it"


@dataclass(frozen=True)
class OptimalPolicy:
    """The optimum of RLHF and DPO is proportional to reference * exp(reward / beta).

    With a uniform reference over two responses, it gives the majority's response sigmoid(logit(p) / beta),
    where p is the majority probability.
    """

    beta: float
    majority_share: Estimate  # the mean of that probability over the contested comparisons


@dataclass(frozen=True)
class Margins:
    near_ties: Estimate  # the fraction of comparisons with a majority probability of at most 0.6
    contested: Estimate  # the fraction with a majority and some support for the other response
    majority_votes: Estimate  # the mean majority probability of the contested comparisons
    policies: list[OptimalPolicy]
    histogram: list[int]  # of the majority probability, in bins of 0.05 from 0.5
    leaderboard: list[LeaderboardEntry]


def measure_margins(votes: Votes, betas: list[float]) -> Margins:
    tallies = VoteTallies.from_votes(votes)
    jackknife = ClusterJackknife(votes.comparisons.cluster)
    majority_probability = tallies.majority_probability
    has_votes = tallies.vote_counts > 0
    minority_wins = np.minimum(tallies.first_wins, tallies.vote_counts - tallies.first_wins)
    is_contested = (majority_probability > 0.5) & (minority_wins > 1e-9)
    is_near_tie = has_votes & (majority_probability <= _MAX_NEAR_TIE_PROBABILITY)

    def estimate_contested_mean(values: np.ndarray) -> Estimate:
        mean = jackknife.compute_statistic(np.divide, values * is_contested, is_contested)
        return mean.to_estimates(_NONE_CONTESTED_REASON, bounds=(0.5, 1))[0]

    return Margins(
        near_ties=jackknife.estimate_proportions(is_near_tie, has_votes, _NO_VOTES_REASON)[0],
        contested=jackknife.estimate_proportions(is_contested, has_votes, _NO_VOTES_REASON)[0],
        majority_votes=estimate_contested_mean(majority_probability),
        policies=[
            OptimalPolicy(beta=beta, majority_share=estimate_contested_mean(expit(logit(majority_probability) / beta)))
            for beta in betas
        ],
        histogram=np.histogram(majority_probability[has_votes], _HISTOGRAM_EDGES)[0].tolist(),
        leaderboard=compute_leaderboard(votes.comparisons, tallies),
    )
