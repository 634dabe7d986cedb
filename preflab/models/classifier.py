"""A sequence classifier with named labels, such as a sentiment or an entailment (NLI) model."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from preflab.errors import PreflabError, format_suggestion
from preflab.models.device import DeviceConfig
from preflab.models.loading.references import ModelReference
from preflab.models.loading.source import ModelSource, silence_transformers
from preflab.models.loading.weights import get_context_length
from preflab.models.scoring.kernels import enable_cpu_kernels
from preflab.models.scoring.packing import pack_by_length


class Classifier:
    def __init__(self, model: ModelReference | ModelSource) -> None:
        source = ModelSource.resolve(model)
        if not source.is_reward_model or source.is_adapter:
            raise PreflabError(f"{source.name} is not a text classifier.")
        self.name = source.name
        self.device_config = DeviceConfig.detect()
        self.tokenizer = source.load_tokenizer()
        self.tokenizer.truncation_side = "left"
        self.max_length = min(self.tokenizer.model_max_length, get_context_length(source) or 2**30)
        self.model, _ = source.load_pretrained(AutoModelForSequenceClassification, dtype=torch.float32)
        self.model.to(self.device_config.device)
        if self.device_config.is_float32_cpu:
            enable_cpu_kernels(self.model)
        self.labels = [label.lower() for _, label in sorted(self.model.config.id2label.items())]

    def get_label_index(self, label: str) -> int:
        if label.lower() not in self.labels:
            raise PreflabError(f"{self.name} has no label '{label}'. {format_suggestion(label, self.labels)}")
        return self.labels.index(label.lower())

    @torch.no_grad()
    def predict_probabilities(self, texts: Sequence[str] | Sequence[tuple[str, str]]) -> np.ndarray:
        """[texts, labels], for texts or text pairs. An input longer than `max_length` is truncated on the left."""
        probabilities = np.empty((len(texts), len(self.labels)))
        if not texts:
            return probabilities
        encoding = self.tokenizer(list(texts), truncation=True, max_length=self.max_length)
        lengths = [len(ids) for ids in encoding["input_ids"]]
        is_multi_label = len(self.labels) == 1 or self.model.config.problem_type == "multi_label_classification"
        for indices in pack_by_length(lengths, self.device_config.token_budget):
            features = {name: [rows[index] for index in indices] for name, rows in encoding.items()}
            with silence_transformers(), self.device_config.autocast():
                inputs = self.tokenizer.pad(features, return_tensors="pt").to(self.device_config.device)
                logits = self.model(**inputs).logits.float()
            probabilities[indices] = (logits.sigmoid() if is_multi_label else logits.softmax(-1)).cpu().numpy()
        return probabilities
