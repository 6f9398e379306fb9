"""Held-out predictions and their measures, from which every verdict is drawn."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._core._groups import verdict_weights
from ..._core._persistence import VersionedStateMixin
from ..._core._text import format_names, printable
from ...metrics._calibration import ByEnvironment
from ...metrics._estimates import _Estimates
from ...metrics._measures import Measures, measure_classes, measure_values
from ...metrics._names import everyday

Responses = Mapping[str, NDArray[Any]]

# 1 where greater is better, and -1 where less is. Others are best at `IDEALS`.
_DIRECTIONS = {
    **dict.fromkeys(["roc_auc", "accuracy", "r2"], 1),
    **dict.fromkeys(["log_loss", "brier_score"], -1),
    **dict.fromkeys(["root_mean_squared_error", "mean_absolute_error"], -1),
}
IDEALS = {
    **dict.fromkeys(["observed_over_expected", "calibration_slope", "slope"], 1),
    **dict.fromkeys(["calibration_intercept", "bias"], 0),
}
# In order of preference, for what is forecast and for what ranks the models.
_HEADLINES = ["root_mean_squared_error", "roc_auc", "accuracy"]
_CRITERIA = ["root_mean_squared_error", "log_loss", "roc_auc", "accuracy"]


@dataclass(eq=False, kw_only=True)
class _Evidence(VersionedStateMixin):
    """It holds the rows that were held out, and the environments that have any.

    `y` is the target, or an index into `classes`. `predicted` has each model's values
    or probabilities, if it gives any. `asked` names the user's scorers.
    """

    y: NDArray[Any]
    classes: Any
    index: NDArray[np.intp]
    environments: list[Any]
    predicted: dict[str, NDArray[np.float64]]
    measures: dict[str, Measures]
    asked: list[str]
    constant: str
    linear: str | None
    best: str = ""  # of the user's models, once they have been compared

    @classmethod
    def of(
        cls,
        y: NDArray[Any],
        classes: NDArray[Any] | None,
        index: NDArray[np.intp],
        responses: Mapping[str, Responses],
        **rest: Any,
    ) -> Self:
        each, method = (
            ByEnvironment(index),
            "predict" if classes is None else "predict_proba",
        )
        return cls(
            y=y if classes is None else np.searchsorted(classes, y),
            classes=classes,
            index=index,
            predicted={
                name: given[method].astype(np.float64)
                for name, given in responses.items()
                if method in given
            },
            measures={
                name: measure(y, classes, given, each)
                for name, given in responses.items()
            },
            **rest,
        )

    @property
    def sizes(self) -> NDArray[np.intp]:
        return next(iter(self.measures[self.constant].values())).sizes

    @property
    def weights(self) -> NDArray[np.float64]:
        return verdict_weights(self.sizes)

    @property
    def counts(self) -> NDArray[np.bool_]:
        """Marks the environments that are more than a few stray rows."""
        return self.weights > 0

    @property
    def is_class(self) -> NDArray[np.bool_]:
        return self.y[:, None] == np.arange(self.n_classes)

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def own(self) -> list[str]:
        """The user's models."""
        return [m for m in self.measures if m not in (self.constant, self.linear)]

    @property
    def headline(self) -> str:
        return self._first_measured(_HEADLINES)

    @property
    def criterion(self) -> str:
        return self._first_measured(_CRITERIA)

    def _first_measured(self, standard: list[str]) -> str:
        counts = self.counts
        asked = [name.removeprefix("neg_") for name in self.asked]
        return next(
            metric
            for metric in [*asked, *standard]
            if all(
                metric in found and np.isfinite(found[metric].values[counts]).any()
                for found in self.measures.values()
            )
        )

    def direction(self, metric: str) -> int:
        if metric in IDEALS:
            return 0
        return _DIRECTIONS.get(metric, -1 if f"neg_{metric}" in self.asked else 1)

    def mean(self, model: str, metric: str) -> float:
        """Average over the environments, which count alike unless they are tiny."""
        values = self.measures[model][metric].values
        known = np.isfinite(values) & self.counts
        return float(np.average(values[known], weights=self.weights[known]))

    def merit(self, model: str) -> float:
        return self.direction(self.criterion) * self.mean(model, self.criterion)

    def name(self, environment: Any) -> str:
        """Name it so that, in a sentence, a number is not taken for a score."""
        text = printable(self.environments[environment])
        return text if any(map(str.isalpha, text)) else f"environment {text}"

    def find(self, metric: str | None, model: str | None) -> tuple[str, _Estimates]:
        """Return the key and the values of the metric that a user names."""
        model = self.best if model is None else model
        if model not in self.measures:
            raise ValueError(
                f"There is no model {model!r}. Choose from "
                f"{format_names(self.measures)}."
            )
        found = self.measures[model]
        keys = {everyday(key)[0].lower(): key for key in found} | {k: k for k in found}
        wanted = str(self.headline if metric is None else metric).removeprefix("neg_")
        if not (key := keys.get(wanted) or keys.get(wanted.lower())):
            raise ValueError(
                f"The metric {metric!r} was not measured for {model!r}. Choose from "
                f"{format_names(found, 30)}, or pass it to validate as scoring."
            )
        return key, found[key]


def measure(
    y: NDArray[Any], classes: NDArray[Any] | None, given: Responses, each: ByEnvironment
) -> Measures:
    if classes is None:
        return measure_values(y, given["predict"].astype(np.float64), each)
    probabilities = given.get("predict_proba")
    scores = given.get("decision_function")
    if probabilities is not None:
        scores = probabilities = probabilities.astype(np.float64)
    elif scores is not None and scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    elif scores is not None and scores.shape[1] != len(classes):  # scores of pairs
        scores = None
    is_class = y[:, None] == classes
    return measure_classes(is_class, given["predict"] == y, probabilities, scores, each)
