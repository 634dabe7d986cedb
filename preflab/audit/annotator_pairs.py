"""Cohen's kappa for the pairs of annotators who share the most comparisons."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from preflab.audit.agreement import widen_degenerate_interval
from preflab.audit.votes import Votes
from preflab.stats.agreement import COEFFICIENT_BOUNDS, compute_cohen_kappa
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import ClusterJackknife

_MAX_ANNOTATORS = 200
_MAX_PAIRS = 500
_MAX_SHARED_COMPARISONS = 10**6  # summed over the pairs
_MIN_PAIRS = 10  # reported even if they exceed _MAX_SHARED_COMPARISONS
_CHOICE_OFFSET = 2  # choices are stored as 1, 2 and 3, since 0 in a sparse matrix means no vote


@dataclass(frozen=True)
class AnnotatorPair:
    first: str
    second: str
    comparisons: int
    agreement: Estimate
    kappa: Estimate  # depends on the orientation, which is that of each comparison's first vote


def compare_annotator_pairs(votes: Votes) -> list[AnnotatorPair]:
    """In decreasing order of shared comparisons."""
    votes = votes.named.without_repeats
    is_shared = votes.count_comparison_votes() > 1
    shared_vote_counts = np.bincount(votes.annotator.codes[is_shared], minlength=votes.annotator_count)
    annotator_codes = np.sort(np.argsort(-shared_vote_counts, kind="stable")[:_MAX_ANNOTATORS])
    choice_matrix = sparse.csc_array(
        (votes.choice + _CHOICE_OFFSET, (votes.comparison_index, votes.annotator.codes)),
        (len(votes.comparisons), votes.annotator_count),
    )[:, annotator_codes]
    first_columns, second_columns, shared_counts = _select_pairs(choice_matrix)

    # Two base-4 digits hold both annotators' choices, which aligns them in one [comparisons, pairs] matrix.
    packed = (4 * choice_matrix[:, first_columns] + choice_matrix[:, second_columns]).tocoo()
    first_digits, second_digits = np.divmod(packed.data, 4)
    both_voted = (first_digits > 0) & (second_digits > 0)
    first_choices = first_digits[both_voted] - _CHOICE_OFFSET
    second_choices = second_digits[both_voted] - _CHOICE_OFFSET

    clusters = votes.comparisons.cluster[packed.row[both_voted]]
    jackknife = ClusterJackknife(clusters, packed.col[both_voted], len(shared_counts))
    is_equal = first_choices == second_choices
    agreements = jackknife.estimate_proportions(is_equal, np.ones(len(is_equal)), "they share no comparison")
    kappas = compute_cohen_kappa(first_choices, second_choices, jackknife).to_estimates(
        "it is undefined, because both always gave one answer", COEFFICIENT_BOUNDS
    )
    names = [votes.annotator.categories[code] for code in annotator_codes]
    return [
        AnnotatorPair(
            first=names[first_columns[pair]],
            second=names[second_columns[pair]],
            comparisons=shared_count,
            agreement=agreements[pair],
            kappa=widen_degenerate_interval(kappas[pair], agreements[pair]),
        )
        for pair, shared_count in enumerate(shared_counts.tolist())
    ]


def _select_pairs(choice_matrix: sparse.csc_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two column indices and the number of shared comparisons of each selected pair."""
    has_voted = (choice_matrix > 0).astype(np.int32)
    overlap = sparse.triu(has_voted.T @ has_voted, 1).tocoo()
    order = np.lexsort((overlap.col, overlap.row, -overlap.data))[:_MAX_PAIRS]
    is_within_budget = np.cumsum(overlap.data[order]) <= _MAX_SHARED_COMPARISONS
    order = order[is_within_budget | (np.arange(len(order)) < _MIN_PAIRS)]
    return overlap.row[order], overlap.col[order], overlap.data[order]
