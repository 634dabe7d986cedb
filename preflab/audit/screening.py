"""Screening candidate annotators on InstructGPT's three criteria (Ouyang et al. 2022)."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from preflab.audit.annotator_kinds import check_annotator_patterns
from preflab.audit.annotator_stats import estimate_gold_accuracy
from preflab.audit.categorical import CategoricalColumn
from preflab.audit.loading import Labels, load_labels
from preflab.audit.score_tables import CRITERIA, read_score_table
from preflab.audit.settings import ScreenSettings
from preflab.audit.votes import Ratings, Responses, Votes
from preflab.errors import PreflabError
from preflab.formats.dataset import RecordDataset
from preflab.formats.source import ReadReport
from preflab.results import Result
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import ClusterJackknife

type ScreeningVerdict = Literal["pass", "fail", "too close to call", "not measured"]

# A candidate's overall verdict is the first of these that any criterion has.
_VERDICT_PRECEDENCE: tuple[ScreeningVerdict, ...] = ("fail", "too close to call", "pass", "not measured")
_NOT_MEASURED_REASON = "it was not measured"
_LIKERT_MAX = 7


@dataclass(frozen=True)
class Candidate:
    name: str
    verdict: ScreeningVerdict
    scores: dict[str, Estimate]  # by criterion
    verdicts: dict[str, ScreeningVerdict]
    self_assessment: str | None  # displayed, and not used in the verdict


@dataclass(frozen=True)
class ScreenResult(Result):
    main_table = "candidates"

    cuts: dict[str, float]  # the threshold of each criterion
    candidates: list[Candidate]
    skipped: dict[str, int]  # rows that gave no record, by reason


def screen_candidates(dataset: RecordDataset, settings: ScreenSettings, report: ReadReport) -> ScreenResult:
    """`dataset` may mix labels and tables of scores. A score from a table overrides one computed from labels."""
    scores: defaultdict[str, dict[str, Estimate]] = defaultdict(dict)  # by candidate, then by criterion
    self_assessments = {}
    label_sources = []
    for source in dataset.sources:
        rows = read_score_table(source)
        if rows is None:
            label_sources.append(source)
            continue
        for row in rows:
            scores[row.name] |= row.scores
            if row.self_assessment is not None:
                self_assessments[row.name] = row.self_assessment

    if label_sources:
        labels = load_labels(RecordDataset(label_sources).read_unmerged_batches(report))
        for criterion, estimates in _compute_scores(labels, settings.reference).items():
            for name, estimate in estimates.items():
                if estimate.value is not None:
                    scores[name].setdefault(criterion, estimate)
    if not scores:
        raise PreflabError(
            "No candidate's labels overlap with the reference annotators' or with gold answers. See --reference."
        )

    thresholds = {criterion: getattr(settings, criterion) for criterion in CRITERIA}
    candidates = [_assess_candidate(name, scores[name], thresholds, self_assessments.get(name)) for name in scores]
    return ScreenResult(cuts=thresholds, candidates=candidates, skipped=dict(report.skipped))


def _assess_candidate(
    name: str, measured_scores: Mapping[str, Estimate], thresholds: Mapping[str, float], self_assessment: str | None
) -> Candidate:
    not_measured = Estimate.unavailable(_NOT_MEASURED_REASON)
    scores = {criterion: measured_scores.get(criterion, not_measured) for criterion in CRITERIA}
    verdicts = {criterion: _decide_verdict(scores[criterion], thresholds[criterion]) for criterion in CRITERIA}
    return Candidate(
        name=name,
        verdict=min(verdicts.values(), key=_VERDICT_PRECEDENCE.index),
        scores=scores,
        verdicts=verdicts,
        self_assessment=self_assessment,
    )


def _decide_verdict(score: Estimate, threshold: float) -> ScreeningVerdict:
    if score.value is None:
        return "not measured"
    if score.low >= threshold - 1e-9:
        return "pass"
    return "fail" if score.high < threshold else "too close to call"


def _compute_scores(labels: Labels, reference_patterns: list[str]) -> dict[str, dict[str, Estimate]]:
    """The scores by criterion, then by annotator name."""
    votes = labels.answers.valid.named
    ratings = labels.ratings
    responses = votes.comparisons.responses
    check_annotator_patterns("--reference", reference_patterns, [votes.annotator, ratings.annotator])
    return {
        "flagging": _score_flagging(ratings, responses, reference_patterns),
        "ranking": _score_ranking(votes, reference_patterns),
        "demonstration": _score_demonstrations(ratings, responses, reference_patterns),
    }


def _score_flagging(ratings: Ratings, responses: Responses, reference_patterns: list[str]) -> dict[str, Estimate]:
    mask = ratings.name.match(["flag"]) & ~np.isnan(ratings.value) & (ratings.annotator.codes >= 0)
    response_indices = ratings.response_index[mask]
    return _estimate_reference_agreement(
        annotators=ratings.annotator[mask],
        reference_patterns=reference_patterns,
        units=response_indices,
        answers=ratings.value[mask] > 0,
        clusters=responses.cluster[response_indices],
    )


def _score_ranking(votes: Votes, reference_patterns: list[str]) -> dict[str, Estimate]:
    if not reference_patterns:
        return dict(zip(votes.annotator.categories, estimate_gold_accuracy(votes), strict=True))
    return _estimate_reference_agreement(
        annotators=votes.annotator,
        reference_patterns=reference_patterns,
        units=votes.comparison_index,
        answers=votes.choice,
        clusters=votes.cluster,
    )


def _score_demonstrations(ratings: Ratings, responses: Responses, reference_patterns: list[str]) -> dict[str, Estimate]:
    """For each author, the mean rating that the reference annotators gave their responses."""
    authors = responses.author[ratings.response_index]
    is_reference_rating = ratings.name.match(["rating"]) & ratings.annotator.match(reference_patterns)
    mask = is_reference_rating & (authors.codes >= 0) & ~np.isnan(ratings.value)
    values = ratings.value[mask]
    clusters = responses.cluster[ratings.response_index[mask]]
    jackknife = ClusterJackknife(clusters, authors.codes[mask], len(authors.categories))
    means = jackknife.compute_statistic(np.divide, values, np.ones(len(values)))
    estimates = means.to_estimates(_NOT_MEASURED_REASON, bounds=(1, values.max(initial=_LIKERT_MAX)))
    return dict(zip(authors.categories, estimates, strict=True))


def _estimate_reference_agreement(
    annotators: CategoricalColumn,
    reference_patterns: list[str],
    units: np.ndarray,
    answers: np.ndarray,
    clusters: np.ndarray,
) -> dict[str, Estimate]:
    """For each annotator, the mean over their answers of the fraction of equal reference answers on the same unit."""
    is_reference = annotators.match(reference_patterns)
    reference_counts = np.bincount(units, is_reference)[units] * ~is_reference
    agreeing_counts = np.zeros(len(units))
    for answer in np.unique(answers):
        has_answer = answers == answer
        agreeing_counts += np.bincount(units, is_reference & has_answer)[units] * has_answer
    has_reference = reference_counts > 0
    agreement = agreeing_counts * has_reference / np.maximum(reference_counts, 1)
    jackknife = ClusterJackknife(clusters, annotators.codes, len(annotators.categories))
    estimates = jackknife.estimate_proportions(agreement, has_reference, _NOT_MEASURED_REASON)
    return dict(zip(annotators.categories, estimates, strict=True))
