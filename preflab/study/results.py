"""The results of a study."""

from dataclasses import dataclass
from typing import Any

import msgspec

from preflab.results import Result

STUDY_FORMAT_VERSION = 1


@dataclass(frozen=True)
class StageResult:
    do: str  # the name of the stage's command
    output: str
    reused: bool
    seconds: float  # of the run that produced the output
    result: dict[str, Any]  # the command's --json output; empty for a stage that a dry run would run


@dataclass(frozen=True)
class StudyResult(Result):
    name: str
    about: str
    report: str | None  # None after a dry run
    stages: dict[str, StageResult]
    arms: dict[str, Any]  # those of the last comparison, if there is one
    preflab_format: int = STUDY_FORMAT_VERSION

    main_table = "stages"


class StageManifest(msgspec.Struct):
    """The file that a finished stage leaves beside its directory."""

    preflab_format: int
    key: str  # the fingerprint of its inputs and settings
    seconds: float
    result: dict[str, Any]
    digest: str | None  # the hash of its artifact
