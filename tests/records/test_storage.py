import mmap
import pickle

import numpy as np
import pytest

from preflab import Message, Record
from preflab.records.blob_store import BlobStore
from preflab.records.columns import to_batch, to_records
from preflab.records.spool import Spool

BLOBS = [b"", b"first", b"x" * (mmap.ALLOCATIONGRANULARITY + 1), b"", b"unaligned"]
# The two batches have different empty columns, so the spool stores them with different schemas.
PLAIN_RECORDS = [Record(prompt="a"), Record(prompt="b", user="u")]
CHAT_RECORDS = [Record(messages=[Message("user", "c")])]


@pytest.fixture
def spool():
    with Spool() as spool:
        spool.append_batch(to_batch(PLAIN_RECORDS))
        spool.append_batch(to_batch(CHAT_RECORDS))
        yield spool


def test_blob_is_readable_directly_after_append():
    store = BlobStore()
    for blob in BLOBS:
        store.append(blob)
        assert store[-1] == blob


def test_blob_index_past_end_raises():
    with pytest.raises(IndexError):
        BlobStore(BLOBS)[len(BLOBS)]


def test_pickled_blob_store_is_independent_of_original():
    store = BlobStore(BLOBS)
    pickled = pickle.dumps(store)
    store.close()
    assert list(pickle.loads(pickled)) == BLOBS


def test_take_rows_keeps_requested_order_across_batches(spool):
    assert to_records(spool.take_rows(np.array([2, 0, 1, 0]))) == [*CHAT_RECORDS, *PLAIN_RECORDS, PLAIN_RECORDS[0]]


def test_pickled_spool_has_same_batches(spool):
    restored = pickle.loads(pickle.dumps(spool))
    assert [to_records(batch) for batch in restored] == [PLAIN_RECORDS, CHAT_RECORDS]
