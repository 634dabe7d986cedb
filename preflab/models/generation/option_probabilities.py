"""The probability that a model assigns to each option of a multiple-choice question."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from preflab.errors import PreflabError
from preflab.models.generation.calls import Completion, SamplingParams, TokenLogprob, parse_option_letter
from preflab.models.generation.client import Client
from preflab.records.record import create_chat_record

_MIN_OPTION_MASS = 0.05  # with less total probability on the options, the token is not an answer to the question
_MAX_INVALID_FRACTION = 0.2
_YES_NO_ORDERS = (("(A) Yes\n(B) No", "A"), ("(A) No\n(B) Yes", "B"))  # (options, the letter that means yes)
_THINK_BLOCK = re.compile(r"<think>.*?(</think>|$)", re.DOTALL)
_NEGATION = re.compile(r"(?:\b(?:not|nor|neither|never|cannot)|n.t)\b[^.,:;\n]*$", re.IGNORECASE)
_NEGATION_WINDOW = 40  # characters before the letter


class OptionDistribution(NamedTuple):
    probabilities: dict[str, float]  # by letter, normalised to sum to 1
    mass: float | None  # their sum before normalisation; None if the answer was parsed from the text


def create_option_sampling_params(letters: str) -> SamplingParams:
    return SamplingParams(new_tokens=12, temperature=0, top_logprobs=20, options=tuple(letters))


def parse_option_distribution(completion: Completion, letters: str) -> OptionDistribution | None:
    """The distribution at the answer's token, or a one-hot one if there are no logprobs. None if there is no answer."""
    stated_letter = parse_stated_option(completion.text, letters)
    answer_token = _find_answer_token(completion.tokens or [], stated_letter)
    if answer_token is None or not answer_token.top:
        if stated_letter is None:
            return None
        return OptionDistribution({letter: float(letter == stated_letter) for letter in letters}, mass=None)

    masses = {letter: _sum_letter_probability(answer_token, letter) for letter in letters}
    total_mass = sum(masses.values())
    if total_mass < _MIN_OPTION_MASS:
        return None
    return OptionDistribution({letter: mass / total_mass for letter, mass in masses.items()}, min(total_mass, 1.0))


def compute_yes_probabilities(client: Client, questions: Sequence[str], *, as_judge: bool = True) -> np.ndarray:
    """P(yes) for each question, [questions], with NaN where the model gave no valid answer.

    If `as_judge`, the result is the mean over both orders of the options, which cancels position bias,
    and more than 20% of NaN is an error.
    """
    orders = _YES_NO_ORDERS if as_judge else _YES_NO_ORDERS[:1]
    prompts = [
        create_chat_record(f"{question}\n{options}\nAnswer with only (A) or (B).")
        for question in questions
        for options, _ in orders
    ]
    completions = client.generate_completions(prompts, create_option_sampling_params("AB"))

    probabilities = np.full((len(questions), len(orders)), np.nan)
    for index, completion in enumerate(completions):
        question_index, order_index = divmod(index, len(orders))
        _, yes_letter = orders[order_index]
        if distribution := parse_option_distribution(completion, "AB"):
            probabilities[question_index, order_index] = distribution.probabilities[yes_letter]
    yes_probabilities = probabilities.mean(axis=1)

    invalid_count = np.isnan(yes_probabilities).sum()
    if as_judge and invalid_count > _MAX_INVALID_FRACTION * len(questions) + 1:
        raise PreflabError(f"The judge {client.name} gave no verdict on {invalid_count} of {len(questions)} questions.")
    return yes_probabilities


def parse_stated_option(text: str, letters: str) -> str | None:
    """The letter of the last explicit verdict in `text`, or else the letter with which `text` starts."""
    text = _THINK_BLOCK.sub("", text).replace("*", "").strip()
    letter = f"([{letters}])"
    # Not a word ("Apple"), an article ("A kind reply"), or one of several letters ("A or B").
    not_followed_by = rf"(?![\w']| [a-z]| ?(?:\) )?(?:or|and|/) ?\(?[{letters}]\b)"
    option = rf"(?:(?i:response|option) )?[(\[]{{0,2}}{letter}{not_followed_by}"
    verdict_patterns = (
        rf"(?i:answer|verdict|choice|choose|pick|prefer|better (?:one|response|option))(?: is| would be)?:?\s*{option}",
        rf"(?<!\w){letter}\)? is (?:the )?(?:clearly |slightly |much )?(?:better|best|preferable|preferred)\b",
        rf"(?m:(?:^|[.:] ){option}[)\].]{{0,3}}\s*\Z)",  # the text ends with the option
    )
    matches = [*re.finditer(pattern, text) for pattern in verdict_patterns]
    verdicts = [match for match in matches if not _is_negated(text, match.start(1))]
    if verdicts:
        return max(verdicts, key=lambda match: match.start(1))[1]

    # "(A) It is kinder" is an answer, but "(A) is harmful" is the start of a discussion.
    opening = re.match(rf"{option}(?:[)\]]*[.:\n]|[)\]]+ (?=[A-Z-]))", text)
    mentions = re.finditer(rf"\({letter}\)|(?i:response|option) {letter}\b", text)
    mentioned_letters = {mention[1] or mention[2] for mention in mentions}
    return opening[1] if opening and mentioned_letters <= {opening[1]} else None


def _is_negated(text: str, letter_index: int) -> bool:
    return bool(_NEGATION.search(text, max(letter_index - _NEGATION_WINDOW, 0), letter_index))


def _find_answer_token(tokens: list[TokenLogprob], stated_letter: str | None) -> TokenLogprob | None:
    """The first mention of the letter. A later mention is conditioned on it, and so has a probability near 1."""
    if len(tokens) == 1:  # a local model generates only the answer's token
        return tokens[0]
    return next((token for token in tokens if parse_option_letter(token.text) == stated_letter), None)


def _sum_letter_probability(token: TokenLogprob, letter: str) -> float:
    """The sum over all spellings of the letter, such as "A", " A" and "(A"."""
    return sum(math.exp(min(logprob, 0)) for text, logprob in token.top if parse_option_letter(text) == letter)
