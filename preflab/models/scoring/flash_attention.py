"""Attention over a prefix tree as one variable-length FlashAttention call, with no mask.

A chain is a contiguous range of the tree's depth-first order in which each token is the child of the previous token.
A chain's queries are its tokens, and its keys are its ancestors followed by its tokens.
FlashAttention aligns the causal mask to the last key, so each query attends to exactly its ancestors and itself.
"""

from typing import NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from preflab.models.device import copy_to_device
from preflab.models.scoring.prefix_tree import PrefixTree

# The kernel needs only upper bounds on the lengths. varlen_attn branches on a bound of 128 or less, so torch.compile
# would build a second graph for short batches.
_MIN_LENGTH_BOUND = 129


class TreeChains(NamedTuple):
    key_indices: Tensor  # [keys] the concatenated keys of all chains, as indices into the tree
    query_offsets: Tensor  # [chains + 1] int32
    key_offsets: Tensor  # [chains + 1] int32
    max_query_count: int
    max_key_count: int

    @classmethod
    def from_tree(cls, tree: PrefixTree, device: torch.device) -> Self:
        chain_starts = np.flatnonzero(np.diff(tree.positions, prepend=-2) != 1)
        query_counts, chain_key_indices = tree.split_queries(chain_starts)
        key_counts = [len(indices) for indices in chain_key_indices]
        return cls(
            key_indices=copy_to_device(np.concatenate(chain_key_indices), device),
            query_offsets=compute_offsets(query_counts, device),
            key_offsets=compute_offsets(key_counts, device),
            max_query_count=max(*query_counts, _MIN_LENGTH_BOUND),
            max_key_count=max(*key_counts, _MIN_LENGTH_BOUND),
        )

    def compute_attention(
        self, query: Tensor, key: Tensor, value: Tensor, window: int | None, scaling: float | None
    ) -> Tensor:
        """query, key, value: [1, heads, tokens, head_dim]. Returns [1, tokens, heads, head_dim]."""
        query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
        output = varlen_attn(
            query.contiguous(),
            key.index_select(0, self.key_indices),
            value.index_select(0, self.key_indices),
            self.query_offsets,
            self.key_offsets,
            self.max_query_count,
            self.max_key_count,
            scale=scaling,
            window_size=(window - 1 if window else -1, 0),
            enable_gqa=True,
        )
        return cast(Tensor, output)[None]


def compute_offsets(lengths: list[int], device: torch.device) -> Tensor:
    """FlashAttention's cu_seqlens: the cumulative sums of `lengths` in int32, starting at 0."""
    return copy_to_device(np.cumsum([0, *lengths], dtype=np.int32), device)
