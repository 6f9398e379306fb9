"""What a `Validation` holds, for the plots and the page that it is drawn as.

`Validation` itself imports those, so they know it only by this base class.
"""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from .._core._types import Floats
from .._reporting._report import Report
from ..metrics._estimates import Forecast
from ..metrics._names import metric_label
from ..shift import ShiftDescription
from ..shortcuts import ShortcutReport
from ._evidence import HeldOutResults


@dataclass(repr=False, eq=False, kw_only=True)
class BaseValidation(Report):
    """`Validation` documents the public fields."""

    best_model: str
    predictions: dict[str, NDArray[Any]]
    methods: str
    shift: ShiftDescription | None = None
    shortcuts: ShortcutReport | None = None
    _evidence: HeldOutResults  # the held-out predictions and their metrics
    _subject: str  # the opening sentences, on what was predicted

    def _tabulated_forecast(self, metric: str, model: str | None = None) -> Forecast:
        """Return the forecast in the tables, which a saved report must keep giving."""
        model = model or self.best_model
        for row in self.tables["forecast"]:
            if row["model"] == model and row["metric"] == metric_label(metric):
                return Forecast._make(row[name] for name in Forecast._fields)
        return self._evidence.forecast(model, metric)

    def _withheld_environments(self) -> list[object]:
        """Name those whose observed outcomes a reader may not see."""
        # Suppression copies the rows that it blanks, and shares the others.
        pairs = zip(
            self.tables["environments"], self._public["environments"], strict=True
        )
        return [row["environment"] for row, public in pairs if row is not public]

    def _observed_expected(self, model: str | None = None) -> tuple[Floats, Floats]:
        """Return each held-out row's outcome and prediction, for a calibration."""
        evidence = self._evidence
        evidence.find(model=model)  # for its message about an unknown model
        model = model or evidence.best
        if not evidence.record.predicts(model):
            raise ValueError(
                f"{model!r} gives no probabilities. Wrap it in CalibratedClassifierCV."
            )
        return evidence.record.observed_expected(model)
