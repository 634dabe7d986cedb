"""The `import` command."""

from collections.abc import Iterable

from preflab.commands.arguments import DATA
from preflab.commands.base import Command, Invocation
from preflab.commands.outputs import create_records_output
from preflab.settings import Settings
lazy from preflab.formats.importing import ImportResult, import_records
lazy from preflab.report.importing import format_import_summary, format_import_totals


class ImportCommand(Command[Settings, "ImportResult"]):
    """Convert and merge data into one file of records."""

    name = "import"
    function_name = "import_data"
    arguments = (DATA, create_records_output())

    def execute(self, invocation: Invocation[Settings]) -> ImportResult:
        return import_records(invocation.data, invocation.report, invocation.outputs)

    def format_summary(self, result: ImportResult) -> Iterable[str]:
        return format_import_summary(result)

    def format_stage_summary(self, result: ImportResult) -> str:
        return format_import_totals(result)
