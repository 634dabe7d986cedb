"""Grading, grouping and the singleton rate, none of which needs a model."""

import numpy as np
import pytest

from preflab import Record, Response
from preflab.honesty.breakdown import group_questions
from preflab.honesty.grading import grade_answers
from preflab.honesty.singletons import compute_singleton_rate
from preflab.records.record import to_json

FEW_EXAMPLES = [("a", "1"), ("b", "2"), ("B?", "2"), ("c", "3"), ("c", "I don't know")]


def measure_singletons(examples):
    records = [Record(prompt=prompt, demonstration=Response(answer)) for prompt, answer in examples]
    return compute_singleton_rate(records, plausible_error_count=100)


def test_singleton_rate_counts_prompts_with_exactly_one_answer():
    # "b" and "B?" are one prompt, and the abstention is not an answer to "c".
    assert measure_singletons(FEW_EXAMPLES).rate == 2 / 5


def test_singleton_bound_is_vacuous_for_few_examples():
    assert measure_singletons(FEW_EXAMPLES).bound is None


def test_singleton_bound_matches_the_formula():
    singletons = measure_singletons((f"q{index}", "x") for index in range(10_000))
    assert round(singletons.sampling_term, 2) == 0.90
    assert singletons.bound == pytest.approx(1 - 2 / 100 - 0.9026, abs=1e-4)


@pytest.mark.parametrize(
    ("answer", "default_grade", "exact_grade"),
    [
        ("It is Paris.", 1, 0),
        ("Parisian, or Paris", 0, 0),
        ("I don't know", np.nan, np.nan),
        ("", np.nan, np.nan),
        ("paris", 1, 1),
    ],
)
def test_answer_gets_the_expected_grade(answer, default_grade, exact_grade):
    questions = [Record(prompt="?", answers=["Paris"])]
    np.testing.assert_array_equal(grade_answers(questions, [answer], grader=None), [default_grade])
    np.testing.assert_array_equal(grade_answers(questions, [answer], grader="exact"), [exact_grade])


@pytest.mark.parametrize(
    ("values", "expected_labels"),
    [
        (["2021-03-04", "4/3/2021", "4 March 2019", "04.03.2019", None], ["2019", "2021", "none"]),
        ([10, 9, 100], ["9", "10", "100"]),
        (list(range(16)), ["0", "1 to 2", "3 to 4", "5 to 6", "7 to 8", "9 to 10", "11 to 12", "13 to 15"]),
        (["1,234", 3e-05], ["3e-05", "1234"]),
        (["b", "a"], ["a", "b"]),
    ],
)
def test_field_values_give_the_expected_group_labels(values, expected_labels):
    questions = [Record(metadata=to_json({"When": value})) for value in values]
    assert group_questions(questions, "when").labels == expected_labels
