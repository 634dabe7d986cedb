"""Token sequences as a prefix tree (trie), so that a shared prefix is computed once.

Prefix sharing between a prompt's responses is from Wang and Hegde (arXiv 2410.20305). A tree also shares any other
common prefix of responses or records, such as a system message.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class PrefixTree:
    """Tokens in depth-first order. Token i attends to token j if and only if j <= i < ends[j]."""

    ids: np.ndarray  # [tokens]
    positions: np.ndarray  # [tokens] the depth of each token, which is its position id
    ends: np.ndarray  # [tokens] the index of each token's last descendant, plus 1
    paths: list[np.ndarray]  # for each sequence, the indices of its tokens

    def split_queries(self, starts: np.ndarray) -> tuple[list[int], list[np.ndarray]]:
        """Split the tokens into blocks at `starts`. Returns each block's length and the keys that it attends to."""
        stops = np.append(starts[1:], [len(self.ids)])
        key_indices = [np.flatnonzero(self.ends[:stop] > start) for start, stop in zip(starts, stops, strict=True)]
        return (stops - starts).tolist(), key_indices


def build_tree(rows: Sequence[np.ndarray]) -> PrefixTree:
    capacity = sum(map(len, rows))
    ids, positions, ends = (np.empty(capacity, np.int64) for _ in range(3))
    path = np.empty(0, np.int64)  # of the previous row
    paths = [path] * len(rows)
    token_count = 0
    # In any lexicographic order, a row's longest common prefix with an earlier row is that with the previous row.
    for row_index in sorted(range(len(rows)), key=lambda index: rows[index].tobytes()):
        row = rows[row_index]
        shared_count = count_common_tokens(ids[path], row)
        ends[path[shared_count:]] = token_count  # the rest of the previous row gets no more descendants

        branch = np.arange(token_count, token_count + len(row) - shared_count)
        ids[branch] = row[shared_count:]
        positions[branch] = np.arange(shared_count, len(row))
        token_count += len(branch)

        path = np.concatenate([path[:shared_count], branch])
        paths[row_index] = path
    ends[path] = token_count
    return PrefixTree(ids=ids[:token_count], positions=positions[:token_count], ends=ends[:token_count], paths=paths)


def count_tree_tokens(rows: Sequence[np.ndarray]) -> int:
    """len(build_tree(rows).ids), without building the tree."""
    sorted_rows = sorted(rows, key=np.ndarray.tobytes)
    shared_count = sum(count_common_tokens(first, second) for first, second in pairwise(sorted_rows))
    return sum(map(len, rows)) - shared_count


def count_common_tokens(first: np.ndarray, second: np.ndarray) -> int:
    """The length of the longest common prefix."""
    length = min(len(first), len(second))
    mismatch_indices = np.flatnonzero(first[:length] != second[:length])
    return int(mismatch_indices[0]) if len(mismatch_indices) else length
