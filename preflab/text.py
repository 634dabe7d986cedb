"""String helpers that several layers share."""

import re
from bisect import bisect_left

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def count_common_prefix(first: str, second: str) -> int:
    """The number of leading characters that are equal in `first` and `second`."""
    return bisect_left(range(len(first)), True, key=lambda index: not second.startswith(first[: index + 1]))


def get_first_line(error: BaseException) -> str:
    """The first line of a library's error message, which may run to many."""
    return str(error).strip().partition("\n")[0]


def format_count(count: int, noun: str) -> str:
    """Such as "1 step" or "1,200 steps"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def escape_control_characters(text: str) -> str:
    """Keep a user's text from moving the cursor or changing the terminal's colours."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
