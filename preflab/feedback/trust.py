"""A judge's agreement with human votes, and the gain from routing its least confident pairs to human annotators."""

from dataclasses import dataclass

import numpy as np

from preflab.audit.annotator_kinds import group_by_annotator_kind
from preflab.audit.loading import load_labels
from preflab.audit.votes import Votes
from preflab.formats.dataset import RecordDataset
from preflab.stats.agreement import count_agreeing_pairs
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import ClusterJackknife


@dataclass(frozen=True)
class RoutingPoint:
    """The expected agreement if a human annotator relabels a fraction of the pairs."""

    sent: float  # the fraction
    least_confident: float  # if they are the judge's least confident pairs
    at_random: float


@dataclass(frozen=True)
class JudgeTrust:
    judge: str
    against: str  # the reference: "people", "simulated raters" or "gold answers"
    pairs: int
    agreement: Estimate  # of the judge's mean label over orders and principles, with reference votes that are not ties
    people: Estimate  # the inter-annotator agreement of the reference, on the same pairs
    better_than_chance: bool
    routing: list[RoutingPoint]


def measure_trust(dataset: RecordDataset, judge_names: list[str]) -> list[JudgeTrust]:
    """One entry for each judge that shares pairs with the reference, and one for the panel if there are several."""
    judgments = load_labels(dataset.read_unmerged_batches()).answers
    reference_name, reference_counts = _count_reference_votes(judgments)
    panels = {name: [name] for name in judge_names}
    if len(judge_names) > 1:
        panels["the panel"] = judge_names

    entries = []
    for name, members in panels.items():
        votes = judgments.filter(judgments.annotator.match(members)).valid
        if entry := _compare_with_reference(name, votes, reference_name, reference_counts):
            entries.append(entry)
    return entries


def _count_reference_votes(judgments: Votes) -> tuple[str, np.ndarray]:
    """The name of the reference, and its votes for the (second, first) response, [2, comparisons].

    The reference is human votes, or else simulated votes, or else gold labels.
    """
    masks_by_kind = group_by_annotator_kind(judgments)
    kind = "people" if "people" in masks_by_kind else "simulated raters"
    if kind in masks_by_kind:
        votes = judgments.filter(masks_by_kind[kind]).valid.without_repeats
        second_counts, _tie_counts, first_counts = votes.choice_counts
        if second_counts.any() or first_counts.any():
            return kind, np.stack([second_counts, first_counts])
    gold_prefers_second = judgments.sum_by_comparison(judgments.gold < 0.5) > 0
    gold_prefers_first = judgments.sum_by_comparison(judgments.gold > 0.5) > 0
    return "gold answers", np.array([gold_prefers_second, gold_prefers_first], dtype=int)


def _compare_with_reference(
    judge_name: str, votes: Votes, reference_name: str, reference_counts: np.ndarray
) -> JudgeTrust | None:
    has_original_order = votes.sum_by_comparison(votes.display_order > 0) > 0
    has_swapped_order = votes.sum_by_comparison(votes.display_order < 0) > 0
    indices = np.flatnonzero(has_original_order & has_swapped_order & reference_counts.any(axis=0))
    if not len(indices):
        return None

    # All arrays below are [pairs]. margin = mean(p) - 0.5, rounded so that two opposite orders give exactly 0.
    margin_sums = votes.sum_by_comparison(votes.preference - 0.5)[indices]
    margins = np.round(margin_sums / votes.count_by_comparison()[indices], 9)
    second_counts, first_counts = reference_counts[:, indices]
    vote_counts = second_counts + first_counts
    # The reference votes that agree with the judge. If margin == 0, half of them do.
    agreeing_counts = (vote_counts + np.sign(margins) * (first_counts - second_counts)) / 2
    agreeing_vote_pairs, vote_pairs = count_agreeing_pairs(reference_counts[:, indices])

    jackknife = ClusterJackknife(votes.comparisons.cluster[indices])
    (agreement,) = jackknife.estimate_proportions(agreeing_counts, vote_counts, "")
    (human_agreement,) = jackknife.estimate_proportions(
        agreeing_vote_pairs, vote_pairs, "no pair has two people's votes"
    )
    # A new human label agrees at the pair's inter-annotator rate, or else at the overall rate, or else always.
    human_rates = np.where(vote_pairs > 0, agreeing_vote_pairs / np.maximum(vote_pairs, 1), human_agreement.value or 1)
    gains = human_rates * vote_counts - agreeing_counts
    return JudgeTrust(
        judge=judge_name,
        against=reference_name,
        pairs=len(indices),
        agreement=agreement,
        people=human_agreement,
        better_than_chance=bool(agreement.low > 0.5),
        routing=_compute_routing_curve(np.abs(margins), gains, agreeing_counts.sum(), vote_counts.sum()),
    )


def _compute_routing_curve(
    confidences: np.ndarray, gains: np.ndarray, agreeing_count: float, vote_count: float
) -> list[RoutingPoint]:
    """agreement = (agreeing_count + sum of `gains` over the routed pairs) / vote_count, for 0%, 10%, ..., 100%."""
    # Pairs of equal confidence are routed in random order, so the expected gain is linear within each such group.
    _, group_indices = np.unique(confidences, return_inverse=True)
    cumulative_fractions = np.cumulative_sum(np.bincount(group_indices), include_initial=True) / len(confidences)
    cumulative_gains = np.cumulative_sum(np.bincount(group_indices, weights=gains), include_initial=True)

    curve = []
    for fraction in (step / 10 for step in range(11)):
        least_confident_gain = np.interp(fraction, cumulative_fractions, cumulative_gains)
        random_gain = fraction * cumulative_gains[-1]
        point = RoutingPoint(
            sent=fraction,
            least_confident=float((agreeing_count + least_confident_gain) / vote_count),
            at_random=float((agreeing_count + random_gain) / vote_count),
        )
        curve.append(point)
    return curve
