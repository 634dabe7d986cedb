"""Eight responses to each of a sample of OASST prompts: preflab against batched `generate` at several batch sizes.

python -m benchmarks.sampling DATA_DIRECTORY
"""

import argparse
import random
import time
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.real_data import SOURCES
from benchmarks.tables import print_header, print_row
from preflab import Record, read_records
from preflab.models.device import retain_freed_memory
from preflab.models.generation.calls import Completion, CompletionRequest, SamplingParams
from preflab.models.generation.local import LocalModel

SAMPLE_COUNT = 8


def sample_with_preflab(
    model: LocalModel, records: list[Record], sample_count: int, sampling_params: SamplingParams
) -> list[list[int]]:
    repeated_records = [record for record in records for _ in range(sample_count)]
    requests = [CompletionRequest(record, seed) for seed, record in enumerate(repeated_records)]
    completions: dict[int, Completion] = {}
    model.complete(requests, sampling_params, completions.__setitem__)
    return [completions[index].ids for index in range(len(requests))]


@retain_freed_memory()
def sample_with_generate(
    model: Any, tokenizer: Any, prompts: list[list[int]], batch_size: int, **generate_options: Any
) -> list[list[int]]:
    """`prompts` should be sorted by length, which minimises padding."""
    responses = []
    for batch in batched(prompts, batch_size, strict=False):
        inputs = tokenizer.pad({"input_ids": list(batch)}, padding_side="left", return_tensors="pt").to(model.device)
        prompt_width = inputs["input_ids"].shape[1]
        for ids in model.generate(**inputs, **generate_options)[:, prompt_width:].tolist():
            length = ids.index(tokenizer.eos_token_id) + 1 if tokenizer.eos_token_id in ids else len(ids)
            responses.append(ids[:length])
    return responses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=int, default=16)
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--batches", type=int, nargs="+", default=[2, 4, 8])
    options = parser.parse_args()
    local_model = LocalModel(options.model, "float32")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    baseline_model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    baseline_model.to(local_model.device_config.device)

    records = random.Random(0).sample(list(read_records(SOURCES["oasst"](options.data))), options.prompts)
    records.sort(key=lambda record: len(local_model.renderer.render_prompt(record)))
    prompts = [local_model.renderer.render_prompt(record) for record in records]
    print(f"Prompts have {sum(map(len, prompts)) / len(prompts):.0f} tokens on average.\n")

    run_preflab = partial(sample_with_preflab, local_model, records)
    run_generate = partial(sample_with_generate, baseline_model, tokenizer, prompts, max_new_tokens=options.new_tokens)
    samplers = {"preflab": partial(run_preflab, SAMPLE_COUNT, SamplingParams(options.new_tokens))}
    for size in options.batches:
        samplers[f"generate, batch {size}"] = partial(
            run_generate, size, do_sample=True, top_k=0, top_p=1.0, temperature=1.0, num_return_sequences=SAMPLE_COUNT
        )
    print_header("Sampler", "Tokens generated", "Seconds", "Ratio")
    seconds = {}
    for name, sample_responses in samplers.items():
        start_time = time.perf_counter()
        token_count = sum(map(len, sample_responses()))
        seconds[name] = time.perf_counter() - start_time
        print_row(name, f"{token_count:,}", f"{seconds[name]:.1f}", f"{seconds[name] / seconds['preflab']:.2f}")

    greedy_responses = run_preflab(1, SamplingParams(options.new_tokens, temperature=0))
    expected_responses = run_generate(8, do_sample=False)
    equal_count = sum(actual == expected for actual, expected in zip(greedy_responses, expected_responses, strict=True))
    print(f"\nGreedy output is equal for {equal_count} of {len(prompts)} prompts.")


if __name__ == "__main__":
    main()
