"""Early stopping on the validation loss. It never uses a prompt whose metrics are reported."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from heapq import nsmallest
from operator import attrgetter

import numpy as np

from preflab.trainers.base import Metrics
from preflab.trainers.dataset import TrainingData
from preflab.trainers.examples import Example
from preflab.trainers.schedule import Schedule
from preflab.trainers.store import select_examples

STOPPING_LOSS_KEY = "stopping_loss"  # in the history
_EVALUATION_COUNT = 5  # evenly spaced, with the last at the final step
_MAX_EVALUATIONS_WITHOUT_IMPROVEMENT = 2
_MIN_RESPONSE_COUNT = 32  # with fewer, the validation loss is too noisy
_MAX_PROMPT_COUNT = 512  # bounds the time of each evaluation


@dataclass(frozen=True)
class EarlyStopping:
    """With the defaults, the run never stops early."""

    examples: Sequence[Example] = ()
    evaluation_steps: frozenset[int] = frozenset()  # numbered from 1, as in the history

    def should_stop(self, history: Sequence[Metrics]) -> bool:
        if len(history) not in self.evaluation_steps:
            return False
        rows_after_best = history[get_best_step(history) :]
        return sum(STOPPING_LOSS_KEY in row for row in rows_after_best) >= _MAX_EVALUATIONS_WITHOUT_IMPROVEMENT


def plan_early_stopping(data: TrainingData, schedule: Schedule) -> tuple[EarlyStopping, TrainingData]:
    """Also returns `data` without the stopping prompts among its held-out examples.

    If the validation split is also the reported split, early stopping takes at most half of its responses.
    """
    if not schedule.may_overfit:
        return EarlyStopping(), data
    held_out = data.held_out
    if data.validation is held_out:
        stopping_conversations = _select_stopping_conversations(held_out)
        is_reported = [example.conversation_hash not in stopping_conversations for example in held_out]
        held_out = select_examples(held_out, np.flatnonzero(is_reported))

    reported_hashes = {*(example.conversation_hash, example.context_hash) for example in held_out}
    unreported_examples = (
        example
        for example in data.validation
        if reported_hashes.isdisjoint((example.conversation_hash, example.context_hash))
    )
    examples = nsmallest(_MAX_PROMPT_COUNT, unreported_examples, key=attrgetter("conversation_hash"))
    if sum(len(example.sequences) for example in examples) < _MIN_RESPONSE_COUNT:
        return EarlyStopping(), data
    evaluation_steps = np.ceil(np.linspace(0, schedule.step_count, _EVALUATION_COUNT + 1)[1:]).astype(int)
    return EarlyStopping(examples, frozenset(evaluation_steps.tolist())), replace(data, held_out=held_out)


def _select_stopping_conversations(examples: Sequence[Example]) -> set[int]:
    """The hashes of conversations that together have at most half of the responses in `examples`."""
    response_counts = Counter[int]()
    for example in examples:
        response_counts[example.conversation_hash] += len(example.sequences)
    selected_hashes = set[int]()
    remaining_count = response_counts.total() // 2
    for conversation_hash in sorted(response_counts):  # the order of hashes is independent of the order in the file
        if response_counts[conversation_hash] <= remaining_count and len(selected_hashes) < _MAX_PROMPT_COUNT:
            selected_hashes.add(conversation_hash)
            remaining_count -= response_counts[conversation_hash]
    return selected_hashes


def get_best_step(history: Sequence[Metrics]) -> int:
    """The step with the lowest stopping loss, or the last step if there was no evaluation."""
    evaluated_rows = [row for row in history if STOPPING_LOSS_KEY in row]
    if not evaluated_rows:
        return len(history)
    return int(min(evaluated_rows, key=lambda row: row[STOPPING_LOSS_KEY])["step"])
