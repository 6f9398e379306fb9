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

# Format 3 added this constant to each probability, to avoid the logarithm of 0.
FORMAT_3_FLOOR = 1e-4


def format_3_outcome(classes: NDArray[Any] | None) -> Outcome:
    """Return the outcome of a format 3 model. `classes` is None for a regressor."""
    if classes is None:
        return Continuous()
    return of_classes(classes)


def summarise_format_3(
    errors: SimpleNamespace | None, outcome: Outcome
) -> _ErrorSummary | None:
    """Summarise the held-out rows so that intervals and sets stay exactly as they were.

    `errors` has each row's `y`, `predicted`, `sample_weight`, environment (`index`) and
    expected size of error (`scales`). It is None if the model kept no held-out rows,
    and then so is the result.
    """
    if errors is None:
        return None
    sites = Sites.of(errors.index, errors.sample_weight)
    # A record holds the held-out targets, and each model's predictions under the
    # model's name. This record starts with no models, and then gets one, named "model".
    record = HeldOutPredictions.of(outcome, errors.y, sites, {})
    record = record.with_prediction("model", errors.predicted)
    # Three settings reproduce format 3. `grid=None` keeps every row's conformal score,
    # rather than a grid of quantiles. `lowest=-inf` gives intervals no lower bound.
    # `by_class=False` uses one threshold for all classes in a prediction set.
    return _ErrorSummary.of(
        record, "model", errors.scales, grid=None, lowest=-np.inf, by_class=False
    )
