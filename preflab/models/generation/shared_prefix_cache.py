"""A KV cache that stores and reads each prompt's keys and values once for all of its samples."""

import numpy as np
import torch
from torch import Tensor, nn

_COMPACTION_THRESHOLD = 0.75  # finished prompts are evicted when the active fraction falls to this


class SharedPrefixKVCache:
    """Prompts are left-padded to one length, and each has `slot_count` slots for its samples' generated tokens.

    A row of a decode step is an unfinished sample.
    """

    def __init__(self, prompt_lengths: np.ndarray, slot_count: int, step_count: int, device: torch.device) -> None:
        self._slot_count = slot_count
        self._step_count = step_count
        self._device = device
        self._padded_length = int(prompt_lengths.max())
        self._prompt_lengths = self._to_tensor(prompt_lengths)
        self._cache_indices = np.arange(len(prompt_lengths))  # of each prompt; eviction changes them
        self._prompt_states: dict[nn.Module, Tensor] = {}  # [2, prompts, kv_heads, padded_length, head_dim]
        self._sample_states: dict[nn.Module, Tensor] = {}  # [2, prompts, kv_heads, slots, steps, head_dim]
        self._step = -1

    def prepare_prefill(self, prompt_indices: list[int], paths: list[np.ndarray]) -> None:
        """The next forward pass holds these prompts. `paths` are the indices of their tokens in its prefix tree."""
        lengths = [len(path) for path in paths]
        columns = [np.arange(self._padded_length - length, self._padded_length) for length in lengths]
        self._prefill_rows = self._to_tensor(np.repeat(prompt_indices, lengths))
        self._prefill_columns = self._to_tensor(np.concatenate(columns))
        self._prefill_token_indices = self._to_tensor(np.concatenate(paths))

    def store_prefill(self, layer: nn.Module, key: Tensor, value: Tensor) -> None:
        """key, value: [1, kv_heads, tokens, head_dim]."""
        if layer not in self._prompt_states:
            _, kv_head_count, _, head_dim = key.shape
            leading_shape = (2, len(self._prompt_lengths), kv_head_count)  # keys, then values
            self._prompt_states[layer] = value.new_zeros(*leading_shape, self._padded_length, head_dim)
            self._sample_states[layer] = value.new_zeros(*leading_shape, self._slot_count, self._step_count, head_dim)
        for cache, states in zip(self._prompt_states[layer], (key, value), strict=True):
            token_states = states[0].transpose(0, 1)[self._prefill_token_indices]
            cache[self._prefill_rows, :, self._prefill_columns] = token_states.to(cache.dtype)

    def prepare_decode_step(self, prompt_indices: np.ndarray, slot_indices: np.ndarray) -> None:
        """The next forward pass holds one token for each of these samples."""
        self._step += 1
        active_prompts = np.unique(prompt_indices)
        if len(active_prompts) <= _COMPACTION_THRESHOLD * len(self._prompt_lengths):
            self._evict_all_except(active_prompts)
        self._row_prompts = self._to_tensor(self._cache_indices[prompt_indices])
        self._row_slots = self._to_tensor(slot_indices)
        # [keys] the distance from the new token to each key
        self._key_distances = torch.arange(self._padded_length + self._step, -1, -1, device=self._device)
        self._is_padding = self._key_distances > self._prompt_lengths[:, None] + self._step  # [prompts, keys]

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
        """query, key, value: [1, heads, rows, head_dim]. Stores the last two. Returns [1, rows, heads, head_dim]."""
        prompts, slots = self._row_prompts, self._row_slots
        for cache, states in zip(self._sample_states[layer], (key, value), strict=True):
            cache[prompts, :, slots, self._step] = states[0].transpose(0, 1).to(cache.dtype)
        prompt_keys, prompt_values = self._prompt_states[layer]
        sample_keys, sample_values = self._sample_states[layer][..., : self._step + 1, :]

        # Scores are float32, as in the fused kernels: some models' are too large for bfloat16's 8-bit significand.
        prompt_count, kv_head_count, _, head_dim = prompt_keys.shape
        group_size = query.shape[1] // kv_head_count  # query heads per KV head
        row_queries = query[0].transpose(0, 1).unflatten(1, (kv_head_count, group_size)).float()
        queries = row_queries.new_zeros(prompt_count, kv_head_count, self._slot_count, group_size, head_dim)
        queries[prompts, :, slots] = row_queries * (scaling or head_dim**-0.5)

        # scores, weights: [prompts, kv_heads, slots, group_size, keys]
        with torch.autocast(self._device.type, enabled=False):
            prompt_scores = (queries.flatten(2, 3) @ prompt_keys.float().mT).unflatten(2, queries.shape[2:4])
            scores = torch.cat([prompt_scores, queries @ sample_keys.float().mT], -1)
        if softcap is not None:
            scores = torch.tanh(scores / softcap) * softcap
        is_masked = self._is_padding if window is None else self._is_padding | (self._key_distances >= window)
        scores.masked_fill_(is_masked[:, None, None, None], -torch.inf)
        weights = scores.softmax(-1, dtype=torch.float32).to(value.dtype)

        output = (weights[..., : self._padded_length].flatten(2, 3) @ prompt_values).view_as(queries)
        output += weights[..., self._padded_length :] @ sample_values
        return output[prompts, :, slots].flatten(1, 2)[None]

    def _evict_all_except(self, prompt_indices: np.ndarray) -> None:
        kept_indices = self._to_tensor(self._cache_indices[prompt_indices])
        for states_by_layer in (self._prompt_states, self._sample_states):
            for layer, states in states_by_layer.items():
                states_by_layer[layer] = states[:, kept_indices]
        self._prompt_lengths = self._prompt_lengths[kept_indices]
        self._cache_indices[prompt_indices] = np.arange(len(prompt_indices))

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self._device)
