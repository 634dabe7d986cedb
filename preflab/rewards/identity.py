"""Identifying a user's reward object, for fingerprints and for provenance."""

import re
import secrets
import weakref
from contextlib import suppress
from functools import partial
from numbers import Real
from os import PathLike
from types import MethodType
from typing import Any

import msgspec

from preflab.files import compute_fingerprint
from preflab.registry import convert_dicts_to_pairs

_TOKENS_BY_ID: dict[int, str] = {}


def get_object_token(value: object) -> str:
    """A random string that stays the same for as long as `value` exists, and that no other object has."""
    if isinstance(value, MethodType):  # each attribute access creates a new method object
        return compute_fingerprint(get_object_token(value.__self__), get_object_token(value.__func__))
    if id(value) in _TOKENS_BY_ID:
        return _TOKENS_BY_ID[id(value)]
    token = secrets.token_hex(16)
    with suppress(TypeError):  # an object that does not support weak references gets a new token on each call
        weakref.finalize(value, _TOKENS_BY_ID.pop, id(value))
        _TOKENS_BY_ID[id(value)] = token
    return token


def describe_code(value: Any, depth: int = 4) -> Any:
    """The bytecode, constants and bound scalars of a callable, which are the same in every process.

    This ignores the functions and globals that the callable uses, so it can support a warning, but never reuse.
    Manifests store its hash, so its composition is part of the model format.
    """
    if isinstance(value, str | Real):
        return value
    if not depth:
        return None
    if isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords.items()]
    elif code := getattr(value, "__code__", None):
        closure_values = [cell.cell_contents for cell in value.__closure__ or []]
        parts = [code.co_code.hex(), code.co_names, code.co_consts, value.__defaults__, *closure_values]
    elif callable(value) and not isinstance(value, type):
        parts = [type(value).__call__, *getattr(value, "__dict__", {}).values()]
    else:
        parts = list(value) if isinstance(value, tuple) else []
    return [describe_code(part, depth - 1) for part in parts]


def encode_plain_values(values: Any) -> str | None:
    """A deterministic text form of `values`, or None if they contain an object such as a model."""
    try:
        values = convert_dicts_to_pairs(values)
        return repr(msgspec.to_builtins(values, enc_hook=_encode_path_or_pattern, order="deterministic"))
    except TypeError, RecursionError:
        return None


def _encode_path_or_pattern(value: Any) -> Any:
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, PathLike):
        return str(value)
    raise TypeError(f"{type(value).__name__} is not plain data")
