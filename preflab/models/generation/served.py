"""A backend for any server that implements OpenAI's chat completions API.

Each sample is a separate request, because some servers ignore `n`.
"""

import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any
from urllib.parse import urlsplit

import openai
from openai.lib import rate_limit_retry_budget

from preflab.errors import PreflabError
from preflab.files import compute_fingerprint
from preflab.models.generation.calls import Completion, CompletionCallback, CompletionRequest, SamplingParams
from preflab.models.generation.chat_response import parse_chat_response
from preflab.models.generation.settings import ModelSettings
from preflab.records.record import from_json

_RATE_LIMIT_BUDGET_SECONDS = 600  # the total time for which one request retries status 429
_MAX_INITIAL_REJECTIONS = 50  # with more rejections before any success, the cause is not in the prompts
_OPTIONAL_FIELDS = ("generation_config", "logprobs", "seed", "max_tokens")
_PROMPT_ERROR = re.compile(
    r"context[ _](length|size|window)|too long|maximum.{0,30}tokens|content[ _](filter|policy|management)",
    re.IGNORECASE,
)
_RESUME_REMEDY = "Run again to resume: the finished calls are saved."


class _CancelledError(openai.OpenAIError):
    """The openai client propagates an OpenAIError without retrying."""


class ServedModel:
    wraps_plain = True

    def __init__(self, name: str, settings: ModelSettings) -> None:
        assert settings.base_url
        self.model_identity = name
        explicit_server_type = [settings.server_type] if settings.server_type else []
        self.identity = compute_fingerprint(settings.base_url.rstrip("/"), name, *explicit_server_type)
        self._settings = settings
        self._server_type = settings.server_type
        self._unsupported_fields: set[str] = set()
        self._has_succeeded = False
        self._rejection_count = 0
        self._cancelled = threading.Event()

        self._api_key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise PreflabError("OPENAI_API_KEY contains a character that is not printable ASCII.")
        http_client = openai.DefaultHttpxClient(
            follow_redirects=False,  # a redirect could send the prompt to a host that the user did not name
            event_hooks={"request": [self._raise_if_cancelled]},
        )
        self._client = openai.OpenAI(
            base_url=settings.base_url,
            api_key=self._api_key or "none",
            timeout=settings.timeout,
            max_retries=settings.retries,
            http_client=http_client,
        )

    def complete(
        self, requests: Sequence[CompletionRequest], sampling_params: SamplingParams, on_completion: CompletionCallback
    ) -> None:
        self._cancelled.clear()
        if sampling_params.temperature and self._server_type is None:
            self._server_type = "transformers" if self._is_uvicorn_server() else "openai"

        def process_request(index: int) -> None:
            if self._cancelled.is_set():
                return
            try:
                on_completion(index, self._fetch_completion(requests[index], sampling_params))
            except _CancelledError:
                pass
            except BaseException:
                self._cancelled.set()
                raise

        # After an error or an interrupt, the executor waits for the requests in flight, so their results are saved.
        with ThreadPoolExecutor(self._settings.concurrency) as executor:
            try:
                futures = [executor.submit(process_request, index) for index in range(len(requests))]
                for future in as_completed(futures):
                    future.result()
            finally:
                self._cancelled.set()

    def _raise_if_cancelled(self, _http_request: object) -> None:
        """Runs before each attempt, and so ends the openai client's retry loop."""
        if self._cancelled.is_set():
            raise _CancelledError

    def _is_uvicorn_server(self) -> bool:
        """`transformers serve` runs on uvicorn. Other uvicorn servers ignore its extra field, or reject it by name."""
        try:
            response: Any = self._client.with_options(max_retries=0, timeout=10).models.with_raw_response.list()
        except openai.APIStatusError as error:
            response = error.response
        except openai.APIError:
            return False
        return "uvicorn" in response.headers.get("server", "")

    def _build_body(self, request: CompletionRequest, sampling_params: SamplingParams) -> dict[str, Any]:
        length_field = "max_completion_tokens" if "max_tokens" in self._unsupported_fields else "max_tokens"
        body = {
            "model": self.model_identity,
            "messages": [message.to_chat_dict() for message in request.record.to_messages()],
            length_field: sampling_params.new_tokens,
            "temperature": sampling_params.temperature,
            "top_p": sampling_params.top_p,
            **from_json(request.record.tools),
        }
        if "seed" not in self._unsupported_fields:
            body["seed"] = request.seed
        if sampling_params.top_logprobs and "logprobs" not in self._unsupported_fields:
            body |= {"logprobs": True, "top_logprobs": sampling_params.top_logprobs}
        # Without do_sample, `transformers serve` decodes greedily at any temperature.
        needs_do_sample = self._server_type == "transformers" and sampling_params.temperature > 0
        if needs_do_sample and "generation_config" not in self._unsupported_fields:
            body["extra_body"] = {"generation_config": '{"do_sample": true, "top_k": 0}'}
        return body

    def _fetch_completion(self, request: CompletionRequest, sampling_params: SamplingParams) -> Completion:
        """Send the request. If the server rejects an optional field, send it again without that field."""
        while True:
            body = self._build_body(request, sampling_params)
            try:
                return self._post_body(body)
            except openai.APITimeoutError:
                raise self._create_error("no response within --timeout", _RESUME_REMEDY) from None
            except openai.APIConnectionError:
                raise self._create_error("no connection", _RESUME_REMEDY) from None
            except openai.APIStatusError as error:
                if failure := self._handle_status_error(error, body):
                    return Completion(failure=failure)

    def _post_body(self, body: dict[str, Any]) -> Completion:
        """The openai client retries timeouts, connection errors and error statuses, but not a malformed body."""
        for attempt in range(self._settings.retries + 1):
            if attempt:
                self._cancelled.wait(min(0.5 * 2 ** (attempt - 1), 8))
            with rate_limit_retry_budget(_RATE_LIMIT_BUDGET_SECONDS):
                response = self._client.chat.completions.with_raw_response.create(**body)
            if completion := parse_chat_response(response.content):
                self._has_succeeded = True
                return completion
        raise self._create_error("a response that is not a chat completion", _RESUME_REMEDY)

    def _handle_status_error(self, error: openai.APIStatusError, body: dict[str, Any]) -> str | None:
        """Return the reason if only this prompt failed, or None if the request must be resent. Otherwise raise."""
        status = error.status_code
        message = " ".join(error.response.text.split())
        if status == 413 or (status in (400, 422) and _PROMPT_ERROR.search(message)):
            return "the server refused the prompt, for its length or content"

        sent_fields = {*body, *body.get("extra_body", {})}
        rejected_fields = [name for name in _OPTIONAL_FIELDS if name in sent_fields and name in message]
        if status in (400, 403, 422) and rejected_fields:
            self._unsupported_fields.add(rejected_fields[0])
            return None

        if status in (400, 422) and (self._has_succeeded or self._rejection_count < _MAX_INITIAL_REJECTIONS):
            self._rejection_count += 1
            return f"the server refused it: {self._redact_api_key(message)[:200]}"

        cause = "status 401" if status == 401 else f"status {status}: {message}"  # a 401 may quote part of the key
        is_transient = status in (408, 409, 429) or status >= 500
        remedy = _RESUME_REMEDY if is_transient else "Check --base-url, --model and OPENAI_API_KEY."
        raise self._create_error(cause, remedy) from None

    def _create_error(self, cause: str, remedy: str) -> PreflabError:
        host = urlsplit(self._settings.base_url or "").netloc
        return PreflabError(f"The server at {host} gave {self._redact_api_key(cause)[:300]}. {remedy}")

    def _redact_api_key(self, text: str) -> str:
        return text.replace(self._api_key, "[KEY]") if self._api_key else text
