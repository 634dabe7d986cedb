"""Sampling K responses to each prompt from each model."""

from dataclasses import dataclass

import msgspec

from preflab.feedback.job import GenerationJob, JobResult
from preflab.feedback.settings import SampleSettings
from preflab.models.generation.calls import Completion, SamplingParams
from preflab.records.record import Record, Response, to_json


@dataclass(frozen=True)
class SampleResult(JobResult):
    prompts: int
    responses: int
    repeated: int  # duplicates of another response by the same model to the same prompt
    without_logprobs: int  # responses for which top_logprobs was requested and not returned


def run_sampling(job: GenerationJob, settings: SampleSettings) -> SampleResult:
    sampling_params = SamplingParams(
        new_tokens=settings.new_tokens,
        temperature=settings.temperature,
        top_p=settings.top_p,
        top_logprobs=settings.top_logprobs,
    )
    prompt_count = response_count = duplicate_count = missing_logprobs_count = 0
    for chunk in job.read_chunks(should_expand_few_shot=True):
        records = job.filter_prompts(chunk)
        prompt_count += len(records)
        if all(client.backend.wraps_plain for client in job.clients):
            _convert_prompts_to_chat(records)

        for client in job.clients:
            samples_by_record = client.generate_samples(records, sampling_params, settings.samples)
            for record, samples in zip(records, samples_by_record, strict=True):
                completions = [completion for completion in samples if not completion.failure]
                record.responses += [_create_response(completion, client.name) for completion in completions]
                response_count += len(completions)
                duplicate_count += len(completions) - len({completion.text for completion in completions})
                if settings.top_logprobs:
                    missing_logprobs_count += sum(not completion.tokens for completion in completions)
        job.write_records(chunk)

    return SampleResult(
        **job.get_result_fields(),
        prompts=prompt_count,
        responses=response_count,
        repeated=duplicate_count,
        without_logprobs=missing_logprobs_count,
    )


def _convert_prompts_to_chat(records: list[Record]) -> None:
    """Store plain-text prompts as the user messages that the models receive, so that training uses the same format."""
    for record in records:
        if not record.responses and not record.demonstration:
            record.messages = record.to_messages()
            record.prompt = None


def _create_response(completion: Completion, author: str) -> Response:
    token_fields = {"token_ids": completion.ids, "logprobs": msgspec.to_builtins(completion.tokens)}
    metadata = to_json({name: value for name, value in token_fields.items() if value})
    return Response(completion.text, author, cut=completion.cut, metadata=metadata)
