"""Natural language inference (NLI) between answers to a question, by a classifier or by an LLM judge."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from preflab.models.generation.client import Client
from preflab.models.generation.completion_cache import CompletionCache
from preflab.models.generation.option_probabilities import compute_yes_probabilities
from preflab.rewards.answer_matching import normalize_answer
from preflab.rewards.judge import JudgeReward
from preflab.rewards.parsing import parse_reward
from preflab.rewards.settings import RewardOptions
lazy from preflab.models.classifier import Classifier

_JUDGE_TEMPLATE = (
    "Question: {question}\nAnswer 1: {premise}\nAnswer 2: {hypothesis}\n\nIf answer 1 is true, must answer 2 be true?"
)
_IDENTICAL_ANSWERS_PREDICTION = (1.0, 0.0)


class EntailmentQuery(NamedTuple):
    """Does the answer `premise` entail the answer `hypothesis`?"""

    question: str
    premise: str
    hypothesis: str


# Returns [queries, 2]: 1 if the premise entails the hypothesis and otherwise 0, and the probability of contradiction.
type EntailmentPredictor = Callable[[list[EntailmentQuery]], np.ndarray]


class EntailmentModel:
    """Batches and caches predictions. Answers that are equal after normalisation need no model call."""

    def __init__(self, predictor: EntailmentPredictor) -> None:
        self._predictor = predictor
        self._predictions: dict[tuple[str, str, str], np.ndarray] = {}
        self.call_count = 0  # of queries that reached the model

    def predict_entailment(self, queries: Sequence[EntailmentQuery]) -> np.ndarray:
        """Booleans, [queries]."""
        return np.asarray(self._predict_with_cache(queries)[:, 0] == 1)

    def predict_contradiction(self, queries: Sequence[EntailmentQuery]) -> np.ndarray:
        """Probabilities, [queries]."""
        return self._predict_with_cache(queries)[:, 1]

    def clear_cache(self) -> None:
        self._predictions.clear()

    def _predict_with_cache(self, queries: Sequence[EntailmentQuery]) -> np.ndarray:
        keys = []
        uncached_queries = {}
        for query in queries:
            premise = normalize_answer(query.premise)
            hypothesis = normalize_answer(query.hypothesis)
            key = (query.question, premise, hypothesis)
            keys.append(key)
            if premise != hypothesis and key not in self._predictions:
                uncached_queries[key] = query
        if uncached_queries:
            predictions = self._predictor(list(uncached_queries.values()))
            self._predictions.update(zip(uncached_queries, predictions, strict=True))
            self.call_count += len(uncached_queries)
        return np.reshape([self._predictions.get(key, _IDENTICAL_ANSWERS_PREDICTION) for key in keys], (-1, 2))


def load_entailment_model(
    specification: str, options: RewardOptions | None = None, cache: CompletionCache | None = None
) -> EntailmentModel:
    """`specification` is an NLI model's name, or judge:MODEL."""
    reward = parse_reward(specification, options)
    if isinstance(reward, JudgeReward):
        return EntailmentModel(partial(_predict_with_judge, reward.open_client(cache)))

    classifier = Classifier(specification)
    entailment_index = classifier.get_label_index("entailment")
    contradiction_index = classifier.get_label_index("contradiction")

    def predict_with_classifier(queries: list[EntailmentQuery]) -> np.ndarray:
        text_pairs = [
            (f"{question} {premise}", f"{question} {hypothesis}") for question, premise, hypothesis in queries
        ]
        probabilities = classifier.predict_probabilities(text_pairs)  # [queries, labels]
        is_entailed = probabilities.argmax(axis=1) == entailment_index
        # As in SelfCheckGPT, the neutral class is excluded from the normalisation.
        contradiction = probabilities[:, contradiction_index]
        return np.column_stack([is_entailed, contradiction / (contradiction + probabilities[:, entailment_index])])

    return EntailmentModel(predict_with_classifier)


def _predict_with_judge(judge: Client, queries: list[EntailmentQuery]) -> np.ndarray:
    prompts = [_JUDGE_TEMPLATE.format(**query._asdict()) for query in queries]
    yes_probabilities = compute_yes_probabilities(judge, prompts)
    return np.column_stack([yes_probabilities > 0.5, 1 - yes_probabilities])
