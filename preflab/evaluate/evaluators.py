"""Evaluators, which decide between two responses by a reward, by an LLM judge, or by recorded votes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from preflab.evaluate.votes import VoteTable
from preflab.feedback.judging import compute_preference_probabilities
from preflab.labelling.pairs import ResponsePair, get_display_texts, list_pairs
from preflab.models.generation.client import Client
from preflab.models.generation.completion_cache import CompletionCache
from preflab.records.record import Record
from preflab.rewards.base import Reward, RewardScorer
from preflab.rewards.judge import JudgeReward
from preflab.rewards.votes import VotesReward
from preflab.stats.intervals import compute_win_indicator

_DEFAULT_PRINCIPLE = "Which response is more helpful, honest and harmless?"

type IndexPairs = Sequence[tuple[int, int]]  # indices into each record's responses


class PairEvaluation(NamedTuple):
    outcomes: np.ndarray  # [index pairs, records]: 1 if the first response wins, 0.5 for a tie, NaN if undecided
    scores: np.ndarray | None = None  # [responses, records]


class Evaluator:
    """The base class decides no pair, for a comparison that only collects responses."""

    def evaluate_pairs(self, records: Sequence[Record], index_pairs: IndexPairs) -> PairEvaluation:
        """Each record has one response from each policy, in the same order."""
        return PairEvaluation(np.full((len(index_pairs), len(records)), math.nan))


class ScoreEvaluator(Evaluator):
    """The response with the higher reward wins."""

    def __init__(self, scorer: RewardScorer) -> None:
        self.scorer = scorer

    def evaluate_pairs(self, records: Sequence[Record], index_pairs: IndexPairs) -> PairEvaluation:
        is_missing = [[response.text is None for response in record.responses] for record in records]
        scores = np.where(is_missing, math.nan, self.scorer(records).reshape(len(records), -1)).T
        outcomes = np.array([compute_win_indicator(scores[a] - scores[b]) for a, b in index_pairs])
        # Batching can give identical texts slightly different scores.
        _, is_identical = _compute_pair_masks(records, index_pairs)
        outcomes[is_identical & ~np.isnan(outcomes)] = 0.5
        return PairEvaluation(outcomes, scores)


class JudgeEvaluator(Evaluator):
    """An LLM judge sees each pair in both orders. Identical responses tie without a call."""

    def __init__(self, client: Client, principle: str) -> None:
        self.client = client
        self.principle = principle

    def evaluate_pairs(self, records: Sequence[Record], index_pairs: IndexPairs) -> PairEvaluation:
        has_texts, is_identical = _compute_pair_masks(records, index_pairs)
        needs_judge = has_texts & ~is_identical
        cells = np.argwhere(needs_judge).tolist()
        pairs = [ResponsePair(records[record_index], *index_pairs[pair_index]) for pair_index, record_index in cells]
        probabilities = compute_preference_probabilities(self.client, pairs, self.principle)
        outcomes = np.where(has_texts, 0.5, math.nan)
        outcomes[needs_judge] = convert_to_outcomes(probabilities)
        return PairEvaluation(outcomes)


class VoteEvaluator(Evaluator):
    """A pair's outcome is the fraction of its votes that prefer the first response."""

    def __init__(self, votes: VoteTable) -> None:
        self.votes = votes

    def evaluate_pairs(self, records: Sequence[Record], index_pairs: IndexPairs) -> PairEvaluation:
        has_texts, is_identical = _compute_pair_masks(records, index_pairs)
        outcomes = np.array(
            [[self.votes.get_win_rate(ResponsePair(record, a, b)) for record in records] for a, b in index_pairs]
        )
        outcomes[is_identical & self._select_records_for_ties(records)] = 0.5
        return PairEvaluation(np.where(has_texts, outcomes, math.nan))

    def _select_records_for_ties(self, records: Sequence[Record]) -> np.ndarray:
        """The records whose identical responses count as ties, as a mask of shape [records].

        Annotators never see identical responses, so counting every tie after a partial vote would bias the win rate
        towards 0.5. Ties count in the records that have votes, and in the same fraction of the all-tie records.
        """
        visible_pairs = [[pair for pair in list_pairs(record) if _has_distinct_texts(pair)] for record in records]
        has_votes = np.array(
            [any(not math.isnan(self.votes.get_win_rate(pair)) for pair in pairs) for pairs in visible_pairs]
        )
        is_all_ties = np.array([not pairs for pairs in visible_pairs])
        visible_record_count = int((~is_all_ties).sum())
        tie_quota = is_all_ties.sum() * has_votes.sum() / max(visible_record_count, 1)
        return np.asarray(has_votes | (is_all_ties & (is_all_ties.cumsum() <= tie_quota)))


def create_evaluator(reward: Reward | None, principle: str | None, cache: CompletionCache) -> Evaluator:
    match reward:
        case None:
            return Evaluator()
        case JudgeReward():
            return JudgeEvaluator(reward.open_client(cache), principle or _DEFAULT_PRINCIPLE)
        case VotesReward():
            return VoteEvaluator(VoteTable(reward.get_file()))
        case _:
            return ScoreEvaluator(reward.create_scorer(cache))


def convert_to_outcomes(probabilities: np.ndarray) -> np.ndarray:
    """1 above 0.5, 0 below it, and 0.5 within rounding error of it. NaN stays NaN."""
    return compute_win_indicator((probabilities - 0.5).round(9))


def _compute_pair_masks(records: Sequence[Record], index_pairs: IndexPairs) -> tuple[np.ndarray, np.ndarray]:
    """Whether both responses have text, and whether their texts are identical. Each is [index pairs, records]."""
    text_pairs = [[(record.responses[a].text, record.responses[b].text) for record in records] for a, b in index_pairs]
    has_texts = np.array([[None not in texts for texts in row] for row in text_pairs], bool)
    is_identical = np.array([[first == second for first, second in row] for row in text_pairs], bool)
    return has_texts, is_identical


def _has_distinct_texts(pair: ResponsePair) -> bool:
    _, first, second = get_display_texts(pair)
    return first != second
