"""The exception for errors that a user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches


class PreflabError(Exception):
    """Invalid input or usage. The message names the file, line or option, and the remedy."""


def format_suggestion(invalid_value: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the choice closest to `invalid_value`, or lists all `choices` if none is close."""
    choices = list(choices)
    if close_matches := get_close_matches(invalid_value.lower(), choices, n=1):
        return f"Did you mean '{close_matches[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."
