"""Apply a scikit-learn scorer to subsets of rows, such as environments or resamples.

A small subset may leave a metric undefined: an AUC needs two classes, and R2 needs a
target that varies. scikit-learn then raises, warns or makes a value up, depending on
the metric. `SubsetScorer` gives NaN in all those cases, and raises for any other
failure, so that a broken model is never mistaken for an unlucky subset.

Two helpers inspect a scorer. `metric_of` returns the metric function of a scorer from
``make_scorer``, and None for any other. `is_own_score` says whether a scorer just calls
the model's own ``score``.
"""

import re
import threading
import warnings
from collections.abc import Callable
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.base import RegressorMixin, is_classifier
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable

from .._core._checks import count_rows, is_missing, native_labels
from .._core._nested import unwrap
from .._core._routing import Params
from .._core._sklearn import (
    is_own_score,
    metric_of,
    response_method,
    take_params,
    take_rows,
    with_defaults,
)
from .._core._text import format_names
from .._core._types import Indices, MatrixLike
from ._predictions import Predictions

# A scorer is called as scorer(estimator, X, y), and a greater result is better.
Scorer = Callable[..., float]
# A scorer, its name in scikit-learn, or None for the estimator's own ``score``.
Scoring = str | Scorer | None

# The scikit-learn metrics whose names have these prefixes need a y that varies. For a
# constant y, their value is arbitrary.
_NEED_VARIATION = ("r2_", "d2_", "explained_variance", "roc_auc", "matthews")
# This matches scikit-learn's warnings that y has no positive row, which leaves a recall
# undefined. A warning of the same class says that the model predicted no positive row,
# or a class that y lacks. That is the model's fault, so its score must count. Only the
# text distinguishes the two cases.
_NO_POSITIVES = r".*(due to no true|No positive class found)"
# Warning filters are global. If two threads changed and restored them at the same time,
# this module's filters could stay in force.
_FILTER_LOCK = threading.RLock()


class SubsetScorer:
    """A callable that scores the rows at given positions, or gives NaN if undefined.

    `params` is the scorer's metadata for all rows, such as ``sample_weight``. Make an
    instance with `of`, which avoids repeated predictions where it can.
    """

    def __init__(
        self, scorer: Scorer, model: Any, X: MatrixLike, y: ArrayLike, params: Params
    ):
        self.scorer = scorer
        self.model = model
        self.X = X
        self.y = y
        self.params = params

    @classmethod
    def of(
        cls, scorer: Scorer, model: Any, X: MatrixLike, y: ArrayLike, params: Params
    ) -> "SubsetScorer":
        """Prepare to score a fitted model, or its stored `Predictions`."""
        X, y = indexable(X, native_labels(y))
        # A scorer from make_scorer needs only predictions. Any other needs the model.
        can_store = metric_of(scorer) is not None and not _is_multilabel(model, y)
        if can_store and not isinstance(model, Predictions):
            # Predict once. The stand-in then takes the positions of rows in place of X.
            model = Predictions.of(model, X, [response_method(scorer, model)])
            X = np.arange(count_rows(X))
        return cls(scorer, model, X, y, params)

    def __call__(self, rows: Indices) -> float:
        """Return the score of the rows at those positions, or NaN."""
        y = take_rows(self.y, rows)
        y_with_weight = np.asarray(y)  # the labels of the rows whose weight is not 0
        if "sample_weight" in self.params:
            weights = np.asarray(self.params["sample_weight"])[rows]
            y_with_weight = y_with_weight[weights != 0]
        if len(y_with_weight) == 0:
            return np.nan

        if (y_with_weight == y_with_weight[0]).all() and self._needs_variation():
            score = np.nan
        elif self._classes is None or np.array_equal(np.unique(y), self._classes):
            score = self._score(self.scorer, self.model, rows, y)
        else:
            score = self._score_with_other_classes(rows, y, self._classes)
        if np.isnan(score):
            self._check_predictions(rows)
        return score

    @cached_property
    def _classes(self) -> NDArray[Any] | None:
        """The model's classes, or None for a regressor or a multilabel classifier."""
        if is_classifier(self.model) and not _is_multilabel(self.model, self.y):
            return np.asarray(self.model.classes_)
        return None

    @cached_property
    def _needs_routing(self) -> bool:
        """Whether the `params` reach the metric only with metadata routing on."""
        if self.params.keys() - {"sample_weight"}:
            return True
        # At most sample_weight is left. It needs routing only for a model's own
        # ``score`` that lacks that parameter, such as a search's. A pipeline is the
        # exception, because its ``score`` passes weights on only with routing off.
        if not self.params or not is_own_score(self.scorer):
            return False
        if isinstance(self.model, Pipeline):
            return False
        return "sample_weight" not in signature(self.model.score).parameters

    def _score(self, scorer: Scorer, model: Any, rows: Indices, y: ArrayLike) -> float:
        """Call the scorer on those rows. Return NaN if y has no positive row."""
        params = take_params(self.X, self.params, rows)
        with (
            _FILTER_LOCK,
            warnings.catch_warnings(),
            config_context(enable_metadata_routing=self._needs_routing),
        ):
            warnings.simplefilter("ignore", UndefinedMetricWarning)
            warnings.filterwarnings("error", _NO_POSITIVES, UserWarning)
            try:
                return float(scorer(model, take_rows(self.X, rows), y, **params))
            except UserWarning as warning:
                # The user's own filters may have turned another warning into an error.
                if not re.match(_NO_POSITIVES, str(warning)):
                    raise
                return np.nan

    def _score_with_other_classes(
        self, rows: Indices, y: ArrayLike, classes: NDArray[Any]
    ) -> float:
        """Score rows that lack some of the model's `classes`, or have unknown ones."""
        present = np.unique(y)
        try:
            scorer, model = self._with_classes(present)
            return self._score(scorer, model, rows, y)
        except ValueError as error:
            unknown = np.setdiff1d(present, classes)
            if len(unknown) > 0:
                raise ValueError(
                    f"y holds {format_names(unknown)}, which the model does not know, "
                    f"so this metric fails: {error} Correct the labels, or use a "
                    "metric such as 'accuracy' or 'neg_log_loss'."
                ) from error
            # The missing classes are to blame only if the same rows can be scored with
            # made-up labels of every class. Otherwise this raises the real error.
            n_rows = max(len(rows), len(classes))
            made_up = np.resize(classes, n_rows)
            self._score(self.scorer, self.model, np.resize(rows, n_rows), made_up)
            return np.nan

    def _with_classes(self, present: NDArray[Any]) -> tuple[Scorer, Any]:
        """Return the scorer and the model, adjusted to use the same list of classes.

        The list has the model's classes and those `present` in the subset. A metric of
        probabilities would otherwise take the classes from the subset's y alone. Any
        other metric needs no adjustment.
        """
        metric = metric_of(self.scorer)
        if metric is None or response_method(self.scorer, self.model) == "predict":
            return self.scorer, self.model
        parameters = signature(metric).parameters
        if "labels" not in parameters:
            return self.scorer, self.model
        classes = np.union1d(present, self.model.classes_)
        defaults = {"labels": classes}
        if "pos_label" in parameters and len(classes) == 2:
            defaults["pos_label"] = classes[1]
        return with_defaults(self.scorer, **defaults), self.model.over_classes(classes)

    def _needs_variation(self) -> bool:
        """Return whether a constant y leaves the metric undefined."""
        metric = metric_of(self.scorer)
        if metric is not None:
            return getattr(metric, "__name__", "").startswith(_NEED_VARIATION)
        # A regressor's own score is R2, unless it is a search with its own `scoring`,
        # or its class overrides ``score``.
        if not is_own_score(self.scorer):
            return False
        if getattr(self.model, "scoring", None) is not None:
            return False
        _, model = unwrap(self.model)
        return type(model).score is RegressorMixin.score

    def _check_predictions(self, rows: Indices) -> None:
        """Raise if the model predicts NaN, so that its rows aren't just left out."""
        for method in ("predict", "predict_proba", "decision_function"):
            if hasattr(self.model, method):
                values = getattr(self.model, method)(take_rows(self.X, rows))
                if is_missing(np.ravel(values)).any():
                    raise ValueError(
                        f"The model's {method} gives NaN for some rows, so they can't "
                        "be scored. Check X for missing or extreme values."
                    )


def _is_multilabel(model: Any, y: ArrayLike) -> bool:
    return is_classifier(model) and np.ndim(y) > 1 and np.shape(y)[1] > 1
