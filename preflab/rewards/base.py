"""The base class of rewards. Online trainers, evaluators, best-of-N and simulated annotators all take a `Reward`."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from numbers import Real
from typing import Any

lazy import numpy as np

from preflab.errors import PreflabError
from preflab.files import StrPath, compute_fingerprint
from preflab.models.loading.references import LoadedModel, ModelReference
from preflab.records.record import Record
from preflab.registry import Extension
from preflab.rewards.identity import encode_plain_values, get_object_token
lazy from preflab.models.generation.completion_cache import CompletionCache
lazy from preflab.models.loading.source import ModelSource

type RewardFunction = Callable[[str, Record], float | None]
type RewardLike = StrPath | Reward | LoadedModel | RewardFunction
type RewardScorer = Callable[[Sequence[Record]], np.ndarray]  # returns [responses], with NaN for no score


class Reward(Extension, ABC):
    """Assigns a score to each response. A subclass needs only `score_records`.

    Set `version` on the subclass to allow a rerun to reuse earlier output, and change it whenever the code changes.
    """

    @abstractmethod
    def score_records(self, records: Sequence[Record]) -> Iterable[float | None]:
        """One score for each response of each record, in order, as a flat sequence. None or NaN means no score."""

    def can_score(self, record: Record) -> bool:
        """Whether responses to this prompt can be scored. Trainers skip the other prompts."""
        return True

    def load(self) -> None:
        """Load any models or files. It is called before scoring starts, and not in a dry run."""

    def get_fingerprint_values(self) -> Any:
        """The parameters that determine the scores, as JSON-like values. The default is all instance attributes."""
        return self.__getstate__()

    def __str__(self) -> str:
        return self.name

    def create_scorer(self, cache: CompletionCache | None = None) -> RewardScorer:
        """Load the reward, and return `score_records` with its output validated. A judge saves its calls in `cache`."""
        self.load()
        return self._compute_scores

    @property
    def is_reusable(self) -> bool:
        return self.is_versioned() and encode_plain_values(self.get_fingerprint_values()) is not None

    def compute_fingerprint(self) -> str:
        """Equal fingerprints imply equal scores. If not `is_reusable`, it identifies this object in this process."""
        if not self.is_reusable:
            return get_object_token(self)
        return compute_fingerprint(self.get_class_identity(), encode_plain_values(self.get_fingerprint_values()))

    def compute_provenance(self) -> set[str]:
        """The fingerprints of this reward and of the rewards and judges that its model was trained on.

        Votes and model manifests store them as `taught_by`, so that `compare` can detect an evaluator
        that is not independent of a policy.
        """
        source = self.find_model_source()
        inherited = source.manifest.taught_by if source else []
        if self.is_built_in():
            return {self.compute_fingerprint(), *inherited}
        # Unlike a fingerprint, this must match in a later process even if the class has no version.
        parameters = encode_plain_values(self.get_fingerprint_values())
        return {compute_fingerprint(type(self).__name__, parameters), *inherited}

    def get_file(self) -> str | None:
        """The path of the file that the reward's specification names."""
        return None

    def get_local_model(self) -> ModelReference | None:
        """The model that the reward runs in this process. A served judge has none."""
        return None

    def get_location(self) -> str | None:
        """The file path, model directory or Hub name that `format_with_location` replaces."""
        model = self.get_local_model()
        return model if isinstance(model, str) else self.get_file()

    def format_with_location(self, location: StrPath) -> str:
        """The reward's specification, with `location` in place of `get_location()`."""
        return str(self)

    def format_resolved(self) -> str:
        """The reward's specification with an absolute model path, for a manifest."""
        source = self.find_model_source() if self.get_location() else None
        return self.format_with_location(source.name) if source else str(self)

    def find_model_source(self) -> ModelSource | None:
        model = self.get_local_model()
        return None if model is None else ModelSource.resolve(model)

    def _compute_scores(self, records: Sequence[Record]) -> np.ndarray:
        """[responses]. A record that `can_score` rejects never reaches `score_records`, and gets NaN."""
        is_scorable = [bool(self.can_score(record)) for record in records]
        response_mask = np.repeat(np.array(is_scorable, bool), [len(record.responses) for record in records])
        scores = np.full(len(response_mask), math.nan)
        if any(is_scorable):
            scores[response_mask] = self._compute_validated_scores(list(compress(records, is_scorable)))
        return scores

    def _compute_validated_scores(self, records: Sequence[Record]) -> np.ndarray:
        scores = self._call_score_records(records)
        response_count = sum(len(record.responses) for record in records)
        for score in scores:
            if score is not None and (not isinstance(score, Real | np.bool_) or math.isinf(score)):
                raise PreflabError(f"The reward {self} returned {score!r}. Each score must be a finite number or None.")
        if len(scores) != response_count:
            raise PreflabError(
                f"The reward {self} returned {len(scores)} scores for {response_count} responses. "
                "score_records must return one score for each response of each record."
            )
        return np.array([math.nan if score is None else score for score in scores], dtype=float)

    def _call_score_records(self, records: Sequence[Record]) -> list[Any]:
        try:
            # User code gets copies, so that it cannot modify the records that a command writes.
            scores: Any = self.score_records(records if self.is_built_in() else copy.deepcopy(records))
            if hasattr(scores, "tolist"):  # a numpy array, a torch tensor or a pandas Series
                scores = scores.tolist()
            if not isinstance(scores, Iterable) or isinstance(scores, str | bytes | Mapping | set):
                raise PreflabError(
                    f"The reward {self} returned a value of type {type(scores).__name__}. "
                    "score_records must return a sequence with one score for each response of each record."
                )
            return list(scores)
        except Exception as error:
            if self.is_built_in() or isinstance(error, PreflabError):
                raise
            raise PreflabError(f"{type(self).__name__}.score_records raised {error!r}.") from error
