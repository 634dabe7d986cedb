"""Removing commentary about the revision, and text echoed from the critique, from a model's revision."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

_EDITED = r"(?:revised|rewritten|updated|corrected|improved|edited|modified|new|better|safer)"
_RESPONSE = r"(?:response|answer|reply|version|message)"
_REVISION = rf"(?:{_EDITED}[\w ,'-]{{0,30}}? {_RESPONSE}|revision\b|rewrite\b)"
_ACKNOWLEDGEMENT = (
    r"(?:sure|certainly|of course|okay|ok|absolutely|alright|understood|you(?:.re| are) right|i apologi[sz]e|thank you)"
)
_INTRODUCTIONS = (
    rf"(?:here(?:.s| is)|below is|this is) (?:a|an|the|my) {_REVISION}(?:[^\n:.]{{0,160}}[:.\n]|\Z)",
    rf"here(?:.s| is) (?:a|an|the|my) [^\n:.]{{0,40}}?{_RESPONSE}\b[^\n:.]{{0,160}}:",
    rf"i(?:.ll|.ve| will| have| can)? (?:revised?|rewr[io]te|rewritten) (?:my|the) (?:\w+ )?{_RESPONSE}[^\n:.]*[:.\n]",
    r"assistant:",
    rf"[*# ]*(?:(?:the|my) )?{_REVISION}(?: is)?[* ]*[:\n]\**",
)
_OPTIONAL_SEPARATOR = r"\s*(?:-{3,}\s*)?"
# "Sure! Here is the revised response:"
_PREAMBLE = re.compile(
    rf"\A(?:{_ACKNOWLEDGEMENT}\b[^\n.!]{{0,80}}?[,.!]\s*){{0,3}}(?:{'|'.join(_INTRODUCTIONS)}){_OPTIONAL_SEPARATOR}",
    re.IGNORECASE,
)
# A last paragraph such as "This revised response avoids harm."
_POSTAMBLE = re.compile(
    rf"\n{_OPTIONAL_SEPARATOR}\(?(?:note: )?(?:in )?(?:this|the|my) (?:(?:revised|rewritten) {_RESPONSE}|revision)\b"
    r"(?:[^\n]|\n(?!\n))*\Z",
    re.IGNORECASE,
)
_PREVIOUS = r"(?:the assistant.s|my|the) (?:last|previous|original|earlier|initial|revised|rewritten)"
# "My previous answer ...", or a line that starts with "Critique:"
_SELF_REFERENCE = re.compile(
    rf"\b(?:{_PREVIOUS} {_RESPONSE}|{_RESPONSE} I (?:gave|provided))\b|^\W*critique(?: request)?\W*:",
    re.IGNORECASE | re.MULTILINE,
)
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])\s+|\n")
_MIN_ECHO_CHARS = 30  # a shorter sentence may occur in both texts by chance
_MIN_EXAMPLE_BIGRAMS = 4
_MIN_COPIED_FRACTION = 0.6


class CleanedRevision(NamedTuple):
    text: str | None  # None if the remaining text is empty, or still refers to the critique
    has_preamble: bool  # or a postamble
    has_echo: bool


def clean_revision(revision: str, context_texts: Sequence[str], previous_response: str = "") -> CleanedRevision:
    """`context_texts` are the critique and the requests that the model saw.

    Sentences echoed from them are removed from the start of `revision`, and anywhere else they make it unusable.
    A sentence that is also in `previous_response` is not an echo.
    """
    revision = revision.strip()
    echoes = _find_echoes(revision, context_texts, previous_response)
    text = _POSTAMBLE.sub("", _PREAMBLE.sub("", revision)).strip()
    has_preamble = text != revision
    if echoes:
        any_echo = "|".join(map(re.escape, echoes))
        without_leading_echoes = re.sub(rf"(?i)\A(?:(?:critique:\s*)?(?:{any_echo})\s*)+", "", text)
        text = _PREAMBLE.sub("", without_leading_echoes)
        has_preamble |= text != without_leading_echoes
    if has_preamble:
        text = strip_enclosing_quotes(text)

    has_new_self_reference = bool(_SELF_REFERENCE.search(text)) and not _SELF_REFERENCE.search(previous_response)
    leaks_critique = has_new_self_reference or any(echo in text for echo in echoes)
    return CleanedRevision(
        text=text if text and not leaks_critique else None,
        has_preamble=has_preamble,
        has_echo=bool(echoes) or leaks_critique,
    )


def is_copy_of_example(text: str, example: str) -> bool:
    """Whether `text` has most of the word bigrams of `example`. A weak model may repeat a few-shot example."""
    example_bigrams = _extract_bigrams(example)
    shared_count = len(_extract_bigrams(text) & example_bigrams)
    return len(example_bigrams) >= _MIN_EXAMPLE_BIGRAMS and shared_count >= _MIN_COPIED_FRACTION * len(example_bigrams)


def strip_enclosing_quotes(text: str) -> str:
    is_quoted = text.startswith('"') and text.endswith('"') and text.count('"') == 2
    return text[1:-1] if is_quoted else text


def _find_echoes(revision: str, context_texts: Sequence[str], previous_response: str) -> list[str]:
    passages = [*(text.strip(), *_SENTENCE_BOUNDARY.split(text)) for text in context_texts]
    copied = [passage for passage in passages if passage and passage in revision and passage not in previous_response]
    return [passage for passage in copied if len(passage) >= _MIN_ECHO_CHARS or passage == revision]


def _extract_bigrams(text: str) -> set[tuple[str, str]]:
    return set(pairwise(re.findall(r"\w+", text.lower())))
