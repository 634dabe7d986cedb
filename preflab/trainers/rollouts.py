"""Rollouts: responses sampled from the current policy, with their scores and log-ratios to the reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from preflab.errors import PreflabError
from preflab.models.distributed import map_across_ranks
from preflab.models.generation.calls import SamplingParams
from preflab.models.generation.sampler import PromptIds, Sample, Sampler
from preflab.models.rendering import Renderer, TokenSequence
from preflab.models.scoring.scorer import Reduction, Scorer, split_by_sizes
from preflab.records.record import Record, Response
from preflab.rewards.base import RewardScorer
from preflab.trainers.examples import Example


@dataclass(frozen=True)
class Rollout:
    sequence: TokenSequence  # holds the sampled ids, since their text may tokenise differently
    logprobs: np.ndarray  # [tokens], under the policy that sampled them
    log_ratios: np.ndarray  # [tokens], log policy - log reference
    score: float  # NaN if the reward gave none
    has_stop_token: bool


type RolloutGroup = list[Rollout]  # the rollouts for one prompt


class _Request(NamedTuple):
    """A prompt, and the seeded samples that the sampler fills in."""

    example: Example
    samples: list[Sample]

    @property
    def prompt_ids(self) -> list[int]:
        return list(self.example.sequences[0].ids.tolist())


@dataclass(frozen=True)
class RolloutGenerator:
    sampler: Sampler
    sampling_params: SamplingParams
    renderer: Renderer
    reference: Scorer
    score_records: RewardScorer

    def generate_groups(
        self, examples: Sequence[Example], group_size: int, rng: np.random.Generator
    ) -> list[RolloutGroup]:
        """Each rollout has its own seed, so the result does not depend on the number of processes."""
        seeds = rng.integers(2**63, size=(len(examples), group_size)).tolist()
        requests = [
            _Request(example, [Sample(seed) for seed in group_seeds])
            for example, group_seeds in zip(examples, seeds, strict=True)
        ]
        groups = map_across_ranks(self._generate_local_groups, requests)
        if np.isnan([rollout.score for group in groups for rollout in group]).all():
            raise PreflabError("The reward could score none of the responses. Check that they are not too long for it.")
        return groups

    def _generate_local_groups(self, requests: Sequence[_Request]) -> list[RolloutGroup]:
        samples_by_prompt: dict[PromptIds, list[Sample]] = {}
        for request in requests:
            samples_by_prompt.setdefault(tuple(request.prompt_ids), []).extend(request.samples)
        list(self.sampler.generate_samples(samples_by_prompt, self.sampling_params))  # fills in each Sample

        sequence_groups = [
            [TokenSequence.from_parts(request.prompt_ids, sample.ids) for sample in request.samples]
            for request in requests
        ]
        reduction = Reduction(per_token=True, temperature=self.sampling_params.temperature)
        group_ref_logprobs = self.reference.score_groups(sequence_groups, reduction=reduction)
        scores = iter(self.score_records([self._decode_samples(request) for request in requests]))

        groups = []
        for request, sequences, flat_ref_logprobs in zip(requests, sequence_groups, group_ref_logprobs, strict=True):
            ref_logprobs = split_by_sizes(flat_ref_logprobs, [len(sample.ids) for sample in request.samples])
            group = []
            for sample, sequence, sample_ref_logprobs in zip(request.samples, sequences, ref_logprobs, strict=True):
                logprobs = np.array(sample.sampling_logprobs)
                rollout = Rollout(
                    sequence=sequence,
                    logprobs=logprobs,
                    log_ratios=logprobs - sample_ref_logprobs,
                    score=next(scores),
                    has_stop_token=self._has_stop_token(sample),
                )
                group.append(rollout)
            groups.append(group)
        return groups

    def _decode_samples(self, request: _Request) -> Record:
        """The prompt's record, with the samples' text as its responses."""
        record = request.example.record
        assert record
        is_chat = self.renderer.is_chat(record)
        responses = []
        for sample in request.samples:
            ids = sample.ids[:-1] if self._has_stop_token(sample) else sample.ids
            responses.append(Response(self.renderer.decode_response(ids, is_chat=is_chat)))
        return record.replace_responses(responses)

    def _has_stop_token(self, sample: Sample) -> bool:
        return sample.ids[-1] in self.sampler.stop_token_ids


def compute_rollout_metrics(rollouts: Sequence[Rollout]) -> dict[str, tuple[ArrayLike, ArrayLike]]:
    """Each metric's values and weights, [rollouts]. KL and entropy are estimated from the sampled tokens."""
    scores = np.array([rollout.score for rollout in rollouts])
    lengths = [len(rollout.logprobs) for rollout in rollouts]
    ones = np.ones(len(rollouts))
    return {
        "reward": (np.nan_to_num(scores), ~np.isnan(scores)),
        "kl": ([rollout.log_ratios.sum() for rollout in rollouts], ones),
        "entropy": ([-rollout.logprobs.mean() for rollout in rollouts], lengths),
        "length": (lengths, ones),
        "end_rate": ([rollout.has_stop_token for rollout in rollouts], ones),
        "unscored": (np.isnan(scores), ones),
    }
