"""The constant and the linear model that stand beside the user's.

Whatever goes wrong with one of them, the user's models keep their result.
"""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from .._core._types import Indices, MatrixLike, Split
from .._outcomes import Measures
from ..ensemble import _HazardModel, _LinearRate
from ..linear_model import AnchorClassifier, AnchorRegressor
from ..metrics._subsets import Scorer
from ..model_selection._held_out import CrossFit, Dataset
from ._models import unused_name

_LINEAR_ROWS = 50_000
_CONSTANTS = {
    "classification": DummyClassifier(),
    "regression": DummyRegressor(),
    "counts": DummyRegressor(),
    "survival": _HazardModel(),
}
_WITHIN = " with an intercept for each environment"
# Of each list, the better is taken, and a later list only if the scorers can judge none
# of the first: a deviance needs positive predictions.
_LINEAR: dict[str, list[dict[str, BaseEstimator]]] = {
    "classification": [
        {
            "logistic regression": LogisticRegression(max_iter=200),
            f"logistic regression{_WITHIN}": AnchorClassifier(0, max_iter=200),
        }
    ],
    "regression": [
        {"ridge regression": Ridge(), f"ridge regression{_WITHIN}": AnchorRegressor(0)},
        {"Poisson regression": PoissonRegressor(alpha=1e-3)},
    ],
    "counts": [
        {
            "Poisson regression": _LinearRate(),
            f"Poisson regression{_WITHIN}": _LinearRate(0),
        }
    ],
    "survival": [
        {
            "proportional hazards regression": _HazardModel(_LinearRate()),
            f"proportional hazards regression{_WITHIN}": _HazardModel(_LinearRate(0)),
        }
    ],
}


class Baselines:
    """Adds them to the record of `fits`, and keeps their `measures` by name.

    `design` says what they are, and `notes` what they lack.
    """

    def __init__(
        self,
        fits: CrossFit,
        data: Dataset,
        splits: list[Split],
        scorers: Mapping[str, Scorer],
        seed: int,
    ):
        self._fits, self._data, self._splits = fits, data, splits
        self._scorers, self._seed, self._outcome = scorers, seed, fits.record.outcome
        self.constant = unused_name("constant", fits.record.responses)
        self.linear: str | None = None
        self.design, self.notes = "the training average", list[str]()
        model, X = _CONSTANTS[self._outcome.task], np.zeros((len(data.y), 1))
        self.measures = {self.constant: self._measure(self.constant, model, X, splits)}
        if lacking := self._lacking(self.measures[self.constant]):
            self.notes.append(
                f"The scorer {lacking[0]} fails on a constant, so it does not rank the "
                "models."
            )

    def add_linear(self, encoded: MatrixLike) -> None:
        record, rng = self._fits.record, np.random.default_rng(self._seed)
        name = unused_name("linear", record.responses)
        splits = [(self._draw(train, rng), test) for train, test in self._splits]
        excused = set(self._lacking(self.measures[self.constant]))
        for kinds in _LINEAR[self._outcome.task]:
            fits = {}
            for kind, model in kinds.items():
                found = self._measure(name, model, encoded, splits)
                if found and set(self._lacking(found)) <= excused:
                    loss = record.sites.average(record.loss(name))
                    fits[loss] = kind, found, record.responses[name]
                record.responses.pop(name, None)
            if fits:
                kind, self.measures[name], record.responses[name] = fits[min(fits)]
                self.linear = name
                self.design += (
                    f", and {kind}"
                    + " (the better here of those with one intercept and with several)"
                    * (len(fits) > 1)
                    + f", fitted on at most {_LINEAR_ROWS:,} rows whose columns were "
                    "filled, scaled and one-hot encoded beforehand without the target"
                )
                return
        self.notes.append(
            "No linear baseline is shown, as none could be both fitted and scored."
        )

    def _measure(
        self, name: str, model: BaseEstimator, X: MatrixLike, splits: list[Split]
    ) -> Measures:
        fits, data = self._fits, self._data.with_features(X)
        options: Any = {"n_jobs": 1, "one_thread": True, "tolerate": Exception}
        # Their warnings would be taken for those of the user's models.
        with warnings.catch_warnings(action="ignore"):
            fits.add({name: model}, data, splits, keep_models=True, **options)
            if name not in fits.record.responses:
                return {}
            found = fits.record.measure(name)
            for key, scorer in self._scorers.items():
                with suppress(
                    Exception
                ):  # it may read what only the user's models have
                    found |= fits.score(name, {key: scorer}, found, self._seed)
        return found

    def _lacking(self, found: Measures) -> list[str]:
        keys = (name.removeprefix("neg_") for name in self._scorers)
        return [k for k in keys if k not in found or np.isnan(found[k].values).all()]

    def _draw(self, rows: Indices, rng: np.random.Generator) -> Indices:
        """Take enough rows for a linear model, and one of each stratum."""
        if len(rows) <= _LINEAR_ROWS:
            return rows
        strata = self._outcome.strata(self._data.target(self._outcome)[rows])
        firsts = rows[np.unique(strata, return_index=True)[1]]
        return np.union1d(rng.choice(rows, _LINEAR_ROWS, replace=False), firsts)
