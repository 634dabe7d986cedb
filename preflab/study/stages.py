"""The commands that a study can run as stages, by the name that `do:` gives."""

from preflab.commands.base import AnyCommand, Command
from preflab.commands.catalog import COMMANDS
from preflab.registry import Registry
from preflab.study.budget_stage import BudgetStage
from preflab.study.comparison_stage import ComparisonStage
from preflab.study.samples_stage import SamplesStage

STAGES = Registry[AnyCommand]("stage", Command)
_STUDY_ONLY_STAGES: tuple[type[AnyCommand], ...] = (BudgetStage, ComparisonStage, SamplesStage)
for command_class in COMMANDS + _STUDY_ONLY_STAGES:
    if command_class.stage:
        STAGES.register(command_class)
