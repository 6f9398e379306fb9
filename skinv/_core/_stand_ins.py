"""Let a ``.skops`` file hold the values that skops refuses or would change.

skinv saves models with the library skops because opening a pickle can run any code,
whereas a ``.skops`` file may name only types that are on a list of trusted ones. But
skops can't faithfully store dates, decimals, intervals, or dictionaries whose keys are
not text. A model may hold those as its classes or its environments' names.

So before `save_model` writes a file, each such value is swapped for a *stand-in*: a
`_StoredValue` that holds the name of the value's type, and plain texts or numbers that
describe the value. Loading the stand-in builds the original value again. Pickle is used
here only to copy the model in memory, and never reads a user's file.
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
    """How to store the values of one type."""

    # Takes a value apart into a tuple of things that skops can store, its *parts*.
    parts: Callable[[Any], tuple[Any, ...]]
    # Builds the value again, as ``build(*parts)``.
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
# A file may come from anyone, so it must not be able to name a function to call. It
# gives only a key of this table, and so can run nothing but these harmless
# constructors.
_BUILDERS = {kind.__name__: codec.build for kind, codec in _CODECS.items()}


class _StoredValue(StableNameMixin):
    """A stand-in, which turns into the real value when a file is loaded.

    Because of `__reduce__`, skops stores it as the call ``_StoredValue(*self.call)``.
    On loading, that call runs `__new__`, which returns the real value instead of a
    stand-in. The mixin registers the class under the name by which files know it.
    """

    # The arguments of that call: the name of the value's type, and then its parts.
    call: tuple[Any, ...]

    def __new__(cls, kind: str, *parts: Any) -> Any:
        return _BUILDERS[kind](*parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return _StoredValue, self.call


def with_stand_ins(model: object) -> object:
    """Return a copy of the model with stand-ins. It can be saved, but can't predict."""
    # The values may lie anywhere within the model. Pickle visits every one of them, and
    # its hooks `persistent_id` and `persistent_load` can replace any. So pickle the
    # model into memory, and read it straight back.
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
    """Makes a stand-in from each name and parts that `_PartsPickler` wrote."""

    def persistent_load(self, call: tuple[Any, ...]) -> _StoredValue:
        # Bypass `_StoredValue.__new__`, which would build the real value.
        stand_in = object.__new__(_StoredValue)
        stand_in.call = call
        return stand_in


def _has_text_keys(mapping: dict[Any, Any]) -> bool:
    """Return whether all keys are text, so that skops can store the dict as it is.

    skops writes each key as text, and on loading calls the key's type on that text. The
    key False would come back as ``bool("false")``, which is True.
    """
    return all(type(key) in (str, np.str_) for key in mapping)
