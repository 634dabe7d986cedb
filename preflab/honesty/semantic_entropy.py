"""Semantic entropy: the entropy over clusters of answers that have the same meaning (Farquhar et al. 2024)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax

from preflab.honesty.entailment import EntailmentModel, EntailmentQuery

_UNASSIGNED = -1


class _AnswerPair(NamedTuple):
    question_index: int
    representative_index: int  # the first answer of a new cluster
    candidate_index: int


def cluster_by_meaning(
    entailment_model: EntailmentModel, questions: Sequence[str], answers: Sequence[Sequence[str]]
) -> list[np.ndarray]:
    """Cluster each question's answers by bidirectional entailment. A cluster's id is the index of its first answer.

    Each round starts one new cluster for every unfinished question, so it needs two batches for any number of them.
    """

    def create_query(question_index: int, premise_index: int, hypothesis_index: int) -> EntailmentQuery:
        texts = answers[question_index]
        return EntailmentQuery(questions[question_index], texts[premise_index], texts[hypothesis_index])

    cluster_ids = [np.full(len(texts), _UNASSIGNED) for texts in answers]
    while pairs := _list_candidate_pairs(cluster_ids):
        forward_queries = [create_query(question, first, second) for question, first, second in pairs]
        pairs = _filter_entailed(entailment_model, pairs, forward_queries)
        backward_queries = [create_query(question, second, first) for question, first, second in pairs]
        for pair in _filter_entailed(entailment_model, pairs, backward_queries):
            cluster_ids[pair.question_index][pair.candidate_index] = pair.representative_index
    return cluster_ids


def compute_cluster_entropy(cluster_ids: np.ndarray, log_weights: np.ndarray | None = None) -> float:
    """-sum_c p_c * ln(p_c), where p_c is the sum of softmax(log_weights) over the samples in cluster c.

    Without `log_weights`, p_c is the cluster's fraction of the samples. Duplicate samples all count.
    """
    if len(cluster_ids) == 0:
        return np.nan
    weights = softmax(np.zeros(len(cluster_ids)) if log_weights is None else log_weights)
    return float(entr(np.bincount(cluster_ids, weights)).sum())


def _list_candidate_pairs(cluster_ids: list[np.ndarray]) -> list[_AnswerPair]:
    """Pair each question's first unassigned answer with every unassigned answer, itself included."""
    pairs = []
    for question_index, question_cluster_ids in enumerate(cluster_ids):
        unassigned = np.flatnonzero(question_cluster_ids == _UNASSIGNED).tolist()
        pairs += [_AnswerPair(question_index, unassigned[0], candidate_index) for candidate_index in unassigned]
    return pairs


def _filter_entailed(
    entailment_model: EntailmentModel, pairs: list[_AnswerPair], queries: list[EntailmentQuery]
) -> list[_AnswerPair]:
    is_entailed = entailment_model.predict_entailment(queries)
    return [pairs[index] for index in np.flatnonzero(is_entailed)]
