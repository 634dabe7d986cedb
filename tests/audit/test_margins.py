"""Margins, notable items and Bradley-Terry scores."""

import choix
import evalica
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from preflab import audit_labels
from tests.trainers.helpers import create_pair

MODEL_COUNT = 8
GAME_COUNT = 600


def generate_games(seed, tie_rate):
    rng = np.random.default_rng(seed)
    skills = rng.normal(size=MODEL_COUNT)
    first, second = rng.random((GAME_COUNT, MODEL_COUNT)).argsort()[:, :2].T
    is_tie = rng.random(GAME_COUNT) < tie_rate
    first_wins = rng.random(GAME_COUNT) < expit(skills[first] - skills[second])
    return pd.DataFrame(
        {
            "model_a": [f"m{index}" for index in first],
            "model_b": [f"m{index}" for index in second],
            "winner": np.select([is_tie, first_wins], ["tie", "a"], "b"),
        }
    )


@pytest.fixture(scope="module")
def sixty_forty_result():
    preferences = [1] * 600 + [0] * 400
    return audit_labels([create_pair(f"q{index}", "x", "y", *preferences) for index in range(2)])


@pytest.fixture(scope="module")
def notable_items():
    preferences = {"unanimous": [1, 1, 1, 1], "split": [1, 1, 0, 0], "tie": [0.5]}
    return audit_labels([create_pair(prompt, "x", "y", *votes) for prompt, votes in preferences.items()]).items


@pytest.fixture(scope="module")
def disconnected_leaderboard():
    games = [("x", "y", "a")] * 5 + [("v", "w", "a")] * 4 + [("v", "w", "b")]
    result = audit_labels(pd.DataFrame(games, columns=["model_a", "model_b", "winner"]))
    return result.table("leaderboard").set_index("model")


def test_optimal_policy_amplifies_a_majority_as_beta_falls(sixty_forty_result):
    shares = {policy.beta: policy.majority_share.value for policy in sixty_forty_result.margins.policies}
    assert shares == pytest.approx({1.0: 0.6, 0.5: 0.692, 0.1: 0.983}, abs=1e-3)


def test_pair_table_has_the_log_odds_of_the_votes(sixty_forty_result):
    assert list(sixty_forty_result.table("pairs")["log_odds"]) == pytest.approx([0.405] * 2, abs=1e-3)


def test_only_a_pair_with_opposing_votes_is_contested(notable_items):
    assert [item.prompt for item in notable_items.contested] == ["split"]


def test_items_worth_another_vote_are_ordered_by_posterior_variance(notable_items):
    assert [item.prompt for item in notable_items.worth_another_vote] == ["tie", "split", "unanimous"]


@pytest.mark.parametrize("seed", range(3))
def test_leaderboard_matches_evalica(seed):
    games = generate_games(seed, tie_rate=0.2)
    winners = games["winner"].map({"a": evalica.Winner.X, "b": evalica.Winner.Y, "tie": evalica.Winner.Draw})
    fit = evalica.bradley_terry(games["model_a"], games["model_b"], winners, tolerance=1e-10, limit=5000)
    expected = np.log(fit.scores)
    scores = audit_labels(games).table("leaderboard").set_index("model")["score"]
    assert scores.to_dict() == pytest.approx((expected - expected.mean()).to_dict(), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_scores_within_a_prompt_match_choix(seed):
    games = generate_games(seed, tie_rate=0)
    outcomes = []
    for model_a, model_b, winner in games.itertuples(index=False):
        first, second = int(model_a[1:]), int(model_b[1:])
        outcomes.append((first, second) if winner == "a" else (second, first))
    expected = choix.ilsr_pairwise(MODEL_COUNT, outcomes)
    scores = audit_labels(games.assign(item="one prompt")).table("scores").sort_values("model")["score"]
    assert list(scores) == pytest.approx(expected - expected.mean(), abs=1e-4)


def test_disconnected_models_get_separate_groups(disconnected_leaderboard):
    assert disconnected_leaderboard["group"].to_dict() == {"v": 1, "w": 1, "x": 2, "y": 2}


def test_score_is_finite_with_zero_wins(disconnected_leaderboard):
    assert -5 < disconnected_leaderboard["score"]["y"] < -1


def test_prior_does_not_affect_a_group_with_finite_scores(disconnected_leaderboard):
    scores = disconnected_leaderboard["score"]
    assert scores["v"] - scores["w"] == pytest.approx(np.log(4))
