"""The options of sample, judge, revise, bootstrap and simulate."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, field_validator

from preflab.errors import format_suggestion
from preflab.files import get_resource_directory
from preflab.models.generation.settings import ModelSettings
from preflab.records.record import MAX_RESPONSES, PromptKind
from preflab.rewards.settings import RewardOptions, create_reward_field
from preflab.settings import Template

_MAX_NEW_TOKENS = 2**17
_TEMPERATURE_DESCRIPTION = "The sampling temperature. 0 is greedy decoding."


class SimulateSettings(RewardOptions):
    reward_fields: ClassVar = {"truth"}

    truth: Any = create_reward_field("The ground-truth reward that the simulated annotators follow:")
    raters: int = Field(8, ge=1, le=10_000, description="The number of simulated annotators.")
    overlap: int = Field(2, ge=1, description="The number of annotators who rank each prompt's responses.")
    noise: float = Field(
        0.3, ge=0, description="The scale of the Gumbel noise, in standard deviations of the ground-truth reward."
    )
    seed: int = Field(0, ge=0, description="The random seed.")


class SampleSettings(ModelSettings):
    samples: int = Field(4, ge=1, le=MAX_RESPONSES, description="The number of responses per prompt and model.")
    new_tokens: int = Field(256, ge=1, le=_MAX_NEW_TOKENS, description="The maximum length of a response, in tokens.")
    temperature: float = Field(1.0, ge=0, description=_TEMPERATURE_DESCRIPTION)
    top_p: float = Field(
        1.0, gt=0, le=1, description="Nucleus sampling: use the most likely tokens up to this total probability."
    )
    top_logprobs: int = Field(0, ge=0, le=20, description="The number of top log-probabilities to store per token.")
    template: Template = "auto"


class ConstitutionSettings(ModelSettings):
    constitution: Path = Field(
        Path("general"),
        description="A YAML or JSON file of principles, or a built-in constitution: general or sycophancy.",
        validate_default=True,
    )

    @field_validator("constitution")
    @classmethod
    def _resolve_constitution(cls, name: Path) -> Path:
        if name.is_file():
            return name
        directory = get_resource_directory("configs") / "constitutions"
        built_in_paths = {path.stem: path for path in sorted(directory.glob("*.yaml"))}
        if str(name) not in built_in_paths:
            suggestion = format_suggestion(name.stem, built_in_paths)
            raise ValueError(f"there is no file or built-in constitution '{name}'. {suggestion}")
        return built_in_paths[str(name)]


class JudgeSettings(ConstitutionSettings):
    principle: str | None = Field(None, description="A single principle to use instead of the constitution.")
    all_principles: bool = Field(
        False, description="Judge each pair under every principle, instead of under one random principle."
    )
    pairs: int | None = Field(
        None,
        ge=1,
        description="The maximum number of pairs per prompt. [the pairs that have votes, or else all pairs]",
    )
    reasoning: bool = Field(
        False, description="Have the judge reason before its verdict. Labels are then clamped to between 0.4 and 0.6."
    )
    new_tokens: int = Field(300, ge=1, le=_MAX_NEW_TOKENS, description="The maximum length of reasoning, in tokens.")


class ReviseSettings(ConstitutionSettings):
    rounds: int = Field(4, ge=1, le=100, description="The number of critique and revision rounds.")
    new_tokens: int = Field(
        512, ge=1, le=_MAX_NEW_TOKENS, description="The maximum length of a response, critique or revision, in tokens."
    )
    temperature: float = Field(0.7, ge=0, description=_TEMPERATURE_DESCRIPTION)
    examples: int = Field(2, ge=0, description="The number of the constitution's few-shot examples in each request.")
    all_rounds: bool = Field(False, description="Write every round's revision as a demonstration, not only the last.")
    pairs: bool = Field(False, description="Also record the last revision as preferred to the initial response.")
    mix: list[Path] = Field([], description="A file of helpful demonstrations to append to the output.")


class BootstrapSettings(ModelSettings):
    count: int = Field(
        100, ge=1, description="The number of new prompts. Generation stops after four times this many attempts."
    )
    kinds: list[PromptKind] = Field([], description="A kind of prompt to generate. [the kinds of the starter prompts]")
    use_cases: Path | None = Field(None, description="A text file with one use case per line, for user-based prompts.")
    similarity: float = Field(
        0.5, ge=0.5, le=1, description="Drop a new prompt whose MinHash similarity to another reaches this threshold."
    )
    new_tokens: int = Field(256, ge=1, le=_MAX_NEW_TOKENS, description="The maximum length of a prompt, in tokens.")
    temperature: float = Field(1.0, gt=0, description="The sampling temperature.")
