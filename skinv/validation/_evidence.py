"""Held-out predictions and their measures, from which every verdict is drawn."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._text import format_names, printable
from .._outcomes import Measures, Metric, Outcome, _Estimates, evaluator_of
from ..metrics import HeldOutPredictions
from ..metrics._estimates import Forecast, forecast
from ..metrics._names import everyday

COVERAGE = 0.9


@dataclass(eq=False, kw_only=True)
class HeldOutResults(VersionedStateMixin):
    """The `record`, each model's `measures`, and the names of the two baselines.

    `asked` names the user's scorers, and `existing` any scores that are there only to
    be beaten. `fingerprints` tell the user's models apart.
    """

    record: HeldOutPredictions
    measures: dict[str, Measures]
    constant: str
    linear: str | None = None
    asked: list[str] = field(default_factory=list)
    fingerprints: dict[str, str] = field(default_factory=dict)
    existing: tuple[str, ...] = ()
    refitted: tuple[str, ...] = ()  # the models that will learn from all environments
    noun: str = "environment"  # what the user calls one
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
        others = self.constant, self.linear, *self.existing
        return [model for model in self.measures if model not in others]

    @property
    def headline(self) -> str:
        """The metric that is forecast."""
        return self._first_measured(
            evaluator_of(self.outcome).headlines, self.best, self.constant
        )

    @property
    def criterion(self) -> str:
        """The metric that judges the best model."""
        return self.criterion_of(self.best, self.constant)

    def criterion_of(self, *models: str) -> str:
        """Return the metric that compares just those, whatever form others have."""
        return self._first_measured(evaluator_of(self.outcome).criteria, *models)

    @property
    def preferences(self) -> list[str]:
        """The metrics that could rank models, from the most wanted."""
        return [name.removeprefix("neg_") for name in self.asked] + evaluator_of(
            self.outcome
        ).criteria

    def _first_measured(self, standard: list[str], *models: str) -> str:
        wanted = [*self.preferences[: len(self.asked)], *standard]
        shared = [m for m in wanted if all(m in self.measures[n] for n in models)]
        has_value = (
            m for m in shared if all(np.isfinite(self.mean(n, m)) for n in models)
        )
        return next(has_value, shared[-1])

    def about(self, metric: str) -> Metric:
        direction = -1 if f"neg_{metric}" in self.asked else 1
        return evaluator_of(self.outcome).metrics.get(metric, Metric(direction))

    def mean(self, model: str, metric: str) -> float:
        return self.sites.average(self.measures[model][metric].values)

    def merit(self, model: str) -> tuple[int, float]:
        """Return a key that is greatest for the best model of the most wanted form."""
        metric = self.criterion_of(model, self.constant)
        value = self.about(metric).direction * self.mean(model, metric)
        return -self.preferences.index(metric), value

    def forecast(
        self,
        model: str,
        metric: str,
        coverage: float = COVERAGE,
        n_rows: int | None = None,
    ) -> Forecast:
        found, counts = self.measures[model][metric], self.sites.is_counted
        return forecast(
            found, counts, coverage, n_rows, is_refitted=model in self.refitted
        )

    def name(self, place: Any) -> str:
        return self.named(self.sites.keys[place])

    def named(self, environment: Any) -> str:
        """Name it so that, in a sentence, a number is not taken for a score."""
        text = printable(environment)
        return text if any(map(str.isalpha, text)) else f"{self.noun} {text}"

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
