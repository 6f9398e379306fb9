"""Held-out predictions and their measures, from which every verdict is drawn."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._text import format_names, printable
from .._outcomes import Measures, Metric, Outcome, _Estimates
from ..metrics import HeldOutPredictions
from ..metrics._estimates import Forecast, forecast
from ..metrics._names import everyday


@dataclass(eq=False, kw_only=True)
class _Evidence(VersionedStateMixin):
    """The `record`, each model's `measures`, and the names of the two baselines.

    `asked` names the user's scorers. `fingerprints` tell the user's models apart.
    """

    record: HeldOutPredictions
    measures: dict[str, Measures]
    constant: str
    linear: str | None = None
    asked: list[str] = field(default_factory=list)
    fingerprints: dict[str, str] = field(default_factory=dict)
    best: str = ""  # of the user's models, once they have been compared

    @property
    def outcome(self) -> Outcome:
        return self.record.outcome

    @property
    def sites(self) -> Sites:
        return self.record.sites

    @property
    def own(self) -> list[str]:
        """The user's models."""
        return [m for m in self.measures if m not in (self.constant, self.linear)]

    @property
    def headline(self) -> str:
        """The metric that is forecast."""
        return self._first_measured(self.outcome.headlines)

    @property
    def criterion(self) -> str:
        """The metric that ranks the models."""
        return self._first_measured(self.outcome.criteria)

    def _first_measured(self, standard: list[str]) -> str:
        asked = [name.removeprefix("neg_") for name in self.asked]
        return next(
            metric
            for metric in [*asked, *standard]
            if all(
                metric in found
                and np.isfinite(self.sites.average(found[metric].values))
                for found in self.measures.values()
            )
        )

    def about(self, metric: str) -> Metric:
        direction = -1 if f"neg_{metric}" in self.asked else 1
        return self.outcome.metrics.get(metric, Metric(direction))

    def mean(self, model: str, metric: str) -> float:
        return self.sites.average(self.measures[model][metric].values)

    def merit(self, model: str) -> float:
        return self.about(self.criterion).direction * self.mean(model, self.criterion)

    def forecast(self, found: _Estimates) -> Forecast:
        return forecast(found, self.sites.counts, 0.9)

    def name(self, environment: Any) -> str:
        """Name it so that, in a sentence, a number is not taken for a score."""
        text = printable(self.sites.keys[environment])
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
