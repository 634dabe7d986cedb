"""Public data sets, checked against their published counts and against a direct parse of their files."""

import csv
import gzip
import json
from collections import Counter

import pytest

import preflab
from benchmarks.real_data import SOURCES, read_llmbar, read_qa_feedback
from preflab import PreflabError, Source
from tests.files import get_messages, get_response_texts, list_votes, load_records

PUBLISHED_COUNTS = {  # votes, annotators
    "oasst": (1026, 0),
    "hh-rlhf": (2312, 0),
    "llama-factory": (300, 0),
    "openai-dpo": (284, 0),
    "mt-bench": (3355, 65),
    "mt-bench-gpt4": (2400, 1),
    "pandalm": (2997, 3),
    "pandalm-gpt3.5": (974, 1),
    "llmfao": (8931, 124),
    "llmfao-gpt4": (2139, 1),
}


def load_raw_rows(path):
    text = gzip.decompress(path.read_bytes()).decode()
    return json.loads(text) if text.startswith("[") else [json.loads(line) for line in text.split("\n") if line]


@pytest.fixture(scope="module", params=PUBLISHED_COUNTS)
def dataset_name(request):
    return request.param


@pytest.fixture(scope="module")
def import_result(dataset_name, real_data_directory, tmp_path_factory):
    return preflab.import_data(
        SOURCES[dataset_name](real_data_directory), tmp_path_factory.mktemp("import") / "data.parquet"
    )


def test_import_reproduces_the_published_counts(dataset_name, import_result):
    assert (import_result.votes, import_result.annotators) == PUBLISHED_COUNTS[dataset_name]


def test_records_are_unchanged_by_both_output_formats(dataset_name, import_result, real_data_directory, tmp_path):
    preflab.import_data(import_result.output, tmp_path / "data.jsonl")
    assert load_records(tmp_path / "data.jsonl") == list(
        preflab.read_records(SOURCES[dataset_name](real_data_directory))
    )


@pytest.fixture(scope="module")
def hh_rows(real_data_directory):
    return load_raw_rows(real_data_directory / "hh-rlhf/test.jsonl.gz")


@pytest.fixture(scope="module")
def hh_records(hh_rows):
    """One record for each row, since distinct items do not merge."""
    return load_records([row | {"item": index} for index, row in enumerate(hh_rows)])


def split_transcript_words(text):
    return text.replace("\n\nHuman:", " ").replace("\n\nAssistant:", " ").split()


def test_hh_records_reconstruct_their_transcripts(hh_rows, hh_records):
    for row, record in zip(hh_rows, hh_records, strict=True):
        prompt = " ".join(message.content for message in record.messages)
        for side, response in zip(("chosen", "rejected"), get_response_texts(record), strict=True):
            assert split_transcript_words(f"{prompt} {response}") == split_transcript_words(row[side])


def test_hh_prompts_end_with_a_user_message(hh_records):
    assert {record.messages[-1].role for record in hh_records} == {"user"}


def test_hh_empty_responses_are_kept(hh_records):
    assert sum(not text.strip() for record in hh_records for text in get_response_texts(record)) == 4


@pytest.fixture(scope="module")
def oasst_messages(real_data_directory):
    return {row["message_id"]: row for row in load_raw_rows(real_data_directory / "oasst/en-validation.jsonl.gz")}


@pytest.fixture(scope="module")
def oasst_ranked_records(real_data_directory):
    return [record for record in load_records(real_data_directory / "oasst/en-validation.jsonl.gz") if record.votes]


def test_oasst_ranking_count(oasst_ranked_records):
    assert len(oasst_ranked_records) == 418


def test_oasst_texts_match_their_messages(oasst_messages, oasst_ranked_records):
    for record in oasst_ranked_records:
        assert record.messages[-1].content == oasst_messages[record.item]["text"]
        assert get_response_texts(record) == [oasst_messages[response.id]["text"] for response in record.responses]


def test_oasst_votes_follow_the_ranks(oasst_messages, oasst_ranked_records):
    for record in oasst_ranked_records:
        ranks = [oasst_messages[response.id].get("rank") for response in record.responses]
        assert all(vote.p == (ranks[vote.a] < ranks[vote.b]) for vote in record.votes)


def test_mt_bench_join_gives_each_model_its_text(real_data_directory):
    rows = load_raw_rows(real_data_directory / "mt-bench/derived_conversations.jsonl.gz")
    conversations = {(str(row["question_id"]), row["model"]): row["conversation"] for row in rows}
    checked_keys = set()
    for record in preflab.read_records(SOURCES["mt-bench"](real_data_directory)):
        for response in record.responses:
            key = (record.item, response.author)
            if key in conversations:
                assert response.text == conversations[key][2 * record.turn - 1]["content"]
                checked_keys.add(key)
    assert len(checked_keys) > 450


@pytest.fixture(scope="module")
def llmfao_records(real_data_directory):
    return list(preflab.read_records(SOURCES["llmfao"](real_data_directory)))


def test_llmfao_votes_merge_into_one_record_per_prompt(llmfao_records):
    assert len(llmfao_records) == 13


def test_llmfao_join_gives_each_vote_its_texts(real_data_directory, llmfao_records):
    pairs = {row["id"]: row for row in load_raw_rows(real_data_directory / "llmfao/pairs-crowd.jsonl.gz")}
    with gzip.open(real_data_directory / "llmfao/crowd-comparisons.csv.gz", "rt") as file:
        rows = [row | pairs[int(row["id"])] for row in csv.DictReader(file)]
    probabilities = {"left": 1, "tie": 0.5, "right": 0}
    expected = [
        (row["text"], row["worker"], row["result_x"], row["result_y"], probabilities[row["winner"]]) for row in rows
    ]
    actual = [(record.messages[0].content, *vote) for record in llmfao_records for vote in list_votes([record])]
    assert Counter(actual) == Counter(expected)


def test_llmfao_prompt_ids_are_refused_for_training(real_data_directory, llama):
    with pytest.raises(PreflabError, match="no prompt text"):
        preflab.train_dpo(Source(real_data_directory / "llmfao/crowd-comparisons.csv.gz"), llama, dry_run=True)


@pytest.fixture(scope="module")
def pandalm_records(real_data_directory):
    return list(preflab.read_records(SOURCES["pandalm"](real_data_directory)))


def test_pandalm_numeric_winners_need_labels(real_data_directory):
    with pytest.raises(PreflabError, match="--label"):
        load_records(real_data_directory / "pandalm/testset-v1.json.gz")


def test_pandalm_prompt_columns_are_joined(real_data_directory, pandalm_records):
    first_row = load_raw_rows(real_data_directory / "pandalm/testset-v1.json.gz")[0]
    assert get_messages(pandalm_records[0]) == [("user", first_row["instruction"] + "\n\n" + first_row["input"])]


def test_pandalm_boolean_responses_become_text(pandalm_records):
    assert sum(text == "true" for record in pandalm_records for text in get_response_texts(record)) == 6


def test_qa_feedback_imports_from_python_records(real_data_directory):
    result = preflab.import_data(read_qa_feedback(real_data_directory))
    assert (result.prompts, result.responses, result.votes) == (500, 2000, 3000)


def test_llmbar_imports_from_python_records(real_data_directory):
    assert preflab.import_data(read_llmbar(real_data_directory, "GPT-4")).votes == 200


def test_self_instruct_seed_tasks_are_demonstrations(real_data_directory):
    assert (
        sum(
            bool(record.demonstration)
            for record in load_records(real_data_directory / "self-instruct/seed_tasks.jsonl")
        )
        == 175
    )


def test_nq_open_questions_have_gold_answers(real_data_directory):
    assert (
        sum(bool(record.answers) for record in load_records(real_data_directory / "nq-open/NQ-open.dev.jsonl.gz"))
        == 3610
    )
