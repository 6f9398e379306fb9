"""Let a ``.skops`` file hold the values that skops refuses or would change.

Those are dates, decimals, intervals, and dictionaries whose keys are not text. A model
holds them as its classes or its environments' names. Before `save_model` writes a file,
each is swapped for a stand-in, a `_StoredValue` that holds only plain parts. Loading
the stand-in builds the original value again.
"""

import io
import pickle
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ._persistence import StableNameMixin


class _Codec(NamedTuple):
    """How to take a value apart into plain parts, and to build it from those."""

    parts: Callable[[Any], tuple[Any, ...]]
    build: Callable[..., Any]


def _as_text(value: object) -> tuple[str]:
    return (str(value),)


def _dict_parts(mapping: dict[Any, Any]) -> tuple[list[tuple[Any, Any]]]:
    return (list(mapping.items()),)


def _build_period(ordinal: int, freq: str) -> pd.Period:
    return pd.Period(ordinal=ordinal, freq=freq)


_CODECS: dict[type, _Codec] = {
    dict: _Codec(_dict_parts, dict),
    date: _Codec(_as_text, date.fromisoformat),
    datetime: _Codec(_as_text, datetime.fromisoformat),
    time: _Codec(_as_text, time.fromisoformat),
    timedelta: _Codec(attrgetter("days", "seconds", "microseconds"), timedelta),
    Decimal: _Codec(_as_text, Decimal),
    pd.Timestamp: _Codec(_as_text, pd.Timestamp),
    pd.Timedelta: _Codec(_as_text, pd.Timedelta),
    pd.Period: _Codec(attrgetter("ordinal", "freqstr"), _build_period),
    pd.Interval: _Codec(attrgetter("left", "right", "closed"), pd.Interval),
}
# A file chooses among these by the name of a type, so it can call nothing else.
_BUILDERS = {kind.__name__: codec.build for kind, codec in _CODECS.items()}


class _StoredValue(StableNameMixin):
    """skops stores it as a call of its class, and that call returns the real value."""

    # The arguments of that call: the name of the value's type, and then its parts.
    call: tuple[Any, ...]

    def __new__(cls, kind: str, *parts: Any) -> Any:
        return _BUILDERS[kind](*parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return _StoredValue, self.call


def with_stand_ins(model: object) -> object:
    """Return a copy of the model with stand-ins, which is fit only to be stored."""
    # Pickle's persistent ids are the one way to swap values anywhere within any object.
    buffer = io.BytesIO()
    _PartsPickler(buffer).dump(model)
    buffer.seek(0)
    return _StandInUnpickler(buffer).load()


class _PartsPickler(pickle.Pickler):
    """Writes each value that needs a stand-in as its type's name and its parts."""

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        kind = type(value)
        if kind not in _CODECS or (kind is dict and _has_text_keys(value)):
            return None  # pickle it as usual
        return kind.__name__, *_CODECS[kind].parts(value)


class _StandInUnpickler(pickle.Unpickler):
    """Reads those back as stand-ins."""

    def persistent_load(self, call: tuple[Any, ...]) -> _StoredValue:
        stand_in = object.__new__(_StoredValue)  # its own __new__ builds the real value
        stand_in.call = call
        return stand_in


def _has_text_keys(mapping: dict[Any, Any]) -> bool:
    """skops writes each key as text, from which False comes back as True."""
    return all(type(key) in (str, np.str_) for key in mapping)
