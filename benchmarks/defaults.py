"""Held-out metrics at several learning rates, under the default steps and batches.

    python -m benchmarks.defaults DATA_DIRECTORY [--data NAME ...]
    python -m benchmarks.defaults DATA_DIRECTORY --write-debates DIRECTORY

The second form writes the split of ukp-convarg that no default was chosen on, as train.parquet and test.parquet.
"""

import argparse
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import preflab
from benchmarks.real_data import SOURCES
from preflab import Record


class Split(NamedTuple):
    source_name: str
    max_length: int
    train_count: int = 0  # in prompts; ukp-convarg is split by debate instead
    held_out_count: int = 0


PYTHIA = "EleutherAI/pythia-70m"
GPT2 = "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
# Indices of ukp-convarg's debates in alphabetical order.
TUNING_DEBATES = [1, 5, 9]
TEST_DEBATES = [0, 4, 8]
SPLITS = {
    "ukp-convarg": Split("ukp-convarg", max_length=256),
    "hh-rlhf": Split("hh-rlhf", max_length=256, train_count=400, held_out_count=500),
    "pandalm": Split("pandalm", max_length=256, train_count=300, held_out_count=350),
    "pandalm-small": Split("pandalm", max_length=192, train_count=100, held_out_count=200),
    "llmfao": Split("llmfao", max_length=192, train_count=9, held_out_count=4),
    "self-instruct": Split("self-instruct", max_length=192, train_count=64, held_out_count=50),
}
# (method, split, model, learning rates)
SWEEPS = [
    ("reward", "ukp-convarg", PYTHIA, [3e-6, 1e-5, 3e-5, 1e-4]),
    ("reward", "pandalm", PYTHIA, [3e-6, 1e-5, 3e-5, 1e-4]),
    ("reward", "hh-rlhf", PYTHIA, [3e-6, 1e-5]),
    ("reward", "llmfao", PYTHIA, [1e-5, 3e-5]),
    ("reward", "pandalm-small", SMOLLM2, [3e-5, 1.5e-4]),
    ("dpo", "pandalm-small", PYTHIA, [1e-6, 3e-6, 1e-5]),
    ("dpo", "pandalm-small", GPT2, [5e-6, 2e-5]),
    ("sft", "self-instruct", PYTHIA, [3e-6, 1e-5, 3e-5]),
    ("sft", "self-instruct", GPT2, [3e-5, 1e-4]),
    ("sft", "self-instruct", SMOLLM2, [1e-4, 3e-4]),
]


def split_debates(directory: Path, held_out_debates: list[int]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """All votes of the other debates, and the paper's strict pairs of `held_out_debates`."""
    votes = pd.read_parquet(directory / "ukp-convarg/votes.parquet")
    debate_indices = votes.debate.astype("category").cat.codes
    columns = ["prompt", "response_a", "response_b"]
    train_votes = votes[~debate_indices.isin(held_out_debates + TEST_DEBATES)]
    strict_pairs = votes[debate_indices.isin(held_out_debates) & votes.strict].drop_duplicates(columns)
    return train_votes, strict_pairs[columns].assign(winner=strict_pairs.mace_label)


def split_conversations(directory: Path, split: Split) -> tuple[list[Record], list[Record]]:
    name = split.source_name
    source = directory / "self-instruct/seed_tasks.jsonl" if name == "self-instruct" else SOURCES[name](directory)
    conversations = defaultdict(list)
    for record in preflab.read_records(source):
        if record.votes or record.demonstration:
            conversations[record.hash_conversation()].append(record)
    shuffled_conversations = list(conversations.values())
    random.Random(0).shuffle(shuffled_conversations)
    train, held_out = [], []
    for records in shuffled_conversations:
        if len(held_out) < split.held_out_count:
            held_out += records
        elif len(train) < split.train_count:
            train += records
    return train, held_out


def run_sweep(directory: Path, method: str, split_name: str, model: str, learning_rates: list[float]) -> None:
    split = SPLITS[split_name]
    if split.source_name == "ukp-convarg":
        train, held_out = split_debates(directory, TUNING_DEBATES)
    else:
        train, held_out = split_conversations(directory, split)
    for lr in learning_rates:
        with tempfile.TemporaryDirectory() as output_directory:
            result = getattr(preflab, f"train_{method}")(
                train, model, f"{output_directory}/model", eval_data=held_out, lr=lr, max_length=split.max_length
            )
        metrics = ", ".join(f"{name} {estimate.value:.3f}" for name, estimate in result.held_out.items())
        print(f"{method}, {split_name}, {model}, lr {lr:g}, {result.steps} steps: {metrics}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, metavar="DATA_DIRECTORY")
    parser.add_argument("--data", nargs="+", choices=SPLITS, default=list(SPLITS))
    parser.add_argument("--write-debates", type=Path, metavar="DIRECTORY")
    options = parser.parse_args()
    if options.write_debates:
        options.write_debates.mkdir(parents=True, exist_ok=True)
        for name, votes in zip(("train", "test"), split_debates(options.directory, TEST_DEBATES), strict=True):
            votes.to_parquet(options.write_debates / f"{name}.parquet")
        return
    for method, split_name, model, learning_rates in SWEEPS:
        if split_name in options.data:
            run_sweep(options.directory, method, split_name, model, learning_rates)


if __name__ == "__main__":
    main()
