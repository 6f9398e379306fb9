"""Every private name of scikit-learn that skinv uses, so that one file can break."""

from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import (
    Interval,
    RealNotInt,
    StrOptions,
    validate_params,
)
from sklearn.utils.validation import _check_method_params as take_params

__all__ = [
    "Interval",
    "RealNotInt",
    "StrOptions",
    "take_params",
    "take_rows",
    "validate_params",
]
