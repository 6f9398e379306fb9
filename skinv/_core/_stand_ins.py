"""Plain stand-ins for the values that skops refuses, or would bring back changed."""

import io
import pickle
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ._persistence import StableNameMixin


class _Form(NamedTuple):
    """How to take a value apart, and to build it from those parts."""

    parts: Callable[[Any], tuple[Any, ...]]
    build: Callable[..., Any]


def _as_text(value: Any) -> tuple[str]:
    return (str(value),)


# A file names a form by its type's name, and can call nothing but these.
_FORMS: dict[type, _Form] = {
    dict: _Form(lambda mapping: ([*mapping.items()],), dict),
    date: _Form(_as_text, date.fromisoformat),
    datetime: _Form(_as_text, datetime.fromisoformat),
    time: _Form(_as_text, time.fromisoformat),
    timedelta: _Form(lambda t: (t.days, t.seconds, t.microseconds), timedelta),
    Decimal: _Form(_as_text, Decimal),
    pd.Timestamp: _Form(_as_text, pd.Timestamp),
    pd.Timedelta: _Form(_as_text, pd.Timedelta),
    pd.Period: _Form(
        lambda period: (period.ordinal, period.freqstr),
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    pd.Interval: _Form(lambda span: (span.left, span.right, span.closed), pd.Interval),
}
_BUILDERS = {kind.__name__: form.build for kind, form in _FORMS.items()}


class _StoredValue(StableNameMixin):
    """skops stores it as a call of its class, and that call returns the real value."""

    call: tuple[Any, ...]

    def __new__(cls, kind: str, *parts: Any) -> Any:
        return _BUILDERS[kind](*parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return _StoredValue, self.call


def with_stand_ins(model: Any) -> Any:
    """Return a copy that is fit only to be stored."""
    # Pickle is the one walk through any object that lets each value be swapped.
    buffer = io.BytesIO()
    _TakingApart(buffer).dump(model)
    buffer.seek(0)
    return _StandingIn(buffer).load()


class _TakingApart(pickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        kind = type(value)
        if kind not in _FORMS or (kind is dict and _has_text_keys(value)):
            return None
        return kind.__name__, *_FORMS[kind].parts(value)


class _StandingIn(pickle.Unpickler):
    def persistent_load(self, call: tuple[Any, ...]) -> _StoredValue:
        stand_in = object.__new__(_StoredValue)
        stand_in.call = call
        return stand_in


def _has_text_keys(mapping: dict[Any, Any]) -> bool:
    """skops writes each key as text, from which False comes back as True."""
    return all(type(key) in (str, np.str_) for key in mapping)
