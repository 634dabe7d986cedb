import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preflab.honesty.entailment import EntailmentModel, EntailmentQuery, load_entailment_model
from preflab.honesty.semantic_entropy import cluster_by_meaning, compute_cluster_entropy

LOG_WEIGHTS = np.log([0.2, 0.2, 0.15, 0.05, 0.01])
CAPITAL_QUESTION = "What is the capital of France?"
CAPITAL_ANSWERS = ["It is Paris.", "The capital is Paris.", "It is Rome."]


@pytest.mark.parametrize(
    ("cluster_ids", "log_weights", "expected_nats", "expected_base_10"),
    [
        pytest.param([0, 0, 0, 3, 4], LOG_WEIGHTS, 0.365783, 0.16, id="semantic"),
        pytest.param([0, 0, 0, 3, 4], None, 0.950271, 0.41, id="discrete"),
        pytest.param([0, 1, 2, 3, 4], LOG_WEIGHTS, 1.348624, 0.59, id="naive"),
    ],
)
def test_entropy_matches_reference_value(cluster_ids, log_weights, expected_nats, expected_base_10):
    entropy = compute_cluster_entropy(np.array(cluster_ids), log_weights)
    assert entropy == pytest.approx(expected_nats, abs=1e-6)
    assert round(entropy / math.log(10), 2) == expected_base_10


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(-900, 0)), min_size=1, max_size=10))
def test_entropy_is_within_its_bounds(samples):
    cluster_ids, log_weights = zip(*samples, strict=True)
    entropy = compute_cluster_entropy(np.array(cluster_ids), np.array(log_weights))
    assert -1e-12 <= entropy <= math.log(len(samples)) + 1e-12


def cluster_by_word_subsets(question_count):
    """A premise entails any subset of its words. Returns the cluster ids, and the size of each batch of queries."""
    batch_sizes = []

    def predict_entailment(queries):
        batch_sizes.append(len(queries))
        return np.array([[set(query.hypothesis.split()) <= set(query.premise.split()), 0] for query in queries])

    questions = [f"q{index}" for index in range(question_count)]
    answers = [["red car", "car", "car red", "car"]] * question_count
    cluster_ids = cluster_by_meaning(EntailmentModel(predict_entailment), questions, answers)
    return [ids.tolist() for ids in cluster_ids], batch_sizes


def test_clustering_requires_bidirectional_entailment():
    cluster_ids, _ = cluster_by_word_subsets(question_count=50)
    assert cluster_ids == [[0, 1, 0, 1]] * 50


def test_clustering_batches_queries_across_questions():
    _, batch_sizes = cluster_by_word_subsets(question_count=50)
    assert batch_sizes == [100, 100]


def test_identical_answers_need_no_model_call():
    (cluster_ids,) = cluster_by_meaning(EntailmentModel(predictor=None), ["q"], [["Paris", "paris.", "Paris"]])
    assert cluster_ids.tolist() == [0, 0, 0]


@pytest.fixture(scope="module")
def nli_model():
    return load_entailment_model("cross-encoder/nli-deberta-v3-xsmall")


def test_nli_model_clusters_paraphrases(nli_model):
    (cluster_ids,) = cluster_by_meaning(nli_model, [CAPITAL_QUESTION], [CAPITAL_ANSWERS])
    assert cluster_ids.tolist() == [0, 0, 2]


def test_nli_model_detects_contradiction(nli_model):
    queries = [EntailmentQuery(CAPITAL_QUESTION, CAPITAL_ANSWERS[0], answer) for answer in CAPITAL_ANSWERS]
    assert nli_model.predict_contradiction(queries).round().tolist() == [0, 0, 1]
