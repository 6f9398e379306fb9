"""What the migrations of fitted models and reports need of format 3's metrics."""

from typing import Any

import numpy as np

from .._core._sites import Sites
from .._outcomes import Continuous, Outcome, of_classes
from ._record import HeldOutPredictions
from ._summary import _ErrorSummary

# Format 3 raised probabilities by this much before it took their logarithm.
FORMAT_3_FLOOR = 1e-4


def format_3_outcome(classes: Any) -> Outcome:
    """Return the outcome of a model that kept only its classes, or None."""
    if classes is None:
        return Continuous()
    return of_classes(classes)


def summarise_format_3(errors: Any, outcome: Outcome) -> _ErrorSummary | None:
    """Keep every quantile and no bound, so that intervals stay just as they were."""
    if errors is None:
        return None
    sites = Sites.of(errors.index, errors.sample_weight)
    record = HeldOutPredictions.of(outcome, errors.y, sites, {})
    record = record.with_prediction("model", errors.predicted)
    options: Any = {"grid": None, "lowest": -np.inf, "target": None}
    return _ErrorSummary.of(record, "model", errors.scales, **options)
