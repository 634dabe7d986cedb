"""A KV cache with fixed addresses, so that a decode step can be captured as a CUDA graph."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn

from preflab.models.device import copy_to_device
from preflab.models.scoring.flash_attention import compute_offsets


class StaticKVCache:
    """Each sample has one contiguous region, which stores a copy of its prompt and then its generated tokens.

    A sample's region has the index prompt_index * slot_count + slot_index.
    """

    def __init__(self, prompt_lengths: np.ndarray, slot_count: int, step_count: int, device: torch.device) -> None:
        self._slot_count = slot_count
        self._device = device
        capacities = np.repeat(prompt_lengths + step_count, slot_count)
        self._region_offsets = np.cumsum([0, *capacities])
        self._max_length = int(capacities.max())
        self._layer_caches: dict[nn.Module, Tensor] = {}  # [keys and values, tokens, heads, head_dim]

    def prepare_prefill(self, prompt_indices: list[int], paths: list[np.ndarray]) -> None:
        """Declare the prompts of the next prefill pass. `paths` gives the indices of each one's tokens in the tree."""
        region_starts = self._region_offsets[:-1].reshape(-1, self._slot_count)[prompt_indices]  # [prompts, slots]
        destinations = [
            np.add.outer(starts, np.arange(len(path))) for starts, path in zip(region_starts, paths, strict=True)
        ]
        self._destinations = copy_to_device(np.concatenate(destinations, axis=1), self._device)  # [slots, tokens]
        self._sources = copy_to_device(np.concatenate(paths), self._device)  # [tokens]

    def store_prefill(self, layer: nn.Module, key: Tensor, value: Tensor) -> None:
        """Copy the prompts' keys and values, [1, heads, tokens, head_dim], into each of their samples' regions."""
        if layer not in self._layer_caches:
            _, head_count, _, head_dim = key.shape
            self._layer_caches[layer] = value.new_empty(2, int(self._region_offsets[-1]), head_count, head_dim)
        for cache, states in zip(self._layer_caches[layer], (key, value), strict=True):
            cache[self._destinations] = states[0].transpose(0, 1)[self._sources]

    def select_regions(self, regions: np.ndarray) -> None:
        """Set the rows of later decode steps: one for each of `regions`, which must be in ascending order."""
        self._query_offsets = compute_offsets([1] * len(regions), self._device)
        self._key_offsets = copy_to_device(self._region_offsets[[*regions, -1]].astype(np.int32), self._device)

    def set_positions(self, positions: Tensor) -> None:
        """Set the position of each selected region's token in the next decode step."""
        self._write_indices = self._key_offsets[:-1] + positions
        self._key_counts = (positions + 1).int()

    def compute_decode_attention(
        self,
        layer: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        window: int | None,
        scaling: float | None,
        softcap: float | None,
    ) -> Tensor:
        """query, key, value: [1, heads, rows, head_dim]. Returns [1, rows, heads, head_dim]."""
        assert softcap is None
        keys, values = self._layer_caches[layer]
        keys.index_copy_(0, self._write_indices, key[0].transpose(0, 1))
        values.index_copy_(0, self._write_indices, value[0].transpose(0, 1))
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # cuDNN would build a plan for each new cache size
            output = varlen_attn(
                query[0].transpose(0, 1).contiguous(),
                keys,
                values,
                self._query_offsets,
                self._key_offsets,
                1,
                self._max_length,
                scale=scaling,
                window_size=(window - 1, 0) if window else (-1, -1),
                enable_gqa=True,
                seqused_k=self._key_counts,
            )
        return cast(Tensor, output)[None]
