"""The paper's experiments, and the settings that they selected."""

from ._reproduce import reproduce
from ._tuned import tuned_estimator

__all__ = ["reproduce", "tuned_estimator"]
