"""Decontamination: dropping the prompts that share a 13-gram of words with an evaluation set (Brown et al. 2020)."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from preflab.errors import PreflabError
from preflab.pipeline.pool import RecordPool
from preflab.pipeline.words import tokenize_user_text
from preflab.records.columns import build_struct_array, get_list_lengths, get_parent_indices
from preflab.records.keys import GOLDEN_GAMMA, KeyGroups, combine_keys, hash_lists, hash_repeated_texts, is_member
from preflab.records.record import Record

# An evaluation prompt contributes its n-grams with n = min(word count, 13). If n < 8, it must match exactly.
_MIN_NGRAM_LENGTH = 8
_MAX_NGRAM_LENGTH = 13
_MAX_DOCUMENT_FREQUENCY = 10  # an n-gram in more evaluation prompts than this is part of their template


def drop_contaminated(pool: RecordPool, evaluation_batches: Iterable[pa.RecordBatch]) -> None:
    evaluation_keys = _hash_evaluation_set(evaluation_batches)
    pool.drop_rows(pool.map_batches(lambda batch: _find_contaminated(batch, evaluation_keys)), "evaluation_overlap")


def _hash_evaluation_set(batches: Iterable[pa.RecordBatch]) -> np.ndarray:
    """The keys of the whole prompts, and of their n-grams that are not part of a template."""
    prompt_key_arrays = []
    occurrence_arrays = []  # each is [2, n-grams]: the key of an n-gram, and the key of its prompt
    for batch in batches:
        words = tokenize_user_text(batch)
        word_keys = hash_repeated_texts(words.flatten())
        prompt_keys = hash_lists(words, word_keys)
        prompt_key_arrays.append(prompt_keys[prompt_keys != 0])
        ngram_lengths = np.minimum(get_list_lengths(words), _MAX_NGRAM_LENGTH)
        for length, rows, ngram_keys in _hash_ngrams(words, word_keys):
            is_selected = ngram_lengths[rows] == length
            occurrence_arrays.append(np.stack([ngram_keys[is_selected], prompt_keys[rows[is_selected]]]))
    if not any(map(len, prompt_key_arrays)):
        raise PreflabError("The evaluation set to exclude has no prompt text.")

    ngram_keys, prompt_keys = np.concatenate(occurrence_arrays, axis=1)
    ngram_keys = ngram_keys[KeyGroups.from_keys(combine_keys(ngram_keys, prompt_keys)).first_rows]  # once per prompt
    ngrams = KeyGroups.from_keys(ngram_keys)
    is_rare = ngrams.count_rows() <= _MAX_DOCUMENT_FREQUENCY
    return np.concatenate([ngram_keys[ngrams.first_rows][is_rare], *prompt_key_arrays])


def _find_contaminated(batch: pa.RecordBatch, evaluation_keys: np.ndarray) -> np.ndarray:
    words = tokenize_user_text(batch)
    word_keys = hash_repeated_texts(words.flatten())
    is_contaminated = is_member(hash_lists(words, word_keys), evaluation_keys)
    for _, rows, ngram_keys in _hash_ngrams(words, word_keys):
        is_contaminated[rows[is_member(ngram_keys, evaluation_keys)]] = True

    shots = batch["shots"].flatten()
    if len(shots):  # K-to-K expansion later turns each query into a prompt
        queries = pa.RecordBatch.from_struct_array(build_struct_array(Record, len(shots), prompt=shots.field("query")))
        is_contaminated[get_parent_indices(batch["shots"])[_find_contaminated(queries, evaluation_keys)]] = True
    return is_contaminated


def _hash_ngrams(words: pa.ListArray, word_keys: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each n from 8 to 13, yield n, the row of every n-gram, and its key.

    This is a polynomial rolling hash: key_n[i] = key_(n-1)[i] * GOLDEN_GAMMA + word_keys[i + n - 1] (mod 2**64).
    """
    word_rows = get_parent_indices(words)
    ngram_keys = word_keys
    for length in range(2, _MAX_NGRAM_LENGTH + 1):
        ngram_keys = ngram_keys[:-1] * GOLDEN_GAMMA + word_keys[length - 1 :]
        if length >= _MIN_NGRAM_LENGTH:
            start_rows = word_rows[: len(ngram_keys)]
            is_within_record = start_rows == word_rows[length - 1 :]
            yield length, start_rows[is_within_record], ngram_keys[is_within_record]
