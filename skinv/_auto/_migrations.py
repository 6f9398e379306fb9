"""Update this package's objects as they are loaded from a file of an older release.

A saved object's *state* is the dict of its attributes, and is stamped with the version
of the saved format. Each step below is registered for a class, and changes a state from
the version before `to` into the version `to`. `added_attributes` gives the values that
new attributes have in an older object. `renamed_attributes` takes ``old="new"``.

`_BaseAuto` is the base of the automatic estimators. A step uses the attributes' names
of its own version, and the renames at the end of this file give today's names.
"""

from .._core._migration import State, added_attributes, migration, renamed_attributes
from ..metrics._migrations import format_3_outcome, summarise_format_3
from ..preprocessing import Column
from ._base import _BaseAuto
from ._check import Check, Verdict
from ._extrapolator import _Extrapolator
from ._imputer import _GaussianImputer
from ._known import _KnownSites, _SiteCodes
from ._summaries import _HeldOutScores


@migration(_BaseAuto, to=3)
def _mark_errors_as_absent(state: State) -> None:
    """Set "_errors", the held-out errors, to None if the older model kept none."""
    state.setdefault("_errors", None)


@migration(_BaseAuto, to=4)
def _add_outcome_and_defaults(state: State) -> None:
    """Add the parameters and the fitted attributes that came with version 4.

    That version added targets that are counts, separate predictions for the sites that
    were seen in training, and the summaries that the method `check` compares new rows
    with.

    An older model had none of these, so the new parameters get their defaults, and the
    new fitted attributes are None.
    """
    _move_columns_to_encoder(state)
    # Before version 4, a target was classes if the model had "classes_", and otherwise
    # continuous. "_errors" held the held-out rows' targets and predictions. From
    # version 4 on, it holds only a summary of the errors, such as their quantiles.
    outcome = format_3_outcome(state.get("classes_"))
    state["_outcome"] = outcome
    state["_errors"] = summarise_format_3(state["_errors"], outcome)
    # This parameter asks a fit for the separate predictions at the training sites.
    state["known_sites"] = True
    # `loss` is a parameter of the regressor. A fitted regressor has "_target_range",
    # and a fitted classifier has "classes_". An unfitted model has neither and could be
    # either, so it gets `loss` too, which a classifier ignores.
    if "_target_range" in state or "classes_" not in state:
        state["loss"] = "squared_error"
    # "_known" makes the predictions for the training sites. "_usual" is the reference
    # profile of the training rows. "_filler" imputes missing values. "_line" is a
    # linear model that extrapolates beyond the training range. "_scores" holds the
    # held-out metrics of each environment.
    for name in ("_known", "_usual", "_filler", "_line", "_scores"):
        state[name] = None
    # The model of the size of a row's error, which only some older models had.
    state.setdefault("_difficulty", None)


def _move_columns_to_encoder(state: State) -> None:
    """Move the description of how each column is parsed into the table encoder.

    Before version 4, the command ``skinv fit`` kept that description in the model's
    "file_layout_". A model that was fitted in Python has no layout. The layout's
    "features" hold a dict for each column, and its "habits" hold the file's decimal
    mark, order of dates and separator. Its "missing" lists the codes for a missing
    value. The table encoder is the model's "encoder_".
    """
    # Version 4 added two parameters: "encoder" takes the user's own table encoder, and
    # "keep" names the columns that must not be dropped.
    state["encoder"] = None
    state["keep"] = None
    layout = state.get("file_layout_")
    if not layout:
        return
    formats = layout["habits"]
    format_by_kind = {"numbers": formats["decimal"], "dates": formats["dates"]}

    def column(
        name: str, kind: str, levels: list[str] | None, as_typed: bool
    ) -> Column:
        """Turn one of the layout's dicts into a `Column`. Its keys are the arguments.

        `levels` lists a text column's categories, and is None for other columns. The
        added category "" stands for a missing value. `coverage` is the share of the
        training rows that had a listed category. `as_typed` means that even "NA" is a
        category, rather than a missing value.
        """
        return Column(
            name,
            kind,
            layout["missing"],
            format=format_by_kind.get(kind),
            levels=[*(levels or []), ""],
            coverage=0 if levels is None else 1,
            as_typed=as_typed,
        )

    columns = [column(**each) for each in layout["features"]]
    # If the model was later refitted on other columns, the layout no longer applies.
    if [each.name for each in columns] != state["encoder_"]._names:
        del state["file_layout_"]
        return
    state["encoder_"].columns_ = columns
    # The layout keeps only the entries that the encoder has no use for: how to parse
    # the target, the column of environments, the separator, and the duplicates setting.
    state["file_layout_"] = {
        "target": column(**layout["target"]),
        "groups": layout["groups"],
        "separator": formats["separator"],
        "duplicates": layout["duplicates"],
    }


# `_KnownSites` predicts for the training sites. Version 5 added a summary of its
# held-out errors, and its held-out metrics.
added_attributes(_KnownSites, to=5, summary=None, scores=None)
# For an event with competing causes, `other_causes` has the metrics of all causes but
# the first.
added_attributes(_HeldOutScores, to=5, other_causes=[])


@migration(Check, to=5)
def _add_verdict_and_levels(state: State) -> None:
    """Derive a check's verdict from its `ok`, and add an empty table of levels.

    A `Check` is the result of checking a batch of new rows. Its table "levels" compares
    the observed total of the target with the predicted total. Older checks made no such
    comparison, and could only pass or fail.
    """
    verdict = Verdict.PASSED if state["ok"] else Verdict.FAILED
    state["verdict"] = verdict.value
    state["tables"]["levels"] = []


# Version 6 only renamed attributes.
renamed_attributes(_BaseAuto, to=6, _line="_extrapolator")
# `ranges` holds each column's least and greatest value in training.
renamed_attributes(_Extrapolator, to=6, ends="ranges")
# `is_complete` marks the columns that had almost no missing values in training.
renamed_attributes(_GaussianImputer, to=6, ends="ranges", were_whole="is_complete")
# `is_counted` marks the environments that are large enough to base a forecast on.
renamed_attributes(_HeldOutScores, to=6, counts="is_counted")
# `_SiteCodes` makes the columns that identify a row's environment to a model.
# `with_indicator` lists the environments that have an indicator column of their own.
renamed_attributes(_SiteCodes, to=6, marked="with_indicator")
renamed_attributes(_BaseAuto, to=6, _usual="_reference_profile", _filler="_imputer")
