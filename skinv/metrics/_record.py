"""How models did where they had not been trained."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._types import Floats, Indices, Mask
from .._outcomes import Events, Measures, Outcome, Responses, evaluator_of, responder_of


@dataclass(eq=False)
class HeldOutPredictions(VersionedStateMixin):
    """Each model's `responses` to the same rows, with no features and no models.

    `rows` tells where they lie in the user's table, and `folds` which split held each
    out. Probabilities have a column for every class, whichever a model was trained on.
    An existing score may have gaps, and then marks its other rows as "known".
    """

    outcome: Outcome
    target: NDArray[Any]
    sites: Sites
    rows: Indices
    folds: Indices
    responses: dict[str, Responses]

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        target: NDArray[Any],
        sites: Sites,
        responses: dict[str, Responses],
    ) -> Self:
        """Make a record of all the rows of a table, as one fold."""
        rows = np.arange(len(target))
        return cls(outcome, target, sites, rows, np.zeros_like(rows), responses)

    @property
    def events(self) -> Events | None:
        """Who had the event, or None if what is predicted is no one risk."""
        return self.outcome.events(self.target)

    def predicts(self, model: str) -> bool:
        """Tell whether it gives predictions, as one that names classes doesn't."""
        given = self.responses[model]
        return responder_of(self.outcome).method in given and "known" not in given

    def take(self, entries: Any) -> Self:
        responses: dict[str, Responses] = {
            model: {method: values[entries] for method, values in given.items()}
            for model, given in self.responses.items()
        }
        target, sites = self.target[entries], self.sites.take(entries)
        rows, folds = self.rows[entries], self.folds[entries]
        return type(self)(self.outcome, target, sites, rows, folds, responses)

    def by_fold(self) -> Self:
        """Return the same, with each fold in the place of an environment."""
        return replace(self, sites=self.sites.regrouped(self.folds))

    def known(self, *models: str) -> Mask:
        """Mark the rows that all those models have an answer for."""
        marks = (self.responses[model].get("known", True) for model in models)
        return reduce(np.logical_and, marks, np.ones(len(self.rows), dtype=bool))

    def prediction(self, model: str) -> Floats:
        return np.asarray(
            self.responses[model][responder_of(self.outcome).method], dtype=np.float64
        )

    def with_prediction(self, model: str, prediction: Floats) -> Self:
        """Return a record that has one more model."""
        given = responder_of(self.outcome).as_responses(prediction)
        return replace(self, responses={**self.responses, model: given})

    def blend(self, weights: Mapping[str, float]) -> Floats:
        return sum(weight * self.prediction(name) for name, weight in weights.items())  # type: ignore[return-value]

    def loss(self, model: str) -> Floats:
        """Return its mean loss in each environment."""
        return self.sites.mean(self.outcome.loss(self.target, self.prediction(model)))

    def measure(self, model: str) -> Measures:
        part = self if (known := self.known(model)).all() else self.take(known)
        found = evaluator_of(self.outcome).measure(
            part.target, part.responses[model], part.sites
        )
        return {k: each.among(self.sites.holding(known)) for k, each in found.items()}

    def gain_variances(self, metric: str, *pair: str) -> Floats:
        """Return each environment's variance of two models' difference in a metric."""
        ours, theirs = (
            evaluator_of(self.outcome).influence(
                metric, self.target, self.responses[m], self.sites
            )
            for m in pair
        )
        return self.sites.sum((ours - theirs) ** 2) * self.sites.design_effect(
            ours - theirs
        )

    def observed_expected(self, model: str) -> tuple[Floats, Floats]:
        return evaluator_of(self.outcome).observed_expected(
            self.target, self.prediction(model)
        )

    def levels(self, model: str, sites: Sites) -> tuple[Floats, Floats]:
        """Return the observed and the expected means, for each unit of any exposure."""
        observed, expected = self.observed_expected(model)
        exposures = sites.mean(self.outcome.exposures(self.target))
        return sites.mean(observed) / exposures, sites.mean(expected) / exposures

    def in_row_order(self, model: str, n_rows: int) -> NDArray[Any]:
        """Return predictions, or else classes, with NaN for rows never held out."""
        responses = self.responses[model]
        values = responses.get(
            responder_of(self.outcome).method, responses.get("predict")
        )
        if values is None:  # points
            scores = responses["decision_function"]
            values = evaluator_of(self.outcome).observed_expected(self.target, scores)[
                1
            ]
        values = responder_of(self.outcome).for_users(values)
        values, rows = values[known := self.known(model)], self.rows[known]
        if len(values) == n_rows:
            return values[np.argsort(rows)]
        kind = float if values.dtype.kind in "iuf" else object
        whole = np.full((n_rows, *values.shape[1:]), np.nan, dtype=kind)
        whole[rows] = values
        return whole
