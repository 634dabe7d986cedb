"""Group Relative Policy Optimization (GRPO; Shao et al. 2024). online.py has the rollouts and the policy loss."""

import numpy as np

from preflab.trainers.examples import Example
from preflab.trainers.online import OnlineTrainer
from preflab.trainers.settings import GrpoSettings


class GrpoTrainer(OnlineTrainer[GrpoSettings]):
    name = "grpo"

    def assign_advantages(self, examples: list[Example], token_rewards: list[list[np.ndarray]]) -> None:
        for example, group_rewards in zip(examples, token_rewards, strict=True):
            example.experience["advantages"] = compute_group_advantages(group_rewards)


def compute_group_advantages(token_rewards: list[np.ndarray]) -> np.ndarray:
    """advantage = the response's total reward - the group's mean, repeated for each token: [tokens in the group].

    Unlike the paper, this does not divide by the group's standard deviation, and the reward includes the KL penalty.
    """
    total_rewards = np.array([rewards.sum() for rewards in token_rewards])
    lengths = [len(rewards) for rewards in token_rewards]
    return np.repeat(total_rewards - total_rewards.mean(), lengths)
