"""The output head and the log-softmax as one GPU operation, so that logits are never rounded to bfloat16."""

from typing import Any

import torch
from torch import Tensor

_CHUNK_LOGIT_COUNT = 2**27  # 512 MB in float32


def compute_float32_logits(states: Tensor, weight: Tensor) -> Tensor:
    """states @ weight.T from bfloat16 operands, returning the float32 accumulator."""
    return torch.mm(states.to(weight.dtype), weight.T, out_dtype=torch.float32)


class LinearLogprobs(torch.autograd.Function):
    """log softmax(states @ weight.T / temperature)[targets], for states [n, hidden] and weight [vocabulary, hidden].

    Float32 logits exist for one chunk of rows at a time.
    The forward pass saves residuals = softmax - one_hot(targets) in the dtype of `weight`.
    Since d logprob / d logits = -residuals / temperature, the backward pass is only two matrix products.
    """

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, targets: Tensor, temperature: float) -> Tensor:
        needs_gradient = any(ctx.needs_input_grad)
        residuals = weight.new_empty(len(states) if needs_gradient else 0, len(weight))
        target_logprobs = states.new_empty(len(states), 1, dtype=torch.float32)
        chunk_size = _CHUNK_LOGIT_COUNT // len(weight)
        for start in range(0, len(states), chunk_size):
            rows = slice(start, start + chunk_size)
            logits = compute_float32_logits(states[rows], weight)
            if temperature != 1:
                logits /= temperature
            logprobs = logits.log_softmax(-1)
            target_logprobs[rows] = logprobs.gather(1, targets[rows, None])
            if needs_gradient:
                torch.exp(logprobs, out=residuals[rows])
        if needs_gradient:
            # expm1 gives p - 1 before any rounding, which matters where p is close to 1.
            residuals.scatter_(1, targets[:, None], target_logprobs.expm1().to(weight.dtype))
        ctx.save_for_backward(states, weight, residuals)
        ctx.temperature = temperature
        return target_logprobs[:, 0]

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        states, weight, residuals = ctx.saved_tensors
        scale = -grad_output[:, None] / ctx.temperature
        grad_states = (residuals @ weight) * scale
        grad_weight = residuals.T @ (states * scale).to(weight.dtype) if ctx.needs_input_grad[1] else None
        return grad_states, grad_weight, None, None
