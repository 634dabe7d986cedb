"""Win rates between two policies, with confidence intervals, verdicts and power analysis."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, ndtri

from preflab.evaluate.results import MatchResult, MatchVerdict
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import (
    TOO_FEW_CLUSTERS_REASON,
    ClusterJackknife,
    compute_t_quantile,
    compute_wilson_interval,
)
from preflab.stats.logistic import fit_logistic_coefficients

_NO_OUTCOMES_REASON = "the evaluator decided no pair"
_TAIL_PROBABILITY = 0.025  # on each side of a 95% interval
_POWER = 0.8
_MIN_PROMPTS_NEEDED = 30  # for the normal approximation to hold
_MAX_BERNOULLI_VARIANCE = 0.25
_ZERO_VARIANCE = 1e-18


class MatchOutcomes:
    """The outcomes of one policy against another.

    `outcomes` is [seeds, prompts]: 1 for a win, 0 for a loss, 0.5 for a tie, and NaN if undecided.
    `clusters` is [prompts]: the index of each prompt's conversation.
    """

    def __init__(self, outcomes: np.ndarray, clusters: np.ndarray) -> None:
        self.outcomes = outcomes
        self.clusters = clusters
        self._valid_mask = ~np.isnan(outcomes)
        self._prompt_count = int(self._valid_mask.any(axis=0).sum())
        self._outcomes_by_seed = outcomes[self._valid_mask.any(axis=1)]  # without seeds that have no outcome

        wins = np.nansum(outcomes, axis=0)
        statistics = ClusterJackknife(clusters).compute_statistic(np.divide, wins, self._valid_mask.sum(axis=0))
        self._win_rate = float(statistics.value[0])
        self._cluster_count = float(statistics.cluster_count[0])
        jackknife_variance = float(statistics.variance[0])

        # n_effective = p * (1 - p) / Var(p), capped at the number of outcomes.
        bernoulli_variance = self._win_rate * (1 - self._win_rate)
        self._effective_size = self._cluster_count
        if jackknife_variance > _ZERO_VARIANCE:
            self._effective_size = min(bernoulli_variance / jackknife_variance, float(self._valid_mask.sum()))
        self._prompt_variance = bernoulli_variance / max(self._effective_size, 1e-12)

        # The variance between seeds includes sampling noise, as `_prompt_variance` does, so their sum is conservative.
        seed_win_rates = [np.nanmean(seed_outcomes) for seed_outcomes in self._outcomes_by_seed]
        seed_count = len(seed_win_rates)
        self._seed_variance = float(np.var(seed_win_rates, ddof=1) / seed_count) if seed_count > 1 else 0.0

    def estimate_win_rate(self, match_count: int = 1) -> Estimate:
        """The Wilson interval at the effective sample size, with a Bonferroni correction for `match_count` matches."""
        if self._cluster_count < 2:
            return Estimate.unavailable(TOO_FEW_CLUSTERS_REASON if self._prompt_count else _NO_OUTCOMES_REASON)
        effective_size = self._effective_size
        degrees_of_freedom = self._cluster_count - 1
        if self._seed_variance:
            total_variance = self._prompt_variance + self._seed_variance
            effective_size *= self._prompt_variance / total_variance
            # Welch-Satterthwaite: df = (v1 + v2)^2 / (v1^2 / df1 + v2^2 / df2)
            prompt_term = self._prompt_variance**2 / degrees_of_freedom
            seed_term = self._seed_variance**2 / (len(self._outcomes_by_seed) - 1)
            degrees_of_freedom = total_variance**2 / (prompt_term + seed_term)
        quantile = compute_t_quantile(degrees_of_freedom + 1, 1 - _TAIL_PROBABILITY / match_count)
        low, high = compute_wilson_interval(np.array(self._win_rate), np.array(effective_size), quantile)
        return Estimate(value=self._win_rate, low=float(low), high=float(high))

    def estimate_length_controlled_win_rate(self, length_differences: np.ndarray) -> Estimate:
        """The win rate at equal length, as in length-controlled AlpacaEval (Dubois et al. 2024).

        `length_differences` is [seeds, prompts]: d = len(response) - len(opponent's response).
        Fit P(win) = sigmoid(intercept + slope * tanh(d / std(d))), and return sigmoid(intercept).
        """
        win_rate = self.estimate_win_rate()
        differences = length_differences[self._valid_mask]
        if win_rate.value is None or not differences.any():
            return win_rate
        if (differences > 0).all() or (differences < 0).all():
            return Estimate.unavailable("one of the two is always the longer")
        regressors = np.array([np.ones(len(differences)), np.tanh(differences / differences.std())])
        clusters = np.broadcast_to(self.clusters, self.outcomes.shape)[self._valid_mask]
        intercept, _ = fit_logistic_coefficients(regressors, self.outcomes[self._valid_mask], clusters)
        return intercept.map(expit)

    def compute_verdict(self, match_count: int) -> MatchVerdict:
        corrected = self.estimate_win_rate(match_count)
        if corrected.low > 0.5:
            return "better"
        return "worse" if corrected.high < 0.5 else "undecided"

    def summarize_match(self, first: str, second: str, match_count: int, margin: float | None = None) -> MatchResult:
        """`first` and `second` name the policy and its opponent. `margin` is the non-inferiority margin."""
        corrected = self.estimate_win_rate(match_count)
        verdict = self.compute_verdict(match_count)
        lower_bounds = {first: corrected.low, second: 1 - corrected.high}
        non_inferior = [name for name, bound in lower_bounds.items() if margin and bound > 0.5 - margin]

        prompts_needed = None
        if corrected.value is not None and verdict == "undecided" and not non_inferior:
            effect_size = abs(self._win_rate - 0.5) + (margin or 0)
            prompts_needed = self._estimate_prompts_needed(effect_size, match_count)
        return MatchResult(
            first=first,
            second=second,
            prompts=self._prompt_count,
            win_rate=self.estimate_win_rate(),
            corrected=corrected,
            verdict=verdict,
            no_worse=non_inferior,
            prompts_needed=prompts_needed,
        )

    def _estimate_prompts_needed(self, effect_size: float, match_count: int) -> int | None:
        """The prompt count for 80% power if the observed win rate is the true one, or None if no count is enough.

        That power needs Var(win rate) <= (effect_size / (z_alpha + z_power))^2.
        Sampling noise falls as 1 / prompts. True differences between seeds do not.
        """
        z_alpha = ndtri(1 - _TAIL_PROBABILITY / match_count)
        target_variance = (effect_size / (z_alpha + ndtri(_POWER))) ** 2

        outcome_variance = np.mean([np.nanvar(seed_outcomes) for seed_outcomes in self._outcomes_by_seed])
        sampling_variance = outcome_variance / self._valid_mask.sum()
        irreducible_variance = max(self._seed_variance - sampling_variance, 0)
        prompt_variance = self._prompt_variance or _MAX_BERNOULLI_VARIANCE / self._effective_size
        reducible_variance = prompt_variance + min(self._seed_variance, sampling_variance)

        variance_budget = target_variance - irreducible_variance
        if variance_budget <= 1e-9:
            return None
        prompt_count = math.ceil(self._prompt_count * reducible_variance / variance_budget)
        return max(prompt_count, self._prompt_count + 1, _MIN_PROMPTS_NEEDED)


def find_winner(arm_names: Sequence[str], matches: Sequence[MatchResult]) -> str | None:
    """The arm that beats every other arm, if there is one."""
    win_counts = Counter(
        match.first if match.verdict == "better" else match.second for match in matches if match.verdict != "undecided"
    )
    return next((name for name in arm_names if win_counts[name] == len(arm_names) - 1), None)
