"""Annotator profiles and flags."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.panels import simulate_panel
from preflab import audit_labels
from tests.audit.helpers import audit_annotator, list_annotator_names, list_flagged_names


@pytest.fixture(scope="module")
def noisy_panel_result():
    """Annotators 24 to 26 have position bias, and 27 to 29 vote at random."""
    return audit_labels(simulate_panel(0, random_fraction=0.1, position_biased_fraction=0.1, item_count=1500))


@pytest.fixture(scope="module")
def two_vote_profile():
    """An annotator whose only two votes oppose the majority."""
    table = simulate_panel(0, random_fraction=0.2)
    first_rates = (table["winner"] == "a").groupby(table["item"]).mean()
    minority_winners = np.where(first_rates[:2] > 0.5, "b", "a")
    new_votes = table.drop_duplicates("item")[:2].assign(annotator="ann", winner=minority_winners)
    return audit_annotator(pd.concat([table, new_votes]), "ann")


@pytest.fixture(scope="module")
def small_profile():
    rows = [
        ("q1", "x", "y", "a", "a", 2),
        ("q1", "y", "z", "a", "b", 8),
        ("q1", "z", "x", "a", "a", 4),  # completes a cycle
        ("q1", "y", "x", "b", None, 4),  # a consistent repeat
        ("q2", "x", "y", "a", None, 4),
        ("q2", "y", "z", "a", None, 4),
        ("q2", "x", "z", "a", None, 4),  # completes a transitive triple
        ("q2", "x", "z", "tie", None, 4),  # an inconsistent repeat
        ("q3", "x", "y", "skip", None, 4),
    ]
    table = pd.DataFrame(rows, columns=["prompt", "response_a", "response_b", "winner", "gold", "seconds"])
    return audit_annotator(table.assign(annotator="ann"), "ann")


@pytest.fixture(scope="module", params=["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %H:%M:%S", "epoch"])
def declining_profile(request):
    """An annotator who votes every 30 seconds, and at random in the second half. The parameter is the time format."""
    table = simulate_panel(0, annotator_count=5, votes_per_item=5)
    is_random = (table["annotator"] == "r000") & (table["item"] >= 150)
    table["winner"] = table["winner"].mask(is_random, np.random.default_rng(0).choice(["a", "b"], len(table)))
    times = pd.Timestamp("2024-01-31 23:00") + pd.to_timedelta(table["item"] * 30, "s")
    if request.param == "epoch":
        table["time"] = (times - pd.Timestamp(0)).dt.total_seconds()
    else:
        table["time"] = times.dt.strftime(request.param)
    return audit_annotator(table, "r000")


def test_position_biased_annotators_are_flagged(noisy_panel_result):
    assert list_flagged_names(noisy_panel_result, "favours a side") == list_annotator_names(range(24, 27))


def test_random_annotators_are_flagged_as_careless(noisy_panel_result):
    assert set(list_flagged_names(noisy_panel_result, "careless")) >= set(list_annotator_names(range(27, 30)))


def test_accurate_annotators_are_not_flagged_as_careless(noisy_panel_result):
    assert set(list_flagged_names(noisy_panel_result, "careless")).isdisjoint(list_annotator_names(range(24)))


def test_dropping_careless_annotators_beats_a_random_drop(noisy_panel_result):
    effect = noisy_panel_result.dropping
    assert effect.after.low > effect.after_a_random_drop.high


def test_ambiguous_items_cause_no_flags():
    result = audit_labels(simulate_panel(0, has_ambiguous_items=True))
    assert not any(profile.flags for profile in result.raters)


def test_reliability_is_shrunk_for_an_annotator_with_few_votes(two_vote_profile):
    assert two_vote_profile.agreement.value < 0.3 < 0.55 < two_vote_profile.reliability.value


def test_annotator_with_few_votes_is_not_flagged(two_vote_profile):
    assert two_vote_profile.flags == []


@pytest.mark.parametrize(
    ("field_name", "expected"),
    [
        ("gold", 2 / 3),
        ("repeats", 1 / 2),
        ("cycles", 1 / 2),
        ("first_side", 6 / 7),
        ("ties", 1 / 8),
        ("skips", 1 / 9),
        ("seconds", 4),
    ],
)
def test_profile_statistic_matches_a_direct_count(small_profile, field_name, expected):
    assert getattr(small_profile, field_name).value == pytest.approx(expected)


def test_seconds_per_vote_is_derived_from_timestamps(declining_profile):
    assert declining_profile.seconds.value == pytest.approx(30)


def test_declining_agreement_is_flagged(declining_profile):
    assert "declines" in declining_profile.flags


def test_drift_interval_covers_the_true_value(declining_profile):
    assert -1 < declining_profile.drift.low < 0.5 - 0.82 < declining_profile.drift.high


def test_drift_is_unavailable_for_ambiguous_dates():
    table = simulate_panel(0, annotator_count=5, votes_per_item=5)
    table["time"] = np.where(table["item"] < 150, "01/02/2024", "02/01/2024")
    assert "either day or month" in audit_annotator(table, "r000").drift.reason
