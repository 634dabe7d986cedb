"""One optimiser update: gradient accumulation over micro-batches and processes, clipping, and AdamW.

The denominator of the loss is computed from the whole batch before it is packed into micro-batches.
The gradient therefore depends on neither the token budget nor the number of processes.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from accelerate.utils import gather_object
from torch import Tensor
from transformers import get_scheduler

from preflab.errors import PreflabError
from preflab.models.scoring.scorer import Scorer, retry_on_oom
from preflab.trainers.base import Metrics, Objective, Trainer
from preflab.trainers.examples import Example, concatenate_examples
from preflab.trainers.settings import TrainSettings
from preflab.trainers.strategies import DDPStrategy

# A zero-initialised reward head trains at max(lr, 0.5 / hidden_size). At the backbone's lr, margins stay near zero in
# a short run, and any KL penalty then outweighs the rewards.
_HEAD_LR_NUMERATOR = 0.5


class NonFiniteLossError(PreflabError):
    pass


class TrainingOptimizer:
    """Call `start_step` for each step, and then `compute_gradients` and `apply_gradients` for each of its updates."""

    def __init__(self, trainer: Trainer[Any], strategy: DDPStrategy, step_count: int) -> None:
        self._settings: TrainSettings = trainer.settings
        self._strategy = strategy
        self._scorers = trainer.trainable_models
        # Find the zero-initialised heads before FSDP shards them, and list the parameters after it has replaced them.
        head_names = [scorer.get_untrained_head_names() for scorer in self._scorers]
        self._wrapped_models = {scorer: strategy.wrap_model(scorer) for scorer in self._scorers}
        named_parameters = [_get_trainable_parameters(scorer) for scorer in self._scorers]
        self._parameters_by_model = [list(parameters.values()) for parameters in named_parameters]
        self._parameters = [*parameters for parameters in self._parameters_by_model]

        parameter_groups = _create_parameter_groups(named_parameters, head_names, self._settings)
        self._adamw = torch.optim.AdamW(parameter_groups, eps=trainer.adam_epsilon, fused=True)
        # The schedule is offset by one step, since transformers' warmup starts at a learning rate of 0.
        self._scheduler = get_scheduler(
            "constant_with_warmup" if self._settings.schedule == "constant" else self._settings.schedule,
            self._adamw,
            num_warmup_steps=int(self._settings.warmup * step_count) + 1,
            num_training_steps=step_count + 1,
        )
        self._step_number = 0
        self._step_weight = 1.0
        self._gradient_norms: list[float] = []  # one for each model
        strategy.unshard_models(self._scorers)

    def get_lr_factor(self, step_number: int) -> float:
        """lr / peak lr, at a step that is numbered from 1."""
        return float(self._scheduler.lr_lambdas[0](step_number))

    def start_step(self, step_number: int, step_weight: float) -> None:
        self._step_number = step_number
        self._step_weight = step_weight
        for group in self._adamw.param_groups:
            group["lr"] = group["initial_lr"] * self.get_lr_factor(step_number)

    def compute_gradients(self, objectives: Sequence[Objective]) -> Metrics:
        """Compute the gradient of the sum of `objectives`, and return the update's metrics. No weight changes."""
        accumulate = partial(self._accumulate_objectives, objectives)
        if self._strategy.accelerator.num_processes == 1:
            metrics = retry_on_oom(accumulate, self._scorers, training=True)
        else:
            try:
                metrics = accumulate()
            except torch.OutOfMemoryError:  # one process cannot retry while the others wait for its gradient
                raise PreflabError("The GPU ran out of memory. Lower --token-budget, and run again.") from None

        self._gradient_norms = [_compute_gradient_norm(parameters) for parameters in self._parameters_by_model]
        if not math.isfinite(sum(metrics.values()) + sum(self._gradient_norms)):
            raise NonFiniteLossError(f"The loss or its gradient is not finite at step {self._step_number}.")
        lr = self._settings.peak_lr * self.get_lr_factor(self._step_number)
        return metrics | {"lr": lr, "grad_norm": self._gradient_norms[0]}

    def accumulate_gradients(self, objective: Objective) -> Metrics:
        """Add the gradient of one objective, and return its metrics, reduced over all processes."""
        accelerator = self._strategy.accelerator
        model = self._wrapped_models[objective.scorer]
        micro_batches = self._create_local_micro_batches(objective)
        denominator = sum(example.loss_weight for example in objective.examples)
        loss_scale = objective.weight * accelerator.num_processes / denominator  # DDP divides by num_processes

        sums = []  # for each micro-batch, [metrics, 2]: sum(values * weights) and sum(weights)
        for index, (batch, batch_weight) in enumerate(micro_batches):
            is_last = index == len(micro_batches) - 1
            with nullcontext() if is_last else self._strategy.skip_gradient_sync(model):
                scores = model(objective.scorer.collate_batch(batch.sequences, objective.reduction))
                metrics = objective.compute_loss(scores, batch)
                rows = [torch.stack([values @ weights, weights.sum()]) for values, weights in metrics.values()]
                batch_sums = batch_weight * torch.stack(rows)
                loss_sum = batch_sums[0, 0]
                (loss_sum * loss_scale).backward()
            sums.append(batch_sums.detach())

        global_sums = accelerator.reduce(torch.stack(sums).sum(0), "sum").tolist()
        return {name: total / weight for name, (total, weight) in zip(metrics, global_sums, strict=True) if weight}

    def apply_gradients(self) -> None:
        """Clip each model's gradient, scale it by the step's weight, and update the weights."""
        max_norm = self._settings.max_grad_norm or math.inf
        for parameters, norm in zip(self._parameters_by_model, self._gradient_norms, strict=True):
            # The step weight applies after clipping, which would otherwise cancel it. One multiplication does both;
            # clip_grads_with_norm_ cannot, since it caps its factor at 1.
            clip_factor = max_norm / norm if norm > max_norm else 1.0
            scale = clip_factor * self._step_weight
            if scale != 1:
                torch._foreach_mul_(_list_gradients(parameters), scale)
        try:
            self._adamw.step()
        except torch.OutOfMemoryError:
            raise PreflabError("The optimiser state does not fit the GPU. Try --lora, or FSDP on several.") from None
        self._adamw.zero_grad()
        self._strategy.unshard_models(self._scorers)

    @torch.no_grad()
    def gather_weights(self) -> list[Tensor | None]:
        """The trainable weights, in the main process. They may share memory with the model."""
        return [self._strategy.gather_tensor(parameter.detach()) for parameter in self._parameters]

    @torch.no_grad()
    def load_weights(self, weights: Sequence[Tensor | None]) -> None:
        for parameter, weight in zip(self._parameters, weights, strict=True):
            # Under FSDP the main process scatters its copy, and the others supply only a shape.
            full_weight = torch.empty(parameter.shape) if weight is None else weight
            parameter.copy_(self._strategy.shard_tensor(full_weight, parameter))
        self._strategy.unshard_models(self._scorers)

    @torch.no_grad()
    def gather_adam_state(self) -> dict[int, dict[str, Tensor | None]]:
        """Adam's moments and step counts, by the index of the parameter, in the main process."""
        return {
            index: {name: self._strategy.gather_tensor(tensor) for name, tensor in state.items()}
            for index, state in self._adamw.state_dict()["state"].items()
        }

    @torch.no_grad()
    def load_adam_state(self, full_state: Mapping[int, Mapping[str, Tensor]]) -> None:
        parameters = [*group["params"] for group in self._adamw.param_groups]
        local_state = {
            index: {name: self._strategy.shard_tensor(tensor, parameters[index]) for name, tensor in state.items()}
            for index, state in full_state.items()
        }
        self._adamw.load_state_dict(self._adamw.state_dict() | {"state": local_state})

    def _accumulate_objectives(self, objectives: Sequence[Objective]) -> Metrics:
        self._adamw.zero_grad()  # an attempt that ran out of memory may have left a partial gradient
        return {**self.accumulate_gradients(objective) for objective in objectives}

    def _create_local_micro_batches(self, objective: Objective) -> list[tuple[Example, float]]:
        """This process's micro-batches, each with a weight of 1, or of 0 if it is padding."""
        scorer = objective.scorer
        accelerator = self._strategy.accelerator
        world_size = accelerator.num_processes
        if world_size > 1:  # each process sets its budgets from its own memory, but all must pack identically
            budgets = gather_object([(scorer.token_budget, scorer.group_budget)])
            scorer.token_budget = min(token_budget for token_budget, _ in budgets)
            scorer.group_budget = min(group_budget for _, group_budget in budgets)

        parts = [*example.split_to_budget(scorer.group_budget, scorer.count_tokens) for example in objective.examples]
        packing = scorer.pack_groups([part.sequences for part in parts], world_size)
        micro_batches = [(concatenate_examples([parts[index] for index in indices]), 1.0) for indices in packing]
        # Pad len(micro_batches) to a multiple of world_size, so that all processes run equally many backward passes.
        if padding_count := -len(micro_batches) % world_size:
            shortest_part = min(parts, key=lambda part: part.lengths.sum())
            micro_batches += [(shortest_part, 0.0)] * padding_count
        return micro_batches[accelerator.process_index :: world_size]


def _get_trainable_parameters(scorer: Scorer) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in scorer.named_parameters() if parameter.requires_grad}


def _create_parameter_groups(
    named_parameters: list[dict[str, Tensor]], head_names: list[set[str]], settings: TrainSettings
) -> list[dict[str, Any]]:
    """Group the parameters of all models by their peak learning rate and weight decay."""
    groups = defaultdict[tuple[float, float], list[Tensor]](list)
    for model_parameters, model_head_names in zip(named_parameters, head_names, strict=True):
        for name, parameter in model_parameters.items():
            lr = settings.peak_lr
            if name in model_head_names and lr > 0:
                lr = max(lr, _HEAD_LR_NUMERATOR / parameter.shape[1])
            weight_decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            groups[lr, weight_decay].append(parameter)
    return [{"params": parameters, "lr": lr, "weight_decay": decay} for (lr, decay), parameters in groups.items()]


def _list_gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def _compute_gradient_norm(parameters: list[Tensor]) -> float:
    norm: Any = torch.nn.utils.get_total_norm(_list_gradients(parameters))
    return float(norm.full_tensor() if hasattr(norm, "full_tensor") else norm)  # a DTensor under FSDP
