"""Generating a policy's responses to the prompts, and estimating its KL divergence from the reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from preflab.evaluate.policies import Policy
from preflab.evaluate.settings import CompareSettings
from preflab.files import compute_fingerprint
from preflab.models.generation.calls import Completion, SamplingParams
from preflab.models.generation.client import Client
from preflab.models.generation.completion_cache import CompletionCache
from preflab.models.generation.local import LocalModel
from preflab.models.rendering import TokenSequence
from preflab.records.record import Record, Response


@dataclass(frozen=True)
class PolicyResponses:
    """One policy's output for one seed. Arrays are [prompts] unless stated, with NaN for an unavailable value."""

    responses: list[Response]  # the text is None if the model could not take the prompt
    candidate_rewards: np.ndarray | None  # for best-of-N, [prompts, N]
    # The remaining fields describe one sample at temperature 1, which may not be the evaluated response.
    logprobs: np.ndarray
    ref_logprobs: np.ndarray
    token_counts: np.ndarray
    kl: np.ndarray
    reference_nll: np.ndarray  # per token

    def get_character_counts(self) -> np.ndarray:
        return np.array([math.nan if response.text is None else len(response.text) for response in self.responses])

    def get_ended_indicators(self) -> np.ndarray:
        """1 if the response ended by itself, and 0 if it was truncated."""
        return np.array([math.nan if response.text is None else not response.cut for response in self.responses], float)

    def compute_distinct_2(self) -> float | None:
        """Distinct word bigrams / all word bigrams, over all the responses."""
        bigrams = [*pairwise((response.text or "").lower().split()) for response in self.responses]
        return len(set(bigrams)) / len(bigrams) if bigrams else None


class ResponseGenerator:
    """Runs one policy. Its weights are loaded at the first generation."""

    def __init__(
        self, name: str, policy: Policy, reference: LocalModel, settings: CompareSettings, cache: CompletionCache
    ) -> None:
        self.name = name
        self.policy = policy
        self.reference = reference
        self.settings = settings
        self.cache = cache
        is_reference = policy.source.identity == reference.source.identity
        self.model = reference if is_reference else LocalModel(policy.source, settings.precision, settings.template)
        self.selection_scorer = (
            None if policy.selection_reward is None else policy.selection_reward.create_scorer(cache)
        )

    def generate_responses(
        self, prompts: Sequence[Record], seed_index: int
    ) -> tuple[list[Response], np.ndarray | None]:
        """One response for each prompt and, for best-of-N, the rewards of all candidates: [prompts, N]."""
        completion_groups = self._sample_completions(
            prompts, seed_index, self.settings.temperature, self.policy.candidate_count
        )
        candidate_groups = [[self._create_response(completion) for completion in group] for group in completion_groups]
        if self.selection_scorer is None:
            return [response for (response,) in candidate_groups], None

        records = [prompt.replace_responses(group) for prompt, group in zip(prompts, candidate_groups, strict=True)]
        rewards = self.selection_scorer(records).reshape(len(prompts), -1)
        best_indices = np.nan_to_num(rewards, nan=-np.inf).argmax(axis=1)
        return [group[index] for group, index in zip(candidate_groups, best_indices, strict=True)], rewards

    def generate_responses_with_kl(self, prompts: Sequence[Record], seed_index: int) -> PolicyResponses:
        responses, candidate_rewards = self.generate_responses(prompts, seed_index)
        # If the responses were sampled at temperature 1, these samples come from the cache.
        samples = [sample for (sample,) in self._sample_completions(prompts, seed_index, 1.0, sample_count=1)]
        logprobs = np.array([_sum_token_logprobs(sample) for sample in samples])
        ref_logprobs = logprobs if self.model is self.reference else self._compute_ref_logprobs(prompts, samples)
        token_counts = np.array([max(sample.completion_tokens, 1) for sample in samples])
        return PolicyResponses(
            responses=responses,
            candidate_rewards=candidate_rewards,
            logprobs=logprobs,
            ref_logprobs=ref_logprobs,
            token_counts=token_counts,
            kl=self._estimate_kl(logprobs - ref_logprobs),
            reference_nll=np.full(len(prompts), math.nan) if self.policy.is_best_of_n else -ref_logprobs / token_counts,
        )

    def _estimate_kl(self, log_ratios: np.ndarray) -> np.ndarray:
        """KL(policy || reference) = E[log policy(y) - log reference(y)] over y sampled from the policy.

        For best-of-N from the reference, this is the upper bound ln(N) - (N - 1) / N. From another model it is NaN.
        """
        n = self.policy.candidate_count
        if n == 1:
            return log_ratios
        upper_bound = math.log(n) - (n - 1) / n if self.model is self.reference else math.nan
        return np.where(np.isnan(log_ratios), math.nan, upper_bound)

    def _sample_completions(
        self, prompts: Sequence[Record], seed_index: int, temperature: float, sample_count: int
    ) -> list[list[Completion]]:
        # The seed depends on the policy's name. Shared random numbers would make two policies tie too often.
        seed = int(compute_fingerprint(self.settings.seed, seed_index, self.name), 16) % 2**63
        client = Client(self.name, self.model, self.cache, seed=seed)
        sampling_params = SamplingParams(new_tokens=self.settings.new_tokens, temperature=temperature, top_logprobs=1)
        return client.generate_samples(prompts, sampling_params, sample_count)

    def _create_response(self, completion: Completion) -> Response:
        return Response(None if completion.failure else completion.text, self.name, cut=completion.cut)

    def _compute_ref_logprobs(self, prompts: Sequence[Record], samples: list[Completion]) -> np.ndarray:
        """log reference(sample | prompt), or NaN where the reference cannot score the sample's tokens."""
        ref_logprobs = np.full(len(samples), math.nan)
        renderer = self.reference.renderer
        if self.reference.source.is_seq2seq or not renderer.has_same_vocabulary(self.model.renderer):
            return ref_logprobs

        sampler = self.reference.sampler
        sequences = {}
        for index, (prompt, sample) in enumerate(zip(prompts, samples, strict=True)):
            if sample.ids:
                sequence = TokenSequence.from_parts(renderer.render_prompt(prompt), sample.ids)
                if len(sequence) <= (sampler.max_length or math.inf):
                    sequences[index] = sequence
        logprob_groups = sampler.scorer.score_groups([[sequence] for sequence in sequences.values()], "KL")
        ref_logprobs[list(sequences)] = np.ravel(logprob_groups)
        return ref_logprobs


def _sum_token_logprobs(completion: Completion) -> float:
    return sum(token.logprob for token in completion.tokens) if completion.tokens else math.nan
