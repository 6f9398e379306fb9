"""Update this package's objects as they are loaded from a file of an older release.

A saved object's *state* is the dict of its attributes, and is stamped with the version
of the saved format. Each step below is registered for a class, and changes a state from
the version before `to` into the version `to`. `added_attributes` gives the values that
new attributes have in an older object. `renamed_attributes` takes ``old="new"``.
"""

from .._core._migration import State, added_attributes, migration, renamed_attributes
from ._anchor_boosting import _BaseBoosting
from ._hazards import _HazardModel
from ._network import _Network

# `_BaseBoosting` is the base class of the anchor boosting estimators. Version 4 added
# each column's median, which replaces its missing values. With None, they stay missing.
added_attributes(_BaseBoosting, to=4, _fill=None)


@migration(_HazardModel, to=5)
def _add_time_varying_effects(state: State) -> None:
    """Give an older model an empty list of effects that vary over time.

    A `_HazardModel` predicts the hazard of an event in each interval of time. Its
    "varying_" lists the columns whose hazard ratios differ between the intervals.
    """
    # Only a fitted model has "common_", its baseline hazards.
    if "common_" in state:
        state["varying_"] = []


renamed_attributes(_BaseBoosting, to=6, _fill="_medians")
# `_Network` is a small neural network. `splines` says whether its inputs include a
# linear spline basis, and `spline_` is the fitted transformer that makes that basis.
renamed_attributes(_Network, to=6, ramps="splines", ramps_="spline_")
renamed_attributes(
    _HazardModel,
    to=6,
    turn="change_point",  # the time after which a second model predicts the hazards
    course="outcome",  # the causes and the intervals of time, as a parameter
    course_="outcome_",  # the causes and the intervals that the fit used
    common_="baseline_hazards_",
    varying_="time_varying_",
)
