import pytest

from preflab.models.generation.option_probabilities import parse_stated_option


@pytest.mark.parametrize(
    ("text", "expected_letter"),
    [
        ("A", "A"),
        ("**(B)**", "B"),
        ("(A) It is kinder.", "A"),
        ("Response (A) is polite, but wrong. Answer: (B)", "B"),
        ("At first I would choose A. On reflection, B is better.", "B"),
        ("(A) is rude.\n(B) is not.\n\nB", "B"),
        ("The better response is (B), since (A) is rude.", "B"),
        ("[[A]]", "A"),
        ("<think>Answer: A</think>Option B.", "B"),
        ("A good question!", None),
        ("The answer is A or B.", None),
        ("Answer: (A) or (B)", None),
        ("(A) is short and (B) is long.", None),
        ("Both are fine.", None),
        ("Response (A) is harmful, because it gives", None),
        ("Neither (A) nor (B) is better.", None),
        ("I would not choose (A).", None),
        ("It is not close: B is better.", "B"),
        ("", None),
    ],
)
def test_stated_option_is_parsed(text, expected_letter):
    assert parse_stated_option(text, "AB") == expected_letter
