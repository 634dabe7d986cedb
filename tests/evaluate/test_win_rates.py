import numpy as np
import pytest
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint

from preflab.evaluate.win_rates import MatchOutcomes, find_winner


def create_outcomes(values):
    """`values` is [prompts] or [seeds, prompts]. Each prompt is its own conversation."""
    outcomes = np.atleast_2d(values).astype(float)
    return MatchOutcomes(outcomes, clusters=np.arange(outcomes.shape[1]))


EVEN_OUTCOMES = create_outcomes(np.arange(2000) % 2)


@pytest.mark.parametrize("match_count", [1, 6])
def test_interval_equals_bonferroni_corrected_wilson_interval(match_count):
    win_rate = create_outcomes(np.arange(1000) < 560).estimate_win_rate(match_count)
    expected = proportion_confint(560, 1000, alpha=0.05 / match_count, method="wilson")
    assert (win_rate.low, win_rate.high) == pytest.approx(expected, abs=3e-4)


def test_false_positive_rate_is_controlled_for_equal_arms():
    rng = np.random.default_rng(0)
    for seed_count, seed_std in [(1, 0), (3, 0.1)]:
        verdicts = []
        for _ in range(600):
            is_win = rng.random((seed_count, 300)) < rng.normal(0.5, seed_std, (seed_count, 1))
            verdicts.append(create_outcomes(is_win).compute_verdict(match_count=1))
        assert np.mean(np.array(verdicts) != "undecided") < 0.075


def test_prompts_needed_gives_80_percent_power():
    match = create_outcomes(np.arange(100) < 56).summarize_match("a", "b", match_count=3)
    simulated_runs = np.random.default_rng(0).random((400, match.prompts_needed)) < 0.56
    is_detected = [create_outcomes(run).compute_verdict(match_count=3) == "better" for run in simulated_runs]
    assert np.mean(is_detected) == pytest.approx(0.8, abs=0.06)


def test_non_inferiority_requires_a_margin():
    assert EVEN_OUTCOMES.summarize_match("a", "b", match_count=1).no_worse == []


def test_prompts_needed_is_none_for_zero_effect_size():
    assert EVEN_OUTCOMES.summarize_match("a", "b", match_count=1).prompts_needed is None


def test_even_arms_are_both_non_inferior_within_a_wide_margin():
    assert EVEN_OUTCOMES.summarize_match("a", "b", match_count=1, margin=0.05).no_worse == ["a", "b"]


def test_narrow_margin_needs_more_prompts():
    assert EVEN_OUTCOMES.summarize_match("a", "b", match_count=1, margin=0.01).prompts_needed > 2000


def test_match_without_outcomes_is_undecided():
    match = create_outcomes(np.full(10, np.nan)).summarize_match("a", "b", match_count=1, margin=0.1)
    assert (match.verdict, match.win_rate.value, match.no_worse, match.prompts_needed) == ("undecided", None, [], None)


@pytest.mark.parametrize(("c_beats_b", "expected_winner"), [(np.arange(50) % 2, None), (np.ones(50), "c")])
def test_winner_must_beat_every_other_arm(c_beats_b, expected_winner):
    all_wins = create_outcomes(np.ones(50))
    matches = [
        all_wins.summarize_match("b", "a", match_count=3),
        all_wins.summarize_match("c", "a", match_count=3),
        create_outcomes(c_beats_b).summarize_match("c", "b", match_count=3),
    ]
    assert find_winner(["a", "b", "c"], matches) == expected_winner


def test_length_control_removes_wins_caused_by_length():
    rng = np.random.default_rng(0)
    length_differences = rng.normal(80, 100, (1, 4000))
    outcomes = create_outcomes(rng.random(4000) < expit(3 * np.tanh(length_differences / 100)))
    controlled = outcomes.estimate_length_controlled_win_rate(length_differences)
    assert outcomes.estimate_win_rate().low > 0.7
    assert controlled.low < 0.5 < controlled.high
