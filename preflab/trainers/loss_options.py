"""The mapping between the flat options of `train dpo` (loss="ipo", beta=0.2) and a `PreferenceLoss` object."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import Field
from pydantic.fields import FieldInfo

from preflab.errors import PreflabError
from preflab.formats.source import ReadSettings
from preflab.losses.base import LOSSES, PreferenceLoss
from preflab.losses.serialization import CUSTOM_CLASS_KEY
from preflab.losses.sigmoid import SigmoidLoss

# The command's arguments and global flags, and the key that selects a study stage's command.
_ARGUMENT_NAMES = ("data", "model", "output", "tokenizer", "peft_config", "eval_data", "dry_run", "overwrite")
_GLOBAL_NAMES = ("help", "json", "plugin", "do")


def get_loss_option_fields(trainer_options: Collection[str]) -> dict[str, FieldInfo]:
    """The option `loss`, and the fields of all registered losses. Of fields with one name, the first is used."""
    loss_field: Any = Field(
        SigmoidLoss.name,
        description="The preference loss; sigmoid is DPO's. In Python, also a PreferenceLoss object.",
        json_schema_extra={"metavar": "|".join(LOSSES.classes), "annotation": "str | PreferenceLoss"},
    )
    fields = {"loss": loss_field}
    for loss_class in LOSSES:
        for name, field in loss_class.model_fields.items():
            if not _is_reserved(name, trainer_options):
                fields.setdefault(name, field)
    return fields


def nest_loss_options(values: Mapping[str, Any], trainer_options: Collection[str]) -> dict[str, Any]:
    """`values` with the name and the options of the loss replaced by one object. Raises ValueError, as a validator."""
    loss = values.get("loss", SigmoidLoss.name)
    loss_class = _get_loss_class(loss)
    if reserved := [name for name in loss_class.model_fields if _is_reserved(name, trainer_options)]:
        raise ValueError(
            f"The field '{reserved[0]}' of {loss_class.__name__} has the name of another option. Rename the field."
        )

    loss_options = {name: value for name, value in values.items() if name in loss_class.model_fields}
    other_values = {name: value for name, value in values.items() if name not in loss_options and name != "loss"}
    if inapplicable := sorted(other_values.keys() & get_loss_option_fields(trainer_options)):
        raise ValueError(
            f"The loss '{loss_class.name}' has no option '{inapplicable[0]}'. "
            f"Its options are: {', '.join(loss_class.model_fields) or 'none'}."
        )

    if not isinstance(loss, PreferenceLoss):
        return other_values | {"loss": loss_class.model_validate(loss_options)}
    if conflicting := [name for name, value in loss_options.items() if value != getattr(loss, name)]:
        name = conflicting[0]
        raise ValueError(f"{name}={loss_options[name]!r} conflicts with loss={loss!r}. Set {name} on the loss object.")
    return other_values | {"loss": loss}


def _get_loss_class(loss: object) -> type[PreferenceLoss]:
    if isinstance(loss, str):
        try:
            return LOSSES.get_class(loss)
        except PreflabError as error:
            raise ValueError(str(error)) from None
    if not isinstance(loss, PreferenceLoss):
        raise ValueError(f"loss must be the name of a loss or an instance of preflab.PreferenceLoss, not {loss!r}.")
    # The manifest records the name, so scoring would use the built-in loss's reward.
    if not loss.is_built_in() and loss.name in LOSSES and LOSSES.get_class(loss.name).is_built_in():
        raise ValueError(f"The loss name '{loss.name}' is built in. Set another `name` on {type(loss).__name__}.")
    return type(loss)


def _is_reserved(name: str, trainer_options: Collection[str]) -> bool:
    return name in (*trainer_options, *ReadSettings.model_fields, *_ARGUMENT_NAMES, *_GLOBAL_NAMES, CUSTOM_CLASS_KEY)
