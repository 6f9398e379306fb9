"""The steps that bring this package's saved objects up to today's format."""

from .._core._migration import added_attributes, renamed_attributes
from ._explain import Explanation
from ._terms import _Terms

added_attributes(Explanation, to=5, _levels={})
added_attributes(_Terms, to=5, reference=None, shares=())

renamed_attributes(Explanation, to=6, _usual="_background", _levels="_common_levels")
renamed_attributes(_Terms, to=6, marks_gaps="has_missing_term")
