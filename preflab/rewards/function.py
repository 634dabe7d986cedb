"""A Python function `function(response_text, record)` as a reward."""

import copy
import math
import runpy
from collections.abc import Sequence
from functools import partial
from numbers import Real
from types import FunctionType, MethodType, ModuleType
from typing import Any, cast

from preflab.errors import PreflabError
from preflab.files import compute_fingerprint
from preflab.models.generation.completion_cache import CompletionCache
from preflab.records.record import Record
from preflab.rewards.base import Reward, RewardFunction, RewardScorer
from preflab.rewards.built_in import LoadingReward
from preflab.rewards.identity import describe_code, get_object_token


class CallableReward(Reward):
    """A function, a method, a partial or a callable object. It is reusable only if it has a `version` attribute."""

    name = "callable"

    def __init__(self, function: RewardFunction, display_name: str | None = None) -> None:
        self.function = function
        self.display_name = display_name or getattr(function, "__qualname__", type(function).__name__)

    def __str__(self) -> str:
        return self.display_name

    @property
    def is_reusable(self) -> bool:
        has_version = getattr(self.function, "version", None) is not None
        return has_version and super().is_reusable

    def get_fingerprint_values(self) -> Any:
        return [getattr(self.function, "version", None), _describe_callable(self.function)]

    def compute_fingerprint(self) -> str:
        # Each command wraps the function in a new CallableReward, so the token must be the function's.
        return super().compute_fingerprint() if self.is_reusable else get_object_token(self.function)

    def compute_provenance(self) -> set[str]:
        return {compute_fingerprint(describe_code(self.function))}

    def score_records(self, records: Sequence[Record]) -> list[float | None]:
        # Each call gets a copy, so that the function cannot modify what later calls see or what a command writes.
        return [
            self._score_response(response.text or "", copy.deepcopy(record))
            for record in records
            for response in record.responses
        ]

    def _score_response(self, text: str, record: Record) -> float | None:
        try:
            score = self.function(text, record)
        except Exception as error:
            raise PreflabError(f"The reward {self}(response, record) raised {error!r}.") from error
        if getattr(score, "ndim", None) == 0:  # a torch or numpy scalar
            score = cast(Any, score).item()
        if score is not None and not (isinstance(score, Real) and math.isfinite(score)):
            raise PreflabError(f"The reward {self} returned {score!r}. It must return a finite number, or None.")
        return score


class FileFunctionReward(LoadingReward):
    """FILE.py:FUNCTION. The fingerprint covers the file's content, but not the modules that it imports."""

    name = "function"
    syntax = r"(?P<location>.+\.py):(?P<argument>\w+)"

    def get_file(self) -> str:
        return self.location

    def create_scorer(self, cache: CompletionCache | None = None) -> RewardScorer:
        function = runpy.run_path(self.location).get(self.argument)
        if not callable(function):
            raise PreflabError(f"{self.location} has no function called '{self.argument}'.")
        return CallableReward(function, display_name=str(self)).create_scorer()


def _describe_callable(function: Any) -> list[Any]:
    """The name and bound parameters of a callable, which distinguish callables that have the same version."""
    match function:
        case partial():
            return [_describe_callable(function.func), function.args, function.keywords]
        case MethodType():
            return [_describe_callable(function.__func__), _describe_callable(function.__self__)]
        case FunctionType():
            code = function.__code__
            line_number = code.co_firstlineno if code.co_name == "<lambda>" else None
            bound_values = [
                *(function.__defaults__ or ()),
                *(function.__kwdefaults__ or {}).values(),
                *(cell.cell_contents for cell in function.__closure__ or ()),
            ]
            # Code is covered by the version. Any other object that is not plain data prevents reuse.
            data = [value for value in bound_values if not isinstance(value, FunctionType | ModuleType | type)]
            return [function.__module__, code.co_qualname, line_number, data]
        case _:
            return [type(function).__module__, type(function).__qualname__, object.__getstate__(function)]
