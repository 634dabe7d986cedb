"""SimPO (Meng et al. 2024), as a user would write it outside the package."""

from torch.nn.functional import logsigmoid

import preflab


@preflab.register_loss
class SimpoLoss(preflab.PreferenceLoss):
    name = "my-simpo"
    version = 1
    needs_reference = False

    beta: float = 2.0
    gamma: float = 0.5

    def compute_rewards(self, logprobs, ref_logprobs, lengths):
        return self.beta * logprobs / lengths

    def compute_loss(self, rewards_a, rewards_b, preference_probability):
        margin = rewards_a - rewards_b
        p = preference_probability
        return -p * logsigmoid(margin - self.gamma) - (1 - p) * logsigmoid(-margin - self.gamma)
