"""float32 linear layers through oneDNN, for CPUs with AVX-512.

On AMD CPUs, torch's default BLAS does not use AVX-512 and runs at about half the speed. With only AVX2 it is faster.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# Below these sizes, oneDNN's overhead per call exceeds its gain.
_MIN_ROW_COUNT = 32
_MIN_FEATURE_COUNT = 64


def is_onednn_faster() -> bool:
    """A fixed rule, since a timing could select a different kernel, and so different rounding, in each run."""
    return bool(torch.backends.mkldnn.is_available()) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def forward_linear(module: Any, inputs: Tensor) -> Tensor:
    """The forward pass of an nn.Linear, or of GPT-2's Conv1D, whose weight is transposed."""
    weight = module.weight.T if isinstance(module, Conv1D) else module.weight
    is_small = inputs.numel() < _MIN_ROW_COUNT * inputs.shape[-1] or min(weight.shape) < _MIN_FEATURE_COUNT
    if is_small or not inputs.is_cpu or inputs.dtype != torch.float32:
        return nn.functional.linear(inputs, weight, module.bias)
    return _OneDnnLinear.apply(inputs, weight, module.bias)


def compute_onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """inputs @ weight.T + bias.

    The operator is private, but the public routes are slower. In training, torch.compile calls the default BLAS,
    and `to_mkldnn()` converts each input and output, which takes up to 35% longer.
    """
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return compute_onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        needs_input_gradient, needs_weight_gradient, needs_bias_gradient = ctx.needs_input_grad
        row_gradients = output_gradient.flatten(0, -2).contiguous()
        return (
            compute_onednn_linear(output_gradient, weight.T) if needs_input_gradient else None,
            _compute_weight_gradient(row_gradients, inputs.flatten(0, -2)) if needs_weight_gradient else None,
            row_gradients.sum(0) if needs_bias_gradient else None,
        )


def _compute_weight_gradient(output_gradient: Tensor, inputs: Tensor) -> Tensor:
    """output_gradient.T @ inputs, for output_gradient [rows, out_features] and inputs [rows, in_features]."""
    inputs = inputs.contiguous()
    # oneDNN copies a transposed left operand, so put the narrower matrix on the left.
    if output_gradient.shape[1] <= inputs.shape[1]:
        return compute_onednn_linear(output_gradient.T, inputs.T)
    return compute_onednn_linear(inputs.T, output_gradient.T).T
