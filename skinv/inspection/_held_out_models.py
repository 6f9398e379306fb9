"""Cross-validate one estimator by environment, and keep the model of each fold.

`Problem.read` checks the user's arguments, and `Problem.cross_validate` returns the
fitted `HeldOutModels`. `explain` has those models predict altered copies of their
held-out rows, such as copies with one column shuffled. `simplify` fits a short equation
to each of the models.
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

# `validate` uses up to ten folds. Five are used here to save time, because each fold's
# model makes many predictions after its fit.
_FOLDS = 5


@dataclass(frozen=True)
class Problem:
    """The checked arguments of `explain` or `simplify`: an estimator and its data."""

    name: str  # what a report calls the estimator
    estimator: BaseEstimator  # a copy of the user's estimator, with a seed
    frame: pd.DataFrame  # X, with its rows numbered from 0
    is_array: bool  # whether X came as an array, in which case the model gets arrays
    labels: Labels  # each row's target and environment
    data: Dataset  # X, y and metadata such as groups, in the form that ``fit`` takes

    @classmethod
    def read(
        cls, estimator: BaseEstimator, inputs: Inputs, caller: str, seed: int
    ) -> Self:
        """Check a user's arguments. Error messages name the function `caller`."""
        if not isinstance(estimator, BaseEstimator):
            raise TypeError(
                f"{caller} takes one scikit-learn classifier or regressor, but got "
                f"{type(estimator).__name__}."
            )
        # This returns a seeded clone in a dictionary by name, and the clone's task.
        models, task = check_models(estimator, seed)
        name, seeded = models.popitem()
        frame = as_frame(inputs.X, caller)
        if inputs.horizon is None:  # a survival model may have a horizon of its own
            inputs = replace(inputs, horizon=own_horizon([seeded]))
        # With two classes and no pos_label, `chooses_event` picks the class whose risk
        # is reported, instead of always taking the second class.
        labels = inputs.read(caller, task, chooses_event=True)
        # Raise if the model can't predict this outcome, or if y has nothing to learn.
        responder_of(labels.outcome).check_model(seeded)
        labels.outcome.check_learnable(labels.target)
        # If the user names no subjects, exact duplicate rows count as one subject.
        labels = labels.with_duplicates(inputs.X)

        is_array = not is_frame(inputs.X)
        X = frame.to_numpy() if is_array else frame
        data = Dataset.of(
            X, labels.outcome, labels.target, labels.sites, subjects=inputs.subjects
        )
        return cls(name, seeded, frame, is_array, labels, data)

    def cross_validate(self, n_jobs: int | None, verbose: bool) -> "HeldOutModels":
        """Fit the estimator once for each fold, with whole environments held out."""
        all_splits = environment_folds(self.labels.sites, _FOLDS)
        # Drop any split whose training rows have nothing to learn, such as one class,
        # and any test rows that can't be scored.
        splits = self.labels.learnable(all_splits)
        fits = predict_held_out(
            {self.name: self.estimator},
            self.labels.outcome,
            self.data,
            splits,
            keep_models=True,
            # Catch no kind of error. With only one model, a failed fit must be raised.
            tolerate=(),
            n_jobs=n_jobs,
            verbose=verbose,
        )
        return HeldOutModels(self, splits, fits.models[self.name], fits.record)


@dataclass(frozen=True)
class HeldOutModels:
    """The fitted model of each fold, with its predictions of the rows it held out."""

    problem: Problem
    splits: list[Split]  # the positions of each fold's training rows and test rows
    models: list[BaseEstimator]  # one for each split
    # The predictions of all held-out rows, fold after fold. `record.rows` has each
    # row's position in `problem.frame`.
    record: HeldOutPredictions

    def predict(self, fold: int, frame: pd.DataFrame) -> Floats:
        """Predict with that fold's model, for any rows that have the columns of X."""
        X: MatrixLike = frame.to_numpy() if self.problem.is_array else frame
        return predict_quietly(self.record.outcome, self.models[fold], X)
