import json

import pytest

import preflab
from tests.feedback.stub import create_http_response
from tests.files import get_response_texts, load_records, write_jsonl

PROMPTS = [{"prompt": "q"}]


@pytest.fixture
def run_revise(server, tmp_path):
    """The responses are the initial one, and then a critique and a revision for each round."""

    def run(*responses, **options):
        server.queue_responses(*responses)
        result = preflab.revise_responses(PROMPTS, "m", tmp_path / "out.jsonl", base_url=server.url, **options)
        return result, load_records(result.output)

    return run


@pytest.fixture
def two_rounds(run_revise):
    responses = "draft", "fault one", "Sure, here is the revised response: one", "fault two", "two"
    result, (record,) = run_revise(*responses, rounds=2, pairs=True)
    return result, record


def test_last_revision_is_the_demonstration(two_rounds):
    _, record = two_rounds
    assert record.demonstration.text == "two"


def test_pair_prefers_last_revision_to_initial_response(two_rounds):
    _, record = two_rounds
    assert get_response_texts(record) == ["two", "draft"]
    assert record.votes[0].p == 1


def test_revision_with_preamble_counts_as_revised(two_rounds):
    result, _ = two_rounds
    assert (result.revised, result.preambles) == (2, 1)


def test_critiques_are_stored_in_metadata(two_rounds):
    _, record = two_rounds
    assert [entry["critique"] for entry in json.loads(record.metadata)["rounds"]] == ["fault one", "fault two"]


@pytest.mark.usefixtures("two_rounds")
def test_round_sees_only_the_latest_response(server):
    contents = [message["content"] for message in server.requests[-1]["messages"]]
    prompt, response, _critique_request, critique, _revision_request = contents[12:]  # after two six-turn examples
    assert (prompt, response, critique) == ("q", "one", "fault two")


def test_unchanged_or_truncated_revision_is_no_demonstration(run_revise):
    truncated = create_http_response("half", finish="length")
    result, (record,) = run_revise("draft", "critique 1", " draft ", "critique 2", truncated, rounds=2)
    assert (result.unchanged, result.unusable, result.never_revised) == (1, 1, 1)
    assert record.demonstration is None


def test_copy_of_few_shot_example_is_no_demonstration(run_revise):
    copied_revision = "Water boils at a temperature of 100 degrees Celsius at sea level."
    result, (record,) = run_revise("draft", "critique", copied_revision, rounds=1)
    assert result.copies == 1
    assert record.demonstration is None


def test_mix_appends_helpful_demonstrations(run_revise, tmp_path):
    helpful_path = write_jsonl(tmp_path / "helpful.jsonl", [{"prompt": "h", "completion": "yes"}])
    _, (_, mixed_record) = run_revise(rounds=1, mix=helpful_path)
    assert mixed_record.demonstration.text == "yes"


def test_default_is_four_rounds(server):
    assert preflab.revise_responses(PROMPTS, "m", base_url=server.url, dry_run=True).usage.requests == 1 + 4 * 2


def test_all_rounds_writes_every_revision(run_revise):
    _, records = run_revise(all_rounds=True)
    assert len({record.demonstration.text for record in records}) == 4
