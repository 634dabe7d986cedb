"""A cross-validated estimate of the agreement that results from dropping the least reliable annotators."""

from dataclasses import dataclass

import numpy as np

from preflab.audit.camps import CampAnalysis
from preflab.audit.reliability import compute_reliability
from preflab.audit.votes import Votes
from preflab.stats.agreement import DECIDED_ROWS, count_agreeing_pairs, count_votes
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import ClusterJackknife

_FOLD_COUNT = 2
_RANDOM_DROP_COUNT = 10


@dataclass(frozen=True)
class DropEffect:
    """Pooled agreement without ties."""

    raters: int  # the number of annotators dropped
    before: Estimate
    after: Estimate
    after_a_random_drop: Estimate


def measure_drop_effect(votes: Votes, camps: CampAnalysis, annotator_count: int) -> DropEffect:
    """Choose the annotators on one half of the conversations, and drop them from the other half.

    Dropping those who disagree raises in-sample agreement even if all votes are random.
    """
    votes = votes.named.without_repeats
    folds = votes.cluster % _FOLD_COUNT
    is_dropped = np.zeros(len(votes), bool)
    for fold in range(_FOLD_COUNT):
        reliabilities = compute_reliability(votes.filter(folds != fold), camps).posterior.value
        least_reliable_codes = np.argsort(reliabilities, kind="stable")[:annotator_count]
        is_dropped |= (folds == fold) & np.isin(votes.annotator.codes, least_reliable_codes)

    rng = np.random.default_rng(0)
    annotator_codes = np.unique(votes.annotator.codes)
    random_pair_counts = np.zeros((2, len(votes.comparisons)))
    for _ in range(_RANDOM_DROP_COUNT):
        random_codes = rng.choice(annotator_codes, annotator_count, replace=False)
        random_pair_counts += _count_decided_pairs(votes, ~np.isin(votes.annotator.codes, random_codes))

    jackknife = ClusterJackknife(votes.comparisons.cluster)

    def estimate_agreement(pair_counts: np.ndarray) -> Estimate:
        agreeing_pairs, all_pairs = pair_counts
        return jackknife.estimate_proportions(agreeing_pairs, all_pairs, "no overlap is left")[0]

    return DropEffect(
        raters=annotator_count,
        before=estimate_agreement(_count_decided_pairs(votes, np.ones(len(votes), bool))),
        after=estimate_agreement(_count_decided_pairs(votes, ~is_dropped)),
        after_a_random_drop=estimate_agreement(random_pair_counts / _RANDOM_DROP_COUNT),
    )


def _count_decided_pairs(votes: Votes, mask: np.ndarray) -> np.ndarray:
    """[2, comparisons]: the agreeing pairs and all pairs, among the decided votes in `mask`."""
    counts = count_votes(votes.comparison_index[mask], votes.choice[mask], len(votes.comparisons))
    return np.array(count_agreeing_pairs(counts[DECIDED_ROWS]))
