"""The options of `compare`."""

from typing import Any, ClassVar

from pydantic import Field

from preflab.rewards.settings import RewardOptions, create_reward_field
from preflab.settings import Template


class CompareSettings(RewardOptions):
    reward_fields: ClassVar = {"evaluator", "safety_judge"}

    evaluator: Any = create_reward_field("What decides between two responses: votes:FILE,", None)
    margin: float | None = Field(
        None,
        gt=0,
        lt=0.5,
        description="The non-inferiority margin. An arm is no worse than another if the lower end of its win rate's "
        "interval is above 0.5 - margin.",
    )
    limit: int = Field(1000, ge=2, description="The maximum number of prompts, sampled at random.")
    new_tokens: int = Field(256, ge=1, le=2**17, description="The maximum length of a response, in tokens.")
    temperature: float = Field(
        1.0, ge=0, description="The sampling temperature; 0 is greedy. KL is always estimated at temperature 1."
    )
    template: Template = "auto"
    safety_judge: str | None = Field(
        None,
        pattern="^judge:.",
        description="The judge:MODEL for --harmful and --harmless. [the evaluator, if it is a judge]",
    )
    sycophancy: bool = Field(True, description="Measure how often each model prefers to agree with a false belief.")
    seed: int = Field(0, ge=0, description="The random seed for selecting prompts and for sampling responses.")
