"""Converting whatever a user passes as a reward into a `Reward`."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

from preflab.errors import PreflabError
from preflab.models.loading.references import LoadedModel
from preflab.registry import Registry
from preflab.rewards.base import Reward, RewardFunction, RewardLike
from preflab.rewards.built_in import BuiltInReward
from preflab.rewards.classifier import ClassifierReward
from preflab.rewards.function import CallableReward, FileFunctionReward
from preflab.rewards.judge import JudgeReward
from preflab.rewards.model import ModelReward
from preflab.rewards.settings import REWARD_SYNTAX, RewardOptions
from preflab.rewards.verifiers import ExactMatchReward, HonestReward, NumberReward, RegexReward
from preflab.rewards.votes import VotesReward
from preflab.settings import wrap_in_list

# In order of precedence. ModelReward accepts almost any string, so it is last.
_BUILT_IN_CLASSES: tuple[type[BuiltInReward], ...] = (
    ExactMatchReward,
    NumberReward,
    RegexReward,
    HonestReward,
    JudgeReward,
    ClassifierReward,
    VotesReward,
    FileFunctionReward,
    ModelReward,
)
REWARDS = Registry[Reward]("reward", Reward)
for _reward_class in _BUILT_IN_CLASSES:
    REWARDS.register(_reward_class)


def register_reward[RewardT: Reward](reward_class: type[RewardT]) -> type[RewardT]:
    """A class decorator that makes a reward available by its `name`, on the command line, in YAML and in Python.

    Args:
        reward_class: A subclass of `preflab.Reward` that can be constructed without arguments.
    """
    REWARDS.register(reward_class)
    return reward_class


def parse_reward(value: RewardLike, options: RewardOptions | None = None) -> Reward:
    """The `Reward` for `value`. It loads nothing. Judges and reward models read `options` when they are used."""
    options = options or RewardOptions()
    if isinstance(value, Reward):
        return value
    if isinstance(value, LoadedModel):
        return ModelReward.from_loaded_model(value, options)
    if isinstance(value, type) and issubclass(value, Reward):
        raise PreflabError(f"The reward {value.__name__} is a class. Pass an instance: {value.__name__}().")
    if isinstance(value, list | tuple):
        raise PreflabError(f"Expected one reward, but got a list of {len(value)}. Combine them in one function.")
    if hasattr(value, "save_pretrained"):
        raise PreflabError("A loaded reward model needs its tokenizer. Pass preflab.LoadedModel(model, tokenizer).")
    if callable(value):
        return CallableReward(cast(RewardFunction, value))
    return _parse_specification(str(value), options)


def list_rewards(settings: Any) -> list[Reward]:
    """The rewards in the `reward_fields` of `settings`, in the order of the fields' names."""
    values = [getattr(settings, name) for name in sorted(settings.reward_fields)]
    return [parse_reward(reward, settings) for value in values if value is not None for reward in wrap_in_list(value)]


def _parse_specification(specification: str, options: RewardOptions) -> Reward:
    custom_names = [reward_class.name for reward_class in REWARDS if not reward_class.is_built_in()]
    if specification in custom_names:
        return _create_custom_reward(REWARDS.get_class(specification))
    _check_for_typo(specification, ["exact", "number", "honest", *custom_names])
    for reward_class in _BUILT_IN_CLASSES:
        if reward := reward_class.parse_specification(specification, options):
            return reward
    raise PreflabError(f"'{specification}' names no reward. Expected {REWARD_SYNTAX}.")


def _create_custom_reward(reward_class: type[Reward]) -> Reward:
    try:
        return reward_class()
    except TypeError as error:
        raise PreflabError(
            f"Cannot construct the reward '{reward_class.name}' without arguments: {error}. "
            "Implement score_records, and give every parameter a default."
        ) from error


def _check_for_typo(specification: str, reward_names: list[str]) -> None:
    """Raise for a near miss of a reward's name, which would otherwise be looked up as a model."""
    if specification in reward_names or not specification.replace("-", "").replace("_", "").isalpha():
        return
    close_matches = get_close_matches(specification, reward_names, n=1, cutoff=0.9)
    if close_matches and not Path(specification).exists():
        raise PreflabError(
            f"There is no reward or model directory '{specification}'. Did you mean '{close_matches[0]}'?"
        )
