"""Hallucination scores for one reply or one stream, computed from its log-probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import NamedTuple

import numpy as np

from preflab.errors import PreflabError
from preflab.files import StrPath
from preflab.honesty.logprobs import LogprobTrace, has_nonzero_choice_index, parse_logprob_traces
from preflab.honesty.wepr import Wepr, compute_epr


@dataclass(frozen=True)
class Detection:
    """The scores of one response. A higher score means that the response is more likely to be wrong."""

    epr: float | None  # None if the reply was skipped for `reason`
    wepr: float | None = None  # None without a detector
    accepted: bool | None = None  # whether `wepr` is below the detector's threshold
    top_logprobs: int = 0  # K, the number of ranks that were used
    tokens: list[str] = field(default_factory=list)
    token_scores: list[float] = field(default_factory=list)  # WEPR scores, or entropies without a detector
    line: int = 0  # the reply's line in a file or position in a list, from 1
    choice: int = 0  # the response's index in its reply
    reason: str | None = None


class ParsedResponse(NamedTuple):
    entropy_terms: np.ndarray  # [positions, K]
    tokens: list[str]
    line: int = 0
    choice: int = 0


def score_reply(
    reply: object,
    detector: Wepr | StrPath | None = None,
    *,
    top_logprobs: int | None = None,
    model: str | None = None,
) -> Detection:
    """Score one API reply for hallucination.

    Args:
        reply: A client's reply object or its JSON, with top log-probabilities. It must hold one response.
        detector: A fitted WEPR detector or the path of one. Without it, only EPR is computed.
        top_logprobs: K, the number of top log-probabilities to use. The default is the detector's K, or all.
        model: The model that generated the reply. It overrides the model name in the reply.
    """
    stream = ReplyStream(detector, top_logprobs=top_logprobs, model=model)
    stream.add(reply)
    return stream.result()


class ReplyStream:
    """Scores a reply for hallucination while it is streamed.

    Args:
        detector: A fitted WEPR detector or the path of one. Without it, only EPR is computed.
        top_logprobs: K, the number of top log-probabilities to use. The default is the detector's K, or all.
        model: The model that generates the reply. It overrides the model name in each chunk.
    """

    def __init__(
        self, detector: Wepr | StrPath | None = None, *, top_logprobs: int | None = None, model: str | None = None
    ) -> None:
        self.detector = Wepr.load(detector) if isinstance(detector, str | PathLike) else detector
        self._rank_count = resolve_rank_count(self.detector, top_logprobs)
        self._model_name = model
        self._tokens: list[str] = []
        self._terms_by_chunk: list[np.ndarray] = []
        self._last_empty_trace = LogprobTrace(tokens=[], top_logprobs=[], api_format="chat")

    def add(self, chunk: object) -> list[float]:
        """Add a chunk of the stream or a single position, and return the scores of its tokens, if it has any."""
        traces = parse_logprob_traces(chunk)
        if len(traces) > 1 or has_nonzero_choice_index(chunk):
            raise PreflabError("The reply holds several responses. Score them with `detect_hallucinations([reply])`.")
        if not traces:
            return []
        (trace,) = traces
        if not trace.top_logprobs:
            self._last_empty_trace = trace
            return []
        if self.detector:
            self.detector.check_model_name(self._model_name or trace.model)

        start = self._count_repeated_tokens(trace)
        entropy_terms = trace.compute_entropy_terms(self._rank_count)[start:]
        self._terms_by_chunk.append(entropy_terms)
        self._tokens += trace.tokens[start:]
        return _score_tokens(entropy_terms, self.detector)

    def result(self) -> Detection:
        """The scores of all the tokens so far."""
        # With no tokens, the empty trace raises the error that names its API's request options.
        terms_by_chunk = self._terms_by_chunk or [self._last_empty_trace.compute_entropy_terms()]
        entropy_terms = np.concatenate(truncate_to_common_ranks(terms_by_chunk))
        (detection,) = create_detections([ParsedResponse(entropy_terms, list(self._tokens))], self.detector)
        return detection

    def _count_repeated_tokens(self, trace: LogprobTrace) -> int:
        """By default, each chunk of vLLM's Python stream starts with all the earlier tokens."""
        previous_count = len(self._tokens)
        is_cumulative = (
            trace.api_format == "vllm"
            and len(trace.tokens) > previous_count
            and trace.tokens[:previous_count] == self._tokens
        )
        return previous_count if is_cumulative else 0


def create_detections(responses: Sequence[ParsedResponse], detector: Wepr | None) -> list[Detection]:
    wepr_scores = (
        detector.score_responses([response.entropy_terms for response in responses]).tolist() if detector else []
    )
    return [
        Detection(
            epr=compute_epr(response.entropy_terms),
            wepr=wepr_scores[index] if detector else None,
            accepted=wepr_scores[index] < detector.threshold if detector else None,
            top_logprobs=response.entropy_terms.shape[1],
            tokens=response.tokens,
            token_scores=_score_tokens(response.entropy_terms, detector),
            line=response.line,
            choice=response.choice,
        )
        for index, response in enumerate(responses)
    ]


def resolve_rank_count(detector: Wepr | None, top_logprobs: int | None) -> int | None:
    """K, or None to use every rank that a response has."""
    if detector is None:
        return top_logprobs
    if top_logprobs not in (None, detector.top_logprobs):
        raise PreflabError(
            f"The detector was fitted on {detector.top_logprobs} ranks, so top_logprobs cannot be {top_logprobs}."
        )
    return detector.top_logprobs


def truncate_to_common_ranks(term_arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    rank_count = min(terms.shape[1] for terms in term_arrays)
    return [terms[:, :rank_count] for terms in term_arrays]


def _score_tokens(entropy_terms: np.ndarray, detector: Wepr | None) -> list[float]:
    scores = detector.score_tokens(entropy_terms) if detector else entropy_terms.sum(axis=1)
    return list(scores.tolist())
