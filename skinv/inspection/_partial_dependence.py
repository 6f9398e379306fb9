"""Partial dependence in each held-out environment (Friedman 2001).

One column is set to the same value in all rows, and the predictions are averaged. Doing
that for a grid of values gives a curve. Each environment gets its own curve, from its
own rows and values, and from the model that never saw it. `explain` draws them.
"""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from .._core._types import Indices
from .._reporting._report import Table
from ..preprocessing import read_table
from ._held_out_models import HeldOutModels

# With more curves than this, a reader can't distinguish them in one figure.
_MAX_ENVIRONMENTS = 12
# A curve needs a prediction for each sampled row at each point of the grid, so both
# numbers are kept small to save time.
_ROWS_PER_CURVE = 40
_GRID_POINTS = 9
# The grid stops short of the extremes, where the model has seen few rows.
_GRID_QUANTILES = np.linspace(0.03, 0.97, _GRID_POINTS)


def partial_dependence(
    held_out: HeldOutModels,
    column: Hashable,
    output: int,
    common_levels: Mapping[str, list[str]],
    rng: np.random.RandomState,
) -> Table:
    """Return a table with a row for each large environment and each value of its grid.

    `held_out` has the user's table, each fold's model, and the record of the held-out
    rows. `output` is the column of the predictions to average, such as the event's
    probability. `common_levels` lists, for each column of text, the categories that
    many subjects share. Only those are used, as a rare category might name a person.
    """
    frame = held_out.problem.frame
    record = held_out.record
    sites = record.sites
    # Parse the cells, so that a text such as "76%" is sorted and drawn as a number.
    values = pd.Series(read_table(frame[[column]]).columns[str(column)])
    if str(column) in common_levels:
        values = values.where(values.isin(common_levels[str(column)]))

    largest = np.argsort(-sites.sizes, kind="stable")[:_MAX_ENVIRONMENTS]
    counted = largest[sites.is_counted[largest]]
    table = []
    for site in np.sort(counted):
        members = sites.members[site]  # the positions of the site's rows in the record
        grid_rows = _grid_rows(values.iloc[record.rows[members]].dropna())
        if len(grid_rows) == 0:
            continue
        sample = record.rows[rng.permutation(members)[:_ROWS_PER_CURVE]]
        # Repeat the sample for each point of the grid. The model must get the cells as
        # the user wrote them, so each point's cell is copied from a row that has it.
        X = frame.iloc[np.tile(sample, len(grid_rows))].copy()
        X[column] = frame[column].iloc[np.repeat(grid_rows, len(sample))].array
        fold = record.folds[members[0]]  # one fold holds out the whole site
        prediction = held_out.predict(fold, X)
        means = prediction.reshape(len(grid_rows), len(sample), -1).mean(axis=1)
        table += [
            {
                "column": column,
                "environment": sites.keys[site],
                "value": value,
                "prediction": float(mean[output]),
            }
            for value, mean in zip(values.iloc[grid_rows], means, strict=True)
        ]
    return table


def _grid_rows(values: pd.Series) -> Indices:
    """Return, for each point of the grid, the index of a row that has that value.

    The points are quantiles of numbers or dates, or else the commonest categories. They
    come in sorted order.
    """
    if values.empty:
        return np.arange(0)
    if values.dtype.kind in "fM":  # floats or dates
        ranks = (_GRID_QUANTILES * len(values)).astype(np.intp)
        grid = values.sort_values().iloc[ranks].drop_duplicates()
    else:
        commonest = values.value_counts().index[:_GRID_POINTS]
        grid = values[values.isin(commonest)].drop_duplicates().sort_values()
    return grid.index.to_numpy()
