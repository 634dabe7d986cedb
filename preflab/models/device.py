"""The device, dtype and batch sizes for a model's forward passes."""

import ctypes
import mmap
import os
import platform
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from preflab.models.distributed import get_distributed_state

# Parameters of mallopt(3), from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4


@dataclass(frozen=True)
class DeviceConfig:
    device: torch.device
    dtype: torch.dtype  # of matrix multiplications; trainable weights and losses are always float32

    @classmethod
    def detect(cls, precision: str = "auto") -> Self:
        """`precision` "auto" is bfloat16 on a GPU that supports it and float32 elsewhere, for any checkpoint dtype."""
        device = get_distributed_state().device
        if precision == "auto":
            has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
            precision = "bfloat16" if has_bfloat16 else "float32"
        return cls(device, getattr(torch, precision))

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def is_float32_cpu(self) -> bool:
        return self.device.type == "cpu" and self.dtype == torch.float32

    @property
    def has_flash_attention(self) -> bool:
        """FlashAttention needs bfloat16 and an NVIDIA GPU of compute capability 8.0 or later."""
        if self.device.type != "cuda" or self.dtype != torch.bfloat16 or torch.version.hip:
            return False
        is_built = torch.backends.cuda.is_flash_attention_available()
        return is_built and torch.cuda.get_device_capability(self.device) >= (8, 0)

    @property
    def max_logit_count(self) -> int:
        """Above this many logits, the output head runs in chunks that the backward pass recomputes."""
        return 2**26 if self.device.type == "cpu" else 2**29

    @property
    def token_budget(self) -> int:
        """The default number of tokens in a micro-batch."""
        return 1024 if self.device.type == "cpu" else 4096

    @property
    def attention_block_size(self) -> int:
        """Queries per attention call. Masked-out scores dominate the cost on a CPU, and kernel launches on a GPU."""
        return 128 if self.device.type == "cpu" else 1024

    def get_free_memory(self) -> int:
        """Bytes of GPU memory that are available, including the blocks that torch has cached and does not use."""
        cached_bytes = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        free_bytes, _ = torch.cuda.mem_get_info(self.device)
        return free_bytes + cached_bytes

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)


def copy_to_device(values: ArrayLike, device: torch.device) -> torch.Tensor:
    """Copy through pinned memory, so that the host does not wait for the GPU's queued kernels."""
    tensor = torch.from_numpy(np.array(values))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@contextmanager
def retain_freed_memory() -> Generator[None]:
    """Make glibc keep freed memory in the heap until the block exits.

    By default it unmaps each large tensor when it is freed, and the page faults make a CPU training step about 12%
    slower. There is no public alternative: torch has no caching allocator for the CPU, its THP_MEM_ALLOC_ENABLE
    recovers none of that time, and glibc reads its environment variables only at process start.
    """
    libc_name, _ = platform.libc_ver()
    if libc_name != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    _request_huge_pages(libc)
    try:
        yield
    finally:
        # mallopt disables glibc's dynamic thresholds for good, so restore their upper limits.
        libc.mallopt(_M_MMAP_MAX, 2**16)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


def _request_huge_pages(libc: ctypes.CDLL) -> None:
    """Apply MADV_HUGEPAGE to the unused heap, to reduce page faults. This reserves address space and no memory."""
    byte_count = os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE
    libc.malloc.restype = ctypes.c_void_p
    if address := libc.malloc(ctypes.c_size_t(byte_count)):
        page_address = address - address % mmap.PAGESIZE
        libc.madvise(ctypes.c_void_p(page_address), ctypes.c_size_t(byte_count), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(address))
