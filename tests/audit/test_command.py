"""The `audit` command's options, exit status and CSV files."""

import math

import pandas as pd
import pytest

from benchmarks.panels import simulate_panel
from preflab import PreflabError, audit_labels


@pytest.fixture
def opposed_votes_path(tmp_path):
    """Two people who always disagree and one judge, in a file with nonstandard column names."""
    winners = {"ann": "a", "bo": "b", "judge_gpt4": "a"}
    rows = [(item, name, winner) for item in range(30) for name, winner in winners.items()]
    path = tmp_path / "votes.csv"
    pd.DataFrame(rows, columns=["pair_id", "rater", "winner"]).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def table_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    row = {"prompt": "=1+1", "response_a": "@x", "response_b": "y", "winner": "b", "annotator": "-ann"}
    audit_labels([row], tables=directory)
    return directory


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--min-agreement=0.7", 0, "The report is"),
        ("--min-agreement=0.9", 1, "does not reach"),
        ("--by=task", 2, "No vote has the field 'task'"),
        ("--where=annotator=nobody", 2, "leaves no votes"),
        ("--judges=r0001", 2, "Did you mean 'r001'"),
        ("--without=r001", 2, "--clean"),
    ],
)
def test_exit_status_comes_with_its_reason(tmp_path, run_cli, option, status, message):
    simulate_panel(0).to_csv(tmp_path / "votes.csv", index=False)
    output = run_cli("audit", tmp_path / "votes.csv", "-o", tmp_path / "report.html", option, exit_code=status)
    assert message in output.out + output.err


@pytest.mark.parametrize(
    ("filename", "column", "expected"),
    [("pairs.csv", "prompt", "'=1+1"), ("pairs.csv", "text_a", "'@x"), ("raters.csv", "name", "'-ann")],
)
def test_csv_escapes_text_that_could_be_a_formula(table_directory, filename, column, expected):
    assert pd.read_csv(table_directory / filename)[column][0] == expected


def test_csv_does_not_escape_negative_numbers(table_directory):
    assert pd.read_csv(table_directory / "pairs.csv")["log_odds"][0] == pytest.approx(-math.log(3))


def test_by_accepts_the_files_column_name(opposed_votes_path, run_cli):
    assert list(run_cli("audit", opposed_votes_path, "--by", "rater", "--json")["by"]["rater"]["within"]) == [
        "ann",
        "bo",
    ]


def test_summary_reports_agreement_below_chance(opposed_votes_path, run_cli):
    assert "below chance" in run_cli("audit", opposed_votes_path).out


def test_vote_pairs_exclude_a_judge_identified_by_name(opposed_votes_path, run_cli):
    assert run_cli("audit", opposed_votes_path, "--json")["agreement"]["vote_pairs"] == 30


def test_one_invalid_gold_value_is_an_error():
    with pytest.raises(PreflabError, match="row 2, field 'gold'"):
        audit_labels([{"item": 1, "winner": "a", "gold": gold} for gold in ("a", "A?")])
