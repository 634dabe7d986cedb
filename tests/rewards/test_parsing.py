"""Reward specifications, and the fingerprints that stored manifests contain."""

import pytest
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import preflab
from preflab import PreflabError
from preflab.files import compute_fingerprint
from preflab.rewards.judge import compute_judge_fingerprint
from preflab.rewards.parsing import parse_reward
from preflab.rewards.settings import RewardOptions
from tests.rewards.helpers import compute_scores

SERVED = RewardOptions(judge_url="http://127.0.0.1:1/v1")


@pytest.mark.parametrize(
    ("specification", "file", "local_model", "relocated"),
    [
        ("exact", None, None, "exact"),
        ("regex:a.py:b", None, None, "regex:a.py:b"),
        ("owner/model", None, "owner/model", "new"),
        ("judge:owner/model", None, "owner/model", "judge:new"),
        ("classifier:model#positive", None, "model", "classifier:new#positive"),
        ("votes:votes.csv", "votes.csv", None, "votes:new"),
        ("rewards.py:score", "rewards.py", None, "new:score"),
    ],
)
def test_specification_exposes_its_location(specification, file, local_model, relocated):
    reward = parse_reward(specification)
    assert (reward.get_file(), reward.get_local_model()) == (file, local_model)
    assert reward.format_with_location("new") == relocated


def test_served_judge_has_no_location():
    assert parse_reward("judge:m", SERVED).get_location() is None


@pytest.mark.parametrize(
    ("specification", "stored_parts"),
    [("exact", ("exact", "", "")), ("honest:2", ("honest", "", "2")), ("judge:m", ("judge", "m", ""))],
)
def test_fingerprint_has_the_stored_composition(specification, stored_parts):
    assert parse_reward(specification, SERVED).compute_fingerprint() == compute_fingerprint(*stored_parts)


def test_judge_reward_has_the_provenance_of_that_judges_votes():
    assert parse_reward("judge:m", SERVED).compute_provenance() == {compute_judge_fingerprint("m")}


def test_function_file_fingerprint_follows_its_content(tmp_path):
    def compute_file_fingerprint(filename, score):
        (tmp_path / filename).write_text(f"def score(text, record): return {score}")
        return parse_reward(f"{tmp_path / filename}:score").compute_fingerprint()

    assert compute_file_fingerprint("a.py", 1) == compute_file_fingerprint("b.py", 1)
    assert compute_file_fingerprint("a.py", 1) != compute_file_fingerprint("a.py", 2)


def test_function_file_scores_responses(tmp_path):
    (tmp_path / "rewards.py").write_text("def score(text, record): return len(text)")
    assert compute_scores(f"{tmp_path / 'rewards.py'}:score", ["a", "abc"]) == [1, 3]


@pytest.mark.parametrize(
    ("specification", "message"),
    [("exacts", "Did you mean 'exact'"), ("grader:m", "names no reward"), ("rewards.py", "FILE.py:FUNCTION")],
)
def test_invalid_specification_raises(specification, message):
    with pytest.raises(PreflabError, match=message):
        parse_reward(specification)


def test_votes_cannot_score_new_responses():
    with pytest.raises(PreflabError, match="cannot score new ones"):
        compute_scores("votes:votes.csv", ["a"])


@pytest.fixture(scope="module")
def loaded_reward_model(llama):
    model = AutoModelForSequenceClassification.from_pretrained(llama, num_labels=1)
    return preflab.LoadedModel(model, AutoTokenizer.from_pretrained(llama))


def test_loaded_reward_model_scores_like_its_directory(loaded_reward_model, tmp_path):
    loaded_reward_model.model.save_pretrained(tmp_path / "model")
    loaded_reward_model.tokenizer.save_pretrained(tmp_path / "model")
    texts = [" good", " bad"]
    assert compute_scores(loaded_reward_model, texts) == pytest.approx(compute_scores(tmp_path / "model", texts))


def test_loaded_reward_model_can_be_the_simulated_truth(loaded_reward_model):
    record = preflab.Record(prompt="The sky", responses=[preflab.Response(" good"), preflab.Response(" bad")])
    assert preflab.simulate_panel([record], truth=loaded_reward_model).votes == 2


def test_model_without_tokenizer_is_rejected(loaded_reward_model):
    with pytest.raises(PreflabError, match=r"LoadedModel\(model, tokenizer\)"):
        parse_reward(loaded_reward_model.model)
