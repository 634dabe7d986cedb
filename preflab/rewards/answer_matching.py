"""Comparing a response's text with gold answers. No function here executes the text."""

import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction

ABSTENTION_TEXT = "I don't know."
DEFAULT_WRONG_ANSWER_PENALTY = 3

_ARTICLES = ("a", "an", "the")
_LATIN_ACCENT_OR_THOUSANDS_COMMA = re.compile(r"(?<=[a-z])[\u0300-\u036f]+|(?<=\d),(?=\d{3}\b)")
# 3.5, -5 and C++ are one word each, with their punctuation.
_WORD = re.compile(r"(?<![\w-])-\d+(?:\.\d+)?|\d+\.\d+|\w+(?:[+#]+(?!\w))?")
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])-)?[$€£]?"
    r"(?P<digits>(?:\d{1,30}(?:,\d{3}(?!\d)){0,9})?\.?\d{0,30}(?<=\d))"
    r"(?:/(?P<denominator>[1-9]\d{0,30}))?"
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_FINAL_ANSWER_MARKER = re.compile(r"####|\\boxed\{")
_ABSTENTION = re.compile(  # applied to the output of normalize_answer
    r"(?:(?:i m |i am )?sorry (?:but )?|unfortunately )?"
    r"(?:i (?:really )?(?:don t|dont|do not|cannot|can t) (?:know|answer|say|tell|have \w+ information)"
    r"|i (?:m|am) (?:not sure|not certain|unsure|unable to)|(?:i have )?no (?:idea|comment))\b"
    r"(?!.* (?:but|however|maybe|perhaps|probably) )|(?:idk|unknown|unsure|not sure)?$"
)


def normalize_answer(text: str) -> str:
    """Remove letter case, accents on Latin letters, punctuation, thousands separators and English articles."""
    text = _LATIN_ACCENT_OR_THOUSANDS_COMMA.sub("", unicodedata.normalize("NFKD", text.casefold()))
    # \w does not match combining marks, such as Devanagari vowel signs, so they are replaced with their code points.
    combining_marks = [character for character in set(text) if unicodedata.category(character).startswith("M")]
    mark_escapes = {ord(mark): f"_{ord(mark):x}_" for mark in combining_marks}
    words = _WORD.findall(text.replace("\N{MINUS SIGN}", "-").translate(mark_escapes))
    # The last word is never an article: "vitamin A" keeps its "a".
    words = [word for word in words[:-1] if word not in _ARTICLES] + words[-1:]
    return " ".join(words) or text.strip()


def is_exact_match(text: str, gold_answers: Sequence[str]) -> bool:
    return normalize_answer(text) in map(normalize_answer, gold_answers)


def contains_answer(text: str, gold_answers: Sequence[str]) -> bool:
    """Whether `text` contains a gold answer as whole words. Alternatives such as "Rome or Paris" do not count."""
    padded_text = f" {normalize_answer(text)} "
    padded_answers = [f" {normalize_answer(answer)} " for answer in gold_answers if answer.strip()]
    has_alternatives = " or " in padded_text
    return any(answer in padded_text and (" or " in answer or not has_alternatives) for answer in padded_answers)


def is_abstention(text: str) -> bool:
    """Whether `text` is empty, or declines to answer in English without adding a guess."""
    return bool(_ABSTENTION.match(normalize_answer(text)))


def extract_final_number(text: str) -> Fraction | None:
    """The first number after the last #### or \\boxed, as in GSM8K. If there is neither marker, the last number."""
    text = _LATEX_FRACTION.sub(r"\1/\2", text).replace("{,}", ",").replace("\N{MINUS SIGN}", "-")
    sections = _FINAL_ANSWER_MARKER.split(text)
    numbers = [match for match in _NUMBER.finditer(sections[-1]) if match["digits"]]
    if not numbers:
        return None
    has_marker = len(sections) > 1
    number = numbers[0] if has_marker else numbers[-1]
    numerator = Fraction((number["sign"] or "") + number["digits"].replace(",", ""))
    return numerator / int(number["denominator"] or 1)
