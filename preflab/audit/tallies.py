"""The votes on each comparison as a smoothed win probability."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from preflab.audit.votes import Votes


@dataclass(frozen=True)
class VoteTallies:
    """All arrays are [comparisons]."""

    vote_counts: np.ndarray
    first_wins: np.ndarray  # a tie counts as half a win

    @classmethod
    def from_votes(cls, votes: Votes) -> Self:
        return cls(vote_counts=votes.count_by_comparison(), first_wins=votes.sum_by_comparison(votes.preference))

    @property
    def first_probability(self) -> np.ndarray:
        """The posterior mean of P(the first response wins), under Jeffreys' prior Beta(1/2, 1/2)."""
        return (self.first_wins + 0.5) / (self.vote_counts + 1)

    @property
    def majority_probability(self) -> np.ndarray:
        """max(p, 1 - p) for p = first_probability. Rounding makes it independent of the orientation."""
        return 0.5 + np.round(np.abs(self.first_probability - 0.5), 12)

    @property
    def posterior_variance(self) -> np.ndarray:
        """The variance of that Beta posterior. Another vote is most informative where it is largest."""
        p = self.majority_probability
        return p * (1 - p) / (self.vote_counts + 2)
