"""Fit several models on the same folds, and score them on the same resamples."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._core._checks import MatrixLike, format_names
from .._core._groups import rows_by_code
from .._core._nested import fit_routed
from .._core._sklearn import take_rows
from ..exceptions import DivergenceError, EnvironmentWarning
from ..metrics._by_environment import Scoring
from ._labels import LabelSummary
from ._resample import Replay, bootstrap

_Floats = NDArray[np.float64]
_Fold = tuple[NDArray[np.intp], NDArray[np.intp]]

# More environments than this are resampled themselves; fewer, row by row.
FEW_ENVIRONMENTS = 10
_ROW_RESAMPLES, _ENVIRONMENT_RESAMPLES = 200, 1000


@dataclass
class Study:
    X: MatrixLike
    y: NDArray[Any]
    labels: LabelSummary
    required: str  # the model that all others are compared with
    scoring: Scoring
    n_jobs: int | None
    verbose: bool
    rng: np.random.RandomState
    diverged: dict[str, DivergenceError] = field(default_factory=dict)

    def run(
        self, models: dict[str, BaseEstimator], folds: list[_Fold]
    ) -> tuple[list[Any], dict[str, _Floats]]:
        """Return the environments that could be scored, and each model's scores.

        The scores have a column per environment. The first row is what was observed,
        and the others are resamples, the same for every model.
        """
        index, names = self.labels.index, self.labels.environments
        by_rows = len(names) <= FEW_ENVIRONMENTS
        seeds = self.rng.randint(2**31, size=len(folds))
        # Fold by fold, so that a model that can't be fitted fails early.
        tasks = [
            (name, fold, seed)
            for fold, seed in zip(folds, seeds, strict=True)
            for name in models
            # Where the other environments hold one class, there is nothing to learn.
            if self.labels.is_continuous or len(np.unique(self.y[fold[0]])) > 1
        ]
        outcomes = Parallel(n_jobs=self.n_jobs, return_as="generator")(
            delayed(_score_fold)(
                models[name],
                self.X,
                self.y,
                index,
                fold,
                self.scoring,
                _ROW_RESAMPLES * by_rows,
                seed,
            )
            for name, fold, seed in tasks
        )
        bar = tqdm(outcomes, total=len(tasks), unit="fit", disable=not self.verbose)
        shape = 1 + _ROW_RESAMPLES * by_rows, len(names)
        scores = {name: np.full(shape, np.nan) for name in models}
        for (name, _, _), outcome in zip(tasks, bar, strict=True):
            if isinstance(outcome, DivergenceError):
                self.diverged[name] = outcome
            else:
                scores[name][:, list(outcome)] = np.column_stack(list(outcome.values()))
        if self.required in self.diverged:
            raise self.diverged[self.required]
        scores = {name: s for name, s in scores.items() if name not in self.diverged}

        is_scored = ~np.isnan(np.sum([s[0] for s in scores.values()], axis=0))
        self._report_undefined(
            [n for n, ok in zip(names, is_scored, strict=True) if not ok]
        )
        (kept,) = np.nonzero(is_scored)
        if by_rows:
            scores = {name: values[:, kept] for name, values in scores.items()}
        else:
            draws = np.array([kept, *bootstrap(kept, _ENVIRONMENT_RESAMPLES, self.rng)])
            scores = {name: values[0][draws] for name, values in scores.items()}
        return [names[i] for i in kept], scores

    def _report_undefined(self, left_out: list[Any]) -> None:
        problem = f"The metric {self.scoring!r} is undefined in"
        if len(left_out) == len(self.labels.environments):
            raise ValueError(
                f"{problem} every environment, or the others hold too few classes to "
                "learn from. Use another metric, and check that groups is not the "
                "label."
            )
        if left_out:
            warnings.warn(
                f"{problem} the environments {format_names(left_out)} (too few rows "
                "or classes, there or in the others), which are left out.",
                EnvironmentWarning,
                stacklevel=4,
            )


def _score_fold(
    model: BaseEstimator,
    X: MatrixLike,
    y: NDArray[Any],
    index: NDArray[np.intp],
    fold: _Fold,
    scoring: Scoring,
    n_resamples: int,
    seed: int,
) -> dict[int, _Floats] | DivergenceError:
    train, test = fold
    try:
        model = fit_routed(
            clone(model), take_rows(X, train), y[train], {"groups": index[train]}
        )
    except DivergenceError as error:
        return error
    replay, rng = Replay(model, take_rows(X, test)), np.random.RandomState(seed)
    return {
        environment: replay.scores(
            scoring, y[test], [rows, *bootstrap(rows, n_resamples, rng)]
        )
        for environment, rows in enumerate(rows_by_code(index[test]))
        if len(rows)
    }
