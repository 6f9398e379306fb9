"""Measures of invariance, and scorers that know about environments."""

# The private classes are here so that pickles can name them by this package.
from ._by_environment import environment_scores
from ._conformal import _Difficulty as _Difficulty
from ._conformal import _HeldOutErrors as _HeldOutErrors
from ._eirs import eirs, expected_labels
from ._estimates import _Estimates as _Estimates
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

__all__ = [
    "eirs",
    "environment_scorer",
    "environment_scores",
    "expected_labels",
    "extrapolation_scorer",
    "invariance_scorer",
    "transfer_scorer",
]
