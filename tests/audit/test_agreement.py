"""Agreement statistics against reference implementations and closed forms."""

from collections import Counter
from itertools import combinations
from types import SimpleNamespace

import krippendorff
import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau
from statsmodels.stats.inter_rater import aggregate_raters, cohens_kappa, fleiss_kappa

import preflab
from benchmarks.audit_accuracy import TRUE_AGREEMENT, list_covering_statistics
from preflab import PreflabError, Record, Response, audit_labels, from_ranks
from preflab.files import convert_to_json

WINNERS = {1: "a", 0: "tie", -1: "b"}
ANNOTATOR_COUNT = 6
UNANIMOUS_ROWS = [{"item": item, "annotator": name, "winner": "a"} for item in range(20) for name in "xy"]


def generate_grades(seed, missing_rate=0.6):
    """[annotators, items] of signed strengths from -3 to 3, with NaN for a missing vote."""
    rng = np.random.default_rng(seed)
    item_means = rng.normal(0.5, 1.2, 80)
    grades = np.clip(np.round(item_means + rng.normal(0, 1, (ANNOTATOR_COUNT, 80))), -3, 3)
    return np.where(rng.random(grades.shape) < missing_rate, np.nan, grades)


def create_vote_table(grades):
    rows = [
        (item, f"r{annotator}", WINNERS[np.sign(grade)], abs(grade))
        for (annotator, item), grade in np.ndenumerate(grades)
        if not np.isnan(grade)
    ]
    return pd.DataFrame(rows, columns=["item", "annotator", "winner", "strength"])


def audit_grades(grades):
    table = create_vote_table(grades)
    result = audit_labels(table)
    return SimpleNamespace(
        choices=np.sign(grades),
        mirrored_grades=np.hstack([grades, -grades]),
        table=table,
        agreement=result.agreement,
        annotator_pairs=result.cohen,
    )


@pytest.fixture(scope="module", params=range(4))
def sparse_panel(request):
    return audit_grades(generate_grades(request.param))


@pytest.fixture(scope="module", params=range(3))
def complete_panel(request):
    return audit_grades(np.sign(generate_grades(request.param, missing_rate=0)))


@pytest.fixture(scope="module")
def unanimous_result():
    return audit_labels(UNANIMOUS_ROWS)


@pytest.fixture(scope="module")
def all_ties_agreement():
    return audit_labels([row | {"winner": "tie"} for row in UNANIMOUS_ROWS]).agreement


def list_vote_pairs(choices):
    return [*combinations(item_choices[~np.isnan(item_choices)], 2) for item_choices in choices.T]


def test_nominal_alpha_matches_the_krippendorff_package(sparse_panel):
    expected = krippendorff.alpha(np.sign(sparse_panel.mirrored_grades), level_of_measurement="nominal")
    assert sparse_panel.agreement.alpha.value == pytest.approx(expected)


def test_ordinal_alpha_matches_the_krippendorff_package(sparse_panel):
    expected = krippendorff.alpha(sparse_panel.mirrored_grades, level_of_measurement="ordinal")
    assert sparse_panel.agreement.alpha_ordinal.value == pytest.approx(expected)


def test_alpha_from_columns_matches_the_audit_despite_repeated_votes(sparse_panel):
    table = pd.concat([sparse_panel.table, sparse_panel.table.assign(winner="b")])
    alpha = preflab.krippendorff_alpha(table["item"], table["annotator"], table["winner"])
    assert convert_to_json(alpha) == pytest.approx(convert_to_json(sparse_panel.agreement.alpha))


def test_alpha_from_columns_reports_a_length_mismatch():
    with pytest.raises(PreflabError, match="items=2, annotators=1, winners=2"):
        preflab.krippendorff_alpha([1, 1], ["x"], ["a", "b"])


def test_pooled_agreement_is_the_fraction_of_equal_vote_pairs(sparse_panel):
    expected = np.mean([first == second for first, second in list_vote_pairs(sparse_panel.choices)])
    assert sparse_panel.agreement.pooled.value == pytest.approx(expected)


def test_pooled_agreement_without_ties_omits_pairs_with_a_tie(sparse_panel):
    pairs = [pair for pair in list_vote_pairs(sparse_panel.choices) if 0 not in pair]
    expected = np.mean([first == second for first, second in pairs])
    assert sparse_panel.agreement.pooled_no_ties.value == pytest.approx(expected)


def test_cohen_kappa_matches_statsmodels_for_every_pair(sparse_panel):
    assert len(sparse_panel.annotator_pairs) == 15
    for pair in sparse_panel.annotator_pairs:
        first, second = (sparse_panel.choices[int(name[1])] for name in (pair.first, pair.second))
        confusion = np.array([[np.sum((first == a) & (second == b)) for b in WINNERS] for a in WINNERS])
        assert pair.kappa.value == pytest.approx(cohens_kappa(confusion, return_results=False))


def test_fleiss_kappa_matches_statsmodels(complete_panel):
    counts, _ = aggregate_raters(complete_panel.mirrored_grades.T)
    assert complete_panel.agreement.fleiss_kappa.value == pytest.approx(fleiss_kappa(counts))


def test_ac1_matches_gwets_formula(complete_panel):
    counts, _ = aggregate_raters(complete_panel.mirrored_grades.T)
    proportions = counts.mean(axis=0) / ANNOTATOR_COUNT
    chance = (proportions * (1 - proportions)).sum() / 2  # Gwet 2008, with three categories
    expected = (complete_panel.agreement.pooled.value - chance) / (1 - chance)
    assert complete_panel.agreement.ac1.value == pytest.approx(expected)


def test_kendall_tau_matches_scipy_on_rankings():
    ranks = np.random.default_rng(0).random((10, 3, 5)).argsort()  # [items, annotators, responses]
    records = []
    for item, rankings in enumerate(ranks):
        judgments = [
            *from_ranks(dict(enumerate(ranking.tolist())), annotator=f"r{annotator}")
            for annotator, ranking in enumerate(rankings)
        ]
        records.append(Record(prompt=f"q{item}", responses=[*map(Response, "vwxyz")], judgments=judgments))
    taus = [kendalltau(first, second).statistic for rankings in ranks for first, second in combinations(rankings, 2)]
    assert audit_labels(records).agreement.kendall_tau.value == pytest.approx(np.mean(taus))


def test_alpha_on_2400_distinct_ratings_equals_alpha_on_their_ranks():
    rng = np.random.default_rng(0)
    ratings = rng.normal(size=1200) + rng.normal(size=(2, 1200))
    rows = [
        {"item": item, "annotator": annotator, "rating": float(rating)}
        for (annotator, item), rating in np.ndenumerate(ratings)
    ]
    ranks = ratings.ravel().argsort().argsort().reshape(2, -1)
    expected = 1 - np.mean((ranks[0] - ranks[1]) ** 2) / (2 * ranks.var(ddof=1))
    assert audit_labels(rows).rating_alpha["rating"].value == pytest.approx(expected)


def test_interval_is_the_leave_one_conversation_out_jackknife():
    table = create_vote_table(generate_grades(0))
    table["conversation"] = table["item"] % 5
    replicates = [audit_labels(table[table["conversation"] != index]).agreement.alpha.value for index in range(5)]
    t_quantile = 2.776445  # 0.975, with 4 degrees of freedom
    alpha = audit_labels(table).agreement.alpha
    assert alpha.high - alpha.value == pytest.approx(t_quantile * np.sqrt(4 * np.var(replicates)))


def test_intervals_have_about_95_percent_coverage():
    coverage_counts = Counter([*list_covering_statistics(seed, 100) for seed in range(200)])
    assert all(0.91 <= coverage_counts[name] / 200 <= 0.99 for name in TRUE_AGREEMENT)


def test_cohen_kappa_is_undefined_for_unanimous_votes(unanimous_result):
    assert "undefined" in unanimous_result.cohen[0].kappa.reason


@pytest.mark.parametrize("name", ["pooled", "ac1"])
def test_agreement_is_one_for_unanimous_votes(unanimous_result, name):
    assert getattr(unanimous_result.agreement, name).value == 1


@pytest.mark.parametrize("name", ["pooled", "alpha"])
def test_interval_keeps_a_width_for_unanimous_votes(unanimous_result, name):
    assert 0 < getattr(unanimous_result.agreement, name).low < 0.9


@pytest.mark.parametrize("name", ["fleiss_kappa", "alpha"])
def test_coefficient_is_undefined_if_all_votes_are_ties(all_ties_agreement, name):
    assert "undefined" in getattr(all_ties_agreement, name).reason


def test_ac1_is_one_if_all_votes_are_ties(all_ties_agreement):
    assert all_ties_agreement.ac1.value == 1
