"""A user's table, whose columns can be changed one at a time."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from .._core._checks import count_rows
from .._core._sites import Sites
from .._core._subjects import count_subjects
from .._core._types import MatrixLike, Split
from .._inputs import Labels
from .._outcomes import Survival
from ..model_selection._held_out import CrossFit, Dataset, predict_held_out
from ..preprocessing import read_table
from ..preprocessing._identifiers import find_subjects
from ..validation._models import check_models, read_for

_FOLDS = 5


def as_frame(X: MatrixLike, caller: str) -> pd.DataFrame:
    """Return a frame with a fresh index. An array's columns are "x0", "x1", ..."""
    if hasattr(X, "columns"):
        frame = X if isinstance(X, pd.DataFrame) else X.to_pandas()
        return frame.reset_index(drop=True)
    if sparse.issparse(X) or np.ndim(X) != 2:
        raise ValueError(
            f"{caller} speaks of a table's columns, so pass a data frame or a dense "
            "array of two dimensions."
        )
    frame = pd.DataFrame(X)
    return frame.set_axis([f"x{i}" for i in frame.columns], axis="columns")


class HeldOutModels:
    """An estimator's fits on folds of whole environments, with the rows they need."""

    def __init__(
        self,
        estimator: Any,
        X: MatrixLike,
        y: Any,
        groups: Any,
        caller: str,
        seed: int,
        *,
        subjects: Any,
        pos_label: Any,
        **options: Any,
    ):
        """The `options` are the horizon and the exposure."""
        if not isinstance(estimator, BaseEstimator):
            raise TypeError(
                f"{caller} takes one scikit-learn classifier or regressor, but got "
                f"{type(estimator).__name__}."
            )
        models, task = check_models(estimator, seed)
        self.name, self.estimator = models.popitem()
        self.frame, self._is_array = as_frame(X, caller), not hasattr(X, "columns")
        outcome, target = read_for(
            {"": self.estimator}, task, y, count_rows(X), **options
        )
        if isinstance(outcome, Survival):  # a model is asked for one cause
            outcome = outcome.with_event(pos_label, target)
        outcome.check_learnable(target)
        sites = Sites.read(groups, len(target), caller, subjects=subjects)
        self.labels = Labels(
            outcome, outcome.in_sites(target, sites), sites.with_duplicates(X, target)
        )
        self._subjects = sites.subjects
        X = self.as_given(self.frame)
        self.data = Dataset.of(
            X, outcome, self.labels.target, self.labels.sites, subjects=subjects
        )
        self.splits: list[Split] = self.labels.learnable(
            self.labels.sites.folds(_FOLDS)
        )

    def common_levels(self, least: int) -> dict[str, list[str]]:
        """Return, for each column of text, the levels of that many subjects or more."""
        columns = read_table(self.frame).columns
        people = find_subjects(columns, self.labels.sites.index, self._subjects)
        found = {}
        for name, values in columns.items():
            if values.dtype == object:
                codes, levels = pd.factorize(values, use_na_sentinel=False)
                is_common = count_subjects(codes, people) >= least
                found[name] = list(levels[is_common & ~pd.isna(levels)])
        return found

    def as_given(self, frame: pd.DataFrame) -> MatrixLike:
        return frame.to_numpy() if self._is_array else frame

    def fit(self, **scheduling: Any) -> Self:
        self.fits: CrossFit = predict_held_out(
            {self.name: self.estimator},
            self.labels.outcome,
            self.data,
            self.splits,
            keep_models=True,
            tolerate=(),
            **scheduling,
        )
        self.models = self.fits.models[self.name]
        return self
