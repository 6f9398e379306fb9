"""Convert the held-out errors that models and reports saved in format 3.

That format kept every held-out row, where later ones keep an `_ErrorSummary`. The
migrations of the automatic and adapted models, and of the reports, call these
functions.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._sites import Sites
from .._outcomes import Continuous, Outcome, of_classes
from ._record import HeldOutPredictions
from ._summary import _ErrorSummary

# Format 3 raised probabilities by this much before it took their logarithm.
FORMAT_3_FLOOR = 1e-4


def format_3_outcome(classes: NDArray[Any] | None) -> Outcome:
    """Return the outcome of a model that kept only its classes, if it had any."""
    if classes is None:
        return Continuous()
    return of_classes(classes)


def summarise_format_3(
    errors: SimpleNamespace | None, outcome: Outcome
) -> _ErrorSummary | None:
    """Summarise the held-out rows so that intervals and sets stay exactly as they were.

    That takes every score, no lower bound and no thresholds by class.
    """
    if errors is None:
        return None
    sites = Sites.of(errors.index, errors.sample_weight)
    record = HeldOutPredictions.of(outcome, errors.y, sites, {})
    record = record.with_prediction("model", errors.predicted)
    return _ErrorSummary.of(
        record, "model", errors.scales, grid=None, lowest=-np.inf, by_class=False
    )
