"""The singleton rate of training data, and the bound on hallucination that it implies (Kalai et al. 2025)."""

import math
from array import array

import numpy as np

from preflab.errors import PreflabError
from preflab.formats.reading import read_records
from preflab.formats.source import Data, ReadReport
from preflab.honesty.questions import get_question_text
from preflab.honesty.results import SingletonRate
from preflab.records.record import Record
from preflab.rewards.answer_matching import is_abstention, normalize_answer


def compute_singleton_rate(data: Data, plausible_error_count: int, report: ReadReport | None = None) -> SingletonRate:
    """A singleton is a prompt that has exactly one answer in the training data, not counting abstentions.

    With N examples, rate = singletons / N, and a calibrated base model has
    error rate >= rate - 2 / plausible_error_count - (35 + 6 * ln(N)) / sqrt(N).
    """
    answered_prompt_keys = array("q")
    example_count = 0
    for record in read_records(data, report):
        if record.is_training and (gold_answers := record.gold_answers):
            example_count += 1
            if not is_abstention(gold_answers[0]):
                normalized_prompt = Record(prompt=normalize_answer(get_question_text(record)))
                answered_prompt_keys.append(normalized_prompt.hash_context())
    if not example_count:
        raise PreflabError("The training data has no prompt with an answer, so it has no singleton rate.")

    _, answer_counts = np.unique(answered_prompt_keys, return_counts=True)
    rate = int((answer_counts == 1).sum()) / example_count
    sampling_term = (35 + 6 * math.log(example_count)) / math.sqrt(example_count)
    bound = rate - 2 / plausible_error_count - sampling_term
    return SingletonRate(
        examples=example_count, rate=rate, sampling_term=sampling_term, bound=bound if bound > 0 else None
    )
