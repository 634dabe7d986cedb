"""Parity, decoding speed, and training against TRL on one GPU. It needs no network: weights and text are random.

    python -m benchmarks.gpu 1B|8B|tiny [--work NAME ...]

1B trains all weights and 8B trains LoRA; both need an 80 GB GPU. `tiny` checks this script on any machine.
TRL uses Liger's kernels if liger-kernel is installed.
"""

import argparse
import gc
import multiprocessing
import os
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.synthetic import (
    CHAT_LENGTHS,
    HH_RLHF_LENGTHS,
    LONG_LENGTHS,
    QA_FEEDBACK_LENGTHS,
    WORD_COUNT,
    LengthDistribution,
    create_model,
    create_records,
    save_model,
)
from benchmarks.tables import print_header, print_row
from benchmarks.training_runs import (
    GRPO_GROUP_SIZE,
    Measurement,
    TrainingJob,
    count_linear_flops,
    count_tokens,
    run_preflab,
    run_trl,
)
from preflab.models.device import DeviceConfig
from preflab.models.generation.calls import SamplingParams
from preflab.models.generation.sampler import Sample, Sampler
from preflab.models.rendering import TokenSequence
from preflab.models.scoring.scorer import Reduction, Scorer
from preflab.trainers.output import RunOutput


class Workload(NamedTuple):
    method: str
    lengths: LengthDistribution
    response_count: int
    batch_size: int  # prompts per optimiser step
    step_count: int  # at 1B; other shapes take half as many
    trl_micro_batch_sizes: dict[str, tuple[int, ...]]  # by model shape; TRL's time is that of the fastest


WORKLOADS = {
    "dpo-short": Workload("dpo", HH_RLHF_LENGTHS, 2, 64, 8, {"1B": (32,), "8B": (8,)}),
    "reward-short": Workload("reward", HH_RLHF_LENGTHS, 2, 64, 8, {"1B": (32,), "8B": (8,)}),
    "dpo-chat": Workload("dpo", CHAT_LENGTHS, 2, 64, 3, {"1B": (8,), "8B": (2,)}),
    "reward-chat": Workload("reward", CHAT_LENGTHS, 2, 64, 3, {"1B": (8,), "8B": (2,)}),
    "dpo-long": Workload("dpo", LONG_LENGTHS, 2, 16, 2, {"1B": (2,), "8B": (1,)}),
    "dpo-k4": Workload("dpo", QA_FEEDBACK_LENGTHS, 4, 16, 2, {"1B": (12,), "8B": (4,)}),
    "sft-chat": Workload("sft", CHAT_LENGTHS, 1, 128, 3, {"1B": (16,), "8B": (4,)}),
    "grpo": Workload("grpo", CHAT_LENGTHS, 0, 16, 1, {"1B": (32,), "8B": (8,)}),
}


def check_parity(shape: str, device_config: DeviceConfig) -> None:
    """Compare sampling, scoring and gradients with float32 passes over one sequence at a time."""
    reference_model = create_model(shape, device_config.device, torch.float32)
    scorer = Scorer(create_model(shape, device_config.device, torch.float32), "policy", device_config)
    rng = np.random.default_rng(0)
    prompts = [tuple(rng.integers(2, WORD_COUNT, length).tolist()) for length in (40, 500, 700)]
    samples_by_prompt = {prompt: [Sample(seed=0), Sample(seed=1)] for prompt in prompts}
    sampler = Sampler(scorer, stop_token_ids=[], max_length=None, max_batch_size=64)
    list(sampler.generate_samples(samples_by_prompt, SamplingParams(new_tokens=16)))

    prompt_samples = [(prompt, sample) for prompt, samples in samples_by_prompt.items() for sample in samples]
    sequences = [TokenSequence.from_parts(list(prompt), sample.ids) for prompt, sample in prompt_samples]
    scoring_logprobs = scorer(scorer.collate_batch(sequences, Reduction(per_token=True)))
    scoring_logprobs.sum().backward()
    sampling_logprobs = scoring_logprobs.new_tensor([*sample.sampling_logprobs for _, sample in prompt_samples])
    expected_logprobs = torch.cat([_compute_reference_logprobs(reference_model, sequence) for sequence in sequences])
    expected_logprobs.sum().backward()

    scoring_error = (scoring_logprobs - expected_logprobs).abs().mean().item()
    sampling_error = (sampling_logprobs - expected_logprobs).abs().mean().item()
    expected_gradient = _flatten_gradients(reference_model)
    gradient_error = ((_flatten_gradients(scorer) - expected_gradient).norm() / expected_gradient.norm()).item()
    print(f"Mean error of a token's log-probability: {scoring_error:.1e} scored, and {sampling_error:.1e} sampled.")
    print(f"Relative error of the gradient: {gradient_error:.1e}.", flush=True)
    tolerance = 1e-3 if device_config.dtype == torch.float32 else 0.1
    assert max(scoring_error, sampling_error, gradient_error) < tolerance


def _compute_reference_logprobs(model: Any, sequence: TokenSequence) -> Tensor:
    input_ids = torch.as_tensor(sequence.ids, device=model.device).long()
    logprobs = model(input_ids[None]).logits[0, :-1].log_softmax(-1).gather(1, input_ids[1:, None])[:, 0]
    return logprobs[sequence.loss_mask[1:]]


def _flatten_gradients(model: nn.Module) -> Tensor:
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def measure_matmul_rate(device_config: DeviceConfig) -> float:
    """FLOP/s of a large square matrix product on random data."""
    size = 8192 if device_config.device.type == "cuda" else 1024
    product_count = 20
    matrix = torch.randn(size, size, device=device_config.device, dtype=device_config.dtype)

    def run_products() -> None:
        products = [matrix @ matrix for _ in range(product_count)]
        products[-1][0, 0].item()  # waits for the GPU

    return product_count * 2 * size**3 / min(timeit.repeat(run_products, number=1, repeat=3))


def compare_decoding(model: Any, device_config: DeviceConfig, new_tokens: int) -> None:
    """16 prompts of 128 tokens with 8 samples each. The time includes the prefill and the CUDA graph's capture."""
    prompts = np.random.default_rng(0).integers(2, WORD_COUNT, (16, 128))
    input_ids = torch.as_tensor(prompts, device=device_config.device).repeat_interleave(GRPO_GROUP_SIZE, 0)

    def run_generate(token_count: int) -> None:
        lengths = {"max_new_tokens": token_count, "min_new_tokens": token_count}
        model.generate(input_ids, do_sample=True, top_k=0, pad_token_id=1, **lengths).tolist()

    def run_sampler(token_count: int) -> None:
        samples_by_prompt = {
            tuple(prompt): [Sample(seed) for seed in range(GRPO_GROUP_SIZE)] for prompt in prompts.tolist()
        }
        list(sampler.generate_samples(samples_by_prompt, SamplingParams(token_count)))

    def measure_step_ms(generate_tokens: Callable[[int], None]) -> float:
        generate_tokens(4)  # warm-up
        start_time = time.perf_counter()
        generate_tokens(new_tokens)
        return 1000 * (time.perf_counter() - start_time) / new_tokens

    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN would build a plan for each new length
    generate_ms = measure_step_ms(run_generate)  # before Scorer replaces the model's attention
    scorer = Scorer(model, "policy", device_config)
    sampler = Sampler(scorer, stop_token_ids=[], max_length=None, max_batch_size=len(input_ids))
    preflab_ms = measure_step_ms(run_sampler)
    print(f"A decode step of {len(input_ids)} rows: {preflab_ms:.1f} ms; generate {generate_ms:.1f} ms.", flush=True)


def measure_on_gpu(run_job: Callable[[], Measurement]) -> Measurement | None:
    """Returns None if the job runs out of GPU memory. Saving the trained model is skipped, since it is not timed."""
    has_gpu = torch.cuda.is_available()
    if has_gpu:
        torch.cuda.reset_peak_memory_stats()
    try:
        with patch.object(RunOutput, "save_final_model"):
            measurement = run_job()
    except torch.OutOfMemoryError:
        measurement = None
    gc.collect()
    torch.cuda.empty_cache()
    if measurement is None or not has_gpu:
        return measurement
    return measurement._replace(peak_memory_gb=torch.cuda.max_memory_allocated() / 2**30)


def measure_preflab(job: TrainingJob) -> Measurement:
    measurement = measure_on_gpu(partial(run_preflab, job, compile="always"))
    assert measurement is not None  # preflab retries with smaller passes, and then raises PreflabError
    return measurement


def measure_trl(job: TrainingJob, micro_batch_size: int) -> Measurement | None:
    """The time is that of a second epoch, in which every kernel and attention plan is cached."""
    has_liger = find_spec("liger_kernel") is not None and torch.cuda.is_available()
    return measure_on_gpu(partial(run_trl, job, micro_batch_size, num_train_epochs=2, use_liger_kernel=has_liger))


def create_job(workload: Workload, shape: str, model_path: str) -> TrainingJob:
    step_count = workload.step_count if shape == "1B" else max(workload.step_count // 2, 1)
    length_scale = 0.02 if shape == "tiny" else 1.0
    records = create_records(workload.batch_size * step_count, workload.response_count, workload.lengths, length_scale)
    return TrainingJob(
        method=workload.method,
        records=records,
        model=model_path,
        batch_size=workload.batch_size,
        use_lora=shape == "8B",
        max_length=4608,
        new_tokens=4 if shape == "tiny" else 256,
    )


def compare_training(shape: str, names: list[str], model_path: str, matmul_rate: float, trl_executor: Executor) -> None:
    print_header(
        "Workload", "preflab, s", "TRL, s", "Ratio", "Token ratio", "Utilisation", "Peak GB", "TRL's micro-batch"
    )
    compiled_methods = set()
    for name in names:
        workload = WORKLOADS[name]
        job = create_job(workload, shape, model_path)
        if job.method not in compiled_methods:
            warmup_run = measure_preflab(replace(job, records=job.records[: job.batch_size]))
            print(f"(A warm-up {job.method} step, with compilation: {warmup_run.loop_seconds:.0f} s)")
            compiled_methods.add(job.method)
        preflab_run = measure_preflab(job)

        trl_runs = {}
        for micro_batch_size in workload.trl_micro_batch_sizes.get(shape, (16,)):
            if trl_run := trl_executor.submit(measure_trl, job, micro_batch_size).result():
                trl_runs[micro_batch_size] = trl_run
        if not trl_runs:
            print_row(name, f"{preflab_run.loop_seconds:.2f}", "out of memory")
            continue
        best_size = min(trl_runs, key=lambda size: trl_runs[size].loop_seconds)
        trl_run = trl_runs[best_size]

        token_counts = count_tokens(job)
        print_row(
            name,
            f"{preflab_run.loop_seconds:.2f}",
            f"{trl_run.loop_seconds:.2f}",
            f"{trl_run.loop_seconds / preflab_run.loop_seconds:.2f}",
            f"{token_counts.ratio:.2f}",
            f"{count_linear_flops(job, token_counts) / preflab_run.loop_seconds / matmul_rate:.0%}",
            f"{preflab_run.peak_memory_gb:.0f}, {trl_run.peak_memory_gb:.0f}",
            best_size,
        )


def import_trl() -> None:
    import_module("trl.trainer.dpo_trainer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=["1B", "8B", "tiny"])
    parser.add_argument("--work", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    # TRL would use every visible GPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    device_config = DeviceConfig.detect()
    is_tiny = options.shape == "tiny"
    if not is_tiny and device_config.device.type != "cuda":
        parser.error(f"shape {options.shape} needs a GPU; use 'tiny' to check the script on a CPU")
    # Liger patches transformers' modules, so TRL runs in a separate process.
    trl_executor = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))
    with trl_executor, tempfile.TemporaryDirectory() as model_directory:
        trl_import = trl_executor.submit(import_trl)
        check_parity("tiny" if is_tiny else "parity", device_config)
        model = create_model(options.shape, device_config.device, device_config.dtype)
        save_model(model, Path(model_directory))
        trl_import.result()
        matmul_rate = measure_matmul_rate(device_config)
        print(f"A matrix product runs at {matmul_rate / 1e12:.1f} TFLOP/s.")
        compare_decoding(model, device_config, new_tokens=8 if is_tiny else 192)
        del model
        gc.collect()
        compare_training(options.shape, options.work, model_directory, matmul_rate, trl_executor)


if __name__ == "__main__":
    main()
