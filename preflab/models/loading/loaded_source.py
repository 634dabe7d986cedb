"""A model that the caller has loaded.

preflab never uses the caller's modules. It builds new ones from the config, and gives them the caller's tensors, which
are copied only if the dtype or device differs. `copy_shared_weights` must precede any write to such a parameter.
"""

import copy
import math
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
lazy from peft import get_peft_model_state_dict
lazy from peft.tuners.tuners_utils import BaseTunerLayer

from preflab.errors import PreflabError
from preflab.files import compute_fingerprint
from preflab.models.distributed import get_distributed_state
from preflab.models.loading.loaded_identity import describe_config, describe_tokenizer, hash_tensors
from preflab.models.loading.manifest import MANIFEST_FILENAME, MANIFEST_VERSION, Manifest, ModelLink
from preflab.models.loading.references import LoadedModel
from preflab.models.loading.source import ModelSource, silence_transformers
from preflab.models.loading.stored_source import ADAPTER_WEIGHTS_FILENAME, StoredSource
from preflab.text import get_first_line
lazy from preflab.models.loading.lora import convert_config_to_dict, copy_loaded_adapter_config

_SHARED_FLAG = "shares_callers_storage"  # an attribute of a parameter
# Components of the keys in the state dict of a model with an adapter.
_ADAPTER_KEY_MARKERS = (".lora_", ".modules_to_save.", ".trainable_tokens_")
_PEFT_WRAPPER_NAMES = {"base_layer", "original_module", "token_adapter"}


def create_loaded_source(loaded: LoadedModel) -> LoadedSource:
    name = f"{loaded.checkpoint_name} (in memory)"
    wrapper: Any = getattr(loaded.model, "_orig_mod", loaded.model)  # undo torch.compile
    model = wrapper.get_base_model() if hasattr(wrapper, "get_base_model") else wrapper
    if not type(model).__module__.startswith("transformers."):
        raise PreflabError(
            f"Cannot use {name}: preflab rebuilds a model from its config and weights, and its class "
            f"{type(model).__name__} is not one of transformers' own."
        )
    if any(weight.is_meta or isinstance(weight, DTensor) for weight in model.parameters()):
        raise PreflabError(
            f"Cannot use {name}: some of its weights are offloaded or sharded. Save it, and pass its directory."
        )
    base = LoadedFullSource(name, model, loaded.tokenizer)
    if not hasattr(wrapper, "peft_config"):
        return base
    # merge_and_unload and unload can leave `peft_config` on a model that has no adapter layers.
    layers = [module for module in model.modules() if isinstance(module, BaseTunerLayer)]
    if not layers and wrapper is model:
        return base
    adapter_name = _get_active_adapter_name(name, wrapper.peft_config, layers)
    if any(getattr(model, head_name, None) in layers for head_name in ("score", "classifier")):
        raise PreflabError(
            f"Cannot use {name}: its adapter targets the reward head. Pass the result of merge_and_unload(), or "
            "create the adapter with task_type='SEQ_CLS'."
        )
    if any(_is_rescaled(layer, adapter_name) for layer in layers):
        raise PreflabError(
            f"Cannot use {name}: its adapter's scale differs from its config. Pass the result of merge_and_unload()."
        )
    return LoadedAdapterSource(base, adapter_name, copy_loaded_adapter_config(wrapper.peft_config[adapter_name]))


def copy_shared_weights(parameters: Iterable[nn.Parameter]) -> None:
    """Give each parameter its own storage, if it shares that with the caller's model."""
    for parameter in parameters:
        if vars(parameter).pop(_SHARED_FLAG, False):
            parameter.data = parameter.data.clone()


class LoadedSource(ModelSource):
    directory = None

    @property
    @abstractmethod
    def state_dict(self) -> dict[str, Tensor]:
        """The caller's tensors, which must not be written to."""

    @property
    def checkpoint(self) -> StoredSource | None:
        """A stored model with equal weights and config, which makes a saved copy unnecessary."""
        return None

    @property
    def provenance_identity(self) -> str:
        return (self.checkpoint or self).identity

    @property
    def manifest(self) -> Manifest:
        return Manifest()

    @property
    def start(self) -> ModelSource:
        if not self.checkpoint:
            raise PreflabError(f"The starting model of {self.name} is not known. Pass the trained model's directory.")
        return self.checkpoint.start

    def iterate_weights(self) -> Iterator[tuple[str, Any]]:
        names_by_address = {weight.data_ptr(): name for name, weight in self.state_dict.items()}  # tied weights once
        return ((name, _TensorSlice(self.state_dict[name])) for name in names_by_address.values())

    def create_link(self, directory: Path, copy_parent: Path | None = None) -> ModelLink:
        checkpoint_link = None
        if copy_parent and self.checkpoint:
            checkpoint_link = self.checkpoint.create_link(directory)
        elif copy_parent:
            copy_directory = copy_parent.resolve() / self._copy_name
            relative = os.path.relpath(copy_directory, directory.resolve())
            checkpoint_link = ModelLink(name=str(copy_directory), relative=relative)
        return ModelLink(name=self.name, identity=self.identity, is_loaded=True, checkpoint=checkpoint_link)

    def save_copy(self, parent: Path, final_parent: Path) -> None:
        if self.is_adapter:
            self.base.save_copy(parent, final_parent)
        directory = parent / self._copy_name
        if not self.checkpoint and not directory.exists():
            with silence_transformers():
                self._save_weights(directory, final_parent / self._copy_name)
                self.load_tokenizer().save_pretrained(directory)

    @property
    def _copy_name(self) -> str:
        """It includes the identity, so that a link never leads to the copy of another model."""
        return f"{'start' if self.is_adapter else 'base'}-{self.identity[:12]}"

    @abstractmethod
    def _save_weights(self, directory: Path, final_directory: Path) -> None: ...


class LoadedFullSource(LoadedSource):
    """A transformers model, without the weights of any adapter that peft has injected into it."""

    is_adapter = False

    def __init__(self, name: str, model: Any, tokenizer: Any) -> None:
        self.name = name
        self.model = model
        self._tokenizer = tokenizer

    @cached_property
    def identity(self) -> str:
        return compute_fingerprint(
            hash_tensors(self.state_dict), describe_config(self.model), describe_tokenizer(self._tokenizer)
        )

    @cached_property
    def config(self) -> dict[str, Any]:
        return dict(self.load_config().to_dict())

    @cached_property
    def state_dict(self) -> dict[str, Tensor]:
        return {
            ".".join(part for part in key.split(".") if part not in _PEFT_WRAPPER_NAMES): weight
            for key, weight in self.model.state_dict().items()
            if not any(marker in key for marker in _ADAPTER_KEY_MARKERS)
        }

    @cached_property
    def checkpoint(self) -> StoredSource | None:
        candidate = self._named_checkpoint
        return candidate if candidate and self._equals_checkpoint(candidate.directory) else None

    @cached_property
    def manifest(self) -> Manifest:
        """A model that preflab wrote keeps its manifest when the caller loads it, as long as it is unchanged."""
        candidate = self._named_checkpoint
        has_manifest = candidate and (candidate.directory / MANIFEST_FILENAME).exists()
        return self.checkpoint.manifest if has_manifest and self.checkpoint else Manifest()

    @property
    def base(self) -> ModelSource:
        return self

    def list_input_paths(self) -> list[Path]:
        return [self._named_checkpoint.directory] if self._named_checkpoint else []

    def load_tokenizer(self) -> Any:
        return copy.deepcopy(self._tokenizer)

    def load_config(self) -> Any:
        config = copy.deepcopy(self.model.config)
        config.architectures = [type(self.model).__name__]
        if hasattr(getattr(config, "quantization_config", None), "to_dict"):
            config.quantization_config = config.quantization_config.to_dict()  # as from_pretrained expects it
        return config

    def load_pretrained(self, auto_class: Any, **options: Any) -> tuple[Any, set[str]]:
        config = self.load_config()
        if "num_labels" in options:
            config.num_labels = options.pop("num_labels")
        try:
            model_class = _get_model_class(auto_class, config)
            is_same_class = model_class is type(self.model)
            # An encoder's new head is initialised randomly, and must be on the CPU for the seed to apply.
            if is_same_class or self.model.can_generate():
                options = self._get_placement_options() | options
            with silence_transformers():
                model, loading_info = model_class.from_pretrained(
                    None,
                    config=config,
                    state_dict=dict(self.state_dict),
                    attn_implementation=None,
                    output_loading_info=True,
                    **options,
                )
        except (ValueError, RuntimeError) as error:
            raise PreflabError(f"Cannot rebuild {self.name} from its config ({get_first_line(error)}).") from None
        if is_same_class and loading_info["unexpected_keys"]:
            raise PreflabError(
                f"Cannot rebuild {self.name} from its config, which lacks {min(loading_info['unexpected_keys'])}."
            )

        model.name_or_path = model.config.name_or_path = self.name
        if model.can_generate() and self.model.can_generate():
            model.generation_config = copy.deepcopy(self.model.generation_config)
        self._mark_shared_weights(model)
        return model, set(loading_info["missing_keys"])

    def load_adapter(self) -> tuple[Any, dict[str, Any]]:
        raise TypeError(f"{self.name} is not an adapter.")

    def _get_placement_options(self) -> dict[str, Any]:
        """Keep the weights on this process's accelerator if they are there. from_pretrained defaults to the CPU."""
        device = torch.empty(0, device=get_distributed_state().device).device  # with its index
        is_on_device = all(weight.device == device for weight in self.state_dict.values())
        return {"device_map": {"": device}} if is_on_device and device.type != "cpu" else {}

    def _mark_shared_weights(self, model: nn.Module) -> None:
        addresses = {weight.untyped_storage().data_ptr() for weight in self.state_dict.values()}
        for parameter in model.parameters():
            if parameter.untyped_storage().data_ptr() in addresses:
                setattr(parameter, _SHARED_FLAG, True)
        for buffer in model.buffers():
            buffer.data = buffer.data.clone()

    @cached_property
    def _named_checkpoint(self) -> StoredSource | None:
        """The full model that `name_or_path` names, if it is on disk. Its weights may differ from those in memory."""
        name = self.model.config.name_or_path
        if not name:
            return None
        if (Path(name) / "config.json").exists():
            return StoredSource(str(Path(name).resolve()), Path(name).resolve())
        try:
            config_path = try_to_load_from_cache(name, "config.json")
        except ValueError:  # not a valid Hub name
            return None
        return StoredSource(name, Path(config_path).parent) if isinstance(config_path, str) else None

    def _equals_checkpoint(self, directory: Path) -> bool:
        if hasattr(self.model.config, "quantization_config"):
            return False
        try:
            # The stored dtype needs no conversion, so the weights stay memory-mapped.
            with silence_transformers(), torch.random.fork_rng(devices=[]):
                stored_model, loading_info = type(self.model).from_pretrained(
                    directory, dtype="auto", use_safetensors=True, output_loading_info=True
                )
        except OSError, ValueError, RuntimeError, SafetensorError:
            return False
        stored_weights = stored_model.state_dict()
        return (
            not loading_info["missing_keys"]
            and stored_model.config.architectures == [type(self.model).__name__]
            and describe_config(stored_model) == describe_config(self.model)
            and stored_weights.keys() == self.state_dict.keys()
            and all(torch.equal(weight.cpu(), stored_weights[name]) for name, weight in self.state_dict.items())
        )

    def _save_weights(self, directory: Path, final_directory: Path) -> None:
        # save_pretrained modifies the config, so call it on a rebuilt model.
        model, _ = self.load_pretrained(type(self.model), dtype=self.model.dtype)
        if model.can_generate():
            remove_unused_sampling_options(model.generation_config)
        is_quantized = getattr(model, "is_quantized", False)  # transformers cannot reverse its conversion of those
        model.save_pretrained(directory, state_dict=dict(self.state_dict), save_original_format=not is_quantized)


class LoadedAdapterSource(LoadedSource):
    """The active LoRA adapter of a PeftModel, or of a transformers model into which one was loaded."""

    is_adapter = True

    def __init__(self, base: LoadedFullSource, adapter_name: str, lora_config: Any) -> None:
        self.name = base.name
        self._base = base
        self._adapter_name = adapter_name
        self._lora_config = lora_config
        self._lora_config.task_type = "SEQ_CLS" if base.is_reward_model else "CAUSAL_LM"

    @cached_property
    def identity(self) -> str:
        return compute_fingerprint(hash_tensors(self.state_dict), self.config, self.base.identity)

    @cached_property
    def config(self) -> dict[str, Any]:
        return convert_config_to_dict(self._lora_config) | {"task_type": self._lora_config.task_type}

    @cached_property
    def state_dict(self) -> dict[str, Tensor]:
        weights = get_peft_model_state_dict(
            self._base.model, adapter_name=self._adapter_name, save_embedding_layers=False
        )
        return {f"base_model.model.{name}": weight for name, weight in weights.items()}

    @property
    def base(self) -> ModelSource:
        return self._base

    def list_input_paths(self) -> list[Path]:
        return self.base.list_input_paths()

    def load_tokenizer(self) -> Any:
        return self.base.load_tokenizer()

    def load_config(self) -> Any:
        return self.base.load_config()

    def load_pretrained(self, auto_class: Any, **options: Any) -> tuple[Any, set[str]]:
        raise TypeError(f"{self.name} is an adapter.")

    def load_adapter(self) -> tuple[Any, dict[str, Any]]:
        return copy.deepcopy(self._lora_config), dict(self.state_dict)

    def _save_weights(self, directory: Path, final_directory: Path) -> None:
        base_link = self.base.create_link(final_directory, final_directory.parent)
        assert base_link.checkpoint
        config, weights = self.load_adapter()
        config.base_model_name_or_path = base_link.checkpoint.name
        config.save_pretrained(directory)
        # safetensors rejects tensors that share storage, as tied ones do.
        copies = {name: weight.contiguous().to("cpu", copy=True) for name, weight in weights.items()}
        save_file(copies, directory / ADAPTER_WEIGHTS_FILENAME)
        Manifest(base=base_link, preflab_format=MANIFEST_VERSION).write(directory)


@dataclass(frozen=True)
class _TensorSlice:
    """A tensor with the interface of a safetensors slice."""

    tensor: Tensor

    def get_shape(self) -> list[int]:
        return list(self.tensor.shape)

    def __getitem__(self, index: Any) -> Tensor:
        return self.tensor[index].cpu()


def _get_active_adapter_name(model_name: str, configs: dict[str, Any], layers: list[Any]) -> str:
    for config in configs.values():
        if config.peft_type != "LORA":
            raise PreflabError(f"Cannot use {model_name}: its adapter is {config.peft_type.value}, and not LoRA.")
    active_names = {*layer.active_adapters for layer in layers}
    if len(active_names) != 1 or any(layer.merged or layer.disable_adapters for layer in layers):
        raise PreflabError(
            f"Cannot use {model_name}: it must have exactly one active adapter, which is enabled and not merged. "
            "Call set_adapter() or unmerge_adapter(), or pass the result of merge_and_unload()."
        )
    return str(active_names.pop())


def _is_rescaled(layer: Any, adapter_name: str) -> bool:
    """Whether the scaling is no longer lora_alpha / r, or lora_alpha / sqrt(r) for rsLoRA."""
    if adapter_name not in getattr(layer, "scaling", {}):
        return False
    rank = layer.r[adapter_name]
    divisor = math.sqrt(rank) if layer.use_rslora.get(adapter_name) else rank
    return not math.isclose(layer.scaling[adapter_name], layer.lora_alpha[adapter_name] / divisor)


def _get_model_class(auto_class: Any, config: Any) -> Any:
    """The concrete class, since an auto class cannot load a model that has no path."""
    if not hasattr(auto_class, "_model_mapping"):
        return auto_class
    with torch.device("meta"), silence_transformers():
        return type(auto_class.from_config(copy.deepcopy(config), attn_implementation=None, trust_remote_code=False))


def remove_unused_sampling_options(generation_config: Any) -> None:
    """transformers refuses to save a generation config that has sampling options and `do_sample=False`."""
    if not generation_config.do_sample:
        for name in ("temperature", "top_p", "top_k", "min_p", "typical_p"):
            setattr(generation_config, name, None)
    generation_config._from_model_config = False  # or loading would rebuild it from config.json
