"""Fingerprints of the votes that a model learned from, with which `compare` detects an evaluator that trained it."""

from preflab.files import compute_fingerprint
from preflab.records.record import Judgment, Record, from_json
from preflab.rewards.judge import compute_judge_fingerprint

_VOTE_SAMPLE_SIZE = 128
_VOTE_HASH_LENGTH = 16


class VoteProvenance:
    """The judges behind the training votes, and a sample of the votes themselves.

    The sample holds the lowest hashes (a bottom-k sketch), so data sets that share votes have overlapping samples.
    """

    def __init__(self) -> None:
        self._judge_fingerprints: set[str] = set()
        self._vote_hashes: set[str] = set()

    def add_record(self, record: Record) -> None:
        if not record.is_training:
            return
        for vote in record.votes:
            if vote.kind in ("model", "rule", "simulated"):
                self._judge_fingerprints.update(_get_judge_fingerprints(vote))
            texts = sorted(str(record.responses[index].text) for index in (vote.a, vote.b))
            vote_hash = compute_fingerprint(record.hash_context(), texts, vote.annotator)
            self._vote_hashes.add(vote_hash[:_VOTE_HASH_LENGTH])
        if len(self._vote_hashes) > 2 * _VOTE_SAMPLE_SIZE:
            self._vote_hashes = self._sample_vote_hashes()

    def get_fingerprints(self) -> set[str]:
        return self._judge_fingerprints | self._sample_vote_hashes()

    def _sample_vote_hashes(self) -> set[str]:
        return set(sorted(self._vote_hashes)[:_VOTE_SAMPLE_SIZE])


def _get_judge_fingerprints(vote: Judgment) -> list[str]:
    """The fingerprints that preflab stored with the vote, or else one that is derived from the annotator's name."""
    if stored_fingerprints := from_json(vote.metadata).get("taught_by"):
        return list(stored_fingerprints)
    return [compute_judge_fingerprint(vote.annotator)] if vote.annotator else []
