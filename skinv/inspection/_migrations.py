"""The steps that bring this package's saved objects up to the current saved format.

Each call registers a step, which runs when an object from before format `to` is loaded.
`added_attributes` gives new attributes their values, and `renamed_attributes` maps each
old name to its new one.

An `Explanation` is the report on which columns drive a model's predictions. A `_Terms`
holds the terms that one column contributes to a linear equation, such as an indicator
for each of its categories.
"""

from .._core._migration import added_attributes, renamed_attributes
from ._explain import Explanation
from ._terms import _Terms

# For each text column, `_levels` lists the categories that enough subjects share to be
# shown. An older explanation has no such lists, and withholds no category.
added_attributes(Explanation, to=5, _levels={})
# `reference` is the commonest category, and `shares` has each category's share of the
# training rows. Without these, an unseen category is treated as the commonest category.
added_attributes(_Terms, to=5, reference=None, shares=())

# `_background` holds the typical rows with which an explained row is compared.
renamed_attributes(Explanation, to=6, _usual="_background", _levels="_common_levels")
# `has_missing_term` says whether the column has an indicator of missing values.
renamed_attributes(_Terms, to=6, marks_gaps="has_missing_term")
