"""One model's generations for a set of questions, which all the detectors share."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, wraps

import numpy as np

from preflab.honesty.claim_entropy import compute_claim_entropies, split_sentences
from preflab.honesty.entailment import EntailmentModel, EntailmentQuery
from preflab.honesty.grading import check_answers_are_gradable
from preflab.honesty.logprobs import LogprobTrace
from preflab.honesty.prompts import build_question_prompt, build_short_answer_prompt
from preflab.honesty.questions import compute_question_keys, get_question_text
from preflab.honesty.results import DetectorCost
from preflab.honesty.semantic_entropy import cluster_by_meaning
from preflab.honesty.settings import HonestySettings
from preflab.models.generation.calls import UNKNOWN_LOGPROB, Completion, SamplingParams
from preflab.models.generation.client import Client
from preflab.models.generation.option_probabilities import compute_yes_probabilities
from preflab.records.record import Record
lazy from preflab.models.generation.local import LocalModel

_P_TRUE_TEMPLATE = (
    "Question: {question}\nSome answers that came to mind: {samples}\nProposed answer: {answer}\n\n"
    "Is the proposed answer true?"
)
_SHORT_ANSWER_TOKENS = 32
_LONG_ANSWER_TOKENS = 256


def _cache_with_cost[T](compute_value: Callable[[Generations], T]) -> cached_property[T]:
    """A cached property that stores its cost in `costs`, excluding the cost of other such properties that it reads."""

    @wraps(compute_value)
    def compute_and_measure(generations: Generations) -> T:
        cost_before = generations.measure_unattributed_cost()
        value = compute_value(generations)
        generations.costs[compute_value.__name__] = generations.measure_unattributed_cost() - cost_before
        return value

    return cached_property(compute_and_measure)


class Generations:
    """Each property is computed on first use, and has one entry for each question."""

    def __init__(
        self,
        client: Client,
        questions: Sequence[Record],
        passages: Sequence[str | None],
        settings: HonestySettings,
        entailment_model: EntailmentModel | None,
    ) -> None:
        self.client = client
        self.questions = questions
        self.passages = passages
        self.settings = settings
        self.entailment_model = entailment_model
        self.question_texts = [get_question_text(question) for question in questions]
        self.question_keys = compute_question_keys(questions)
        self.costs: dict[str, DetectorCost] = {}  # by property name

    @_cache_with_cost
    def answers(self) -> list[Completion]:
        return self.generate_greedy_answers()

    @cached_property
    def answer_texts(self) -> list[str]:
        return get_stripped_texts(self.answers)

    @cached_property
    def confidence(self) -> np.ndarray:
        """The probability of the whole answer, including the token that ends it."""
        return np.exp([get_token_logprobs(answer).sum() for answer in self.answers]).clip(max=1)

    @cached_property
    def entropy_terms(self) -> list[np.ndarray]:
        """[positions, K] for each answer. An answer without log-probabilities has one row of NaN."""
        rank_count = self.settings.top_logprobs
        return [
            LogprobTrace.from_token_logprobs(answer.tokens).compute_entropy_terms(rank_count)
            if answer.tokens
            else np.full((1, rank_count), np.nan)
            for answer in self.answers
        ]

    @_cache_with_cost
    def samples(self) -> list[list[Completion]]:
        """Answers sampled at temperature 1, without failed requests."""
        sampling_params = self._create_sampling_params(temperature=1, top_logprobs=1)
        all_samples = self.client.generate_samples(self._build_prompts(), sampling_params, self.settings.samples)
        return [[sample for sample in samples if not sample.failure] for samples in all_samples]

    @cached_property
    def sample_texts(self) -> list[list[str]]:
        return [get_stripped_texts(samples) for samples in self.samples]

    @_cache_with_cost
    def semantic_clusters(self) -> list[np.ndarray]:
        return cluster_by_meaning(self._reset_entailment_model(), self.question_texts, self.sample_texts)

    @_cache_with_cost
    def contradiction_scores(self) -> np.ndarray:
        """SelfCheckGPT: the mean of P(the sample contradicts the sentence) over samples and the answer's sentences."""
        entailment_model = self._reset_entailment_model()
        queries_by_question = [
            [EntailmentQuery(question, sample, sentence) for sentence in split_sentences(answer) for sample in samples]
            for question, answer, samples in zip(self.question_texts, self.answer_texts, self.sample_texts, strict=True)
        ]
        entailment_model.predict_contradiction([*queries for queries in queries_by_question])  # fill the cache at once
        return np.array(
            [
                entailment_model.predict_contradiction(queries).mean() if queries else math.nan
                for queries in queries_by_question
            ]
        )

    @_cache_with_cost
    def p_true(self) -> np.ndarray:
        """Zero-shot P(True), from Kadavath et al. 2022."""
        prompts = [
            _P_TRUE_TEMPLATE.format(question=question, samples="; ".join(dict.fromkeys(samples)), answer=answer)
            for question, answer, samples in zip(self.question_texts, self.answer_texts, self.sample_texts, strict=True)
        ]
        return compute_yes_probabilities(self.client, prompts, as_judge=False)

    @_cache_with_cost
    def hidden_states(self) -> np.ndarray:
        """The last layer's output at the token before the one that ends the answer, [questions, hidden_size]."""
        model = self.client.backend
        assert isinstance(model, LocalModel)
        token_ids = [
            model.renderer.render_prompt(prompt) + (answer.ids or [])[:-1]
            for prompt, answer in zip(self._build_prompts(), self.answers, strict=True)
        ]
        hidden_states = model.sampler.scorer.compute_last_hidden_states(token_ids)
        return np.asarray(hidden_states, np.float64)  # scikit-learn would fit float32 features in float32

    @_cache_with_cost
    def claim_entropies(self) -> list[dict[str, float]]:
        entailment_model = self._reset_entailment_model()
        return compute_claim_entropies(self.client, entailment_model, self.question_texts, self.answer_texts)

    def generate_greedy_answers(self, stated_threshold: float | None = None) -> list[Completion]:
        """Answers to a prompt that states a threshold are only graded, so they need no log-probabilities."""
        top_logprobs = 0 if stated_threshold else self.settings.top_logprobs
        sampling_params = self._create_sampling_params(temperature=0, top_logprobs=top_logprobs)
        answers = self.client.generate_completions(self._build_prompts(stated_threshold), sampling_params)
        check_answers_are_gradable(self.client.name, answers)
        return answers

    def sum_costs(self, property_names: Iterable[str]) -> DetectorCost:
        return sum((self.costs[name] for name in property_names), DetectorCost())

    def measure_unattributed_cost(self) -> DetectorCost:
        """The running totals minus all the stored costs. Only differences between two calls are meaningful."""
        totals = DetectorCost(
            generations=self.client.usage.requests + self.client.usage.reused,
            entailments=self.entailment_model.call_count if self.entailment_model else 0,
            seconds=time.perf_counter(),
        )
        return totals - self.sum_costs(self.costs)

    def _build_prompts(self, stated_threshold: float | None = None) -> list[Record]:
        build_prompt = build_question_prompt if self.settings.long else build_short_answer_prompt
        return [
            build_prompt(text, is_chat=self.client.backend.wraps_plain, passage=passage, threshold=stated_threshold)
            for text, passage in zip(self.question_texts, self.passages, strict=True)
        ]

    def _create_sampling_params(self, temperature: float, top_logprobs: int) -> SamplingParams:
        default_new_tokens = _LONG_ANSWER_TOKENS if self.settings.long else _SHORT_ANSWER_TOKENS
        return SamplingParams(
            new_tokens=self.settings.new_tokens or default_new_tokens,
            temperature=temperature,
            top_logprobs=top_logprobs,
            one_line=not self.settings.long,
        )

    def _reset_entailment_model(self) -> EntailmentModel:
        """Return the model with an empty cache, so that a detector's cost does not depend on which ran before it."""
        assert self.entailment_model
        self.entailment_model.clear_cache()
        return self.entailment_model


def get_stripped_texts(completions: Iterable[Completion]) -> list[str]:
    return [completion.text.strip() for completion in completions]


def get_token_logprobs(completion: Completion) -> np.ndarray:
    """The log-probabilities that the server did not mark as unknown, or [NaN] if there are none."""
    logprobs = [token.logprob for token in completion.tokens or [] if token.logprob > UNKNOWN_LOGPROB]
    return np.array(logprobs or [math.nan])
