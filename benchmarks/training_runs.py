"""One training job, run by preflab or by TRL, and the counts of tokens and FLOPs that explain their times."""

import math
import os
import tempfile
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
lazy import datasets
lazy import torch
lazy import transformers
lazy import trl
lazy from peft import LoraConfig

import preflab
from preflab import Record
lazy from preflab.models.device import retain_freed_memory
lazy from preflab.models.scoring.prefix_tree import count_tree_tokens
lazy from preflab.trainers.schedule import generate_epochs

MAX_LENGTH = 1024
GRPO_GROUP_SIZE = 8
_TRL_CLASS_PREFIXES = {"sft": "SFT", "reward": "Reward", "dpo": "DPO", "grpo": "GRPO"}


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    method: str
    records: list[Record]
    model: str
    batch_size: int  # prompts per optimiser step
    use_lora: bool = False
    max_length: int = MAX_LENGTH
    new_tokens: int = 64


class Measurement(NamedTuple):
    loop_seconds: float  # the training loop, including the reference pass
    total_seconds: float
    first_loss: float
    peak_memory_gb: float = 0.0


def compute_length_reward(text: str, record: Record | None = None) -> float:
    return len(text) / 100


def run_preflab(job: TrainingJob, **options: Any) -> Measurement:
    """`options` are further keywords of preflab's training function."""
    options |= {"batch_size": job.batch_size, "epochs": 1, "lora": job.use_lora, "max_length": job.max_length}
    if job.method == "grpo":
        options |= {
            "reward": compute_length_reward,
            "samples": GRPO_GROUP_SIZE,
            "new_tokens": job.new_tokens,
            "fixed_length": True,
        }
    train = getattr(preflab, f"train_{job.method}")
    with tempfile.TemporaryDirectory() as directory:
        os.environ["PREFLAB_CACHE"] = directory  # an empty cache, so that the time includes the reference pass
        result = train(job.records, job.model, f"{directory}/model", **options)
    assert not result.left_out
    assert all(metrics.get("length", math.inf) > 0.9 * job.new_tokens for metrics in result.history)
    return Measurement(loop_seconds=result.train_seconds, total_seconds=result.seconds, first_loss=result.first_loss)


def run_trl(job: TrainingJob, micro_batch_size: int | None, **config_overrides: Any) -> Measurement:
    """With `micro_batch_size=None` this is stock TRL: micro-batches of up to 8, with activation checkpointing.

    `config_overrides` are fields of TRL's config. `loop_seconds` is the time of the last epoch.
    """
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    datasets.disable_progress_bars()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for module_name in ("peft", "trl", "preflab.trainers.schedule"):
        import_module(module_name)  # before the timer starts
    epoch_start_times = []

    class EpochTimer(transformers.TrainerCallback):
        def on_epoch_begin(self, *args: Any, **kwargs: Any) -> None:
            epoch_start_times.append(time.perf_counter())

    start_time = time.perf_counter()
    uses_tuned_allocator = micro_batch_size is not None and not torch.cuda.is_available()  # as preflab does
    with tempfile.TemporaryDirectory() as directory:
        trainer = _create_trl_trainer(job, directory, micro_batch_size, config_overrides)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(EpochTimer())
        with retain_freed_memory() if uses_tuned_allocator else nullcontext():
            step_count = trainer.train().global_step
        end_time = time.perf_counter()
    assert step_count == trainer.args.num_train_epochs * len(job.records) // job.batch_size
    return Measurement(
        loop_seconds=end_time - epoch_start_times[-1],
        total_seconds=end_time - start_time,
        first_loss=trainer.state.log_history[0]["loss"],
    )


def _create_trl_trainer(
    job: TrainingJob, output_directory: str, micro_batch_size: int | None, config_overrides: dict[str, Any]
) -> Any:
    rows = _build_trl_rows(job)
    step_size = job.batch_size * len(rows) // len(job.records) * (GRPO_GROUP_SIZE if job.method == "grpo" else 1)
    is_stock = micro_batch_size is None
    if micro_batch_size is None:
        micro_batch_size = max(size for size in range(1, 9) if step_size % size == 0)
    micro_batch_size = min(micro_batch_size, step_size)
    has_gpu = torch.cuda.is_available()
    config_options = {
        "num_train_epochs": 1,
        "per_device_train_batch_size": micro_batch_size,
        "gradient_accumulation_steps": step_size // micro_batch_size,
        "activation_checkpointing": is_stock,
        "bf16": has_gpu,
        "use_cpu": not has_gpu,
        "model_init_kwargs": {"dtype": torch.bfloat16 if has_gpu and job.use_lora else torch.float32},
        "save_strategy": "no",
        "logging_steps": 1,
        "report_to": [],
        "disable_tqdm": True,
    }
    trainer_options: dict[str, Any] = {}
    if job.method == "grpo":
        config_options |= {
            "num_generations": GRPO_GROUP_SIZE,
            "max_completion_length": job.new_tokens,
            "beta": 0.05,
            "disable_dropout": True,
        }
        trainer_options["reward_funcs"] = lambda completions, **_: [compute_length_reward(text) for text in completions]
    else:
        config_options |= {"max_length": job.max_length, "train_sampling_strategy": "sequential"}
        # Micro-batches of 1 have no padding, so they get preflab's steps, which makes the first losses comparable.
        rows = _build_trl_rows(_shuffle_like_preflab(job))
        if micro_batch_size > 1:
            tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)
            rows.sort(
                key=lambda row: max(len(tokenizer(row["prompt"] + text).input_ids) for text in _list_responses(row))
            )
    if job.use_lora:
        task_type = "SEQ_CLS" if job.method == "reward" else "CAUSAL_LM"
        trainer_options["peft_config"] = LoraConfig(
            r=16, lora_alpha=32, target_modules="all-linear", task_type=task_type
        )

    prefix = _TRL_CLASS_PREFIXES[job.method]
    config = getattr(trl, f"{prefix}Config")(output_directory, **config_options | config_overrides)
    trainer_type = getattr(trl, f"{prefix}Trainer")
    return trainer_type(job.model, args=config, train_dataset=datasets.Dataset.from_list(rows), **trainer_options)


def _shuffle_like_preflab(job: TrainingJob) -> TrainingJob:
    first_epoch = next(generate_epochs(np.ones(len(job.records)), job.batch_size, math.inf, seed=0))
    return replace(job, records=[job.records[index] for index in np.concatenate(first_epoch)])


def _build_trl_rows(job: TrainingJob) -> list[dict[str, str]]:
    """TRL has no rankings, so a preference record gives one row for each vote."""
    if job.method == "grpo":
        return [{"prompt": record.prompt} for record in job.records]
    if job.method == "sft":
        return [{"prompt": record.prompt, "completion": record.demonstration.text} for record in job.records]
    rows = []
    for record in job.records:
        for vote in record.votes:
            chosen_index, rejected_index = (vote.a, vote.b) if vote.p else (vote.b, vote.a)
            chosen, rejected = record.responses[chosen_index], record.responses[rejected_index]
            rows.append({"prompt": record.prompt, "chosen": chosen.text, "rejected": rejected.text})
    return rows


def _list_responses(row: dict[str, str]) -> list[str]:
    return [text for column, text in row.items() if column != "prompt"]


class TokenCounts(NamedTuple):
    preflab: int  # each shared prefix counts once
    trl: int  # without padding
    scored: int  # the tokens that pass through the output head

    @property
    def ratio(self) -> float:
        return self.trl / self.preflab


def count_tokens(job: TrainingJob) -> TokenCounts:
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)
    prompt_token_count = sum(len(tokenizer(record.prompt).input_ids) for record in job.records)
    if job.method == "grpo":
        response_token_count = len(job.records) * GRPO_GROUP_SIZE * job.new_tokens
        return TokenCounts(
            preflab=prompt_token_count + response_token_count,
            trl=GRPO_GROUP_SIZE * prompt_token_count + response_token_count,
            scored=response_token_count,
        )

    def encode_sequence(prompt: str, response: str) -> np.ndarray:
        return np.array([*tokenizer(prompt).input_ids, *tokenizer(response).input_ids, tokenizer.eos_token_id])

    tree_token_count = response_token_count = 0
    for record in job.records:
        texts = [response.text for response in record.responses or [record.demonstration]]
        tree_token_count += count_tree_tokens([encode_sequence(record.prompt, text) for text in texts])
        response_token_count += sum(len(tokenizer(text).input_ids) + 1 for text in texts)
    rows = _build_trl_rows(job)
    return TokenCounts(
        preflab=tree_token_count,
        trl=sum(len(encode_sequence(row["prompt"], text)) for row in rows for text in _list_responses(row)),
        scored=0 if job.method == "reward" else response_token_count,
    )


def count_linear_flops(job: TrainingJob, token_counts: TokenCounts) -> int:
    """The FLOPs of preflab's linear layers: 2 * weights * tokens for each pass."""
    config = transformers.AutoConfig.from_pretrained(job.model)
    with torch.device("meta"):
        modules = transformers.AutoModel.from_config(config).modules()
    backbone_weight_count = sum(module.weight.numel() for module in modules if isinstance(module, torch.nn.Linear))
    head_weight_count = config.vocab_size * config.hidden_size
    forward_flops = 2 * (token_counts.preflab * backbone_weight_count + token_counts.scored * head_weight_count)
    forward_pass_count = {"dpo": 2, "grpo": 3}.get(job.method, 1)  # training, the reference and sampling
    backward_pass_cost = 1 if job.use_lora else 2  # frozen weights need no gradient
    return (forward_pass_count + backward_pass_cost) * forward_flops
