"""How much each column matters in held-out environments, and how it acts there."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from .._core._heterogeneity import heterogeneity_p_value
from .._core._quiet import quietly
from .._core._sites import Sites
from .._core._types import Floats, Indices
from .._outcomes import Outcome, _Estimates, responder_of
from .._reporting._page import Table
from ..metrics._comparison import mean_gain
from ..preprocessing import read_table
from ._rows import HeldOutModels

_SHUFFLED_ROWS, _CELLS_AT_ONCE = 100_000, 4_000_000
_MOST_SITES, _CURVE_SITES, _CURVE_ROWS, _POINTS = 300, 12, 40, 9
# A smaller share of the loss is too little to speak of.
_NOTABLE = 0.002


def predict(outcome: Outcome, model: Any, X: Any) -> Floats:
    """Return predictions of any model, for rows that were made up."""
    with quietly():
        return outcome.family.inverse(responder_of(outcome).raw_scores(model, X))


def measure_importance(
    held_out: HeldOutModels, rng: np.random.RandomState
) -> tuple[Table, Table]:
    """Shuffle each column within each environment, and return the rises of the loss.

    They are shares of the mean loss, overall and by environment.
    """
    frame, record = held_out.frame, held_out.fits.record
    n_rows = np.clip(_SHUFFLED_ROWS // frame.shape[1], 1000, 10_000)
    record = record.take(np.sort(record.sites.sample(n_rows, _MOST_SITES, rng)))
    sites, losses = record.sites, np.empty((1 + frame.shape[1], len(record.rows)))
    for fold in np.unique(record.folds):
        (entries,) = np.nonzero(record.folds == fold)
        part, target = frame.iloc[record.rows[entries]], record.target[entries]
        own = sites.take(entries)
        for batch in gen_batches(len(losses), 1 + _CELLS_AT_ONCE // part.size):
            versions = [
                _shuffled(part, j - 1, own, rng) for j in range(len(losses))[batch]
            ]
            X = held_out.as_given(pd.concat(versions, ignore_index=True))
            prediction = predict(record.outcome, held_out.models[fold], X)
            targets = np.tile(target, len(versions))
            found = record.outcome.loss(
                targets, responder_of(record.outcome).exposed(prediction, targets)
            )
            losses[batch, entries] = found.reshape(len(versions), -1)

    losses /= sites.average(sites.mean(losses[0])) or 1
    rows, by_site, before = [], [], _as_estimates(losses[0], sites)
    for name, after in zip(frame.columns, losses[1:], strict=True):
        with np.errstate(divide="ignore", invalid="ignore"):
            rises = _as_estimates(after - losses[0], sites)
        pair = before, _as_estimates(after, sites)
        gain = mean_gain(*pair, -1, sites, 0.05, rises.variances)
        strict = mean_gain(*pair, -1, sites, 0.05 / frame.shape[1], rises.variances)
        rows.append(
            {
                "column": name,
                "importance": gain.value,
                "low": gain.value - gain.reach,
                "high": gain.value + gain.reach,
                "important": strict.sign > 0 and gain.value > _NOTABLE,
                "differs": _differs(rises, sites, 0.02 / frame.shape[1]),
            }
        )
        by_site += [
            {
                "column": name,
                "environment": key,
                "importance": value,
                "low": low,
                "high": high,
            }
            for key, value, low, high in zip(
                sites.keys,
                *(v.tolist() for v in (rises.values, rises.low, rises.high)),
                strict=True,
            )
        ]
    return sorted(rows, key=lambda row: -row["importance"]), by_site


def _shuffled(part: pd.DataFrame, place: int, sites: Sites, rng: Any) -> pd.DataFrame:
    """Give each row the value of another of its environment, unless `place` is -1."""
    if place < 0:
        return part
    partners = np.arange(len(part))
    for members in sites.members:
        order = rng.permutation(members)
        partners[order] = np.roll(order, 1)
    changed = part.copy(deep=False)
    changed.isetitem(place, part.iloc[partners, place].array)
    return changed


def _as_estimates(values: Floats, sites: Sites) -> _Estimates:
    with np.errstate(divide="ignore", invalid="ignore"):
        variances = sites.variance_of_mean(values)
    return _Estimates.of_normals(sites.mean(values), variances, sites.sizes)


def _differs(rises: _Estimates, sites: Sites, risk: float) -> bool:
    """Make Cochran's test, with no environment surer than its size allows."""
    known = rises.known(sites.is_counted)
    values, variances, sizes = (
        rises.values[known],
        rises.variances[known],
        rises.sizes[known],
    )
    if len(values) < 2 or not variances.any():
        return False
    weights = 1 / np.maximum(variances, np.mean(variances * sizes) / sizes)
    return bool(heterogeneity_p_value(values, weights) < risk and np.ptp(values) > 0.02)


def measure_effect(
    held_out: HeldOutModels, column: Any, rng: Any, levels: Mapping[str, list[str]]
) -> Table:
    """Set the column to some of an environment's values, and average predictions.

    A column of text is set only to its `levels`.
    """
    frame, record, rows = held_out.frame, held_out.fits.record, []
    values = pd.Series(read_table(frame[[column]]).columns[str(column)])
    if str(column) in levels:
        values = values.where(values.isin(levels[str(column)]))
    largest = np.argsort(-record.sites.sizes, kind="stable")[:_CURVE_SITES]
    for site in np.sort(largest[record.sites.is_counted[largest]]):
        entries = record.sites.members[site]
        donors = _donors(values.iloc[record.rows[entries]].dropna())
        if not len(donors):
            continue
        chosen = record.rows[rng.permutation(entries)[:_CURVE_ROWS]]
        X = frame.iloc[np.tile(chosen, len(donors))].copy()
        X[column] = frame[column].iloc[np.repeat(donors, len(chosen))].array
        model = held_out.models[record.folds[entries[0]]]
        prediction = predict(record.outcome, model, held_out.as_given(X))
        means = prediction.reshape(len(donors), len(chosen), -1).mean(axis=1)
        about = {"column": column, "environment": record.sites.keys[site]}
        rows += [
            about | {"value": value, "prediction": mean.tolist()}
            for value, mean in zip(values.iloc[donors], means, strict=True)
        ]
    return rows


def _donors(values: pd.Series) -> Indices:
    """Return rows that hold the commonest levels, or values from all over the range."""
    if values.dtype.kind not in "fM":
        is_common = values.isin(values.value_counts().index[:_POINTS])
        return values[is_common].drop_duplicates().sort_values().index.to_numpy()
    places = (np.linspace(0.03, 0.97, _POINTS) * len(values)).astype(np.intp)
    spread = values.sort_values().iloc[places[: len(values) and _POINTS]]
    return spread.drop_duplicates().index.to_numpy()


def share_out(
    predict_number: Callable[[pd.DataFrame], Floats],
    row: pd.DataFrame,
    usual: pd.DataFrame,
) -> tuple[float, Floats]:
    """Return the usual prediction, and each column's part in the row's gap from it.

    These are Shapley values, sampled by moving from each usual row to this one, column
    by column, in a random order and in its reverse (Štrumbelj and Kononenko 2014).
    """
    rng, (n_usual, width) = np.random.default_rng(0), usual.shape
    ranks = np.argsort(rng.random((n_usual, width)), axis=1)
    ranks, starts = (
        np.vstack([ranks, width - 1 - ranks]),
        np.tile(np.arange(n_usual), 2),
    )
    is_moved = ranks[:, None, :] < np.arange(width + 1)[:, None]
    sources = np.where(is_moved, n_usual, starts[:, None, None]).reshape(-1, width)
    both = pd.concat([usual, row], ignore_index=True)
    X = pd.DataFrame(
        {name: both[name].iloc[sources[:, j]].array for j, name in enumerate(both)}
    )
    paths = predict_number(X).reshape(len(ranks), width + 1)
    steps = np.take_along_axis(np.diff(paths, axis=1), ranks, axis=1)
    return float(paths[:, 0].mean()), steps.mean(axis=0)
