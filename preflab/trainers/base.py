"""The interface between a training method and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
lazy from peft import LoraConfig

from preflab.models.device import DeviceConfig, copy_to_device
from preflab.models.loading.lora import serialize_peft_config
from preflab.models.loading.source import ModelSource
from preflab.models.loading.weights import get_quantization_options, load_model, make_trainable
from preflab.models.scoring.scorer import SUM_REDUCTION, Head, Reduction, Scorer
from preflab.records.record import Record
from preflab.stats.estimate import Estimate
from preflab.trainers.example_builder import ExampleBuilder
from preflab.trainers.examples import Example
from preflab.trainers.gpu_tuning import is_worth_compiling, select_token_budget
from preflab.trainers.settings import TrainSettings


class WeightedValues(NamedTuple):
    """A metric before reduction: sum(values * weights) / sum(weights). Shapes are [sequences], [pairs] or [tokens]."""

    values: Tensor
    weights: Tensor


type UnreducedMetrics = dict[str, WeightedValues]  # the first entry is the loss
type Metrics = dict[str, float]


class Objective(NamedTuple):
    """One loss to minimise, on one model."""

    scorer: Scorer
    examples: Sequence[Example]
    compute_loss: Callable[[Tensor, Example], UnreducedMetrics]  # takes the scorer's output, and the micro-batch
    reduction: Reduction = SUM_REDUCTION
    weight: float = 1.0


@dataclass(frozen=True)
class Step:
    """The work of one training step."""

    updates: list[list[Objective]]  # each optimiser update minimises the sum of its objectives
    rollout_metrics: Metrics = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    estimates: dict[str, Estimate]
    margins: list[float] = field(default_factory=list)  # chosen reward - rejected reward, for each pair but ties

    def to_metrics(self) -> Metrics:
        """The available values, under their names in the history and in trackers."""
        values = {f"held_out_{name}": estimate.value for name, estimate in self.estimates.items()}
        return {name: value for name, value in values.items() if value is not None}


class Trainer[SettingsT: TrainSettings](ABC):
    """A training method. The methods below are in the order in which a run calls them."""

    name: ClassVar[str]
    head: ClassVar[Head] = "policy"
    uses_vote_weights: ClassVar[bool] = False
    initial_metric_name: ClassVar[str | None] = None  # the held-out metric that is also measured before training
    adam_epsilon: ClassVar[float] = 1e-8

    def __init__(self, settings: SettingsT, builder: ExampleBuilder, peft_config: LoraConfig | None = None) -> None:
        self.settings = settings
        self.builder = builder
        self.peft_config = peft_config
        self._peft_values = {} if peft_config is None else {"peft_config": serialize_peft_config(peft_config)}
        self.reward_source: ModelSource | None = None  # the local model that computes the rewards, if there is one
        self.trainable_models: list[Scorer] = []

    @property
    def scorer(self) -> Scorer:
        """The model that the run saves."""
        return self.trainable_models[0]

    @property
    def can_stop_early(self) -> bool:
        """False if the user fixed the length of the run, or if the method has no validation loss."""
        return False

    @property
    def needs_start_model(self) -> bool:
        """Whether computing the saved model's implicit reward needs the model that training started from."""
        return False

    @abstractmethod
    def build_example(self, record: Record) -> Example | None:
        """Tokenise `record`, or return None and count the reason in `builder.skipped_counts`."""

    def get_fingerprint_values(self) -> dict[str, Any]:
        """What determines the result, other than the settings' values, the data and the starting model."""
        return self._peft_values

    def get_manifest_settings(self) -> dict[str, Any]:
        return self.settings.get_manifest_values() | self._peft_values

    def load_models(self, source: ModelSource, device_config: DeviceConfig) -> None:
        model = self.load_trainable_model(source, self.head, device_config)
        self.trainable_models = [Scorer(model, self.head, device_config, self.settings.token_budget)]

    def load_trainable_model(self, source: ModelSource, head: Head, device_config: DeviceConfig) -> Any:
        """Trainable weights are float32, and frozen weights have the dtype of `device_config`."""
        settings = self.settings
        dtype = device_config.dtype if settings.uses_lora else torch.float32
        quantization_options = get_quantization_options(device_config) if settings.four_bit else {}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            model = load_model(source, head, dtype, allow_new_head=True, **quantization_options)
            # A critic that starts from a reward adapter continues that adapter; peft_config is the policy's.
            peft_config = None if source is self.reward_source and source.is_adapter else self.peft_config
            model = make_trainable(
                model, head, use_lora=settings.uses_lora, lora_rank=settings.lora_rank, peft_config=peft_config
            )
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()
        return model

    def estimate_token_count(self, example: Example) -> int:
        """The number of tokens that one step computes for `example`."""
        return self.scorer.count_tokens(example.sequences)

    def configure_scorers(self, token_count: float) -> None:
        """Set up compilation, checkpointing and the token budget, for a run of `token_count` tokens per process."""
        settings = self.settings
        is_long_run = is_worth_compiling(self.scorer, token_count)
        for scorer in self.trainable_models:
            if settings.compile == "always" or (settings.compile == "auto" and is_long_run):
                scorer.compile_layers()
            if settings.activation_checkpointing:
                scorer.checkpoint_activations()
            if scorer.uses_flash_attention and settings.token_budget is None:
                scorer.token_budget = select_token_budget(
                    scorer, self.trainable_models, is_checkpointed=settings.activation_checkpointing
                )
                scorer.group_budget = max(scorer.token_budget, scorer.group_budget)

    def precompute_reference(self, batches: Sequence[Sequence[Example]], source: ModelSource) -> None:  # noqa: B027
        """Compute what the loss needs from the untrained model. `batches` hold every example that will be scored."""

    def fit_baseline(self, train_examples: Sequence[Example]) -> None:  # noqa: B027
        """Fit the baseline that `evaluate` compares the model with."""

    @abstractmethod
    def create_step(self, examples: Sequence[Example], history: Sequence[Metrics]) -> Step:
        """The optimiser updates for one batch of prompts. An online trainer samples its rollouts here."""

    @abstractmethod
    def summarize_step(self, step: Step, update_metrics: Sequence[Metrics]) -> Metrics:
        """The step's row in the history."""

    def compute_validation_loss(self, examples: Sequence[Example]) -> float:
        """A trainer that `can_stop_early` must implement this."""
        raise NotImplementedError

    def finalize_model(self, train_examples: Sequence[Example]) -> None:  # noqa: B027
        """Adjust the trained model before it is evaluated and saved."""

    @abstractmethod
    def evaluate(self, examples: Sequence[Example]) -> Evaluation: ...

    @abstractmethod
    def get_provenance(self) -> set[str]:
        """The fingerprints of the judges, rewards and votes that it learned from: `taught_by` in the manifest."""


def copy_columns(table: np.ndarray, device: torch.device, *names: str) -> list[Tensor]:
    """The named fields of a structured array, as tensors on `device`."""
    return [copy_to_device(table[name], device) for name in names]
