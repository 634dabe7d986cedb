"""preflab against TRL, with the same model, text and optimiser steps in float32. Each run is a new process.

    python -m benchmarks.training DATA_DIRECTORY [--work METHOD:DATA[:lora][:neox] ...] [--rivals N]

"Loop" is the training loop with the reference pass. "Total" adds tokenising and loading. For preflab it also adds
saving the model and centring a reward model's scores, which TRL is not asked to do.
"""

import argparse
import multiprocessing
import random
import resource
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

lazy import torch
lazy from transformers import AutoTokenizer

from benchmarks.real_data import SOURCES, read_qa_feedback
from benchmarks.tables import print_header, print_row
from benchmarks.training_runs import (
    MAX_LENGTH,
    Measurement,
    TrainingJob,
    count_linear_flops,
    count_tokens,
    run_preflab,
    run_trl,
)
from preflab import Judgment, Record, Response, read_records
lazy from preflab.models.scoring.onednn import compute_onednn_linear


class DatasetSize(NamedTuple):
    prompt_count: int
    batch_size: int  # prompts per optimiser step
    trl_micro_batch_sizes: tuple[int, ...]  # the one that is usually fastest comes first


MODELS = {"llama": "HuggingFaceTB/SmolLM2-135M", "neox": "EleutherAI/pythia-160m"}
DATASET_SIZES = {
    "hh": DatasetSize(prompt_count=24, batch_size=8, trl_micro_batch_sizes=(1, 2)),
    "k4": DatasetSize(prompt_count=4, batch_size=2, trl_micro_batch_sizes=(1, 2)),
    "oasst": DatasetSize(prompt_count=8, batch_size=4, trl_micro_batch_sizes=(1, 2)),
    "short": DatasetSize(prompt_count=2, batch_size=2, trl_micro_batch_sizes=(4, 2, 8)),
}
DEFAULT_WORKLOADS = (
    "dpo:hh reward:hh dpo:k4 reward:k4 sft:hh grpo:short dpo:oasst reward:oasst "
    "dpo:hh:lora reward:hh:lora dpo:hh:neox reward:hh:neox"
)


def sample_records(data_directory: Path, dataset_name: str, model: str, seed: int) -> list[Record]:
    """A seeded sample of the records that TRL can represent exactly: no ties, no duplicates and no truncation."""
    if dataset_name == "k4":
        records = read_qa_feedback(data_directory)
    else:
        source = SOURCES["oasst" if dataset_name == "oasst" else "hh-rlhf"](data_directory)
        records = [convert_to_text_pair(record) for record in read_records(source) if record.votes]
    random.Random(seed).shuffle(records)
    tokenizer = AutoTokenizer.from_pretrained(model)

    def is_usable(record: Record) -> bool:
        texts = [response.text for response in record.responses]
        if len(set(texts)) < len(texts) or any(vote.p == 0.5 for vote in record.votes):
            return False
        if dataset_name == "short" and not 190 <= len(tokenizer(record.prompt).input_ids) <= 210:
            return False
        return all(len(tokenizer(record.prompt + text).input_ids) < MAX_LENGTH for text in texts)

    return [record for record in records[:500] if is_usable(record)][: DATASET_SIZES[dataset_name].prompt_count]


def convert_to_text_pair(record: Record) -> Record:
    """The record's first vote, with its messages as a transcript in hh-rlhf's format."""
    speakers = {"user": "Human", "assistant": "Assistant"}
    vote = record.votes[0]
    transcript = "".join(f"\n\n{speakers[message.role]}: {message.content}" for message in record.messages)
    responses = [Response(f" {record.responses[index].text}") for index in (vote.a, vote.b)]
    return Record(prompt=transcript + "\n\nAssistant:", responses=responses, judgments=[Judgment(0, 1, vote.p)])


def measure_matmul_rate() -> float:
    """FLOP/s of a large float32 matrix product, by the faster of torch's default library and oneDNN."""
    size = 2048
    matrix = torch.randn(size, size)
    products = (partial(function, matrix, matrix) for function in (torch.mm, compute_onednn_linear))
    return 2 * size**3 / min(min(timeit.repeat(product, number=1, repeat=10)) for product in products)


def measure_in_new_process(run_job: Callable[[], Measurement]) -> Measurement:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_measure_with_peak_memory, run_job).result()


def _measure_with_peak_memory(run_job: Callable[[], Measurement]) -> Measurement:
    measurement = run_job()
    return measurement._replace(peak_memory_gb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def compare_trainers(workload: str, options: argparse.Namespace, matmul_rate: float) -> None:
    method, dataset_name, *flags = workload.split(":")
    model = MODELS["neox" if "neox" in flags else "llama"]
    size = DATASET_SIZES[dataset_name]
    records = sample_records(options.data, dataset_name, model, options.seed)
    if method == "sft":
        records = [Record(prompt=record.prompt, demonstration=record.responses[0]) for record in records]
    job = TrainingJob(method=method, records=records, model=model, batch_size=size.batch_size, use_lora="lora" in flags)
    preflab_run = measure_in_new_process(partial(run_preflab, job, token_budget=options.token_budget))

    def print_measurement(trainer_name: str, run: Measurement) -> None:
        print_row(
            workload,
            trainer_name,
            f"{run.loop_seconds:.1f}",
            f"{run.loop_seconds / preflab_run.loop_seconds:.2f}",
            f"{run.total_seconds:.1f}",
            f"{run.total_seconds / preflab_run.total_seconds:.2f}",
            f"{run.peak_memory_gb:.1f}",
            f"{run.first_loss:.4f}",
        )

    token_counts = count_tokens(job)
    utilization = count_linear_flops(job, token_counts) / preflab_run.loop_seconds / matmul_rate
    print_measurement(f"preflab: token ratio {token_counts.ratio:.2f}, utilisation {utilization:.0%}", preflab_run)
    for micro_batch_size in [*size.trl_micro_batch_sizes, None][: options.rivals]:
        trainer_name = f"TRL, micro-batch {micro_batch_size}" if micro_batch_size else "TRL, stock"
        print_measurement(trainer_name, measure_in_new_process(partial(run_trl, job, micro_batch_size)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory that contains hh-rlhf/, oasst/ and qa-feedback/")
    parser.add_argument("--work", nargs="+", default=DEFAULT_WORKLOADS.split())
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rivals", type=int, help="run only the first N of TRL's configurations")
    parser.add_argument("--token-budget", type=int, help="preflab's budget; 1 equals TRL's smallest micro-batch")
    options = parser.parse_args()
    matmul_rate = measure_matmul_rate()
    print(f"A matrix product runs at {matmul_rate / 1e9:.0f} GFLOP/s.")
    print_header("Workload", "Trainer", "Loop, s", "Ratio", "Total, s", "Ratio", "Peak GB", "First loss")
    for workload in options.work:
        compare_trainers(workload, options, matmul_rate)


if __name__ == "__main__":
    main()
