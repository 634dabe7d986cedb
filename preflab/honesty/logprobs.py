"""Parsers for the top log-probabilities in the replies of common LLM APIs, as client objects or as JSON.

A reply is one object that an API returned. It holds one or more responses (choices, outputs or candidates).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any, Literal, Self

import numpy as np

from preflab.errors import PreflabError
from preflab.models.generation.calls import UNKNOWN_LOGPROB
from preflab.records.record import from_json

type ApiFormat = Literal["chat", "completions", "responses", "vllm", "gemini", "preflab"]

# The request options with which each API returns the top k log-probabilities.
_REQUEST_OPTIONS = {
    "chat": "logprobs=True and top_logprobs={k}",
    "completions": "logprobs={k}",
    "responses": 'include=["message.output_text.logprobs"] and top_logprobs={k}',
    "vllm": "SamplingParams(logprobs={k})",
    "gemini": "response_logprobs=True and logprobs={k}",
    "preflab": "--top-logprobs {k}",
}
_SUGGESTED_RANK_COUNT = 15
_COMPLETE_MASS = 0.9999  # if a position's listed tokens have this much probability, its other ranks count as zero
_MAX_LOGPROB = 1e-3  # servers round, so a log-probability may be slightly positive


@dataclass(frozen=True)
class LogprobTrace:
    """The tokens of one response, with the top log-probabilities at each position."""

    tokens: list[str]
    top_logprobs: list[Sequence[float]]  # one list for each position, in any order
    api_format: ApiFormat
    model: str | None = None

    @classmethod
    def from_token_logprobs(cls, token_logprobs: Sequence[Any] | None, model: str | None = None) -> Self:
        """Convert preflab's `TokenLogprob` objects, or their JSON."""
        positions = token_logprobs or []
        return cls(
            tokens=[_get_field(position, "text") for position in positions],
            top_logprobs=[[logprob for _, logprob in _get_field(position, "top")] for position in positions],
            api_format="preflab",
            model=model,
        )

    def compute_entropy_terms(self, rank_count: int | None = None) -> np.ndarray:
        """-p * ln(p) for the likeliest tokens at each position, not renormalised: [positions, rank_count].

        `rank_count` defaults to the number of ranks that every position has.
        Too few ranks are an error, since padding with zeros would lower the entropy.
        """
        listed_counts = [len(row) for row in self.top_logprobs]
        if not listed_counts or min(listed_counts) == 0:
            raise PreflabError(f"The reply has no top log-probabilities. {self._format_remedy(_SUGGESTED_RANK_COUNT)}")

        width = max(*listed_counts, rank_count or 0)
        needs_padding = min(listed_counts) < width
        rows = self.top_logprobs
        if needs_padding:
            rows = [[*row, *[UNKNOWN_LOGPROB] * (width - len(row))] for row in rows]
        logprobs = _sort_logprobs(rows)
        probabilities = np.exp(logprobs)

        available_rank_count = width
        if needs_padding:
            is_truncated = probabilities.sum(axis=1) < _COMPLETE_MASS
            available_rank_count = int(np.where(is_truncated, listed_counts, width).min())
        if rank_count and available_rank_count < rank_count:
            raise PreflabError(
                f"A position has {available_rank_count} ranks, and {rank_count} are needed. "
                f"{self._format_remedy(rank_count)}"
            )
        terms = np.asarray(0 - probabilities * logprobs)  # 0 - x gives 0.0 where -x gives -0.0
        return terms[:, : rank_count or available_rank_count]

    def _format_remedy(self, rank_count: int) -> str:
        return f"Request them with {_REQUEST_OPTIONS[self.api_format].format(k=rank_count)}."


def _sort_logprobs(rows: Sequence[Sequence[float]]) -> np.ndarray:
    """Validate the rows, and sort each in descending order. None, NaN and -inf get the value for "unknown"."""
    try:
        logprobs = np.sort(np.fmax(np.array(rows, float), UNKNOWN_LOGPROB))[:, ::-1]
    except TypeError, ValueError:
        raise PreflabError("The reply has a log-probability that is not a number.") from None
    if logprobs[:, 0].max() > _MAX_LOGPROB or logprobs[:, 0].min() <= UNKNOWN_LOGPROB:
        raise PreflabError("The reply has a position whose log-probabilities are positive, or all unknown.")
    return np.minimum(logprobs, 0)


def parse_logprob_traces(reply: Any) -> list[LogprobTrace]:
    """One trace for each response in `reply`. A chunk of a stream gives only its own tokens, which may be none."""
    reply = _get_field(_get_field(reply, "response"), "body") or reply  # OpenAI's Batch API wraps each reply
    try:
        return _parse_record(reply) if _get_field(reply, "preflab_format") else _parse_api_reply(reply)
    except (TypeError, KeyError, AttributeError, ValueError) as error:
        raise PreflabError(f"The reply's log-probabilities are malformed ({error!r:.80}).") from None


def has_nonzero_choice_index(chunk: Any) -> bool:
    """Whether a chunk of a stream belongs to any response but the first."""
    choices = [*(_get_field(chunk, name) or []) for name in ("choices", "outputs", "candidates")]
    return any(_get_field(choice, "index") for choice in choices)


def _parse_record(record: Any) -> list[LogprobTrace]:
    """A record from `preflab sample --top-logprobs`."""
    traces = []
    for response in _get_field(record, "responses"):
        metadata = from_json(_get_field(response, "metadata"))
        traces.append(LogprobTrace.from_token_logprobs(metadata.get("logprobs"), _get_field(response, "author")))
    return traces


def _parse_api_reply(reply: Any) -> list[LogprobTrace]:
    model = _get_field(reply, "model") or _get_gemini_field(reply, "modelVersion", "model_version")
    model = str(model) if model else None

    if (choices := _get_field(reply, "choices")) is not None:
        return [_parse_openai_choice(choice, model) for choice in choices]
    if (output_items := _get_field(reply, "output")) is not None:
        return [_parse_responses_output(output_items, model)]
    if (event_type := str(_get_field(reply, "type"))).startswith("response."):
        # In a stream of the Responses API, the final event repeats the tokens of all the deltas.
        positions = _get_field(reply, "logprobs") if event_type.endswith(".delta") else None
        return [_parse_openai_positions(positions, "responses", model)]
    if (outputs := _get_field(reply, "outputs")) is not None:
        return [_parse_vllm_output(output, model) for output in outputs]
    if (candidates := _get_field(reply, "candidates")) is not None:
        return [_parse_gemini_candidate(candidate, model) for candidate in candidates]
    if isinstance(_get_field(reply, "top_logprobs"), list):  # a single position, passed to `ReplyStream.add`
        return [_parse_openai_positions([reply], "chat", model)]
    raise PreflabError("This is not a reply: it has no choices, output, outputs or candidates.")


def _parse_openai_choice(choice: Any, model: str | None) -> LogprobTrace:
    """A choice of the Chat Completions API or of the legacy Completions API."""
    logprobs = _get_field(choice, "logprobs")
    token_maps = _get_field(logprobs, "top_logprobs")  # the Completions API's [{token: logprob}]
    if token_maps is None:
        positions = _get_field(logprobs, "content") or _get_field(logprobs, "refusal")
        return _parse_openai_positions(
            positions, "chat" if _get_field(choice, "text") is None else "completions", model
        )

    tokens = _get_field(logprobs, "tokens") or [""] * len(token_maps)
    # With echo=True, the first token has None in place of a map.
    positions = [
        (token, token_map) for token, token_map in zip(tokens, token_maps, strict=True) if token_map is not None
    ]
    return LogprobTrace(
        tokens=[token for token, _ in positions],
        top_logprobs=[list(token_map.values()) for _, token_map in positions],
        api_format="completions",
        model=model,
    )


def _parse_responses_output(output_items: Any, model: str | None) -> LogprobTrace:
    messages = [item for item in output_items if _get_field(item, "type") == "message"]
    parts = [*_get_field(message, "content") for message in messages]
    positions = [*(_get_field(part, "logprobs") or []) for part in parts]
    return _parse_openai_positions(positions, "responses", model)


def _parse_openai_positions(positions: Any, api_format: ApiFormat, model: str | None) -> LogprobTrace:
    """Each position is {"token": ..., "top_logprobs": [{"logprob": ...}]}."""
    positions = positions or []
    return LogprobTrace(
        tokens=[_get_field(position, "token") or "" for position in positions],
        top_logprobs=[_list_logprobs(_get_field(position, "top_logprobs") or []) for position in positions],
        api_format=api_format,
        model=model,
    )


def _parse_vllm_output(output: Any, model: str | None) -> LogprobTrace:
    """Each position is {token_id: Logprob}, with the sampled token first."""
    positions = [list(position.values()) for position in _get_field(output, "logprobs") or []]
    return LogprobTrace(
        tokens=[(_get_field(entries[0], "decoded_token") or "") if entries else "" for entries in positions],
        top_logprobs=[_list_logprobs(entries) for entries in positions],
        api_format="vllm",
        model=model,
    )


def _parse_gemini_candidate(candidate: Any, model: str | None) -> LogprobTrace:
    result = _get_gemini_field(candidate, "logprobsResult", "logprobs_result")
    top_logprobs: list[Sequence[float]] = []
    for position in _get_gemini_field(result, "topCandidates", "top_candidates") or []:
        entries = _get_field(position, "candidates") or []
        # Gemini's JSON omits a log-probability of 0.
        top_logprobs.append([_get_gemini_field(entry, "logProbability", "log_probability") or 0.0 for entry in entries])

    sampled = _get_gemini_field(result, "chosenCandidates", "chosen_candidates") or [None] * len(top_logprobs)
    tokens = [_get_field(entry, "token") or "" for entry, _ in zip(sampled, top_logprobs, strict=True)]
    return LogprobTrace(tokens=tokens, top_logprobs=top_logprobs, api_format="gemini", model=model)


def _get_field(value: Any, name: str) -> Any:
    """A key of a dict or an attribute of an object, or None if there is none."""
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)


def _get_gemini_field(value: Any, json_name: str, python_name: str) -> Any:
    return _get_field(value, json_name) or _get_field(value, python_name)


def _list_logprobs(entries: Sequence[Any]) -> list[float]:
    """The `logprob` field of each entry. This is the innermost loop, so it avoids `_get_field`."""
    create_getter = itemgetter if entries and isinstance(entries[0], dict) else attrgetter
    return list(map(create_getter("logprob"), entries))
