"""The IPO loss."""

lazy from torch import Tensor

from preflab.losses.base import Beta, LabelSmoothing, PreferenceLoss, register_loss, smooth_labels


@register_loss
class IpoLoss(PreferenceLoss):
    """IPO (Azar et al. 2023, "A General Theoretical Paradigm to Understand Learning from Human Preferences").

    log_ratio = log policy(response) - log reference(response)
    gap = log_ratio_a / length_a - log_ratio_b / length_b
    loss = p * (gap - 1 / (2 * beta))^2 + (1 - p) * (gap + 1 / (2 * beta))^2

    p is the probability that a is better. As in TRL, the loss divides by the length, and the reward does not:
    reward = beta * log_ratio.
    """

    name = "ipo"

    beta: Beta = 0.1
    label_smoothing: LabelSmoothing = 0.0

    def compute_rewards(self, logprobs: Tensor, ref_logprobs: Tensor, lengths: Tensor) -> Tensor:
        return self.beta * (logprobs - ref_logprobs)

    def compute_training_rewards(self, logprobs: Tensor, ref_logprobs: Tensor, lengths: Tensor) -> Tensor:
        return (logprobs - ref_logprobs) / lengths

    def compute_loss(self, rewards_a: Tensor, rewards_b: Tensor, preference_probability: Tensor) -> Tensor:
        p = smooth_labels(preference_probability, self.label_smoothing)
        gap = rewards_a - rewards_b
        target_gap = 1 / (2 * self.beta)
        return p * (gap - target_gap) ** 2 + (1 - p) * (gap + target_gap) ** 2
