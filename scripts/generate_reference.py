"""Write docs/reference.md, which lists every command, option and public name."""

import inspect
from inspect import Parameter
from pathlib import Path

from pydantic.fields import FieldInfo

import preflab
from preflab.cli.options import format_flag, get_metavar
from preflab.commands.arguments import Argument, DataArgument, Flag
from preflab.formats.source import ReadSettings
from preflab.study.commands import ALL_COMMANDS
from preflab.study.config import StudySettings

REFERENCE_PATH = Path(__file__).parents[1] / "docs/reference.md"
_INTRODUCTION = """\
# Reference

`make generate` writes this page from the code. An option such as `--max-steps` is `max_steps` in Python and in a study.
A default in brackets at the end of a description applies when the option is unset. Every command also accepts
`--json`, which prints its result as one JSON object, and `--plugin FILE`, which loads
[custom classes](python.md#extending-preflab).
"""
_TABLE_HEADER = ["| Option | Default | Description |", "|---|---|---|"]


def render_reference() -> str:
    links = [f"[{name}](#preflab-{name.replace(' ', '-')})" for name in (c.get_full_name() for c in ALL_COMMANDS)]
    lines = [_INTRODUCTION, f"The commands are {', '.join(links)}.", ""]
    for command in ALL_COMMANDS:
        lines += _render_command(command)
    lines += ["## Reading options", "", "In Python, pass these to `open_dataset` or `Source`.", "", *_TABLE_HEADER]
    lines += [_render_option(name, field) for name, field in ReadSettings.model_fields.items()]
    lines += ["", "## Keys of a study", "", *_TABLE_HEADER]
    lines += [_render_row(f"`{name}`", "", field.description) for name, field in StudySettings.model_fields.items()]
    lines += ["", "## Other Python names"]
    function_names = {command.function_name for command in ALL_COMMANDS}
    for name in sorted(set(preflab.__all__) - function_names, key=str.lower):
        lines += _render_public_name(name)
    return "\n".join(lines) + "\n"


def _render_command(command) -> list[str]:
    positional_names = [argument.name for argument in command.arguments if not argument.is_keyword_only]
    result_class = command.get_result_classes()[0]
    result_fields = ", ".join(f"`{name}`" for name in result_class.__dataclass_fields__)
    lines = [
        f"## preflab {command.get_full_name()}",
        "",
        command.get_description(),
        "",
        f"The Python function is `{command.function_name}({', '.join(positional_names)}, ...)`. "
        f"Its result has the fields {result_fields}.",
    ]
    if any(isinstance(argument, DataArgument) for argument in command.arguments):
        lines.append("The command also accepts the [reading options](#reading-options).")
    lines += ["", *_TABLE_HEADER, *map(_render_argument, command.arguments)]
    lines += [_render_option(name, field) for name, field in command.settings_class.get_option_fields().items()]
    return [*lines, ""]


def _render_argument(argument: Argument) -> str:
    if argument.cli_form is None:
        label = f"`{argument.name}` (Python only)"
    elif argument.cli_form == "argument":
        label = f"`{argument.name.upper()}`"
    elif isinstance(argument, Flag):
        label = f"`{format_flag(argument.name)}`"
    else:
        label = f"`{format_flag(argument.name)} {argument.metavar}`"
    default = "required" if argument.is_required else _format_default(getattr(argument, "default_path", None))
    return _render_row(label, default, argument.description)


def _render_option(name: str, field: FieldInfo) -> str:
    if field.annotation is bool:
        flags = [format_flag(name), format_flag(f"no_{name}")] if field.default else [format_flag(name)]
        return _render_row(f"`{' / '.join(flags)}`", "on" if field.default else "", field.description)
    default = "required" if field.is_required() else _format_default(field.default)
    return _render_row(f"`{format_flag(name)} {get_metavar(field)}`", default, field.description)


def _format_default(default: object) -> str:
    if default in (None, [], {}):
        return ""
    return f"`{', '.join(map(str, default)) if isinstance(default, list) else default}`"


def _render_row(*cells: str | None) -> str:
    return "| " + " | ".join((cell or "").replace("|", r"\|") for cell in cells) + " |"


def _render_public_name(name: str) -> list[str]:
    value = getattr(preflab, name)
    lines = ["", f"### {name}", ""]
    description = inspect.cleandoc(value.__doc__ or "")
    if name in ("Source", "open_dataset"):
        description = description.partition("\n\nArgs:")[0] + "\n\nIt takes the [reading options](#reading-options)."
    elif inspect.isfunction(value) or hasattr(value, "__struct_fields__"):
        lines += [f"`{name}{_format_signature(value)}`", ""]
    if description:
        summary, _, arguments = description.partition("\n\nArgs:\n")
        lines += [summary, *(["", "```text", inspect.cleandoc("\n" + arguments), "```"] if arguments else [])]
    methods = []
    for method_name, method in vars(value).items():
        if inspect.isfunction(method) and method.__doc__ and not method_name.startswith("_"):
            first_paragraph = inspect.getdoc(method).partition("\n\n")[0].replace("\n", " ")
            methods.append(f"- `{method_name}{_format_signature(method)}`: {first_paragraph}")
    return [*lines, "", *methods] if methods else lines


def _format_signature(function) -> str:
    """Parameter names and defaults; `help()` shows the types."""
    parameters = [
        parameter.replace(annotation=Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("<factory>", "[]")


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")
