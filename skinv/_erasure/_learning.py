"""Search X for shortcuts, and learn the linear map that erases each.

`learn_erasure` serves `ShortcutEraser` and the networks' ``erasing=True``. For each
shortcut it tries a projection first. Where the shortcut's parts, such as red and green
digits, still lie apart after that, it rotates them onto one another instead, which is
called an *alignment*. The result also gives the price, which is the fall of a held-out
score in the known environments.

The search comes from `skinv.shift`. A `Survey` draws a sample of the rows, and tests
which columns' association with the target changes between environments. A `Search`
turns those columns into shortcuts, the candidates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._core._columns import fullest_columns
from .._core._types import Floats, Indices, MatrixLike, Split
from .._inputs import Labels
from ..shift._price import Price, describe_price, measure_price
from ..shift._probes import best_held_out_prediction
from ..shift._removable import MAY_BE_A_CAUSE, reason_to_decline
from ..shift._search import MAX_SHORTCUTS, Candidate, Search
from ..shift._survey import Survey
from ._maps import _Alignment, _Erasure, _Projection
from ._parts import Parts

# The searched columns of a sparse matrix are made dense, so more would take much
# memory.
_MAX_SPARSE_COLUMNS = 600
# A *leak* is the accuracy with which a probe predicts a row's part after erasing,
# scaled to 0 for guessing and 1 for certainty. The user is warned of a leak above this
# value.
_HIGH_LEAKAGE = 0.5
# Overlap runs from 0, for parts that lie apart, to 1, for parts that mix fully. An
# alignment drops more of X than a projection does. So an alignment is tried only if the
# projection's overlap is below `_LOW_OVERLAP`, and is kept only if it raises the
# overlap by `_MIN_OVERLAP_GAIN`. Both are round numbers.
_LOW_OVERLAP = 0.5
_MIN_OVERLAP_GAIN = 0.25
# A later search keeps only shortcuts whose test statistic is within this factor of the
# strongest. A weaker shortcut is only what the alignment has left over, and erasing it
# would remove real signal.
_REMNANT_FACTOR = 10
# The price is measured on about this many cells of X, so that its models fit quickly.
_PRICE_CELLS = 3_000_000
_MIN_PRICE_ROWS = 2000
_MAX_PRICE_ROWS = 10_000
# The price names a column that changed by more than this share of its standard
# deviation, which is well above rounding error.
_MIN_NAMED_CHANGE = 1e-3


class _Step(NamedTuple):
    """The erasure of one shortcut, with the data to check that the shortcut is gone."""

    map: _Projection | _Alignment
    parts: Parts  # each row's value of the shortcut, such as its colour
    trial_rows: NDArray[Any]  # the sample, erased by maps that never saw its test rows


@dataclass(frozen=True)
class ErasureResult:
    """What `learn_erasure` has found and learnt."""

    erasure: _Erasure  # the map; it has no steps if nothing is to be erased
    survey: Survey  # the sample of rows that was searched, with its test results
    candidates: list[Candidate]  # the shortcuts that the first search found
    decline_reason: str | None  # why nothing is to be erased, as words for a message
    sample: NDArray[Any]  # the survey's rows, in the searched columns
    steps: list[_Step]

    @cached_property
    def leaks(self) -> Floats:
        """For each shortcut, how well a probe still predicts the parts, from 0 to 1.

        A leak is NaN if there are too few rows to measure it.
        """
        leaks = []
        for step in self.steps:
            _, test = _train_test_rows(len(step.trial_rows))
            leak, _ = step.parts.leakage(step.trial_rows, test)
            leaks.append(leak)
        return np.array(leaks)

    def price(self, names: Sequence[str]) -> Price | None:
        """Return the held-out scores before and after erasing, if anything is erased.

        `names` has a name for every column of X.
        """
        if not self.steps:
            return None
        affordable_rows = _PRICE_CELLS // self.sample.shape[1]
        n_rows = np.clip(affordable_rows, _MIN_PRICE_ROWS, _MAX_PRICE_ROWS)
        labels = self.survey.test.labels.take(slice(n_rows))
        before = self.sample[:n_rows]
        after = before
        for step in self.steps:
            after = step.map.apply(after)

        # Find the columns that erasing has changed, relative to their own spread.
        change = (before - after).std(axis=0) / before.std(axis=0).clip(1e-30)
        most_changed_first = np.argsort(-change, kind="stable")
        changed = most_changed_first[: np.sum(change > _MIN_NAMED_CHANGE)]
        # Quick cross-validated models predict the target from each version of X.
        return measure_price(
            labels,
            best_held_out_prediction(before, labels, changed),
            best_held_out_prediction(after, labels, changed),
            [str(names[column]) for column in self.erasure.columns[changed]],
        )

    def warnings(self, remover: str, price: Price | None) -> list[str]:
        """Return messages on what was erased at that `price`, or on why nothing was.

        `remover` names the class or the parameter that the user called. It begins the
        first message.
        """
        if price is None:
            return [f"{remover} {self.decline_reason}, so it leaves X as it is."]
        messages = [f"{describe_price(price, remover)} {MAY_BE_A_CAUSE}"]
        for number, leak in enumerate(self.leaks, 1):
            if leak > _HIGH_LEAKAGE:
                messages.append(
                    f"The parts of shortcut {number} are still easy to tell apart (a "
                    f"leak of {leak:.2f} of 1), so a model may learn it all the same, "
                    "above all a nonlinear one. Check that model where the shortcut "
                    "is reversed."
                )
            elif np.isnan(leak):
                messages.append(
                    f"Too few rows contradict shortcut {number} to check that it is "
                    "gone. Check the model where the shortcut is reversed."
                )
        return messages


def learn_erasure(
    X: MatrixLike,
    labels: Labels,
    rng: np.random.RandomState,
    ignored_columns: Indices | tuple[()] = (),
) -> ErasureResult:
    """Find the shortcuts in X, an array or a CSR matrix, and learn to erase them.

    `labels` has each row's target and environment.
    """
    columns = np.setdiff1d(np.arange(X.shape[1]), ignored_columns)
    if sparse.issparse(X):
        fullest = fullest_columns(X[:, columns], _MAX_SPARSE_COLUMNS)
        columns = columns[np.sort(fullest)]
    searched = X
    if len(columns) < X.shape[1]:
        searched = X[:, columns]

    survey = Survey.of(searched, labels, rng)
    candidates = Search(survey).run()
    # There is no reason to decline if removing the candidates makes the sites alike.
    decline_reason = reason_to_decline(survey, candidates)
    erasure = _Erasure(columns, [])
    sample = erasure.dense_columns(X[survey.rows])
    steps = []
    if decline_reason is None:
        steps = _erase_all(sample, survey, candidates, rng)
        erasure.steps = [step.map for step in steps]
    return ErasureResult(erasure, survey, candidates, decline_reason, sample, steps)


def _erase_all(
    sample: NDArray[Any],
    survey: Survey,
    candidates: list[Candidate],
    rng: np.random.RandomState,
) -> list[_Step]:
    """Erase the candidates from the survey's rows, `sample`, and return the steps."""
    steps: list[_Step] = []
    min_statistic = max(each.statistic for each in candidates) / _REMNANT_FACTOR
    while candidates and len(steps) < MAX_SHORTCUTS:
        new_steps, sample = _erase_until_aligned(sample, survey, candidates)
        steps += new_steps
        if len(new_steps) == len(candidates):
            break
        # An alignment has rewritten every column, so the remaining candidates point to
        # the wrong places. Search the erased rows anew.
        survey = Survey.of(sample, survey.test.labels, rng)
        sample = sample[survey.rows]
        found = Search(survey).run()
        candidates = [each for each in found if each.statistic > min_statistic]
    return steps


def _erase_until_aligned(
    X: NDArray[Any], survey: Survey, candidates: list[Candidate]
) -> tuple[list[_Step], NDArray[Any]]:
    """Erase candidates up to the first alignment. Return the steps, and the erased X.

    Each projection is fitted twice. The projection that is kept is fitted on all rows.
    A trial projection is fitted only on the training rows, so that the test rows can
    show how well it works.
    """
    labels = survey.test.labels
    all_rows = np.arange(len(X))
    train, test = _train_test_rows(len(X))
    all_parts = [Parts.of(survey, candidate, X) for candidate in candidates]

    maps: list[_Projection | _Alignment] = []
    trial_rows = X
    suspect_columns = np.arange(0)
    for candidate, parts in zip(candidates, all_parts, strict=True):
        # These columns of X are sure to hold a shortcut. `sources_` has the column of X
        # that each of the survey's features was made from.
        own_columns = survey.features.sources_[candidate.shortcut.columns]
        suspect_columns = np.concatenate([suspect_columns, own_columns])
        trial = _Projection.fit(trial_rows, parts, labels, train, suspect_columns)
        trial_rows = trial.apply(trial_rows)

        alignment = _better_alignment(X, trial_rows, parts, train, test)
        if alignment is not None:
            maps.append(alignment)
            X = alignment.apply(X)
            trial_rows = X  # an alignment has seen only the training rows
            break
        projection = _Projection.fit(X, parts, labels, all_rows, suspect_columns)
        maps.append(projection)
        X = projection.apply(X)
        # A projection writes a little of the other shortcuts into all its columns.
        suspect_columns = np.concatenate([trial.columns, projection.columns])

    # Every shortcut is checked after the last map, which might have brought it back.
    pairs = zip(maps, all_parts, strict=False)
    return [_Step(each, parts, trial_rows) for each, parts in pairs], X


def _better_alignment(
    X: NDArray[Any],
    projected: NDArray[Any],
    parts: Parts,
    train: Indices,
    test: Indices,
) -> _Alignment | None:
    """Return an alignment of X, if it mixes the parts far better than a projection."""
    if not parts.is_distinct:
        return None
    overlap = parts.overlap(projected, test)
    if np.isnan(overlap) or overlap >= _LOW_OVERLAP:
        return None
    alignment = _Alignment.fit(X, parts, train)
    if alignment is None:
        return None
    if parts.overlap(alignment.apply(X), test) > overlap + _MIN_OVERLAP_GAIN:
        return alignment
    return None


def _train_test_rows(n_rows: int) -> Split:
    """Return training and test rows. The test rows are the last third.

    That is a random split, since a survey's rows are in random order.
    """
    n_train = 2 * n_rows // 3
    return np.arange(n_train), np.arange(n_train, n_rows)
