"""The base class for options. An option is declared once, as a field, for the command line, YAML and Python."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo

from preflab.errors import PreflabError, format_suggestion

# Only for suggestions in error messages.
_NAMES_BY_TRL_NAME = {
    "learning_rate": "lr",
    "num_train_epochs": "epochs",
    "lr_scheduler_type": "schedule",
    "processing_class": "tokenizer",
    "num_generations": "samples",
    "max_completion_length": "new_tokens",
    "report_to": "trackers",
}


def wrap_in_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _find_paths(value: Any) -> list[Path]:
    """The paths in `value`, at any depth of containers and nested settings."""
    match value:
        case Path():
            return [value]
        case dict() | BaseModel():
            return _find_paths(list(dict(value).values()))
        case set() | frozenset():
            return sorted(_find_paths(list(value)))
        case list() | tuple():
            return [*_find_paths(element) for element in value]
        case _:
            return []


def _split_on_commas(value: Any) -> Any:
    """["en,de", "fr"] becomes ["en", "de", "fr"]."""
    if not isinstance(value, list | tuple):
        return value
    parts = [*str(element).split(",") for element in value]
    return [part.strip() for part in parts if part.strip()]


def create_mapping_validator(separator: str) -> BeforeValidator:
    """Convert a mapping's keys and values to strings. The elements of a list value are joined with `separator`."""

    def convert_value(value: Any) -> str:
        return separator.join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    def convert_mapping(mapping: Any) -> Any:
        if not isinstance(mapping, dict):
            return mapping
        return {str(key): convert_value(value) for key, value in mapping.items()}

    return BeforeValidator(convert_mapping)


SPLIT_ON_COMMAS = BeforeValidator(_split_on_commas)
StringList = Annotated[list[str], SPLIT_ON_COMMAS]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16"],
    Field(description="The dtype of a local model's matrix products. auto is bfloat16 on a GPU, if that is accurate."),
]
Template = Annotated[
    Literal["auto", "chat", "plain"],
    Field(
        description="Whether a plain-text prompt is wrapped in the chat template (chat) or continued as it is (plain). "
        "For a model that preflab trained, auto uses the choice made in training. For any other model, auto is plain "
        "in training, and follows the tokenizer in generation."
    ),
]


class Settings(BaseModel):
    """Validated, immutable options. A field's `description` is its help text."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )
    fingerprint_exclusions: ClassVar[set[str]] = set()  # fields that do not affect the result
    reward_fields: ClassVar[set[str]] = set()  # fields that name a reward, and so possibly a model or a file
    output_fields: ClassVar[set[str]] = set()  # path fields that are written; all other path fields are read

    @field_validator("*", mode="before")
    @classmethod
    def _wrap_single_value(cls, value: Any, info: ValidationInfo) -> Any:
        """A list field also accepts one string or path."""
        field = cls.model_fields[str(info.field_name)]
        is_list_field = get_origin(field.annotation) is list
        return [value] if is_list_field and isinstance(value, str | PathLike) else value

    @classmethod
    def get_option_fields(cls) -> dict[str, FieldInfo]:
        """The options that users can set. A subclass adds those that it forwards to a nested object, such as a loss."""
        return dict(cls.model_fields)

    @classmethod
    def parse(cls, values: Mapping[str, Any], key_prefix: str = "", other_keys: tuple[str, ...] = ()) -> Self:
        """Validate `values`, and raise one PreflabError that lists every invalid option.

        `key_prefix`, such as "stages.sft.", precedes each key in the message.
        `other_keys` are valid keys that the caller handles; they are only used to suggest corrections.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as exception:
            messages = [cls._format_error(error, key_prefix, other_keys) for error in exception.errors()]
            raise PreflabError("\n".join(messages)) from None

    def list_input_paths(self) -> list[Path]:
        return [*_find_paths(value) for name, value in self if name not in self.output_fields]

    def get_fingerprint_values(self) -> dict[str, Any]:
        """The options that determine the result. The others may change when a run is resumed.

        An option at a falsy default is omitted, so that adding an option does not invalidate stored results.
        """
        fields = type(self).model_fields
        values = self.model_dump(exclude=self.fingerprint_exclusions)
        return {name: value for name, value in values.items() if value or value != fields[name].default}

    @property
    def is_reusable(self) -> bool:
        """Whether an equal fingerprint implies an equal result. It does not for unversioned user code."""
        return all(getattr(value, "is_reusable", not callable(value)) for _, value in self)

    @classmethod
    def _format_error(cls, error: Mapping[str, Any], key_prefix: str, other_keys: tuple[str, ...]) -> str:
        key = key_prefix + ".".join(map(str, error["loc"]))
        match error["type"]:
            case "extra_forbidden":
                name = str(error["loc"][-1])
                choices = [*cls.get_option_fields(), *other_keys]
                counterpart = _NAMES_BY_TRL_NAME.get(name)
                suggestion = format_suggestion(counterpart if counterpart and counterpart in choices else name, choices)
                return f"Unknown setting '{key}'. {suggestion}"
            case "missing":
                return f"The setting '{key}' is required."
            case "value_error":
                return f"{key.rstrip('.')}: {error['ctx']['error']}".removeprefix(": ")
            case _:
                return f"The setting '{key}' cannot be {error['input']!r}. {error['msg']}."
