"""A dictionary-encoded column of strings."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_SUGGESTED_CATEGORIES = 50  # the categories that an error message searches for a similar spelling


@dataclass(frozen=True)
class CategoricalColumn:
    codes: np.ndarray  # [rows]: an index into `categories`, or -1 for null
    categories: list[str]

    @classmethod
    def from_arrays(cls, arrays: Iterable[pa.Array]) -> Self:
        """Concatenate string arrays. The categories are sorted, so the codes do not depend on the order of rows."""
        encoded = pa.chunked_array(arrays, pa.string()).combine_chunks().dictionary_encode()
        sort_order = pc.sort_indices(encoded.dictionary).to_numpy()
        sorted_codes = np.append(np.argsort(sort_order), [-1]).astype(np.int32)
        return cls(
            codes=sorted_codes[encoded.indices.fill_null(-1).to_numpy()],
            categories=encoded.dictionary.take(sort_order).to_pylist(),
        )

    @classmethod
    def from_constant(cls, category: str, row_count: int) -> Self:
        return cls(codes=np.zeros(row_count, np.int32), categories=[category])

    def __getitem__(self, rows: np.ndarray) -> CategoricalColumn:
        return CategoricalColumn(codes=self.codes[rows], categories=self.categories)

    def match(self, patterns: Iterable[str]) -> np.ndarray:
        """A mask of the rows that match any pattern.

        A pattern that equals a category matches only that category. Any other is a case-insensitive glob.
        """
        category_mask = np.zeros(len(self.categories) + 1, bool)  # code -1 selects the last element
        for pattern in map(str.strip, patterns):
            if pattern in self.categories:
                category_mask[self.categories.index(pattern)] = True
            else:
                matches = [fnmatchcase(category.lower(), pattern.lower()) for category in self.categories]
                category_mask[:-1] |= np.array(matches, bool)
        return category_mask[self.codes]

    def to_arrow(self) -> pa.Array:
        return pa.array(self.categories, pa.string()).take(pa.array(self.codes, mask=self.codes < 0))
