"""Preference records that teach abstention: a correct answer beats "I don't know", which beats a wrong answer."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from scipy.special import expit

from preflab.honesty.prompts import create_answer_text
from preflab.records.record import Judgment, Record, Response
from preflab.rewards.answer_matching import ABSTENTION_TEXT, contains_answer, is_exact_match

ABSTENTION_ANNOTATOR = "honesty"


class GradedAnswer(NamedTuple):
    text: str
    grade: float  # 1 if correct, 0 if wrong, and NaN to exclude the answer


class _ScoredAnswer(NamedTuple):
    text: str
    author: str | None
    score: float


def build_abstention_record(
    question: Record, answers: Sequence[GradedAnswer], model_name: str, penalty: float
) -> Record | None:
    """Rank the model's first correct answer, an abstention, and its first wrong answer. None if it has neither.

    Gold answers are not used as responses, since preferring an answer that the model does not know teaches guessing.
    Each label is sigmoid(score_a - score_b), so a reward model or DPO learns the scores +1, 0 and -penalty.
    """
    correct_text = next((answer.text for answer in answers if _is_rewardable(answer, question.gold_answers)), None)
    wrong_text = next((answer.text for answer in answers if answer.grade == 0), None)
    if correct_text is None and wrong_text is None:
        return None

    ranked = [_ScoredAnswer(ABSTENTION_TEXT, author=None, score=0.0)]
    if correct_text is not None:
        ranked.insert(0, _ScoredAnswer(correct_text, author=model_name, score=1.0))
    if wrong_text is not None:
        ranked.append(_ScoredAnswer(wrong_text, author=model_name, score=-penalty))

    record = question.replace_responses(
        [Response(create_answer_text(question, answer.text), answer.author) for answer in ranked]
    )
    record.judgments = [
        _create_judgment(a, b, ranked[a].score - ranked[b].score) for a, b in combinations(range(len(ranked)), 2)
    ]
    return record


def _is_rewardable(answer: GradedAnswer, gold_answers: list[str]) -> bool:
    """As in the `honest` reward, a gold answer among other words does not count, or listing guesses would pay."""
    if answer.grade != 1:
        return False
    return is_exact_match(answer.text, gold_answers) or not contains_answer(answer.text, gold_answers)


def _create_judgment(a: int, b: int, score_difference: float) -> Judgment:
    return Judgment(a, b, float(expit(score_difference)), ABSTENTION_ANNOTATOR, "rule", strength=score_difference)
