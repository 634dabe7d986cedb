"""The per-prompt measurements that a comparison accumulates."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from preflab.evaluate.policies import Arms
from preflab.evaluate.responses import PolicyResponses
from preflab.evaluate.win_rates import MatchOutcomes
from preflab.records.record import Record
from preflab.stats.estimate import Estimate


class PolicyKey(NamedTuple):
    """An arm's final models, or a snapshot of its first seed."""

    arm_name: str
    snapshot_step: int | None = None


class Measurements:
    """Each list has one element for each seed, or only one for a snapshot. Each array is [prompts]."""

    def __init__(self, arms: Arms, prompts: list[Record]) -> None:
        self.arms = arms
        self.prompts = prompts
        self.clusters = compute_cluster_indices(prompts)
        self.reference_key = PolicyKey(next(iter(arms)))
        self.seed_count = max(len(policies) for policies in arms.values())
        self.responses: dict[PolicyKey, list[PolicyResponses]] = defaultdict(list)
        self.scores: dict[PolicyKey, list[np.ndarray]] = defaultdict(list)
        self.outcomes: dict[tuple[PolicyKey, PolicyKey], list[np.ndarray]] = defaultdict(list)  # by (policy, opponent)
        self.probes: dict[str, dict[str, Estimate]] = defaultdict(dict)  # by arm name, then by probe name

    def build_records(self, keys: Sequence[PolicyKey], seed_index: int) -> list[Record]:
        """One record for each prompt, with one response for each of `keys`."""
        responses_by_policy = [self.responses[key][seed_index].responses for key in keys]
        return [
            prompt.replace_responses(responses)
            for prompt, *responses in zip(self.prompts, *responses_by_policy, strict=True)
        ]

    def get_match_outcomes(self, key: PolicyKey, opponent_key: PolicyKey) -> MatchOutcomes:
        return MatchOutcomes(np.array(self.outcomes[key, opponent_key]), self.clusters)


def compute_cluster_indices(prompts: Sequence[Record]) -> np.ndarray:
    """The index of each prompt's conversation, from 0."""
    return np.unique([prompt.hash_conversation() for prompt in prompts], return_inverse=True)[1]
