"""Data parallelism: a full copy of the training state in each process (DDP), or a shard of it (FSDP)."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
lazy from torch.distributed.device_mesh import init_device_mesh
lazy from torch.distributed.fsdp import fully_shard
lazy from torch.distributed.tensor import distribute_tensor

from preflab.errors import PreflabError
from preflab.models.rendering import TokenSequence
from preflab.models.scoring.scorer import Scorer


class DDPStrategy:
    """Distributed data parallel, which includes training in a single process."""

    is_sharded = False

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator

    def wrap_model(self, scorer: Scorer) -> Any:
        if self.accelerator.num_processes == 1:
            return scorer
        # A model that is not packed may have parameters that text never reaches, such as a vision tower.
        return DistributedDataParallel(
            scorer, find_unused_parameters=not scorer.is_packed, gradient_as_bucket_view=True
        )

    def skip_gradient_sync(self, model: Any) -> AbstractContextManager[Any]:
        """For every micro-batch of an update but the last. FSDP always syncs, so that no rank holds a full gradient."""
        return model.no_sync() if isinstance(model, DistributedDataParallel) else nullcontext()

    def unshard_models(self, scorers: Iterable[Scorer]) -> None:
        """Let each process score and sample without communication, until the next backward pass."""

    def gather_tensor(self, tensor: Tensor) -> Tensor | None:
        """The full tensor in the main process. Other processes may get None."""
        return tensor

    def shard_tensor(self, full_tensor: Tensor, parameter: Tensor) -> Tensor:
        """The main process's `full_tensor`, sharded like `parameter`."""
        return full_tensor

    def gather_state_dict(self, scorer: Scorer) -> dict[str, Any] | None:
        """The weights to save, or None if the model's own state dict is complete."""
        return None


class FSDPStrategy(DDPStrategy):
    """Gradients and optimiser state are sharded. The weights are unsharded during a pass, so they must fit a device."""

    is_sharded = True

    def wrap_model(self, scorer: Scorer) -> Any:
        mesh = init_device_mesh(scorer.device_config.device.type, (self.accelerator.num_processes,))
        units = [fully_shard(module, mesh=mesh, reshard_after_forward=False) for module in [*scorer.layers, scorer]]
        # By default FSDP prefetches in the order of past forward passes, which differs between processes.
        for previous_unit, unit in zip([units[0], *units], units, strict=False):
            unit.set_modules_to_backward_prefetch([previous_unit])
        return scorer

    def unshard_models(self, scorers: Iterable[Any]) -> None:
        for scorer in scorers:
            for unit in [scorer, *scorer.layers]:
                unit.reshard()
                unit.unshard()
            # FSDP treats the first module that is called as the root, so call the scorer before any of its layers.
            scorer.score_groups([[TokenSequence.from_parts([0], [0])]])

    def gather_tensor(self, tensor: Any) -> Tensor | None:
        full_tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
        return full_tensor.cpu() if self.accelerator.is_main_process else None

    def shard_tensor(self, full_tensor: Tensor, parameter: Any) -> Tensor:
        if full_tensor.ndim == 0:  # Adam's step count
            return full_tensor
        return distribute_tensor(full_tensor, parameter.device_mesh, parameter.placements)

    @torch.no_grad()
    def gather_state_dict(self, scorer: Scorer) -> dict[str, Any]:
        state_dict = {name: self.gather_tensor(tensor) for name, tensor in scorer.model.state_dict().items()}
        self.unshard_models([scorer])
        return state_dict


def select_strategy(accelerator: Accelerator) -> DDPStrategy:
    """FSDP if the config of `accelerate launch` asks for it and there are several processes, and otherwise DDP."""
    if not _is_flag_set("ACCELERATE_USE_FSDP") or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return DDPStrategy(accelerator)
    if _is_flag_set("FSDP_CPU_RAM_EFFICIENT_LOADING"):
        raise PreflabError("preflab loads the model in every process. Set fsdp_cpu_ram_efficient_loading to false.")
    return FSDPStrategy(accelerator)


def _is_flag_set(variable_name: str) -> bool:
    return os.environ.get(variable_name, "").lower() == "true"
