"""The steps that bring this package's saved objects up to today's format."""

from .._core._migration import State, added_attributes, migration
from ._anchor_boosting import _BaseBoosting
from ._hazards import _HazardModel

added_attributes(_BaseBoosting, to=4, _fill=None)


@migration(_HazardModel, to=5)
def _add_varying_effects(state: State) -> None:
    if "common_" in state:
        state["varying_"] = []
