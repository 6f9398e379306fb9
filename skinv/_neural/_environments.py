"""Which environment each row trains in, and which rows are held out."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core._groups import (
    check_groups,
    is_tiny,
    missing_groups_error,
    sample_within_environments,
)
from .._core._text import format_names
from ..exceptions import EnvironmentWarning

_Indices = NDArray[np.intp]

# An environment is a stray below the first share of the typical one, provided that all
# such together hold less than the second share of the rows.
_STRAY_SIZE, _STRAY_ROWS = 0.1, 0.2


def encode_environments(
    groups: ArrayLike | None, weights: NDArray[np.float64], penalty: Any
) -> tuple[NDArray[Any], _Indices]:
    """Return the environments' names, and each row's index among them."""
    if penalty is None:
        return np.array([None]), np.zeros(len(weights), dtype=np.intp)
    caller = f"penalty={penalty!r}"
    if groups is None:
        raise missing_groups_error(
            caller,
            "For an ordinary network, set penalty=None. To reuse a fitted encoder "
            "in a Pipeline without retraining it, wrap it in skinv.freeze(model).",
        )
    names, index = check_groups(groups, len(weights), caller)
    if np.ptp(index[weights > 0]) == 0:
        raise ValueError(
            f"{caller} compares environments, but only one environment has rows "
            "of non-zero weight. Give weight to at least two environments."
        )
    # Fixed-width text would take four bytes per letter of the longest name.
    return names.astype(object) if names.dtype.kind == "U" else names, index


def absorb_strays(index: _Indices, rows: _Indices, names: NDArray[Any]) -> _Indices:
    """Spread the rows of very small environments over the others, and say so.

    A penalty would chase their noise, or else have to be weak for all.
    """
    sizes = np.bincount(index[rows], minlength=len(names))
    is_stray = sizes < _STRAY_SIZE * np.median(sizes[index[rows]])
    if not 0 < sizes[is_stray].sum() < _STRAY_ROWS * len(rows) or sum(~is_stray) < 2:
        return index
    warnings.warn(
        f"The environments {format_names(names[is_stray & (sizes > 0)])} have "
        f"{sizes[is_stray].max()} rows or fewer, too few for a penalty beside the "
        "others, so their rows are spread over those. To keep them apart, give "
        "penalty_weight a number.",
        EnvironmentWarning,
        stacklevel=6,
    )
    moved, hosts = is_stray[index], index[rows][~is_stray[index[rows]]]
    index = index.copy()
    index[moved] = np.random.default_rng(0).choice(hosts, moved.sum())
    return index


def warn_of_tiny(index: _Indices, names: NDArray[Any]) -> None:
    sizes = np.bincount(index, minlength=len(names))
    if (tiny := is_tiny(sizes)).any():
        warnings.warn(
            f"The environments {format_names(names[tiny])} have {sizes[tiny].max()} "
            f"rows or fewer, yet each counts as much as the largest, with "
            f"{sizes.max()}. Their noise enters the risk and the penalty. Merge them "
            "with others, or drop them.",
            EnvironmentWarning,
            stacklevel=4,
        )


def hold_out_rows(
    rows: _Indices, environments: _Indices, fraction: float, seed: int
) -> tuple[_Indices, _Indices]:
    """Split `rows`, holding out that fraction of each environment but never all."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    held_out = sample_within_environments(shuffled, environments, fraction)
    n_needed = min(2, len(np.unique(environments[rows])))
    if len(np.unique(environments[held_out])) < n_needed:
        raise ValueError(
            f"validation_fraction={fraction} of {len(rows)} rows holds out too few for "
            "early stopping. Raise it, or set early_stopping=False."
        )
    return np.setdiff1d(rows, held_out), held_out
