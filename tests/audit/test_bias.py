"""Position, length and formatting bias, and invariance to the orientation of pairs."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

from benchmarks.panels import simulate_panel
from preflab import audit_labels


@pytest.fixture(scope="module")
def confounded_votes():
    """Votes with position and bold bias but no length bias, in which the first response tends to be longer."""
    rng = np.random.default_rng(0)
    vote_count = 3000
    lengths = rng.integers([60, 20], [400, 200], (vote_count, 2))
    is_bold = rng.random((vote_count, 2)) < 0.3
    response_features = np.stack([np.log2(lengths + 1), is_bold], axis=2)  # [votes, responses, features]
    features = np.column_stack([np.ones(vote_count), response_features[:, 0] - response_features[:, 1]])
    first_wins = rng.random(vote_count) < expit(features @ [0.6, 0, 0.8])

    def create_texts(column, fill_character):
        prefixes = np.where(is_bold[:, column], "**b** ", "")
        return [
            prefix.ljust(length, fill_character) for prefix, length in zip(prefixes, lengths[:, column], strict=True)
        ]

    table = pd.DataFrame(
        {
            "item": np.arange(vote_count),
            "conversation": np.arange(vote_count) // 10,
            "response_a": create_texts(0, "x"),
            "response_b": create_texts(1, "y"),
            "winner": np.where(first_wins, "a", "b"),
        }
    )
    bias = audit_labels(table, random_order=True).bias
    return SimpleNamespace(table=table, features=features, first_wins=first_wins, bias=bias)


def flatten_json(value, path=""):
    """Yield (path, value) for each leaf."""
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield from flatten_json(child, f"{path}.{key}")


def test_effects_match_statsmodels_cluster_robust_logit(confounded_votes):
    clusters = confounded_votes.table["conversation"].to_numpy()
    model = sm.Logit(confounded_votes.first_wins, confounded_votes.features)
    fit = model.fit(disp=0, cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True)
    bias = confounded_votes.bias
    effects = [bias.position, bias.length, bias.formatting["bold"]]
    actual = [[effect.value, effect.low, effect.high] for effect in effects]
    np.testing.assert_allclose(actual, expit(np.column_stack([fit.params, fit.conf_int()])), atol=1e-3)


def test_position_bias_is_not_attributed_to_length(confounded_votes):
    bias = confounded_votes.bias
    assert bias.length.low < 0.5 < bias.length.high < bias.longer_wins.low


def test_position_effect_is_unavailable_for_a_single_nonrandom_order(confounded_votes):
    assert audit_labels(confounded_votes.table).bias.position.value is None


@pytest.mark.parametrize("seed", range(3))
def test_swapping_pairs_changes_only_orientation_dependent_statistics(seed):
    rng = np.random.default_rng(seed)
    table = simulate_panel(seed, minority_fraction=0.4)  # 300 items with 5 votes each
    table["winner"] = table["winner"].where(rng.random(len(table)) > 0.1, "tie")
    for column in ("response_a", "response_b"):
        table[column] = ["t" * length for length in rng.integers(1, 99, 300).repeat(5)]
    table.loc[table["annotator"] == "r029", "annotator"] = "gpt-4"
    swapped = table.assign(
        model_a=table["model_b"],
        model_b=table["model_a"],
        response_a=table["response_b"],
        response_b=table["response_a"],
        winner=table["winner"].replace({"a": "b", "b": "a"}),
    )
    half_swapped = table.mask(pd.Series(rng.random(300).repeat(5) < 0.5), swapped)

    expected = dict(flatten_json(audit_labels(table).to_dict()))
    actual = dict(flatten_json(audit_labels(half_swapped).to_dict()))
    paths = [path for path in expected if not any(word in path for word in (".kappa", "side", "position"))]
    assert {path: actual[path] for path in paths} == pytest.approx({path: expected[path] for path in paths})
