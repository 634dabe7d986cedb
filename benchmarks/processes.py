"""Wall-clock time and peak memory of a subprocess."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple


class ProcessUsage(NamedTuple):
    seconds: float
    peak_memory_gb: float


def measure_process(command: list[str], repeat_count: int = 1) -> ProcessUsage:
    """Run `command` `repeat_count` times, and return the usage of the fastest run."""
    usages = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, wait_status, resource_usage = os.wait4(process.pid, 0)
        if wait_status:
            raise RuntimeError(f"{shlex.join(command)} exited with status {os.waitstatus_to_exitcode(wait_status)}.")
        seconds = time.perf_counter() - start_time
        usages.append(ProcessUsage(seconds=seconds, peak_memory_gb=resource_usage.ru_maxrss / 2**20))
    return min(usages)


def build_call_command(module_name: str, function: Callable[..., object], *args: object, **kwargs: object) -> list[str]:
    """Return a command that calls `function` of `module_name` in a new interpreter. Arguments are passed by repr.

    A child's peak RSS starts at its parent's, so the measuring process must not generate large inputs itself.
    """
    name = function.__name__
    return [sys.executable, "-c", f"from {module_name} import {name}; {name}(*{args!r}, **{kwargs!r})"]
