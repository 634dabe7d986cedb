"""The ways in which a caller can specify a model: a name, a directory, or a model that is already loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

lazy from peft import PeftModel
lazy from transformers import PreTrainedModel, PreTrainedTokenizerBase

from preflab.errors import PreflabError
from preflab.files import StrPath
lazy from preflab.models.loading.loaded_source import create_loaded_source

# A dataclass evaluates its annotations, which would import torch. An alias is not evaluated.
type ModelObject = PreTrainedModel | PeftModel
type Tokenizer = PreTrainedTokenizerBase


@dataclass(frozen=True, eq=False, repr=False)
class LoadedModel:
    """A transformers or peft model in memory, with its tokenizer. preflab never modifies either."""

    model: ModelObject
    tokenizer: Tokenizer

    def __post_init__(self) -> None:
        if not hasattr(self.tokenizer, "eos_token"):
            raise PreflabError(f"tokenizer must be a loaded transformers tokenizer, but got {self.tokenizer!r:.80}.")

    def __repr__(self) -> str:
        return f"LoadedModel({type(self.model).__name__})"

    @property
    def checkpoint_name(self) -> str:
        """The checkpoint that the model was loaded from. Its weights may have changed since."""
        return self.model.config.name_or_path or type(self.model).__name__

    def compute_name(self) -> str:
        """The name that records and reports show. It ends in a hash if the model differs from its checkpoint."""
        source = create_loaded_source(self)
        return self.checkpoint_name if source.checkpoint else f"{self.checkpoint_name}@{source.identity[:8]}"


type Model = StrPath | LoadedModel | ModelObject
type Models = Model | Sequence[Model] | Mapping[str, Model]  # a mapping gives each model a name
type ModelReference = str | LoadedModel  # a `Model` after `resolve_model`


def resolve_model(model: Any, tokenizer: Tokenizer | None = None) -> ModelReference:
    """Normalise a `Model`. `tokenizer` belongs to a transformers or peft model, and is required for one."""
    if isinstance(model, str | PathLike | LoadedModel):
        return model if isinstance(model, LoadedModel) else str(model)
    if not hasattr(model, "save_pretrained") or not hasattr(model, "state_dict"):
        raise PreflabError(
            f"Expected a model directory, a Hub name, or a transformers or peft model, but got {type(model).__name__}."
        )
    if tokenizer is None:
        raise PreflabError(
            "A loaded model needs its tokenizer. Pass tokenizer=, or preflab.LoadedModel(model, tokenizer)."
        )
    return LoadedModel(model, tokenizer)


def assign_model_names(models: Models, tokenizer: Tokenizer | None = None) -> dict[str, ModelReference]:
    """Resolve `models`, keyed by the names that records show. A directory's name is its last two components."""
    if isinstance(models, Mapping):
        return {name: resolve_model(model, tokenizer) for name, model in models.items()}
    model_list = models if isinstance(models, list | tuple) else [models]
    references = [resolve_model(model, tokenizer) for model in model_list]
    full_names = [model if isinstance(model, str) else model.compute_name() for model in references]
    if not full_names or len(set(full_names)) < len(full_names):
        raise PreflabError(
            "Name at least one model, and each only once. In Python, a mapping from names to models tells them apart."
        )
    short_names = ["/".join(Path(name).resolve().parts[-2:]) if Path(name).is_dir() else name for name in full_names]
    names = short_names if len(set(short_names)) == len(short_names) else full_names
    return dict(zip(names, references, strict=True))
