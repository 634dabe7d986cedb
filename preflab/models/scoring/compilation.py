"""torch.compile for decoder layers. One graph serves every layer of a model and every batch shape."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental import _config as shape_config

from preflab.progress import log_message
from preflab.text import get_first_line

_DYNAMO_OPTIONS = {
    "recompile_limit": 64,  # policy and critic, with and without gradients, and each window size need separate graphs
    "specialize_float": True,  # a norm's epsilon and the attention scale are constants
    "optimize_ddp": False,  # a layer is already a small enough unit for DDP's buckets
    "suppress_errors": True,  # a layer that fails to compile is logged, and runs eagerly
}


def compile_layer(layer: nn.Module) -> None:
    """Run the scoring passes of `layer` compiled. Sampling passes, which write to a KV cache, stay eager."""
    eager_forward = layer.forward

    def forward(hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        if "kv_cache" in kwargs:
            return eager_forward(hidden_states, *args, **kwargs)
        # Only the last layer uses output_indices, so it would need a separate graph.
        kwargs.pop("output_indices", None)
        # Under LoRA only the first layer's input has requires_grad=False, so it would need a separate graph too.
        if torch.is_grad_enabled() and not hidden_states.requires_grad:
            hidden_states = hidden_states.detach().requires_grad_()
        # Duck shapes would assume that sizes which are equal in the first batch are always equal.
        with (
            torch._dynamo.config.patch(_DYNAMO_OPTIONS),
            shape_config.patch(use_duck_shape=False),  # type: ignore[attr-defined]
        ):
            return _get_compiled_forward()(layer, hidden_states, *args, **kwargs)

    layer.forward = forward


@cache
def can_compile(device: torch.device) -> bool:
    """Whether torch.compile works on `device`. Triton needs a C compiler, which slim container images lack."""
    try:
        torch.compile(torch.neg)(torch.ones(2, device=device))
    except RuntimeError as error:
        log_message(f"Layers run uncompiled, because torch.compile failed: {get_first_line(error)}")
        return False
    return True


@cache
def _get_compiled_forward() -> Callable[..., Any]:
    return torch.compile(_run_layer, dynamic=True)


def _run_layer(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return type(layer).forward(layer, *args, **kwargs)
