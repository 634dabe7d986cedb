"""A startup check of the GPU kernels against masked attention on the CPU, since torch builds and GPUs differ."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from preflab.models.device import DeviceConfig, copy_to_device
from preflab.models.scoring.flash_attention import TreeChains
from preflab.models.scoring.linear_logprobs import compute_float32_logits
from preflab.models.scoring.prefix_tree import PrefixTree, build_tree
from preflab.models.scoring.static_cache import StaticKVCache
from preflab.progress import log_message
from preflab.text import get_first_line

_MAX_RELATIVE_ERROR = 0.03  # bfloat16's rounding gives less than 0.01
_MAX_HEAD_DIM = 256
_QUERY_HEAD_COUNT = 4
_KEY_HEAD_COUNT = 2


def can_use_flash_attention(config: Any, device_config: DeviceConfig) -> bool:
    """The kernel has no soft cap on attention logits, and needs a head_dim that is a multiple of 8, up to 256."""
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    has_soft_cap = getattr(config, "attn_logit_softcapping", None) is not None
    is_model_supported = head_dim % 8 == 0 and head_dim <= _MAX_HEAD_DIM and not has_soft_cap
    return is_model_supported and device_config.has_flash_attention and check_fast_kernels(device_config, head_dim)


@cache
def check_fast_kernels(device_config: DeviceConfig, head_dim: int) -> bool:
    """Whether FlashAttention and float32 logits are correct on the device. If they are not, this logs the reason."""
    try:
        with torch.inference_mode(False), torch.enable_grad():
            relative_error = max(_measure_error(device_config, head_dim, window) for window in (None, 5))
        if relative_error <= _MAX_RELATIVE_ERROR:
            return True
        reason = f"its relative error is {relative_error:.2g}, and the limit is {_MAX_RELATIVE_ERROR}"
    except RuntimeError as error:
        reason = get_first_line(error)
    log_message(f"Using masked attention, because FlashAttention failed its startup check: {reason}")
    return False


def _measure_error(device_config: DeviceConfig, head_dim: int, window: int | None) -> float:
    """The largest relative error of a training pass, its gradients, a decode step and the logits."""
    tree = build_tree([np.arange(20), np.array([*range(8), *range(30, 40)]), np.arange(50, 57)])
    generator = torch.Generator().manual_seed(0)
    cpu_inputs = [
        torch.randn(1, head_count, len(tree.ids), head_dim, generator=generator).requires_grad_()
        for head_count in (_QUERY_HEAD_COUNT, _KEY_HEAD_COUNT, _KEY_HEAD_COUNT)
    ]
    cpu_query, cpu_key, cpu_value = cpu_inputs
    query, key, value = (states.to(device_config.device, device_config.dtype) for states in cpu_inputs)

    output = TreeChains.from_tree(tree, device_config.device).compute_attention(query, key, value, window, None)
    expected_output = _compute_masked_attention(tree, cpu_query, cpu_key, cpu_value, window)
    gradients = torch.autograd.grad(output.square().sum(), cpu_inputs)
    expected_gradients = torch.autograd.grad(expected_output.square().sum(), cpu_inputs)

    with torch.no_grad():
        last_indices = [int(path[-1]) for path in tree.paths]
        comparisons = [
            (output, expected_output),
            *zip(gradients, expected_gradients, strict=True),
            (_decode_last_tokens(tree.paths, query, key, value, window), expected_output[:, last_indices]),
            (compute_float32_logits(query[0, 0], key[0, 0]), cpu_query[0, 0] @ cpu_key[0, 0].T),
        ]
        errors = torch.stack([(actual.cpu() - expected).norm() / expected.norm() for actual, expected in comparisons])
    return float(errors.nan_to_num(torch.inf).max())


def _compute_masked_attention(
    tree: PrefixTree, query: Tensor, key: Tensor, value: Tensor, window: int | None
) -> Tensor:
    """query, key, value: [1, heads, tokens, head_dim]. Returns [1, tokens, heads, head_dim]."""
    indices = np.arange(len(tree.ids))
    is_ancestor = (indices <= indices[:, None]) & (indices[:, None] < tree.ends)
    is_in_window = tree.positions[:, None] - tree.positions < (window or len(indices))
    mask = torch.from_numpy(is_ancestor & is_in_window)
    return nn.functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True).transpose(1, 2)


def _decode_last_tokens(
    paths: list[np.ndarray], query: Tensor, key: Tensor, value: Tensor, window: int | None
) -> Tensor:
    """Attention for each path's last token as one decode step, with the rest of the path in the KV cache."""
    layer = nn.Module()
    prompt_lengths = np.array([len(path) - 1 for path in paths])
    kv_cache = StaticKVCache(prompt_lengths, slot_count=1, step_count=4, device=query.device)
    kv_cache.prepare_prefill(list(range(len(paths))), [path[:-1] for path in paths])
    kv_cache.store_prefill(layer, key, value)
    kv_cache.select_regions(np.arange(len(paths)))
    kv_cache.set_positions(copy_to_device(prompt_lengths, query.device))
    last_indices = [int(path[-1]) for path in paths]
    query, key, value = (states[:, :, last_indices] for states in (query, key, value))
    return kv_cache.compute_decode_attention(layer, query, key, value, window, scaling=None, softcap=None)
