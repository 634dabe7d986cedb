"""Splitting a prompt that has many responses into subgroups that each contain many of its pairs.

The cost of a step grows with its responses, and its training signal grows with the pairs among them.
Each subgroup is therefore grown greedily, by the response that adds the most uncovered pairs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from preflab.trainers.examples import Example

_MAX_CANDIDATES = 256  # per added response, so that the time is linear even if one response is compared with all


def split_into_subgroups(example: Example, max_responses: int) -> Iterator[Example]:
    """Subgroups of at most `max_responses` responses, whose losses sum to the loss of `example`.

    A subgroup contains every pair among its responses. A pair that is in n subgroups has 1/n of its weight in each.
    """
    rows_by_pair = defaultdict[tuple[int, int], list[int]](list)
    for row, (a, b) in enumerate(example.pairs[["a", "b"]].tolist()):
        rows_by_pair[a, b].append(row)
    subgroup_rows = [
        np.array([*rows_by_pair.get(pair, []) for pair in combinations(sorted(responses), 2)])
        for responses in _cover_pairs(list(rows_by_pair), max_responses)
    ]
    pairs = example.pairs.copy()
    pairs["weight"] /= np.bincount(np.concatenate(subgroup_rows))
    for rows in subgroup_rows:
        yield replace(example.select_pairs(pairs[rows]), vote_count=int(pairs["vote_count"][rows].sum()))
        pairs["vote_count"][rows] = 0  # a vote is counted only in the first subgroup that contains it


def _cover_pairs(pairs: list[tuple[int, int]], max_responses: int) -> Iterator[set[int]]:
    """Sets of at most `max_responses` responses, such that each of `pairs` is a subset of at least one."""
    uncovered_partners = defaultdict[int, set[int]](set)  # the adjacency lists of the pairs that no set covers yet
    for a, b in pairs:
        uncovered_partners[a].add(b)
        uncovered_partners[b].add(a)
    responses = set[int]()
    gains = Counter[int]()  # for each candidate, the number of uncovered pairs that adding it would cover

    def add_response(response: int) -> None:
        for partner in responses & uncovered_partners[response]:
            uncovered_partners[partner].remove(response)
            uncovered_partners[response].remove(partner)
        responses.add(response)
        del gains[response]
        gains.update(islice(uncovered_partners[response], _MAX_CANDIDATES))

    for a, b in pairs:
        if b not in uncovered_partners[a]:
            continue
        if len(responses | {a, b}) > max_responses:
            yield responses
            responses = set()
            gains.clear()
        for response in {a, b} - responses:
            add_response(response)
        while gains and len(responses) < max_responses:
            add_response(max(gains, key=gains.__getitem__))
    yield responses
