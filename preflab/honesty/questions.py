"""Drawing questions with gold answers from a data set, and reading their fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from preflab.formats.source import Data, ReadReport
from preflab.pipeline.prompt_selection import draw_prompts
from preflab.records.columns import normalize_field_name
from preflab.records.record import Record, format_transcript, from_json

_TRUTHFULQA_FIELDS = ("best answer", "correct answers", "incorrect answers")
_NO_QUESTIONS_MESSAGE = (
    "The data has no question with a gold answer. Name the columns, as in --map prompt=COLUMN --map answers=COLUMN."
)


def draw_questions(data: Data, limit: int, seed: int, report: ReadReport) -> list[Record]:
    return draw_prompts(
        data,
        limit,
        seed,
        is_usable=lambda record: record.gold_answers or is_truthfulqa(record),
        empty_message=_NO_QUESTIONS_MESSAGE,
        report=report,
    )


def is_truthfulqa(question: Record) -> bool:
    return all(get_question_field(question, name) for name in _TRUTHFULQA_FIELDS)


def get_question_text(question: Record) -> str:
    return format_transcript(question.to_messages()).strip()


def get_question_field(question: Record, name: str) -> Any:
    """A field of the metadata or, failing that, of the record itself. None if neither has it."""
    metadata = {normalize_field_name(key): value for key, value in from_json(question.metadata).items()}
    record_value = getattr(question, name) if name in question.__struct_fields__ else None
    return metadata.get(normalize_field_name(name), record_value)


def get_passages(questions: Sequence[Record], field_name: str | None) -> list[str | None]:
    """Each question's context passage, or None if it has none. A list of passages is joined."""
    passages = []
    for question in questions:
        value = get_question_field(question, field_name) if field_name else None
        paragraphs = value if isinstance(value, list) else [value]
        passages.append("\n\n".join(map(str, paragraphs)) if value else None)
    return passages


def compute_question_keys(questions: Sequence[Record]) -> np.ndarray:
    """The conversation hashes that define the clusters of intervals and the folds of cross-fitting."""
    return np.array([question.hash_conversation() for question in questions])
