"""The steps that bring this package's saved objects up to today's format."""

from .._core._migration import added_attributes
from ._estimates import _Estimates

added_attributes(_Estimates, to=5, power=None)
