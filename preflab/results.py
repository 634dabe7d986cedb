"""The base class of the results that commands return."""

import reprlib
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, ClassVar

lazy import pandas as pd

from preflab.errors import PreflabError, format_suggestion
from preflab.files import convert_to_json

_MAX_REPR_FIELDS = 8
_REPR = reprlib.Repr(maxstring=60)


class KeyAccess:
    """Lets a dataclass be indexed like its JSON form, as in `estimate["value"]`."""

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


class Result:
    """A dataclass whose fields are the keys that `--json` prints.

    Attributes that start with an underscore are not fields, so they stay out of the JSON.
    """

    main_table: ClassVar[str | None] = None  # the table that `to_pandas` returns; None is one row of all figures
    _html_renderer: Callable[[Any], str] | None = None

    def __init_subclass__(cls) -> None:
        # @dataclass generates no __repr__ for a class that has its own.
        cls.__repr__ = vars(cls).get("__repr__", Result.__repr__)  # type: ignore[method-assign]

    def __repr__(self) -> str:
        values = self._get_field_values()
        scalars = {name: value for name, value in values.items() if isinstance(value, str | int | float)}
        displayed = [f"{name}={_format_scalar(value)}" for name, value in scalars.items()][:_MAX_REPR_FIELDS]
        if len(displayed) < len(values):
            displayed.append("...")
        return f"{type(self).__name__}({', '.join(displayed)})"

    def _repr_html_(self) -> str | None:
        """The report, which Jupyter displays."""
        return self._html_renderer(self) if self._html_renderer else None

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return dict(convert_to_json(self))

    def to_pandas(self) -> pd.DataFrame:
        """The result's main table, or one row of its figures if it has none."""
        if self.main_table:
            return self.table(self.main_table)
        return _flatten_rows([{name: value for name, value in self.to_dict().items() if name not in self.table_names}])

    @property
    def table_names(self) -> list[str]:
        """The names that `table` accepts: the fields that hold a list or a mapping."""
        return [name for name, value in self._get_field_values().items() if isinstance(value, list | dict)]

    def table(self, name: str) -> pd.DataFrame:
        """One of `table_names` as a DataFrame. An estimate x has the columns x, x_low and x_high."""
        if name not in self.table_names:
            raise PreflabError(f"Unknown table '{name}'. {format_suggestion(name, self.table_names)}")
        entries = convert_to_json(getattr(self, name))
        if isinstance(entries, list):
            return _flatten_rows([_to_row(entry) for entry in entries])
        frame = _flatten_rows([_to_row(entry) for entry in entries.values()])
        return frame.set_axis(pd.Index(list(entries), name="name"))

    def _get_field_values(self) -> dict[str, Any]:
        assert is_dataclass(self)
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _format_scalar(value: str | float) -> str:
    return f"{value:.4g}" if isinstance(value, float) else _REPR.repr(value)


def _to_row(entry: Any) -> dict[str, Any]:
    return entry if isinstance(entry, dict) else {"value": entry}


def _flatten_rows(rows: list[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.json_normalize(rows, sep="_")
    return frame.rename(columns=lambda column: column.removesuffix("_value"))
