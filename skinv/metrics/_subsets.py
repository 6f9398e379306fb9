"""Score subsets of rows, and tell an undefined metric from a failure."""

import re
import threading
import warnings
from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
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

Scorer = Callable[..., float]
Scoring = str | Scorer | None

# These compare a model with the variation in y, and make a value up if there is none.
_NEED_VARIATION = ("r2_", "d2_", "explained_variance", "roc_auc", "matthews")
# How scikit-learn says that y lacks what the whole score is a share of. "In labels with
# no true samples" is different: the model predicted an absent class, and that counts.
_NOTHING_TO_FIND = r".*(due to no true|No positive class found)"
# Warning filters are global: threads that overlapped would leave ours in force.
_FILTER_LOCK = threading.RLock()


class SubsetScorer:
    """Maps row numbers to their score, or to NaN where the metric is undefined.

    A metric is computed from predictions that are made once. Any other scorer gets the
    model and the rows of X. Whatever goes wrong but the labels is raised.
    """

    def __init__(
        self, scorer: Scorer, model: Any, X: MatrixLike, y: Any, params: Params
    ):
        self.scorer, self.params = scorer, params
        self.X, self.y = indexable(X, native_labels(y))
        self.metric = metric_of(scorer)
        is_multilabel = is_classifier(model) and np.shape(y)[1:] > (1,)
        self.classes: Any = None
        if is_classifier(model) and not is_multilabel:
            self.classes = np.asarray(model.classes_)
        if self.metric and not is_multilabel and not isinstance(model, Predictions):
            model = Predictions.of(model, self.X, [response_method(scorer, model)])
            self.X = np.arange(count_rows(X))
        self.model = model
        # A scorer takes other metadata only with routing on, as a search's own score
        # does weights. A pipeline's score takes them unasked only with it off.
        self._needs_routing = bool(params.keys() - {"sample_weight"})
        if params and is_own_score(scorer) and not isinstance(model, Pipeline):
            self._needs_routing |= (
                "sample_weight" not in signature(model.score).parameters
            )

    def __call__(self, rows: Indices) -> float:
        y = take_rows(self.y, rows)
        counted = np.asarray(y)
        if "sample_weight" in self.params:
            counted = counted[np.asarray(self.params["sample_weight"])[rows] != 0]
        if not len(counted):
            return np.nan
        is_constant = bool((counted == counted[0]).all())
        present: Any = None if self.classes is None else np.unique(y)
        classes_differ = not np.array_equal(present, self.classes)
        try:
            score = np.nan
            if not (is_constant and self._needs_variation()):
                told = self._told_the_classes(present) if classes_differ else ()
                score = self._score(rows, y, *told)
        except ValueError as error:
            if not classes_differ:
                raise
            if len(unknown := np.setdiff1d(present, self.classes)):
                raise ValueError(
                    f"y holds {format_names(unknown)}, which the model does not know, "
                    f"so this metric fails: {error} Correct the labels, or use a "
                    "metric such as 'accuracy' or 'neg_log_loss'."
                ) from error
            # The labels are to blame only if the same rows score with every class.
            n_rows = max(len(rows), np.size(self.classes))
            self._score(np.resize(rows, n_rows), np.resize(self.classes, n_rows))
        if np.isnan(score):
            self._check_predictions(rows)
        return score

    def _score(
        self, rows: Indices, y: Any, scorer: Any = None, model: Any = None
    ) -> float:
        params = take_params(self.X, self.params, rows)
        with (
            _FILTER_LOCK,
            warnings.catch_warnings(),
            config_context(enable_metadata_routing=self._needs_routing),
        ):
            warnings.simplefilter("ignore", UndefinedMetricWarning)
            warnings.filterwarnings("error", _NOTHING_TO_FIND, UserWarning)
            scorer = scorer or self.scorer
            model = self.model if model is None else model
            try:
                return float(scorer(model, take_rows(self.X, rows), y, **params))
            except UserWarning as warning:
                if not re.match(_NOTHING_TO_FIND, str(warning)):
                    raise
                return np.nan

    def _needs_variation(self) -> bool:
        if self.metric:
            return getattr(self.metric, "__name__", "").startswith(_NEED_VARIATION)
        return (
            is_own_score(self.scorer)
            and getattr(self.model, "scoring", None) is None
            and type(unwrap(self.model)[1]).score is RegressorMixin.score
        )

    def _told_the_classes(self, present: Any) -> tuple[Any, ...]:
        """Give a metric of probabilities the classes that it can't infer from y."""
        if not self.metric or response_method(self.scorer, self.model) == "predict":
            return ()
        taken = signature(self.metric).parameters
        if "labels" not in taken:
            return ()
        classes = np.union1d(present, self.model.classes_)
        defaults = {"labels": classes}
        if "pos_label" in taken and len(classes) == 2:
            defaults["pos_label"] = classes[1]
        return with_defaults(self.scorer, **defaults), self.model.over_classes(classes)

    def _check_predictions(self, rows: Indices) -> None:
        """Raise if the model fails on these rows, rather than let them be left out."""
        for method in ("predict", "predict_proba", "decision_function"):
            if hasattr(self.model, method):
                values = getattr(self.model, method)(take_rows(self.X, rows))
                if is_missing(np.ravel(values)).any():
                    raise ValueError(
                        f"The model's {method} gives NaN for some rows, so they can't "
                        "be scored. Check X for missing or extreme values."
                    )
