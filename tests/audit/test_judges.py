"""Separating model judges from people, and the judges' profiles."""

import pytest

from preflab import Judgment, Record, Response, Source, audit_labels

WINNERS = {"ann": "a", "Claude": "a", "bot": "b", "GPT-4o": "b"}
MIXED_ROWS = [{"item": item, "annotator": name, "winner": WINNERS[name]} for item in range(9) for name in WINNERS]


def audit_judge(judgments, **options):
    """Profile a judge that gives `judgments` on each of 40 records, where a person prefers each response equally."""
    records = [
        Record(
            prompt=f"q{index}",
            responses=[Response("x", author="big-2"), Response("y", author="other")],
            judgments=[Judgment(0, 1, p=float(index % 2), annotator="ann", ordered=True), *judgments],
        )
        for index in range(40)
    ]
    (judge,) = audit_labels(records, **options).judges
    return judge


def create_first_position_vote(first, second):
    return Judgment(first, second, p=1.0, annotator="judge", kind="model", ordered=True)


@pytest.fixture(scope="module")
def mixed_result():
    return audit_labels(MIXED_ROWS, judges="bot")


@pytest.fixture(scope="module")
def position_biased_judge():
    return audit_judge([create_first_position_vote(0, 1), create_first_position_vote(1, 0)])


def test_judges_are_identified_by_option_or_by_versioned_name(mixed_result):
    assert [judge.name for judge in mixed_result.judges] == ["GPT-4o", "bot"]


def test_agreement_excludes_model_votes(mixed_result):
    assert mixed_result.agreement.pooled.value == 1


def test_confusion_counts_pairs_of_votes(mixed_result):
    assert mixed_result.judges[0].confusion["chose"] == {"same": 0, "other": 18, "tie": 0}


def test_simulated_annotators_are_the_panel_without_people():
    assert audit_labels(Source(MIXED_ROWS, annotator_kind="simulated")).panel == "simulated raters"


def test_rating_alpha_excludes_model_ratings():
    rows = [
        {"item": item, "annotator": name, "rating": -item if name == "gpt-4" else item}
        for item in range(9)
        for name in ("x", "y", "gpt-4")
    ]
    assert audit_labels(rows).rating_alpha["rating"].value == 1


def test_order_consistency_is_zero_for_a_judge_that_always_picks_the_first(position_biased_judge):
    assert position_biased_judge.order_consistency.value == 0


def test_position_effect_is_large_for_a_judge_that_always_picks_the_first(position_biased_judge):
    assert position_biased_judge.bias.position.low > 0.85


def test_self_preference_is_the_win_rate_above_the_human_win_rate():
    judge = audit_judge([create_first_position_vote(0, 1)], judge_model={"judge": "big-2"})
    assert judge.self_preference.value == 0.5
