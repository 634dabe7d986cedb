"""`compare` as a study's stage, whose arms refer to the study's other stages."""

import re
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import Field

from preflab.commands.arguments import DATA, MODELS, create_extra_data_argument
from preflab.commands.base import Invocation, StageSpec
from preflab.commands.comparison import COMPARISON_OUTPUT, EXTRA_DATA_ARGUMENTS, CompareCommand
from preflab.evaluate.settings import CompareSettings
lazy from preflab.evaluate.results import CompareResult


class ComparisonStageSettings(CompareSettings):
    reward_fields: ClassVar = CompareSettings.reward_fields | {"pickers"}

    arms: dict[str, list[str]] = Field({}, description="Each arm's policies, by stage name. [each model is an arm]")
    pickers: list[str] = Field([], description="The rewards that best-of-N policies refer to by index.")
    source_names: list[str] = Field([], description="The name of each entry of `sources`.")


class ComparisonStage(CompareCommand):
    name = "compare"
    arguments = (
        DATA,
        MODELS,
        COMPARISON_OUTPUT,
        *EXTRA_DATA_ARGUMENTS,
        create_extra_data_argument("sources", "Sets of labels, whose agreement with each other is reported."),
    )
    settings_class = ComparisonStageSettings
    stage = StageSpec(
        "report",
        "replies.parquet",
        takes_several_models=True,
        takes_all_policies=True,
        reads_training_history=True,
        is_headline=True,
    )

    def execute(self, invocation: Invocation[Any]) -> CompareResult:
        settings, arguments = invocation.settings, invocation.arguments
        arms = {
            name: [_resolve_policy(policy, invocation) for policy in seeds] for name, seeds in settings.arms.items()
        }
        label_sources = [] if arguments["sources"] is None else arguments["sources"].sources
        compare_arguments = {
            "policies": arms or invocation.models,
            "prompts": invocation.data,
            "sources": dict(zip(settings.source_names, label_sources, strict=False)),
            "tokenizer": None,
        }
        return super().execute(replace(invocation, arguments={**arguments, **compare_arguments}))


def _resolve_policy(policy: str, invocation: Invocation[ComparisonStageSettings]) -> str:
    """Replace the stage name and the reward index in "sft@best-of-4:0" with their paths."""
    match = re.fullmatch(r"(.*?)(@best-of-\d+:)(.*)", policy)
    model_name, separator, reward = match.groups() if match else (policy, "", "")
    if reward.isdigit():
        reward = invocation.settings.pickers[int(reward)]
    return f"{invocation.models.get(model_name, model_name)}{separator}{reward}"
