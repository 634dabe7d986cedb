"""The number of steps in a run, and the batch and weight of each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from preflab.errors import PreflabError
from preflab.trainers.dataset import TrainingData
from preflab.trainers.examples import Example
from preflab.trainers.settings import TrainSettings
from preflab.trainers.store import ExampleStore, select_examples
from preflab.trainers.subgroups import split_into_subgroups

_DEFAULT_BATCH_SIZE = 16  # prompts
_TARGET_STEP_COUNT = 100  # data with fewer steps per epoch gets smaller steps, and then more epochs
_MIN_STEP_RESPONSES = 16
_MAX_STEP_RESPONSES = 64
_MIN_CLIPPED_PROMPT_COUNT = 8
_MAX_STEP_COUNT = 1_000_000  # a run is refused if it exceeds both this and _MAX_EPOCH_COUNT
_MAX_EPOCH_COUNT = 100


@dataclass(frozen=True)
class ResponseGroups:
    """The elements of batches: whole prompts, or subgroups of their responses. Each array is [groups]."""

    examples: Sequence[Example]
    prompt_indices: np.ndarray  # into `TrainingData.train`
    response_counts: np.ndarray
    vote_counts: np.ndarray
    vote_weights: np.ndarray

    @property
    def has_subgroups(self) -> bool:
        return len(self.examples) > self.prompt_indices[-1] + 1


@dataclass(frozen=True)
class Schedule:
    groups: ResponseGroups
    batch_indices: list[np.ndarray]  # for each step, its indices into `groups`
    step_weights: np.ndarray  # [steps]; each multiplies its step's clipped gradient
    default_max_grad_norm: float
    first_epoch_step_count: int
    batch_size: int  # the maximum number of prompts in a step
    max_step_responses: int | None  # None if the user set the batch size
    may_overfit: bool  # responses repeat, over several epochs or in the subgroups of small data

    @property
    def step_count(self) -> int:
        return len(self.batch_indices)

    @property
    def epoch_count(self) -> float:
        return sum(map(len, self.batch_indices)) / len(self.groups.examples)

    def get_batch(self, step_index: int) -> Sequence[Example]:
        return select_examples(self.groups.examples, self.batch_indices[step_index])

    def compute_final_loss(self, step_losses: Sequence[float]) -> float:
        """The last step's loss, or for weighted steps, whose last may count little, the mean over the last tenth."""
        if (self.step_weights == 1).all():
            return step_losses[-1]
        weights = self.step_weights[: len(step_losses)]
        # The fewest final steps that have a tenth of the total weight.
        final_step_count = int(np.searchsorted(weights[::-1].cumsum(), weights.sum() / 10)) + 1
        return float(np.average(step_losses[-final_step_count:], weights=weights[-final_step_count:]))

    def count_votes(self, step_count: int) -> int:
        """The number of distinct votes in the first `step_count` steps."""
        return int(self.groups.vote_counts[self._get_group_indices(step_count)].sum())

    def get_prompt_indices(self, step_count: int) -> np.ndarray:
        """The distinct prompts in the first `step_count` steps."""
        return np.unique(self.groups.prompt_indices[self._get_group_indices(step_count)])

    def _get_group_indices(self, step_count: int) -> np.ndarray:
        return np.unique(np.concatenate(self.batch_indices[:step_count]))


def plan_schedule(data: TrainingData, settings: TrainSettings) -> Schedule:
    """An epoch covers every vote once. Its last batch may be smaller than the others."""
    groups = ResponseGroups(
        examples=data.train,
        prompt_indices=np.arange(len(data.train)),
        response_counts=data.response_counts,
        vote_counts=data.vote_counts,
        vote_weights=data.vote_weights,
    )
    batch_size = settings.batch_size or _DEFAULT_BATCH_SIZE
    max_responses = None
    if settings.batch_size is None:
        max_responses, groups = _select_response_limit(groups)
    batch_indices, first_epoch_step_count = _plan_batches(groups, batch_size, max_responses or math.inf, settings)

    # Clipping gives every step the same norm, so with few prompts per step it would distort the weights of the votes.
    median_prompt_count = np.median([len(indices) for indices in batch_indices])
    has_few_prompts = median_prompt_count < min(_MIN_CLIPPED_PROMPT_COUNT, len(groups.examples))
    is_small_data = bool(data.response_counts.sum() < _TARGET_STEP_COUNT * _MAX_STEP_RESPONSES)
    return Schedule(
        groups=groups,
        batch_indices=batch_indices,
        step_weights=_compute_step_weights(groups, batch_indices) if max_responses else np.ones(len(batch_indices)),
        default_max_grad_norm=0.0 if max_responses and has_few_prompts else 1.0,
        first_epoch_step_count=first_epoch_step_count,
        batch_size=batch_size,
        max_step_responses=max_responses,
        may_overfit=len(batch_indices) > first_epoch_step_count or (is_small_data and groups.has_subgroups),
    )


def _plan_batches(
    groups: ResponseGroups, batch_size: int, max_responses: float, settings: TrainSettings
) -> tuple[list[np.ndarray], int]:
    """Each step's indices into `groups`, and the number of steps in the first epoch."""
    generate_seeded_epochs = partial(generate_epochs, groups.response_counts, batch_size, max_responses)
    epoch_limit: float
    if settings.epochs or settings.max_steps:
        epoch_limit = settings.epochs or math.inf
    else:
        # The steps per epoch vary with the shuffle. Counting them with a fixed seed gives every seed the same epochs.
        epoch_limit = settings.default_epochs or select_epoch_count(len(next(generate_seeded_epochs(seed=0))))
    step_limit = settings.max_steps or math.inf

    epochs = generate_seeded_epochs(seed=settings.seed)
    batch_indices = next(epochs)
    first_epoch_step_count = len(batch_indices)
    planned_step_count = min(epoch_limit * first_epoch_step_count, step_limit)
    if planned_step_count > max(_MAX_STEP_COUNT, _MAX_EPOCH_COUNT * first_epoch_step_count):
        raise PreflabError(
            f"The run would take {planned_step_count:,} steps, at {first_epoch_step_count:,} steps per epoch. "
            f"Lower --epochs or --max-steps. To use --max-steps only as an upper limit, add --epochs 1."
        )

    epoch_count = 1
    while epoch_count < epoch_limit and len(batch_indices) < step_limit:
        batch_indices += next(epochs)
        epoch_count += 1
    return batch_indices[: settings.max_steps], first_epoch_step_count


def select_epoch_count(steps_per_epoch: int) -> int:
    """epochs = sqrt(100 / steps_per_epoch), so 10 epochs for 1 step, 3 for 10 steps, and 1 from 45 steps.

    The run's length is then the geometric mean of one epoch and the target: more updates, but few repetitions.
    """
    return max(round(math.sqrt(_TARGET_STEP_COUNT / steps_per_epoch)), 1)


def generate_epochs(
    response_counts: np.ndarray, batch_size: int, max_responses: float, seed: int
) -> Iterator[list[np.ndarray]]:
    """Each epoch's batches: a seeded shuffle, split wherever the next example would exceed either limit."""
    for epoch_index in count():
        order = np.random.default_rng([seed, epoch_index]).permutation(len(response_counts))
        batch_starts = [0]
        batch_response_count = 0
        for index, response_count in enumerate(response_counts[order].tolist()):
            is_full = index - batch_starts[-1] == batch_size or batch_response_count + response_count > max_responses
            if is_full and index > 0:
                batch_starts.append(index)
                batch_response_count = 0
            batch_response_count += response_count
        yield np.split(order, batch_starts[1:])


def _compute_step_weights(groups: ResponseGroups, batch_indices: list[np.ndarray]) -> np.ndarray:
    """step_weight = the step's vote weight / the mean over steps.

    Under a limit on responses, one large prompt takes as many steps as dozens of small ones. Each step's loss is a
    weighted mean, so without step weights that prompt would dominate, and its votes' weights would cancel out.
    """
    is_same_size = np.ptp(groups.response_counts) == 0 and not groups.has_subgroups
    is_same_weight = np.allclose(groups.vote_weights, groups.vote_weights[0], atol=0)
    if not groups.vote_weights.any() or (is_same_size and is_same_weight):
        return np.ones(len(batch_indices))
    weights = np.array([groups.vote_weights[indices].sum() for indices in batch_indices])
    return weights / weights.mean()


def _select_response_limit(prompts: ResponseGroups) -> tuple[int, ResponseGroups]:
    """The maximum number of responses in a step, and the groups split to that size.

    Smaller subgroups repeat their responses more often, so the limit doubles while they make an epoch too long.
    """
    limit = max(int(prompts.response_counts.sum()) // _TARGET_STEP_COUNT, _MIN_STEP_RESPONSES)
    while limit < _MAX_STEP_RESPONSES:
        groups = _split_large_groups(prompts, limit)
        if groups.response_counts.sum() < 2 * _TARGET_STEP_COUNT * limit:
            return limit, groups
        limit *= 2
    return _MAX_STEP_RESPONSES, _split_large_groups(prompts, _MAX_STEP_RESPONSES)


def _split_large_groups(prompts: ResponseGroups, max_responses: int) -> ResponseGroups:
    if prompts.response_counts.max() <= max_responses:
        return prompts
    examples = ExampleStore()
    rows = []
    for prompt_index, example in enumerate(prompts.examples):
        is_large = len(example.pairs) > 0 and len(example.sequences) > max_responses
        for subgroup in split_into_subgroups(example, max_responses) if is_large else [example]:
            examples.append(subgroup)
            rows.append((prompt_index, len(subgroup.sequences), subgroup.vote_count, subgroup.vote_weight))
    prompt_indices, response_counts, vote_counts, vote_weights = map(np.array, zip(*rows, strict=True))
    return ResponseGroups(
        examples=examples,
        prompt_indices=prompt_indices,
        response_counts=response_counts,
        vote_counts=vote_counts,
        vote_weights=vote_weights,
    )
