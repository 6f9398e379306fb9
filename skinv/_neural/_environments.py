"""Assign a network's rows to environments, and hold some out for early stopping.

Throughout, `environments` has the index of every row's environment, and `rows` are the
positions of the rows that train.
"""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core._groups import check_groups, missing_groups_error
from .._core._sampling import sample_within_environments
from .._core._small_environments import is_small, typical_size
from .._core._text import format_names
from .._core._types import Floats, Indices, Mask
from ..exceptions import EnvironmentWarning
from ..penalties import Penalty

# Both limits are round numbers. An environment is merged if it has less than this share
# of the typical size. Its risk then has over three times the typical standard error.
_MERGED_SIZE_RATIO = 0.1
# Nothing is merged if the small environments together hold this share of all rows.
_MAX_MERGED_SHARE = 0.2


def encode_environments(
    groups: ArrayLike | None, weights: Floats, penalty: str | Penalty | None
) -> tuple[NDArray[Any], Indices]:
    """Return the environments' sorted names, and each row's index among them.

    Without a penalty, all rows form one environment, whose name is None.
    """
    if penalty is None:
        return np.array([None]), np.zeros(len(weights), dtype=np.intp)
    caller = f"penalty={penalty!r}"
    if groups is None:
        raise missing_groups_error(
            caller,
            "For an ordinary network, set penalty=None. To reuse a fitted encoder "
            "in a Pipeline without retraining it, wrap it in skinv.freeze(model).",
        )
    names, environments = check_groups(groups, len(weights), caller)
    if np.ptp(environments[weights > 0]) == 0:
        raise ValueError(
            f"{caller} compares environments, but only one environment has rows "
            "of non-zero weight. Give weight to at least two environments."
        )
    if names.dtype.kind == "U":
        # Fixed-width text would store four bytes per letter of the longest name.
        names = names.astype(object)
    return names, environments


def spread_small_environments(
    environments: Indices, rows: Indices, n_environments: int
) -> tuple[Indices, Mask]:
    """Move each row of a very small environment to a random large one.

    The noisier the smallest environment is, the weaker the penalty has to be. So only
    an environment's size relative to the others matters here. A report gives full
    weight to an environment of 40 rows, but beside environments of 2,000 rows it would
    force a weak penalty.

    Returns the new `environments`, and a mask of the environments that were dissolved.
    """
    of_training_rows = environments[rows]
    sizes = np.bincount(of_training_rows, minlength=n_environments)
    is_large = sizes >= _MERGED_SIZE_RATIO * typical_size(sizes)
    n_small_rows = sizes[~is_large].sum()
    if n_small_rows >= _MAX_MERGED_SHARE * len(rows) or is_large.sum() < 2:
        return environments, np.zeros(n_environments, dtype=bool)

    # Each large environment receives rows in proportion to its size.
    destinations = of_training_rows[is_large[of_training_rows]]
    is_moved = ~is_large[environments]
    merged = environments.copy()
    merged[is_moved] = np.random.default_rng(0).choice(destinations, is_moved.sum())
    return merged, ~is_large & (sizes > 0)


def warn_of_tiny_environments(sizes: Indices, names: NDArray[Any]) -> None:
    """Warn of environments that have very few rows.

    A report gives such an environment less weight, but training gives it full weight.
    """
    small = is_small(sizes)
    if small.any():
        warnings.warn(
            f"The environments {format_names(names[small])} have {sizes[small].max()} "
            f"rows or fewer, yet each counts as much as the largest, with "
            f"{sizes.max()}. Their noise enters the risk and the penalty. Merge them "
            "with others, or drop them.",
            EnvironmentWarning,
            stacklevel=4,
        )


def hold_out_rows(
    rows: Indices, environments: Indices, fraction: float, seed: int
) -> tuple[Indices, Indices]:
    """Split the `rows` into training rows and held-out rows.

    The `fraction` is held out of each environment, but never all of its rows.
    """
    shuffled = np.random.default_rng(seed).permutation(rows)
    held_out = sample_within_environments(shuffled, environments, fraction)
    # The held-out loss includes the penalty, which needs two environments to compare.
    n_needed = min(2, len(np.unique(environments[rows])))
    if len(np.unique(environments[held_out])) < n_needed:
        raise ValueError(
            f"validation_fraction={fraction} of {len(rows)} rows holds out too few for "
            "early stopping. Raise it, or set early_stopping=False."
        )
    return np.setdiff1d(rows, held_out), held_out
