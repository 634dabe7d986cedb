"""A profile of each named annotator, with flags for the outliers."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from preflab.audit import annotator_stats
from preflab.audit.camps import CampAnalysis
from preflab.audit.reliability import Reliability, compute_reliability
from preflab.audit.timestamps import TimestampError, parse_timestamps
from preflab.audit.votes import Votes
from preflab.stats.agreement import CHOICES
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import GroupStatistics, compute_t_quantile

_NO_PEERS_REASON = "nobody else voted on the same comparisons"
_MIN_OBSERVATIONS = 10  # the votes, or for a Bonferroni-corrected test the clusters, that a flag needs
_FLAG_SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class AnnotatorProfile:
    name: str
    votes: int
    camp: int | None  # numbered from 1
    agreement: Estimate  # with all peers, including ties
    reliability: Estimate  # see reliability.py
    gold: Estimate  # accuracy on gold items
    repeats: Estimate  # consistency on repeated comparisons
    cycles: Estimate  # the fraction of intransitive triples
    first_side: Estimate  # the fraction of decided votes for the response shown first
    side_lean: Estimate  # `first_side` minus the fraction of peers who choose the same responses
    ties: Estimate
    skips: Estimate
    seconds: Estimate  # per vote
    drift: Estimate  # agreement in the later half of the votes minus that in the earlier half
    flags: list[str] = field(default_factory=list)


def profile_annotators(answers: Votes, camps: CampAnalysis) -> list[AnnotatorProfile]:
    """In increasing order of reliability. Annotators without a reliability come last."""
    answers = answers.named
    votes = answers.valid
    if not len(votes):
        return []
    reliability = compute_reliability(votes, camps)
    position_bias = annotator_stats.compute_relative_position_bias(votes)
    estimates = _estimate_profile_fields(answers, reliability, position_bias)
    names = answers.annotator.categories
    vote_counts = votes.count_by_annotator().tolist()
    camp_indices = camps.get_camp_indices(names).tolist()
    profiles = {
        code: AnnotatorProfile(
            name=names[code],
            votes=vote_counts[code],
            camp=camp_indices[code] + 1 if camp_indices[code] >= 0 else None,
            **{field_name: values[code] for field_name, values in estimates.items()},  # type: ignore[arg-type]
        )
        for code in np.flatnonzero(answers.count_by_annotator()).tolist()
    }
    rules = _FlagRules(list(profiles.values()), reliability, position_bias, camps)
    flagged_profiles = [
        replace(profile, flags=[*rules.find_flags(profile, code)]) for code, profile in profiles.items()
    ]
    return sorted(flagged_profiles, key=_get_sort_key)


def _get_sort_key(profile: AnnotatorProfile) -> tuple[float, str]:
    return math.inf if profile.reliability.value is None else profile.reliability.value, profile.name


def _estimate_profile_fields(
    answers: Votes, reliability: Reliability, position_bias: GroupStatistics
) -> dict[str, list[Estimate]]:
    """Each estimate field of AnnotatorProfile, for every annotator name."""
    votes = answers.valid
    peer_counts = votes.sum_over_peers(np.ones(len(votes)))
    agreeing_counts = sum(votes.sum_over_peers(votes.choice == choice) * (votes.choice == choice) for choice in CHOICES)
    timestamps: np.ndarray | None
    try:
        timestamps = valid_timestamps = parse_timestamps(votes.timestamp)
    except TimestampError as error:
        timestamps = None
        drift = [Estimate.unavailable(str(error))] * votes.annotator_count
    else:
        peer_agreement = agreeing_counts / np.where(peer_counts > 0, peer_counts, np.nan)
        drift = annotator_stats.estimate_drift(votes, valid_timestamps, peer_agreement)

    return {
        "agreement": votes.annotator_jackknife.estimate_proportions(agreeing_counts, peer_counts, _NO_PEERS_REASON),
        "reliability": reliability.posterior.to_estimates(_NO_PEERS_REASON, bounds=(0, 1)),
        "gold": annotator_stats.estimate_gold_accuracy(votes),
        "repeats": annotator_stats.estimate_repeat_consistency(votes),
        "cycles": annotator_stats.estimate_cycle_rate(votes),
        "first_side": annotator_stats.estimate_first_position_rate(votes),
        "side_lean": position_bias.to_estimates(
            "it needs a known order, and others' votes on the same comparisons", bounds=(-1, 1)
        ),
        "ties": votes.annotator_jackknife.estimate_proportions(
            votes.choice == 0, np.ones(len(votes)), "there are no votes"
        ),
        "skips": answers.annotator_jackknife.estimate_proportions(
            np.isnan(answers.preference), np.ones(len(answers)), "there are no answers"
        ),
        "seconds": annotator_stats.estimate_seconds_per_vote(votes, timestamps),
        "drift": drift,
    }


class _FlagRules:
    """A flag needs a difference from the panel that is both large and significant.

    A comparison with an unavailable estimate or with a NaN median is false, and raises no flag.
    """

    def __init__(
        self,
        profiles: list[AnnotatorProfile],
        reliability: Reliability,
        position_bias: GroupStatistics,
        camps: CampAnalysis,
    ) -> None:
        self._reliability = reliability
        self._reliability_margins = _compute_bonferroni_margins(reliability.observed, len(profiles))
        self._position_biases = position_bias.value
        self._position_bias_margins = _compute_bonferroni_margins(position_bias, len(profiles))
        self._are_camps_unknown = camps.verdict == "cannot tell"
        self._median_gold = _compute_median(profile.gold for profile in profiles)
        self._median_ties = _compute_median(profile.ties for profile in profiles)
        self._median_seconds = _compute_median(profile.seconds for profile in profiles)

    def find_flags(self, profile: AnnotatorProfile, code: int) -> Iterator[str]:
        """`code` is the annotator's index in the arrays of statistics."""
        if flag := self._find_agreement_flag(profile, code):
            yield flag
        if self._has_position_bias(profile, code):
            yield "favours a side"
        if profile.votes < _MIN_OBSERVATIONS:
            return
        if profile.gold.high < min(self._median_gold, 0.75):
            yield "misses gold"
        if profile.ties.low > max(0.5, self._median_ties + 0.2):
            yield "mostly ties"
        if profile.seconds.high < self._median_seconds / 3:
            yield "rushes"
        if profile.drift.high < -0.1:
            yield "declines"

    def _find_agreement_flag(self, profile: AnnotatorProfile, code: int) -> str | None:
        """Flag agreement that is significantly below the median, with under half its excess over chance."""
        median = self._reliability.median
        agreement = self._reliability.observed.value[code]
        upper_bound = agreement + self._reliability_margins[code]
        if not (upper_bound < median and agreement - 0.5 < (median - 0.5) / 2):
            return None
        # Each of these is evidence that the votes are not random, or means that a minority camp cannot be excluded.
        may_be_deliberate = (
            upper_bound < 0.5
            or profile.repeats.low > 0.6
            or profile.gold.low > 0.6
            or profile.camp not in (None, 1)
            or self._are_camps_unknown
        )
        return "dissents" if may_be_deliberate else "careless"

    def _has_position_bias(self, profile: AnnotatorProfile, code: int) -> bool:
        """The bias must show both relative to peers and in the raw rate, in the same direction."""
        if profile.first_side.value is None:
            return False
        relative_bias = self._position_biases[code]
        raw_bias = (profile.first_side.value - 0.5) * np.sign(relative_bias)
        return bool(abs(relative_bias) > max(self._position_bias_margins[code], 0.15) and raw_bias > 0.1)


def _compute_bonferroni_margins(statistic: GroupStatistics, annotator_count: int) -> np.ndarray:
    """The half-width of a one-sided confidence bound that holds for all annotators at once."""
    quantiles = compute_t_quantile(statistic.cluster_count, 1 - _FLAG_SIGNIFICANCE_LEVEL / annotator_count)
    return np.where(statistic.cluster_count >= _MIN_OBSERVATIONS, quantiles * np.sqrt(statistic.variance), np.inf)


def _compute_median(estimates: Iterable[Estimate]) -> float:
    values = [estimate.value for estimate in estimates if estimate.value is not None]
    return float(np.median(values)) if values else math.nan
