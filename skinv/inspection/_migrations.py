"""The steps that bring this package's saved objects up to today's format."""

from .._core._migration import added_attributes
from ._explain import Explanation
from ._terms import _Terms

added_attributes(Explanation, to=5, _levels={})
added_attributes(_Terms, to=5, reference=None, shares=())
