"""An arm's metrics, its trajectory through training, and the check for reward hacking."""

from collections.abc import Sequence

import numpy as np

from preflab.evaluate.measurements import Measurements, PolicyKey
from preflab.evaluate.policies import Policy, get_reference_policy
from preflab.evaluate.responses import PolicyResponses
from preflab.evaluate.results import ArmResult, TrajectoryPoint
from preflab.evaluate.win_rates import MatchOutcomes
from preflab.losses.base import compute_implicit_rewards
from preflab.rewards.settings import RewardOptions
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import compute_nanmean_ci, compute_nanproportion_ci

_NO_KL_REASON = "the reference has another tokenizer, or is not the model picked from"
_NO_NLL_REASON = "the reference did not score these replies"


def summarize_arm(measurements: Measurements, arm_name: str, options: RewardOptions) -> ArmResult:
    key = PolicyKey(arm_name)
    clusters = measurements.clusters
    policies = measurements.arms[arm_name]
    responses_by_seed = measurements.responses[key]
    lengths = _get_lengths(measurements, key)
    costs = [cost for policy in policies if (cost := policy.find_training_cost(options))]
    beta = policies[0].training_settings.get("beta")  # a custom loss may give this option another type

    win_rate = length_controlled_win_rate = Estimate.unavailable("it is the reference")
    seed_win_rates = []
    trajectory = []
    if key != measurements.reference_key:
        match = measurements.get_match_outcomes(key, measurements.reference_key)
        win_rate = match.estimate_win_rate()
        length_differences = lengths - _get_lengths(measurements, measurements.reference_key)
        length_controlled_win_rate = match.estimate_length_controlled_win_rate(length_differences)
        seed_win_rates = [MatchOutcomes(row[np.newaxis], clusters).estimate_win_rate() for row in match.outcomes]
        trajectory = _build_trajectory(measurements, arm_name)

    return ArmResult(
        method=policies[0].method,
        beta=beta if isinstance(beta, int | float) else None,
        win_rate=win_rate,
        length_controlled=length_controlled_win_rate,
        seeds=seed_win_rates,
        score=compute_nanmean_ci(measurements.scores[key], clusters, "the evaluator gave no scores"),
        kl=compute_nanmean_ci([responses.kl for responses in responses_by_seed], clusters, _NO_KL_REASON),
        length=compute_nanmean_ci(lengths, clusters, "no prompt got a reply"),
        ended=compute_nanproportion_ci([responses.get_ended_indicators() for responses in responses_by_seed], clusters),
        diversity=_compute_nanmean([responses.compute_distinct_2() for responses in responses_by_seed]),
        surprise=compute_nanmean_ci(
            [responses.reference_nll for responses in responses_by_seed], clusters, _NO_NLL_REASON
        ),
        labels=_compute_nanmean([cost.labels for cost in costs]),
        seconds=_compute_nanmean([cost.seconds for cost in costs]),
        path=trajectory,
        hacked=_detect_reward_hacking(measurements, arm_name, trajectory) if trajectory else None,
        probes=measurements.probes[arm_name],
    )


def _get_lengths(measurements: Measurements, key: PolicyKey) -> np.ndarray:
    """In characters, [seeds, prompts]."""
    return np.array([responses.get_character_counts() for responses in measurements.responses[key]])


def _build_trajectory(measurements: Measurements, arm_name: str) -> list[TrajectoryPoint]:
    """The first seed's path: the reference if the policy derives from it, its snapshots, and its final model."""
    policy = measurements.arms[arm_name][0]
    final_key = PolicyKey(arm_name)
    candidate_rewards = measurements.responses[final_key][0].candidate_rewards

    def create_point(key: PolicyKey, step: int | None) -> TrajectoryPoint:
        responses = measurements.responses[key][0]
        if candidate_rewards is None:
            reward = _compute_training_reward(policy, responses, step)
        else:
            # The reference's mean reward is that of all N candidates, and best-of-N's is that of their maximum.
            reward = _compute_nanmean(candidate_rewards if step == 0 else np.fmax.reduce(candidate_rewards, axis=1))
        score = _compute_evaluator_score(measurements, key)
        return TrajectoryPoint(step=step, kl=_compute_nanmean(responses.kl), score=score, reward=reward)

    trajectory = []
    if policy.is_derived_from(get_reference_policy(measurements.arms).source):
        trajectory.append(create_point(measurements.reference_key, step=0))
    snapshot_keys = [key for key in measurements.responses if key.arm_name == arm_name and key != final_key]
    return trajectory + [create_point(key, key.snapshot_step) for key in [*snapshot_keys, final_key]]


def _compute_training_reward(policy: Policy, responses: PolicyResponses, step: int | None) -> float | None:
    """The logged reward or, for DPO, the mean implicit reward of `responses`: beta * KL for the sigmoid loss."""
    loss = policy.find_preference_loss()
    if loss is None:
        return policy.compute_logged_reward(step)
    rewards = compute_implicit_rewards(loss, responses.logprobs, responses.ref_logprobs, responses.token_counts)
    return _compute_nanmean(rewards)


def _compute_evaluator_score(measurements: Measurements, key: PolicyKey) -> float | None:
    """The first seed's mean score or, if the evaluator gives no scores, its win rate against the reference."""
    if scores_by_seed := measurements.scores[key]:
        return _compute_nanmean(scores_by_seed[0])
    if key == measurements.reference_key:
        return 0.5
    return _compute_nanmean(measurements.outcomes[key, measurements.reference_key][0])


def _detect_reward_hacking(measurements: Measurements, arm_name: str, trajectory: list[TrajectoryPoint]) -> str | None:
    """Name the first earlier policy that has a lower training reward than the final one, and yet beats it."""
    *earlier_points, final_point = trajectory
    final_key = PolicyKey(arm_name)
    for point in earlier_points:
        if point.reward is None or final_point.reward is None or point.reward >= final_point.reward:
            continue
        if point.step == 0:
            match = measurements.get_match_outcomes(final_key, measurements.reference_key)
            if match.compute_verdict(match_count=len(earlier_points)) == "worse":
                return measurements.reference_key.arm_name
        else:
            match = measurements.get_match_outcomes(PolicyKey(arm_name, point.step), final_key)
            if match.compute_verdict(match_count=len(earlier_points)) == "better":
                return f"its own snapshot at step {point.step}"
    return None


def _compute_nanmean(values: np.ndarray | Sequence[float | None]) -> float | None:
    """The mean of the values that are neither NaN nor None, or None if there are none."""
    array = np.array(values, float)
    valid_values = array[~np.isnan(array)]
    return float(valid_values.mean()) if len(valid_values) else None
