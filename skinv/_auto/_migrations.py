"""The steps that bring this package's saved objects up to today's format."""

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
def _add_errors(state: State) -> None:
    state.setdefault("_errors", None)


@migration(_BaseAuto, to=4)
def _update_auto(state: State) -> None:
    """Format 4 added counts, the blend for known sites, and what `check` needs."""
    _move_layout(state)
    outcome = format_3_outcome(state.get("classes_"))
    state["_outcome"] = outcome
    state["_errors"] = summarise_format_3(state["_errors"], outcome)
    state["known_sites"] = True
    # An unfitted model doesn't tell its kind, and a spare `loss` does no harm.
    if "_target_range" in state or "classes_" not in state:
        state["loss"] = "squared_error"
    for name in ("_known", "_usual", "_filler", "_line", "_scores"):
        state[name] = None
    state.setdefault("_difficulty", None)


def _move_layout(state: State) -> None:
    """Move the columns' types and formats, which `skinv fit` kept, to the encoder."""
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
    if [each.name for each in columns] != state["encoder_"]._names:  # it was refitted
        del state["file_layout_"]
        return
    state["encoder_"].columns_ = columns
    state["file_layout_"] = {
        "target": column(**layout["target"]),
        "groups": layout["groups"],
        "separator": formats["separator"],
        "duplicates": layout["duplicates"],
    }


added_attributes(_KnownSites, to=5, summary=None, scores=None)
added_attributes(_HeldOutScores, to=5, other_causes=[])


@migration(Check, to=5)
def _add_verdict(state: State) -> None:
    verdict = Verdict.PASSED if state["ok"] else Verdict.FAILED
    state["verdict"] = verdict.value
    state["tables"]["levels"] = []


renamed_attributes(_BaseAuto, to=6, _line="_extrapolator")
renamed_attributes(_Extrapolator, to=6, ends="ranges")
renamed_attributes(_GaussianImputer, to=6, ends="ranges", were_whole="is_complete")
renamed_attributes(_HeldOutScores, to=6, counts="is_counted")
renamed_attributes(_SiteCodes, to=6, marked="with_indicator")
renamed_attributes(_BaseAuto, to=6, _usual="_reference_profile", _filler="_imputer")
