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
    """Version 4 added counts, the blend for known sites, and what `check` needs.

    An older model had none of these, so the new parameters get their defaults, and the
    new fitted attributes are None.
    """
    _move_columns_to_encoder(state)
    # Before version 4, a target was classes if the model had "classes_", and otherwise
    # continuous. "_errors" held the held-out rows themselves, and now gets a summary.
    outcome = format_3_outcome(state.get("classes_"))
    state["_outcome"] = outcome
    state["_errors"] = summarise_format_3(state["_errors"], outcome)
    state["known_sites"] = True
    # `loss` is a parameter of the regressor. A fitted regressor has "_target_range",
    # and a fitted classifier has "classes_". An unfitted model has neither and could be
    # either, so it gets `loss` too, which a classifier ignores.
    if "_target_range" in state or "classes_" not in state:
        state["loss"] = "squared_error"
    # These are the blend for known sites, the reference profile, the imputer, the
    # extrapolator and the held-out scores.
    for name in ("_known", "_usual", "_filler", "_line", "_scores"):
        state[name] = None
    # The model of the size of a row's error, which only some older models had.
    state.setdefault("_difficulty", None)


def _move_columns_to_encoder(state: State) -> None:
    """Move the description of how each column is parsed into the table encoder.

    Before version 4, the command ``skinv fit`` kept that description in the model's
    "file_layout_". A model that was fitted in Python has no layout. The layout's
    "features" hold a dict for each column, and its "habits" hold the file's decimal
    mark, order of dates and separator.
    """
    # Version 4 added these two parameters.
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

        The level "" stands for a missing value. `coverage` is the share of the rows
        that have one of the listed levels, and `as_typed` means that even "NA" is a
        level.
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
    # The layout keeps only what concerns the file, and not the features.
    state["file_layout_"] = {
        "target": column(**layout["target"]),
        "groups": layout["groups"],
        "separator": formats["separator"],
        "duplicates": layout["duplicates"],
    }


# Version 5 added the known sites' held-out summaries, and scores for competing causes.
added_attributes(_KnownSites, to=5, summary=None, scores=None)
added_attributes(_HeldOutScores, to=5, other_causes=[])


@migration(Check, to=5)
def _add_verdict_and_levels(state: State) -> None:
    """Derive a check's verdict from its `ok`, and add an empty table of levels.

    The levels are observed and expected totals, which older checks did not compare.
    """
    verdict = Verdict.PASSED if state["ok"] else Verdict.FAILED
    state["verdict"] = verdict.value
    state["tables"]["levels"] = []


# Version 6 only renamed attributes.
renamed_attributes(_BaseAuto, to=6, _line="_extrapolator")
renamed_attributes(_Extrapolator, to=6, ends="ranges")
renamed_attributes(_GaussianImputer, to=6, ends="ranges", were_whole="is_complete")
renamed_attributes(_HeldOutScores, to=6, counts="is_counted")
renamed_attributes(_SiteCodes, to=6, marked="with_indicator")
renamed_attributes(_BaseAuto, to=6, _usual="_reference_profile", _filler="_imputer")
