"""LoRA adapters: validating a peft config, adding a new adapter to a model, and attaching a trained one."""

import copy
import json
from dataclasses import fields
from typing import Any

from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

from preflab.errors import PreflabError
from preflab.models.loading.loaded_source import copy_shared_weights
from preflab.models.loading.source import ModelSource
from preflab.progress import log_message
from preflab.text import get_first_line

_DEFAULT_RANK = 16
_SUPPORTED_OPTIONS = {
    "r",
    "lora_alpha",
    "target_modules",
    "target_parameters",
    "exclude_modules",
    "layers_to_transform",
    "layers_pattern",
    "rank_pattern",
    "alpha_pattern",
    "bias",
    "lora_bias",
    "use_rslora",
    "use_dora",
    "init_lora_weights",
    "modules_to_save",
    "trainable_token_indices",
    "ensure_weight_tying",
}
# preflab sets these itself, or they do not affect the adapter.
_METADATA_OPTIONS = {
    "task_type",
    "peft_type",
    "peft_version",
    "auto_mapping",
    "base_model_name_or_path",
    "revision",
    "inference_mode",
    "fan_in_fan_out",
    "runtime_config",
    "prune_temporary_fields",
}
# With these, B A = 0 at the start and the base weights stay unchanged.
_ZERO_INITIALIZATIONS = (True, "gaussian", "orthogonal")
_INITIALIZATION_OPTIONS = ("loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config")


def serialize_peft_config(peft_config: Any) -> dict[str, Any]:
    """Validate a caller's config for a new adapter, and return it as JSON for a run's fingerprint and manifest."""
    if type(peft_config) is not LoraConfig:
        raise PreflabError(f"peft_config must be a peft.LoraConfig, but got {type(peft_config).__name__}.")
    if peft_config.init_lora_weights not in _ZERO_INITIALIZATIONS:
        raise PreflabError(
            f"peft_config has init_lora_weights={peft_config.init_lora_weights!r}, but the adapter must start at zero "
            "on unchanged base weights. Use True, 'gaussian' or 'orthogonal'."
        )
    _check_options(peft_config, "peft_config")
    values = convert_config_to_dict(peft_config)
    try:
        json.dumps(values)
    except TypeError as error:
        raise PreflabError(f"peft cannot save peft_config ({error}). Use Python's own int, float and str.") from None
    return values


def convert_config_to_dict(config: LoraConfig) -> dict[str, Any]:
    """The rank, alpha and non-default options, so that a new option in peft changes no fingerprint."""
    values = {"r": config.r, "lora_alpha": config.lora_alpha} | _get_changed_options(config)
    return {name: sorted(value) if isinstance(value, set) else value for name, value in values.items()}


def copy_loaded_adapter_config(config: LoraConfig) -> LoraConfig:
    """A config that rebuilds a loaded model's adapter on the base weights as they are in memory."""
    config = copy.deepcopy(config)
    # PiSSA, LoftQ and similar methods have already modified the base weights, and must not do so again.
    config.init_lora_weights = True
    defaults = LoraConfig()
    for name in _INITIALIZATION_OPTIONS:
        setattr(config, name, getattr(defaults, name, None))
    _check_options(config, "The loaded model's adapter")
    return config


def add_new_adapter(model: Any, *, is_reward_model: bool, rank: int | None, peft_config: LoraConfig | None) -> Any:
    """Wrap `model` in a PeftModel, with `peft_config` or else with LoRA of rank `rank` on all linear layers."""
    if peft_config is None:
        rank = rank or _DEFAULT_RANK
        config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    else:
        serialize_peft_config(peft_config)
        if rank not in (None, peft_config.r):
            raise PreflabError(f"lora_rank={rank} conflicts with peft_config's r={peft_config.r}. Omit lora_rank.")
        config = copy.deepcopy(peft_config)
        if config.lora_dropout:  # as with the model's own dropout, gradients would depend on how a batch is packed
            log_message(f"Training with lora_dropout=0, not {config.lora_dropout}: preflab disables all dropout.")
            config.lora_dropout = 0.0
        config.base_model_name_or_path = config.revision = None
    config.fan_in_fan_out = model.config.model_type == "gpt2"
    head_modules = _list_head_modules(model) if is_reward_model else []
    try:
        return _wrap_model(model, config, head_modules, is_reward_model=is_reward_model)
    except ValueError as error:
        raise PreflabError(f"Cannot add a LoRA adapter to the model: {get_first_line(error)}") from None


def attach_adapter(model: Any, source: ModelSource, *, is_reward_model: bool) -> Any:
    """Wrap `model`, which was loaded from `source.base`, in a PeftModel with the trainable adapter of `source`."""
    config, weights = source.load_adapter()
    if config.peft_type != "LORA":
        raise PreflabError(f"{source.name} is a {config.peft_type.value} adapter; preflab reads LoRA adapters.")

    head_modules = _list_head_modules(model) if is_reward_model else []
    optional_modules = [] if source.is_reward_model else head_modules  # a new head has no saved weights
    if source.base.is_reward_model:
        # The adapter may use its base model's head. Saving a module in full would discard any LoRA weights on it.
        lora_keys = [key for key in weights if ".lora_" in key]
        head_modules = [name for name in head_modules if not any(_is_in_modules(key, [name]) for key in lora_keys)]
        optional_modules = [name for name in head_modules if name not in (config.modules_to_save or [])]

    config.base_model_name_or_path = source.base.name
    model = _wrap_model(model, config, head_modules, is_reward_model=is_reward_model)
    initial_weights = get_peft_model_state_dict(model, save_embedding_layers=False)
    for key in initial_weights:
        if key not in weights and not _is_in_modules(key, optional_modules):
            raise PreflabError(f"The adapter {source.name} lacks {key}, so its scores would be arbitrary.")
    set_peft_model_state_dict(model, initial_weights | weights)
    return model


def _is_in_modules(adapter_key: str, module_names: list[str]) -> bool:
    return any(adapter_key.startswith(f"base_model.model.{name}.") for name in module_names)


def _wrap_model(model: Any, config: LoraConfig, head_modules: list[str], *, is_reward_model: bool) -> Any:
    config.task_type = "SEQ_CLS" if is_reward_model else "CAUSAL_LM"
    config.inference_mode = False
    config.modules_to_save = sorted({*head_modules, *(config.modules_to_save or [])}) or None
    model = get_peft_model(model, config)
    copy_shared_weights(weight for weight in model.parameters() if weight.requires_grad)  # with bias="all", biases
    return model


def _list_head_modules(model: Any) -> list[str]:
    """The modules on top of the transformer, and an encoder's pooler. They may be new, so an adapter saves them."""
    names = [
        name for name, child in model.named_children() if child is not model.base_model and list(child.parameters())
    ]
    if getattr(model.base_model, "pooler", None):
        names.append(f"{model.base_model_prefix}.pooler")
    return names


def _get_changed_options(config: LoraConfig) -> dict[str, Any]:
    defaults = LoraConfig()
    names = [field.name for field in fields(defaults) if field.name not in _METADATA_OPTIONS]
    return {name: getattr(config, name) for name in names if getattr(config, name) != getattr(defaults, name)}


def _check_options(config: LoraConfig, config_name: str) -> None:
    """Reject the variants that need peft's own forward pass, or that change the base model's structure."""
    if unsupported := _get_changed_options(config).keys() - _SUPPORTED_OPTIONS - {"lora_dropout"}:
        raise PreflabError(
            f"{config_name} sets {', '.join(sorted(unsupported))}, which preflab's scoring pass does not support."
        )
