"""What kind of target there is, and all that follows from that.

Each kind is one `Outcome` in a file of its own. Other packages call its methods, and
never ask which kind they hold.
"""

from . import _migrations  # noqa: F401 (it registers its steps)
from ._base import Metric, Outcome, Responses
from ._binary import Binary, of_classes
from ._calibration import FLOOR
from ._censoring import as_times, concordance, incidence_curve, is_timed
from ._classes import Multiclass
from ._codes import describe_codes, find_codes
from ._continuous import Continuous, HeavyTailed, Median, MultiOutput, Transformed
from ._counts import Counts, explained_deviance, exposure_for
from ._discrete_time import DiscreteTimeSurvival, as_hazards, as_risks
from ._estimates import Measures, _Estimates
from ._positive import Positive
from ._resolve import (
    averaged_columns,
    can_serve,
    estimator_task,
    guess_task,
    holds_amounts,
    outcome_of,
    own_scale,
    read_target,
    training_target,
)
from ._stays import Stays
from ._survival import Survival

__all__ = [
    "FLOOR",
    "Binary",
    "Continuous",
    "Counts",
    "DiscreteTimeSurvival",
    "HeavyTailed",
    "Measures",
    "Median",
    "Metric",
    "MultiOutput",
    "Multiclass",
    "Outcome",
    "Positive",
    "Responses",
    "Stays",
    "Survival",
    "Transformed",
    "_Estimates",
    "as_hazards",
    "as_risks",
    "as_times",
    "averaged_columns",
    "can_serve",
    "concordance",
    "describe_codes",
    "estimator_task",
    "explained_deviance",
    "exposure_for",
    "find_codes",
    "guess_task",
    "holds_amounts",
    "incidence_curve",
    "is_timed",
    "of_classes",
    "outcome_of",
    "own_scale",
    "read_target",
    "training_target",
]
