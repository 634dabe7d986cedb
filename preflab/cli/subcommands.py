"""The click command of a `Command`: its parameters, its call and its output."""

import json
import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import click

from preflab.cli.options import DEFAULT_HEADING, GroupedCommand, create_option, extract_options, format_flag
from preflab.commands.arguments import Argument, DataArgument, Flag
from preflab.commands.base import AnyCommand
from preflab.commands.outputs import Output, RecordsOutput
from preflab.errors import PreflabError
from preflab.progress import is_main_process
from preflab.text import escape_control_characters
lazy from preflab.cli.sources import create_reading_options, create_sources
lazy from preflab.commands.runner import run_command


def create_subcommand(command: AnyCommand) -> click.Command:
    def run_subcommand(is_json: bool, **cli_values: Any) -> None:
        arguments = _extract_arguments(command, cli_values)
        options = extract_options(command.settings_class.get_option_fields(), cli_values)
        with redirect_stdout(sys.stderr):  # what a library prints is not part of the result
            result = run_command(command, arguments, command.settings_class.parse(options))
        if is_main_process():
            if is_json:
                click.echo(json.dumps(result.to_dict()))
            else:
                click.echo(escape_control_characters("\n".join(command.format_summary(result))))
        sys.exit(command.get_exit_code(result))

    return GroupedCommand(
        command.name, partial(_create_parameters, command), callback=run_subcommand, help=command.get_description()
    )


def _create_parameters(command: AnyCommand) -> list[click.Parameter]:
    parameters = [_create_parameter(argument) for argument in command.arguments if argument.cli_form]
    for name, field in command.settings_class.get_option_fields().items():
        headings = (heading for base, heading in command.option_headings.items() if name in base.model_fields)
        parameters.append(create_option(name, field, next(headings, DEFAULT_HEADING)))
    if any(isinstance(argument, DataArgument) for argument in command.arguments):
        parameters += create_reading_options()
    parameters.append(click.Option(["--json", "is_json"], is_flag=True, help="Print the result as one JSON object."))
    return parameters


def _create_parameter(argument: Argument) -> click.Parameter:
    if argument.cli_form == "argument":
        if not argument.is_repeatable:
            return click.Argument([argument.name], required=argument.is_required)
        metavar = f"{argument.metavar}..." if argument.is_required else f"[{argument.metavar}]..."
        return click.Argument([argument.name], required=argument.is_required, nargs=-1, metavar=metavar)

    flags = [format_flag(argument.name)]
    help_text = argument.description
    if isinstance(argument, Flag):
        return click.Option(flags, is_flag=True, help=help_text)
    if isinstance(argument, Output):
        flags.insert(0, "-o")
        if argument.default_path:
            help_text += f" [{argument.default_path}]"
    return click.Option(
        flags, required=argument.is_required, multiple=argument.is_repeatable, metavar=argument.metavar, help=help_text
    )


def _extract_arguments(command: AnyCommand, cli_values: dict[str, Any]) -> dict[str, Any]:
    """The command's arguments as the Python function would receive them."""
    specified_arguments = [
        argument for argument in command.arguments if cli_values.get(argument.name) not in (None, ())
    ]
    data_paths = [*cli_values[argument.name] for argument in specified_arguments if isinstance(argument, DataArgument)]
    sources = create_sources(data_paths, cli_values) if data_paths else {}

    arguments = {}
    for argument in specified_arguments:
        value = cli_values[argument.name]
        if isinstance(argument, DataArgument):
            value = [sources[path] for path in value]
        arguments[argument.name] = argument.parse_cli_value(value) if argument.parse_cli_value else value

    # Records that are only held in memory would be lost when the process exits.
    if isinstance(command.get_output(), RecordsOutput) and not (arguments.get("output") or arguments.get("dry_run")):
        alternative = ", or add --dry-run" if "dry_run" in cli_values else ""
        raise PreflabError(f"Name an output file with -o{alternative}.")
    return arguments
