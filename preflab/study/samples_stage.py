"""The `samples` stage, which shows each model's greedy responses to a few held-out prompts."""

from dataclasses import dataclass

from pydantic import Field

from preflab.commands.arguments import DATA, MODELS
from preflab.commands.base import Command, Invocation, StageSpec
from preflab.commands.outputs import Output
from preflab.files import write_json
from preflab.results import Result
from preflab.settings import Settings
lazy from preflab.models.generation.calls import SamplingParams
lazy from preflab.models.generation.client import Client
lazy from preflab.models.generation.local import LocalModel
lazy from preflab.pipeline.prompt_selection import DisplaySample, create_display_sample, draw_prompts
lazy from preflab.records.record import Response
lazy from preflab.report.pages import render_template


class SamplesSettings(Settings):
    prompts: int = Field(6, ge=1, description="The number of prompts to show.")
    new_tokens: int = Field(64, ge=1, description="The maximum length of a response, in tokens.")
    seed: int = Field(0, ge=0, description="The seed for selecting the prompts.")


@dataclass(frozen=True)
class SamplesResult(Result):
    held_out: bool  # False if the data has only training prompts
    samples: list[DisplaySample]


class SamplesStage(Command[SamplesSettings, SamplesResult]):
    name = "samples"
    arguments = (DATA, MODELS, Output("output", "The JSON file of the responses.", is_required=True))
    settings_class = SamplesSettings
    stage = StageSpec("replies", "samples.json", takes_several_models=True, takes_all_policies=True)

    def execute(self, invocation: Invocation[SamplesSettings]) -> SamplesResult:
        settings = invocation.settings
        records = draw_prompts(invocation.data, settings.prompts, settings.seed)
        sampling_params = SamplingParams(settings.new_tokens, temperature=0)

        responses: list[list[Response]] = [[] for _ in records]
        for model_name, model in invocation.models.items():
            completions = Client(model_name, LocalModel(model)).generate_completions(records, sampling_params)
            for record_responses, completion in zip(responses, completions, strict=True):
                text = None if completion.failure else completion.text
                record_responses.append(Response(text, model_name, cut=completion.cut))

        samples = [
            create_display_sample(record.replace_responses(group))
            for record, group in zip(records, responses, strict=True)
        ]
        result = SamplesResult(held_out=not records[0].is_training, samples=samples)
        with invocation.outputs.open_path(invocation.arguments["output"]) as path:
            write_json(path, result.to_dict())
        return result

    def format_stage_summary(self, result: SamplesResult) -> str:
        return f"Wrote each model's replies to {len(result.samples)} prompts."

    def render_section(self, result: SamplesResult) -> str:
        return render_template("samples_section", result=result)
