"""Shapley values of one row, from sampled permutations (Štrumbelj and Kononenko 2014).

The row to explain is compared with *background rows*, which are typical rows of the
table. A *path* starts at a background row. At each step, one more column takes its
value from the row to explain, until the path arrives at that row. A column's Shapley
value is the change in the prediction at that column's step, averaged over all paths.
`Explanation.reasons` reports these values.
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

    `predict` returns one number for each row of a frame. `row` is a frame that holds
    just the row to explain, and `background` has the same columns. The Shapley values
    add up to the prediction of `row`, less the mean prediction of the background.
    """
    n_background, n_columns = background.shape
    # A fixed seed, so that the same row always gets the same reasons.
    rng = np.random.default_rng(0)
    # Two paths start at each background row. One changes the columns in a random order,
    # and the other in the reverse order, so that their sampling errors partly cancel
    # (antithetic sampling). Entry [p, j] is the step at which path p changes column j.
    random_steps = np.argsort(rng.random((n_background, n_columns)), axis=1)
    reversed_steps = n_columns - 1 - random_steps
    step_of_column = np.vstack([random_steps, reversed_steps])
    starts = np.tile(np.arange(n_background), 2)  # each path's background row

    # A path has a point before its first step, and one after each step. Every cell of
    # a point is copied from a row of `pool`, whose last row is the one to explain.
    pool = pd.concat([background, row], ignore_index=True)
    position_of_row = n_background
    steps_taken = np.arange(n_columns + 1)
    # Both have the shape (paths, points, columns). `sources` has positions in `pool`.
    is_changed = step_of_column[:, None, :] < steps_taken[:, None]
    sources = np.where(is_changed, position_of_row, starts[:, None, None])
    sources = sources.reshape(-1, n_columns)
    # The frame is built column by column, so that each column keeps its dtype.
    points = pd.DataFrame(
        {name: pool[name].iloc[sources[:, j]].array for j, name in enumerate(pool)}
    )

    predictions = predict(points).reshape(len(starts), n_columns + 1)
    change_by_step = np.diff(predictions, axis=1)
    change_by_column = np.take_along_axis(change_by_step, step_of_column, axis=1)
    return float(predictions[:, 0].mean()), change_by_column.mean(axis=0)
