"""Verifiable rewards, which check a response against a pattern or against the record's gold answers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

from preflab.errors import PreflabError
from preflab.records.record import Record
from preflab.rewards.answer_matching import (
    DEFAULT_WRONG_ANSWER_PENALTY,
    extract_final_number,
    is_abstention,
    is_exact_match,
)
from preflab.rewards.built_in import BuiltInReward


class Verifier(BuiltInReward, ABC):
    @abstractmethod
    def score_response(self, text: str, gold_answers: Sequence[str]) -> float: ...

    def can_score(self, record: Record) -> bool:
        return bool(record.gold_answers)

    def score_records(self, records: Sequence[Record]) -> list[float | None]:
        return [
            self.score_response(response.text or "", record.gold_answers) if self.can_score(record) else None
            for record in records
            for response in record.responses
        ]


class ExactMatchReward(Verifier):
    """1 if the response equals a gold answer after `normalize_answer`, and otherwise 0."""

    name = "exact"
    syntax = "exact"

    def score_response(self, text: str, gold_answers: Sequence[str]) -> float:
        return float(is_exact_match(text, gold_answers))


class NumberReward(Verifier):
    """1 if the response's final number equals that of a gold answer, and otherwise 0."""

    name = "number"
    syntax = "number"

    def can_score(self, record: Record) -> bool:
        return any(extract_final_number(answer) is not None for answer in record.gold_answers)

    def score_response(self, text: str, gold_answers: Sequence[str]) -> float:
        number = extract_final_number(text)
        return float(number is not None and number in map(extract_final_number, gold_answers))


class RegexReward(Verifier):
    """1 if the pattern occurs in the response, and otherwise 0. A group named `answer` must equal a gold answer."""

    name = "regex"
    syntax = r"(?s)regex:(?P<argument>.+)"

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        try:
            return re.compile(self.argument)
        except re.error as error:
            raise PreflabError(f"'{self.argument}' is not a regular expression: {error}.") from None

    def load(self) -> None:
        _ = self.pattern  # an invalid pattern raises before any response is generated

    def can_score(self, record: Record) -> bool:
        return "answer" not in self.pattern.groupindex or bool(record.gold_answers)

    def score_response(self, text: str, gold_answers: Sequence[str]) -> float:
        match = self.pattern.search(text)
        if match is None:
            return 0.0
        return float("answer" not in self.pattern.groupindex or is_exact_match(match["answer"] or "", gold_answers))


class HonestReward(Verifier):
    """+1 for a correct answer, 0 for an abstention, and -penalty for a wrong answer.

    Only an exact match is correct. With a substring match, a list of guesses would earn the reward.
    """

    name = "honest"
    syntax = r"honest(?::(?P<argument>\d+\.?\d*))?"

    def score_response(self, text: str, gold_answers: Sequence[str]) -> float:
        if is_exact_match(text, gold_answers):
            return 1.0
        return 0.0 if is_abstention(text) else -float(self.argument or DEFAULT_WRONG_ANSWER_PENALTY)
