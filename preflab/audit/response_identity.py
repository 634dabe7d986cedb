"""Deciding which responses are the same one, across rows and files. All keys are 64-bit hashes, and 0 is missing."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from preflab.audit.categorical import CategoricalColumn
from preflab.audit.votes import Responses
from preflab.records.keys import KeyGroups, coalesce_keys, combine_keys, fill_missing_keys, hash_column


@dataclass(frozen=True)
class ResponseOccurrences:
    """One entry for each response of each record, under each item that it is judged in.

    A merged record's judgments may name several items, so one of its responses may occur more than once.
    """

    context_key: np.ndarray
    cluster_key: np.ndarray
    author: CategoricalColumn
    text_key: np.ndarray
    id_key: np.ndarray
    duplicate_index: np.ndarray  # the number of equal responses earlier in the record, which remain distinct
    length: np.ndarray
    formatting: np.ndarray
    reward: np.ndarray
    record_index: np.ndarray
    index_in_record: np.ndarray


def identify_responses(occurrences: ResponseOccurrences) -> tuple[np.ndarray, Responses]:
    """Return each occurrence's response index, and the distinct responses.

    A response is identified by its context with its author and text, or with its id if it has neither.
    """
    has_context = occurrences.context_key != 0
    context_keys = np.where(has_context, occurrences.context_key, combine_keys(occurrences.record_index, 1))
    author_hashes = hash_column(pa.array(occurrences.author.categories, pa.string()))
    author_keys = np.append(author_hashes, np.uint64(0))[occurrences.author.codes]

    # Exact duplicates are merged first, so that the rest works on one row for each variant.
    variants = KeyGroups.from_keys(
        combine_keys(context_keys, author_keys, occurrences.text_key, occurrences.id_key, occurrences.duplicate_index)
    )
    rows = variants.first_rows
    context_keys = context_keys[rows]
    response_keys = _compute_response_keys(occurrences, rows, context_keys, author_keys[rows])
    response_groups = KeyGroups.from_keys(response_keys)

    # Each response takes its attributes from its most complete variant: text matters most, and then a reward.
    incompleteness = np.isnan(occurrences.length[rows]) * 2 + np.isnan(occurrences.reward[rows])
    best_rows = rows[response_groups.compute_argmin(incompleteness)]
    author_rows = rows[response_groups.compute_argmin(occurrences.author.codes[rows] < 0)]
    length = occurrences.length[best_rows]

    contexts = KeyGroups.from_keys(context_keys[response_groups.first_rows])
    cluster_keys = fill_missing_keys(occurrences.cluster_key[best_rows][contexts.compute_argmin(np.isnan(length))])
    context_clusters = np.unique(cluster_keys, return_inverse=True)[1]  # numbered by key, not by the order of rows

    responses = Responses(
        key=response_keys[response_groups.first_rows],
        context=contexts.group_ids,
        cluster=context_clusters[contexts.group_ids],
        author=occurrences.author[author_rows],
        length=length,
        formatting=occurrences.formatting[best_rows],
        reward=occurrences.reward[best_rows],
        record_index=occurrences.record_index[best_rows],
        index_in_record=occurrences.index_in_record[best_rows],
    )
    return response_groups.group_ids[variants.group_ids], responses


def _compute_response_keys(
    occurrences: ResponseOccurrences, rows: np.ndarray, context_keys: np.ndarray, author_keys: np.ndarray
) -> np.ndarray:
    """The response key of each of `rows`. One file may give only a response's author, and another only its text."""
    text_keys = occurrences.text_key[rows]
    imputed_authors = _impute_keys(author_keys, text_keys, context_keys)
    imputed_texts = _impute_keys(text_keys, author_keys, context_keys)
    content_keys = imputed_authors + imputed_texts
    identity_keys = coalesce_keys(content_keys, occurrences.id_key[rows])
    response_keys = combine_keys(context_keys, identity_keys, occurrences.duplicate_index[rows])
    has_content = content_keys != 0
    if has_content.all() or not has_content.any():
        return response_keys
    return _match_by_position(response_keys, has_content, context_keys, occurrences.index_in_record[rows])


def _impute_keys(keys: np.ndarray, lookup_keys: np.ndarray, context_keys: np.ndarray) -> np.ndarray:
    """Fill each missing key from the rows with the same context and lookup key, if they have exactly one value."""
    if keys.all() or not keys.any():
        return keys
    groups = KeyGroups.from_keys(fill_missing_keys(combine_keys(context_keys, lookup_keys) * (lookup_keys != 0)))
    candidates = keys[groups.compute_argmin(keys == 0)][groups.group_ids]
    is_ambiguous = groups.has_multiple_values(coalesce_keys(keys, candidates))[groups.group_ids]
    return coalesce_keys(keys, candidates * ~is_ambiguous)


def _match_by_position(
    response_keys: np.ndarray, has_content: np.ndarray, context_keys: np.ndarray, index_in_record: np.ndarray
) -> np.ndarray:
    """Give a response without author or text the key of the response at its position (a or b) in another file.

    This applies only to contexts that have exactly two responses with content.
    """
    contexts = KeyGroups.from_keys(context_keys)
    positions = KeyGroups.from_keys(combine_keys(context_keys, index_in_record))
    is_first_of_key = np.zeros(len(response_keys), bool)
    is_first_of_key[KeyGroups.from_keys(response_keys).first_rows] = True
    has_two_responses = (contexts.compute_sum(is_first_of_key & has_content) == 2)[contexts.group_ids]
    source_rows = positions.compute_argmin(~has_content)[positions.group_ids]
    return np.where(~has_content & has_two_responses, response_keys[source_rows], response_keys)
