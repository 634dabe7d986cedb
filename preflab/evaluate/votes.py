"""Votes looked up by the text of a response pair, and the agreement between sets of votes."""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from preflab.evaluate.results import LabelAgreement
from preflab.files import compute_fingerprint
from preflab.formats.reading import read_records
from preflab.formats.source import Data
from preflab.labelling.pairs import ResponsePair, get_display_texts
from preflab.records.record import merge_presentation_orders
from preflab.stats.intervals import compute_proportion_ci, compute_win_indicator


class VoteTable:
    """The win rate of each pair that has votes. Pairs are keyed by text, so no vote applies to a new response."""

    def __init__(self, data: Data) -> None:
        weighted_wins: dict[str, float] = defaultdict(float)
        total_weights: dict[str, float] = defaultdict(float)
        self.conversation_keys: dict[str, int] = {}
        for record in read_records(data):
            for vote in merge_presentation_orders(record.votes):
                key, sign = _compute_pair_key(ResponsePair(record, vote.a, vote.b))
                weighted_wins[key] += float(compute_win_indicator(sign * ((vote.p or 0) - 0.5))) * vote.weight
                total_weights[key] += vote.weight
                self.conversation_keys[key] = record.hash_conversation()
        # Each win rate is that of the response whose text sorts first.
        self.win_rates = {key: weighted_wins[key] / weight for key, weight in total_weights.items() if weight}

    def get_win_rate(self, pair: ResponsePair) -> float:
        """The fraction of votes for response `pair.a`, or NaN if the pair has none."""
        key, sign = _compute_pair_key(pair)
        return 0.5 + sign * (self.win_rates.get(key, math.nan) - 0.5)


def compute_label_agreement(label_sources: Mapping[str, Data]) -> list[LabelAgreement]:
    """For every two sources, the mean of p * q + (1 - p) * (1 - q), where p and q are their win rates for a pair."""
    tables = {name: VoteTable(data) for name, data in label_sources.items()}
    agreements = []
    for first, second in combinations(tables, 2):
        shared_keys = sorted(tables[first].win_rates.keys() & tables[second].win_rates.keys())
        p = np.array([tables[first].win_rates[key] for key in shared_keys])
        q = np.array([tables[second].win_rates[key] for key in shared_keys])
        clusters = np.array([tables[first].conversation_keys[key] for key in shared_keys], np.int64)
        weights = np.ones(len(shared_keys))
        agreement = compute_proportion_ci(p * q + (1 - p) * (1 - q), weights, clusters, "they share no pair")
        agreements.append(LabelAgreement(first=first, second=second, pairs=len(shared_keys), agreement=agreement))
    return agreements


def _compute_pair_key(pair: ResponsePair) -> tuple[str, int]:
    """A key that ignores the order of the responses, and a sign: 1 if they are in sorted order, and otherwise -1."""
    prompt, first, second = (text.strip() for text in get_display_texts(pair))
    return compute_fingerprint(prompt, sorted([first, second])), 1 if first <= second else -1
