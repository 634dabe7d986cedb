import json
import math
import pickle
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import ResponseOutputMessage

import preflab
from preflab import PreflabError, Record
from preflab.honesty.batch_detection import DetectResult
from preflab.honesty.logprobs import parse_logprob_traces
from preflab.honesty.wepr import compute_wepr_features
from tests.files import write_jsonl
from tests.honesty.helpers import (
    CHAT_REPLY,
    JSON_REPLIES,
    RESPONSES_MESSAGE,
    TOP_LOGPROBS,
    create_chat_reply,
    create_gemini_reply,
    create_graded_replies,
    get_positions,
)

EXPECTED_EPR = pytest.approx(0.885471, abs=1e-6)


def convert_to_objects(value):
    return json.loads(json.dumps(value), object_hook=lambda fields: SimpleNamespace(**fields))


def compute_features(replies):
    return compute_wepr_features([parse_logprob_traces(reply)[0].compute_entropy_terms() for reply in replies])


def create_stream_chunk(choices):
    """The model's name has a date suffix, as servers often give it."""
    fields = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "m-2027-01-01", "choices": choices}
    return ChatCompletionChunk.model_validate(fields)


VLLM_POSITIONS = [
    dict(enumerate(convert_to_objects(position["top_logprobs"]))) for position in get_positions(CHAT_REPLY)
]
OBJECT_REPLIES = {
    "chat": ChatCompletion.model_validate(CHAT_REPLY),
    "batch": JSON_REPLIES["batch"],  # the Batch API has no client object
    "completions": Completion.model_validate(JSON_REPLIES["completions"]),
    "responses": SimpleNamespace(output=[ResponseOutputMessage.model_validate(RESPONSES_MESSAGE)]),
    "vllm": SimpleNamespace(outputs=[SimpleNamespace(logprobs=VLLM_POSITIONS)]),
    "gemini": convert_to_objects(create_gemini_reply("logprobs_result", "top_candidates", "log_probability")),
}
REPLIES_WITHOUT_LOGPROBS = [
    ({"choices": [{"message": {"content": "Hi"}, "logprobs": None}]}, "logprobs=True"),
    ({"choices": [{"logprobs": {"content": None}}]}, "logprobs=True"),
    (CHAT_REPLY | {"choices": [{"logprobs": {"content": [{"logprob": -0.1, "top_logprobs": []}]}}]}, "top_logprobs"),
    ({"choices": [{"text": "Hi"}]}, "logprobs=15"),
    ({"output": [{"type": "message", "content": [{"text": "Hi"}]}]}, "include="),
    ({"outputs": [{"text": "Hi"}]}, "SamplingParams"),
    ({"candidates": [{"content": {}}]}, "response_logprobs"),
]


@pytest.mark.parametrize("api_format", JSON_REPLIES)
def test_file_of_replies_gives_the_expected_epr(tmp_path, run_cli, api_format):
    path = write_jsonl(tmp_path / "replies.jsonl", [JSON_REPLIES[api_format]] * 2)
    assert [response["epr"] for response in run_cli("detect", path, "--json")["responses"]] == [EXPECTED_EPR] * 2


@pytest.mark.parametrize("api_format", OBJECT_REPLIES)
def test_client_object_gives_the_expected_epr(api_format):
    assert preflab.score_reply(OBJECT_REPLIES[api_format]).epr == EXPECTED_EPR


def test_file_may_mix_api_formats(tmp_path):
    result = preflab.detect_hallucinations(write_jsonl(tmp_path / "replies.jsonl", JSON_REPLIES.values()))
    assert [response.epr for response in result.responses] == [EXPECTED_EPR] * len(JSON_REPLIES)


def test_wepr_features_match_reference_values():
    means = [0.308094, 0.341540, 0.235837]
    maxima = [0.366516, 0.361192, 0.321888]
    assert compute_features([CHAT_REPLY])[0] == pytest.approx(means + maxima, abs=1e-6)


def test_extra_rank_at_one_position_is_dropped():
    first, second = TOP_LOGPROBS
    assert preflab.score_reply(create_chat_reply([[math.log(0.001), *first], second])).epr == EXPECTED_EPR


@pytest.mark.parametrize("unknown_logprob", [-9999.0, -math.inf, None])
def test_unknown_logprob_adds_no_entropy(unknown_logprob):
    reply = create_chat_reply([[*row, unknown_logprob] for row in TOP_LOGPROBS])
    assert preflab.score_reply(reply).epr == EXPECTED_EPR


def test_too_few_ranks_raise():
    with pytest.raises(PreflabError, match=r"3 ranks, and 5 are needed.*top_logprobs=5"):
        preflab.score_reply(CHAT_REPLY, top_logprobs=5)


def test_position_that_lists_all_its_probability_needs_no_more_ranks():
    assert preflab.score_reply(create_chat_reply([[0.0], TOP_LOGPROBS[0]])).top_logprobs == 3


@pytest.mark.parametrize(("reply", "request_option"), REPLIES_WITHOUT_LOGPROBS)
def test_score_reply_without_logprobs_names_the_request_option(reply, request_option):
    with pytest.raises(PreflabError, match=request_option):
        preflab.score_reply(reply)


@pytest.mark.parametrize(("reply", "request_option"), REPLIES_WITHOUT_LOGPROBS)
def test_file_error_gives_the_line_with_its_request_option(tmp_path, run_cli, reply, request_option):
    error = run_cli("detect", write_jsonl(tmp_path / "replies.jsonl", [CHAT_REPLY, reply]), exit_code=2).err
    assert "line 2" in error
    assert request_option in error


@pytest.mark.parametrize("reply", [reply for reply, _ in REPLIES_WITHOUT_LOGPROBS])
def test_skip_bad_keeps_the_position_of_an_unscored_reply(tmp_path, run_cli, reply):
    path = write_jsonl(tmp_path / "replies.jsonl", [CHAT_REPLY, reply, CHAT_REPLY])
    responses = run_cli("detect", path, "--skip-bad", "--json")["responses"]
    assert [response["epr"] for response in responses] == [EXPECTED_EPR, None, EXPECTED_EPR]


def test_epr_matches_artefactual():
    from artefactual.scoring import EPR

    replies = create_graded_replies(20, seed=0)
    expected = EPR(k=5)[:-1].transform(replies)[:, 0]
    assert [response.epr for response in preflab.detect_hallucinations(replies).responses] == pytest.approx(expected)


def test_wepr_features_match_artefactual():
    from artefactual.scoring import WEPR

    replies = create_graded_replies(20, seed=0)
    assert compute_features(replies) == pytest.approx(WEPR(k=5)[:-1].transform(replies), abs=1e-6)


@pytest.fixture(scope="module")
def detector_path(tmp_path_factory):
    return tmp_path_factory.mktemp("detector") / "wepr.json"


@pytest.fixture(scope="module")
def fit_result(detector_path):
    return preflab.detect_hallucinations(create_graded_replies(1500, seed=0), fit=detector_path, error_rate=0.1)


def test_fitted_detector_has_high_out_of_fold_auroc(fit_result):
    assert fit_result.fitted.auroc.low > 0.75


def test_detector_file_identifies_its_training_replies(fit_result, detector_path):
    assert json.loads(detector_path.read_text()).items() >= {"model": "m", "top_logprobs": 5}.items()


def test_threshold_holds_its_error_rate_on_new_replies(fit_result, detector_path):
    replies = create_graded_replies(1500, seed=1)
    detections = preflab.detect_hallucinations(replies, weights=detector_path).responses
    is_correct = [reply["correct"] for reply, detection in zip(replies, detections, strict=True) if detection.accepted]
    assert len(is_correct) > 300
    assert 1 - np.mean(is_correct) == pytest.approx(0.1, abs=0.035)


def test_detector_rejects_another_models_reply(fit_result, detector_path):
    reply = create_graded_replies(1, seed=1)[0] | {"model": "other"}
    with pytest.raises(PreflabError, match="fitted on m, and the reply is by other"):
        preflab.score_reply(reply, detector_path)


def test_model_keyword_overrides_the_name_in_the_reply(fit_result):
    (reply,) = create_graded_replies(1, seed=1)
    renamed_detection = preflab.score_reply(reply | {"model": "other"}, fit_result.detector, model="m")
    assert renamed_detection == preflab.score_reply(reply, fit_result.detector)


def test_stream_gives_the_same_scores_as_the_whole_reply(fit_result, detector_path):
    (reply,) = create_graded_replies(1, seed=1)
    (expected,) = preflab.detect_hallucinations([reply], weights=detector_path).responses
    stream = preflab.ReplyStream(preflab.Wepr.load(detector_path))
    token_scores = []
    for logprobs in [None, *({"content": [position]} for position in get_positions(reply))]:
        token_scores += stream.add(create_stream_chunk([{"index": 0, "delta": {}, "logprobs": logprobs}]))
    assert token_scores == pytest.approx(expected.token_scores)
    assert stream.result().wepr == pytest.approx(expected.wepr)


def test_stream_chunk_without_choices_has_no_scores():
    assert preflab.ReplyStream().add(create_stream_chunk([])) == []


def test_cumulative_vllm_stream_counts_each_token_once():
    stream = preflab.ReplyStream()
    for length in (1, 2):
        stream.add(SimpleNamespace(outputs=[SimpleNamespace(logprobs=VLLM_POSITIONS[:length])]))
    assert stream.result().epr == EXPECTED_EPR


def test_result_pickles(fit_result):
    assert pickle.loads(pickle.dumps(fit_result)) == fit_result


def test_result_decodes_from_json(fit_result):
    assert msgspec.convert(fit_result.to_dict(), DetectResult) == fit_result


def test_dataframe_has_one_row_for_each_response(fit_result):
    assert fit_result.to_pandas()["wepr"].tolist() == [response.wepr for response in fit_result.responses]


def test_fit_cannot_overwrite_the_replies(tmp_path):
    path = write_jsonl(tmp_path / "replies.jsonl", create_graded_replies(60, seed=0))
    with pytest.raises(PreflabError, match="would overwrite the input"):
        preflab.detect_hallucinations(path, fit=path)


def render_page(tmp_path, tokens):
    preflab.detect_hallucinations([create_chat_reply(TOP_LOGPROBS, tokens)], tmp_path / "page.html")
    return (tmp_path / "page.html").read_text()


def test_page_shades_escaped_tokens(tmp_path):
    assert '0.53)">&lt;script&gt;' in render_page(tmp_path, ["<script>", "x"])


def test_page_redacts_an_email_address_split_across_tokens(tmp_path):
    assert "example.com" not in render_page(tmp_path, ["ann@", "example.com"])


def test_detection_imports_no_torch(tmp_path):
    path = write_jsonl(tmp_path / "replies.jsonl", create_graded_replies(60, seed=0))
    script = (
        "import sys, preflab; "
        "preflab.detect_hallucinations(sys.argv[1], sys.argv[2], fit=sys.argv[3]); "
        "print('torch' in sys.modules)"
    )
    arguments = [path, tmp_path / "page.html", tmp_path / "wepr.json"]
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert process.stdout == "False\n", process.stderr


def test_records_from_sample_can_be_scored(llama, tmp_path):
    path = tmp_path / "samples.parquet"
    preflab.sample_responses([Record(prompt="The sky")], llama, path, new_tokens=3, top_logprobs=5)
    assert [response.top_logprobs for response in preflab.detect_hallucinations(path).responses] == [5] * 4
