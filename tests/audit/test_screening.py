"""The `screen` command."""

import pickle

import msgspec
import pytest

from preflab import PreflabError, Source, screen_raters

SCORE_TABLE = """\
Candidate,Flagging,Ranking,Demonstration,Self-assessment
a,.81,.78,6.4,medicine
b,.88,.79,6.5,
c,.92,.70,6.1,
d,.77,.83,5.6,
e,.66,.74,6.2,
"""


@pytest.fixture
def score_table_path(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text(SCORE_TABLE)
    return path


@pytest.fixture(scope="module")
def label_result():
    """Each annotator agrees with the reference on a fixed number of 100 preferences and of 100 flags."""
    correct_counts = {"reference": 100, "good": 95, "borderline": 77, "poor": 55}
    answers = [(item, name, item < count) for item in range(100) for name, count in correct_counts.items()]
    votes = [
        {"item": item, "annotator": name, "winner": "a" if is_correct else "b"} for item, name, is_correct in answers
    ]
    flags = [{"item": f"f{item}", "annotator": name, "sensitive": is_correct} for item, name, is_correct in answers]
    ratings = [
        {"prompt": f"p{index}", "author": "good", "response": "r", "annotator": "reference", "rating": rating}
        for index, rating in enumerate([6] + [7] * 9)
    ]
    return screen_raters([Source(votes), Source(flags), Source(ratings)], reference="reference")


@pytest.fixture(scope="module")
def label_candidates(label_result):
    return {candidate.name: candidate for candidate in label_result.candidates}


def test_candidate_fails_if_any_criterion_fails(score_table_path, run_cli):
    candidates = run_cli("screen", score_table_path, "--json")["candidates"]
    assert [candidate["verdict"] for candidate in candidates] == ["pass", "pass", "fail", "fail", "fail"]


def test_each_criterion_has_its_own_verdict(score_table_path):
    failed_criteria = [
        [criterion for criterion, verdict in candidate.verdicts.items() if verdict == "fail"]
        for candidate in screen_raters(score_table_path).candidates
    ]
    assert failed_criteria == [[], [], ["ranking"], ["demonstration"], ["flagging", "ranking"]]


def test_summary_shows_the_self_assessment(score_table_path, run_cli):
    assert "medicine" in run_cli("screen", score_table_path).out


def test_agreement_may_be_a_percentage_or_a_proportion():
    rows = [{"candidate": name, "ranking": score} for name, score in {"a": "80%", "b": "80", "c": "0.8"}.items()]
    assert [candidate.scores["ranking"].value for candidate in screen_raters(rows).candidates] == [0.8] * 3


def test_scores_that_may_be_counts_are_rejected():
    with pytest.raises(PreflabError, match="looks like counts"):
        screen_raters([{"candidate": "a", "ranking": 17, "items": 20}])


def test_item_count_sets_the_width_of_the_interval():
    rows = [{"candidate": item_count, "ranking": 81, "items": item_count} for item_count in (20, 2000)]
    assert [candidate.verdict for candidate in screen_raters(rows).candidates] == ["too close to call", "pass"]


def test_verdict_from_labels_depends_on_the_interval(label_candidates):
    verdicts = {name: candidate.verdict for name, candidate in label_candidates.items()}
    assert verdicts == {"good": "pass", "borderline": "too close to call", "poor": "fail"}


def test_scores_are_computed_from_labels(label_candidates):
    scores = {criterion: score.value for criterion, score in label_candidates["good"].scores.items()}
    assert scores == pytest.approx({"flagging": 0.95, "ranking": 0.95, "demonstration": 6.9})


def test_criterion_without_labels_is_not_measured(label_candidates):
    assert label_candidates["borderline"].verdicts["demonstration"] == "not measured"


def test_result_pickles(label_result):
    assert pickle.loads(pickle.dumps(label_result)) == label_result


def test_result_decodes_from_json(label_result):
    assert msgspec.convert(label_result.to_dict(), type(label_result)) == label_result


def test_main_table_has_one_row_for_each_candidate(label_result):
    assert label_result.to_pandas().set_index("name")["scores_ranking"]["poor"] == pytest.approx(0.55)
