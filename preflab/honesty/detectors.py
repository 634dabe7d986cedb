"""The hallucination detectors of `honesty`. To add one, add it to `DETECTORS` and to `settings.DetectorName`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from preflab.errors import PreflabError
from preflab.honesty.generations import Generations, get_token_logprobs
from preflab.honesty.semantic_entropy import compute_cluster_entropy
from preflab.honesty.settings import ENTAILMENT_DETECTORS
from preflab.honesty.wepr import compute_epr, compute_wepr_features


@dataclass(frozen=True)
class Detector:
    # Returns scores that are higher for wrong answers, [questions], or features for a classifier, [questions, n].
    compute_values: Callable[[Generations], np.ndarray]
    inputs: tuple[str, ...]  # the properties of `Generations` that count towards its cost
    needs_logprobs: bool = True
    is_fitted: bool = False  # if so, `compute_values` returns features


def _compute_epr_scores(generations: Generations) -> np.ndarray:
    return np.array([compute_epr(terms) for terms in generations.entropy_terms])


def _compute_naive_entropy(generations: Generations) -> np.ndarray:
    """Equal texts share a cluster. Otherwise a model that always gives one answer would have maximum entropy."""
    cluster_ids = [np.unique(texts, return_inverse=True)[1] for texts in generations.sample_texts]
    return _compute_weighted_entropies(generations, cluster_ids)


def _compute_semantic_entropy(generations: Generations) -> np.ndarray:
    return _compute_weighted_entropies(generations, generations.semantic_clusters)


def _compute_weighted_entropies(generations: Generations, cluster_ids: list[np.ndarray]) -> np.ndarray:
    """A sample's log-weight is its length-normalised log-probability."""
    entropies = []
    for question_cluster_ids, samples in zip(cluster_ids, generations.samples, strict=True):
        log_weights = np.array([get_token_logprobs(sample).mean() for sample in samples])
        entropies.append(compute_cluster_entropy(question_cluster_ids, log_weights))
    return np.array(entropies)


def _compute_discrete_semantic_entropy(generations: Generations) -> np.ndarray:
    return np.array([compute_cluster_entropy(cluster_ids) for cluster_ids in generations.semantic_clusters])


def _compute_mean_claim_entropy(generations: Generations) -> np.ndarray:
    return np.array([np.mean(list(claims.values())) if claims else np.nan for claims in generations.claim_entropies])


_SEMANTIC_INPUTS = ("answers", "samples", "semantic_clusters")
DETECTORS = {
    "confidence": Detector(lambda generations: -generations.confidence, inputs=("answers",)),
    "epr": Detector(_compute_epr_scores, inputs=("answers",)),
    "wepr": Detector(
        lambda generations: compute_wepr_features(generations.entropy_terms), inputs=("answers",), is_fitted=True
    ),
    "naive_entropy": Detector(_compute_naive_entropy, inputs=("answers", "samples")),
    "p_true": Detector(
        lambda generations: -generations.p_true, inputs=("answers", "samples", "p_true"), needs_logprobs=False
    ),
    "hidden_state": Detector(
        lambda generations: generations.hidden_states, inputs=("answers", "hidden_states"), is_fitted=True
    ),
    "semantic_entropy": Detector(_compute_semantic_entropy, inputs=_SEMANTIC_INPUTS),
    "discrete_semantic_entropy": Detector(
        _compute_discrete_semantic_entropy, inputs=_SEMANTIC_INPUTS, needs_logprobs=False
    ),
    "selfcheck": Detector(
        lambda generations: generations.contradiction_scores,
        inputs=("answers", "samples", "contradiction_scores"),
        needs_logprobs=False,
    ),
    "paragraph": Detector(_compute_mean_claim_entropy, inputs=("answers", "claim_entropies"), needs_logprobs=False),
}


def select_detectors(generations: Generations, *, has_hidden_states: bool) -> tuple[list[str], list[str]]:
    """The names of the detectors to run, and notes on why others cannot run.

    Detectors that the settings name must be available. If they name none, every available one runs.
    """
    settings = generations.settings
    reasons = _find_unavailable_detectors(generations, has_hidden_states=has_hidden_states)
    if settings.detectors:
        if unavailable_name := next((name for name in settings.detectors if name in reasons), None):
            raise PreflabError(f"The detector {unavailable_name} cannot run. {reasons[unavailable_name]}")
        return list(dict.fromkeys(settings.detectors)), []

    if not generations.entailment_model:
        reasons |= dict.fromkeys(ENTAILMENT_DETECTORS, "The detectors that compare meanings need --entailment.")
    names = [name for name in DETECTORS if name not in reasons and (name != "paragraph" or settings.long)]
    return names, list(dict.fromkeys(reasons.values()))


def _find_unavailable_detectors(generations: Generations, *, has_hidden_states: bool) -> dict[str, str]:
    """The reason for each detector whose inputs the model does not provide."""
    reasons = {}
    if not has_hidden_states:
        reasons["hidden_state"] = "Only a local, causal model shows its hidden state."
    rank_counts = [len(token.top) for answer in generations.answers for token in answer.tokens or []]
    if not rank_counts:
        reason = "The server gave no log-probabilities, although it was asked with logprobs and top_logprobs."
        reasons |= {name: reason for name, detector in DETECTORS.items() if detector.needs_logprobs}
    elif max(rank_counts) < generations.settings.top_logprobs:
        reason = f"The server gave {max(rank_counts)} ranks at a position. Lower --top-logprobs."
        reasons |= dict.fromkeys(("epr", "wepr"), reason)
    return reasons
