"""The served backend and the completion cache, against a stub server."""

import subprocess
import sys
import threading
import time
from email.utils import formatdate

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

import preflab
from preflab import PreflabError
from tests.feedback.stub import create_http_response
from tests.files import get_response_texts, load_records, write_jsonl

PROMPTS = [{"prompt": f"q{index}"} for index in range(3)]
RETRY_IMMEDIATELY = {"Retry-After": "0.001"}


@pytest.fixture
def run_sample(server, tmp_path):
    def run(data=PROMPTS[:1], **options):
        options = {"base_url": server.url, "samples": 1} | options
        return preflab.sample_responses(data, "m", tmp_path / "out.jsonl", **options)

    return run


@pytest.fixture
def sleep_durations(monkeypatch):
    """Record the openai client's delays between retries, without waiting."""
    durations = []
    monkeypatch.setattr(time, "sleep", durations.append)
    return durations


def list_response_texts(result):
    return [*get_response_texts(record) for record in load_records(result.output)]


def test_dry_run_counts_requests_without_side_effects(server, run_sample, tmp_path):
    assert run_sample(PROMPTS, samples=4, dry_run=True).usage.requests == 12
    assert server.requests == []
    assert list(tmp_path.iterdir()) == []


def test_dry_run_excludes_cached_requests(run_sample):
    run_sample(PROMPTS, samples=4)
    assert run_sample(PROMPTS, samples=5, dry_run=True).usage.requests == 3


def test_usage_sums_token_counts(run_sample):
    usage = run_sample(PROMPTS, samples=4).usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (120, 24)


def test_each_sample_has_a_distinct_seed(run_sample):
    records = load_records(run_sample(PROMPTS, samples=4).output)
    assert [len(set(get_response_texts(record))) for record in records] == [4, 4, 4]


def test_cache_is_independent_of_prompt_order(server, run_sample):
    run_sample(PROMPTS, samples=4)
    assert run_sample(PROMPTS[::-1], samples=5).usage.reused == 12
    assert len(server.requests) == 15


@pytest.mark.parametrize("changed_option", [{"temperature": 0.5}, {"server_type": "transformers"}], ids=str)
def test_changed_option_misses_the_cache(run_sample, changed_option):
    run_sample()
    assert run_sample(**changed_option).usage.reused == 0


def test_request_has_only_standard_fields(server, run_sample):
    server.queue_responses((400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.", {}))
    run_sample(top_logprobs=3)
    sent_fields = {*request for request in server.requests}
    assert sent_fields <= CompletionCreateParamsNonStreaming.__annotations__.keys()


def test_rejected_max_tokens_is_resent_as_max_completion_tokens(server, run_sample):
    server.queue_responses((400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.", {}))
    run_sample()
    assert server.requests[1]["max_completion_tokens"] == 256


def test_missing_logprobs_are_counted(run_sample):
    assert run_sample(top_logprobs=3).without_logprobs == 1


@pytest.mark.parametrize(
    ("server_header", "server_type", "is_sent"),
    [("uvicorn", None, True), ("nginx", None, False), ("nginx", "transformers", True), ("uvicorn", "openai", False)],
)
def test_server_type_decides_whether_do_sample_is_sent(server, run_sample, server_header, server_type, is_sent):
    server.server_header = server_header
    run_sample(server_type=server_type)
    assert ("generation_config" in server.requests[0]) == is_sent


@pytest.mark.parametrize(
    "faulty_response",
    [
        (429, "{}", RETRY_IMMEDIATELY),
        (500, "oops", RETRY_IMMEDIATELY),
        (200, '{"choices": [{"mess', {}),
        (200, '{"choices": []}', {}),
    ],
    ids=["429", "500", "malformed", "empty"],
)
def test_transient_fault_is_retried(server, run_sample, faulty_response):
    server.queue_responses(faulty_response, "fine")
    assert list_response_texts(run_sample()) == ["fine"]


def test_timeout_is_retried(server, run_sample):
    server.queue_responses(server.block_until_shutdown, "fine", "fine", "fine")
    assert list_response_texts(run_sample(timeout=1)) == ["fine"]


def test_malformed_body_raises_after_the_last_retry(server, run_sample):
    server.answer = lambda _: (200, "<html>", {})
    with pytest.raises(PreflabError, match="not a chat completion"):
        run_sample(retries=1)
    assert len(server.requests) == 2


@pytest.mark.parametrize("seconds", [90, 500])
def test_retry_after_in_seconds_is_honoured(server, run_sample, sleep_durations, seconds):
    server.queue_responses((429, "{}", {"Retry-After": str(seconds)}))
    run_sample()
    assert sleep_durations == [seconds]


def test_retry_after_as_date_is_honoured(server, run_sample, sleep_durations, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_000_000)
    server.queue_responses((429, "{}", {"Retry-After": formatdate(1_000_030, usegmt=True)}))
    run_sample()
    assert sleep_durations == [30]


def test_retry_after_above_ten_minutes_raises(server, run_sample, sleep_durations):
    server.queue_responses((429, "{}", {"Retry-After": "601"}))
    with pytest.raises(PreflabError, match=r"status 429.*Run again"):
        run_sample()
    assert sleep_durations == []


def test_fatal_error_stops_the_retries_of_other_requests(server, run_sample):
    server.answer = lambda request: (401, "", {}) if "q0" in str(request) else (503, "", {"Retry-After": "0.2"})
    with pytest.raises(PreflabError, match="status 401"):
        run_sample(PROMPTS, retries=50)
    assert len(server.requests) < 50


def test_concurrency_limits_requests_in_flight(server, run_sample):
    barrier = threading.Barrier(3, timeout=30)
    in_flight = []
    in_flight_counts = []

    def count_in_flight(request):
        in_flight.append(request)
        barrier.wait()
        in_flight_counts.append(len(in_flight))
        in_flight.pop()
        return "ok"

    server.answer = count_in_flight
    run_sample(PROMPTS, samples=4, concurrency=3)
    assert max(in_flight_counts) == 3


@pytest.fixture
def failed_run(server, run_sample):
    """A run that completes one of three requests, and then exhausts its retries."""
    server.queue_responses("first", *[(503, "down", RETRY_IMMEDIATELY)] * 3)
    with pytest.raises(PreflabError, match=r"status 503.*Run again"):
        run_sample(PROMPTS, concurrency=1, retries=2)


@pytest.mark.usefixtures("failed_run")
def test_failed_run_writes_no_output(tmp_path):
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.usefixtures("failed_run")
def test_failed_run_resumes_from_the_cache(run_sample):
    result = run_sample(PROMPTS)
    assert result.usage.requests == 2
    assert list_response_texts(result)[0] == "first"


def test_killed_run_resumes_from_the_cache(server, run_sample, tmp_path):
    sixth_request_arrived = threading.Event()

    def block_sixth_request(request):
        sixth_request_arrived.set()
        return server.block_until_shutdown(request)

    server.queue_responses(*"abcde", block_sixth_request)
    data = write_jsonl(tmp_path / "prompts.jsonl", PROMPTS)
    command = ["sample", data, "--model=m", f"--base-url={server.url}", "--concurrency=1", "-o", tmp_path / "out.jsonl"]
    with subprocess.Popen([sys.executable, "-m", "preflab", *command]) as process:
        has_arrived = sixth_request_arrived.wait(120)
        process.kill()
    assert has_arrived

    result = run_sample(data, samples=4)
    assert result.usage.reused == 5
    assert len(server.requests) == 6 + 7
    assert list_response_texts(result)[:5] == list("abcde")


def test_api_key_is_sent_as_bearer_token(server, run_sample, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "very-secret")
    run_sample()
    assert server.authorization == "Bearer very-secret"


def test_api_key_is_not_written_to_files(run_sample, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "very-secret")
    run_sample()
    assert all(b"very-secret" not in path.read_bytes() for path in tmp_path.iterdir())


def test_api_key_is_redacted_in_errors(server, run_sample, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "very-secret")
    server.queue_responses((403, "very-secret may not do this", {}))
    with pytest.raises(PreflabError, match=r"\[KEY\] may not"):
        run_sample()


def test_password_in_url_is_rejected_without_being_shown(server, run_sample):
    with pytest.raises(PreflabError, match=r"^base_url: the URL must not contain a password[^@]*$"):
        run_sample(base_url=server.url.replace("//", "//me:very-secret@"))


def test_redirect_is_not_followed(server, run_sample):
    server.queue_responses((307, "", {"Location": server.url + "/elsewhere"}))
    with pytest.raises(PreflabError, match="status 307"):
        run_sample()
    assert len(server.requests) == 1


def test_truncated_response_is_marked_as_cut(server, run_sample):
    server.queue_responses(create_http_response("half a", finish="length"))
    result = run_sample(PROMPTS, concurrency=1)
    assert [record.responses[0].cut for record in load_records(result.output)] == [True, False, False]
    assert result.usage.cut == 1


def test_overlong_prompt_is_counted_as_failed(server, run_sample):
    server.queue_responses("fine", (400, "This model's maximum context length is 8 tokens", {}))
    result = run_sample(PROMPTS, concurrency=1)
    assert [len(record.responses) for record in load_records(result.output)] == [1, 0, 1]
    assert result.usage.failed.total() == 1


def test_malformed_last_row_raises_before_any_request(server, run_sample, tmp_path):
    rows = [{"prompt": f"q{index}"} for index in range(40_000)]
    data = write_jsonl(tmp_path / "prompts.jsonl", [*rows, "not a row"])
    with pytest.raises(PreflabError, match="line 40001"):
        run_sample(data)
    assert server.requests == []


def test_one_rejected_prompt_does_not_stop_the_run(server, run_sample):
    server.answer = lambda request: (400, "roles must alternate", {}) if "q0" in str(request) else "fine"
    assert run_sample(PROMPTS).responses == 2


def test_run_raises_if_every_prompt_is_rejected(server, run_sample):
    server.answer = lambda _: (400, "roles must alternate", {})
    with pytest.raises(PreflabError, match=r"No prompt got a response.*alternate"):
        run_sample()
