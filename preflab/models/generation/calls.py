"""The requests that a local or served model receives, and the completions that it returns."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from preflab.records.record import Record

UNKNOWN_LOGPROB = -9999.0  # the OpenAI API's value for a log-probability that is too small to report


class SamplingParams(Struct, frozen=True):
    """The field names and values are part of each cache key, so renaming or adding a field invalidates saved calls."""

    new_tokens: int  # the maximum length of the completion
    temperature: float = 1.0  # 0 is greedy
    top_p: float = 1.0
    top_logprobs: int = 0  # the number of alternatives to return at each position
    # The letters of a multiple-choice question. A local model generates one token after "(", and scores every letter.
    options: tuple[str, ...] = ()
    one_line: bool = False  # stop at the first newline


class CompletionRequest(NamedTuple):
    record: Record  # only its prompt, messages and tools are used
    seed: int


class TokenLogprob(Struct):
    """A generated token. Its log-probabilities are those before temperature scaling."""

    text: str
    logprob: float
    top: list[tuple[str, float]]  # (token, logprob), in descending order of logprob


class Completion(Struct):
    """The completion cache stores this as JSON, under these field names."""

    text: str = ""
    cut: bool = False  # truncated at the length limit
    ids: list[int] | None = None  # the sampled token ids, including the stop token; None from a server
    tokens: list[TokenLogprob] | None = None  # present if top_logprobs > 0 and the backend supports it
    prompt_tokens: int = 0
    completion_tokens: int = 0
    failure: str | None = None  # the reason that this prompt has no completion

    def truncate_to_first_line(self) -> Completion:
        """Keep the first non-empty line of `text`, and `tokens` up to and including the one with its newline."""
        first_line, newline, _ = self.text.lstrip("\n").partition("\n")
        prefixes = accumulate(token.text for token in self.tokens or [])
        token_count = next((count for count, prefix in enumerate(prefixes, 1) if "\n" in prefix.lstrip("\n")), None)
        tokens = self.tokens and self.tokens[:token_count]
        return replace(self, text=first_line, cut=self.cut and not newline, tokens=tokens)


type CompletionCallback = Callable[[int, Completion], None]


class Backend(Protocol):
    """A local or served model that generates completions."""

    identity: str  # a fingerprint of the model and of every backend setting that affects a completion
    model_identity: str  # identifies the model alone

    @property
    def wraps_plain(self) -> bool:
        """Whether a plain-text prompt is sent to the model as a user message."""

    def complete(
        self, requests: Sequence[CompletionRequest], sampling_params: SamplingParams, on_completion: CompletionCallback
    ) -> None:
        """Call `on_completion(request_index, completion)` as each request finishes, in any order, from any thread."""


def parse_option_letter(token: str) -> str:
    """Strip whitespace, brackets and punctuation from a token: " (A" becomes "A"."""
    return token.strip(" \n\t()[]*.:")
