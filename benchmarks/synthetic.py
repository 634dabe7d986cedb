"""Llama models with random weights, and records of random words, so that a benchmark needs no network."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel, PreTrainedTokenizerFast

from preflab import Record, Response, from_ranks

WORD_COUNT = 1000
_SHAPE_FIELDS = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size"
# 1B and 8B have the shapes of Llama 3.2 1B and Llama 3.1 8B.
SHAPES = {
    "1B": (2048, 8192, 16, 32, 8, 128256),
    "8B": (4096, 14336, 32, 32, 8, 128256),
    "parity": (2048, 8192, 4, 32, 8, 32000),
    "tiny": (64, 128, 2, 4, 2, WORD_COUNT),
}


class LengthDistribution(NamedTuple):
    """Token counts at the 5th, 15th, ... 95th percentiles."""

    prompts: list[int]
    responses: list[int]


HH_RLHF_LENGTHS = LengthDistribution(
    [17, 22, 33, 62, 85, 111, 137, 170, 226, 349], [6, 11, 16, 21, 27, 35, 45, 59, 80, 128]
)
QA_FEEDBACK_LENGTHS = LengthDistribution(
    [283, 343, 565, 602, 639, 757, 867, 900, 939, 997], [39, 57, 71, 82, 92, 102, 112, 124, 142, 178]
)
# These two are assumed distributions, not those of a dataset.
CHAT_LENGTHS = LengthDistribution(
    [20, 35, 50, 70, 95, 125, 165, 220, 320, 550], [30, 80, 140, 200, 270, 340, 420, 510, 620, 850]
)
LONG_LENGTHS = LengthDistribution(CHAT_LENGTHS.prompts, [900, 1200, 1500, 1800, 2000, 2200, 2500, 2800, 3100, 3400])


def create_model(shape: str, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
    sizes = dict(zip(_SHAPE_FIELDS.split(), SHAPES[shape], strict=True))
    config = LlamaConfig(
        **sizes, max_position_embeddings=8192, tie_word_embeddings=shape != "8B", bos_token_id=0, eos_token_id=0
    )
    torch.manual_seed(0)
    with device:
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def save_model(model: PreTrainedModel, directory: Path) -> None:
    """Save `model` with a tokenizer that has one token for each word of `create_records`."""
    model.save_pretrained(directory)
    vocabulary = {"</s>": 0, "<pad>": 1} | {f"w{index}": index for index in range(2, WORD_COUNT)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<pad>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>", pad_token="<pad>").save_pretrained(directory)


def create_records(
    record_count: int, response_count: int, lengths: LengthDistribution, length_scale: float = 1.0
) -> list[Record]:
    """A `response_count` of 0 gives only prompts, 1 gives demonstrations, and more gives rankings."""
    rng = np.random.default_rng(0)

    def create_text(percentiles: list[int]) -> str:
        token_count = max(2, int(length_scale * rng.choice(percentiles) * rng.uniform(0.85, 1.15)))
        return "".join(f" w{index}" for index in rng.integers(2, WORD_COUNT, token_count))

    def create_record() -> Record:
        prompt = create_text(lengths.prompts)
        responses = [Response(create_text(lengths.responses)) for _ in range(response_count)]
        if response_count < 2:
            return Record(prompt=prompt, demonstration=responses[0] if responses else None)
        return Record(prompt=prompt, responses=responses, judgments=from_ranks(dict(enumerate(range(response_count)))))

    return [create_record() for _ in range(record_count)]
