"""Readers for the public datasets that the tests and benchmarks use."""

import gzip
import json
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from preflab import Judgment, Message, Record, Response, Source

_PANDALM_LABELS = {0: "tie", 1: "a", 2: "b"}
_QA_FEEDBACK_PROBABILITIES = {0: 0.5, 1: 1.0, 2: 0.0}  # preference code -> P(first answer is preferred)


def _create_mt_bench_source(data_directory: Path, filename: str, **options: Any) -> Source:
    directory = data_directory / "mt-bench"
    return Source(directory / filename, join=directory / "derived_conversations.jsonl.gz", on="question_id", **options)


def _create_llmfao_source(data_directory: Path, filename: str, **options: Any) -> Source:
    directory = data_directory / "llmfao"
    column_roles = {"prompt": "text", "model_a": "left", "model_b": "right"}
    return Source(directory / filename, join=directory / "pairs-crowd.jsonl.gz", on="id", map=column_roles, **options)


# Each function takes the directory that contains all the datasets.
SOURCES: dict[str, Callable[[Path], Source]] = {
    "oasst": lambda directory: Source(directory / "oasst/en-validation.jsonl.gz"),
    "hh-rlhf": lambda directory: Source(directory / "hh-rlhf/test.jsonl.gz"),
    "llama-factory": lambda directory: Source(directory / "llama-factory/dpo_en_demo.json.gz"),
    "openai-dpo": lambda directory: Source(directory / "openai-dpo/validation.jsonl.gz"),
    "mt-bench": partial(_create_mt_bench_source, filename="human_votes.csv"),
    "mt-bench-gpt4": partial(_create_mt_bench_source, filename="gpt4_pair_votes.csv", annotator_kind="model"),
    "llmfao": partial(_create_llmfao_source, filename="crowd-comparisons.csv.gz"),
    "llmfao-gpt4": partial(
        _create_llmfao_source, filename="gpt4-crowd-comparisons.csv", annotator="GPT-4", annotator_kind="model"
    ),
    "pandalm": lambda directory: Source(directory / "pandalm/testset-v1.json.gz", label=_PANDALM_LABELS),
    "pandalm-gpt3.5": lambda directory: Source(
        directory / "pandalm/gpt-3.5-turbo-testset-v1.json.gz",
        join=directory / "pandalm/testset-v1.json.gz",
        on="idx",
        map={"winner": "gpt_result", "item": "idx"},
        label=_PANDALM_LABELS | {"garbage": "invalid"},
        annotator="GPT-3.5",
        annotator_kind="model",
    ),
}


def read_qa_feedback(data_directory: Path) -> list[Record]:
    """Wu et al. 2023: a question with passages, four answers, and a human preference for each of the six pairs."""
    records = []
    for row in _read_gzipped_json(data_directory / "qa-feedback/dev_feedback.json.gz"):
        passages = "\n".join(f"{title}: {' '.join(sentences)}" for title, *sentences in row["passages"])
        coded_pairs = zip(combinations(range(4), 2), row["preference"], strict=True)
        judgments = [Judgment(a, b, _QA_FEEDBACK_PROBABILITIES[code], kind="human") for (a, b), code in coded_pairs]
        records.append(
            Record(
                prompt=f"{passages}\n\nQuestion: {row['question']}\nAnswer:",
                responses=[Response(" " + row[f"prediction {number}"]) for number in range(1, 5)],
                judgments=judgments,
            )
        )
    return records


def read_llmbar(data_directory: Path, judge: str) -> list[Record]:
    """Zeng et al. 2024: the verdicts of `judge` in both presentation orders, with gold labels."""
    records = []
    for index, row in enumerate(_read_gzipped_json(data_directory / f"llmbar/{judge}.json.gz")):
        judgments = []
        for order_key, (a, b) in {"swap = False": (0, 1), "swap = True": (1, 0)}.items():
            winner = row["results"][0][order_key]["winner"]  # 1-based, in the original order even when swapped
            is_valid = winner in ("1", "2")
            judgment = Judgment(
                a=a,
                b=b,
                p=float(int(winner) == a + 1) if is_valid else None,
                annotator=judge,
                kind="model",
                ordered=True,
                gold=float(row["label"] == a + 1),
                no_vote=None if is_valid else "invalid",
            )
            judgments.append(judgment)
        records.append(
            Record(
                item=str(index),
                messages=[Message("user", row["input"])],
                responses=[Response(row["output_1"]), Response(row["output_2"])],
                judgments=judgments,
            )
        )
    return records


def _read_gzipped_json(path: Path) -> Any:
    return json.loads(gzip.decompress(path.read_bytes()))
