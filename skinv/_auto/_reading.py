"""From the arguments of an automatic estimator's ``fit`` to its `TrainingRows`.

``fit`` calls these helpers to leave out the rows of weight 0, and to encode the
features of the other rows. `TrainingRows` holds the result: the table, both raw and
encoded, with its target and environments. A regressor also guards against sentinel
values in the target, such as -999.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import indexable

from .._core._sklearn import take_params, take_rows
from .._core._text import format_names
from .._core._types import Floats, Mask, Split
from .._inputs import Inputs, Labels
from .._outcomes import Continuous, Outcome, describe_sentinels, find_sentinels
from ..exceptions import ColumnWarning
from ..preprocessing import _TableEncoder, read_amounts
from ._rows import TrainingRows
from ._small_sites import find_people

# A target is an outlier if it is this many times further from the median than any
# ordinary target is. The ratio is a round number, set so high that a target that is
# only skewed seldom reaches it.
_OUTLIER_RATIO = 10
# With fewer rows, one value may be that far from the others by chance.
_LEAST_ROWS_FOR_OUTLIERS = 30


def take_inputs(inputs: Inputs, is_kept: Mask) -> Inputs:
    """Return the arguments as if only the kept rows had been passed."""
    rows = np.flatnonzero(is_kept)
    X, y, groups, subjects = indexable(
        inputs.X, inputs.y, inputs.groups, inputs.subjects
    )
    if groups is not None:
        groups = take_rows(groups, rows)
    if subjects is not None:
        subjects = take_rows(subjects, rows)
    # An exposure may be one number for all rows, which `take_params` leaves as it is.
    exposure = take_params(inputs.X, {"exposure": inputs.exposure}, rows)["exposure"]
    return replace(
        inputs,
        X=take_rows(X, rows),
        y=take_rows(y, rows),
        groups=groups,
        subjects=subjects,
        exposure=exposure,
    )


def take_splits(splits: Iterable[Split], is_kept: Mask) -> list[Split]:
    """Drop the unkept rows from a user's list of splits, and renumber the rest."""
    positions = np.cumsum(is_kept) - 1
    return [
        (positions[train][is_kept[train]], positions[test][is_kept[test]])
        for train, test in splits
    ]


def encode_rows(
    encoder: _TableEncoder, inputs: Inputs, labels: Labels, outcome: Outcome
) -> TrainingRows:
    """Fit the encoder in place, and return the encoded rows.

    `outcome` supplies the loss that will compare the candidates. It may differ from
    ``labels.outcome``, as when a target with heavy tails gets a robust loss.
    """
    sites = labels.sites
    encoder.set_output(transform="default")
    # The encoder uses the target for target encoding, and to drop columns that leak it.
    encoded = encoder.fit_transform(
        inputs.X,
        labels.outcome.for_encoder(labels.target),
        sites.index,
        sites.sample_weight,
        inputs.subjects,
    )
    raw = encoder._without_dropped(inputs.X)

    # `people` numbers the rows by person, or is None. It is used only for privacy, and
    # unlike the subjects, it may come from a column of ids that the encoder dropped.
    people = find_people(inputs.X, encoder.dropped_columns_, inputs.groups, sites)
    # Copies of a row count as one subject, so that they share a fold.
    sites = sites.with_duplicates(raw, labels.target)
    if people is None:
        people = sites.subjects
    return TrainingRows(raw, encoded, outcome, labels.target, sites, people)


def without_sentinels(y: ArrayLike, weights: Floats) -> Floats:
    """Return the weights, with 0 where a numeric y holds a code for "unknown"."""
    try:
        amounts = np.asarray(read_amounts(y, "regression"), dtype=np.float64)
        amounts = amounts.reshape(len(weights))
    # y is not numeric. ``fit`` reads y next, and raises a clearer error.
    except (TypeError, ValueError):
        return weights
    rows = np.flatnonzero((weights > 0) & np.isfinite(amounts))
    coded = rows[find_sentinels(Continuous(), amounts[rows])]
    if len(coded):
        warnings.warn(describe_sentinels(amounts[coded]), ColumnWarning, stacklevel=7)
        weights = weights.copy()
        weights[coded] = 0
    return weights


def winsorise_outliers(y: Floats) -> Floats:
    """Clip up to two distinct values that lie far beyond all others, and warn.

    A single 9999 that stands for "unknown" would otherwise dominate the squared error.
    """
    if len(y) < _LEAST_ROWS_FOR_OUTLIERS:
        return y
    distances = np.abs(y - np.median(y))
    # `limit` is the greatest distance of an ordinary value. Try the third greatest
    # distance first, which makes two outliers, and then the second greatest.
    for limit in np.unique(distances)[-3:-1]:
        is_outlier = distances > limit
        # Outliers may make up one row, or 1% of the rows.
        is_rare = is_outlier.sum() <= max(1, len(y) / 100)
        is_far = limit > 0 and distances[is_outlier].min() > _OUTLIER_RATIO * limit
        if is_rare and is_far:
            warnings.warn(
                f"y holds {format_names(np.unique(y[is_outlier]))} in "
                f"{is_outlier.sum()} rows, far beyond all its other values, and is "
                "clipped to their range. If that stands for an unknown target, drop "
                "those rows.",
                ColumnWarning,
                stacklevel=7,
            )
            return y.clip(y[~is_outlier].min(), y[~is_outlier].max())
    return y
