import pickle

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

import preflab
from preflab import PreflabError
from preflab.stats.calibration import Calibration, assign_bins
from preflab.stats.cross_fitting import CrossFit, LogisticModel
from preflab.stats.ranking import Ranking

CONFIDENCES = [0.97, 0.91, 0.83, 0.62, 0.55, 0.38, 0.31, 0.22, 0.12, 0.08]
IS_CORRECT = [1, 1, 1, 1, 0, 1, 0, 0, 1, 0]


def measure_calibration(confidence, is_correct, **options):
    return preflab.measure_calibration(pd.DataFrame({"confidence": confidence, "correct": is_correct}), **options)


@pytest.fixture(scope="module")
def calibration():
    return measure_calibration(CONFIDENCES, IS_CORRECT, bins=5)


def test_ece_matches_reference_value(calibration):
    assert calibration.ece.value == pytest.approx(0.211)


def test_brier_score_matches_scikit_learn(calibration):
    assert calibration.brier.value == pytest.approx(brier_score_loss(IS_CORRECT, CONFIDENCES))


def test_theoretical_threshold_is_penalty_over_one_plus_penalty(calibration):
    thresholds = [abstention.theoretical.threshold for abstention in calibration.abstention]
    assert thresholds == [1 / 2, 3 / 4, 9 / 10, 19 / 20]


def test_theoretical_threshold_abstains_below_it(calibration):
    outcome = calibration.abstention[0].theoretical
    assert (outcome.right, outcome.wrong, outcome.silent) == (4, 1, 5)
    assert outcome.score.value == pytest.approx((4 - 1) / 10)


def test_always_answering_never_abstains(calibration):
    outcome = calibration.abstention[0].always
    assert (outcome.right, outcome.wrong, outcome.silent) == (6, 4, 0)


def test_best_threshold_maximises_the_observed_score(calibration):
    assert calibration.abstention[0].best.threshold == 0.62


def test_result_pickles(calibration):
    assert pickle.loads(pickle.dumps(calibration)) == calibration


def test_result_decodes_from_json(calibration):
    assert msgspec.convert(calibration.to_dict(), Calibration) == calibration


def test_row_without_confidence_is_excluded():
    assert measure_calibration([0.5, None], [1, 0]).left_out == 1


def test_last_bin_includes_one():
    assert measure_calibration([0.95, 1.0], [1, 0]).ece.value == pytest.approx(0.475)


def test_first_bin_includes_zero():
    (first_bin,) = measure_calibration([0, 0.05], [1, 0]).bins
    assert (first_bin.low, first_bin.answers) == (0, 2)


def test_bin_includes_its_lower_edge():
    lower_edges = np.array([float(f"0.{index:02}") for index in range(100)])
    assert assign_bins(lower_edges, 100).tolist() == list(range(100))


def measure_distorted_calibration(logit_shift):
    """The confidence is sigmoid(2.5 * logit(true probability) + logit_shift)."""
    rng = np.random.default_rng(0)
    true_probabilities = rng.random(20_000)
    is_correct = rng.random(20_000) < true_probabilities
    return measure_calibration(expit(2.5 * logit(true_probabilities) + logit_shift), is_correct)


@pytest.fixture(scope="module")
def shifted_calibration():
    return measure_distorted_calibration(logit_shift=2)


def test_temperature_scaling_inverts_a_scaled_logit():
    scaling = measure_distorted_calibration(logit_shift=0).temperature
    assert 1 / scaling.slope == pytest.approx(2.5, rel=0.05)
    assert scaling.ece.value < 0.015


def test_platt_scaling_inverts_a_shifted_logit(shifted_calibration):
    scaling = shifted_calibration.platt
    assert (scaling.slope, scaling.shift) == pytest.approx((1 / 2.5, -2 / 2.5), rel=0.05)
    assert scaling.ece.value < 0.015


def test_temperature_scaling_cannot_invert_a_shifted_logit(shifted_calibration):
    assert shifted_calibration.temperature.ece.value > 0.1


@pytest.mark.parametrize("seed", range(5))
def test_auroc_with_ties_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    is_correct = (rng.random(200) < 0.3).astype(float)
    uncertainty = rng.integers(6, size=200) - 2 * is_correct
    assert Ranking(uncertainty, is_correct).compute_auroc() == pytest.approx(roc_auc_score(1 - is_correct, uncertainty))


def test_aurac_is_the_mean_accuracy_over_prefixes():
    ranking = Ranking(np.arange(4.0), np.array([1.0, 0, 1, 0]))
    assert ranking.compute_aurac() == pytest.approx((1 + 1 / 2 + 2 / 3 + 2 / 4) / 4)


def test_aurac_of_a_constant_score_is_the_accuracy():
    assert Ranking(np.zeros(4), np.array([1.0, 0, 0, 0])).compute_aurac() == pytest.approx(0.25)


def test_only_aurac_is_defined_when_every_answer_is_correct():
    metrics = Ranking(np.arange(9.0), np.ones(9)).compute_metrics(np.arange(9))
    assert metrics.aurac.value == 1
    assert metrics.auroc.reason == "it needs both right and wrong answers"


def test_auroc_interval_has_nominal_coverage_with_few_correct_answers():
    rng = np.random.default_rng(0)
    is_correct = (np.arange(200) < 20).astype(float)
    true_auroc = 0.7602  # Phi(1 / sqrt(2)), for two unit normals whose means differ by 1
    covered_count = 0
    for _ in range(200):
        auroc = Ranking(rng.normal(size=200) - is_correct, is_correct).compute_metrics(rng.permutation(200)).auroc
        covered_count += auroc.low < true_auroc < auroc.high
    assert 182 <= covered_count <= 198


@pytest.fixture(scope="module")
def noise_data():
    """Standardised features that are independent of the outcomes."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 300))
    outcomes = (rng.random(400) < 0.3).astype(float)
    return (features - features.mean(axis=0)) / features.std(axis=0), outcomes


@pytest.fixture(scope="module")
def in_sample_log_odds(noise_data):
    features, outcomes = noise_data
    ridge_penalty = 300 / 3**2  # feature count / prior_std^2
    model = LogisticRegression(alpha=ridge_penalty, tol=1e-10, max_iter=1000).fit(features, outcomes)
    return model.decision_function(features)


def test_logistic_fit_matches_scikit_learn(noise_data, in_sample_log_odds):
    features, outcomes = noise_data
    log_odds = LogisticModel.fit(features, outcomes, prior_std=3).predict_log_odds(features)
    assert log_odds == pytest.approx(in_sample_log_odds, abs=1e-3)


def test_cross_fitting_does_not_overfit_noise(noise_data, in_sample_log_odds):
    features, outcomes = noise_data
    fold_keys = np.arange(400)
    cross_fit = CrossFit(features, outcomes, fold_keys, prior_std=3)
    out_of_fold_log_odds = cross_fit.predict_log_odds(features, fold_keys, align_base_rates=True)
    assert roc_auc_score(outcomes, in_sample_log_odds) > 0.9
    assert roc_auc_score(outcomes, out_of_fold_log_odds) < 0.6


@pytest.mark.parametrize(
    "text",
    [
        "confidence,correct\n0.95,1\n1,0\n",
        "My results\n\nCorrect;CONFIDENCE\nTRUE;0,95\n\nfalse;1,0\n",
        "confidence\tcorrect\n95%\tright\n100%\tWrong\n\tyes\n",
    ],
)
def test_csv_dialects_give_the_same_ece(tmp_path, run_cli, text):
    (tmp_path / "table.csv").write_text(text)
    assert run_cli("calibration", tmp_path / "table.csv", "--json")["ece"]["value"] == pytest.approx(0.475)


def test_page_has_a_reliability_diagram(tmp_path, run_cli):
    (tmp_path / "table.csv").write_text("confidence,correct\n0.95,1\n1,0\n")
    run_cli("calibration", tmp_path / "table.csv", "-o", tmp_path / "page.html")
    assert "Reliability" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("confidence,correct\n95,1\n", "line 2, field 'confidence': expected a number from 0 to 1"),
        ("confidence,correct\n0.5,maybe\n", "line 2, field 'correct'"),
        ("confidence,corect\n0.5,1\n", "--correct. Did you mean 'corect'"),
    ],
)
def test_invalid_table_error_gives_its_location(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(PreflabError, match=message):
        preflab.measure_calibration(tmp_path / "table.csv")


def test_table_can_be_an_opened_dataset():
    rows = [{"confidence": 0.1 * index, "correct": index > 4} for index in range(10)]
    expected = preflab.measure_calibration(rows).to_dict()
    assert preflab.measure_calibration(preflab.open_dataset(rows)).to_dict() == expected
