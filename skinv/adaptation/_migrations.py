"""Update adapted models as they are loaded from a file of an older release.

An *adapted model* is what `adapt` returns: a fitted model, called the *original*,
together with adjustments that were learnt from the rows of one site. It keeps the
original in ``estimator``. `_BaseAdapted` is the base class of all adapted models, and
`_AdaptedInSteps` is the base class of the adapted classifiers and regressors.

A function marked ``@migration(Class, to=n)`` runs when an instance from before saved
format n is loaded. It edits `state`, the dictionary of the instance's attributes, and
uses the names that the attributes had at that time. The renames at the end of this
file give today's names.
"""

import numpy as np

from .._core._migration import State, migration, renamed_attributes
from .._outcomes import Continuous, Multiclass
from ..metrics import _ErrorSummary
from ..metrics._migrations import FORMAT_3_FLOOR, summarise_format_3
from ._base import _BaseAdapted
from ._correction import _LocalCorrection
from ._rates import AdaptedSurvival
from ._recalibration import _Recalibration
from ._steps import _AdaptedInSteps


def _is_fitted(state: State) -> bool:
    """Return whether the saved model was fitted. Only a fit sets ``adaptation_``."""
    return "adaptation_" in state


@migration(_AdaptedInSteps, to=4)
def _add_outcomes_and_summaries(state: State) -> None:
    """Add the outcomes, and replace the stored held-out rows by their summaries.

    Format 4 added two outcomes. "_outcome" describes the adapted model's target.
    "_scale" describes the original's target, and so lacks any classes that occur only
    at the site. `Multiclass` is an outcome with one logit for each class, and
    `Continuous` is the outcome of a regressor.
    """
    # "file_layout_" described the data file that the command ``skinv fit`` had read.
    # The original has its own copy of that description.
    state.pop("file_layout_", None)
    if not _is_fitted(state):
        return

    # Format 3 adapted a classifier on its log probabilities. It first added a small
    # constant, `FORMAT_3_FLOOR`, to each probability, to avoid the logarithm of 0. The
    # outcomes keep that constant, so that the model predicts as it did. A regressor was
    # adapted on the scale of its target.
    if "classes_" in state:
        # "classes_" is sorted, but the logits have the original's classes first and the
        # site's new classes last. "_columns" holds each class's position among the
        # logits, so sorting by "_columns" puts the classes in the order of the logits.
        logit_order = np.argsort(state["_columns"])
        classes = state["classes_"][logit_order]
        state["_outcome"] = Multiclass(classes, FORMAT_3_FLOOR)
        state["_scale"] = Multiclass(state["estimator"].classes_, FORMAT_3_FLOOR)
    else:
        state["_outcome"] = Continuous()
        state["_scale"] = state["_outcome"]
    # "_is_positive" said whether the target is never negative. It is replaced by
    # "_lowest", the lower bound of predictions and intervals.
    state["_lowest"] = 0.0 if state.pop("_is_positive") else -np.inf

    # In format 3, "_errors" held the targets and predictions of held-out rows, or None.
    # In format 4 it holds only the quantiles of their errors, from which conformal
    # intervals and sets are made. A summary's `usual` field has those quantiles.
    errors = summarise_format_3(state["_errors"], state["_outcome"])
    state["_errors"] = None if errors is None else errors.usual
    state["_validated"] = None
    # The parameter "validation" is None, or the report that `validate` made for the
    # original. "_validated" summarises the held-out errors of that report's best model.
    report = state["validation"]
    if report is not None:
        record = report._evidence.record
        # `record` holds the held-out targets and predictions. `predicts` is false for a
        # model that only names classes or ranks rows, whose errors can't be summarised.
        if record.predicts(report.best_model):
            state["_validated"] = _ErrorSummary.of(record, report.best_model)


@migration(_LocalCorrection, to=4)
def _add_task(state: State) -> None:
    """Add "task", which says whether a local correction is for classes or numbers.

    A local correction is the adjustment that depends on the features. It has one
    intercept for each class of a classifier, and a single intercept for a regressor.
    """
    has_logits = len(state["intercept"]) > 1
    state["task"] = "classification" if has_logits else "regression"


@migration(_BaseAdapted, to=5)
def _add_site(state: State) -> None:
    """Mark the model as adapted to an unnamed new site, as all older models were.

    ``adapted_to_`` lists the names of the sites that the model was adapted to.
    "_as_known" says whether the original has predictions of its own for the site,
    because the site was among its training environments.
    """
    if _is_fitted(state):
        state.update(adapted_to_=[], _as_known=False)


@migration(_AdaptedInSteps, to=6)
def _add_recent_level(state: State) -> None:
    """Rename "_recent" to "_recent_level", or add that attribute with the value 0.

    A user can pass ``periods``, such as each row's month, to `adapt`. The model then
    learns a further intercept for the period to come, which this attribute holds. A
    model that was saved before ``periods`` existed has no such intercept.
    """
    if _is_fitted(state):
        state["_recent_level"] = state.pop("_recent", np.zeros(1))


# Each keyword below is an attribute's name in format 5. Its value is today's name.
renamed_attributes(_BaseAdapted, to=6, _as_known="_is_known_site")
renamed_attributes(
    _AdaptedInSteps,
    to=6,
    _link="_association",  # the association of the shortcuts with the class at the site
    _lowest="_lower_bound",
    _retrained="_self_trained",  # a linear model, trained on the predicted classes
    _scale="_original_outcome",
    _shift="_recalibration",  # the new intercept and slope
)
# `AdaptedSurvival` is the adapted model for times to an event. Its outcome describes
# that target.
renamed_attributes(AdaptedSurvival, to=6, _course="_outcome")
# The attribute holds the recalibration's slope minus 1.
renamed_attributes(_Recalibration, to=6, tilt="slope_change")
