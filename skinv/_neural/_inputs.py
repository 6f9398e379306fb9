"""Check and change a network's input columns before it trains.

Every network warns of badly scaled columns. An MLP can also skip columns of noise
(its parameter ``screening``) and hide the shortcuts from its first layer (``erasing``).
Those two amend the `FitState`, which holds the network and the data of the coming fit.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._core._text import format_names
from .._core._types import Indices, MatrixLike
from .._erasure import learn_erasure
from ..exceptions import FeatureScaleWarning, ShortcutWarning
from ..shift._price import Price
from ..shift._survey import surveyed_rows
from ._fit_state import FitState

# Enough rows to estimate a column's order of magnitude.
_SCALE_ROWS = 500
# The initial weights and the learning rate suit a root mean square near 1. These round
# bounds are wide, so that only plainly unscaled columns get a warning.
_MIN_SCALE = 1e-3
_MAX_SCALE = 30
# An input with at least this many columns, of which under this share are tiny, is taken
# to be an embedding. Its tiny columns are then just inactive (dead) units.
_MIN_EMBEDDING_COLUMNS = 100
_MAX_DEAD_SHARE = 0.02


def warn_about_feature_scales(
    X: MatrixLike, names: NDArray[Any] | None, *, stacklevel: int
) -> None:
    """Warn about columns far from unit size, which gradient descent handles badly.

    `stacklevel` counts the frames from this function to the user's call of ``fit``.
    """
    step = max(1, X.shape[0] // _SCALE_ROWS)
    sample = sparse.csc_array(X[::step], dtype=np.float64)
    sample.eliminate_zeros()
    scales = np.sqrt(sample.power(2).mean(axis=0)).ravel()
    is_bad = scales > _MAX_SCALE

    # A column that is mostly zero (a rare category, a corner pixel) is rightly small.
    is_mostly_nonzero = np.diff(sample.indptr) > sample.shape[0] / 2
    is_tiny = is_mostly_nonzero & (scales < _MIN_SCALE)
    # Scaling an embedding's dead units would only make noise of them.
    is_wide = len(scales) >= _MIN_EMBEDDING_COLUMNS
    is_embedding = is_wide and is_tiny.mean() < _MAX_DEAD_SHARE
    if not is_embedding:
        is_bad |= is_tiny

    if is_bad.any():
        shown = np.flatnonzero(is_bad) if names is None else names[is_bad]
        warnings.warn(
            f"The features are badly scaled: columns {format_names(shown, 5)} have "
            f"typical sizes from {scales[is_bad].min():.2g} to "
            f"{scales[is_bad].max():.2g}, and the network trains well near 1. Put a "
            "StandardScaler in front: make_pipeline(StandardScaler(), model).",
            FeatureScaleWarning,
            stacklevel=stacklevel,
        )


def ignore_noise_columns(state: FitState) -> Indices:
    """Have the network skip columns unrelated to the target, and return them.

    A network would use many such columns to memorise its rows, and so evade a penalty.
    """
    columns = state.sample().noise_columns()
    if len(columns) > 0:
        # A column may matter only together with another column. So keep every column
        # that a brief pilot fit has made use of.
        columns = state.pilot().unused_columns(columns)
    if len(columns) > 0:
        state.network.ignore_inputs(columns)
        n_inputs = state.penalty_setup.n_inputs - len(columns)
        state.penalty_setup = replace(state.penalty_setup, n_inputs=n_inputs)
    return columns


def erase_shortcuts(
    state: FitState, ignored_columns: Indices, names: Sequence[str]
) -> tuple[list[str], Price | None]:
    """Hide from the network what `ShortcutEraser` would remove, and warn of that.

    `names` has a name for every column. Returns the method by which each shortcut was
    erased, and the price: the held-out scores with and without the shortcuts.
    """
    labels = state.labels.take(state.rows)
    if labels.target.ndim > 1 or len(labels.sites) < 2:
        warnings.warn(
            "erasing=True needs a single target and environments to compare, so it "
            "leaves X as it is. Fit one target at a time, under a penalty.",
            ShortcutWarning,
            stacklevel=6,
        )
        return [], None

    # The search looks only at a sample, so only that is copied out of X.
    rng = np.random.RandomState(state.plan.seed)
    n_columns = state.X.shape[1]
    chosen = surveyed_rows(n_columns, labels.sites, rng)
    X = state.X[state.rows[chosen]]
    labels = labels.take(chosen)

    result = learn_erasure(X, labels, rng, ignored_columns)
    price = result.price(names)  # None if nothing is erased
    for message in result.warnings("erasing=True", price):
        warnings.warn(message, ShortcutWarning, stacklevel=6)
    if result.erasure.steps:
        # The erasing map is folded into the first layer, so X itself is not changed.
        state.network.erase_inputs(result.erasure.factors(n_columns))
        state.note_changed_inputs(result.erasure.apply(X), labels)
    return result.erasure.methods, price
