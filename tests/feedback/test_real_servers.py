"""The served backend against real servers on the loopback interface, with a tiny model."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib.resources import files
from types import SimpleNamespace

import gguf
import pytest

import preflab
from tests.files import create_user_message, get_response_texts
from tests.tiny import make_model, make_tokenizer

PROMPTS = [{"messages": [create_user_message(text)]} for text in ("The sky is", "good or bad")]
CHAT_TEMPLATE = (files("trl") / "chat_templates" / "smollm2.jinja").read_text()
GREEDY = {"samples": 1, "temperature": 0}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("served") / "model"
    make_model("llama").save_pretrained(directory)
    make_tokenizer(CHAT_TEMPLATE).save_pretrained(directory)
    return directory


@contextmanager
def run_server(*command):
    """Yield the server's URL once its port accepts connections."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_PROXY", "127.0.0.1")
        with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)]) as process:
            try:
                wait_for_port(port, process)
                yield f"http://127.0.0.1:{port}/v1"
            finally:
                process.terminate()


def wait_for_port(port, process):
    for _ in range(600):
        with socket.socket() as probe:
            if process.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)


def run_sample(model_directory, filename, **options):
    output = model_directory.parent / filename
    return preflab.sample_responses(PROMPTS, str(model_directory), output, top_logprobs=5, **options)


@pytest.fixture(scope="module")
def transformers_serve_results(model_directory):
    command = sys.executable, "-m", "transformers.cli.transformers", "serve", str(model_directory), "--device", "cpu"
    with run_server(*command) as url:
        return SimpleNamespace(
            greedy=run_sample(model_directory, "greedy.jsonl", base_url=url, new_tokens=4, **GREEDY),
            sampled=run_sample(model_directory, "sampled.jsonl", base_url=url, new_tokens=12, samples=3),
        )


def test_transformers_serve_matches_local_greedy_decoding(transformers_serve_results, model_directory):
    def list_texts(result):
        return [record.responses[0].text.strip() for record in result.dataset]

    local_result = run_sample(model_directory, "local.jsonl", new_tokens=4, **GREEDY)
    assert list_texts(transformers_serve_results.greedy) == list_texts(local_result)


def test_transformers_serve_returns_no_logprobs(transformers_serve_results):
    assert transformers_serve_results.greedy.without_logprobs == 2


def test_transformers_serve_stops_at_new_tokens(transformers_serve_results):
    usage = transformers_serve_results.greedy.usage
    assert (usage.cut, usage.completion_tokens) == (2, 2 * 4)


def test_transformers_serve_samples_at_positive_temperature(transformers_serve_results):
    assert [len(set(get_response_texts(record))) for record in transformers_serve_results.sampled.dataset] == [3, 3]


def write_gguf(model_directory):
    model = make_model("llama")
    path = model_directory / "model.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    vocabulary = json.loads((model_directory / "tokenizer.json").read_text())["model"]
    tokens = sorted(vocabulary["vocab"], key=vocabulary["vocab"].get)
    padding_tokens = [f"[{index}]" for index in range(320 - len(tokens))]
    fields = {
        "context_length": 2048,
        "embedding_length": 64,
        "block_count": 2,
        "feed_forward_length": 96,
        "head_count": 4,
        "head_count_kv": 2,
        "layer_norm_rms_eps": model.config.rms_norm_eps,
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "gpt-2",
        "token_list": tokens + padding_tokens,
        "token_types": [gguf.TokenType.CONTROL] * 4 + [gguf.TokenType.NORMAL] * 316,
        "token_merges": [" ".join(pair) for pair in vocabulary["merges"]],
        "bos_token_id": 0,
        "eos_token_id": 1,
        "add_bos_token": False,
        "chat_template": CHAT_TEMPLATE,
    }
    for name, value in fields.items():
        getattr(writer, f"add_{name}")(value)
    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for name, weight in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:  # RoPE pairs are interleaved in llama.cpp, and split in transformers
            weight = weight.unflatten(0, (-1, 2, 8)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(tensor_names.get_name(name, try_suffixes=(".weight",)), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def get_top_logprobs(record):
    first_token = json.loads(record.responses[0].metadata)["logprobs"][0]
    return [logprob for _, logprob in first_token["top"]]


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp's llama-server is not on the PATH")
def test_llama_server_matches_local_logprobs(model_directory):
    # Half of the vocabulary is partial UTF-8 characters, which the server buffers. The grammar excludes them.
    with run_server("llama-server", "-m", write_gguf(model_directory), "--grammar", "root ::= [a-z]+") as url:
        served_result = run_sample(model_directory, "llama-served.jsonl", base_url=url, new_tokens=1, **GREEDY)
    local_result = run_sample(model_directory, "llama-local.jsonl", new_tokens=1, **GREEDY)
    for served_record, local_record in zip(served_result.dataset, local_result.dataset, strict=True):
        assert get_top_logprobs(served_record) == pytest.approx(get_top_logprobs(local_record), abs=0.01)
