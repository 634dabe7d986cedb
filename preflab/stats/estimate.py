"""A statistic with its 95% confidence interval, or the reason that the data cannot give one."""

import math
from collections.abc import Callable
from dataclasses import Field, dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Estimate:
    """In JSON, this is {"value", "low", "high"}, or {"value": null, "reason"} if it is unavailable.

    The interval of an unavailable estimate is (-inf, inf), so a test such as `estimate.low > 0.5` is false for it.
    """

    value: float | None
    low: float = -math.inf
    high: float = math.inf
    reason: str = ""

    @classmethod
    def unavailable(cls, reason: str) -> Self:
        return cls(value=None, reason=reason)

    def map(self, increasing_function: Callable[[float], float]) -> Estimate:
        """Transform the value and both ends of the interval."""
        if self.value is None:
            return self
        return Estimate(
            value=float(increasing_function(self.value)),
            low=float(increasing_function(self.low)),
            high=float(increasing_function(self.high)),
        )

    def __repr__(self) -> str:
        if self.value is None:
            return f"Estimate(value=None, reason={self.reason!r})"
        return f"Estimate(value={self.value!r}, low={self.low!r}, high={self.high!r})"


class _SerializedFields:
    """A descriptor for `__dataclass_fields__`, which `dataclasses.asdict` and msgspec's encoders read on the instance.

    An instance reports only the fields that apply to it. The class reports all four, so both forms decode.
    msgspec.UNSET would also omit fields, but `asdict` would return it, and `json.dumps` rejects it.
    """

    def __init__(self, fields: dict[str, Field[Any]]) -> None:
        self._all = fields
        self._available = {name: fields[name] for name in ("value", "low", "high")}
        self._unavailable = {name: fields[name] for name in ("value", "reason")}

    def __get__(self, estimate: Estimate | None, owner: type) -> dict[str, Field[Any]]:
        if estimate is None:
            return self._all
        return self._unavailable if estimate.value is None else self._available


Estimate.__dataclass_fields__ = _SerializedFields(Estimate.__dataclass_fields__)  # type: ignore[assignment]
