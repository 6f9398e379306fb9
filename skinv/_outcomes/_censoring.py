"""Follow-up that may end before the event: reading it, and weighing what is left."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core._sites import Sites
from .._core._text import format_names, in_words
from .._core._types import Floats, Indices
from ._auc import Order
from ._estimates import _Estimates

_MOST_CAUSES = 10
_FORM = (
    "Pass a frame with the columns time and event, which is 0 for a censored row and "
    "otherwise its cause, 1, 2 and so on, or scikit-survival's structured array."
)


def is_timed(y: Any) -> bool:
    names = {str(name).casefold() for name in getattr(y, "columns", ())}
    has_fields = getattr(getattr(y, "dtype", None), "names", None)
    return bool(has_fields) or ("time" in names and bool(names & {"event", "cause"}))


def as_times(y: Any) -> pd.DataFrame:
    """Return the time and then the event as numbers, with NaN for a gap."""
    if fields := getattr(getattr(y, "dtype", None), "names", None):
        frame = pd.DataFrame({name: y[name] for name in fields})
    elif hasattr(y, "columns"):
        frame = pd.DataFrame({name: np.asarray(y[name]) for name in y.columns})
    else:
        raise ValueError(f"y must hold times to an event, but has no columns. {_FORM}")
    frame = frame.rename(columns=lambda name: str(name).casefold())
    if _starts_with_event(frame, is_array=bool(fields)):
        frame.columns = pd.Index(["event", "time"])
    names = ["time", "cause" if "cause" in frame else "event"]
    if not set(names) <= set(frame) or {"event", "cause"} <= set(frame):
        raise ValueError(f"y has the columns {format_names(frame.columns)}. {_FORM}")
    for name in names:
        numbers = pd.to_numeric(frame[name], errors="coerce")
        if frame[name].dtype.kind in "Mm" or numbers.count() < frame[name].count():
            raise ValueError(
                f"The {name} in y must be a number, such as days or a code, but holds "
                f"{format_names(frame[name].dropna().unique(), 3)}. {_FORM}"
            )
    return frame[names].apply(pd.to_numeric).astype(np.float64)


def _starts_with_event(frame: pd.DataFrame, *, is_array: bool) -> bool:
    """scikit-survival puts the event first and the time second, under any names."""
    if frame.shape[1] != 2:
        return False
    kind = frame.dtypes.iloc[0].kind
    is_named = frame.columns[0] in ("time", "cause") or frame.columns[1] == "event"
    return kind == "b" or (is_array and kind in "iu" and not is_named)


def read_times(y: Any, n_rows: int, *, asks: bool) -> tuple[Floats, Indices]:
    """Where no row is censored, it `asks` whether the first code means that."""
    time, event = (frame := as_times(y)).to_numpy().T
    if len(time) != n_rows:
        raise ValueError(f"y has {len(time):,} rows, but X has {n_rows:,}.")
    if not (is_known := np.isfinite(time + event)).all():
        raise ValueError(
            f"y lacks a finite time or an event in {np.sum(~is_known):,} rows, first "
            f"at position {is_known.argmin()}. A censored row needs the event 0."
        )
    if not np.isin(event, range(_MOST_CAUSES + 1)).all():
        hint = "Are the two swapped?" if len(np.unique(time)) <= _MOST_CAUSES else _FORM
        raise ValueError(
            f"The event in y runs from {event.min():g} to {event.max():g}, but must be "
            f"0 or a cause from 1 to {_MOST_CAUSES}. {hint}"
        )
    if time.min() < 0:
        raise ValueError(
            f"The time in y is negative in {np.sum(time < 0):,} rows, first at "
            f"position {np.argmax(time < 0)}. Count it from the start of each row's "
            "follow-up."
        )
    if asks and 0 < event.min() < event.max() and "cause" not in frame:
        codes = in_words(f"{code:g}" for code in np.unique(event))
        raise ValueError(
            f"The event is coded {codes}, with no 0. "
            "If 1 means censored, as in R, subtract 1 (or of two codes, pass --event "
            "2). If all are causes and no row is censored, name the column cause."
        )
    return time, event.astype(np.intp)


class Censoring:
    """The Kaplan-Meier estimate of censoring up to a horizon, in each environment.

    At tied times, events come first. Where most of the rows that reach the horizon end
    just there, they count as followed up to it.
    """

    def __init__(self, target: NDArray[Any], horizon: float, sites: Sites):
        time, is_censored = target["time"], target["event"] == 0
        at_horizon = is_censored & (time == horizon)
        ends_there = sites.sum(at_horizon) > sites.sum(time > horizon)
        self._is_lost = (
            is_censored & (time < horizon) | at_horizon & ~ends_there[sites.index]
        )
        self._order = Order(time, sites.index)
        self._n_later = self._order.sums(np.ones(len(time)))[2]
        self._n_lost = self._order.sums(self._is_lost)[1]
        self._n_at_risk = (self._n_later + self._n_lost).clip(1)

    @property
    def weights(self) -> Floats:
        """A row whose outcome is known also stands for those that were lost before."""
        logs = np.log(self._n_later.clip(0.5) / self._n_at_risk) / self._n_lost.clip(1)
        return ~self._is_lost * np.exp(-self._order.sums(logs * self._is_lost)[0])

    def adjust(self, weighted: Floats) -> Floats:
        """Add each row's influence on the weights to a weighted sum's terms."""
        later = self._order.sums(weighted)[2] / self._n_later.clip(1)
        before, now, _ = self._order.sums(self._is_lost * later / self._n_at_risk)
        return weighted + self._is_lost * (later - now) - before


def incidence_curve(target: NDArray[Any], cause: int) -> Floats:
    """Return times, and the Aalen-Johansen estimate of that cause's risk by each."""
    weights = Censoring(target, np.inf, Sites.single(len(target))).weights
    times, places = np.unique(np.r_[0, target["time"]], return_inverse=True)
    steps = np.bincount(places[1:], weights * (target["event"] == cause), len(times))
    return np.array([times, steps.cumsum() / len(target)])


@np.errstate(divide="ignore", invalid="ignore")
def concordance(
    target: NDArray[Any], cause: int, scores: Floats, sites: Sites, weights: Any = 1
) -> _Estimates:
    """Return Harrell's C, in which a row with another cause never has the event.

    The times are halved again and again, and each split pairs the earlier half's events
    with the later half's rows. So n rows take n log(n)^2 steps.
    """
    is_case = target["event"] == cause
    times = np.where(is_case | (target["event"] == 0), target["time"], np.inf)
    ranks = 2 * np.unique(times, return_inverse=True)[1] + ~is_case
    wins, pairs = np.zeros((2, len(ranks)))
    for bit in range(int(ranks.max()).bit_length()):
        is_later = ranks >> bit & 1
        sets = pd.factorize(sites.index * len(ranks) * 2 + (ranks >> bit + 1))[0]
        earlier, later = weights * is_case * (1 - is_later), weights * is_later
        wins += Order(scores, sets).wins(earlier, later)
        pairs += earlier * np.bincount(sets, later)[sets]
        pairs += later * np.bincount(sets, earlier)[sets]
    values = (sites.sum(wins) / sites.sum(pairs)).clip(0, 1)
    influence = 2 * (wins - values[sites.index] * pairs) / sites.sum(pairs)[sites.index]
    variances = sites.sum(influence**2) * sites.inflation(influence)
    # Few events may all rank rightly by chance.
    trials = np.fmin(values * (1 - values) / variances, 4 * sites.sum(is_case))
    return _Estimates.of_shares(values, trials, sites.sizes)
