"""The base class and the registry of preference losses. `--help` imports this package, so torch is imported lazily."""

from abc import ABC, abstractmethod
from typing import Annotated, ClassVar

from pydantic import Field
lazy import numpy as np
lazy import torch
lazy from numpy.typing import ArrayLike
lazy from torch import Tensor

from preflab.errors import PreflabError
from preflab.registry import Extension, Registry
from preflab.settings import Settings

Beta = Annotated[float, Field(gt=0, description="The KL coefficient: higher keeps the policy closer to the reference.")]
LabelSmoothing = Annotated[float, Field(ge=0, lt=0.5, description="The assumed probability that a label is flipped.")]


class PreferenceLoss(Extension, Settings, ABC):
    """A loss on pairs of responses, with the implicit reward that it trains.

    The fields of a subclass are its options in Python, in YAML and on the command line.
    Set `name` to select it by name, and `version` to let preflab resume and reuse its runs.
    """

    name: ClassVar[str]
    version: ClassVar[str | int | None] = None
    needs_reference: ClassVar[bool] = True  # if False, no reference model runs, and ref_logprobs is all zeros

    @abstractmethod
    def compute_rewards(self, logprobs: Tensor, ref_logprobs: Tensor, lengths: Tensor) -> Tensor:
        """The implicit reward of each response, [responses]. `score`, `audit` and `compare` use it too.

        Args:
            logprobs: log policy(response | prompt), summed over the response's tokens, [responses].
            ref_logprobs: The same under the reference model, [responses].
            lengths: The number of tokens in those sums, [responses].
        """

    @abstractmethod
    def compute_loss(self, rewards_a: Tensor, rewards_b: Tensor, preference_probability: Tensor) -> Tensor:
        """The unreduced loss, [pairs]. The trainer applies the votes' weights and takes the mean.

        Args:
            rewards_a: The reward of each pair's first response, which is not always the preferred one, [pairs].
            rewards_b: The reward of each pair's second response, [pairs].
            preference_probability: P(a is better than b): 1 or 0 for a vote, and 0.5 for a tie, [pairs].
        """

    def compute_training_rewards(self, logprobs: Tensor, ref_logprobs: Tensor, lengths: Tensor) -> Tensor:
        """The rewards that `compute_loss` receives. Override this only if they differ from the implicit rewards."""
        return self.compute_rewards(logprobs, ref_logprobs, lengths)

    @property
    def is_reusable(self) -> bool:
        return self.is_versioned() and super(Extension, self).is_reusable


LOSSES = Registry[PreferenceLoss]("loss", PreferenceLoss)


def register_loss[LossT: PreferenceLoss](loss_class: type[LossT]) -> type[LossT]:
    """Make a `PreferenceLoss` subclass available by its `name`, for training and for scoring. Use it as a decorator."""
    LOSSES.register(loss_class)
    return loss_class


def smooth_labels(preference_probability: Tensor, label_smoothing: float) -> Tensor:
    """The probability after each label is flipped with probability `label_smoothing`."""
    return preference_probability * (1 - label_smoothing) + (1 - preference_probability) * label_smoothing


def compute_implicit_rewards(
    loss: PreferenceLoss, logprobs: ArrayLike, ref_logprobs: ArrayLike, lengths: ArrayLike
) -> np.ndarray:
    """`loss.compute_rewards` on numpy arrays, in float64. All shapes are [responses]."""
    logprob_tensor = torch.tensor(np.asarray(logprobs, np.float64))
    ref_logprob_tensor = torch.tensor(np.asarray(ref_logprobs, np.float64))
    if not loss.needs_reference:
        ref_logprob_tensor = torch.zeros_like(logprob_tensor)
    rewards = loss.compute_rewards(logprob_tensor, ref_logprob_tensor, torch.tensor(np.asarray(lengths, np.int64)))
    check_output_shape(loss, "compute_rewards", rewards, len(logprob_tensor))
    return rewards.numpy()


def check_output_shape(loss: PreferenceLoss, method_name: str, output: object, expected_length: int) -> None:
    """Raise unless `output` is a tensor of shape [expected_length]. Other shapes could broadcast without an error."""
    if isinstance(output, Tensor) and output.shape == (expected_length,):
        return
    actual = f"shape {list(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
    raise PreflabError(
        f"{type(loss).__name__}.{method_name} must return an unreduced tensor of shape [{expected_length}], "
        f"but returned {actual}."
    )
