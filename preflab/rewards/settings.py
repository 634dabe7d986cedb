"""The options of a command that takes a reward."""

from typing import Any

from pydantic import AfterValidator, Field, PlainSerializer

from preflab.models.generation.settings import ServerUrl
from preflab.settings import Precision, Settings
lazy from preflab.rewards.built_in import BuiltInReward
lazy from preflab.rewards.parsing import parse_reward

REWARD_SYNTAX = (
    "a reward model, exact, number, regex:PATTERN, honest:PENALTY, judge:MODEL, classifier:MODEL#LABEL, "
    "FILE.py:FUNCTION or the name of a registered reward"
)


class RewardOptions(Settings):
    """The options that configure a judge or a reward model."""

    principle: str | None = Field(
        None,
        description="The question for a judge:MODEL. As a reward, the judge answers yes or no about one response. "
        "As an evaluator, it chooses between two.",
    )
    judge_url: ServerUrl = Field(None, description="The URL of an OpenAI-compatible server that serves the judge.")
    precision: Precision = "auto"


def create_reward_field(description_prefix: str, default: Any = ...) -> Any:
    """A field, annotated as `Any`, that accepts a `RewardLike`. Pass its value to `parse_reward`."""
    field = Field(
        default,
        description=f"{description_prefix} {REWARD_SYNTAX}.",
        json_schema_extra={"metavar": "REWARD", "annotation": "RewardLike"},
    )
    field.metadata += [AfterValidator(_validate_reward), PlainSerializer(_serialize_reward)]
    return field


def _validate_reward(value: Any) -> Any:
    """User code becomes a `Reward` here, so that `Settings.is_reusable` sees whether it has a version.

    A built-in reward keeps its given form, because it can be constructed only with the other options.
    """
    if value is None:
        return None
    reward = parse_reward(value)
    return value if isinstance(reward, BuiltInReward) else reward


def _serialize_reward(value: Any) -> str | None:
    return None if value is None else str(parse_reward(value))
