"""Finding and describing camps: clusters of annotators with different preferences.

camp_significance.py defines the test for one split, and annotator_embedding.py the clustering that proposes it.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from preflab.audit.agreement import compute_cross_agreement
from preflab.audit.annotator_embedding import UNASSIGNED
from preflab.audit.camp_significance import SIGNIFICANCE_LEVEL, run_camps_test
from preflab.audit.votes import Votes
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import compute_proportion_ci

_SUBCAMP_SIGNIFICANCE_LEVEL = 0.005
_MAX_CAMPS = 8
_MIN_ANNOTATORS = 4
_MIN_CLUSTERS = 10
_MIN_PEER_VOTES = 50  # for the median annotator; below this, the test has too little power to report "none found"


@dataclass(frozen=True)
class Camp:
    members: list[str]
    share_of_votes: float
    agreement_within: Estimate  # without ties
    agreement_with_others: Estimate  # without ties
    overruled: Estimate  # the fraction of its preferences that the vote-weighted mean of all camps reverses


@dataclass(frozen=True)
class CampAnalysis:
    verdict: Literal["camps", "none found", "cannot tell"]
    reason: str
    p_value: float | None = None
    camps: list[Camp] = field(default_factory=list)  # largest first
    unplaced: list[str] = field(default_factory=list)  # annotators who agree with no camp, or share no comparison

    def get_camp_indices(self, annotator_names: list[str]) -> np.ndarray:
        """Each annotator's index in `camps`, or UNASSIGNED. An extra last element serves the anonymous code -1."""
        indices = {name: index for index, camp in enumerate(self.camps) for name in camp.members}
        return np.array([*(indices.get(name, UNASSIGNED) for name in annotator_names), UNASSIGNED])

    def get_vote_camps(self, votes: Votes) -> np.ndarray:
        return self.get_camp_indices(votes.annotator.categories)[votes.annotator.codes]


def find_camps(votes: Votes) -> CampAnalysis:
    named_votes = votes.named.without_repeats
    shared_votes = _filter_shared_votes(named_votes)
    peer_vote_counts = np.bincount(shared_votes.annotator.codes, shared_votes.count_comparison_votes() - 1)
    if not len(named_votes):
        return CampAnalysis(verdict="cannot tell", reason="the votes do not say who gave them")
    if not len(shared_votes):
        return CampAnalysis(verdict="cannot tell", reason="no comparison has votes from two named raters")
    if np.count_nonzero(peer_vote_counts) < _MIN_ANNOTATORS:
        return CampAnalysis(verdict="cannot tell", reason="two camps need at least four raters who share comparisons")
    if np.count_nonzero(np.bincount(shared_votes.cluster)) < _MIN_CLUSTERS:
        return CampAnalysis(verdict="cannot tell", reason=f"raters share fewer than {_MIN_CLUSTERS} conversations")

    p_value, groups = run_camps_test(shared_votes)
    if p_value < SIGNIFICANCE_LEVEL:
        return _describe_camps(named_votes, _split_recursively(shared_votes, groups), p_value)
    if np.median(peer_vote_counts[shared_votes.annotator.codes]) < _MIN_PEER_VOTES:
        reason = f"a typical rater's votes meet fewer than {_MIN_PEER_VOTES} votes by others"
        return CampAnalysis(verdict="cannot tell", reason=reason, p_value=p_value)
    reason = "no two groups each agree with themselves more than with the other"
    return CampAnalysis(verdict="none found", reason=reason, p_value=p_value)


def compute_camp_choices(votes: Votes, vote_camps: np.ndarray, camp_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each camp's mean choice and its number of votes. Both are [camps, comparisons]."""
    masks = [vote_camps == camp for camp in range(camp_count)]
    vote_counts = np.array([votes.sum_by_comparison(mask) for mask in masks])
    choice_sums = np.array([votes.sum_by_comparison(votes.choice * mask) for mask in masks])
    return choice_sums / np.maximum(vote_counts, 1), vote_counts


def _filter_shared_votes(votes: Votes) -> Votes:
    return votes.filter(votes.count_comparison_votes() > 1)


def _split_recursively(votes: Votes, groups: np.ndarray) -> np.ndarray:
    """Run the test within each camp at a stricter level, until no camp splits. `groups` is [annotators]."""
    camp_count = 2
    untested_camps = [0, 1]
    while untested_camps and camp_count < _MAX_CAMPS:
        camp = untested_camps.pop()
        is_member = groups == camp
        camp_votes = _filter_shared_votes(votes.filter(is_member[votes.annotator.codes]))
        if is_member.sum() < _MIN_ANNOTATORS or not len(camp_votes):
            continue
        p_value, subgroups = run_camps_test(camp_votes)
        if p_value < _SUBCAMP_SIGNIFICANCE_LEVEL:
            groups = np.where(is_member & (subgroups == 1), camp_count, groups)
            untested_camps += [camp, camp_count]
            camp_count += 1
    return groups


def _describe_camps(votes: Votes, groups: np.ndarray, p_value: float) -> CampAnalysis:
    names = np.array(votes.annotator.categories)
    camp_count = groups.max() + 1
    vote_camps = groups[votes.annotator.codes]
    mean_choices, vote_counts = compute_camp_choices(votes, vote_camps, camp_count)
    vote_fractions = vote_counts.sum(axis=1) / vote_counts.sum()
    pooled_choices = np.sign(np.round(vote_fractions @ mean_choices, 9))
    has_several_camps = (vote_counts > 0).sum(axis=0) > 1

    def describe_camp(camp: int) -> Camp:
        in_camp = vote_camps == camp
        in_other_camp = ~in_camp & (vote_camps != UNASSIGNED)
        is_overruled = (1 - pooled_choices * np.sign(mean_choices[camp])) / 2  # 0.5 if the pooled choice is a tie
        has_preference = has_several_camps & (mean_choices[camp] != 0)
        return Camp(
            members=names[groups == camp].tolist(),
            share_of_votes=float(vote_fractions[camp]),
            agreement_within=compute_cross_agreement(votes, in_camp, in_camp).pooled_no_ties,
            agreement_with_others=compute_cross_agreement(votes, in_camp, in_other_camp).pooled_no_ties,
            overruled=compute_proportion_ci(is_overruled, has_preference, votes.comparisons.cluster),
        )

    # Camps of equal size are ordered by their first member.
    camp_order = sorted(range(camp_count), key=lambda camp: (-np.sum(groups == camp), np.argmax(groups == camp)))
    return CampAnalysis(
        verdict="camps",
        reason="each camp agrees with itself more than with the others, on votes that were not used to find it",
        p_value=p_value,
        camps=[describe_camp(camp) for camp in camp_order],
        unplaced=names[(groups == UNASSIGNED) & (votes.count_by_annotator() > 0)].tolist(),
    )
