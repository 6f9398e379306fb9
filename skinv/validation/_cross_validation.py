"""Cross-validation by environment, with two baselines beside the user's models.

Holding out whole environments in turn is known as internal-external cross-validation.
The baselines are a constant, which gives every row the training average, and a linear
model. Whatever goes wrong with a baseline, the user's models keep their results.

`validate` and `compare_penalties` both take their folds and baselines from here.
"""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import BaseCrossValidator, check_cv

from .._core._folds import environment_folds
from .._core._sklearn import metric_of
from .._core._types import Indices, MatrixLike, Split
from .._inputs import Labels
from .._outcomes import Measures, Responses
from .._reporting._noun import Noun
from ..ensemble import _HazardModel, _LinearRate
from ..linear_model import AnchorClassifier, AnchorRegressor
from ..metrics._subsets import Scorer
from ..model_selection._held_out import CrossFit, Dataset, predict_held_out
from ._models import unused_name

# A number of folds, a splitter, the splits themselves, or None for the default.
Folds: TypeAlias = int | BaseCrossValidator | Iterable[Split] | None

# The customary number. Up to this many environments are held out one by one.
DEFAULT_FOLDS = 10
# A limit of time: a baseline must cost little, and gains little from further rows.
_MOST_LINEAR_ROWS = 50_000

_CONSTANTS = {
    "classification": DummyClassifier(),
    "regression": DummyRegressor(),
    "counts": DummyRegressor(),
    "survival": _HazardModel(),
}
_STRATIFIED = "with an intercept for each {noun}"
# For each task, the candidates for the linear baseline, by their descriptions. Of the
# first dict the better one is taken. A later dict is tried only if the user's scorers
# can judge none of those: a deviance, for one, needs positive predictions.
_LINEAR_MODELS: dict[str, list[dict[str, BaseEstimator]]] = {
    "classification": [
        {
            "logistic regression": LogisticRegression(max_iter=200),
            f"logistic regression {_STRATIFIED}": AnchorClassifier(0, max_iter=200),
        }
    ],
    "regression": [
        {
            "ridge regression": Ridge(),
            f"ridge regression {_STRATIFIED}": AnchorRegressor(0),
        },
        {"Poisson regression": PoissonRegressor(alpha=1e-3)},
    ],
    "counts": [
        {
            "Poisson regression": _LinearRate(),
            f"Poisson regression {_STRATIFIED}": _LinearRate(0),
        }
    ],
    "survival": [
        {
            "proportional hazards regression": _HazardModel(_LinearRate()),
            f"proportional hazards regression {_STRATIFIED}": _HazardModel(
                _LinearRate(0)
            ),
        }
    ],
}


class Baseline(NamedTuple):
    """A baseline whose predictions have been added to a `CrossFit`'s record."""

    name: str  # "constant" or "linear", unless a user's model has that name
    measures: Measures  # each metric's estimates by environment
    description: str  # for the paragraph on methods


class _LinearCandidate(NamedTuple):
    loss: float
    description: str
    measures: Measures
    responses: Responses


@dataclass(frozen=True)
class CrossValidation:
    """What all the fits of one comparison share.

    Get the `splits`, `predict` with the user's models, `measure` them, and then
    `add_constant` and `add_linear`. `paired_gain` compares any two.
    """

    data: Dataset
    labels: Labels  # of the same rows
    scorers: Mapping[str, Scorer]  # the user's, to measure beside the standard metrics
    seed: int
    n_jobs: int | None = None
    verbose: bool = False
    noun: Noun = field(default_factory=Noun)  # for an environment, in descriptions

    def splits(self, cv: Folds = None) -> list[Split]:
        """Return splits that hold out whole environments, and each row at most once."""
        sites = self.labels.sites
        if cv is None:
            proposed = environment_folds(sites, DEFAULT_FOLDS)
        elif isinstance(cv, Integral):
            proposed = environment_folds(sites, int(cv))
        else:
            proposed = self.data.split(check_cv(cv))

        rows = np.arange(len(sites.index))  # a splitter may give masks, not positions
        is_tested = np.zeros(len(rows), dtype=bool)
        splits = []
        for train, test in self.labels.learnable(proposed):
            in_both = sites.holding(train) & sites.holding(test)
            if in_both.any():
                raise ValueError(
                    "cv trains and tests on the same environments "
                    f"({sites.listed(in_both)}), so its scores say nothing of a new "
                    "one. Leave cv at None, or pass a splitter of whole environments, "
                    "such as GroupKFold or ForwardEnvironmentSplit."
                )
            untested = rows[test][~is_tested[test]]
            if len(untested):
                splits.append((rows[train], untested))
                is_tested[untested] = True
        if not self.labels.outcome.is_learnable(self.labels.target[is_tested]):
            raise ValueError(
                "The environments that can be held out hold only one class, so no "
                "model can be judged there. Each class must occur in at least two "
                "environments."
            )
        return splits

    def predict(
        self,
        models: Mapping[str, BaseEstimator],
        splits: list[Split],
        keep_models: bool = False,
    ) -> CrossFit:
        """Fit each model on each split, and predict the rows that it holds out."""
        # A scorer that is no plain function of the predictions calls the model itself.
        scorers_need_models = not all(map(metric_of, self.scorers.values()))
        return predict_held_out(
            models,
            self.labels.outcome,
            self.data,
            splits,
            keep_models=keep_models or scorers_need_models,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )

    def measure(self, fits: CrossFit) -> dict[str, Measures]:
        """Return each model's metrics by environment, before adding any baseline."""
        return {
            name: fits.measure(name, self.scorers, self.seed)
            for name in fits.estimators
        }

    def add_constant(self, fits: CrossFit, splits: list[Split]) -> Baseline:
        """Add the predictions of the training average to `fits`."""
        name = unused_name("constant", fits.record.responses)
        model = _CONSTANTS[self.labels.outcome.task]
        no_features = np.zeros((len(self.labels.target), 1))
        measures = self._add_baseline(fits, name, model, no_features, splits)
        return Baseline(name, measures, "the training average")

    def add_linear(
        self,
        fits: CrossFit,
        splits: list[Split],
        features: MatrixLike,
        constant: Baseline,
    ) -> Baseline | None:
        """Add the predictions of a linear model on numeric `features` to `fits`.

        Return None if no candidate can be both fitted and scored.
        """
        record = fits.record
        name = unused_name("linear", record.responses)
        rng = np.random.default_rng(self.seed)
        splits = [(self._subsample(train, rng), test) for train, test in splits]
        # A scorer that fails even on the constant is not held against a candidate.
        excused = set(self.failed_scorers(constant.measures))

        for models in _LINEAR_MODELS[self.labels.outcome.task]:
            candidates = []
            for description, model in models.items():
                measures = self._add_baseline(fits, name, model, features, splits)
                if measures and set(self.failed_scorers(measures)) <= excused:
                    loss = record.sites.average(record.loss(name))
                    responses = record.responses[name]
                    candidates.append(
                        _LinearCandidate(loss, description, measures, responses)
                    )
                record.responses.pop(name, None)
            if not candidates:
                continue
            best = min(reversed(candidates), key=lambda candidate: candidate.loss)
            record.responses[name] = best.responses
            description = best.description.format(noun=self.noun)
            if len(candidates) > 1:
                description += (
                    " (the better here of those with one intercept and with several)"
                )
            description += f", fitted on at most {_MOST_LINEAR_ROWS:,} rows"
            return Baseline(name, best.measures, description)
        return None

    def failed_scorers(self, measures: Measures) -> list[str]:
        """Name the user's scorers that have no value among those measures."""
        metrics = [name.removeprefix("neg_") for name in self.scorers]
        return [
            metric
            for metric in metrics
            if metric not in measures or np.isnan(measures[metric].values).all()
        ]

    def _add_baseline(
        self,
        fits: CrossFit,
        name: str,
        model: BaseEstimator,
        features: MatrixLike,
        splits: list[Split],
    ) -> Measures:
        """Cross-validate a baseline, and return its measures, or none if it fails."""
        # Its warnings would be taken for those of the user's models.
        with warnings.catch_warnings(action="ignore"):
            fits.add(
                {name: model},
                self.data.with_features(features),
                splits,
                keep_models=True,
                n_jobs=1,
                one_thread=True,
                tolerate=Exception,
            )
            if name not in fits.record.responses:
                return {}
            measures = fits.record.measure(name)
            for key, scorer in self.scorers.items():
                # A scorer may read an attribute that only the user's models have.
                with suppress(Exception):
                    measures |= fits.score(name, {key: scorer}, measures, self.seed)
        return measures

    def _subsample(self, rows: Indices, rng: np.random.Generator) -> Indices:
        """Draw enough training rows for a linear model, with one of each class."""
        if len(rows) <= _MOST_LINEAR_ROWS:
            return rows
        strata = self.labels.outcome.strata(self.labels.target[rows])
        _, first_of_each = np.unique(strata, return_index=True)
        drawn = rng.choice(rows, _MOST_LINEAR_ROWS, replace=False)
        return np.union1d(drawn, rows[first_of_each])
