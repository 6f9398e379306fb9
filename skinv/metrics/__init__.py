"""Measures of invariance, and scorers that know about environments."""

# The private classes must be imported here, because the oldest saved files refer to
# some of them by this package's name.
from ._by_environment import environment_scores
from ._conformal import _Conformal as _Conformal
from ._difficulty import _Difficulty as _Difficulty
from ._eirs import eirs, expected_labels
from ._leakage import environment_leakage
from ._outcome_scorers import _DevianceScorer as _DevianceScorer
from ._outcome_scorers import _HorizonScorer as _HorizonScorer
from ._outcome_scorers import exposure_scorer, horizon_scorer
from ._record import HeldOutPredictions as HeldOutPredictions
from ._scorers import _EnvironmentScorer as _EnvironmentScorer
from ._scorers import _ExtrapolationScorer as _ExtrapolationScorer
from ._scorers import _InvarianceScorer as _InvarianceScorer
from ._scorers import _TransferScorer as _TransferScorer
from ._scorers import (
    environment_scorer,
    extrapolation_scorer,
    invariance_scorer,
    transfer_scorer,
)
from ._summary import _ErrorSummary as _ErrorSummary

__all__ = [
    "eirs",
    "environment_leakage",
    "environment_scorer",
    "environment_scores",
    "expected_labels",
    "exposure_scorer",
    "extrapolation_scorer",
    "horizon_scorer",
    "invariance_scorer",
    "transfer_scorer",
]
