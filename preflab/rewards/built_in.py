"""The base classes of the rewards that a specification string such as "judge:MODEL" selects."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

lazy import numpy as np

from preflab.errors import PreflabError
from preflab.files import StrPath, compute_fingerprint, hash_files
from preflab.records.record import Record
from preflab.rewards.base import Reward, RewardScorer
from preflab.rewards.settings import RewardOptions
lazy from preflab.models.generation.completion_cache import CompletionCache


@dataclass(frozen=True)
class BuiltInReward(Reward, ABC):
    """A reward whose specification matches `syntax`."""

    # A regular expression with the optional groups `location` (a model or a file) and `argument`.
    syntax: ClassVar[str]

    specification: str
    location: str
    argument: str
    options: RewardOptions

    @classmethod
    def parse_specification(cls, specification: str, options: RewardOptions) -> Self | None:
        match = re.fullmatch(cls.syntax, specification)
        if match is None:
            return None
        groups = match.groupdict(default="")
        return cls(specification, groups.get("location", ""), groups.get("argument", ""), options)

    def __str__(self) -> str:
        return self.specification

    @property
    def is_reusable(self) -> bool:
        return True

    def compute_fingerprint(self) -> str:
        """Manifests and votes store this value, so its composition is part of their format."""
        return compute_fingerprint(self.name, self.compute_content_identity(), self.argument)

    def compute_content_identity(self) -> str:
        """Identifies the model or file by its content, so that moving it does not change the fingerprint."""
        if path := self.get_file():
            if not Path(path).is_file():
                raise PreflabError(f"There is no file at {path}.")
            return hash_files([Path(path)])
        source = self.find_model_source()
        return source.identity if source else self.location

    def format_with_location(self, location: StrPath) -> str:
        match = re.fullmatch(self.syntax, self.specification)
        if match is None or not self.location:
            return self.specification
        start, end = match.span("location")
        return f"{self.specification[:start]}{location}{self.specification[end:]}"


class LoadingReward(BuiltInReward, ABC):
    """A reward that loads a model or a file. The scorer owns what is loaded, so deleting the scorer frees it."""

    @abstractmethod
    def create_scorer(self, cache: CompletionCache | None = None) -> RewardScorer: ...

    def score_records(self, records: Sequence[Record]) -> np.ndarray:
        return self.create_scorer()(records)
