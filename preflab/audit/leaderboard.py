"""A Bradley-Terry leaderboard of the models that wrote the responses."""

from dataclasses import dataclass

import numpy as np

from preflab.audit.tallies import VoteTallies
from preflab.audit.votes import Comparisons
from preflab.stats.bradley_terry import Matchups, estimate_scores, fit_bradley_terry
from preflab.stats.estimate import Estimate

# Up to _SMALL_MODEL_COUNT authors are always ranked. More are ranked only within the other two limits.
_SMALL_MODEL_COUNT = 20
_MAX_MODEL_COUNT = 300
_MIN_VOTES_PER_MODEL = 5


@dataclass(frozen=True)
class LeaderboardEntry:
    model: str
    score: Estimate  # in log-odds
    group: int  # the connected component, numbered from 1; scores in different components are not comparable
    votes: int


def compute_leaderboard(comparisons: Comparisons, tallies: VoteTallies) -> list[LeaderboardEntry]:
    """Empty if responses have no authors, or so many that they are probably people and not models."""
    authors = comparisons.responses.author
    first_authors = authors.codes[comparisons.first]
    second_authors = authors.codes[comparisons.second]
    has_two_authors = (first_authors >= 0) & (second_authors >= 0) & (first_authors != second_authors)
    rows = np.flatnonzero(has_two_authors & (tallies.vote_counts > 0))
    author_codes, matchups = build_matchups(first_authors, second_authors, tallies, rows)
    max_model_count = min(_MAX_MODEL_COUNT, matchups.game_counts.sum() / _MIN_VOTES_PER_MODEL)
    if not len(rows) or len(author_codes) > max(max_model_count, _SMALL_MODEL_COUNT):
        return []

    fit = fit_bradley_terry(matchups)
    scores = estimate_scores(fit, matchups, comparisons.cluster[rows])
    vote_counts = np.bincount(np.append(matchups.first, matchups.second), np.tile(matchups.game_counts, 2))
    return [
        LeaderboardEntry(
            model=authors.categories[author_codes[player]],
            score=scores[player],
            group=int(fit.components[player]) + 1,
            votes=int(vote_counts[player]),
        )
        for player in np.lexsort((-fit.scores.round(9), fit.components))
    ]


def build_matchups(
    first_ids: np.ndarray, second_ids: np.ndarray, tallies: VoteTallies, rows: np.ndarray
) -> tuple[np.ndarray, Matchups]:
    """Return each player's id, and the comparisons at `rows` as matchups. Both id arrays are [comparisons]."""
    player_ids, (first, second) = np.unique([first_ids[rows], second_ids[rows]], return_inverse=True)
    matchups = Matchups(
        first=first,
        second=second,
        first_wins=tallies.first_wins[rows],
        game_counts=tallies.vote_counts[rows],
        player_count=len(player_ids),
    )
    return player_ids, matchups
