"""Parsing the body of an OpenAI chat completion response.

The openai package's types validate nothing, so with them a malformed body would pass for an empty completion.
"""

from typing import Annotated, Any

import msgspec

from preflab.models.generation.calls import UNKNOWN_LOGPROB, Completion, TokenLogprob


class _TopLogprob(msgspec.Struct):
    token: str
    logprob: float | None = None


class _Position(_TopLogprob):
    top_logprobs: list[_TopLogprob] | None = None


class _Logprobs(msgspec.Struct):
    content: list[_Position] | None = None


class _ChatMessage(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[Any] | None = None


class _Choice(msgspec.Struct):
    message: _ChatMessage
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _TokenUsage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _ChatResponse(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    usage: _TokenUsage | None = None


def parse_chat_response(body: bytes) -> Completion | None:
    """The first choice, or None if `body` is not a chat completion."""
    try:
        response = msgspec.json.decode(body, type=_ChatResponse)
    except msgspec.DecodeError, UnicodeError:
        return None
    choice = response.choices[0]
    if choice.message.tool_calls:
        return Completion(failure="the reply is a tool call")
    positions = (choice.logprobs or _Logprobs()).content or []
    usage = response.usage or _TokenUsage()
    return Completion(
        text=choice.message.content or choice.message.refusal or "",
        cut=choice.finish_reason in ("length", "content_filter"),
        tokens=[_convert_position(position) for position in positions] or None,
        prompt_tokens=usage.prompt_tokens or 0,
        completion_tokens=usage.completion_tokens or 0,
    )


def _convert_position(position: _Position) -> TokenLogprob:
    alternatives = sorted(position.top_logprobs or [], key=_get_logprob, reverse=True)
    top = [(alternative.token, _get_logprob(alternative)) for alternative in alternatives]
    return TokenLogprob(text=position.token, logprob=_get_logprob(position), top=top)


def _get_logprob(entry: _TopLogprob) -> float:
    return UNKNOWN_LOGPROB if entry.logprob is None else entry.logprob
