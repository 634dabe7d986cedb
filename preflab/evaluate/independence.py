"""Warnings about an evaluator or prompts that are not independent of the policies' training."""

from collections.abc import Iterator

from preflab.evaluate.policies import Arms, get_reference_policy
from preflab.formats.source import Data
from preflab.pipeline.prompt_selection import describe_overlaps
from preflab.records.record import Record
from preflab.rewards.base import Reward


def describe_evaluator_dependence(arms: Arms, evaluator_reward: Reward | None) -> Iterator[str]:
    reference = get_reference_policy(arms)
    if reference.method == "sft" and reference.compute_provenance():
        yield "The reference learned from votes, so every arm that started from it has those besides its own labels."

    evaluator_provenance = set() if evaluator_reward is None else evaluator_reward.compute_provenance()
    dependent_arms = [
        name
        for name, policies in arms.items()
        if any(policy.compute_provenance() & evaluator_provenance for policy in policies)
    ]
    if dependent_arms:
        arm_list = ", ".join(dependent_arms)
        yield f"The evaluator is not independent. It, or the labels behind it, also taught: {arm_list}."


def describe_prompt_leakage(prompts: list[Record], trained_on: Data | None) -> Iterator[str]:
    """All the `prompts` are from one split."""
    if prompts[0].is_training and trained_on is None:
        yield "The prompts have no held-out split, so the models may have been trained on them. See --trained-on."
    if prompts[0].split == "validation":
        yield "The data has no test split. These are its validation prompts, on which settings may have been chosen."
    if not any(prompt.user for prompt in prompts):
        yield "The prompts name no users, so a user whose other prompts were trained on cannot be ruled out."
    yield from describe_overlaps(prompts, trained_on)
