"""Get predictions in one form from any fitted model, be it skinv's or another's.

A classifier may give probabilities, scores or only labels, and may know only some of
the classes. A model of counts may want an exposure, and a survival model may only rank
its rows. `responder_of(outcome)` returns the *responder* that hides such differences
for one kind of target. Reports, `adapt` and the automatic estimators all use it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.base import BaseEstimator

from .._core._nested import (
    nested_models,
    takes_exposure,
    untagged_task,
    unwrap,
    unwrap_and_transform,
)
from .._core._text import format_names
from .._core._types import Floats, MatrixLike, Target
from ._base import Outcome
from ._classes import Classes
from ._continuous import Continuous, MultiOutput
from ._counts import Counts, exposure_mismatch
from ._survival import DiscreteTimeSurvival, Survival

# What a model's methods return for some rows, by the method's name.
Responses = Mapping[str, NDArray[Any]]
# The names of the model's methods to call. None stands for every method that predicts.
Methods = Sequence[str] | None

# A classifier that only names a class is taken to give that class this logit, and the
# others 0. Among two classes that is a probability of 88%, which is a typical accuracy.
_LOGIT_OF_VOTE = 2.0


@dataclass
class Responder:
    """The base class, whose defaults suit a plain regressor.

    A *target* is the user's y as the `outcome` has encoded it.
    """

    outcome: Outcome

    # The model's method that gives a prediction.
    method: ClassVar[str] = "predict"

    def suits(self, model: BaseEstimator) -> bool:
        """Return whether a fitted model predicts this outcome, and no other kind."""
        return not hasattr(model, "classes_")

    def check_model(self, model: BaseEstimator) -> None:
        """Refuse a model that can't learn this target."""

    def responses(
        self, model: BaseEstimator, X: MatrixLike, methods: Methods = None
    ) -> Responses:
        """Return the model's outputs for X, by the name of the method.

        Only a classifier has a choice of `methods`. Other models ignore the argument.
        """
        return {"predict": np.asarray(model.predict(X)).ravel()}

    def predict(self, model: BaseEstimator, X: MatrixLike) -> Floats:
        """Return the output of the one `method` that gives a prediction, as floats."""
        return self.responses(model, X, [self.method])[self.method].astype(np.float64)

    def raw_scores(self, model: BaseEstimator, X: MatrixLike) -> Floats:
        """Return the model's predictions on the scale of the link."""
        return self.outcome.family.link(self.predict(model, X))

    def as_responses(self, prediction: Floats) -> Responses:
        """Return the `responses` that a model with this prediction would give."""
        return {self.method: prediction}

    def decide(self, prediction: Floats) -> Target:
        """Turn predictions into a target, such as each row's likeliest class."""
        return prediction

    def exposed(self, prediction: Floats, target: Target) -> Floats:
        """Multiply predicted rates by the target's exposure. Only counts have one."""
        return prediction

    def clip(self, prediction: Floats, target: Target) -> Floats:
        """Keep predictions within the range that the target makes plausible."""
        return prediction

    def for_users(self, prediction: NDArray[Any]) -> NDArray[Any]:
        """Return a prediction as users see it, such as one column of survival risks."""
        return prediction


class _RegressionResponder(Responder):
    def clip(self, prediction: Floats, target: Target) -> Floats:
        return prediction.clip(target.min(), target.max())


class _MultiOutputResponder(_RegressionResponder):
    def responses(
        self, model: BaseEstimator, X: MatrixLike, methods: Methods = None
    ) -> Responses:
        return {"predict": np.asarray(model.predict(X))}


class _CountsResponder(Responder):
    """A model responds with rates, which `exposed` turns into expected counts."""

    outcome: Counts

    def check_model(self, model: BaseEstimator) -> None:
        """Refuse a fitted model unless both it and y have an exposure, or neither."""
        for part in nested_models(model):
            # A fitted skinv model keeps its outcome in this attribute.
            own = vars(part).get("_outcome")
            if (
                isinstance(own, Counts)
                and own.has_exposure != self.outcome.has_exposure
            ):
                name = type(part).__name__
                raise exposure_mismatch(name, fitted_with_one=own.has_exposure)

    def responses(
        self, model: BaseEstimator, X: MatrixLike, methods: Methods = None
    ) -> Responses:
        """Return the predicted rates, which are the counts for an exposure of 1."""
        if not takes_exposure(model):
            return super().responses(model, X)
        # A pipeline or a search wouldn't pass the exposure on, so call the model in it.
        model, X = unwrap_and_transform(model, X)
        return {"predict": model.predict(X, exposure=1)}

    def exposed(self, prediction: Floats, target: Target) -> Floats:
        return prediction * target["exposure"]

    def clip(self, prediction: Floats, target: Target) -> Floats:
        # A new row may have more exposure than any row so far, so allow ten times the
        # largest count. The lower limit keeps logarithms finite.
        return prediction.clip(1e-30, target["count"].max() * 10)


class _ClassesResponder(Responder):
    outcome: Classes

    method = "predict_proba"

    def suits(self, model: BaseEstimator) -> bool:
        """Return whether the model has exactly the outcome's classes."""
        return np.array_equal(getattr(model, "classes_", []), self.outcome.classes)

    def responses(
        self, model: BaseEstimator, X: MatrixLike, methods: Methods = None
    ) -> Responses:
        """Call those of the `methods` that the model has, and align their classes."""
        if methods is None:
            methods = ["predict", "predict_proba", "decision_function"]
        found = {
            name: np.asarray(getattr(model, name)(X))
            for name in methods
            if hasattr(model, name)
        }
        return align_classes(found, model.classes_, self.outcome)

    def raw_scores(self, model: BaseEstimator, X: MatrixLike) -> Floats:
        """Return logits from the probabilities, or else from the scores or labels."""
        if hasattr(model, "predict_proba"):
            return super().raw_scores(model, X)
        classes = self.outcome.classes
        responses = self.responses(model, X)
        scores = class_scores(responses, len(classes))
        if scores is None:
            scores = _LOGIT_OF_VOTE * (responses["predict"][:, None] == classes)
        return self.outcome.family.from_logits(log_softmax(scores, axis=1))

    def as_responses(self, prediction: Floats) -> Responses:
        """Return the probabilities, and under "predict" the likeliest classes."""
        labels = self.outcome.decode(self.decide(prediction))
        return {"predict": labels, self.method: prediction}

    def decide(self, prediction: Floats) -> Target:
        return prediction.argmax(axis=1)


class _SurvivalResponder(Responder):
    """Gets the risk at the horizon from a model of skinv or of scikit-survival.

    A prediction has two columns: the chance of no event, and the risk.
    """

    outcome: Survival

    method = "predict_proba"

    def suits(self, model: BaseEstimator) -> bool:
        """Return whether the model is, or wraps, a survival model."""
        return untagged_task(model) == self.outcome.task

    def check_model(self, model: BaseEstimator) -> None:
        """Refuse competing causes unless the model has skinv's ``predict_risk``."""
        causes = self.outcome.causes
        knows_causes = any(
            hasattr(part, "predict_risk") for part in nested_models(model)
        )
        if causes != (1,) and not knows_causes:
            raise ValueError(
                f"{type(model).__name__} knows no competing causes, but y has "
                f"{format_names(causes)}. Use AutoSurvival, or join them in one."
            )

    def responses(
        self, model: BaseEstimator, X: MatrixLike, methods: Methods = None
    ) -> Responses:
        """Return risks as "predict_proba", or a mere ranking as "decision_function"."""
        outcome = self.outcome
        # Pipelines and searches lack the methods for risks, so call the model inside.
        model, X = unwrap_and_transform(model, X)
        if not _gives_risks(model):
            return {"decision_function": self._ranking(model, X)}
        # scikit-survival's models keep the times of their training rows here.
        end = getattr(model, "unique_times_", [np.inf])[-1]
        if end < outcome.horizon:
            raise ValueError(
                f"{type(model).__name__} was fitted on follow-up to {end:g}, and can't "
                f"tell the risk by {outcome.horizon:g}. Lower the horizon."
            )
        risks = _predict_risks(model, X, np.array([outcome.horizon]), outcome.cause)
        return self.as_responses(outcome.family.from_risks(risks))

    def _ranking(self, model: BaseEstimator, X: MatrixLike) -> Floats:
        """Return two columns, of which the second rises with the risk."""
        scores = np.asarray(model.predict(X), dtype=np.float64)
        if not np.isfinite(scores).all():
            raise ValueError(f"{type(model).__name__} predicts NaN or infinity.")
        # Some of scikit-survival's models predict a time, which falls as the risk
        # rises.
        if not getattr(model, "_predict_risk_score", True):
            scores = -scores
        return self.outcome.family.pair(-scores, scores)

    def raw_scores(self, model: BaseEstimator, X: MatrixLike) -> Floats:
        """Return the logits of the risks, or raise if the model only ranks rows."""
        responses = self.responses(model, X)
        if self.method not in responses:
            _, inner = unwrap(model)
            raise ValueError(
                f"{type(inner).__name__} only ranks rows, and gives no risks."
            )
        return self.outcome.family.link(responses[self.method])

    def for_users(self, prediction: NDArray[Any]) -> NDArray[Any]:
        """Keep only the column of the risk."""
        if prediction.ndim == 2:
            return prediction[:, 1]
        return prediction


class _CurvesResponder(_SurvivalResponder):
    """Gets cumulative risks of the shape (rows, causes, the outcome's times)."""

    outcome: DiscreteTimeSurvival

    def responses(
        self, model: BaseEstimator, X: MatrixLike, methods: Methods = None
    ) -> Responses:
        model, X = unwrap_and_transform(model, X)
        risks = [
            _predict_risks(model, X, self.outcome.times, cause)
            for cause in self.outcome.causes
        ]
        return {self.method: np.stack(risks, axis=1)}


@singledispatch
def responder_of(outcome: Outcome) -> Responder:
    """Return the responder that gets predictions of that outcome from a model."""
    raise NotImplementedError(type(outcome))


responder_of.register(Classes, _ClassesResponder)
responder_of.register(Continuous, _RegressionResponder)
responder_of.register(MultiOutput, _MultiOutputResponder)
responder_of.register(Counts, _CountsResponder)
responder_of.register(Survival, _SurvivalResponder)
responder_of.register(DiscreteTimeSurvival, _CurvesResponder)


def align_classes(
    responses: Responses, known: NDArray[Any], outcome: Classes
) -> Responses:
    """Give each of the outcome's classes a column in a classifier's responses.

    `known` holds the classes that the model was trained on, which may be fewer. Scores
    for each pair of classes, as a one-versus-one SVM gives them, are dropped.
    """
    if np.array_equal(known, outcome.classes):
        return responses
    aligned = {}
    for method, values in responses.items():
        if method == "predict":
            aligned[method] = values
            continue
        values = _by_class(values)
        if values.shape[1] != len(known):  # a score for each pair of classes
            continue
        # An unknown class has no probability, and ranks below all others.
        fill = 0 if method == "predict_proba" else values.min() - 1e3
        shape = (len(values), len(outcome.classes))
        aligned[method] = np.full(shape, fill, values.dtype)
        aligned[method][:, outcome.encode(known)] = values
    return aligned


def class_scores(responses: Responses, n_classes: int) -> Floats | None:
    """Return a column for each class by which a classifier ranks rows, if any."""
    scores = responses.get("predict_proba", responses.get("decision_function"))
    if scores is None:
        return None
    scores = _by_class(scores)
    if scores.shape[1] != n_classes:  # a score for each pair of classes
        return None
    return scores.astype(np.float64)


def _by_class(scores: NDArray[Any]) -> NDArray[Any]:
    """Turn a binary classifier's score into two columns that differ by that score."""
    if scores.ndim == 1:
        return np.column_stack([-scores, scores]) / 2
    return scores


def _gives_risks(model: BaseEstimator) -> bool:
    """Return whether a survival model predicts risks, and doesn't only rank rows."""
    # Without its baseline, as by default, scikit-survival's Coxnet only ranks rows.
    if not getattr(model, "fit_baseline_model", True):
        return False
    return hasattr(model, "predict_risk") or hasattr(model, "predict_survival_function")


def _predict_risks(
    model: BaseEstimator, X: MatrixLike, times: Floats, cause: int
) -> Floats:
    """Return a survival model's cumulative risks, by row and time."""
    if hasattr(model, "predict_risk"):
        return model.predict_risk(X, times, cause)
    # scikit-survival gives a step function, which is 1 before its first time.
    survival = model.predict_survival_function(X, return_array=True)
    n_steps = np.searchsorted(model.unique_times_, times, side="right")
    return np.where(n_steps > 0, 1 - survival[:, n_steps - 1], 0)
