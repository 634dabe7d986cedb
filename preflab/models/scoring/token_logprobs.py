"""The log-softmax at the target tokens, with no second tensor of the size of the logits."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_CPU_CHUNK_LOGIT_COUNT = 2**19  # fits the CPU's cache
_GPU_CHUNK_LOGIT_COUNT = 2**26


class TokenLogprobs(torch.autograd.Function):
    """log softmax(logits / temperature)[targets] in float32, for logits [n, vocabulary] and targets [n].

    d logprob / d logits = (one_hot(targets) - softmax) / temperature. The backward pass overwrites the logits with it.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, temperature: float) -> Tensor:
        ctx.save_for_backward(logits, targets)
        ctx.temperature = temperature
        logprobs = [
            _apply_temperature(chunk_logits, temperature).log_softmax(-1).gather(1, chunk_targets)
            for chunk_logits, chunk_targets in _split_into_chunks(logits, targets[:, None])
        ]
        return torch.cat(logprobs)[:, 0]

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, None, None]:
        logits, targets = ctx.saved_tensors
        logits = logits.detach()
        scales = output_gradient[:, None] / ctx.temperature
        for chunk_logits, chunk_targets, chunk_scales in _split_into_chunks(logits, targets[:, None], scales):
            probabilities = _apply_temperature(chunk_logits, ctx.temperature).softmax(-1)
            residuals = probabilities.scatter_add_(1, chunk_targets, torch.full_like(chunk_scales, -1))
            torch.mul(residuals, -chunk_scales, out=chunk_logits)
        return logits, None, None


def _apply_temperature(logits: Tensor, temperature: float) -> Tensor:
    return logits.float() if temperature == 1 else logits.float() / temperature


def _split_into_chunks(logits: Tensor, *row_tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Corresponding chunks of rows from `logits` and from each of `row_tensors`."""
    logit_count = _CPU_CHUNK_LOGIT_COUNT if logits.is_cpu else _GPU_CHUNK_LOGIT_COUNT
    row_count = max(logit_count // logits.shape[1], 2)
    return zip(*(tensor.split(row_count) for tensor in (logits, *row_tensors)), strict=True)
