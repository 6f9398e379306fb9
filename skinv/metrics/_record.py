"""The record of a cross-validation: what each model predicted for its held-out rows.

`model_selection/_held_out.py` fills the record. The automatic estimators choose their
blend and calibrate their intervals from it, and the reports compute all their figures
from it. The record holds no model, so an argument `model` here is a model's name.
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
    # A column of scores that the user supplied may have missing values. Its responses
    # then have the extra key "known", a mask of the rows that do have a score.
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
        """Each row's event status, or None unless the outcome is one event's risk."""
        return self.outcome.events(self.target)

    @property
    def _method(self) -> str:
        """The method that gives this outcome's predictions, such as "predict_proba"."""
        return responder_of(self.outcome).method

    def predicts(self, model: str) -> bool:
        """Return whether a model has a prediction, such as a probability, for all rows.

        A model that only names classes, or only ranks the rows, has no such prediction.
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
        """Mark the rows for which none of those models has a missing answer."""
        known = np.ones(len(self.rows), dtype=bool)
        for model in models:
            known = np.logical_and(known, self.responses[model].get("known", True))
        return known

    def prediction(self, model: str) -> Floats:
        """Return a model's predictions. `predicts` must be true for that model."""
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
        """Estimate the standard metrics in each environment.

        The rows for which the model's answer is missing are left out.
        """
        known = self.known(model)
        record = self if known.all() else self.take(known)
        evaluator = evaluator_of(self.outcome)
        measures = evaluator.measure(
            record.target, record.responses[model], record.sites
        )
        # An environment in which every answer is missing keeps its place, with NaN.
        is_present = self.sites.holding(known)
        return {metric: each.among(is_present) for metric, each in measures.items()}

    def gain_variances(self, metric: str, ours: str, theirs: str) -> Floats:
        """Return each environment's variance of two models' difference in a metric.

        Both models predict the same rows, so their errors are correlated. Taking the
        difference of each row's two influences allows for that.
        """
        evaluator = evaluator_of(self.outcome)

        def influence(model: str) -> Floats:
            responses = self.responses[model]
            return evaluator.influence(metric, self.target, responses, self.sites)

        differences = influence(ours) - influence(theirs)
        independent_variances = self.sites.sum(differences**2)
        return independent_variances * self.sites.design_effect(differences)

    def observed_expected(self, model: str) -> tuple[Floats, Floats]:
        """Return each row's observed value, and the value that the model expects.

        If the model is calibrated, the two have the same mean.
        """
        evaluator = evaluator_of(self.outcome)
        return evaluator.observed_expected(self.target, self.prediction(model))

    def levels(self, model: str, sites: Sites) -> tuple[Floats, Floats]:
        """Return the observed and the expected mean in each of those `sites`.

        For counts over an exposure, both means are rates. Any other outcome has an
        exposure of 1.
        """
        observed, expected = self.observed_expected(model)
        exposures = sites.mean(self.outcome.exposures(self.target))
        return sites.mean(observed) / exposures, sites.mean(expected) / exposures

    def in_row_order(self, model: str, n_rows: int) -> NDArray[Any]:
        """Return a model's answers in the order of the user's table of `n_rows` rows.

        A row that was never held out, or whose answer is missing, gets NaN.
        """
        known = self.known(model)
        rows = self.rows[known]
        # `for_users` restores the shape in which the user's model gave its predictions.
        answers = responder_of(self.outcome).for_users(self._answers(model))[known]
        if len(answers) == n_rows:
            return answers[np.argsort(rows)]
        dtype = float if answers.dtype.kind in "iuf" else object
        table = np.full((n_rows, *answers.shape[1:]), np.nan, dtype=dtype)
        table[rows] = answers
        return table

    def _answers(self, model: str) -> NDArray[Any]:
        """Return a model's predictions, or else its classes, or else its scores."""
        responses = self.responses[model]
        for method in (self._method, "predict"):
            if method in responses:
                return responses[method]
        scores = responses["decision_function"]
        # This picks out each row's one score for the event.
        _, expected = evaluator_of(self.outcome).observed_expected(self.target, scores)
        return expected
