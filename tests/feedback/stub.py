"""A chat completions server on the loopback interface, whose responses each test defines."""

import json
import math
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from openai.types.chat import ChatCompletion


def create_http_response(text, *positions, finish="stop"):
    """(status, body, headers). Each position is a list of (token, probability), with the sampled token first."""

    def create_entry(token, probability):
        return {"token": token, "logprob": math.log(probability) if probability else -9999.0}

    content = [
        create_entry(*position[0]) | {"top_logprobs": [create_entry(*alternative) for alternative in position]}
        for position in positions
    ]
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": text},
        "logprobs": {"content": content} if content else None,
    }
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    body = {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "usage": usage, "choices": [choice]}
    return 200, ChatCompletion.model_validate(body, strict=True).model_dump_json(), {}


class StubServer(ThreadingHTTPServer):
    """`answer(request)` returns the completion's text, or (status, body, headers)."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.authorization = None
        self.server_header = "stub"
        self.shutdown_event = threading.Event()
        self.answer = lambda request: f"reply {request['seed']}"

    def queue_responses(self, *responses):
        """Return `responses` in order, and then fall back to the current `answer`. A callable gets the request."""
        queue = list(responses)
        fallback = self.answer

        def pop_response(request):
            response = queue.pop(0) if queue else fallback
            return response(request) if callable(response) else response

        self.answer = pop_response

    def block_until_shutdown(self, _request):
        self.shutdown_event.wait()
        return "late"


@contextmanager
def run_stub_server():
    with pytest.MonkeyPatch.context() as patch, StubServer() as server:
        patch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown_event.set()
            server.shutdown()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.authorization = self.headers["Authorization"]
        response = self.server.answer(request)
        status, body, headers = create_http_response(response) if isinstance(response, str) else response
        with suppress(OSError):  # the client timed out, or was killed
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

    def version_string(self):
        return self.server.server_header

    def log_message(self, *_):
        pass
