"""click options that are generated from the fields of a `Settings` class."""

from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from preflab.errors import PreflabError
from preflab.signatures import get_field_metadata

DEFAULT_HEADING = "Options"
_METAVARS = {int: "N", float: "X", Path: "FILE"}


class GroupedOption(click.Option):
    """An option that `--help` lists under `heading`."""

    def __init__(self, declarations: list[str], heading: str, **attributes: Any) -> None:
        super().__init__(declarations, **attributes)
        self.heading = heading


class GroupedCommand(click.Command):
    """A command whose `--help` has one section for each heading.

    Its parameters are created on first use, because `preflab --help` needs only each command's description.
    """

    def __init__(self, name: str, create_parameters: Callable[[], list[click.Parameter]], **attributes: Any) -> None:
        super().__init__(name, **attributes)
        self._create_parameters = create_parameters

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        self.params = self.params or self._create_parameters()
        return super().get_params(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {DEFAULT_HEADING: []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (help_record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "heading", DEFAULT_HEADING), []).append(help_record)
        for heading, help_records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(help_records)


def create_option(name: str, field: FieldInfo, heading: str, *, is_repeatable: bool = False) -> click.Option:
    """Values stay strings until `Settings.parse`, so that every interface has the same checks and messages."""
    flag = format_flag(name)
    if field.annotation is bool:
        declaration = f"{flag}/--no-{flag.removeprefix('--')}" if field.default else flag
        return GroupedOption([declaration, name], heading, is_flag=True, default=None, help=field.description)
    return GroupedOption(
        [flag, name],
        heading,
        default=None,
        multiple=is_repeatable or get_origin(field.annotation) in (list, dict),
        metavar=get_metavar(field),
        help=_format_help(field),
    )


def extract_options(fields: dict[str, FieldInfo], cli_values: dict[str, Any]) -> dict[str, Any]:
    """The values of those `fields` that the user set."""
    options: dict[str, Any] = {}
    for name, field in fields.items():
        value = cli_values[name]
        if value is None or value == ():
            continue
        if get_origin(field.annotation) is dict:
            options[name] = dict(parse_key_value(name, text, field) for text in value)
        else:
            options[name] = list(value) if isinstance(value, tuple) else value
    return options


def parse_key_value(option_name: str, text: str, field: FieldInfo) -> tuple[str, str]:
    # The key of --label is a value from the data, which may contain "=" itself.
    key, separator, value = text.rpartition("=") if option_name == "label" else text.partition("=")
    if not separator:
        raise PreflabError(f"{format_flag(option_name)} {text}: expected {get_metavar(field)}.")
    return key, value


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def get_metavar(field: FieldInfo) -> str:
    if metavar := get_field_metadata(field, "metavar"):
        return metavar
    value_type: Any = field.annotation
    if get_origin(value_type) in (Union, UnionType, list):
        value_type = next(member for member in get_args(value_type) if member is not NoneType)
    return "|".join(get_args(value_type)) if get_origin(value_type) is Literal else _METAVARS.get(value_type, "TEXT")


def _format_help(field: FieldInfo) -> str | None:
    """The field's description, followed by its default in brackets."""
    if field.is_required() or field.default in (None, [], {}):
        return field.description
    default = ", ".join(map(str, field.default)) if isinstance(field.default, list) else field.default
    return f"{field.description or ''} [{default}]"
