"""The probability of one label of a text classifier, as a reward."""

from collections.abc import Sequence

import numpy as np

from preflab.models.generation.completion_cache import CompletionCache
from preflab.records.record import Record
from preflab.rewards.base import RewardScorer
from preflab.rewards.built_in import LoadingReward
lazy from preflab.models.classifier import Classifier


class ClassifierReward(LoadingReward):
    """The classifier reads only the response of a chat, and a plain-text prompt together with its continuation."""

    name = "classifier"
    syntax = r"classifier:(?P<location>.+)#(?P<argument>.+)"

    def get_local_model(self) -> str:
        return self.location

    def create_scorer(self, cache: CompletionCache | None = None) -> RewardScorer:
        classifier = Classifier(self.location)
        label_index = classifier.get_label_index(self.argument)

        def compute_label_probabilities(records: Sequence[Record]) -> np.ndarray:
            texts = [
                (record.prompt or "") + (response.text or "") for record in records for response in record.responses
            ]
            return classifier.predict_probabilities(texts)[:, label_index]

        return compute_label_probabilities
