"""The scoring pass: log-probabilities, values or rewards for many sequences, with each shared prefix computed once."""

import gc
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from preflab.errors import PreflabError
from preflab.models.device import DeviceConfig, copy_to_device
from preflab.models.rendering import TokenSequence
from preflab.models.scoring.attention import TreeMask, can_pack, enable_tree_attention
from preflab.models.scoring.compilation import can_compile, compile_layer
from preflab.models.scoring.flash_attention import TreeChains
from preflab.models.scoring.kernel_check import can_use_flash_attention
from preflab.models.scoring.kernels import enable_cpu_kernels, enable_gpu_kernels, enable_sparse_mlp
from preflab.models.scoring.linear_logprobs import LinearLogprobs, compute_float32_logits
from preflab.models.scoring.packing import pack_by_length, pack_by_prefix
from preflab.models.scoring.prefix_tree import build_tree, count_common_tokens, count_tree_tokens
from preflab.models.scoring.token_logprobs import TokenLogprobs
from preflab.progress import log_message, track_progress

# "policy" gives a log-probability for each token in the loss mask, and "value" a value estimate before each of them.
# "reward" gives one scalar for each sequence, at its last token.
type Head = Literal["policy", "reward", "value"]
type SequenceGroup = Sequence[TokenSequence]  # sequences that share a prompt, and so belong in one micro-batch

_DEFAULT_GROUP_BUDGET = 4096
_CHECKPOINTING_GROUP_BUDGET = 1024  # if this does not fit, activation checkpointing precedes a smaller budget
_MIN_GROUP_BUDGET = 128


class Reduction(NamedTuple):
    per_token: bool = False  # if False, each sequence's values are summed
    temperature: float = 1.0  # divides the logits


SUM_REDUCTION = Reduction()


@dataclass(frozen=True)
class PackedBatch:
    """One micro-batch. The head computes n distinct values, which sequences with a common prefix share."""

    inputs: dict[str, Any]  # the model's keyword arguments
    output_indices: Tensor  # [n] the index of each value in the flattened [rows, length] hidden states
    unique_output_indices: Tensor  # the last layer's MLP runs only on these tokens
    targets: Tensor  # [n] the token that each log-probability is for; empty for a reward head
    gather_indices: Tensor  # [sum(value_counts)] each sequence's values in order, as indices into the n values
    value_counts: list[int]  # for each sequence
    reduction: Reduction


class Scorer(nn.Module):
    """Wraps a model in one forward call, so that DDP and autocast cover the whole pass, including the head.

    It patches `model` in place. Architectures that are not verified on a prefix tree get ordinary padded batches.
    """

    def __init__(self, model: Any, head: Head, device_config: DeviceConfig, token_budget: int | None = None) -> None:
        super().__init__()
        self.model = model.to(device_config.device)
        self.head = head
        self.device_config = device_config
        self.token_budget = token_budget or device_config.token_budget
        # A group above this many tokens is split. That computes its prompt twice, so the default is high.
        self.group_budget = token_budget or _DEFAULT_GROUP_BUDGET
        self.is_packed = can_pack(model.config)
        self.uses_flash_attention = self.is_packed and can_use_flash_attention(model.config, device_config)
        self.is_compiled = False
        self._is_checkpointed = False

        if head == "reward" and self._is_encoder:
            model.float()
        if device_config.is_float32_cpu:
            enable_cpu_kernels(model)
        if self.uses_flash_attention:
            enable_gpu_kernels(model)
        if self.is_packed:
            enable_tree_attention(self.transformer)
            enable_sparse_mlp(self.layers[-1])
        self.eval()  # also in training, since dropout would make a policy differ from its reference model

    @property
    def transformer(self) -> Any:
        """The transformers model, including any LoRA layers, without peft's wrapper."""
        return self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model

    @property
    def layers(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, GradientCheckpointingLayer)]

    @property
    def _is_encoder(self) -> bool:
        """For a reward model, whether it pools through a classifier head, as BERT does. Decoders have `score`."""
        return not hasattr(self.transformer, "score")

    def get_untrained_head_names(self) -> set[str]:
        """The parameter name of the reward or value head's matrix, if that is still zero-initialised."""
        return {
            name
            for name, parameter in self.named_parameters()
            if ".score." in name and parameter.ndim == 2 and not parameter.any()
        }

    def compile_layers(self) -> None:
        """Compile the layers of the FlashAttention path. Call this before `checkpoint_activations`."""
        self.is_compiled = self.uses_flash_attention and can_compile(self.device_config.device)
        if self.is_compiled:
            for layer in self.layers:
                compile_layer(layer)

    def checkpoint_activations(self) -> None:
        """Enable gradient checkpointing. transformers' implementation needs training mode, which enables dropout."""
        if not self.layers:
            raise PreflabError(f"{self.model.config.model_type} models do not support activation checkpointing.")
        for layer in self.layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        self._is_checkpointed = True

    def reduce_memory_use(self, *, training: bool) -> bool:
        """Halve the token budget or enable activation checkpointing. Returns False if neither is possible."""
        can_checkpoint = training and self.layers and not self._is_checkpointed
        if can_checkpoint and self.group_budget <= _CHECKPOINTING_GROUP_BUDGET:
            self.checkpoint_activations()
            return True
        self.group_budget //= 2
        self.token_budget = min(self.token_budget, self.group_budget)
        return self.group_budget >= _MIN_GROUP_BUDGET

    def count_tokens(self, sequences: Sequence[TokenSequence]) -> int:
        """The size of a micro-batch of `sequences`: each shared prefix counts once, and padding counts."""
        if self.is_packed:
            return count_tree_tokens([sequence.ids for sequence in sequences])
        return len(sequences) * max(map(len, sequences))

    def pack_groups(self, groups: Sequence[SequenceGroup], batch_multiple: int = 1) -> list[list[int]]:
        """The indices of `groups` in micro-batches, whose count is a multiple of `batch_multiple` if possible.

        Groups with a common prefix, such as a system message or few-shot examples, go into the same micro-batch.
        """
        token_counts = np.array([self.count_tokens(group) for group in groups])
        if not self.is_packed:
            token_budget = min(self.token_budget, math.ceil(token_counts.sum() / batch_multiple))
            return pack_by_length(token_counts.tolist(), token_budget)

        first_rows = [group[0].ids for group in groups]
        order = sorted(range(len(groups)), key=lambda index: first_rows[index].tobytes())
        sorted_rows = [first_rows[index] for index in order]
        shared_counts = np.array([0, *(count_common_tokens(*neighbors) for neighbors in pairwise(sorted_rows))])
        batches = pack_by_prefix(token_counts[order], shared_counts, self.token_budget, batch_multiple)
        return [[order[sorted_index] for sorted_index in batch] for batch in batches]

    def collate_batch(self, sequences: Sequence[TokenSequence], reduction: Reduction = SUM_REDUCTION) -> PackedBatch:
        """Build the argument of `forward`."""
        if self.head == "reward":
            return self._collate_reward_batch(sequences, reduction)
        return self._collate_token_batch(sequences, reduction)

    def build_model_inputs(self, rows: list[np.ndarray]) -> tuple[dict[str, Any], list[np.ndarray]]:
        """The model's keyword arguments, and the indices of each row's tokens in its flattened output."""
        vocabulary_size = self.transformer.config.get_text_config().vocab_size
        if (max_token_id := max(int(row.max(initial=0)) for row in rows)) >= vocabulary_size:
            raise PreflabError(
                f"The tokenizer produced the id {max_token_id}, but the model's vocab_size is {vocabulary_size}. "
                "Call model.resize_token_embeddings(len(tokenizer)), or use the model's own tokenizer."
            )
        return self._build_tree_inputs(rows) if self.is_packed else self._build_padded_inputs(rows)

    def forward(self, batch: PackedBatch) -> Tensor:
        """float32 log-probabilities, values or rewards: [sequences], or with `per_token`, [tokens in loss masks]."""
        distinct_values = self._compute_logprobs(batch) if self.head == "policy" else self._compute_scalars(batch)
        values = distinct_values[batch.gather_indices]
        if batch.reduction.per_token:
            return values
        return torch.stack([sequence_values.sum() for sequence_values in values.split(batch.value_counts)])

    def score_groups(
        self,
        groups: Sequence[SequenceGroup],
        progress_label: str | None = None,
        reduction: Reduction = SUM_REDUCTION,
        batch_multiple: int = 1,
    ) -> list[np.ndarray]:
        """The output of `forward` for each group, without gradients. `batch_multiple` is as in `pack_groups`."""
        if not groups:
            return []
        values = self.score_groups_on_device(groups, progress_label, reduction, batch_multiple)
        return split_by_sizes(values.cpu().numpy(), [_count_values(group, reduction) for group in groups])

    def score_groups_on_device(
        self,
        groups: Sequence[SequenceGroup],
        progress_label: str | None = None,
        reduction: Reduction = SUM_REDUCTION,
        batch_multiple: int = 1,
    ) -> Tensor:
        """The values of `score_groups`, concatenated. It does not synchronise, so the host can collate more batches."""
        return retry_on_oom(partial(self._score_in_batches, groups, progress_label, reduction, batch_multiple), [self])

    @torch.no_grad()
    def compute_last_hidden_states(self, rows: Sequence[list[int]]) -> np.ndarray:
        """The last layer's output at each row's last token, [rows, hidden_size]."""
        sequences = [TokenSequence.from_parts(row, []) for row in rows]
        states_by_row: dict[int, np.ndarray] = {}
        for row_indices in self.pack_groups([[sequence] for sequence in sequences]):
            inputs, paths = self.build_model_inputs([sequences[index].ids for index in row_indices])
            with self.device_config.autocast():
                hidden_states = self.transformer.base_model(**inputs).last_hidden_state.flatten(0, 1)
            last_states = hidden_states[[int(path[-1]) for path in paths]]
            states_by_row.update(zip(row_indices, last_states.float().cpu().numpy(), strict=True))
        return np.array([states_by_row[index] for index in range(len(rows))])

    def cast_head_weight(self) -> Tensor | None:
        """The output head's weight in bfloat16, or None unless the GPU can compute float32 logits from it alone."""
        head = self.transformer.get_output_embeddings()
        is_capped = getattr(self.model.config, "final_logit_softcapping", None)
        if not self.uses_flash_attention or type(head) is not nn.Linear or head.bias is not None or is_capped:
            return None
        weight = head.weight if torch.is_grad_enabled() else head.weight.detach()
        return weight.to(self.device_config.dtype)

    def compute_logits(self, hidden_states: Tensor, head_weight: Tensor | None) -> Tensor:
        """`head_weight` is from `cast_head_weight`. Gemma's soft cap is the only change that a packed model makes."""
        if head_weight is not None:
            return compute_float32_logits(hidden_states, head_weight)
        with self.device_config.autocast():
            logits = self.transformer.get_output_embeddings()(hidden_states)
        softcap = getattr(self.model.config, "final_logit_softcapping", None)
        return torch.tanh(logits / softcap) * softcap if softcap else logits

    @torch.no_grad()
    def _score_in_batches(
        self, groups: Sequence[SequenceGroup], progress_label: str | None, reduction: Reduction, batch_multiple: int
    ) -> Tensor:
        subgroups = [*self._split_to_budget(group) for group in groups]
        batches = self.pack_groups(subgroups, batch_multiple)
        values_by_subgroup: dict[int, Tensor] = {}
        for indices in track_progress(batches, progress_label) if progress_label else batches:
            values = self(self.collate_batch([*subgroups[index] for index in indices], reduction))
            value_counts = [_count_values(subgroups[index], reduction) for index in indices]
            values_by_subgroup.update(zip(indices, values.split(value_counts), strict=True))
        return torch.cat([values_by_subgroup[index] for index in range(len(subgroups))])

    def _split_to_budget(self, group: SequenceGroup) -> list[SequenceGroup]:
        if len(group) == 1 or self.count_tokens(group) <= self.group_budget:
            return [group]
        middle = len(group) // 2
        return self._split_to_budget(group[:middle]) + self._split_to_budget(group[middle:])

    def _collate_reward_batch(self, sequences: Sequence[TokenSequence], reduction: Reduction) -> PackedBatch:
        inputs, paths = self.build_model_inputs([sequence.ids for sequence in sequences])
        last_indices, gather_indices = np.unique([path[-1] for path in paths], return_inverse=True)
        output_indices = self._copy_to_device(last_indices)
        return PackedBatch(
            inputs=inputs,
            output_indices=output_indices,
            unique_output_indices=output_indices,
            targets=output_indices[:0],
            gather_indices=self._copy_to_device(gather_indices),
            value_counts=[1] * len(sequences),
            reduction=reduction,
        )

    def _collate_token_batch(self, sequences: Sequence[TokenSequence], reduction: Reduction) -> PackedBatch:
        target_positions = [np.flatnonzero(sequence.loss_mask) for sequence in sequences]
        # The output at position t - 1 predicts token t, so the last target and all later tokens are not inputs.
        rows = [sequence.ids[: positions[-1]] for sequence, positions in zip(sequences, target_positions, strict=True)]
        inputs, paths = self.build_model_inputs(rows)
        output_indices = [path[positions - 1] for path, positions in zip(paths, target_positions, strict=True)]
        targets = [sequence.ids[sequence.loss_mask] for sequence in sequences]

        # Deduplicate the (output index, target) pairs, each encoded as one int64.
        pairs = np.concatenate(output_indices) << 32 | np.concatenate(targets)
        distinct_pairs, gather_indices = np.unique(pairs, return_inverse=True)
        return PackedBatch(
            inputs=inputs,
            output_indices=self._copy_to_device(distinct_pairs >> 32),
            unique_output_indices=self._copy_to_device(np.unique(distinct_pairs >> 32)),
            targets=self._copy_to_device(distinct_pairs & 0xFFFFFFFF),
            gather_indices=self._copy_to_device(gather_indices),
            value_counts=[len(positions) for positions in target_positions],
            reduction=reduction,
        )

    def _build_tree_inputs(self, rows: list[np.ndarray]) -> tuple[dict[str, Any], list[np.ndarray]]:
        tree = build_tree(rows)
        device = self.device_config.device
        if self.uses_flash_attention:
            tree_mask: TreeChains | TreeMask = TreeChains.from_tree(tree, device)
        else:
            tree_mask = TreeMask(tree, self.device_config.attention_block_size, device)
        inputs = {
            "input_ids": self._copy_to_device(tree.ids[None]),
            "position_ids": self._copy_to_device(tree.positions[None]),
            "attention_mask": torch.empty(1, 1, 0, 0, device=device),  # given a 4-D mask, the model builds none
            "tree_mask": tree_mask,
            "use_cache": False,
        }
        return inputs, tree.paths

    def _build_padded_inputs(self, rows: list[np.ndarray]) -> tuple[dict[str, Any], list[np.ndarray]]:
        config = self.model.config.get_text_config()
        lengths = np.array([len(row) for row in rows])
        attention_mask = np.arange(lengths.max()) < lengths[:, None]
        input_ids = np.full(attention_mask.shape, getattr(config, "pad_token_id", None) or 0)
        input_ids[attention_mask] = np.concatenate(rows)
        inputs: dict[str, Any] = {
            "input_ids": self._copy_to_device(input_ids),
            "attention_mask": self._copy_to_device(attention_mask.astype(np.int64)),
        }
        if hasattr(config, "use_cache"):
            inputs["use_cache"] = False
        return inputs, split_by_sizes(np.flatnonzero(attention_mask), lengths)

    def _copy_to_device(self, values: np.ndarray) -> Tensor:
        return copy_to_device(values, self.device_config.device)

    def _compute_hidden_states(self, batch: PackedBatch) -> Tensor:
        """The last layer's output at `batch.output_indices`, [n, hidden_size]."""
        sparse_mlp_inputs = {"output_indices": batch.unique_output_indices} if self.is_packed else {}
        with self.device_config.autocast():
            hidden_states: Tensor = self.transformer.base_model(**batch.inputs, **sparse_mlp_inputs).last_hidden_state
        return hidden_states.flatten(0, 1).index_select(0, batch.output_indices)

    def _compute_logprobs(self, batch: PackedBatch) -> Tensor:
        temperature = batch.reduction.temperature
        if not self.is_packed:
            with self.device_config.autocast():
                logits = self.transformer(**batch.inputs).logits.flatten(0, 1)[batch.output_indices]
            return TokenLogprobs.apply(logits, batch.targets, temperature)

        chunk_size = self.device_config.max_logit_count // self.model.config.vocab_size
        if self.uses_flash_attention and not self._is_checkpointed:
            chunk_size = max(chunk_size, self.token_budget)  # the budget allows for a whole micro-batch's residuals
        compute_chunk = partial(self._compute_chunk_logprobs, self.cast_head_weight(), temperature)
        hidden_states = self._compute_hidden_states(batch)
        *chunks, last_chunk = zip(hidden_states.split(chunk_size), batch.targets.split(chunk_size), strict=True)
        # Only the last chunk's logits stay in memory. The backward pass recomputes the others.
        logprobs = [checkpoint(compute_chunk, *chunk, use_reentrant=False) for chunk in chunks]
        return torch.cat([*logprobs, compute_chunk(*last_chunk)])

    def _compute_chunk_logprobs(
        self, head_weight: Tensor | None, temperature: float, hidden_states: Tensor, targets: Tensor
    ) -> Tensor:
        if head_weight is not None:
            return LinearLogprobs.apply(hidden_states, head_weight, targets, temperature)
        return TokenLogprobs.apply(self.compute_logits(hidden_states, None), targets, temperature)

    def _compute_scalars(self, batch: PackedBatch) -> Tensor:
        """Rewards or values. The head runs in float32, since bfloat16 would round small margins to ties."""
        if self._is_encoder:
            return self.transformer(**batch.inputs).logits[:, 0]
        return self.transformer.score(self._compute_hidden_states(batch).float())[:, 0]


def retry_on_oom[T](work: Callable[[], T], scorers: Sequence[Scorer], *, training: bool = False) -> T:
    """Call `work`, which must be idempotent. After each out-of-memory error, retry with less memory use."""
    while True:
        with suppress(torch.OutOfMemoryError):
            return work()
        gc.collect()
        were_reduced = [scorer.reduce_memory_use(training=training) for scorer in scorers]
        if not any(were_reduced):
            raise PreflabError("The model does not fit the GPU. Try --lora, --four-bit or a lower --max-length.")
        log_message(f"Out of memory. Retrying with a token budget of {scorers[0].token_budget}.")


def split_by_sizes(values: np.ndarray, sizes: ArrayLike) -> list[np.ndarray]:
    return np.split(values, np.cumsum(sizes)[:-1])


def _count_values(group: SequenceGroup, reduction: Reduction) -> int:
    """The number of values that `Scorer.forward` returns for `group`."""
    return sum(int(sequence.loss_mask.sum()) for sequence in group) if reduction.per_token else len(group)
