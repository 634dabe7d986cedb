"""The DPO loss."""

lazy from torch import Tensor
lazy from torch.nn.functional import binary_cross_entropy_with_logits

from preflab.losses.base import Beta, LabelSmoothing, PreferenceLoss, register_loss, smooth_labels


@register_loss
class SigmoidLoss(PreferenceLoss):
    """The DPO loss (Rafailov et al. 2023, "Direct Preference Optimization"), extended to ties and soft labels.

    reward = beta * (log policy(response) - log reference(response))
    loss = -p * log sigmoid(reward_a - reward_b) - (1 - p) * log sigmoid(reward_b - reward_a)

    p is the probability that a is better, so p = 1 gives the paper's loss, with a chosen and b rejected.
    """

    name = "sigmoid"

    beta: Beta = 0.1
    label_smoothing: LabelSmoothing = 0.0

    def compute_rewards(self, logprobs: Tensor, ref_logprobs: Tensor, lengths: Tensor) -> Tensor:
        return self.beta * (logprobs - ref_logprobs)

    def compute_loss(self, rewards_a: Tensor, rewards_b: Tensor, preference_probability: Tensor) -> Tensor:
        p = smooth_labels(preference_probability, self.label_smoothing)
        return binary_cross_entropy_with_logits(rewards_a - rewards_b, p, reduction="none")
