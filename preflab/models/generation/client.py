"""The client through which commands generate text. It caches each completion, so no request is sent twice."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from preflab.files import compute_fingerprint
from preflab.models.generation.calls import Backend, Completion, CompletionRequest, SamplingParams
from preflab.models.generation.completion_cache import CompletionCache
from preflab.progress import track_progress
from preflab.records.record import Record


@dataclass
class Usage:
    requests: int = 0  # sent in this run; in a dry run, the number that a real run would send
    reused: int = 0  # answered from the cache, or by an identical request in this run
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cut: int = 0  # completions that were truncated at the length limit
    failed: dict[str, int] = field(default_factory=dict)  # by reason

    def __post_init__(self) -> None:
        self.failed = Counter(self.failed)  # msgspec cannot decode a field that is annotated as a Counter


@dataclass
class Client:
    name: str  # recorded as the author of its responses and the annotator of its votes
    backend: Backend
    cache: CompletionCache | None = None
    usage: Usage = field(default_factory=Usage)
    seed: int = 0
    is_dry_run: bool = False  # count the requests and return placeholders, without calling the backend

    def generate_completions(self, records: Sequence[Record], sampling_params: SamplingParams) -> list[Completion]:
        """One completion for each record's prompt."""
        return [completion for (completion,) in self.generate_samples(records, sampling_params, 1)]

    def generate_samples(
        self, records: Sequence[Record], sampling_params: SamplingParams, sample_count: int
    ) -> list[list[Completion]]:
        """Completions with shape [len(records)][sample_count]."""
        requests_by_record = [self._create_requests(record, sampling_params, sample_count) for record in records]
        requests = {**record_requests for record_requests in requests_by_record}
        completions = self._read_cached_completions(requests)
        uncached = {key: request for key, request in requests.items() if key not in completions}
        self.usage.requests += len(uncached)
        self.usage.reused += len(records) * sample_count - len(uncached)

        if self.is_dry_run:
            completions |= {key: _create_placeholder(key, sampling_params) for key in uncached}
        elif uncached:
            completions |= self._send_requests(uncached, sampling_params)

        samples = [[completions[key] for key in record_requests] for record_requests in requests_by_record]
        for completion in (*record_samples for record_samples in samples):
            if completion.failure:
                self.usage.failed[completion.failure] += 1
            if completion.cut and not sampling_params.options:
                self.usage.cut += 1
        return samples

    def _create_requests(
        self, record: Record, sampling_params: SamplingParams, sample_count: int
    ) -> dict[str, CompletionRequest]:
        """The requests for one prompt, by cache key. Seeds depend on the prompt's content, and not on its index."""
        context = msgspec.to_builtins((record.prompt, record.messages, record.tools))
        context_and_params = [*context, msgspec.to_builtins(sampling_params)]
        first_seed = int(compute_fingerprint(self.seed, context), 16) % 2**30
        return {
            compute_fingerprint(self.backend.identity, context_and_params, seed): CompletionRequest(record, seed)
            for seed in range(first_seed, first_seed + sample_count)
        }

    def _read_cached_completions(self, requests: dict[str, CompletionRequest]) -> dict[str, Completion]:
        if self.cache is None:
            return {}
        return {key: completion for key in requests if (completion := self.cache.read_completion(key))}

    def _send_requests(
        self, requests: dict[str, CompletionRequest], sampling_params: SamplingParams
    ) -> dict[str, Completion]:
        keys = list(requests)
        completions = {}
        lock = threading.Lock()

        def store_completion(index: int, completion: Completion) -> None:
            if sampling_params.one_line:
                completion = completion.truncate_to_first_line()
            with lock:
                if self.cache and not completion.failure:
                    self.cache.write_completion(keys[index], completion)
                completions[keys[index]] = completion
                self.usage.prompt_tokens += completion.prompt_tokens
                self.usage.completion_tokens += completion.completion_tokens
                progress_bar.update()

        with track_progress(keys, self.name) as progress_bar:
            self.backend.complete(list(requests.values()), sampling_params, store_completion)
        return completions


def _create_placeholder(key: str, sampling_params: SamplingParams) -> Completion:
    """The text contains `key`, so that follow-up prompts that quote different placeholders are counted separately."""
    first_option = sampling_params.options[0] if sampling_params.options else ""
    return Completion(f"{key}\n{first_option}")
