"""Find the shortcuts, and choose the map that removes each."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._core._columns import fullest_columns
from .._core._types import Floats, Indices, MatrixLike
from ..shift._labels import Labels
from ..shift._price import Price, describe_price, measure_price
from ..shift._probes import best_held_out_prediction
from ..shift._removable import MAY_BE_A_CAUSE, reason_to_decline
from ..shift._search import MOST_SHORTCUTS, Candidate, Search
from ..shift._survey import Survey
from ._maps import _Alignment, _Erasure, _Projection
from ._parts import Parts

_MOST_SPARSE_COLUMNS, _EASY_LEAK = 600, 0.5
# Parts of less overlap than this are aligned, if that adds so much.
_APART, _WORTH_ALIGNING = 0.5, 0.25
_PRICED_CELLS, _PRICED_ROWS = 3_000_000, (2000, 10_000)
_LEAST_LOST = 1e-3  # of a column's spread, for it to be named


class Erasing:
    """The `survey` of X, the `candidates` in it, and the `erasure` of those.

    Where the erasure has no steps, `declined` gives the reason.
    """

    def __init__(
        self,
        X: MatrixLike,
        labels: Labels,
        rng: np.random.RandomState,
        ignored: Indices | tuple[()] = (),
    ):
        columns = np.setdiff1d(np.arange(X.shape[1]), ignored)
        if sparse.issparse(X):
            fullest = fullest_columns(X[:, columns], _MOST_SPARSE_COLUMNS)
            columns = columns[np.sort(fullest)]
        searched = X if len(columns) == X.shape[1] else X[:, columns]
        self.erasure = _Erasure(columns, [])
        self.survey = survey = Survey(searched, labels, rng)
        self.candidates = candidates = Search(survey).run()
        self._trials: list[tuple[Parts, NDArray[Any]]] = []  # with held-out rows
        self.declined = reason_to_decline(survey, candidates)
        self._sample = self.erasure.searched(X[survey.rows])
        if self.declined is None:
            self._erase_all(rng)

    @cached_property
    def leaks(self) -> Floats:
        """How well a probe still tells each step's parts apart."""
        return np.array([p.leak(X, _split(X)[1])[0] for p, X in self._trials])

    def price(self, names: Sequence[str]) -> Price | None:
        """Return what the erasure costs, if anything. `names` are all of X's."""
        if not self.erasure.steps:
            return None
        n_rows = np.clip(_PRICED_CELLS // self._sample.shape[1], *_PRICED_ROWS)
        labels = self.survey.test.labels.take(slice(n_rows))
        before = self._sample[:n_rows]
        after = before
        for step in self.erasure.steps:
            after = step.apply(after)
        lost = (before - after).std(axis=0) / before.std(axis=0).clip(1e-30)
        changed = np.argsort(-lost, kind="stable")[: np.sum(lost > _LEAST_LOST)]
        columns = [str(names[i]) for i in self.erasure.columns[changed]]
        return measure_price(
            labels,
            best_held_out_prediction(before, labels, changed),
            best_held_out_prediction(after, labels, changed),
            columns,
        )

    def warnings(self, remover: str, price: Price | None) -> list[str]:
        """Say what the `remover` took at that `price`, or why it took nothing."""
        if price is None:
            return [f"{remover} {self.declined}, so it leaves X as it is."]
        messages = [f"{describe_price(price, remover)} {MAY_BE_A_CAUSE}"]
        for number, leak in enumerate(self.leaks, 1):
            if leak > _EASY_LEAK:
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

    def _erase_all(self, rng: np.random.RandomState) -> None:
        """Erase the candidates, and search again for those that aligning left."""
        survey = self.survey
        candidates = self.candidates
        sample = self._sample
        steps = self.erasure.steps
        strongest = max(each.statistic for each in candidates)
        while candidates and len(steps) < MOST_SHORTCUTS:
            n_before = len(steps)
            sample = self._erase(sample, survey, candidates)
            if len(steps) - n_before == len(candidates):
                break
            survey = Survey(sample, survey.test.labels, rng)
            sample = sample[survey.rows]
            # A faint one is what aligning has left, and lies along real features.
            found = Search(survey).run()
            candidates = [each for each in found if each.statistic > strongest / 10]

    def _erase(
        self, X: NDArray[Any], survey: Survey, candidates: list[Candidate]
    ) -> NDArray[Any]:
        """Add the steps up to the first that aligns, and return the erased rows.

        Each is chosen and judged by a trial, which has not seen a third of the rows.
        """
        labels, rows, trial = survey.test.labels, np.arange(len(X)), X
        train, test = _split(X)
        steps: list[_Projection | _Alignment] = []
        all_parts = [Parts.of(survey, candidate, X) for candidate in candidates]
        named = np.arange(0)
        for candidate, parts in zip(candidates, all_parts, strict=True):
            named = np.r_[named, survey.features.sources_[candidate.shortcut.columns]]
            tried = _Projection.fit(trial, parts, labels, train, named)
            projected = tried.apply(trial)
            overlap = parts.overlap(projected, test) if parts.is_distinct else 1
            if overlap < _APART and (step := _Alignment.fit(X, parts, train)):
                aligned = step.apply(X)
                if parts.overlap(aligned, test) > overlap + _WORTH_ALIGNING:
                    steps, X, trial = [*steps, step], aligned, aligned
                    break
            steps.append(final := _Projection.fit(X, parts, labels, rows, named))
            X, trial = final.apply(X), projected
            # A projection writes a little of the other marks into all its columns.
            named = np.r_[tried.columns, final.columns]
        self.erasure.steps += steps
        self._trials += [(parts, trial) for parts in all_parts[: len(steps)]]
        return X


def _split(X: NDArray[Any]) -> list[Indices]:
    return np.split(np.arange(len(X)), [2 * len(X) // 3])
