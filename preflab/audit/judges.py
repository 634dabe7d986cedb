"""A profile of each model judge: its agreement with people, order consistency, self-preference and bias."""

import re
from dataclasses import dataclass, replace

import numpy as np

from preflab.audit.agreement import CrossAgreement, compute_cross_agreement
from preflab.audit.annotator_stats import estimate_gold_accuracy
from preflab.audit.bias import Bias, measure_bias
from preflab.audit.categorical import MAX_SUGGESTED_CATEGORIES, CategoricalColumn
from preflab.audit.settings import AuditSettings
from preflab.audit.votes import Votes
from preflab.errors import PreflabError, format_suggestion
from preflab.stats.agreement import count_votes
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import ClusterJackknife, compute_mean_ci, compute_proportion_ci

_NO_HUMAN_VOTES_REASON = "no person voted"


@dataclass(frozen=True)
class JudgeProfile:
    name: str
    votes: int
    invalid: Estimate  # the fraction of its answers that are not votes
    with_people: CrossAgreement
    people_with_people: CrossAgreement  # on the comparisons that this judge voted on
    covered: Estimate  # the fraction of human votes whose comparison it also voted on
    covered_no_ties: Estimate  # the fraction where, in addition, neither vote is a tie
    confusion: dict[str, dict[str, int]]  # counts of pairs of votes, by the human's answer and then the judge's
    gold: Estimate
    order_consistency: Estimate
    own_model: str | None  # the author name of its own responses
    self_preference: Estimate  # its win rate for those responses minus the humans' win rate for them
    bias: Bias


def profile_judges(
    answers: Votes, model_mask: np.ndarray, human_mask: np.ndarray, settings: AuditSettings
) -> list[JudgeProfile]:
    """Profile each annotator in `model_mask` against the answers in `human_mask`."""
    profiles = []
    for code in np.unique(answers.annotator.codes[model_mask]):
        name = answers.annotator.categories[code] if code >= 0 else "unnamed"
        judge_mask = model_mask & (answers.annotator.codes == code)
        profiles.append(_profile_judge(name, answers, judge_mask, human_mask, settings))
    return profiles


def _profile_judge(
    name: str, answers: Votes, judge_mask: np.ndarray, human_mask: np.ndarray, settings: AuditSettings
) -> JudgeProfile:
    judge_answers = answers.filter(judge_mask)
    judge_votes = judge_answers.valid
    joint_mask = (judge_mask | human_mask) & ~np.isnan(answers.preference)
    joint_votes = answers.filter(joint_mask)
    is_judge = judge_mask[joint_mask]
    human_votes = joint_votes.filter(~is_judge)

    is_covered = ~is_judge & (judge_votes.count_by_comparison() > 0)[joint_votes.comparison_index]
    has_judge_decision = judge_votes.sum_by_comparison(judge_votes.choice != 0) > 0
    is_covered_without_ties = has_judge_decision[human_votes.comparison_index] & (human_votes.choice != 0)
    human_agreement = compute_cross_agreement(joint_votes, is_covered, is_covered)
    own_model = _resolve_judge_model(name, answers.comparisons.responses.author, settings)
    named_judge_votes = replace(judge_votes, annotator=CategoricalColumn.from_constant(name, len(judge_votes)))

    def estimate_human_fraction(mask: np.ndarray) -> Estimate:
        return compute_proportion_ci(mask, np.ones(len(mask)), human_votes.cluster, _NO_HUMAN_VOTES_REASON)

    return JudgeProfile(
        name=name,
        votes=len(judge_votes),
        invalid=compute_proportion_ci(
            np.isnan(judge_answers.preference), np.ones(len(judge_answers)), judge_answers.cluster
        ),
        with_people=compute_cross_agreement(joint_votes, is_judge, ~is_judge),
        people_with_people=replace(  # with equal masks, each pair was counted twice
            human_agreement,
            vote_pairs=human_agreement.vote_pairs // 2,
            vote_pairs_no_ties=human_agreement.vote_pairs_no_ties // 2,
        ),
        covered=estimate_human_fraction(is_covered[~is_judge]),
        covered_no_ties=estimate_human_fraction(is_covered_without_ties),
        confusion=_compute_confusion(human_votes, judge_votes),
        gold=estimate_gold_accuracy(named_judge_votes)[0],
        order_consistency=_estimate_order_consistency(judge_votes),
        own_model=own_model,
        self_preference=_estimate_self_preference(judge_votes, human_votes, own_model),
        bias=measure_bias(judge_votes, is_order_random=settings.random_order),
    )


def _compute_confusion(human_votes: Votes, judge_votes: Votes) -> dict[str, dict[str, int]]:
    second, tie, first = range(3)
    matrix = (human_votes.choice_counts @ judge_votes.choice_counts.T).tolist()  # [human choice][judge choice]
    return {
        "chose": {
            "same": matrix[first][first] + matrix[second][second],
            "other": matrix[first][second] + matrix[second][first],
            "tie": matrix[first][tie] + matrix[second][tie],
        },
        "tied": {"chose": matrix[tie][first] + matrix[tie][second], "tie": matrix[tie][tie]},
    }


def _estimate_order_consistency(votes: Votes) -> Estimate:
    """The fraction of equal choices among the pairs of votes on one comparison in opposite display orders."""
    forward_counts, reverse_counts = (
        count_votes(votes.comparison_index[mask], votes.choice[mask], len(votes.comparisons))
        for mask in (votes.display_order > 0, votes.display_order < 0)
    )
    equal_pairs = (forward_counts * reverse_counts).sum(axis=0)
    all_pairs = forward_counts.sum(axis=0) * reverse_counts.sum(axis=0)
    jackknife = ClusterJackknife(votes.comparisons.cluster)
    return jackknife.estimate_proportions(equal_pairs, all_pairs, "it saw no pair in both orders")[0]


def _resolve_judge_model(judge_name: str, authors: CategoricalColumn, settings: AuditSettings) -> str | None:
    """The author that --judge-model gives, or else the longest one that is a prefix of the judge's name.

    Prefixes end at word boundaries, and ignore case and punctuation: the judge gpt4_pair matches the author gpt-4.
    """
    author = settings.judge_model.get(judge_name)
    if author is not None:
        if author not in authors.categories:
            suggestion = format_suggestion(author, authors.categories[:MAX_SUGGESTED_CATEGORIES])
            raise PreflabError(f"--judge-model: no response has the author '{author}'. {suggestion}")
        return author
    words = _split_words(judge_name)
    prefixes = {"".join(words[:end]) for end in range(1, len(words) + 1)}
    matches = [name for name in authors.categories if "".join(_split_words(name)) in prefixes]
    return max(matches, key=len, default=None)


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _estimate_self_preference(judge_votes: Votes, human_votes: Votes, author: str | None) -> Estimate:
    if author is None:
        return Estimate.unavailable("no response is known to be its own; name its model with --judge-model")
    comparisons = judge_votes.comparisons
    # +1 if only the first response is by `author`, and -1 if only the second is.
    author_signs = comparisons.compute_difference(comparisons.responses.author.match([author]).astype(int))
    judge_counts = judge_votes.count_by_comparison()
    human_counts = human_votes.count_by_comparison()
    judge_means = judge_votes.sum_by_comparison(judge_votes.preference) / np.maximum(judge_counts, 1)
    human_means = human_votes.sum_by_comparison(human_votes.preference) / np.maximum(human_counts, 1)
    is_included = (author_signs != 0) & (judge_counts > 0) & (human_counts > 0)
    differences = author_signs * (judge_means - human_means)
    return compute_mean_ci(differences, is_included, comparisons.cluster, "people judged none of its own responses")
