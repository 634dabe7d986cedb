import numpy as np
import torch

from preflab.models.device import DeviceConfig
from preflab.models.rendering import TokenSequence
from tests.tiny import SLIDING_WINDOW

CPU = DeviceConfig(torch.device("cpu"), torch.float32)
PROMPTS = [
    tuple(np.random.default_rng(seed).integers(4, 320, length).tolist())
    for seed, length in enumerate([1, 5, 20, 21, 30, 9])
]
STOP_TOKEN_IDS = list(range(1, 320, 12))  # enough of them that samples finish at many different steps


def make_sequences():
    """Four responses to each of three prompts, of which two share a system message.

    The sequences exceed the sliding window, and together they span several attention blocks.
    """
    rng = np.random.default_rng(0)

    def draw_ids(length):
        return rng.integers(4, 320, length).tolist()

    system_ids = draw_ids(3 * SLIDING_WINDOW)
    response_prefix = draw_ids(2)
    prompts = [system_ids + draw_ids(5), system_ids + draw_ids(140), draw_ids(1)]
    return [
        TokenSequence.from_parts(prompt, response)
        for prompt in prompts
        for response in (response_prefix + draw_ids(30), response_prefix, draw_ids(1), draw_ids(2 * SLIDING_WINDOW))
    ]
