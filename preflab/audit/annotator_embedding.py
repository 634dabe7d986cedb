"""Clustering annotators into two groups through a rank-2 factorisation of their agreement matrix.

Annotator i gets an embedding e_i in the plane, fitted so that e_i . e_k approximates the mean of x_i * x_k over the
comparisons that i and k share, where x is the choice (+1, 0 or -1). The direction of e_i is then the annotator's
preference and its norm is their consistency. An annotator who votes at random is near the origin, and in no group.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from preflab.audit.votes import Votes
from preflab.records.keys import KeyGroups, combine_keys

UNASSIGNED = -1

_BLOCK_SIZE = 16  # votes on a larger comparison are hashed into blocks, so the pair count stays linear in the votes
_RIDGE_PENALTY = 2.0  # equivalent to two more pairs of votes with a product of 0 for each annotator
_MIN_RELATIVE_NORM = 0.3  # an embedding below this multiple of the mean norm is unassigned
_RANK_1_STEPS = 10
_RANK_2_STEPS = 6  # with more steps, the second dimension moves from a small camp to the noise
_SPLIT_ANGLES = np.linspace(0, np.pi, 90, endpoint=False)


@dataclass(frozen=True)
class AgreementMatrix:
    """Both arrays are [annotators, annotators], with zeros on the diagonal."""

    product_sums: sparse.csr_array  # the sum of x_i * x_k
    shared_counts: sparse.csr_array  # the number of terms in that sum

    @classmethod
    def from_votes(cls, votes: Votes, choices: np.ndarray, rows: np.ndarray) -> Self:
        """Use the votes at `rows`. `choices` is [votes], and replaces `votes.choice`."""
        annotator_codes = votes.annotator.codes[rows]
        blocks = _assign_blocks(votes, rows)
        shape = (blocks.max(initial=0) + 1, votes.annotator_count)

        def compute_gram_matrix(values: np.ndarray) -> sparse.csr_array:
            matrix = sparse.csr_array((values, (blocks, annotator_codes)), shape)
            gram = sparse.csr_array(matrix.T @ matrix)
            return gram - sparse.diags_array(gram.diagonal())

        return cls(
            product_sums=compute_gram_matrix(choices[rows]), shared_counts=compute_gram_matrix(np.ones(len(rows)))
        )

    def __sub__(self, other: AgreementMatrix) -> AgreementMatrix:
        return AgreementMatrix(
            product_sums=self.product_sums - other.product_sums, shared_counts=self.shared_counts - other.shared_counts
        )


def cluster_annotators(matrix: AgreementMatrix) -> np.ndarray:
    """Each annotator's group: 0 for the group that agrees more with the whole panel, 1 for the other, or UNASSIGNED."""
    weights = matrix.shared_counts.sum(axis=1)
    if not weights.any():
        return np.full(len(weights), UNASSIGNED)
    embeddings = _fit_embeddings(matrix)  # [annotators, 2]
    norms = np.hypot(*embeddings.T)
    weights = weights * (norms >= _MIN_RELATIVE_NORM * np.average(norms, weights=weights))
    is_assigned = weights > 0

    # Spherical 2-means by exhaustive search: the line through the origin that maximises the sum, over its two
    # sides, of the norm of the weighted sum of embeddings.
    normals = np.stack([np.cos(_SPLIT_ANGLES), np.sin(_SPLIT_ANGLES)], axis=1)
    splits = normals @ embeddings.T > 0  # [angles, annotators]
    weighted_embeddings = embeddings * weights[:, None]
    concentrations = np.hypot(*(splits @ weighted_embeddings).T) + np.hypot(*(~splits @ weighted_embeddings).T)
    is_above_line = splits[np.argmax(concentrations)]

    def compute_mean_product(side_mask: np.ndarray) -> float:
        members = side_mask & is_assigned
        return float(matrix.product_sums.sum(axis=1) @ members / (weights @ members + 1))

    is_below_first = compute_mean_product(~is_above_line) >= compute_mean_product(is_above_line)
    groups = is_above_line if is_below_first else ~is_above_line
    return np.where(is_assigned, groups, UNASSIGNED)


def _assign_blocks(votes: Votes, rows: np.ndarray) -> np.ndarray:
    """The block of each of `rows`. Only votes in the same block are paired."""
    comparison_indices = votes.comparison_index[rows]
    vote_counts = np.bincount(comparison_indices)
    if vote_counts.max(initial=0) <= _BLOCK_SIZE:
        return comparison_indices
    block_counts = np.ceil(vote_counts[comparison_indices] / _BLOCK_SIZE).astype(np.uint64)
    vote_hashes = combine_keys(votes.comparisons.compute_keys()[comparison_indices], votes.annotator.codes[rows])
    return KeyGroups.from_keys(combine_keys(comparison_indices, vote_hashes % block_counts)).group_ids


def _fit_embeddings(matrix: AgreementMatrix) -> np.ndarray:
    """Fit one dimension, and then two.

    A small camp is hard to tell from noise, so the second dimension starts at the annotators who agree least.
    """
    annotator_count = matrix.shared_counts.shape[0]
    consensus = _refine_embeddings(matrix, np.tile([0.6, 0.0], (annotator_count, 1)), _RANK_1_STEPS)[:, 0]
    has_overlap = matrix.shared_counts.sum(axis=1) > 0
    dissent = np.maximum(np.quantile(consensus[has_overlap], 0.6) - consensus, 0)
    jitter = np.random.default_rng(0).normal(0, 0.02, annotator_count)
    return _refine_embeddings(matrix, np.stack([consensus, dissent + jitter], axis=1), _RANK_2_STEPS)


def _refine_embeddings(matrix: AgreementMatrix, embeddings: np.ndarray, step_count: int) -> np.ndarray:
    """Alternating least squares. For each annotator i, with n = shared_counts and s = product_sums, it solves
        (sum_k(n_ik * e_k e_k^T) + penalty * I) e_i = sum_k(s_ik * e_k)
    and takes half a step, because all embeddings are updated at once.
    """
    for _ in range(step_count):
        x, y = embeddings.T
        xx, xy, yy = (matrix.shared_counts @ np.stack([x * x, x * y, y * y], axis=1)).T
        xx = xx + _RIDGE_PENALTY
        yy = yy + _RIDGE_PENALTY
        target_x, target_y = (matrix.product_sums @ embeddings).T
        determinant = xx * yy - xy**2
        solution = np.stack([yy * target_x - xy * target_y, xx * target_y - xy * target_x], axis=1)
        embeddings = (embeddings + solution / determinant[:, None]) / 2
    return embeddings
