"""Cross-validate one estimator by environment, and keep the model of each fold.

`explain` asks those models about changed copies of their held-out rows, and `simplify`
fits an equation to each of them.
"""

from dataclasses import dataclass, replace
from typing import Self

import pandas as pd
from sklearn.base import BaseEstimator

from .._core._folds import environment_folds
from .._core._types import Floats, MatrixLike, Split
from .._inputs import Inputs, Labels
from .._outcomes import responder_of
from ..metrics import HeldOutPredictions
from ..model_selection._held_out import Dataset, predict_held_out
from ..validation._models import check_models, own_horizon
from ._frames import as_frame, is_frame, predict_quietly

# Half of the folds of `validate`, for time: each model is kept and asked many times.
_FOLDS = 5


@dataclass(frozen=True)
class Problem:
    """An estimator and a table, as `explain` and `simplify` have read them."""

    name: str  # the estimator's, for a report
    estimator: BaseEstimator  # an unfitted copy, with a seed
    frame: pd.DataFrame  # X, with a fresh index
    is_array: bool  # whether X came as an array, which the estimator then gets too
    labels: Labels  # each row's target and environment
    data: Dataset  # the same rows, as the estimator's ``fit`` takes them

    @classmethod
    def read(
        cls, estimator: BaseEstimator, inputs: Inputs, caller: str, seed: int
    ) -> Self:
        """Check a user's arguments. `caller` is the name that errors speak of."""
        if not isinstance(estimator, BaseEstimator):
            raise TypeError(
                f"{caller} takes one scikit-learn classifier or regressor, but got "
                f"{type(estimator).__name__}."
            )
        models, task = check_models(estimator, seed)
        name, seeded = models.popitem()
        frame = as_frame(inputs.X, caller)
        if inputs.horizon is None:
            inputs = replace(inputs, horizon=own_horizon([seeded]))
        labels = inputs.read(caller, task, chooses_event=True)
        responder_of(labels.outcome).check_model(seeded)
        labels.outcome.check_learnable(labels.target)
        labels = labels.with_duplicates(inputs.X)

        is_array = not is_frame(inputs.X)
        X = frame.to_numpy() if is_array else frame
        data = Dataset.of(
            X, labels.outcome, labels.target, labels.sites, subjects=inputs.subjects
        )
        return cls(name, seeded, frame, is_array, labels, data)

    def cross_validate(self, n_jobs: int | None, verbose: bool) -> "HeldOutModels":
        """Fit the estimator on folds of whole environments."""
        splits = self.labels.learnable(environment_folds(self.labels.sites, _FOLDS))
        fits = predict_held_out(
            {self.name: self.estimator},
            self.labels.outcome,
            self.data,
            splits,
            keep_models=True,
            tolerate=(),  # there is no other model to go on with
            n_jobs=n_jobs,
            verbose=verbose,
        )
        return HeldOutModels(self, splits, fits.models[self.name], fits.record)


@dataclass(frozen=True)
class HeldOutModels:
    """The fitted model of each fold, with its predictions of the rows it held out."""

    problem: Problem
    splits: list[Split]
    models: list[BaseEstimator]  # one for each split
    # The held-out rows, fold after fold. Its `rows` are their positions in the frame.
    record: HeldOutPredictions

    def predict(self, fold: int, frame: pd.DataFrame) -> Floats:
        """Return that fold's predictions of made-up rows with the table's columns."""
        X: MatrixLike = frame.to_numpy() if self.problem.is_array else frame
        return predict_quietly(self.record.outcome, self.models[fold], X)
