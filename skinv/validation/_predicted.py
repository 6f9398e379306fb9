"""Validate predictions that were made elsewhere."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from .._core._checks import check_labels, count_rows, native_labels
from .._core._subjects import MIN_CELL_SIZE
from .._core._types import Floats
from .._outcomes import (
    Outcome,
    Responses,
    is_timed,
    read_predictions,
    read_target,
    wording_of,
)
from ..metrics import HeldOutPredictions
from ..preprocessing._parsing import as_text, normal_form
from ._evidence import HeldOutResults
from ._faults import name_rows
from ._models import check_names, unused_name
from ._result import Validation
from ._study import Study, read_existing_score
from ._summary import summarise

# Whole numbers beyond this may well be percentages.
_MOST_POINTS = 30


def validate_predictions(
    y: ArrayLike,
    predictions: ArrayLike | Mapping[str, ArrayLike],
    groups: ArrayLike | None = None,
    *,
    task: str = "auto",
    subjects: ArrayLike | None = None,
    horizon: float | None = None,
    exposure: ArrayLike | None = None,
    pos_label: Any = None,
    baseline: Any = None,
    subgroups: Any = None,
    thresholds: ArrayLike | None = None,
    min_cell_size: int = MIN_CELL_SIZE,
) -> Validation:
    """Forecast a model's score in a new environment from predictions made elsewhere.

    It is `validate` without the fits, and so without the linear baseline, the shuffled
    split and the look at the columns. The model must not have been trained on the
    environment that it predicts, which can't be checked here.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
    predictions : array-like, or a dict of them by the models' names
        For regression, the values. For classes, a column of probabilities for each in
        sorted order, or a frame whose columns are named by them; of two classes, one
        column will do, which is the second's unless `pos_label` names the other.
        Predicted classes, and whole numbers such as points, are judged by their AUC.
        Those may have gaps. For times to an event, each row's risk by the `horizon`,
        and for counts, the expected count.
    groups : array-like of shape (n_samples,), default=None
        Each row's environment. None, or a single one, gives all but the forecast.
    task : {"auto", "classification", "regression", "counts"}, default="auto"
        "auto" raises where y and the predictions could be either of the first two. It
        takes y for counts only if there is an `exposure`.
    subjects, horizon, exposure, pos_label, baseline, subgroups, thresholds
        As in `validate`.
    min_cell_size : int, default=5
        The page and the printed report withhold what rests on fewer subjects, and
        what that could be worked out from. ``to_frame`` keeps it.

    Returns
    -------
    skinv.inspection.Validation

    See Also
    --------
    validate : Fits the models too.
    skinv.inspection.Validation : The result, with its tables and its web page.

    References
    ----------
    Debray et al., "A guide to systematic review and meta-analysis of prediction model
    performance", BMJ 356, 2017.

    Examples
    --------
    >>> import numpy as np
    >>> from skinv import validate_predictions
    >>> rng = np.random.default_rng(0)
    >>> risk, site = rng.uniform(size=600), np.arange(600) % 6
    >>> y = rng.uniform(size=600) < risk
    >>> round(validate_predictions(y, risk, site).forecast("roc_auc").estimate, 1)
    0.8
    """
    named = predictions if isinstance(predictions, Mapping) else {"model": predictions}
    check_names(named, "predictions")
    n_rows = count_rows(y)
    if is_timed(y) and horizon is None:
        raise ValueError("Pass horizon, the time by which the predictions are risks.")
    checked = y if horizon is not None else native_labels(check_labels(y, "y", n_rows))
    outcome, target = read_target(
        checked,
        n_rows,
        task,
        predictions=named.values(),
        horizon=horizon,
        exposure=exposure,
    )
    options = {"pos_label": pos_label, "baseline": baseline, "subgroups": subgroups}
    study = Study.read(
        outcome,
        target,
        y,
        groups,
        "validate_predictions",
        _side_by_side(named, n_rows),
        subjects=subjects,
        thresholds=thresholds,
        min_cell_size=min_cell_size,
        predictions=named,
        **options,
    )
    as_given, outcome = outcome.with_event(pos_label), study.labels.outcome
    target = study.labels.target
    record = HeldOutPredictions.of(outcome, target, study.labels.sites, {})
    record = record.take(outcome.judged(target))
    for name, given in named.items():
        argument = f"predictions[{name!r}]" if named is predictions else "predictions"
        if (score := _as_score(given, record, n_rows)) is not None:
            study.add_scores(record, {name: read_existing_score(score, name, outcome)})
            if (
                np.ptp(record.responses[name].get("decision_function", 0))
                > 2 * _MOST_POINTS
            ):
                study.note(
                    f"The whole numbers of {name} are taken as points, so only their "
                    "ranking is judged; if they are percentages, divide them by 100."
                )
        else:
            read = _read(given, argument, as_given, n_rows).items()
            record.responses[name] = {method: v[record.rows] for method, v in read}
            record = _unrounded(record, name, study)
    existing = study.add_scores(record, study.existing)
    # The mean of all rows, which the model's maker may have known.
    constant = unused_name("constant", record.responses)
    record = record.with_prediction(constant, outcome.baseline(record.target))
    measures = {name: record.measure(name) for name in record.responses}
    study.methods.append(
        "We assessed predictions that were made elsewhere, and took them to be held "
        "out. As a baseline we took the average of all rows."
    )
    evidence = HeldOutResults(
        record=record, measures=measures, constant=constant, existing=existing
    )
    return summarise(evidence, study)


def _side_by_side(named: Mapping[str, Any], n_rows: int) -> pd.DataFrame:
    """Join the predictions, by which rows are told to be duplicates."""
    parts = (np.asarray(each) for each in named.values())
    fitting = [p.reshape(n_rows, -1) for p in parts if p.shape[:1] == (n_rows,)]
    return pd.DataFrame(np.hstack([np.zeros((n_rows, 1)), *fitting]))


def _as_score(
    given: Any, record: HeldOutPredictions, n_rows: int
) -> NDArray[Any] | None:
    """Return the values of one column of points, or of a rule for two classes."""
    if record.events is None or np.shape(given) not in [(n_rows,), (n_rows, 1)]:
        return None
    values = pd.Series(np.asarray(given, dtype=object).ravel()).infer_objects()
    numbers = pd.to_numeric(values, errors="coerce").astype(np.float64)
    if numbers.count() < values.count():
        return values.to_numpy()
    return None if np.any(numbers.dropna() % 1) else values.to_numpy()


def _lift_zeros(prediction: Floats) -> tuple[Floats, float]:
    """Raise the probabilities that rounding has made 0, and give its step, or else 0.

    Such a risk was under half a step, and so on average about a quarter.
    """
    are_probabilities = prediction.ndim == 2
    if not are_probabilities or prediction.all() or np.isin(prediction, [0, 1]).all():
        return prediction, 0.0
    for step in (0.1, 0.05, 0.01, 0.001):
        if np.allclose(prediction, step * np.round(prediction / step), 0, 1e-6):
            lifted = (prediction < step / 2) * step / 2 / prediction.shape[1]
            return prediction * (1 - lifted.sum(axis=1)[:, None]) + lifted, step
    return prediction, 0.0


def _unrounded(
    record: HeldOutPredictions, name: str, study: Study
) -> HeldOutPredictions:
    """Keep a risk that was only rounded to 0 from deciding every verdict."""
    if not record.predicts(name):
        return record
    given, outcome = record.prediction(name), record.outcome
    prediction, step = _lift_zeros(given)
    if not step:
        return record
    (wrong,) = np.nonzero(outcome.loss.statistic(record.target, given) < step / 2)
    text = (
        f"The {wording_of(outcome).predictions} of {name} are rounded to {step:g}, "
        f"so 0 is read as {prediction.min():.2g}"
    )
    if len(wrong):
        text += (
            f", without which {len(wrong):,} of the rows would count as certain and "
            f"wrong ({name_rows(record.rows[wrong])})"
        )
    study.note(f"{text}.", "caveat" if len(wrong) else "note")
    return record.with_prediction(name, prediction)


def _read(given: Any, name: str, outcome: Outcome, n_rows: int) -> Responses:
    values = np.asarray(given)
    parts = values.T if values.ndim == 2 else [given]
    columns = [native_labels(check_labels(part, name, n_rows)) for part in parts]
    headings, classes = (
        [normal_form(as_text(label)) for label in pd.Index(list(labels))]
        for labels in (getattr(given, "columns", []), getattr(outcome, "classes", []))
    )
    if len(set(classes)) < len(classes):  # such as "a" and "A"
        headings, classes = list(getattr(given, "columns", [])), [*outcome.classes]  # type: ignore[attr-defined]
    if len(headings) == len(classes) > 0 and set(headings) == set(classes):
        columns = [columns[headings.index(label)] for label in classes]
    return read_predictions(outcome, np.column_stack(columns), name)
