"""Which part of a shortcut each row lies in, and whether features give that away."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.preprocessing import StandardScaler

from .._core._types import Floats, Indices
from ..shift._hidden import sharpened
from ..shift._overlap import measure_overlap
from ..shift._search import Candidate
from ..shift._survey import Survey
from ._alignment import separate_clouds

_PROBE_ROWS, _LEAST_PROBE_ROWS = 2000, 40


class Parts(NamedTuple):
    """For a survey's rows: their `labels`, and the `strengths` of the shortcut's mark.

    A mark that is not `is_exact` also holds whatever moves with it by nature.
    """

    labels: Indices
    strengths: Floats
    strata: Indices
    is_distinct: bool
    is_exact: bool

    @classmethod
    def of(cls, survey: Survey, candidate: Candidate, X: NDArray[Any]) -> Self:
        """`X` holds the survey's rows, as numbers in their own units."""
        shortcut, scores, test = candidate.shortcut, candidate.scores, survey.test
        target, is_exact = test.labels.target, False
        strata = np.unique(test.outcome.levels(target), return_inverse=True)[1]
        # A straight cut, as the search makes, can't part three or more such clouds.
        if (clouds := separate_clouds(X)).any():
            marks = np.eye(clouds.max() + 1)[clouds, 1:]
            before, after = (test.residuals(scores, m).var() for m in (None, marks))
            if after < 0.9 * before and test.change(marks).p_value.min() < 1e-4:
                return cls(clouds, marks, strata, True, True)
        if (sharp := sharpened(survey, shortcut, scores)) is not None:
            shortcut = sharp
            scores = sharp.scores(survey.Z)
            is_exact = True
        if not shortcut.is_distinct:
            labels = 1 * (scores[:, 0] > scores[:, 0].mean())
            return cls(labels, scores, strata, False, is_exact)
        labels = np.unique(shortcut.parts(scores), return_inverse=True)[1]
        return cls(labels, np.eye(labels.max() + 1)[labels, 1:], strata, True, True)

    def alike(self, rows: Indices, most: int) -> list[Indices]:
        """Return as many of the `rows` from each part, with the same mix of classes."""
        cells = [
            [
                rows[(self.labels[rows] == part) & (self.strata[rows] == stratum)]
                for part in range(self.labels.max() + 1)
            ]
            for stratum in np.unique(self.strata[rows])
        ]
        counts = np.array([min(map(len, each)) for each in cells])
        counts = np.ceil(counts * min(1, most / max(1, counts.sum()))).astype(np.intp)
        return [
            np.concatenate([cell[:n] for cell, n in zip(part, counts, strict=True)])
            for part in zip(*cells, strict=True)
        ]

    def overlap(self, features: NDArray[Any], rows: Indices) -> float:
        """Return how well the parts mix among neighbours, from 0 to about 1."""
        chosen = self._probed(features, rows)
        return (
            measure_overlap(features[chosen], self.labels[chosen])
            if len(chosen)
            else np.nan
        )

    def _probed(self, features: NDArray[Any], rows: Indices) -> Indices:
        # A row's copy would give its part away.
        rows = rows[~pd.DataFrame(features[rows]).duplicated().to_numpy()]
        parts = self.alike(rows, _PROBE_ROWS // (self.labels.max() + 1))
        chosen = np.concatenate(parts)
        is_enough = len(parts) > 1 and len(chosen) >= max(
            _LEAST_PROBE_ROWS, 3 * len(parts)
        )
        return chosen if is_enough else chosen[:0]

    def leak(self, features: NDArray[Any], rows: Indices) -> tuple[float, float]:
        """Return how well a probe tells the parts apart, and the error of that.

        The leak is 0 for guessing and 1 for certainty. The class gives no hint, and the
        features are also whitened, since a direction that is merely small still tells.
        """
        chosen, chance = self._probed(features, rows), 1 / (self.labels.max() + 1)
        if not len(chosen):
            return np.nan, np.nan
        X, y = StandardScaler().fit_transform(features[chosen]), self.labels[chosen]
        axes, sizes, _ = np.linalg.svd(X, full_matrices=False)
        white = axes[:, : max(1, np.sum(sizes > 1e-6 * sizes[0]))] * np.sqrt(len(X))
        folds = StratifiedKFold(3, shuffle=True, random_state=0)
        linear = LogisticRegression()
        forest = ExtraTreesClassifier(30, min_samples_leaf=3, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            accuracy = max(
                cross_val_score(probe, inputs, y, cv=folds).mean()
                for probe, inputs in [(linear, X), (linear, white), (forest, X)]
            )
        error = np.sqrt(chance / (1 - chance) / len(y))
        return max(0.0, float((accuracy - chance) / (1 - chance))), float(error)
