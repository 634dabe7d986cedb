"""Attention over a prefix tree, registered with transformers' AttentionInterface."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

from preflab.models.device import copy_to_device
from preflab.models.generation.shared_prefix_cache import SharedPrefixKVCache
from preflab.models.scoring.flash_attention import TreeChains
from preflab.models.scoring.prefix_tree import PrefixTree
from preflab.models.scoring.static_cache import StaticKVCache

# Each is tested against unpacked forward passes, on sequences longer than its sliding window.
PACKED_ARCHITECTURES = frozenset(
    {"gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3"}
)
# The frequencies of the other types ("dynamic", "longrope") depend on the longest sequence in the batch.
_STATIC_ROPE_TYPES = frozenset({"default", "linear", "llama3", "yarn"})
# cuDNN is excluded: nearly every block has a new shape, and it would build an execution plan for each.
_DYNAMIC_SHAPE_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def can_pack(config: Any) -> bool:
    """Whether a model with `config` gives the same outputs on a prefix tree as on separate sequences."""
    rope = getattr(config, "rope_parameters", None) or {}
    rope_by_layer_type = [value for value in rope.values() if isinstance(value, dict)] or [rope]
    return (
        config.model_type in PACKED_ARCHITECTURES
        and all(parameters.get("rope_type", "default") in _STATIC_ROPE_TYPES for parameters in rope_by_layer_type)
        and getattr(config, "is_causal", True)
        and not getattr(config, "use_bidirectional_attention", False)
    )


def enable_tree_attention(model: PreTrainedModel) -> None:
    """Let `model` take `tree_mask` and `kv_cache` arguments. Without them it uses its ordinary attention mask."""
    AttentionInterface.register("preflab_tree", _compute_attention)
    AttentionMaskInterface.register("preflab_tree", _create_ordinary_mask)
    model.set_attn_implementation("preflab_tree")


class TreeMask:
    """A block-sparse attention mask: each block of queries has only the keys that one of them attends to."""

    def __init__(self, tree: PrefixTree, block_size: int, device: torch.device) -> None:
        self.query_counts, block_key_indices = tree.split_queries(np.arange(0, len(tree.ids), block_size))
        self.key_counts = [len(indices) for indices in block_key_indices]
        self.key_indices = copy_to_device(np.concatenate(block_key_indices), device)
        self._positions = copy_to_device(tree.positions, device)
        self._ends = copy_to_device(tree.ends, device)
        self._biases: dict[tuple[int | None, torch.dtype], list[Tensor]] = {}

    def get_biases(self, window: int | None, dtype: torch.dtype) -> list[Tensor]:
        """Each block's additive mask, [1, 1, queries, keys]. Layers with the same sliding window share them."""
        if (window, dtype) not in self._biases:
            query_indices = torch.arange(len(self._ends), device=self.key_indices.device)
            blocks = zip(query_indices.split(self.query_counts), self.key_indices.split(self.key_counts), strict=True)
            masks = (self._compute_block_mask(queries[:, None], keys, window) for queries, keys in blocks)
            self._biases[window, dtype] = [torch.where(mask, 0.0, -torch.inf).to(dtype)[None, None] for mask in masks]
        return self._biases[window, dtype]

    def _compute_block_mask(self, query_indices: Tensor, key_indices: Tensor, window: int | None) -> Tensor:
        """query_indices: [queries, 1]. key_indices: [keys]. Returns bool [queries, keys]."""
        is_ancestor = (key_indices <= query_indices) & (query_indices < self._ends[key_indices])
        if window is None:
            return is_ancestor
        return is_ancestor & (self._positions[query_indices] - self._positions[key_indices] < window)


def _compute_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    tree_mask: TreeMask | TreeChains | None = None,
    kv_cache: SharedPrefixKVCache | StaticKVCache | None = None,
    sliding_window: int | None = None,
    scaling: float | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """query, key, value: [batch, heads, tokens, head_dim]. Returns [batch, tokens, heads, head_dim], and no weights.

    A scoring pass has `tree_mask`, a decode step has `kv_cache`, and a prefill pass has both.
    """
    if tree_mask is None and kv_cache is None:
        return _compute_masked_attention(module, query, key, value, attention_mask, scaling, softcap), None

    # Under autocast, RoPE leaves queries and keys in float32. One cast here saves one for each block.
    query = query.to(value.dtype)
    key = key.to(value.dtype)
    if tree_mask is None:
        assert kv_cache is not None
        return kv_cache.compute_decode_attention(module, query, key, value, sliding_window, scaling, softcap), None
    if kv_cache is not None:
        kv_cache.store_prefill(module, key, value)
    if isinstance(tree_mask, TreeChains):
        return tree_mask.compute_attention(query, key, value, sliding_window, scaling), None
    return _compute_block_attention(module, query, key, value, tree_mask, sliding_window, scaling, softcap), None


def _compute_block_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    tree_mask: TreeMask,
    window: int | None,
    scaling: float | None,
    softcap: float | None,
) -> Tensor:
    # The memory layout is [tokens, heads, head_dim], so index and split in that order to copy contiguous rows.
    def gather_blocks(states: Tensor) -> list[Tensor]:
        gathered = states.transpose(1, 2)[0].index_select(0, tree_mask.key_indices)[None]
        return [block.transpose(1, 2) for block in gathered.split(tree_mask.key_counts, dim=1)]

    query_blocks = [block.transpose(1, 2) for block in query.transpose(1, 2).split(tree_mask.query_counts, dim=1)]
    biases = tree_mask.get_biases(window, query.dtype)
    blocks = zip(query_blocks, gather_blocks(key), gather_blocks(value), biases, strict=True)
    with sdpa_kernel(_DYNAMIC_SHAPE_BACKENDS):
        outputs = [
            _compute_masked_attention(module, query_block, key_block, value_block, bias, scaling, softcap)
            for query_block, key_block, value_block, bias in blocks
        ]
    return torch.cat(outputs, dim=1)


def _compute_masked_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scaling: float | None,
    softcap: float | None,
) -> Tensor:
    if softcap is not None:  # Gemma 2 soft-caps its attention scores, which no SDPA kernel supports
        assert scaling is not None and mask is not None
        group_size = query.shape[1] // key.shape[1]
        scores = query @ repeat_kv(key, group_size).mT * scaling
        scores = torch.tanh(scores / softcap) * softcap + mask
        weights = scores.softmax(-1, dtype=torch.float32).to(value.dtype)
        return (weights @ repeat_kv(value, group_size)).transpose(1, 2)
    if mask is not None and query.is_cpu:  # transformers would repeat the KV heads, which only CUDA needs with a mask
        output = nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling, enable_gqa=True)
        return output.transpose(1, 2)
    output, _ = sdpa_attention_forward(module, query, key, value, mask, scaling=scaling)
    return output


def _create_ordinary_mask(*, config: Any, **arguments: Any) -> Tensor | None:
    is_capped = getattr(config, "attn_logit_softcapping", None) is not None
    create_mask = eager_mask if is_capped else sdpa_mask
    return create_mask(config=config, **arguments)
