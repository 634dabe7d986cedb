"""The policies in a comparison, with the training history that their manifests record."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from preflab.errors import PreflabError
from preflab.losses.base import PreferenceLoss
from preflab.losses.serialization import deserialize_loss
from preflab.models.loading.manifest import TrainingCost
from preflab.models.loading.references import Model, ModelReference, Tokenizer, resolve_model
from preflab.models.loading.source import ModelSource
from preflab.rewards.base import Reward
from preflab.rewards.model import ModelReward
from preflab.rewards.parsing import parse_reward
from preflab.rewards.settings import RewardOptions

_BEST_OF_N_SYNTAX = re.compile(r"(?P<model>.+?)@best-of-(?P<count>[1-9]\d{0,2}):(?P<reward>.+)")
_REWARD_WINDOW_DIVISOR = 16

type Arms = Mapping[str, Sequence[Policy]]  # each arm's policy for each seed; the first arm is the reference


@dataclass(frozen=True)
class Policy:
    """A model, or best-of-N sampling from a model."""

    source: ModelSource
    candidate_count: int = 1  # N
    selection_reward: Reward | None = None  # ranks the N candidates

    @property
    def method(self) -> str | None:
        return f"best-of-{self.candidate_count}" if self.is_best_of_n else self.source.manifest.method

    @property
    def is_best_of_n(self) -> bool:
        return self.selection_reward is not None

    @property
    def training_settings(self) -> dict[str, Any]:
        return {} if self.is_best_of_n else self.source.manifest.settings

    def is_derived_from(self, other: ModelSource) -> bool:
        """Whether it was trained from `other` or, for best-of-N, samples from `other`."""
        return self.source.identity == other.identity if self.is_best_of_n else self.source.was_trained_from(other)

    def find_reward_model(self, options: RewardOptions) -> ModelReward | None:
        """The reward model that trained the policy or selects its responses, if that model still exists.

        No other kind of reward is restored from a manifest, because it could run arbitrary code.
        """
        try:
            reward = self.selection_reward
            if reward is None and "reward" in self.training_settings:
                reward = parse_reward(self.training_settings["reward"], options)
            return reward if isinstance(reward, ModelReward) and reward.find_model_source() else None
        except PreflabError:
            return None

    def find_preference_loss(self) -> PreferenceLoss | None:
        """The loss of a DPO policy. None for other methods, and for a custom loss that is not registered."""
        if self.method != "dpo":
            return None
        try:
            return deserialize_loss(self.training_settings, self.source.name)
        except PreflabError:
            return None

    def find_training_cost(self, options: RewardOptions) -> TrainingCost | None:
        """A trained policy's cost includes its reward model's. Best-of-N costs only its reward model."""
        if not self.is_best_of_n:
            return self.source.manifest.cost
        reward_model = self.find_reward_model(options)
        source = reward_model.find_model_source() if reward_model else None
        return source.manifest.cost if source else None

    def compute_provenance(self) -> set[str]:
        """The fingerprints of the rewards, judges and votes that the policy was optimised for."""
        provenance = set(self.source.manifest.taught_by)
        if self.selection_reward is not None:
            provenance |= self.selection_reward.compute_provenance()
        return provenance

    def find_snapshots(self) -> dict[int, Policy]:
        """The intermediate models that training saved, by step."""
        directories = [] if self.is_best_of_n else self.source.list_snapshot_directories()
        return {int(directory.name): Policy(ModelSource.resolve(directory)) for directory in directories}

    def compute_logged_reward(self, step: int | None) -> float | None:
        """The mean training reward within 1/16 of the run's length of `step`. A `step` of None is the last step."""
        training_result = {} if self.is_best_of_n else self.source.manifest.result or {}
        history = training_result.get("history", [])
        center = len(history) if step is None else step
        half_width = max(len(history) // _REWARD_WINDOW_DIVISOR, 1)
        window = history[max(center - half_width, 0) : center + half_width]
        rewards = [row["reward"] for row in window if "reward" in row]
        return float(np.mean(rewards)) if rewards else None


def resolve_arms(
    models_by_arm: Mapping[str, Model | Sequence[Model]], tokenizer: Tokenizer | None, options: RewardOptions
) -> Arms:
    """Resolve the `policies` argument of `compare_policies`. `tokenizer` belongs to any bare transformers model."""
    if not isinstance(models_by_arm, Mapping):
        raise PreflabError(
            'Expected `policies` to map each name to a model, as in {"sft": "runs/sft", "dpo": "runs/dpo"}, '
            f"but got {type(models_by_arm).__name__}."
        )
    arms = {}
    for name, value in models_by_arm.items():
        models = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        arms[name] = [_parse_policy(resolve_model(model, tokenizer), options) for model in models]

    if len(arms) < 2:
        raise PreflabError("Name at least two policies, as in sft=DIR dpo=DIR. The first is the reference.")
    seed_counts = [len(policies) for policies in arms.values()]
    if seed_counts[0] != 1 or not set(seed_counts) <= {1, max(seed_counts)}:
        listed_counts = ", ".join(f"{name}={len(policies)}" for name, policies in arms.items())
        raise PreflabError(
            "The reference must be one model, and every other arm one model or the same number of seeds. "
            f"The numbers of models are {listed_counts}."
        )
    return arms


def get_reference_policy(arms: Arms) -> Policy:
    return next(iter(arms.values()))[0]


def _parse_policy(model: ModelReference, options: RewardOptions) -> Policy:
    """A string is MODEL or MODEL@best-of-N:REWARD."""
    best_of_n = _BEST_OF_N_SYNTAX.fullmatch(model) if isinstance(model, str) else None
    source = ModelSource.resolve(best_of_n["model"] if best_of_n else model)
    if source.is_reward_model:
        raise PreflabError(f"{source.name} is a reward model, and only models that generate text can be compared.")
    if not best_of_n:
        return Policy(source)
    return Policy(
        source, candidate_count=int(best_of_n["count"]), selection_reward=parse_reward(best_of_n["reward"], options)
    )
