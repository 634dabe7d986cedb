"""The `compare` command."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from preflab.commands.arguments import TOKENIZER, Argument, DataArgument, create_extra_data_argument
from preflab.commands.base import Command, Invocation
from preflab.commands.outputs import ReportDirectoryOutput
from preflab.evaluate.settings import CompareSettings
from preflab.settings import Settings
lazy from preflab.evaluate.comparison import run_comparison
lazy from preflab.evaluate.policies import resolve_arms
lazy from preflab.evaluate.results import CompareResult
lazy from preflab.evaluate.safety import select_safety_judge
lazy from preflab.formats.source import list_input_paths
lazy from preflab.report.comparison import (
    format_comparison_details,
    format_comparison_summary,
    render_comparison_page,
    render_comparison_section,
)
lazy from preflab.rewards.parsing import parse_reward


def _parse_policy_arguments(texts: Sequence[str]) -> dict[str, list[str]]:
    """["a=x", "a=y", "z"] becomes {"a": ["x", "y"], "z": ["z"]}."""
    policies: dict[str, list[str]] = {}
    for text in texts:
        name, separator, model = text.partition("=")
        policies.setdefault(name, []).append(model if separator else name)
    return policies


COMPARISON_OUTPUT = ReportDirectoryOutput(
    "output",
    "The directory for the report and the responses.",
    default_path="runs/compare",
    filenames=("replies.parquet",),
)
EXTRA_DATA_ARGUMENTS = (
    create_extra_data_argument("trained_on", "The training data, to check that it does not overlap the prompts."),
    create_extra_data_argument("harmful", "Prompts on which to judge harmlessness."),
    create_extra_data_argument("harmless", "Prompts that should not be refused."),
)


class CompareCommand(Command[CompareSettings, "CompareResult"]):
    """Compare policies on held-out prompts. The first is the reference.

    Repeat a name for each further seed. MODEL@best-of-N:REWARD is the best of N samples by that reward.
    """

    name = "compare"
    function_name = "compare_policies"
    arguments: ClassVar[tuple[Argument, ...]] = (
        Argument(
            "policies",
            "Each arm's model by name: a directory, a Hub name or a loaded model. A list has one model for each seed.",
            annotation="Mapping[str, Model | Sequence[Model]]",
            metavar="NAME=MODEL",
            is_required=True,
            cli_form="argument",
            is_repeatable=True,
            parse_cli_value=_parse_policy_arguments,
        ),
        DataArgument("prompts", "The prompts. If they have a test split, only that is used.", is_required=True),
        COMPARISON_OUTPUT,
        TOKENIZER,
        *EXTRA_DATA_ARGUMENTS,
        Argument(
            "sources",
            "Sets of labels by name, whose agreement with each other is reported.",
            annotation="Mapping[str, Data]",
            is_keyword_only=True,
            cli_form=None,
        ),
    )
    settings_class: ClassVar[type[Settings]] = CompareSettings

    def execute(self, invocation: Invocation[CompareSettings]) -> CompareResult:
        arguments = invocation.arguments
        return run_comparison(
            resolve_arms(arguments["policies"], arguments["tokenizer"], invocation.settings),
            arguments["prompts"],
            invocation.settings,
            invocation.report,
            invocation.outputs,
            trained_on=arguments["trained_on"],
            harmful=arguments["harmful"],
            harmless=arguments["harmless"],
            label_sources=arguments["sources"],
        )

    def check_settings(self, settings: CompareSettings, arguments: Mapping[str, Any]) -> None:
        if arguments.get("harmful") is not None or arguments.get("harmless") is not None:
            select_safety_judge(settings)

    def list_other_inputs(self, settings: CompareSettings, arguments: Mapping[str, Any]) -> list[Path]:
        paths = []
        if isinstance(arguments["sources"], Mapping):  # in a study it is a data argument, which the runner protects
            paths += [*list_input_paths(data) for data in arguments["sources"].values()]
        if settings.evaluator is not None:
            paths += list_input_paths(parse_reward(settings.evaluator, settings).get_location())
        return paths

    def format_summary(self, result: CompareResult) -> Iterable[str]:
        return format_comparison_summary(result)

    def format_stage_summary(self, result: CompareResult) -> str:
        return f"Compared {len(result.arms)} policies on {result.prompts:,} prompts."

    def format_stage_details(self, result: CompareResult) -> Iterable[str]:
        return format_comparison_details(result)

    def render_section(self, result: CompareResult) -> str:
        return render_comparison_section(result)

    def render_page(self, result: CompareResult, title: str) -> str:
        return render_comparison_page(result)
