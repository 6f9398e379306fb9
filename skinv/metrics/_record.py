"""The record of a cross-validation: what each model predicted for its held-out rows.

`model_selection/_held_out.py` fills it. The automatic estimators choose their blend and
calibrate their intervals from it, and the reports compute all their figures from it. A
model is known here only by its name.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._core._persistence import VersionedStateMixin
from .._core._sites import Rows, Sites
from .._core._types import Floats, Indices, Mask, Target
from .._outcomes import Events, Measures, Outcome, Responses, evaluator_of, responder_of


@dataclass(eq=False)
class HeldOutPredictions(VersionedStateMixin):
    """Several models' predictions for the same rows, without features or models.

    Every array has an entry for each held-out row.
    """

    outcome: Outcome
    target: Target
    sites: Sites
    # Each row's position in the user's table.
    rows: Indices
    # The number of the split that held each row out.
    folds: Indices
    # For each model, what its methods returned, such as {"predict_proba": ...}.
    # Probabilities have a column for every class, even one that a fold didn't train on.
    # A score that the user brought may have gaps. Then "known" marks its other rows.
    responses: dict[str, Responses]

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        target: Target,
        sites: Sites,
        responses: dict[str, Responses],
    ) -> Self:
        """Make a record of all the rows of a table, as one fold."""
        rows = np.arange(len(target))
        return cls(outcome, target, sites, rows, np.zeros_like(rows), responses)

    @property
    def events(self) -> Events | None:
        """Who had the event, or None if the models don't predict one event's risk."""
        return self.outcome.events(self.target)

    @property
    def _method(self) -> str:
        """The method that gives this outcome's predictions, such as "predict_proba"."""
        return responder_of(self.outcome).method

    def predicts(self, model: str) -> bool:
        """Tell whether a model has a prediction, such as probabilities, for every row.

        One that only names classes, or only ranks the rows, has none.
        """
        responses = self.responses[model]
        return self._method in responses and "known" not in responses

    def take(self, entries: Rows) -> Self:
        """Keep some rows, given by their position in this record."""
        responses: dict[str, Responses] = {
            model: {method: values[entries] for method, values in by_method.items()}
            for model, by_method in self.responses.items()
        }
        return replace(
            self,
            target=self.target[entries],
            sites=self.sites.take(entries),
            rows=self.rows[entries],
            folds=self.folds[entries],
            responses=responses,
        )

    def by_fold(self) -> Self:
        """Return the same record, with each fold in the place of an environment."""
        return replace(self, sites=self.sites.regrouped(self.folds))

    def known(self, *models: str) -> Mask:
        """Mark the rows that all those models have an answer for."""
        known = np.ones(len(self.rows), dtype=bool)
        for model in models:
            known = np.logical_and(known, self.responses[model].get("known", True))
        return known

    def prediction(self, model: str) -> Floats:
        """Return the predictions of a model that `predicts`."""
        return np.asarray(self.responses[model][self._method], dtype=np.float64)

    def with_prediction(self, model: str, prediction: Floats) -> Self:
        """Return a record that has one more model."""
        responses = responder_of(self.outcome).as_responses(prediction)
        return replace(self, responses={**self.responses, model: responses})

    def blend(self, weights: Mapping[str, float]) -> Floats:
        """Return the weighted sum of those models' predictions."""
        terms = (weight * self.prediction(model) for model, weight in weights.items())
        return np.asarray(sum(terms))

    def loss(self, model: str) -> Floats:
        """Return a model's mean loss in each environment."""
        return self.sites.mean(self.outcome.loss(self.target, self.prediction(model)))

    def measure(self, model: str) -> Measures:
        """Estimate the standard metrics in each environment, from the known rows."""
        known = self.known(model)
        record = self if known.all() else self.take(known)
        evaluator = evaluator_of(self.outcome)
        measures = evaluator.measure(
            record.target, record.responses[model], record.sites
        )
        # An environment without a known row keeps its place, with NaN.
        is_present = self.sites.holding(known)
        return {metric: each.among(is_present) for metric, each in measures.items()}

    def gain_variances(self, metric: str, ours: str, theirs: str) -> Floats:
        """Return each environment's variance of two models' difference in a metric.

        It pairs the rows, by the difference of the two influence functions.
        """
        evaluator = evaluator_of(self.outcome)

        def influence(model: str) -> Floats:
            responses = self.responses[model]
            return evaluator.influence(metric, self.target, responses, self.sites)

        differences = influence(ours) - influence(theirs)
        return self.sites.sum(differences**2) * self.sites.design_effect(differences)

    def observed_expected(self, model: str) -> tuple[Floats, Floats]:
        """Return two numbers for each row, whose means agree if it is calibrated."""
        evaluator = evaluator_of(self.outcome)
        return evaluator.observed_expected(self.target, self.prediction(model))

    def levels(self, model: str, sites: Sites) -> tuple[Floats, Floats]:
        """Return the observed and the expected mean in each of those `sites`.

        For counts over an exposure, they are rates.
        """
        observed, expected = self.observed_expected(model)
        exposures = sites.mean(self.outcome.exposures(self.target))
        return sites.mean(observed) / exposures, sites.mean(expected) / exposures

    def in_row_order(self, model: str, n_rows: int) -> NDArray[Any]:
        """Lay a model's answers out like the user's table, with NaN in the gaps."""
        known = self.known(model)
        rows = self.rows[known]
        answers = responder_of(self.outcome).for_users(self._answers(model))[known]
        if len(answers) == n_rows:
            return answers[np.argsort(rows)]
        dtype = float if answers.dtype.kind in "iuf" else object
        table = np.full((n_rows, *answers.shape[1:]), np.nan, dtype=dtype)
        table[rows] = answers
        return table

    def _answers(self, model: str) -> NDArray[Any]:
        """Return its predictions, or else its classes, or else its ranking scores."""
        responses = self.responses[model]
        for method in (self._method, "predict"):
            if method in responses:
                return responses[method]
        scores = responses["decision_function"]
        _, expected = evaluator_of(self.outcome).observed_expected(self.target, scores)
        return expected
