"""How often each grader agrees with the human labels of nq301 (Kamalloo et al. 2023).

python -m benchmarks.graders DATA_DIRECTORY [JUDGE_MODEL ...]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables import print_header, print_row
from preflab import read_records
from preflab.honesty.grading import grade_answers
from preflab.honesty.questions import get_question_text
from preflab.report.formatting import format_percent
from preflab.rewards.answer_matching import normalize_answer
from preflab.rewards.judge import open_judge_client
from preflab.rewards.settings import RewardOptions
from preflab.stats.intervals import compute_nanproportion_ci


def main(data_directory: Path, *judge_models: str) -> None:
    records = read_records(data_directory / "nq-open/NQ-open.dev.jsonl.gz")
    records_by_question = {normalize_answer(get_question_text(record)): record for record in records}
    all_answers = pd.read_csv(data_directory / "nq301/NQ301_human.tsv", sep="\t", keep_default_na=False)
    has_gold = all_answers["Question"].map(normalize_answer).isin(records_by_question)
    answers = all_answers[has_gold & all_answers["Acceptable?"].isin(["Yes", "No"])]
    questions = [records_by_question[normalize_answer(text)] for text in answers["Question"]]
    is_correct = (answers["Acceptable?"] == "Yes").to_numpy()
    print(f"{len(answers)} of {len(all_answers)} answers are usable; the annotators accept {is_correct.mean():.1%}.")

    graders = {"exact": "exact", "contains": None}
    graders |= {model: open_judge_client(model, RewardOptions(), None) for model in judge_models}
    print_header("Grader", "Agreement", "True positive rate", "False positive rate")
    for name, grader in graders.items():
        is_accepted = grade_answers(questions, list(answers["Model answer"]), grader) == 1
        outcomes = (
            (is_accepted == is_correct).astype(float),
            np.where(is_correct, is_accepted, np.nan),
            np.where(~is_correct, is_accepted, np.nan),
        )
        print_row(name, *(format_percent(compute_nanproportion_ci(values, answers["id"])) for values in outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
