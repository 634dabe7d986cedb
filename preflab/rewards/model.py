"""A reward model, or the implicit reward of a preference-trained policy, as a reward."""

from dataclasses import dataclass
from typing import Self

from preflab.models.generation.completion_cache import CompletionCache
from preflab.models.loading.references import LoadedModel, ModelReference
from preflab.rewards.base import RewardScorer
from preflab.rewards.built_in import LoadingReward
from preflab.rewards.settings import RewardOptions
lazy from preflab.rewards.reward_model import RewardModel


@dataclass(frozen=True)
class ModelReward(LoadingReward):
    name = "model"
    # Any string that has no "prefix:" and is not a .py file. A one-letter prefix is a Windows drive.
    syntax = r"(?!\w{2,}:)(?P<location>.+)(?<!\.py)"

    loaded_model: LoadedModel | None = None

    @classmethod
    def from_loaded_model(cls, model: LoadedModel, options: RewardOptions) -> Self:
        # The prefix does not parse, so a manifest cannot be mistaken to name the checkpoint, whose weights may differ.
        return cls(f"loaded:{model.checkpoint_name}", location="", argument="", options=options, loaded_model=model)

    def get_local_model(self) -> ModelReference:
        return self.loaded_model or self.location

    def create_scorer(self, cache: CompletionCache | None = None) -> RewardScorer:
        return RewardModel(self.get_local_model(), self.options.precision)
