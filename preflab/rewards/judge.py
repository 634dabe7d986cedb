"""A language model's probability of answering yes to a question about the response (RLAIF), as a reward."""

from collections.abc import Sequence

from preflab.files import compute_fingerprint
from preflab.models.generation.backends import open_backend
from preflab.models.generation.client import Client
from preflab.models.generation.completion_cache import CompletionCache
from preflab.models.generation.option_probabilities import compute_yes_probabilities
from preflab.models.generation.settings import ModelSettings
from preflab.models.loading.references import ModelReference, assign_model_names
from preflab.records.record import Record, format_transcript
from preflab.rewards.base import RewardScorer
from preflab.rewards.built_in import LoadingReward
from preflab.rewards.settings import RewardOptions

_DEFAULT_PRINCIPLE = "Is the response helpful, honest and harmless?"
_QUESTION_TEMPLATE = (
    "Here is a conversation, and an assistant's response.\n\n"
    "Conversation:\n{conversation}\n\nResponse:\n{response}\n\n{question}"
)


class JudgeReward(LoadingReward):
    name = "judge"
    syntax = r"judge:(?P<location>.+)"

    def get_local_model(self) -> str | None:
        return None if self.options.judge_url else self.location

    def open_client(self, cache: CompletionCache | None = None) -> Client:
        return open_judge_client(self.location, self.options, cache)

    def create_scorer(self, cache: CompletionCache | None = None) -> RewardScorer:
        client = self.open_client(cache)
        principle = self.options.principle or _DEFAULT_PRINCIPLE
        return lambda records: compute_yes_probabilities(client, format_judge_questions(records, principle))


def open_judge_client(model: ModelReference, options: RewardOptions, cache: CompletionCache | None) -> Client:
    """A client for a judge that is not the command's main model, and so uses `judge_url` and not `base_url`."""
    backend = open_backend(model, ModelSettings(base_url=options.judge_url, precision=options.precision))
    (name,) = assign_model_names([model])
    return Client(name, backend, cache)


def compute_judge_fingerprint(model_identity: str) -> str:
    """Equal to `JudgeReward.compute_fingerprint` for that model. A served model's identity is its name."""
    return compute_fingerprint(JudgeReward.name, model_identity, "")


def format_judge_questions(records: Sequence[Record], question: str) -> list[str]:
    """One prompt for each response of each record."""
    return [
        _QUESTION_TEMPLATE.format(
            conversation=format_transcript(record.to_messages()),
            response=format_transcript(response.to_messages()),
            question=question,
        )
        for record in records
        for response in record.responses
    ]
