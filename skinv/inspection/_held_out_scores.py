"""Several models' scores in held-out environments, and paired differences of them."""

from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm
from sklearn.metrics import get_scorer

from .._core._groups import rows_by_code
from .._reporting._report import Table
from ..metrics._by_environment import defined_only, shrink, weighted_mean
from ..metrics._subsets import Scoring
from ..model_selection._held_out import HeldOut
from ._labels import LabelSummary
from ._performance import resampled_scores

_Floats = NDArray[np.float64]

AGGREGATES = ("mean", "worst")
# More environments than this are resampled themselves; fewer, row by row.
FEW_ENVIRONMENTS = 10
_ROW_RESAMPLES, _ENVIRONMENT_RESAMPLES = 200, 1000


@dataclass
class HeldOutScores:
    """Each model's scores, with a column for each environment that has one.

    The first row is what was observed. The others are resamples, alike for all models.
    """

    environments: list[Any]
    scores: dict[str, _Floats]
    weights: _Floats

    @classmethod
    def of(
        cls,
        results: dict[str, HeldOut],
        labels: LabelSummary,
        scoring: Scoring,
        rng: np.random.RandomState,
    ) -> Self:
        names, seed = labels.environments, rng.randint(2**31)
        n_resamples = _ROW_RESAMPLES if len(names) <= FEW_ENVIRONMENTS else 0
        scores = {
            name: np.full((1 + n_resamples, len(names)), np.nan) for name in results
        }
        for name, held_out in results.items():
            same = np.random.RandomState(seed)
            for fold in np.unique(held_out.folds):
                score = held_out.scorer(get_scorer(scoring), fold)
                index = labels.index[held_out.rows[held_out.folds == fold]]
                for i, rows in enumerate(rows_by_code(index)):
                    if len(rows):
                        scores[name][:, i] = resampled_scores(
                            score, rows, n_resamples, same
                        )

        observed = np.sum([each[0] for each in scores.values()], axis=0)
        defined_only({n: (s, 0) for n, s in zip(names, observed, strict=True)}, scoring)
        (kept,) = np.nonzero(~np.isnan(observed))
        columns: Any = kept
        if not n_resamples:
            columns = np.vstack(
                [kept, rng.choice(kept, (_ENVIRONMENT_RESAMPLES, len(kept)))]
            )
        scores = {
            name: values[:, kept] if n_resamples else values[0][columns]
            for name, values in scores.items()
        }
        return cls(
            [*compress(names, ~np.isnan(observed))], scores, labels.weights[columns]
        )

    def overall(self, name: str, aggregate: str) -> _Floats:
        if aggregate == "mean":
            return weighted_mean(self.scores[name], self.weights)
        return shrink(self.scores[name], self.weights).min(axis=1)

    def gain(
        self, name: str, other: str, aggregate: str, n_comparisons: int
    ) -> tuple[float, float]:
        """Return a paired difference, and the half-width of its interval."""
        gains = self.overall(name, aggregate) - self.overall(other, aggregate)
        z = norm.isf(0.025 / (n_comparisons * len(AGGREGATES)))
        return float(gains[0]), float(z * np.nanstd(gains[1:], ddof=1))

    def that_beat(self, other: str, names: Any, n_comparisons: int) -> list[str]:
        """Return those that are better in one aggregate, and worse in none."""
        winners = []
        for name in filter(self.scores.__contains__, names):
            gains, margins = np.transpose(
                [self.gain(name, other, each, n_comparisons) for each in AGGREGATES]
            )
            if (gains > margins).any() and not (gains < -margins).any():
                winners.append(name)
        return winners

    def by_environment(self) -> Table:
        return [
            {"environment": name, **{m: float(s[0, i]) for m, s in self.scores.items()}}
            for i, name in enumerate(self.environments)
        ]
