"""`Example`, the tokenised form of a record, and the operations that split and concatenate examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from preflab.models.rendering import TokenSequence
from preflab.records.record import Record

# One row for each distinct label on a pair of sequences.
PAIR_DTYPE = np.dtype(
    [
        ("a", np.int64),  # a and b index `Example.sequences`, and a < b
        ("b", np.int64),
        ("preference_probability", np.float32),  # P(a is better than b)
        ("weight", np.float32),  # a prompt's weights sum to the mean weight of its votes
        ("length_sign", np.float32),  # sign(characters in a - characters in b)
        ("vote_count", np.int64),
    ]
)

# One row for each sampled token in PPO and GRPO. "old" is before this step's updates. Only PPO sets the last two.
EXPERIENCE_DTYPE = np.dtype([(name, np.float32) for name in ("old_logprobs", "advantages", "old_values", "returns")])


@dataclass(frozen=True)
class Example:
    """The sequences of one prompt, or after `concatenate_examples`, those of a micro-batch."""

    sequences: list[TokenSequence]
    pairs: np.ndarray = field(default_factory=lambda: np.empty(0, PAIR_DTYPE))
    experience: np.ndarray = field(default_factory=lambda: np.empty(0, EXPERIENCE_DTYPE))
    record: Record | None = None  # set for online trainers, which pass it to the reward
    conversation_hash: int = 0  # the two hashes are set only for held-out and validation examples
    context_hash: int = 0
    vote_count: int = 0

    @property
    def lengths(self) -> np.ndarray:
        """The number of tokens in each sequence's loss mask, [sequences]."""
        return np.array([np.count_nonzero(sequence.loss_mask) for sequence in self.sequences])

    @property
    def vote_weight(self) -> float:
        return float(self.pairs["weight"].sum())

    @property
    def loss_weight(self) -> float:
        """Its term in the denominator of the loss: the weight of its votes, or without votes, its number of tokens."""
        return self.vote_weight if len(self.pairs) else float(self.lengths.sum())

    def select_pairs(self, pairs: np.ndarray) -> Example:
        """An example with only `pairs` and the sequences that they use. The weights are unchanged."""
        used_indices, new_indices = np.unique([pairs["a"], pairs["b"]], return_inverse=True)
        pairs = pairs.copy()
        pairs["a"], pairs["b"] = new_indices
        return replace(self, sequences=[self.sequences[index] for index in used_indices], pairs=pairs)

    def split_to_budget(self, budget: int, count_tokens: Callable[[Sequence[TokenSequence]], int]) -> list[Example]:
        """Parts of at most `budget` tokens, whose losses sum to this example's. A single pair is never split."""
        if len(self.sequences) == 1 or len(self.pairs) == 1 or count_tokens(self.sequences) <= budget:
            return [self]
        halves = self._halve_pairs() if len(self.pairs) else self._halve_sequences()
        if not halves:
            return [self]
        return [*half.split_to_budget(budget, count_tokens) for half in halves]

    def _halve_sequences(self) -> list[Example]:
        middle = len(self.sequences) // 2
        token_offset = self.lengths[:middle].sum()
        return [
            Example(self.sequences[:middle], experience=self.experience[:token_offset]),
            Example(self.sequences[middle:], experience=self.experience[token_offset:]),
        ]

    def _halve_pairs(self) -> list[Example]:
        """Empty if all rows are labels on the same pair."""
        # Splitting the (a, b) matrix along its longer axis keeps the blocks square, so they use few sequences.
        column = max(self.pairs["a"], self.pairs["b"], key=lambda indices: len(set(indices)))
        distinct_indices = np.unique(column)
        if len(distinct_indices) == 1:
            return []
        is_first_half = column < distinct_indices[len(distinct_indices) // 2]
        return [self.select_pairs(self.pairs[is_first_half]), self.select_pairs(self.pairs[~is_first_half])]


def concatenate_examples(examples: Sequence[Example]) -> Example:
    sequence_offsets = np.cumsum([0] + [len(example.sequences) for example in examples[:-1]])
    pair_offsets = np.repeat(sequence_offsets, [len(example.pairs) for example in examples])
    pairs = np.concatenate([example.pairs for example in examples])
    pairs["a"] += pair_offsets
    pairs["b"] += pair_offsets
    return Example(
        sequences=[*example.sequences for example in examples],
        pairs=pairs,
        experience=np.concatenate([example.experience for example in examples]),
    )
