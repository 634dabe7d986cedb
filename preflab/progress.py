"""Progress messages. They go to standard error, so that standard output holds only the result."""

import os
import sys
from collections.abc import Iterable

lazy from tqdm import tqdm


def is_main_process() -> bool:
    """False in all but the first of the processes that a launcher such as torchrun started."""
    return os.environ.get("RANK", "0") == "0"


def log_message(text: str) -> None:
    if is_main_process():
        print(text, file=sys.stderr, flush=True)


def track_progress[T](items: Iterable[T], label: str, *, total: int | None = None, initial: int = 0) -> tqdm[T]:
    """A progress bar that starts at `initial`. In a log file, it updates only every 30 seconds."""
    is_terminal = sys.stderr.isatty()
    return tqdm(
        items,
        desc=label,
        total=total,
        initial=initial,
        disable=not is_main_process(),
        mininterval=0.2 if is_terminal else 30,
        delay=0.5 if is_terminal else 10,
    )
