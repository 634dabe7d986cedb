"""A file of votes as an evaluator."""

from preflab.errors import PreflabError
from preflab.models.generation.completion_cache import CompletionCache
from preflab.rewards.base import RewardScorer
from preflab.rewards.built_in import LoadingReward


class VotesReward(LoadingReward):
    """`compare` looks up pairs of responses in the file. It cannot score a single response."""

    name = "votes"
    syntax = r"votes:(?P<location>.+)"

    def get_file(self) -> str:
        return self.location

    def compute_provenance(self) -> set[str]:
        return set()

    def create_scorer(self, cache: CompletionCache | None = None) -> RewardScorer:
        raise PreflabError(f"{self} holds votes on fixed responses. It can be an evaluator, but cannot score new ones.")
