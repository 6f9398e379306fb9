"""Convert the held-out errors that old models and reports saved.

Version 3 of the saved format kept every held-out row's target and prediction. Later
versions keep only an `_ErrorSummary`, which has the quantiles of the errors and a table
of calibration. The migrations of the automatic and adapted models, and of the reports,
call these functions.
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
    """Return the outcome of a format 3 model, from its classes. None is a regressor."""
    if classes is None:
        return Continuous()
    return of_classes(classes)


def summarise_format_3(
    errors: SimpleNamespace | None, outcome: Outcome
) -> _ErrorSummary | None:
    """Summarise the held-out rows so that intervals and sets stay exactly as they were.

    `errors` has each row's `y`, `predicted`, `sample_weight`, environment (`index`) and
    expected size of error (`scales`). To answer as format 3 did, the summary keeps
    every score, gives intervals no lower bound, and has no thresholds by class.
    """
    if errors is None:
        return None
    sites = Sites.of(errors.index, errors.sample_weight)
    record = HeldOutPredictions.of(outcome, errors.y, sites, {})
    record = record.with_prediction("model", errors.predicted)
    return _ErrorSummary.of(
        record, "model", errors.scales, grid=None, lowest=-np.inf, by_class=False
    )
