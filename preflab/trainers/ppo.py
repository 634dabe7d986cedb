"""Proximal Policy Optimization (PPO): the critic and the advantages. online.py has the rollouts and the policy loss."""

from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor

from preflab.errors import PreflabError
from preflab.models.device import DeviceConfig
from preflab.models.distributed import map_across_ranks
from preflab.models.loading.source import ModelSource
from preflab.models.loading.weights import load_renderer
from preflab.models.scoring.scorer import Scorer, split_by_sizes
from preflab.rewards.model import ModelReward
from preflab.trainers.base import Objective, UnreducedMetrics, WeightedValues, copy_columns
from preflab.trainers.examples import Example
from preflab.trainers.online import OnlineTrainer
from preflab.trainers.settings import PpoSettings

_CRITIC_WARNING = "critics started from the policy, for want of a reward model with its tokenizer"  # a JSON key


class PpoTrainer(OnlineTrainer[PpoSettings]):
    name = "ppo"

    def load_models(self, source: ModelSource, device_config: DeviceConfig) -> None:
        super().load_models(source, device_config)
        critic_model = self._load_critic_model(source, device_config)
        self.critic = Scorer(critic_model, "value", device_config, self.settings.token_budget)
        self.value_shift = getattr(critic_model.config, "reward_shift", 0.0)
        self.trainable_models.append(self.critic)

    def assign_advantages(self, examples: list[Example], token_rewards: list[list[np.ndarray]]) -> None:
        """Compute GAE for each response, and then whiten the advantages over all tokens of the step."""
        compute_values = partial(self.critic.score_groups, reduction=self.token_reduction)
        critic_outputs = map_across_ranks(compute_values, [example.sequences for example in examples])

        for example, group_rewards, critic_output in zip(examples, token_rewards, critic_outputs, strict=True):
            experience = example.experience
            experience["old_values"] = critic_output + self.value_shift
            group_values = split_by_sizes(experience["old_values"], [len(rewards) for rewards in group_rewards])
            group_advantages = [
                compute_gae(rewards, values, self.settings.gamma, self.settings.gae_lambda)
                for rewards, values in zip(group_rewards, group_values, strict=True)
            ]
            experience["advantages"] = np.concatenate(group_advantages)
            experience["returns"] = experience["advantages"] + experience["old_values"]

        advantages = np.concatenate([example.experience for example in examples])["advantages"]
        mean, std = advantages.mean(), advantages.std()
        for example in examples:
            example.experience["advantages"] = (example.experience["advantages"] - mean) / (std + 1e-8)

    def create_objectives(self, minibatch: list[Example]) -> list[Objective]:
        value_objective = Objective(self.critic, minibatch, self._compute_value_loss, self.token_reduction)
        return [*super().create_objectives(minibatch), value_objective]

    def _compute_value_loss(self, critic_output: Tensor, batch: Example) -> UnreducedMetrics:
        old_values, returns = copy_columns(batch.experience, critic_output.device, "old_values", "returns")
        losses = compute_clipped_value_loss(critic_output + self.value_shift, old_values, returns, self.settings.clip)
        return {"value_loss": WeightedValues(losses, torch.ones_like(losses))}

    def _load_critic_model(self, policy_source: ModelSource, device_config: DeviceConfig) -> Any:
        """Initialise the critic from the reward model if it can read the policy's tokens, and else from the policy."""
        reward_source = self.reward_source if isinstance(self.reward, ModelReward) else None
        if (
            reward_source
            and reward_source.is_reward_model
            and self.builder.renderer.has_same_vocabulary(load_renderer(reward_source))
        ):
            model = self.load_trainable_model(reward_source, "reward", device_config)
            if hasattr(model, "score"):  # an encoder has no `score` head, and its values would see future tokens
                return model

        self.builder.warning_counts[_CRITIC_WARNING] += 1
        model = self.load_trainable_model(policy_source, "reward", device_config)
        if not hasattr(model, "score"):
            raise PreflabError(f"The architecture of {policy_source.name} has no value head. Use `preflab train grpo`.")
        return model


def compute_gae(rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
    """Generalized advantage estimation (GAE; Schulman et al. 2016) for one response. All shapes are [tokens].

    td_errors[t] = rewards[t] + gamma * values[t + 1] - values[t], with a value of 0 after the last token
    advantages[t] = td_errors[t] + gamma * gae_lambda * advantages[t + 1]
    """
    next_values = np.append(values[1:], [0])
    td_errors = rewards + gamma * next_values - values
    # lfilter([1], [1, -k], x) computes y[t] = x[t] + k * y[t - 1], so on reversed input it is the recursion above.
    reversed_advantages = lfilter([1], [1, -gamma * gae_lambda], td_errors[::-1])
    return np.asarray(reversed_advantages[::-1])


def compute_clipped_value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: float) -> Tensor:
    """loss = max((values - returns)^2, (clipped_values - returns)^2) / 2. All shapes are [tokens]."""
    clipped_values = values.clamp(old_values - clip, old_values + clip)
    return torch.maximum((values - returns) ** 2, (clipped_values - returns) ** 2) / 2
