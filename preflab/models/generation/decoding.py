"""Next-token logits for a batch of samples. Each prompt is prefilled once, and finished rows leave the batch."""

import inspect
from typing import Any, ClassVar, Protocol, override

import numpy as np
import torch
from torch import Tensor
from torch.distributed.fsdp import FSDPModule

from preflab.errors import PreflabError
from preflab.models.device import copy_to_device
from preflab.models.generation.shared_prefix_cache import SharedPrefixKVCache
from preflab.models.rendering import TokenSequence
from preflab.models.scoring.scorer import Scorer
from preflab.models.scoring.static_cache import StaticKVCache
from preflab.progress import log_message
from preflab.text import get_first_line

_MIN_GRAPH_ROWS = 128  # below this, memory bandwidth for the weights bounds a step, so a smaller graph is no faster


class Decoder(Protocol):
    def prefill(self) -> Tensor:
        """Process the prompts. Returns the logits of each prompt's first response token, [prompts, vocabulary]."""

    def decode_step(
        self, tokens: Tensor, prompt_indices: np.ndarray, slot_indices: np.ndarray, parent_rows: np.ndarray
    ) -> Tensor:
        """Append one token to each unfinished sample. Returns the next logits, [rows, vocabulary].

        Args:
            tokens: [rows], the token sampled for each row.
            prompt_indices: [rows], each row's prompt.
            slot_indices: [rows], each row's index among the samples of its prompt.
            parent_rows: [rows], the row of the previous call's logits from which each token was sampled.
        """


class TreeDecoder:
    """For packed architectures: the prompts are prefilled as a prefix tree, and samples share their prompt's cache."""

    cache_type: ClassVar[Any] = SharedPrefixKVCache

    def __init__(self, scorer: Scorer, prompts: list[list[int]], slot_count: int, step_count: int) -> None:
        """`slot_count` is the maximum number of samples per prompt, and `step_count` that of decode steps."""
        self._scorer = scorer
        self._device = scorer.device_config.device
        self._prompts = prompts
        self._prompt_lengths = np.array([len(prompt) for prompt in prompts])
        self._slot_count = slot_count
        self._step_index = 0
        self._head_weight: Tensor | None = None
        self._kv_cache: Any = None
        if step_count:
            self._kv_cache = self.cache_type(self._prompt_lengths, slot_count, step_count, self._device)

    def prefill(self) -> Tensor:
        scorer = self._scorer
        self._head_weight = scorer.cast_head_weight()
        sequences = [TokenSequence.from_parts(prompt, []) for prompt in self._prompts]
        logits_by_prompt: dict[int, Tensor] = {}
        for prompt_indices in scorer.pack_groups([[sequence] for sequence in sequences]):
            inputs, paths = scorer.build_model_inputs([sequences[index].ids for index in prompt_indices])
            if self._kv_cache is not None:
                self._kv_cache.prepare_prefill(prompt_indices, paths)
            last_indices = copy_to_device([path[-1] for path in paths], self._device)
            output = scorer.transformer.base_model(**inputs, kv_cache=self._kv_cache, output_indices=last_indices)
            logits = scorer.compute_logits(output.last_hidden_state[0, last_indices], self._head_weight)
            logits_by_prompt.update(zip(prompt_indices, logits, strict=True))
        return torch.stack([logits_by_prompt[index] for index in range(len(sequences))])

    def decode_step(
        self, tokens: Tensor, prompt_indices: np.ndarray, slot_indices: np.ndarray, parent_rows: np.ndarray
    ) -> Tensor:
        self._kv_cache.prepare_decode_step(prompt_indices, slot_indices)
        positions = self._prompt_lengths[prompt_indices] + self._step_index
        self._step_index += 1
        return self._compute_logits(tokens, copy_to_device(positions, self._device))

    def _compute_logits(self, tokens: Tensor, positions: Tensor) -> Tensor:
        output = self._scorer.transformer.base_model(
            input_ids=tokens[None],
            position_ids=positions[None],
            attention_mask=torch.empty(1, 1, 0, 0, device=self._device),  # given a 4-D mask, the model builds none
            kv_cache=self._kv_cache,
            use_cache=False,
        )
        return self._scorer.compute_logits(output.last_hidden_state[0], self._head_weight)


class CudaGraphDecoder(TreeDecoder):
    """For the FlashAttention path: a decode step is captured as a CUDA graph, and replayed with one launch per token.

    A graph has a fixed number of rows. A finished row is computed at position 0 and ignored, until at most half the
    rows are unfinished and a smaller graph is captured.
    """

    cache_type = StaticKVCache
    _graph_regions = np.empty(0, np.int64)  # [graph rows] the cache region of each row, in ascending order

    @override
    def decode_step(
        self, tokens: Tensor, prompt_indices: np.ndarray, slot_indices: np.ndarray, parent_rows: np.ndarray
    ) -> Tensor:
        regions = prompt_indices * self._slot_count + slot_indices
        positions = self._prompt_lengths[prompt_indices] + self._step_index
        if self._step_index == 0 or len(self._graph_regions) >= 2 * max(len(regions), _MIN_GRAPH_ROWS):
            self._capture_step(regions, tokens, positions)
        self._step_index += 1

        graph_rows = np.searchsorted(self._graph_regions, regions)
        graph_positions = np.zeros_like(self._graph_regions)
        graph_positions[graph_rows] = positions
        device_rows = copy_to_device(graph_rows, self._device)
        self._static_tokens[device_rows] = tokens
        self._static_positions.copy_(copy_to_device(graph_positions, self._device))
        return self._replay_step()[device_rows]

    def _capture_step(self, regions: np.ndarray, tokens: Tensor, positions: np.ndarray) -> None:
        self._graph_regions = regions
        self._static_tokens = tokens.clone()
        self._static_positions = copy_to_device(positions, self._device)
        self._kv_cache.select_regions(regions)
        self._graph: torch.cuda.CUDAGraph | None = None
        # FSDP's hooks wait on other streams, and bitsandbytes' kernels are not tested under capture.
        is_quantized = getattr(self._scorer.transformer, "is_quantized", False)
        if self._device.type != "cuda" or isinstance(self._scorer, FSDPModule) or is_quantized:
            return
        # This eager step also initialises cuBLAS and fills autocast's weight cache, which must not be captured.
        expected_logits = self._run_step()
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # NCCL's watchdog thread may poll
                self._static_logits = self._run_step()
            graph.replay()
            torch.testing.assert_close(self._static_logits, expected_logits, rtol=0.02, atol=0.1)
        except (RuntimeError, AssertionError) as error:
            log_message(f"Decoding without a CUDA graph, which failed its startup check: {get_first_line(error)}")
        else:
            self._graph = graph

    def _replay_step(self) -> Tensor:
        if self._graph is None:
            return self._run_step()
        self._graph.replay()
        return self._static_logits

    def _run_step(self) -> Tensor:
        self._kv_cache.set_positions(self._static_positions)
        return self._compute_logits(self._static_tokens, self._static_positions)


class PaddedDecoder:
    """For all other models: padded rows, with transformers' KV cache."""

    def __init__(self, model: Any, prompts: list[list[int]], response_prefix: list[int]) -> None:
        """`response_prefix` starts the decoder input of an encoder-decoder. Other models have it in their prompts."""
        self._model = model
        self._response_prefix = response_prefix
        self._is_seq2seq = model.config.is_encoder_decoder
        self._kv_cache: Any = None
        base_model = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._forward_parameters = inspect.signature(base_model.forward).parameters

        prompt_lengths = np.array([len(prompt) for prompt in prompts])
        attention_mask = np.arange(prompt_lengths.max()) < prompt_lengths[:, None]
        if not self._is_seq2seq:
            attention_mask = attention_mask[:, ::-1].copy()  # left padding
        input_ids = np.zeros(attention_mask.shape, np.int64)
        input_ids[attention_mask] = np.concatenate(prompts)
        self._input_ids = torch.as_tensor(input_ids, device=model.device)
        self._attention_mask = torch.as_tensor(attention_mask, device=model.device).long()

    def prefill(self) -> Tensor:
        if not self._is_seq2seq:
            return self._compute_logits(self._input_ids)
        encoder_output = self._model.get_encoder()(input_ids=self._input_ids, attention_mask=self._attention_mask)
        self._encoder_states = encoder_output.last_hidden_state
        decoder_ids = [self._model.generation_config.decoder_start_token_id, *self._response_prefix]
        return self._compute_logits(self._input_ids.new_tensor(decoder_ids).expand(len(self._input_ids), -1))

    def decode_step(
        self, tokens: Tensor, prompt_indices: np.ndarray, slot_indices: np.ndarray, parent_rows: np.ndarray
    ) -> Tensor:
        if self._kv_cache is None:
            raise PreflabError(
                f"{self._model.config.model_type} models return no KV cache, so they cannot be sampled locally. "
                "Serve the model, and use --base-url."
            )
        if not np.array_equal(parent_rows, np.arange(len(self._attention_mask))):
            row_indices = torch.as_tensor(parent_rows, device=tokens.device)
            self._kv_cache.reorder_cache(row_indices)
            self._attention_mask = self._attention_mask[row_indices]
            if self._is_seq2seq:
                self._encoder_states = self._encoder_states[row_indices]
        if not self._is_seq2seq:
            self._attention_mask = torch.nn.functional.pad(self._attention_mask, (0, 1), value=1)
        return self._compute_logits(tokens[:, None])

    def _compute_logits(self, input_ids: Tensor) -> Tensor:
        inputs: dict[str, Any] = {"attention_mask": self._attention_mask, "cache": self._kv_cache, "use_cache": True}
        if self._is_seq2seq:
            inputs |= {"decoder_input_ids": input_ids, "encoder_outputs": (self._encoder_states,)}
        else:
            inputs["input_ids"] = input_ids
            position_ids = (self._attention_mask.cumsum(1) - 1).clamp(min=0)
            optional_inputs = {"position_ids": position_ids[:, -input_ids.shape[1] :], "logits_to_keep": 1}
            inputs |= {name: value for name, value in optional_inputs.items() if name in self._forward_parameters}
        output = self._model(**inputs)
        self._kv_cache = getattr(output, "cache", None)
        return output.logits[:, -1]
