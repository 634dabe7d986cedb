"""The Bradley-Terry model: P(a beats b) = sigmoid(score_a - score_b). A tie is half a win for each player."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.sparse.linalg import cg

from preflab.stats.estimate import Estimate
from preflab.stats.intervals import GroupStatistics

_PRIOR_PENALTY = 0.1  # the loss gains penalty * score^2 / 2, which is a normal prior with a std of about 3
_MIN_PENALTY = 1e-8  # keeps the Hessian invertible, since the likelihood is invariant to a shift of all scores
_MAX_ITERATIONS = 100
_MAX_STEP = 2
_MIN_SANDWICH_CLUSTERS = 10


@dataclass(frozen=True)
class Matchups:
    """Games between pairs of players. All arrays are [matchups]."""

    first: np.ndarray  # player indices
    second: np.ndarray
    first_wins: np.ndarray
    game_counts: np.ndarray
    player_count: int

    def build_design_matrix(self) -> sparse.csr_array:
        """[matchups, players], with +1 for the first player and -1 for the second."""
        matchup_count = len(self.first)
        signs = np.repeat([1.0, -1.0], matchup_count)
        rows = np.tile(np.arange(matchup_count), 2)
        return sparse.csr_array((signs, (rows, np.append(self.first, self.second))), (matchup_count, self.player_count))


@dataclass(frozen=True)
class BradleyTerryFit:
    """All arrays are [players]."""

    scores: np.ndarray  # the mean is 0 in each component
    components: np.ndarray  # of the graph of matchups; scores from different components are not comparable
    penalties: np.ndarray


def fit_bradley_terry(matchups: Matchups) -> BradleyTerryFit:
    """Maximum likelihood by Newton's method, with a weak prior in components where the maximum is at infinity."""
    components, penalties = _assign_penalties(matchups)
    design = matchups.build_design_matrix()
    scores = np.zeros(matchups.player_count)
    for _ in range(_MAX_ITERATIONS):
        p = expit(design @ scores)
        hessian = (design.T * (matchups.game_counts * p * (1 - p))) @ design + sparse.diags_array(penalties)
        gradient = design.T @ (matchups.first_wins - matchups.game_counts * p) - penalties * scores
        preconditioner = sparse.diags_array(1 / hessian.diagonal())
        step, _ = cg(hessian, gradient, rtol=1e-3, atol=1e-10, M=preconditioner)
        scores += np.clip(step, -_MAX_STEP, _MAX_STEP)
        if np.abs(step).max(initial=0) < 1e-7:
            break
    component_means = np.bincount(components, scores) / np.bincount(components)
    return BradleyTerryFit(scores=scores - component_means[components], components=components, penalties=penalties)


def estimate_scores(fit: BradleyTerryFit, matchups: Matchups, clusters: np.ndarray) -> list[Estimate]:
    """Each player's score, with a cluster-robust (sandwich) interval. `clusters` is [matchups].

    This inverts a dense [players, players] matrix, so it suits at most a few hundred players.
    """
    design = matchups.build_design_matrix()
    p = expit(fit.scores[matchups.first] - fit.scores[matchups.second])
    same_component = fit.components[:, None] == fit.components
    centering = np.eye(matchups.player_count) - same_component / same_component.sum(axis=1)
    hessian = ((design.T * (matchups.game_counts * p * (1 - p))) @ design).toarray() + np.diag(fit.penalties)
    covariance = centering @ np.linalg.inv(hessian + same_component) @ centering

    membership = sparse.csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))
    residuals = matchups.first_wins - matchups.game_counts * p
    cluster_gradients = (membership * residuals) @ design  # [clusters, players]
    cluster_count = ((membership @ abs(design)) > 0).sum(axis=0)  # [players]
    sandwich = covariance @ (cluster_gradients.T @ cluster_gradients).toarray() @ covariance
    variance = np.diag(sandwich) * cluster_count / np.maximum(cluster_count - 1, 1)
    # The sandwich estimator is too small with few clusters or under separation. The model-based variance is its floor.
    needs_floor = (fit.penalties == _PRIOR_PENALTY) | (cluster_count < _MIN_SANDWICH_CLUSTERS)
    variance = np.where(needs_floor, np.maximum(variance, np.diag(covariance)), variance)
    return GroupStatistics(fit.scores, variance, cluster_count).to_estimates("it has no votes")


def _assign_penalties(matchups: Matchups) -> tuple[np.ndarray, np.ndarray]:
    """Return each player's component and penalty.

    A component's maximum likelihood is finite if and only if its directed graph of wins is strongly connected.
    """
    winners = np.append(matchups.first, matchups.second)
    losers = np.append(matchups.second, matchups.first)
    win_counts = np.append(matchups.first_wins, matchups.game_counts - matchups.first_wins)
    win_graph = sparse.csr_array((win_counts, (winners, losers)), (matchups.player_count,) * 2)
    win_graph.eliminate_zeros()
    _, components = connected_components(win_graph, connection="weak")
    _, strong_components = connected_components(win_graph, connection="strong")
    is_one_way = strong_components[matchups.first] != strong_components[matchups.second]
    needs_prior = np.isin(components, components[matchups.first[is_one_way]])
    return components, np.where(needs_prior, _PRIOR_PENALTY, _MIN_PENALTY)
