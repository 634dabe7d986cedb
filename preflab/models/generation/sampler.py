"""Sampling from a local model. Each sample has its own random stream, so batching does not change its tokens."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from preflab.models.device import copy_to_device
from preflab.models.generation.calls import SamplingParams
from preflab.models.generation.decoding import CudaGraphDecoder, Decoder, PaddedDecoder, TreeDecoder
from preflab.models.loading.saving import set_stop_tokens
from preflab.models.rendering import Renderer
from preflab.models.scoring.scorer import Scorer

type PromptIds = tuple[int, ...]

UNLIMITED_LENGTH = 2**30
_CPU_KV_CACHE_BYTES = 2**31


class TopLogprobs(NamedTuple):
    """Log-probabilities at one position, before any temperature."""

    logprob: float  # of the sampled token
    top: dict[int, float]  # by token id: the most likely tokens in descending order, then any candidate tokens


@dataclass
class Sample:
    """The sampler appends one entry to each list for each token that it generates."""

    seed: int
    ids: list[int] = field(default_factory=list)
    sampling_logprobs: list[float] = field(default_factory=list)  # after temperature and top-p
    token_logprobs: list[TopLogprobs] = field(default_factory=list)  # empty unless `top_logprobs` is set


class _PromptGroup(NamedTuple):
    prompt: PromptIds
    samples: list[Sample]


@dataclass(frozen=True)
class Sampler:
    scorer: Scorer
    stop_token_ids: list[int]
    max_length: int | None  # of a prompt and its response together
    max_batch_size: int  # in samples

    @classmethod
    def create(
        cls, scorer: Scorer, renderer: Renderer, max_length: int | None, max_batch_size: int | None = None
    ) -> Self:
        """A sampler that stops at the renderer's stop tokens, and at those of the model's generation config."""
        set_stop_tokens(scorer.model, renderer)
        default_batch_size = 128 if scorer.device_config.device.type == "cpu" else 512
        return cls(
            scorer=scorer,
            stop_token_ids=scorer.model.generation_config.eos_token_id,
            max_length=max_length,
            max_batch_size=max_batch_size or default_batch_size,
        )

    def generate_samples(
        self,
        samples_by_prompt: Mapping[PromptIds, list[Sample]],
        sampling_params: SamplingParams,
        candidate_token_ids: Sequence[int] = (),
        response_prefix: Sequence[int] = (),
        newline_token_ids: Sequence[int] = (),
    ) -> Iterator[list[Sample]]:
        """Fill in the samples in place, and yield each batch when it finishes.

        Args:
            candidate_token_ids: Tokens whose log-probabilities are recorded in addition to the top ones.
            response_prefix: The tokens with which an encoder-decoder's response starts.
            newline_token_ids: Additional stop tokens, which do not apply to a response's first token.
        """
        for groups in self._split_into_batches(samples_by_prompt, sampling_params.new_tokens):
            decoder = self._create_decoder(groups, sampling_params.new_tokens, list(response_prefix))
            with self.scorer.device_config.autocast():  # a policy in training has float32 weights
                self._decode_batch(decoder, groups, sampling_params, list(candidate_token_ids), list(newline_token_ids))
            del decoder  # frees its KV cache before the next batch allocates one
            yield [*group.samples for group in groups]

    def _create_decoder(self, groups: list[_PromptGroup], max_new_tokens: int, response_prefix: list[int]) -> Decoder:
        prompts = [list(group.prompt) for group in groups]
        if not self.scorer.is_packed:
            return PaddedDecoder(self.scorer.model, prompts, response_prefix)
        decoder_class = CudaGraphDecoder if self.scorer.uses_flash_attention else TreeDecoder
        slot_count = max(len(group.samples) for group in groups)
        return decoder_class(self.scorer, prompts, slot_count, max_new_tokens - 1)

    @torch.no_grad()
    def _decode_batch(
        self,
        decoder: Decoder,
        groups: list[_PromptGroup],
        sampling_params: SamplingParams,
        candidate_token_ids: list[int],
        newline_token_ids: list[int],
    ) -> None:
        samples = [*group.samples for group in groups]
        prompt_indices = np.repeat(np.arange(len(groups)), [len(group.samples) for group in groups])
        slot_indices = np.concatenate([np.arange(len(group.samples)) for group in groups])
        prompt_lengths = np.array([len(group.prompt) for group in groups])[prompt_indices]
        max_new_tokens = np.minimum(sampling_params.new_tokens, (self.max_length or UNLIMITED_LENGTH) - prompt_lengths)
        generators = (np.random.default_rng(sample.seed) for sample in samples)
        uniforms = np.array([generator.random(sampling_params.new_tokens, np.float32) for generator in generators])

        active = np.arange(len(samples))  # the indices of the unfinished samples, which are the rows of `logits`
        parent_rows = prompt_indices  # each active sample's row in the decoder's latest output
        logits = decoder.prefill()[torch.from_numpy(prompt_indices)]
        for step in range(sampling_params.new_tokens):
            step_uniforms = copy_to_device(uniforms[active, step], logits.device)
            tokens, logprobs = sample_next_token(logits.float(), step_uniforms, sampling_params)
            token_ids = tokens.cpu().numpy()
            for index, token_id, logprob in zip(active, token_ids.tolist(), logprobs.tolist(), strict=True):
                samples[index].ids.append(token_id)
                samples[index].sampling_logprobs.append(logprob)
            if sampling_params.top_logprobs:
                rows = _compute_top_logprobs(logits, tokens, sampling_params.top_logprobs, candidate_token_ids)
                for index, top_logprobs in zip(active, rows, strict=True):
                    samples[index].token_logprobs.append(top_logprobs)

            stop_token_ids = self.stop_token_ids + newline_token_ids if step else self.stop_token_ids
            is_finished = np.isin(token_ids, stop_token_ids) | (step + 1 >= max_new_tokens[active])
            unfinished_rows = np.flatnonzero(~is_finished)
            if not len(unfinished_rows):
                return
            active = active[unfinished_rows]
            tokens = tokens[copy_to_device(unfinished_rows, tokens.device)]
            logits = decoder.decode_step(
                tokens, prompt_indices[active], slot_indices[active], parent_rows[unfinished_rows]
            )
            parent_rows = np.arange(len(active))

    def _split_into_batches(
        self, samples_by_prompt: Mapping[PromptIds, list[Sample]], max_new_tokens: int
    ) -> Iterator[list[_PromptGroup]]:
        """The longest prompts come first, which minimises padding and makes an out-of-memory error occur early."""
        groups = [
            _PromptGroup(prompt, samples_by_prompt[prompt][start : start + self.max_batch_size])
            for prompt in sorted(samples_by_prompt, key=len, reverse=True)
            for start in range(0, len(samples_by_prompt[prompt]), self.max_batch_size)
        ]
        cache_capacity = self._estimate_cache_capacity()
        start = 0
        while start < len(groups):
            prompt_length = len(groups[start].prompt)
            slot_count = max(len(group.samples) for group in groups[start : start + self.max_batch_size])
            if self.scorer.is_packed and not self.scorer.uses_flash_attention:  # SharedPrefixKVCache
                tokens_per_group = prompt_length + slot_count * max_new_tokens
            else:
                tokens_per_group = slot_count * (prompt_length + max_new_tokens)

            group_count = min(self.max_batch_size // slot_count, cache_capacity // tokens_per_group)
            if not self.scorer.is_packed:  # PaddedDecoder prefills all prompts in one forward pass
                group_count = min(group_count, 4 * self.scorer.token_budget // prompt_length)
            group_count = max(group_count, 1)
            yield groups[start : start + group_count]
            start += group_count

    def _estimate_cache_capacity(self) -> int:
        """The number of tokens whose keys and values fit in memory."""
        config = self.scorer.model.config.get_text_config()
        device_config = self.scorer.device_config
        head_count = getattr(config, "num_attention_heads", 1)
        kv_head_count = getattr(config, "num_key_value_heads", None) or head_count
        head_dim = getattr(config, "head_dim", None) or config.hidden_size // head_count
        bytes_per_token = 2 * config.num_hidden_layers * kv_head_count * head_dim * device_config.dtype.itemsize
        if device_config.device.type != "cuda":
            return int(_CPU_KV_CACHE_BYTES // bytes_per_token)

        # Autocast caches a bfloat16 copy of each trainable float32 weight.
        cast_weights = [weight for weight in self.scorer.parameters() if weight.dtype != device_config.dtype]
        free_bytes = device_config.get_free_memory() - 2 * sum(weight.numel() for weight in cast_weights)
        return int(max(free_bytes // 2, 0) // bytes_per_token)


def sample_next_token(logits: Tensor, uniforms: Tensor, sampling_params: SamplingParams) -> tuple[Tensor, Tensor]:
    """Inverse transform sampling with temperature and top-p (nucleus) filtering.

    logits: [rows, vocabulary]. uniforms: [rows], from U[0, 1).
    Returns the token ids and their log-probabilities under the filtered distribution, each [rows].
    """
    if sampling_params.temperature == 0:
        return logits.argmax(-1), torch.zeros_like(uniforms)

    probabilities = (logits / sampling_params.temperature).softmax(-1)
    sorted_token_ids = None
    if sampling_params.top_p < 1:
        probabilities, sorted_token_ids = probabilities.sort(descending=True)
        is_in_nucleus = probabilities.cumsum(-1) - probabilities < sampling_params.top_p
        probabilities = probabilities * is_in_nucleus

    cumulative = probabilities.cumsum(-1)
    total = cumulative[:, -1:]
    indices = torch.searchsorted(cumulative, uniforms[:, None] * total, right=True).clamp(max=logits.shape[1] - 1)
    token_ids = indices if sorted_token_ids is None else sorted_token_ids.gather(1, indices)
    logprobs = (probabilities.gather(1, indices) / total).log()
    return token_ids[:, 0], logprobs[:, 0]


def _compute_top_logprobs(
    logits: Tensor, tokens: Tensor, top_count: int, candidate_token_ids: list[int]
) -> Iterator[TopLogprobs]:
    logprobs = logits.log_softmax(-1, dtype=torch.float32)
    candidates = tokens.new_tensor(candidate_token_ids).expand(len(tokens), -1)
    token_ids = torch.cat([tokens[:, None], logprobs.topk(top_count).indices, candidates], 1)
    rows = zip(token_ids.tolist(), logprobs.gather(1, token_ids).tolist(), strict=True)
    for (_, *top_ids), (sampled_logprob, *top_logprobs) in rows:
        yield TopLogprobs(sampled_logprob, dict(zip(top_ids, top_logprobs, strict=True)))
