"""The generation backend for a causal or encoder-decoder transformers model in this process."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

from msgspec.structs import replace

from preflab.files import StrPath, compute_fingerprint
from preflab.models.device import retain_freed_memory
from preflab.models.generation.calls import (
    Completion,
    CompletionCallback,
    CompletionRequest,
    SamplingParams,
    TokenLogprob,
    parse_option_letter,
)
from preflab.models.generation.sampler import UNLIMITED_LENGTH, PromptIds, Sample, Sampler, TopLogprobs
from preflab.models.loading.references import LoadedModel
from preflab.models.loading.source import ModelSource
from preflab.models.loading.weights import get_context_length, load_model, load_renderer
from preflab.models.precision import select_device_config
from preflab.models.rendering import Renderer, RenderError
from preflab.models.scoring.scorer import Scorer
from preflab.records.record import Record, format_transcript

_OPTION_PREFIX = "("  # starts the response to a multiple-choice question, so that the next token is a letter
_MAX_OPTION_TOKEN_LENGTH = 4  # in characters, including spaces and brackets
_DEFAULT_ENCODER_LENGTH = 4096  # for an encoder with relative positions, whose config has no maximum


class _PendingRequest(NamedTuple):
    request_index: int
    prompt_token_count: int  # 0 for all but the first sample of a prompt, since they share one prefill


class LocalModel:
    """Loads its weights on first use. The sampling defaults in the checkpoint's generation config are ignored."""

    def __init__(
        self,
        model: StrPath | LoadedModel | ModelSource,
        precision: str = "auto",
        template: str = "auto",
        max_batch_size: int | None = None,
    ) -> None:
        self.source = ModelSource.resolve(model)
        self.device_config = select_device_config(self.source, precision)
        self.model_identity = self.source.provenance_identity
        self.identity = compute_fingerprint(self.source.identity, self.device_config.precision, template)
        self._template = template
        self._max_batch_size = max_batch_size

    @cached_property
    def renderer(self) -> Renderer:
        return load_renderer(self.source, self._template, follow_tokenizer=True)

    @cached_property
    def sampler(self) -> Sampler:
        model = load_model(self.source, "policy", self.device_config.dtype, allow_seq2seq=True)
        max_length = None if self.source.is_seq2seq else get_context_length(self.source)
        scorer = Scorer(model, "policy", self.device_config)
        return Sampler.create(scorer, self.renderer, max_length, self._max_batch_size)

    @property
    def wraps_plain(self) -> bool:
        return self.renderer.as_chat or self.source.is_seq2seq

    @retain_freed_memory()
    def complete(
        self, requests: Sequence[CompletionRequest], sampling_params: SamplingParams, on_completion: CompletionCallback
    ) -> None:
        prefix_ids = self._tokenize_option_prefix() if sampling_params.options else []
        max_prompt_length = self._get_max_prompt_length()
        samples_by_prompt: dict[PromptIds, list[Sample]] = {}
        pending_by_sample_id: dict[int, _PendingRequest] = {}
        for index, request in enumerate(requests):
            try:
                prompt = self._render_prompt(request.record, _OPTION_PREFIX if prefix_ids else "", max_prompt_length)
            except RenderError as error:
                on_completion(index, Completion(failure=str(error)))
                continue
            sample = Sample(request.seed)
            pending_by_sample_id[id(sample)] = _PendingRequest(index, 0 if prompt in samples_by_prompt else len(prompt))
            samples_by_prompt.setdefault(prompt, []).append(sample)

        batches = self.sampler.generate_samples(
            samples_by_prompt,
            replace(sampling_params, new_tokens=1) if sampling_params.options else sampling_params,
            candidate_token_ids=self._find_option_token_ids(sampling_params.options),
            response_prefix=prefix_ids,
            newline_token_ids=self._newline_token_ids if sampling_params.one_line else [],
        )
        for batch in batches:
            for sample in batch:
                index, prompt_token_count = pending_by_sample_id[id(sample)]
                record = requests[index].record
                on_completion(index, self._create_completion(record, sample, prompt_token_count, sampling_params))

    @cached_property
    def _decode_token(self) -> Callable[[int], str]:
        return cache(partial(self.renderer.tokenizer.decode, clean_up_tokenization_spaces=False))

    @cached_property
    def _newline_token_ids(self) -> list[int]:
        tokenizer = self.renderer.tokenizer
        vocabulary = [[token_id] for token_id in range(len(tokenizer))]
        texts = tokenizer.batch_decode(vocabulary, clean_up_tokenization_spaces=False)
        return [token_id for token_id, text in enumerate(texts) if "\n" in text]

    def _tokenize_option_prefix(self) -> list[int]:
        """Empty if the tokenizer merges the prefix with the letter, as in vocabularies where "(A" is one token."""
        texts = [_OPTION_PREFIX, _OPTION_PREFIX + "A"]
        prefix_ids, ids_with_letter = self.renderer.tokenizer(texts, add_special_tokens=False)["input_ids"]
        return list(prefix_ids) if ids_with_letter[: len(prefix_ids)] == prefix_ids else []

    def _find_option_token_ids(self, options: Sequence[str]) -> list[int]:
        """The tokens that consist of one of the letters in `options`, with any spaces or brackets."""
        if not options:
            return []
        candidate_ids = (
            token_id
            for token, token_id in self.renderer.tokenizer.get_vocab().items()
            if len(token) <= _MAX_OPTION_TOKEN_LENGTH and any(letter in token for letter in options)
        )
        return sorted(
            token_id for token_id in candidate_ids if parse_option_letter(self._decode_token(token_id)) in options
        )

    def _get_max_prompt_length(self) -> int:
        default_length = _DEFAULT_ENCODER_LENGTH if self.source.is_seq2seq else UNLIMITED_LENGTH
        return (get_context_length(self.source) or default_length) - 1

    def _render_prompt(self, record: Record, response_prefix: str, max_length: int) -> PromptIds:
        self.renderer.check_control_tokens(record.messages)
        if self.source.is_seq2seq:
            ids = self.renderer.tokenizer(format_transcript(record.to_messages()), verbose=False)["input_ids"]
        else:
            ids = self.renderer.render_prompt(record, response_prefix)
        if len(ids) > max_length:
            raise RenderError("the prompt fills the model's context")
        return tuple(ids)

    def _create_completion(
        self, record: Record, sample: Sample, prompt_token_count: int, sampling_params: SamplingParams
    ) -> Completion:
        has_stopped = sample.ids[-1] in self.sampler.stop_token_ids
        text_ids = sample.ids[:-1] if has_stopped else sample.ids
        tokens = list(map(self._decode_logprobs, sample.ids, sample.token_logprobs, strict=False))
        return Completion(
            text=self.renderer.decode_response(text_ids, is_chat=self.wraps_plain or bool(record.messages)),
            cut=not has_stopped and not sampling_params.options,
            ids=sample.ids,
            tokens=tokens or None,
            prompt_tokens=prompt_token_count,
            completion_tokens=len(sample.ids),
        )

    def _decode_logprobs(self, token_id: int, logprobs: TopLogprobs) -> TokenLogprob:
        top_ids = sorted(logprobs.top, key=logprobs.top.__getitem__, reverse=True)
        top = [(self._decode_token(top_id), logprobs.top[top_id]) for top_id in top_ids]
        return TokenLogprob(text=self._decode_token(token_id), logprob=logprobs.logprob, top=top)
