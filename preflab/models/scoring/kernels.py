"""Replacing the forward methods of a model's modules with faster equivalents."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D
lazy from peft.tuners.lora import Linear as LoraLinear

from preflab.models.scoring import onednn

# These compute x / rms(x) * weight. Gemma's multiply by (1 + weight).
_STANDARD_RMS_NORMS = {f"{prefix}RMSNorm" for prefix in ("Llama", "Mistral", "Olmo2", "Phi3", "Qwen2", "Qwen3")}


def enable_cpu_kernels(model: nn.Module) -> None:
    """Give a float32 model on a CPU fused RMSNorm, GELU and LoRA, and oneDNN linear layers where they are faster."""
    uses_onednn = onednn.is_onednn_faster()
    for module in model.modules():
        if uses_onednn and type(module) in (nn.Linear, Conv1D):
            module.forward = partial(onednn.forward_linear, module)
        elif type(module) is NewGELUActivation:
            module.forward = partial(nn.functional.gelu, approximate="tanh")
        elif type(module).__name__ in _STANDARD_RMS_NORMS:
            module.forward = partial(_forward_cpu_rms_norm, module)
        elif _is_standard_lora_linear(module):
            module.forward = partial(_forward_lora_linear, module)


def enable_gpu_kernels(model: nn.Module) -> None:
    """Give a bfloat16 model on a GPU fused RMSNorm, and keep LoRA's inputs in bfloat16."""
    for module in model.modules():
        if type(module).__name__ in _STANDARD_RMS_NORMS:
            module.forward = partial(_forward_gpu_rms_norm, module)
        elif hasattr(module, "cast_input_dtype_enabled"):
            # peft casts each input to the adapter's float32, and autocast would cast it straight back.
            module.cast_input_dtype_enabled = False  # type: ignore[assignment]


def enable_sparse_mlp(layer: Any) -> None:
    """Let the last decoder layer take `output_indices`, and run its MLP only on those tokens."""
    dense_layer_forward = layer.forward
    dense_mlp_forward = layer.mlp.forward

    def forward_mlp(output_indices: Tensor, hidden_states: Tensor) -> Tensor:
        outputs = dense_mlp_forward(hidden_states.index_select(1, output_indices))
        return outputs.new_zeros(hidden_states.shape).index_copy(1, output_indices, outputs)

    def forward_layer(*args: Any, output_indices: Tensor | None = None, **kwargs: Any) -> Any:
        if output_indices is None:
            return dense_layer_forward(*args, **kwargs)
        layer.mlp.forward = partial(forward_mlp, output_indices)
        try:
            return dense_layer_forward(*args, **kwargs)
        finally:
            del layer.mlp.forward

    layer.forward = forward_layer


def _is_standard_lora_linear(module: Any) -> bool:
    """Whether `module` is peft's LoRA on an unquantised matrix, with one adapter, no bias and no variant (DoRA)."""
    if not hasattr(module, "lora_A") or type(module) is not LoraLinear:
        return False
    is_unquantized = type(module.base_layer) in (nn.Linear, Conv1D)
    return is_unquantized and not module.lora_variant and module.lora_bias == {"default": False}


def _forward_lora_linear(module: Any, inputs: Tensor) -> Tensor:
    """base(x) + (scaling * x A^T) B^T, accumulated in place. peft makes three more passes over the output."""
    if module.training or module.merged or module.disable_adapters:  # training mode enables lora_dropout
        return LoraLinear.forward(module, inputs)
    rows = inputs.flatten(0, -2)
    low_rank = module.lora_A["default"](rows) * module.scaling["default"]
    outputs = module.base_layer(rows).addmm_(low_rank, module.lora_B["default"].weight.T)
    return outputs.unflatten(0, inputs.shape[:-1])


def _forward_gpu_rms_norm(module: Any, hidden_states: Tensor) -> Tensor:
    with torch.autocast(hidden_states.device.type, enabled=False):  # the kernel accumulates in float32 by itself
        weight = module.weight.to(hidden_states.dtype)
        return nn.functional.rms_norm(hidden_states, weight.shape, weight, module.variance_epsilon)


def _forward_cpu_rms_norm(module: Any, hidden_states: Tensor) -> Tensor:
    return _CpuRmsNorm.apply(hidden_states, module.weight, module.variance_epsilon)


class _CpuRmsNorm(torch.autograd.Function):
    """y = x * r * weight, where r = 1 / sqrt(mean(x^2) + epsilon).

    The CPU has a fused backward kernel for LayerNorm and none for RMSNorm. With mean = 0 and rstd = r, LayerNorm's
    input gradient is RMSNorm's minus r * mean(dy * weight), so the backward pass adds that term back.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        mean_square = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True) ** 2 / len(weight)
        inverse_rms = (mean_square + epsilon).rsqrt()
        ctx.save_for_backward(inputs, weight, inverse_rms)
        return (inputs * inverse_rms).mul_(weight)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        inputs, weight, inverse_rms = ctx.saved_tensors
        _, needs_weight_gradient, _ = ctx.needs_input_grad
        input_gradient, weight_gradient, _ = torch.ops.aten.native_layer_norm_backward(
            grad_out=output_gradient.contiguous(),
            input=inputs,
            normalized_shape=weight.shape,
            mean=torch.zeros_like(inverse_rms),
            rstd=inverse_rms,
            weight=weight,
            bias=None,
            output_mask=[True, needs_weight_gradient, False],
        )
        centering_term = inverse_rms * (output_gradient @ weight)[..., None] / len(weight)
        return input_gradient.add_(centering_term), weight_gradient, None
