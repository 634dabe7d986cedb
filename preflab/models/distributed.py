"""Collective operations among the processes of a distributed run."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, cast

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from preflab.errors import PreflabError


def get_distributed_state() -> PartialState:
    """The timeout is 7 days, since other ranks wait while rank 0 runs a whole stage. NCCL's default is 10 minutes."""
    return PartialState(cpu=not torch.accelerator.is_available(), timeout=timedelta(days=7))


def map_across_ranks[T, R](compute: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
    """`compute(items)`, with `items` sharded across ranks and the results all-gathered. Every rank must call it."""
    state = get_distributed_state()
    world_size = state.num_processes
    local_items = items[state.process_index :: world_size]
    results_by_rank = gather_object([compute(local_items) if len(local_items) else []])
    return [results_by_rank[index % world_size][index // world_size] for index in range(len(items))]


def run_on_main_process[T](compute: Callable[[], T]) -> T:
    """Call `compute` on rank 0 only. Every rank returns its result, or raises its PreflabError."""
    outcome: Any = None
    if get_distributed_state().is_main_process:
        try:
            outcome = compute()
        except PreflabError as error:
            outcome = error
    (outcome,) = broadcast_object_list([outcome])
    if isinstance(outcome, PreflabError):
        raise outcome
    return cast(T, outcome)
