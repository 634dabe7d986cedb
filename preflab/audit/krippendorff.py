"""Krippendorff's alpha directly from the columns of a table, without reading records."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from preflab.errors import PreflabError
from preflab.formats.values import FieldError
from preflab.formats.winners import WinnerVocabulary
from preflab.records.keys import KeyGroups
from preflab.stats.agreement import COEFFICIENT_BOUNDS, compute_nominal_alpha, count_votes
from preflab.stats.estimate import Estimate
from preflab.stats.intervals import ClusterJackknife
from preflab.threads import map_in_threads


def krippendorff_alpha(
    items: Any, annotators: Any, winners: Any, *, label: Mapping[Any, str] | None = None
) -> Estimate:
    """Compute the audit's nominal Krippendorff's alpha from three columns with one row for each vote.

    Each column is a list, a numpy array, a pandas Series or an Arrow array. The 95% interval is a jackknife over items.

    Args:
        items: The comparison that each vote is on. An item's two responses must be in the same order in every row.
        annotators: Who voted. Only an annotator's first vote on an item counts.
        winners: The outcome, such as "a", "b" or "tie".
        label: The meanings of other values in `winners`, such as {1: "a", 2: "b", 0: "tie"}.
    """
    encoded_columns = map_in_threads(_encode_column, (items, annotators, winners))
    (item_codes, _), (annotator_codes, annotator_names), (winner_codes, winner_values) = encoded_columns
    if not len(item_codes) == len(annotator_codes) == len(winner_codes):
        raise PreflabError(
            f"Length mismatch: items={len(item_codes)}, annotators={len(annotator_codes)}, winners={len(winner_codes)}."
        )

    preferences = _parse_winners(winner_values, label or {})
    has_nulls = min(winner_codes.min(initial=0), item_codes.min(initial=0)) < 0
    if has_nulls or np.isnan(preferences[:-1]).any():
        valid_mask = ~np.isnan(preferences)[winner_codes] & (item_codes >= 0)
        item_codes = item_codes[valid_mask]
        annotator_codes = annotator_codes[valid_mask]
        winner_codes = winner_codes[valid_mask]

    item_count = int(item_codes.max(initial=-1)) + 1
    rows = _find_first_votes(item_codes, annotator_codes, item_count, len(annotator_names))
    choices = np.sign(np.nan_to_num(preferences - 0.5)).astype(np.int8).take(winner_codes[rows])
    counts = count_votes(item_codes[rows], choices, item_count)
    alpha = compute_nominal_alpha(counts, ClusterJackknife(np.arange(item_count)))
    return alpha.to_estimates("no item has votes from two annotators, or every vote is a tie", COEFFICIENT_BOUNDS)[0]


def _encode_column(column: Any) -> tuple[np.ndarray, pa.Array]:
    """Each row's code, which is -1 for null, and the distinct values."""
    if isinstance(column, pa.ChunkedArray):
        encoded = column.dictionary_encode()
    else:
        encoded = pa.array(column, from_pandas=True).dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary


def _parse_winners(values: pa.Array, label: Mapping[Any, str]) -> np.ndarray:
    """P(the first response is better) for each value, followed by NaN for the code -1."""
    vocabulary = WinnerVocabulary({str(value): meaning for value, meaning in label.items()})
    try:
        return np.array([*(vocabulary.parse_verdict(value).p for value in values.to_pylist()), None], float)
    except FieldError as error:
        raise PreflabError(f"Cannot parse `winners`: {error}.") from None


def _find_first_votes(
    item_codes: np.ndarray, annotator_codes: np.ndarray, item_count: int, annotator_count: int
) -> np.ndarray | slice:
    """The rows of each annotator's first vote on each item. Each anonymous vote is a different annotator's."""
    key_dtype = np.min_scalar_type(-item_count * annotator_count - len(item_codes))  # a narrow dtype sorts faster
    keys = item_codes.astype(key_dtype) * annotator_count + annotator_codes
    anonymous_rows = np.flatnonzero(annotator_codes < 0)
    keys[anonymous_rows] = -1 - anonymous_rows
    sorted_keys = np.sort(keys)
    has_repeats = (sorted_keys[1:] == sorted_keys[:-1]).any()
    return KeyGroups.from_keys(keys).first_rows if has_repeats else slice(None)
