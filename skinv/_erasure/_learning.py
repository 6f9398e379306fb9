"""Find the shortcuts, and choose the map that removes each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._core._checks import MatrixLike
from .._core._columns import fullest_columns
from .._core._sites import Rows
from ..shift._labels import Labels
from ..shift._search import MOST_SHORTCUTS, Candidate, Search
from ..shift._survey import Survey
from ._maps import _Alignment, _Erasure, _Projection
from ._parts import Parts

_MOST_SPARSE_COLUMNS, EASY_LEAK = 600, 0.5
# Parts of less overlap than this are aligned, if that adds so much.
_APART, _WORTH_ALIGNING = 0.5, 0.25


class Erasing:
    """The `survey` of X, the `candidates` in it, and the `erasure` of those."""

    def __init__(
        self,
        X: MatrixLike,
        labels: Labels,
        rng: np.random.RandomState,
        ignored: Rows | tuple[()] = (),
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
        sample, steps = self.erasure.searched(X[survey.rows]), self.erasure.steps
        strongest = max((each.statistic for each in candidates), default=0)
        while candidates and len(steps) < MOST_SHORTCUTS:
            n_before, sample = len(steps), self._erase(sample, survey, candidates)
            if candidates[len(steps) - n_before :]:  # aligning may have taken them too
                survey = Survey(sample, survey.test.labels, rng)
                sample, candidates = sample[survey.rows], Search(survey).run()
                # A faint one is what aligning has left, and lies along real features.
                candidates = [c for c in candidates if c.statistic > strongest / 10]
            else:
                break
        self._erased, self._labels = sample, survey.test.labels

    def leaks(self) -> NDArray[np.float64]:
        """Return how well a probe still tells each step's parts apart."""
        return np.array([p.leak(X, _split(X)[1])[0] for p, X in self._trials])

    def is_clean_cut(self, rng: np.random.RandomState) -> bool:
        """Tell whether the marks are gone, and were all that changed.

        On many real tables most links change a little, and the columns that would go
        are the causes.
        """
        if len(self._trials) > 1 and not all(p.is_exact for p, _ in self._trials):
            return False
        is_left = Survey(self._erased, self._labels, rng).has_change
        return not (is_left or np.any(self.leaks() > EASY_LEAK))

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


def _split(X: NDArray[Any]) -> list[Rows]:
    return np.split(np.arange(len(X)), [2 * len(X) // 3])
