"""The `budget` stage, which gives every arm the same number of training votes."""

from dataclasses import dataclass

from pydantic import Field

from preflab.commands.arguments import DATA, create_extra_data_argument
from preflab.commands.base import Command, Invocation, StageSpec
from preflab.commands.outputs import create_records_output
from preflab.results import Result
from preflab.settings import Settings
lazy from preflab.records.columns import to_batch
lazy from preflab.study.budget import select_votes


class BudgetSettings(Settings):
    labels: int | None = Field(None, ge=1, description="Votes to train on. [as many as the smallest rival has]")


@dataclass(frozen=True)
class BudgetResult(Result):
    output: str
    labels: int
    prompts: int
    available: list[int]  # the number of training votes in each source


class BudgetStage(Command[BudgetSettings, BudgetResult]):
    name = "budget"
    arguments = (DATA, create_records_output(), create_extra_data_argument("rivals", "The label sources of all arms."))
    settings_class = BudgetSettings
    stage = StageSpec("records", "records.parquet")

    def execute(self, invocation: Invocation[BudgetSettings]) -> BudgetResult:
        rivals = invocation.arguments["rivals"]
        rival_sources = (invocation.data if rivals is None else rivals).sources
        selection = select_votes(invocation.data.sources, rival_sources, invocation.settings.labels)
        with invocation.outputs.open_main_records() as write_batch:
            write_batch(to_batch(selection.records))
        return BudgetResult(
            output=str(invocation.outputs.path),
            labels=selection.vote_count,
            prompts=sum(record.is_training for record in selection.records),
            available=selection.available_counts,
        )

    def format_stage_summary(self, result: BudgetResult) -> str:
        return f"Kept {result.labels:,} of {sum(result.available):,} training votes."
