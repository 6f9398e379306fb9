"""Update a fitted model for the one environment where it is used.

`adapt` chooses one of four adapted models, which share the fit in ``_base.py``.
Classifiers and regressors take the steps in ``_steps.py``. Models of counts and of
times to an event take the one step in ``_factor.py``.
"""

from . import _migrations  # noqa: F401 (it registers its steps)
from ._adapt import adapt
from ._estimators import AdaptedClassifier, AdaptedRegressor
from ._rates import AdaptedRate, AdaptedSurvival
from ._record import Adaptation

__all__ = [
    "Adaptation",
    "AdaptedClassifier",
    "AdaptedRate",
    "AdaptedRegressor",
    "AdaptedSurvival",
    "adapt",
]
