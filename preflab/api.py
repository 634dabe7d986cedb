"""The public Python function of each command. api.pyi, which `make generate` writes, has their static types."""

import inspect
from annotationlib import ForwardRef
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from preflab.commands.arguments import Argument, Flag
from preflab.commands.base import AnyCommand
from preflab.commands.runner import run_command
from preflab.formats import dataset
from preflab.formats.source import ReadSettings, Source
from preflab.signatures import create_option_parameters, format_docstring
from preflab.study.commands import ALL_COMMANDS


def _create_function(command: AnyCommand) -> Callable[..., Any]:
    argument_parameters = [_create_parameter(argument) for argument in command.arguments]
    # The function accepts any keyword, so that `Settings.parse` can suggest a correction for an unknown one.
    call_signature = Signature([*argument_parameters, Parameter("options", Parameter.VAR_KEYWORD)])

    def call_command(*args: Any, **kwargs: Any) -> Any:
        try:
            arguments = call_signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{command.function_name}() {error}") from None
        argument_names = tuple(argument.name for argument in command.arguments)
        settings = command.settings_class.parse(arguments.pop("options", {}), other_keys=argument_names)
        return run_command(command, arguments, settings)

    option_fields = command.settings_class.get_option_fields()
    return_type = command.get_result_annotation()
    parameters = [*argument_parameters, *create_option_parameters(option_fields)]
    descriptions: dict[str, str | None] = {argument.name: argument.description for argument in command.arguments}
    descriptions |= {name: field.description for name, field in option_fields.items()}

    call_command.__name__ = call_command.__qualname__ = command.function_name
    call_command.__doc__ = format_docstring(command.get_description(), descriptions)
    call_command.__signature__ = Signature(parameters, return_annotation=ForwardRef(return_type))  # type: ignore[attr-defined]
    call_command.__annotations__ = {}
    return call_command


def _create_parameter(argument: Argument) -> Parameter:
    kind = Parameter.KEYWORD_ONLY if argument.is_keyword_only else Parameter.POSITIONAL_OR_KEYWORD
    if argument.is_required:
        return Parameter(argument.name, kind, annotation=ForwardRef(argument.annotation))
    annotation = argument.annotation if isinstance(argument, Flag) else f"{argument.annotation} | None"
    return Parameter(argument.name, kind, default=argument.default, annotation=ForwardRef(annotation))


def _document_reading_options(function: Any, return_type: str) -> None:
    """Replace `**options` with the fields of `ReadSettings` in the signature and docstring of `function`."""
    fields = ReadSettings.get_option_fields()
    data_parameter = Parameter("data", Parameter.POSITIONAL_OR_KEYWORD, annotation=ForwardRef("Data"))
    parameters = [data_parameter, *create_option_parameters(fields)]
    descriptions = {name: field.description for name, field in fields.items()}
    function.__doc__ = format_docstring(inspect.getdoc(function) or "", descriptions)
    function.__signature__ = Signature(parameters, return_annotation=ForwardRef(return_type))


open_dataset = dataset.open_dataset
_document_reading_options(open_dataset, "RecordDataset")
_document_reading_options(Source, "None")
globals().update({command_class.function_name: _create_function(command_class()) for command_class in ALL_COMMANDS})
