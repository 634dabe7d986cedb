"""How a model's manifest records the loss that trained it, so that scoring uses the same implicit reward."""

from collections.abc import Mapping
from typing import Any

lazy import numpy as np
lazy import torch

from preflab.errors import PreflabError
from preflab.losses.base import LOSSES, PreferenceLoss, check_output_shape, compute_implicit_rewards

# Both keys are absent for a built-in loss.
CUSTOM_CLASS_KEY = "loss_class"
PROBE_REWARDS_KEY = "loss_probe_rewards"

# Fixed inputs on which a custom loss is evaluated, to detect a different class or changed code.
_PROBE_LOGPROBS = (-0.7, -21.0, -190.0, -1100.0)
_PROBE_REF_LOGPROBS = (-1.9, -20.5, -196.0, -1070.0)
_PROBE_LENGTHS = (1, 13, 140, 800)
_PROBE_PREFERENCES = (1.0, 0.0, 0.5, 0.8)


def serialize_loss(loss: PreferenceLoss) -> dict[str, Any]:
    """The entries that `loss` adds to a manifest's settings."""
    entries = {"loss": loss.name, **loss.model_dump(mode="json", fallback=str)}
    if not loss.is_built_in():
        entries[CUSTOM_CLASS_KEY] = _format_class(type(loss))
        entries[PROBE_REWARDS_KEY] = _format_values(_compute_probe_rewards(loss))
    return entries


def compute_loss_fingerprint_values(loss: PreferenceLoss) -> dict[str, Any]:
    """A custom loss may depend on more than its fields, such as a closure, so its outputs are included too."""
    values = {"loss": loss.get_class_identity(), **loss.get_fingerprint_values()}
    if loss.is_built_in():
        return values
    logprobs, ref_logprobs, lengths = map(torch.tensor, (_PROBE_LOGPROBS, _PROBE_REF_LOGPROBS, _PROBE_LENGTHS))
    rewards = loss.compute_training_rewards(logprobs, ref_logprobs * loss.needs_reference, lengths)
    check_output_shape(loss, "compute_rewards", rewards, len(lengths))
    pair_losses = loss.compute_loss(rewards, rewards.roll(1), torch.tensor(_PROBE_PREFERENCES))
    check_output_shape(loss, "compute_loss", pair_losses, len(lengths))
    return values | {"loss_probe": _format_values([*_compute_probe_rewards(loss), *pair_losses.tolist()])}


def deserialize_loss(manifest_settings: Mapping[str, Any], model_name: str) -> PreferenceLoss:
    """The loss that trained a DPO policy. Raises unless the same class and version is registered in this process."""
    name = manifest_settings["loss"]
    expected_class = manifest_settings.get(CUSTOM_CLASS_KEY)
    remedy = "Register that class with preflab.register_loss, or load its file with --plugin."
    if name not in LOSSES:
        raise PreflabError(
            f"{model_name} was trained with the loss '{name}', which is not registered, "
            f"so its implicit reward is unknown. {remedy}"
        )
    loss_class = LOSSES.get_class(name)
    if expected_class not in (None, _format_class(loss_class)):
        raise PreflabError(
            f"{model_name} was trained with the loss {expected_class}, "
            f"but '{name}' is registered as {_format_class(loss_class)}. {remedy}"
        )
    options = {key: value for key, value in manifest_settings.items() if key in loss_class.model_fields}
    loss = loss_class.parse(options)
    if PROBE_REWARDS_KEY in manifest_settings:
        expected_rewards = np.array(manifest_settings[PROBE_REWARDS_KEY], float)
        if not np.allclose(_compute_probe_rewards(loss), expected_rewards, rtol=1e-4, atol=1e-9, equal_nan=True):
            raise PreflabError(
                f"The registered loss '{name}' computes other rewards than the one that trained {model_name}. "
                "Register the class as it was then, with every parameter as a field."
            )
    return loss


def _compute_probe_rewards(loss: PreferenceLoss) -> list[float]:
    return compute_implicit_rewards(loss, _PROBE_LOGPROBS, _PROBE_REF_LOGPROBS, _PROBE_LENGTHS).tolist()


def _format_values(values: list[float]) -> list[str]:
    """Six digits hide rounding differences between machines, and a string can hold NaN in JSON."""
    return [f"{value:.6g}" for value in values]


def _format_class(loss_class: type[PreferenceLoss]) -> str:
    """The module is omitted, since a class that a script defined in __main__ may later be loaded as a plugin."""
    version = "" if loss_class.version is None else f" (version {loss_class.version})"
    return loss_class.__name__ + version
