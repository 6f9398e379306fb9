"""Shapley values of one row, from sampled permutations (Štrumbelj and Kononenko 2014).

A *path* starts at a background row, and changes one column at a time to the explained
row's value. A column's Shapley value is the mean change of the prediction at its step.
`Explanation.reasons` reports them.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from .._core._types import Floats


def shapley_values(
    predict: Callable[[pd.DataFrame], Floats],
    row: pd.DataFrame,
    background: pd.DataFrame,
) -> tuple[float, Floats]:
    """Return the mean prediction of the background, and each column's Shapley value.

    `predict` gives one number for each row. The values add up to the prediction of the
    one `row`, less that mean.
    """
    n_background, n_columns = background.shape
    # A fixed seed, so that the same row always gets the same reasons.
    rng = np.random.default_rng(0)
    # Two paths from each background row, in a random order and in its reverse, whose
    # errors partly cancel (antithetic sampling).
    forward = np.argsort(rng.random((n_background, n_columns)), axis=1)
    step_of_column = np.vstack([forward, n_columns - 1 - forward])  # (paths, columns)
    starts = np.tile(np.arange(n_background), 2)

    # For each path, point on it and column: the row of `pool` that the cell comes from.
    pool = pd.concat([background, row], ignore_index=True)
    explained = n_background
    steps_taken = np.arange(n_columns + 1)
    is_changed = step_of_column[:, None, :] < steps_taken[:, None]
    sources = np.where(is_changed, explained, starts[:, None, None])
    sources = sources.reshape(-1, n_columns)
    # Built column by column, so that each keeps its dtype.
    points = pd.DataFrame(
        {name: pool[name].iloc[sources[:, j]].array for j, name in enumerate(pool)}
    )

    predictions = predict(points).reshape(len(starts), n_columns + 1)
    change_by_step = np.diff(predictions, axis=1)
    change_by_column = np.take_along_axis(change_by_step, step_of_column, axis=1)
    return float(predictions[:, 0].mean()), change_by_column.mean(axis=0)
