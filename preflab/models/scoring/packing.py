"""Packing items into micro-batches within a token budget."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np


def pack_by_length(token_counts: Sequence[int], token_budget: int) -> list[list[int]]:
    """The items' indices in micro-batches. Items are sorted by length, longest first, to minimise padding."""
    batches: list[list[int]] = []
    remaining_budget = 0
    for index in sorted(range(len(token_counts)), key=lambda index: -token_counts[index]):
        if token_counts[index] > remaining_budget:
            batches.append([])
            remaining_budget = token_budget
        batches[-1].append(index)
        remaining_budget -= token_counts[index]
    return batches


def pack_by_prefix(
    token_counts: np.ndarray, shared_counts: np.ndarray, token_budget: int, batch_multiple: int = 1
) -> list[list[int]]:
    """The indices of consecutive items in micro-batches of about equal size.

    The number of micro-batches is the least that `token_budget` allows, rounded up to a multiple of `batch_multiple`.
    Item i shares `shared_counts[i]` tokens with item i - 1, which cost nothing if both are in one micro-batch.
    """
    items = list(zip(token_counts.tolist(), shared_counts.tolist(), strict=True))

    def pack_greedily(budget: int) -> list[list[int]]:
        batches: list[list[int]] = []
        remaining_budget = -1
        for index, (token_count, shared_count) in enumerate(items):
            if token_count - shared_count <= remaining_budget:
                batches[-1].append(index)
                remaining_budget -= token_count - shared_count
            else:
                batches.append([index])
                remaining_budget = budget - token_count
        return batches

    batch_count = math.ceil(len(pack_greedily(token_budget)) / batch_multiple) * batch_multiple
    # The smallest budget that needs no more micro-batches balances them.
    min_budget = bisect_left(range(token_budget), True, key=lambda budget: len(pack_greedily(budget)) <= batch_count)
    return pack_greedily(min_budget)
