"""The steps that bring this package's saved objects up to the current saved format.

Each call registers a step, which runs when an object from before format `to` is loaded.
`added_attributes` gives new attributes their values, and `renamed_attributes` maps each
old name to its new one.
"""

from .._core._migration import added_attributes, renamed_attributes
from ._explain import Explanation
from ._terms import _Terms

added_attributes(Explanation, to=5, _levels={})
added_attributes(_Terms, to=5, reference=None, shares=())

renamed_attributes(Explanation, to=6, _usual="_background", _levels="_common_levels")
renamed_attributes(_Terms, to=6, marks_gaps="has_missing_term")
