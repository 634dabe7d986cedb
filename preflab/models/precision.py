"""Choosing between bfloat16 and float32 for a model, by measuring how much bfloat16 changes its scores."""

from dataclasses import replace

import numpy as np
import torch

from preflab.models.device import DeviceConfig
from preflab.models.loading.source import ModelSource
from preflab.models.loading.weights import get_context_length, is_small_model, load_model, load_renderer
from preflab.models.rendering import TokenSequence
from preflab.models.scoring.scorer import Head, Reduction, Scorer
from preflab.progress import log_message

MAX_BFLOAT16_ERROR = 0.1  # mean absolute error of a token's log-probability, or of a reward
_PROBE_TEXT = (
    "The ferry left the harbour at seven, and by noon the passengers could see the island. "
    "Question: why does the tide turn twice a day? Answer: the moon pulls on the near side of the earth more than "
    "on the far side, so the sea bulges in two places, and each coast passes through both as the earth rotates."
)
_errors: dict[tuple[str, torch.device], float] = {}  # by model identity; a source could keep a model in memory


def select_device_config(source: ModelSource, precision: str) -> DeviceConfig:
    """`DeviceConfig.detect`, except that "auto" is float32 for a small model that bfloat16 distorts, such as Pythia."""
    device_config = DeviceConfig.detect(precision)
    if precision != "auto" or device_config.dtype == torch.float32 or source.is_seq2seq:
        return device_config
    if not is_small_model(source) or not _is_scorable(source):
        return device_config

    cache_key = (source.identity, device_config.device)
    if cache_key not in _errors:
        _errors[cache_key] = measure_bfloat16_error(source, device_config.device)
    error = _errors[cache_key]
    if error <= MAX_BFLOAT16_ERROR:
        return device_config
    log_message(f"Using float32: bfloat16 changes the scores of {source.name} by {error:.2f} on average.")
    return replace(device_config, dtype=torch.float32)


def measure_bfloat16_error(source: ModelSource, device: torch.device) -> float:
    """The mean absolute difference between the model's float32 and bfloat16 scores, on prefixes of a fixed text."""
    ids = load_renderer(source).tokenizer(_PROBE_TEXT).input_ids[: get_context_length(source)]
    prefixes = [TokenSequence.from_parts([], ids[:length]) for length in range(len(ids), 1, -8)]
    head: Head = "reward" if source.is_reward_model else "policy"

    def score_prefixes(dtype: torch.dtype) -> np.ndarray:
        scorer = Scorer(load_model(source, head, dtype), head, DeviceConfig(device, dtype))
        (scores,) = scorer.score_groups([prefixes], reduction=Reduction(per_token=head == "policy"))
        return scores

    return float(np.abs(score_prefixes(torch.float32) - score_prefixes(torch.bfloat16)).mean())


def _is_scorable(source: ModelSource) -> bool:
    """False for a bare encoder, which has neither a language-model head nor a reward head yet."""
    architectures = source.base.config.get("architectures") or []
    return source.is_reward_model or any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in architectures)
