"""What identifies a loaded model: its weights, its config and its tokenizer."""

import json
from typing import Any

import torch
import xxhash
from torch import Tensor

_IGNORED_CONFIG_KEYS = {"_name_or_path", "transformers_version", "dtype", "use_cache"}  # they affect no output


def hash_tensors(tensors: dict[str, Tensor]) -> str:
    digest = xxhash.xxh3_128()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).cpu().numpy().data)
    return digest.hexdigest()


def describe_config(model: Any) -> dict[str, Any]:
    """The model's class and the config values that affect its outputs, as JSON."""
    config = json.loads(model.config.to_json_string(use_diff=False))
    description = {key: value for key, value in config.items() if key not in _IGNORED_CONFIG_KEYS}
    description["architectures"] = [type(model).__name__]
    if model.can_generate():
        generation_config = model.generation_config
        description["generation_token_ids"] = [generation_config.eos_token_id, generation_config.decoder_start_token_id]
    return description


def describe_tokenizer(tokenizer: Any) -> list[Any]:
    """Everything that affects tokenisation, as JSON."""
    if hasattr(tokenizer, "backend_tokenizer"):
        # Each call to a tokenizer overwrites its truncation and padding state.
        pipeline = json.loads(tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
    else:
        pipeline = [type(tokenizer).__name__, tokenizer.get_vocab(), tokenizer.init_kwargs]
    return [
        pipeline,
        tokenizer.chat_template,
        tokenizer.special_tokens_map,
        sorted(tokenizer.all_special_tokens),
        tokenizer.split_special_tokens,
        tokenizer.model_max_length,
        tokenizer.padding_side,
    ]
