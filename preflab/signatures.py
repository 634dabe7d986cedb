"""Python signatures and docstrings that are generated from arguments and `Settings` fields."""

import textwrap
from annotationlib import ForwardRef
from collections.abc import Mapping
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

_DOCSTRING_WIDTH = 112


def get_field_metadata(field: FieldInfo, key: Literal["metavar", "annotation"]) -> str | None:
    """A field's `json_schema_extra` may set its metavar in `--help`, and its annotation in Python signatures."""
    metadata = field.json_schema_extra
    return str(metadata[key]) if isinstance(metadata, dict) and key in metadata else None


def create_option_parameters(fields: Mapping[str, FieldInfo]) -> list[Parameter]:
    """A keyword-only parameter for each field."""
    parameters = []
    for name, field in fields.items():
        annotation = get_field_metadata(field, "annotation") or _format_input_type(field.annotation)
        if field.default is None and not annotation.endswith("| None"):
            annotation += " | None"
        default = Parameter.empty if field.is_required() else field.default
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=ForwardRef(annotation)))
    return parameters


def format_docstring(description: str, parameter_descriptions: Mapping[str, str | None]) -> str:
    lines = [description, "", "Args:"]
    for name, text in parameter_descriptions.items():
        lines += textwrap.wrap(f"{name}: {text}", _DOCSTRING_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
    return "\n".join(lines)


def _format_input_type(field_type: Any) -> str:
    """The types that validation converts to `field_type`. For example, a list[Path] field also accepts one string."""
    origin, members = get_origin(field_type), get_args(field_type)
    if origin is Annotated:
        return _format_input_type(members[0])
    if origin in (Union, UnionType):
        return " | ".join(map(_format_input_type, members))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, members))}]"
    if origin is dict:
        return "Mapping[Any, object]"
    if origin is list:
        element_type = _format_input_type(members[0])
        return (
            f"Sequence[{element_type}]"
            if element_type in ("int", "float")
            else f"{element_type} | Sequence[{element_type}]"
        )
    return {Path: "StrPath", NoneType: "None"}.get(field_type) or field_type.__name__
