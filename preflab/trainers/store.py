"""Examples stored in a temporary file, so that memory use does not grow with the data."""

import pickle
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import Subset

from preflab.records.blob_store import BlobStore
from preflab.trainers.examples import Example


class ExampleStore(Sequence[Example]):
    """The file is anonymous and only this process writes it, so unpickling it is safe."""

    def __init__(self) -> None:
        self._blobs = BlobStore()

    def __len__(self) -> int:
        return len(self._blobs)

    def __getitem__(self, index: Any) -> Any:
        return pickle.loads(self._blobs[index])

    def append(self, example: Example) -> None:
        self._blobs.append(pickle.dumps(example, pickle.HIGHEST_PROTOCOL))


def select_examples(examples: Sequence[Example], indices: ArrayLike) -> Sequence[Example]:
    """A view that reads each example only when it is accessed. torch's `Subset` is not typed as a Sequence."""
    return cast(Sequence[Example], Subset(cast(Any, examples), cast(Any, np.asarray(indices, np.int64))))
