"""The steps that bring this package's saved objects up to today's format."""

from .._core._migration import State, added_attributes, migration, renamed_attributes
from ._anchor_boosting import _BaseBoosting
from ._hazards import _HazardModel
from ._network import _Network

added_attributes(_BaseBoosting, to=4, _fill=None)


@migration(_HazardModel, to=5)
def _add_time_varying_effects(state: State) -> None:
    if "common_" in state:  # it is fitted
        state["varying_"] = []


renamed_attributes(_BaseBoosting, to=6, _fill="_medians")
renamed_attributes(_Network, to=6, ramps="splines", ramps_="spline_")
renamed_attributes(
    _HazardModel,
    to=6,
    turn="change_point",
    course="outcome",
    course_="outcome_",
    common_="baseline_hazards_",
    varying_="time_varying_",
)
