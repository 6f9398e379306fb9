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
from .._core._types import Floats, Indices, Mask
from ..exceptions import EnvironmentWarning

# An environment is a stray below the first share of the typical one, provided that all
# such together hold less than the second share of the rows.
_STRAY_SIZE, _STRAY_ROWS = 0.1, 0.2


def encode_environments(
    groups: ArrayLike | None, weights: Floats, penalty: Any
) -> tuple[NDArray[Any], Indices]:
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


def absorb_strays(
    index: Indices, rows: Indices, n_environments: int
) -> tuple[Indices, Mask]:
    """Return the index with very small environments spread over the rest, and those.

    A penalty would chase their noise, or else have to be weak for all.
    """
    sizes = np.bincount(index[rows], minlength=n_environments)
    is_large = sizes >= _STRAY_SIZE * np.median(sizes[index[rows]])
    if sizes[~is_large].sum() >= _STRAY_ROWS * len(rows) or is_large.sum() < 2:
        return index, np.zeros(n_environments, dtype=bool)
    moved, hosts = ~is_large[index], index[rows][is_large[index[rows]]]
    index = index.copy()
    index[moved] = np.random.default_rng(0).choice(hosts, moved.sum())
    return index, ~is_large & (sizes > 0)


def warn_of_tiny(index: Indices, names: NDArray[Any]) -> None:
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
    rows: Indices, environments: Indices, fraction: float, seed: int
) -> tuple[Indices, Indices]:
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
