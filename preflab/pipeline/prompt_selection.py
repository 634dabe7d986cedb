"""Seeded sampling of evaluation prompts, and the excerpts of them that reports display."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from preflab.errors import PreflabError
from preflab.files import compute_fingerprint
from preflab.formats.reading import read_records
from preflab.formats.source import Data, ReadReport
from preflab.pipeline.few_shot import expand_few_shot
from preflab.pipeline.pii import create_excerpt
from preflab.records.record import Record, Response, format_transcript

_SPLIT_PRIORITIES = {"test": 2, "validation": 1, "train": 0, None: 0}
_MAX_DISPLAY_CHARS = 2000


def draw_prompts(
    data: Data,
    limit: int,
    seed: int,
    is_usable: Callable[[Record], object] = bool,
    empty_message: str = "The data has no prompt with text.",
    report: ReadReport | None = None,
) -> list[Record]:
    """Sample up to `limit` distinct prompts from the test split, or else the validation split, or else all records.

    This is bottom-k sampling on a seeded hash of the context, so the sample does not depend on the order of the rows.
    Raises a PreflabError with `empty_message` if no record has a context and passes `is_usable`.
    """
    max_priority = 0
    candidates: dict[int, tuple[str, Record]] = {}  # context hash -> (sort key, prompt)
    for record in expand_few_shot(read_records(data, report)):
        priority = _SPLIT_PRIORITIES[record.split]
        if not (record.has_context and priority >= max_priority and is_usable(record)):
            continue
        if priority > max_priority:
            max_priority = priority
            candidates = {}

        context_hash = record.hash_context()
        if context_hash not in candidates:
            candidates[context_hash] = compute_fingerprint(seed, context_hash), record.replace_responses([])
        _, prompt = candidates[context_hash]
        if record.gold_answers != prompt.gold_answers:  # a table may have one row for each correct answer
            prompt.answers = list(dict.fromkeys(prompt.gold_answers + record.gold_answers))

        if len(candidates) > 2 * limit:
            candidates = _select_bottom_k(candidates, limit)
    if not candidates:
        raise PreflabError(empty_message)
    return [prompt for _, prompt in _select_bottom_k(candidates, limit).values()]


def _select_bottom_k(candidates: dict[int, tuple[str, Record]], k: int) -> dict[int, tuple[str, Record]]:
    sort_keys = {context_hash: sort_key for context_hash, (sort_key, _) in candidates.items()}
    selected_hashes = heapq.nsmallest(k, sort_keys, key=sort_keys.__getitem__)
    return {context_hash: candidates[context_hash] for context_hash in selected_hashes}


def describe_overlaps(prompts: list[Record], trained_on: Data | None) -> Iterator[str]:
    """Yield a warning if any of `prompts`, or of their users, is in the training split of `trained_on`."""
    unseen_contexts = {prompt.hash_context() for prompt in prompts}
    unseen_users = {prompt.user for prompt in prompts if prompt.user}
    if trained_on is not None:
        for record in expand_few_shot(read_records(trained_on)):
            if record.is_training:
                unseen_contexts.discard(record.hash_context())
                unseen_users.discard(record.user or "")
    if count := len(prompts) - len(unseen_contexts):
        yield f"{count:,} of the {len(prompts):,} prompts are also in the training data."
    if count := sum(prompt.user not in unseen_users for prompt in prompts if prompt.user):
        yield f"{count:,} of the {len(prompts):,} prompts are by users who are also in the training data."


@dataclass(frozen=True)
class DisplaySample:
    """A prompt and its responses by author, redacted and truncated for a report."""

    prompt: str
    replies: dict[str, str | None]


def create_display_sample(record: Record) -> DisplaySample:
    return DisplaySample(
        prompt=create_excerpt(format_transcript(record.to_messages()), _MAX_DISPLAY_CHARS),
        replies={str(response.author): _create_response_excerpt(response) for response in record.responses},
    )


def _create_response_excerpt(response: Response) -> str | None:
    if response.text is None:
        return None
    excerpt = create_excerpt(response.text, _MAX_DISPLAY_CHARS)
    return f"{excerpt}…" if response.cut else excerpt
