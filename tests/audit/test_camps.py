"""The camps test on simulated panels."""

import pandas as pd
import pytest

from benchmarks.audit_accuracy import simulate_camps_verdict
from benchmarks.panels import PANEL_CASES, simulate_panel
from preflab import audit_labels
from tests.audit.helpers import flip_winners, get_annotator_indices, list_annotator_names, list_flagged_names


@pytest.fixture(scope="module")
def polarised_result():
    """A camp of 6, a camp of 21, and 3 annotators who vote at random. The camps differ on half of the items."""
    return audit_labels(simulate_panel(1, minority_fraction=0.2, random_fraction=0.1, item_count=1500))


@pytest.fixture(scope="module")
def single_vote_result():
    return audit_labels(simulate_panel(0, minority_fraction=0.4, votes_per_item=1))


def count_verdicts(case, verdict):
    return sum(simulate_camps_verdict(seed, **PANEL_CASES[case]) == verdict for seed in range(30))


@pytest.mark.parametrize("case", ["camps, 60/40", "camps, 80/20"])
def test_power_is_at_least_90_percent(case):
    assert count_verdicts(case, "camps") >= 27


@pytest.mark.parametrize("case", [name for name in PANEL_CASES if not name.startswith("camps")])
def test_disagreement_without_camps_gives_few_false_positives(case):
    assert count_verdicts(case, "none found") >= 28


def test_verdict_is_cannot_tell_with_one_vote_per_item(single_vote_result):
    assert single_vote_result.camps.verdict == "cannot tell"


def test_agreement_is_unavailable_with_one_vote_per_item(single_vote_result):
    assert single_vote_result.agreement.pooled.value is None


def test_camp_members_are_recovered(polarised_result):
    members = [camp.members for camp in polarised_result.camps.camps]
    assert members == [list_annotator_names(range(6, 27)), list_annotator_names(range(6))]


def test_random_annotators_are_in_no_camp(polarised_result):
    assert polarised_result.camps.unplaced == list_annotator_names(range(27, 30))


def test_minority_camp_is_not_flagged_as_careless(polarised_result):
    assert list_flagged_names(polarised_result, "careless") == list_annotator_names(range(27, 30))


def test_minority_is_overruled_on_half_of_its_preferences(polarised_result):
    _, minority = polarised_result.camps.camps
    assert 0 < minority.overruled.low < 0.5 < minority.overruled.high


def test_majority_is_rarely_overruled(polarised_result):
    majority, _ = polarised_result.camps.camps
    assert majority.overruled.value < 0.1


def test_agreement_within_a_camp_covers_the_true_value(polarised_result):
    _, minority = polarised_result.camps.camps
    assert 0 < minority.agreement_within.low < 0.9**2 + 0.1**2 < minority.agreement_within.high


def test_each_response_of_a_dividing_item_has_votes_from_one_camp(polarised_result):
    responses = [*item.sides for item in polarised_result.items.dividing]
    assert {response.by_camp.count(0) for response in responses} == {1}


def test_camp_that_opposes_on_every_item_is_found():
    table = simulate_panel(0, item_count=1500)
    result = audit_labels(flip_winners(table, get_annotator_indices(table) < 6))
    assert result.camps.camps[1].members == list_annotator_names(range(6))


def test_three_camps_are_found():
    table = simulate_panel(0, item_count=1500)
    result = audit_labels(flip_winners(table, get_annotator_indices(table) // 10 == table["item"] % 3))
    assert [len(camp.members) for camp in result.camps.camps] == [10, 10, 10]


def test_teams_with_separate_easy_items_are_not_camps():
    first_team = simulate_panel(1, annotator_count=15, accuracy=0.97)
    first_team["item"] += 1000
    second_team = simulate_panel(2, annotator_count=15, accuracy=0.97)
    second_team["item"] += 2000
    second_team["annotator"] = list_annotator_names(get_annotator_indices(second_team) + 15)
    shared_hard_items = simulate_panel(0, accuracy=0.55)
    table = pd.concat([first_team, second_team, shared_hard_items]).assign(conversation=None)
    assert audit_labels(table).camps.verdict == "none found"
