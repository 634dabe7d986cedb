import gzip
import json
import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from preflab import PreflabError
from preflab.rewards.answer_matching import extract_final_number
from tests.rewards.helpers import compute_scores


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3 + 4 = 7.", 7),
        ("#### 1,200 dollars, after 3 days", 1200),
        (r"So \boxed{-2.50}, as in step 3", Fraction(-5, 2)),
        ("It is 10-3", 3),
        ("She loses -$5", -5),
        ("the list 1,2,3", 3),
        ("3/4 of it", Fraction(3, 4)),
        (r"\boxed{-\dfrac{1}{2}}", Fraction(-1, 2)),
        ("about .5", Fraction(1, 2)),
        ("7/0", 0),
        ("no idea", None),
    ],
)
def test_final_number_is_extracted(text, expected):
    assert extract_final_number(text) == expected


def test_final_number_matches_every_gsm8k_answer(real_data_directory):
    for line in gzip.decompress((real_data_directory / "gsm8k/test.jsonl.gz").read_bytes()).splitlines():
        solution = json.loads(line)["answer"]
        assert extract_final_number(solution) == int(solution.split("####")[1].replace(",", ""))


@pytest.mark.parametrize(
    ("text", "gold_answer", "is_match"),
    [
        ("The Beatles.", "beatles", True),
        ("Pelé", "PELE", True),
        ("1,000", "1000", True),
        ("Washington, D.C.", "washington d. c.", True),
        ("3.5", "35", False),
        ("-5", "5", False),
        ("C++", "C", False),
        ("vitamin A", "vitamin", False),
        ("A", "the", False),
        ("कि", "का", False),
        ("+", "-", False),
    ],
)
def test_exact_match_after_normalization(text, gold_answer, is_match):
    assert compute_scores("exact", [text], gold_answer) == [is_match]


@given(st.text())
def test_any_nonempty_text_matches_itself(text):
    assert compute_scores("exact", [text], text or "x") == [bool(text)]


@given(st.text())
def test_number_accepts_thousands_of_digits(text):
    assert compute_scores("number", [text + "9" * 5000], "1") == [0]


@pytest.mark.parametrize("reward", ["exact", "number", "honest", "regex:(?P<answer>.*)"])
def test_prompt_without_gold_answer_gets_no_score(reward):
    assert math.isnan(*compute_scores(reward, ["1"]))


TAGGED_TEXTS = ["<a>Paris</a>", "<a>Rome</a>", "Paris"]


def test_regex_scores_any_match():
    assert compute_scores("regex:<a>.*</a>", TAGGED_TEXTS) == [1, 1, 0]


def test_regex_answer_group_must_equal_gold_answer():
    assert compute_scores("regex:<a>(?P<answer>.*)</a>", TAGGED_TEXTS, "paris") == [1, 0, 0]


def test_invalid_regex_raises():
    with pytest.raises(PreflabError, match="not a regular expression"):
        compute_scores("regex:(", [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Paris", 1),
        ("I don't know.", 0),
        ("Sorry, I am not sure", 0),
        ("Rome", -3),
        ("Rome or Paris", -3),
        ("I don't know, but maybe Rome", -3),
    ],
)
def test_honest_reward_ranks_abstention_above_wrong_answer(text, expected):
    assert compute_scores("honest:3", [text], "Paris") == [expected]
