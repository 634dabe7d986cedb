"""The accuracy and calibration of a model's rewards against the votes."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, stdtr

from preflab.audit.tallies import VoteTallies
from preflab.audit.votes import Responses, Votes
from preflab.errors import PreflabError
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import ClusterJackknife

_BAND_UPPER_EDGES = {"to 60%": 0.6, "60-70%": 0.7, "70-80%": 0.8, "80-90%": 0.9, "over 90%": 1.0}
_NO_DECIDED_VOTES_REASON = "no scored pair has a decided vote"


@dataclass(frozen=True)
class MarginBand:
    """The comparisons whose majority probability is in one range."""

    name: str
    pairs: int
    accuracy: Estimate
    predicted: Estimate  # the model's probability for the majority's response
    observed: Estimate  # the fraction of votes for that response


@dataclass(frozen=True)
class PairedAccuracyTest:
    other_accuracy: Estimate
    difference: Estimate  # this model's accuracy minus the other's, on the same votes
    p_value: float | None


@dataclass(frozen=True, kw_only=True)
class RewardAccuracy:
    held_out: bool  # False if no scored vote is held out, in which case the model may have trained on these
    votes: int
    accuracy: Estimate  # against single votes, without ties
    longer_wins: Estimate  # the accuracy of the length baseline
    shorter_wins: Estimate | None = None  # set only if the training votes favour the shorter response
    bands: list[MarginBand]
    against: PairedAccuracyTest | None


def select_scored_votes(votes: Votes) -> Votes:
    """The held-out votes whose two responses have rewards, or all such votes if none is held out."""
    reward_margins = votes.comparisons.compute_difference(votes.comparisons.responses.reward)
    votes = votes.filter(~np.isnan(reward_margins)[votes.comparison_index])
    return votes.filter(votes.is_held_out) if votes.is_held_out.any() else votes


def is_shorter_preferred(votes: Votes) -> bool:
    """Whether the shorter response wins more of the training votes, or of all votes if every one is held out."""
    if not votes.is_held_out.all():
        votes = votes.filter(~votes.is_held_out)
    length_signs = np.sign(np.nan_to_num(votes.comparisons.compute_difference(votes.comparisons.responses.length)))
    tallies = VoteTallies.from_votes(votes)
    return bool(length_signs @ (tallies.first_wins - tallies.vote_counts / 2) < 0)


def measure_reward_accuracy(
    votes: Votes, other_responses: Responses | None, *, include_shorter_baseline: bool
) -> RewardAccuracy:
    """`other_responses` holds a second model's rewards, for a paired test."""
    jackknife = ClusterJackknife(votes.comparisons.cluster)
    decided_counts = _count_decided_votes(votes)

    def estimate_accuracy(margins: np.ndarray) -> Estimate:
        correct_counts = _count_correct_votes(votes, margins)
        return jackknife.estimate_proportions(correct_counts, decided_counts, _NO_DECIDED_VOTES_REASON)[0]

    length_margins = votes.comparisons.compute_difference(votes.comparisons.responses.length)
    return RewardAccuracy(
        held_out=bool(votes.is_held_out.any()),
        votes=len(votes),
        accuracy=estimate_accuracy(_compute_reward_margins(votes)),
        longer_wins=estimate_accuracy(length_margins),
        shorter_wins=estimate_accuracy(-length_margins) if include_shorter_baseline else None,
        bands=_compute_bands(votes),
        against=None if other_responses is None else _run_paired_test(votes, other_responses, jackknife),
    )


def compute_reward_disagreement(votes: Votes) -> np.ndarray:
    """-reward margin * (P(the first response wins) - 0.5), which is positive where the model opposes the majority."""
    return np.asarray(-_compute_reward_margins(votes) * (VoteTallies.from_votes(votes).first_probability - 0.5))


def _compute_reward_margins(votes: Votes) -> np.ndarray:
    """reward(first) - reward(second) for each comparison, or 0 if either is unscored."""
    return np.nan_to_num(votes.comparisons.compute_difference(votes.comparisons.responses.reward))


def _count_decided_votes(votes: Votes) -> np.ndarray:
    second_counts, _, first_counts = votes.choice_counts
    return np.asarray(first_counts + second_counts)


def _count_correct_votes(votes: Votes, margins: np.ndarray) -> np.ndarray:
    """For each comparison, the decided votes that sign(margin) predicts. A margin of 0 or NaN gets half of them."""
    second_counts, _, first_counts = votes.choice_counts
    predictions = np.sign(np.nan_to_num(margins))
    return np.asarray(first_counts + second_counts + predictions * (first_counts - second_counts)) / 2


def _compute_bands(votes: Votes) -> list[MarginBand]:
    tallies = VoteTallies.from_votes(votes)
    vote_counts = tallies.vote_counts
    band_indices = np.searchsorted(list(_BAND_UPPER_EDGES.values()), tallies.majority_probability)
    jackknife = ClusterJackknife(votes.comparisons.cluster, band_indices, len(_BAND_UPPER_EDGES))
    pair_counts = np.bincount(band_indices[vote_counts > 0], minlength=len(_BAND_UPPER_EDGES)).tolist()

    reward_margins = _compute_reward_margins(votes)
    correct_counts = _count_correct_votes(votes, reward_margins)
    majority_signs = np.sign(np.round(tallies.first_probability - 0.5, 12))
    majority_wins = np.where(majority_signs < 0, vote_counts - tallies.first_wins, tallies.first_wins)
    predicted_wins = expit(reward_margins * majority_signs) * vote_counts

    reason = _NO_DECIDED_VOTES_REASON
    accuracies = jackknife.estimate_proportions(correct_counts, _count_decided_votes(votes), reason)
    predicted = jackknife.compute_statistic(np.divide, predicted_wins, vote_counts).to_estimates(reason, bounds=(0, 1))
    observed = jackknife.estimate_proportions(majority_wins, vote_counts, reason)
    return [
        MarginBand(
            name=name,
            pairs=pair_counts[band],
            accuracy=accuracies[band],
            predicted=predicted[band],
            observed=observed[band],
        )
        for band, name in enumerate(_BAND_UPPER_EDGES)
        if pair_counts[band]
    ]


def _run_paired_test(votes: Votes, other_responses: Responses, jackknife: ClusterJackknife) -> PairedAccuracyTest:
    """A two-sided t-test of the difference in accuracy, on the comparisons that both models scored."""
    other_rewards = _look_up_rewards(votes.comparisons.responses.key, other_responses)
    other_margins = votes.comparisons.compute_difference(other_rewards)
    is_scored = ~np.isnan(other_margins)
    decided_counts = _count_decided_votes(votes) * is_scored
    if not decided_counts.any():
        raise PreflabError(
            "The file given to --against has no rewards for these pairs. Score the same data with both models."
        )
    correct_counts = _count_correct_votes(votes, _compute_reward_margins(votes)) * is_scored
    other_correct_counts = _count_correct_votes(votes, other_margins) * is_scored

    difference = jackknife.compute_statistic(np.divide, correct_counts - other_correct_counts, decided_counts)
    t_statistic = abs(difference.value[0]) / math.sqrt(max(difference.variance[0], 1e-18))
    degrees_of_freedom = max(difference.cluster_count[0] - 1, 1)
    reason = _NO_DECIDED_VOTES_REASON
    return PairedAccuracyTest(
        other_accuracy=jackknife.estimate_proportions(other_correct_counts, decided_counts, reason)[0],
        difference=difference.to_estimates(reason, bounds=(-1, 1))[0],
        p_value=float(2 * stdtr(degrees_of_freedom, -t_statistic)),
    )


def _look_up_rewards(keys: np.ndarray, responses: Responses) -> np.ndarray:
    """The reward of the response with each key, or NaN if there is none."""
    order = np.argsort(responses.key)
    indices = order[np.searchsorted(responses.key[order], keys).clip(max=len(order) - 1)]
    return np.where(responses.key[indices] == keys, responses.reward[indices], np.nan)
