"""Notice columns that would mislead a model."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata

_MIN_ROWS = 30
_NAMED_AS_ID = re.compile(r"(^|[\W_])(?i:id)$|[a-z](Id|ID)$")


def suspicion(
    name: str,
    values: NDArray[Any],
    y: NDArray[Any] | None,
    environments: NDArray[np.intp] | None,
    *,
    share: float,
    is_date: bool,
) -> str | None:
    """Say what is wrong with a column, from that share of its rows."""
    codes, uniques = pd.factorize(values)
    if len(values) < _MIN_ROWS or len(uniques) < 2:
        return None
    if y is not None and (_match(codes, pd.factorize(y)[0]) or _rank_alike(values, y)):
        return "copies the target, so every score will flatter the model"
    if environments is not None and _match(codes, environments):
        return "only names the environment, so a new one will have a value never seen"
    if (
        len(uniques) == len(values)
        and not is_date
        and _is_like_an_id(name, values, share)
    ):
        return "looks like an id, which says nothing of a new row"
    return None


def _match(a: NDArray[np.intp], b: NDArray[np.intp]) -> bool:
    """Tell whether each of two labellings gives the other."""
    a, b = a[a >= 0], b[a >= 0]
    n = len(pd.unique(a))
    return n <= len(a) / 3 and n == len(pd.unique(b)) == len(
        pd.unique(a * (b.max() + 1) + b)
    )


def _rank_alike(values: NDArray[Any], y: NDArray[Any]) -> bool:
    if values.dtype.kind not in "iuf" or y.dtype.kind not in "iuf":
        return False
    known = np.isfinite(values) & np.isfinite(y)
    if known.sum() < _MIN_ROWS or not (np.ptp(values[known]) and np.ptp(y[known])):
        return False
    return abs(np.corrcoef(rankdata(values[known]), rankdata(y[known]))[0, 1]) > 0.9999


def _is_like_an_id(name: str, values: NDArray[Any], share: float) -> bool:
    if _NAMED_AS_ID.search(name):
        return True
    if values.dtype.kind not in "iuf":
        return all(isinstance(value, str) and " " not in value for value in values)
    # Measurements would have collided in so narrow a range.
    is_dense = np.ptp(values.astype(np.float64)) * share < 3 * len(values)
    return bool(is_dense and np.all(values % 1 == 0))
