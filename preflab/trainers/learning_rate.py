"""The default learning rate: lr = relative_lr * weight_scale.

An Adam update changes each weight by about the learning rate, whatever the size of its gradient.
A suitable rate is therefore proportional to the scale of the weights. That scale decreases as models grow,
but it also differs sixfold between small models of similar size, such as Pythia and SmolLM2.
"""

import math

import numpy as np

from preflab.models.loading.source import ModelSource
from preflab.models.loading.weights import is_small_model, load_config
from preflab.trainers.settings import TrainSettings

_LORA_FACTOR = 10
_SAMPLED_ROW_COUNT = 64  # of each matrix


def select_learning_rate(source: ModelSource, settings: TrainSettings) -> float:
    """`settings.lr`, or else the default for this trainer and model, rounded to two significant digits."""
    if settings.lr is not None:
        return settings.lr
    lr = settings.relative_lr * estimate_weight_scale(source.base)
    if settings.uses_lora:
        lr *= _LORA_FACTOR
    return float(f"{lr:.2g}")


def estimate_weight_scale(source: ModelSource) -> float:
    """The median over the weight matrices of their root mean square.

    For a large or quantised model it is 1.25 / sqrt(hidden_size), so that a dry run downloads no weights.
    That is 0.02 at a hidden size of 4,096.
    """
    config = load_config(source)
    if is_small_model(source) and not hasattr(config, "quantization_config"):
        scales = [scale for scale in _measure_matrix_scales(source) if 0 < scale < math.inf]
        if scales:
            return float(np.median(scales))
    return 1.25 / math.sqrt(config.hidden_size)


def _measure_matrix_scales(source: ModelSource) -> list[float]:
    matrices = (tensor for _, tensor in source.iterate_weights() if len(tensor.get_shape()) == 2)
    return [float(matrix[:_SAMPLED_ROW_COUNT].float().square().mean().sqrt()) for matrix in matrices]
