"""Turn the evidence into a `Validation`: first its tables, and from those its words."""

from .._core._text import printable
from .._outcomes import Measures
from . import _faults as faults
from ._compare import choose_best, compare_models
from ._contrast import contrast
from ._disclosure import public_tables
from ._evidence import HeldOutResults
from ._findings import in_order
from ._leaks import describe_perfection
from ._methods import describe_methods, describe_subject
from ._optimism import describe_optimism, measure_optimism
from ._participants import describe_participants
from ._result import Validation
from ._scores import forecast_rows, score_rows, threshold_rows
from ._study import Study
from ._subgroups import describe_subgroups, measure_subgroups
from ._verdict import Verdict, describe_forecast, ranks_well


def summarise(
    evidence: HeldOutResults, study: Study, shuffled: dict[str, Measures] | None = None
) -> Validation:
    evidence.noun = printable(study.names[1] or evidence.noun)
    evidence.best = best = choose_best(evidence)
    record, comparison = evidence.record, compare_models(evidence)
    verdict, findings = Verdict(evidence, comparison), list(study.findings)

    metric, found = evidence.find(None, None)
    diagnosis = contrast(record, best, found, evidence.about(metric).direction)
    subgroups = measure_subgroups(evidence, study.subgroups)
    optimism = measure_optimism(evidence, shuffled or {})

    by_model = {m: score_rows(record, each) for m, each in evidence.measures.items()}
    by_group = {
        "environments": by_model[best],
        "diagnosis": diagnosis,
        "subgroups": subgroups,
        "participants": describe_participants(study),
        "thresholds": threshold_rows(evidence, study.thresholds),
    }
    suppressed = public_tables(evidence, study, by_group)
    public = by_group | suppressed

    has_odd_levels, level, slope = any(row.get("level") for row in diagnosis), 0, None
    if record.predicts(best):
        findings += faults.describe_wild_rows(evidence)
        level = faults.level_fault(evidence, has_odd_levels)
        if verdict.is_useful or ranks_well(evidence):
            slope = faults.slope_fault(evidence)
    findings += [
        *verdict.findings(bool(level) or slope is not None, has_odd_levels),
        *describe_forecast(evidence, evidence.forecast(best, metric)),
        *faults.describe_calibration(evidence, level, slope),
        *faults.describe_environments(evidence, public["diagnosis"], study.unlike),
        *faults.describe_shortcuts(study.shortcuts),
        *describe_subgroups(evidence, public["subgroups"]),
        *describe_optimism(evidence, optimism),
    ]
    if not any(each.kind == "copy" for each in findings):
        findings += describe_perfection(evidence)
    tables = {
        "environments": by_model[best],
        "findings": in_order(findings),
        "forecast": forecast_rows(evidence),
        "comparison": comparison,
        "optimism": optimism,
        "diagnosis": diagnosis,
        "columns": study.unlike,
        "subgroups": subgroups,
        "thresholds": by_group["thresholds"],
        "participants": by_group["participants"],
        "all models": [{"model": m, **row} for m in by_model for row in by_model[m]],
    }
    return Validation(
        [row["finding"] for row in tables["findings"]],
        tables,
        best_model=best,
        predictions={
            m: record.in_row_order(m, len(study.labels.target)) for m in by_model
        },
        methods=describe_methods(evidence, study),
        _evidence=evidence,
        _subject=describe_subject(evidence, study),
        shortcuts=study.shortcuts,
        shift=study.shift,
        _suppressed=suppressed,
        _min_cell_size=study.min_cell_size,
    )
