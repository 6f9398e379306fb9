"""How a fitted model does in each environment, and where its invariance sits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.linear_model import LinearRegression
from sklearn.utils import check_random_state, indexable

from .._core._checks import as_keys, as_seed
from .._core._nested import unwrap
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._subjects import MIN_CELL_SIZE
from .._core._text import printable
from .._core._types import Floats, Indices, MatrixLike
from .._erasure import Parts
from .._inputs import Labels
from .._outcomes import Outcome, for_penalties
from .._reporting._report import Report, Table, with_sign
from .._reporting._small_cells import check_min_cell_size
from ..metrics import eirs
from ..metrics._eirs import shuffled_eirs
from ..metrics._names import everyday
from ..metrics._responses import layer_values
from ..metrics._subsets import Scoring
from ..preprocessing import _FeatureEncoder
from ..shift._confounding import find_confounding
from ..shift._confounding_text import describe_confounding
from ..shift._label_shift import describe_label_shift
from ..shift._overlap import measure_overlap
from ..shift._search import Search
from ..shift._survey import Survey
from ._columns import dense_numbers, features_of
from ._label_shift import at_equal_levels, rows_of_equal_shares
from ._performance import read_labels, score_environments

_EIRS_ROWS, _EIRS_ENVIRONMENTS, _OVERLAP_ROWS = 10_000, 200, 3000
_MIN_OVERLAP, _NOTABLE_LEAK = 0.25, 0.2
# In probability: an excess over the noise floor that is too small to matter, and a
# disagreement that is too large to pass for noise.
_TOLERANCE, _MAX_LIMIT = 0.03, 0.2
_MEANINGS = {
    "invariant representation": (
        "On features and outputs alike, the environments agree on the label about as "
        "well as shuffled ones do."
    ),
    "invariant classifier only": (
        "The outputs mean the same everywhere, but the features still hold something "
        "that does not. A probe on them may pick it up."
    ),
    "neither": (
        "Rows with the same output have different labels in different environments."
    ),
    "undetermined": (
        "The environments overlap too little, or have so few rows, that there are no "
        "like rows to compare. Even a large disagreement could pass unseen."
    ),
}


@dataclass(repr=False, eq=False)
class EnvironmentReport(Report):
    """A fitted model's scores by environment, and whether it is invariant.

    `environment_report` returns it. Print it, or call `to_frame`.

    Attributes
    ----------
    findings : list of str
    tables : dict of list of dict
        ``"environments"`` and ``"invariance"``, whose column ``invariant`` decides the
        diagnosis. It is None where the rows can't tell.
    worst_environment : value of ``groups``
    diagnosis : str
        "invariant representation", "invariant classifier only", "neither" or
        "undetermined".
    overlap : float
        How often a row's neighbours in the features come from other environments,
        from 0 (never) to about 1 (as often as if the environments were shuffled).
    scoring : str
        The scorer's name. `tables` keep its sign, and print a loss as positive.

    See Also
    --------
    environment_report : Makes it.
    EnvironmentScoresDisplay : Draws the same scores.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import environment_report
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> report = environment_report(LogisticRegression().fit(X, y), X, y, site)
    >>> report.to_frame()["score"].round(1).to_dict()
    {0: 0.8, 1: 0.8, 2: 0.5}
    """

    worst_environment: Any
    diagnosis: str
    overlap: float
    scoring: str = "score"

    def _shown(self) -> dict[str, Table]:
        metric, sign = everyday(self.scoring)
        ends = {"low": "high", "high": "low"} if sign < 0 else {}
        rows = with_sign(self._public["environments"], sign, ["score", "low", "high"])
        rows = [
            {metric if key == "score" else key: row[ends.get(key, key)] for key in row}
            for row in rows
        ]
        return self.tables | {"environments": rows}


def environment_report(
    fitted: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    scoring: Scoring = None,
    min_cell_size: int = MIN_CELL_SIZE,
    random_state: int | np.random.RandomState | None = 0,
) -> EnvironmentReport:
    """Report a fitted model's score in each environment, and diagnose its invariance.

    Each environment gets its size, prevalence, score with a 95% interval, and
    calibration: the expected calibration error, or a regressor's mean error.

    The model's features and its output are then tested by `skinv.metrics.eirs`, which
    measures how much the environments disagree on the label of similar rows. Each
    counts as invariant if that score exceeds the one under shuffled environments by
    less than three standard deviations, or by too little to matter (0.03 for classes).
    The features must also pass a probe: where `skinv.find_shortcuts` finds a shortcut
    in X, no classifier may read it from them among rows of the same label.
    Nor may they reveal an environment that the label goes with (confounding). Label
    shift alone is no fault: a layer that fails under it is tested again, at equal class
    shares or levels. Tiny environments beside large ones are scored, but left out of
    these tests.

    Parameters
    ----------
    fitted : fitted classifier or regressor
        Any estimator or pipeline. One without ``transform`` has its input as features,
        which are standardised, so that their units don't matter.
    X, y : array-like
        Preferably rows that it was not trained on. EIRS uses 10,000 at most.
    groups : array-like of shape (n_samples,)
        Each row's environment.
    scoring : str, scorer or None, default=None
        None is accuracy, or the negated root mean squared error.
    min_cell_size : int, default=5
        The page and the printed report withhold what rests on fewer rows, and
        what that could be worked out from. ``to_frame`` keeps it.
    random_state : int, RandomState or None, default=0
        Seeds the resampling and the shuffles.

    Returns
    -------
    EnvironmentReport

    See Also
    --------
    EnvironmentReport : The result.
    skinv.validate : Scores a model in environments that it has not seen.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import environment_report
    >>> X, y, groups = make_spurious_classification(300, random_state=0)
    >>> report = environment_report(LogisticRegression().fit(X, y), X, y, groups)
    >>> report.worst_environment, report.diagnosis
    (2, 'neither')
    """
    least = check_min_cell_size(min_cell_size)
    rng = check_random_state(random_state)
    labels = read_labels(fitted, X, y, groups, "environment_report")
    outcome, sites = labels.outcome, labels.sites
    environments, scoring = score_environments(
        fitted, X, labels, scoring, as_seed(random_state)
    )
    worst_index, _ = sites.extremes(np.array([row["score"] for row in environments]))
    cells = labels.small_cells(least, of_classes=True)
    # An accuracy or a loss all but gives the number of events, as the AUC does not.
    tells_events = outcome.events(labels.target) is not None and scoring != "roc_auc"
    public = cells.blank(environments, [] if tells_events else ["score", "low", "high"])
    worst = public[worst_index]
    # A tiny environment's noise would hide what the others show.
    n_full = np.sum(sites.weights == 1)
    rows = sites.sample(_EIRS_ROWS, np.clip(n_full, 2, _EIRS_ENVIRONMENTS), rng)
    index, X = sites.index[rows], take_rows(indexable(X)[0], rows)
    targets = outcome.family.standardise(for_penalties(outcome, labels.target))[rows]
    groupings = {"all environments": index}
    if n_full > 2 and worst_index in index:  # among many, one would hardly show
        groupings["worst against the rest"] = 1 * (index == worst_index)
    predicted = outcome.family.standardise(
        dense_numbers(layer_values(fitted, X, "output"))
    )
    layers = {"features": features_of(fitted, X), "outputs": predicted}
    sampled = labels.take(rows)
    shift = describe_label_shift(labels, cells.outcomes)
    verdicts = {}
    for name, values in layers.items():
        verdict = _measure(values, targets, groupings, outcome, rng)
        if shift and verdict["invariant"] is False:
            second = _without_label_shift(
                values, targets, predicted, groupings, sampled, rng
            )
            verdict |= second
        verdicts[name] = {"layer": name, **verdict}
    features = verdicts["features"]
    outputs = verdicts["outputs"]
    overlap, notes = features["overlap"], []
    if confounding := find_confounding(layers["features"], sampled, rng):
        is_remedied = getattr(unwrap(fitted)[1], "label_shift", None) == "adjust"
        notes.append(
            describe_confounding(confounding, outcome, is_remedied=is_remedied)
        )
        if features["invariant"]:
            features |= {"compared": "by a probe", "invariant": False}
    if features["invariant"] and (leak := _leak(X, layers["features"], sampled, rng)):
        features |= {"compared": "by a probe", "invariant": False}
        notes.append(leak)
    if outputs["invariant"] is False and features["invariant"] is not False:
        # What shows in the outputs is in the features, however many others hide it.
        features = outputs | {"layer": "features", "compared": "along the outputs"}
    diagnosis = _diagnose(features["invariant"], outputs["invariant"])

    findings = [
        _describe_worst(worst, scoring),
        f"Diagnosis: {diagnosis}. {_MEANINGS[diagnosis]} (Overlap: {overlap:.2f}.)",
        *notes,
        *_describe_optimism(fitted, sites),
    ]
    if 1 < n_full < len(environments):
        names = sites.listed(sites.weights < 1)
        findings.append(f"The diagnosis leaves out {names}, for too few rows.")
    if shift:
        findings.append(
            f"{shift} That alone raises EIRS, even for good features, so the diagnosis "
            "faults only what remains without it."
        )
    if diagnosis.startswith("invariant"):
        findings.append(
            "A constant model is invariant too, and few rows hide much: read the "
            "diagnosis beside the scores and the noise floor."
        )
    tables = {"environments": environments, "invariance": [features, outputs]}
    return EnvironmentReport(
        findings,
        tables,
        worst["environment"],
        diagnosis,
        overlap,
        scoring,
        _suppressed={"environments": public} if cells.outcomes else {},
        _min_cell_size=least,
    )


def _describe_worst(row: dict[str, Any], scoring: str) -> str:
    metric, sign = everyday(scoring)
    text = f"The worst environment is {printable(row['environment'])}"
    if np.isnan(row["score"]):
        return f"{text}, whose {metric} is withheld."
    low, high = sorted([sign * row["low"], sign * row["high"]])
    return (
        f"{text}, with {metric} {sign * row['score']:.3g} "
        f"(95% interval: {low:.3g} to {high:.3g})."
    )


def _leak(
    X: MatrixLike, features: NDArray[Any], labels: Labels, rng: np.random.RandomState
) -> str:
    """Say so if a probe reads a shortcut from the features, however faint it is there.

    EIRS goes by distances, and so overlooks what is merely small.
    """
    if not _FeatureEncoder.reads(X) or labels.target.ndim > 1:
        return ""
    survey = Survey(X, labels, rng)
    for candidate in Search(survey).run():
        parts = Parts.of(survey, candidate, survey.Z)
        leak, error = parts.leak(features[survey.rows], np.arange(len(survey.rows)))
        if leak > max(_NOTABLE_LEAK, 3 * error):
            return (
                "Among rows of the same label, a probe reads a shortcut from the "
                f"standardised features (a leak of {leak:.2f}, where 0 is guessing and "
                "1 is certainty). ShortcutEraser in front of the model can remove it."
            )
    return ""


def _describe_optimism(fitted: BaseEstimator, sites: Sites) -> list[str]:
    trained_on = as_keys(getattr(unwrap(fitted)[1], "environments_", np.array([None])))
    is_seen = np.array([name in trained_on for name in sites.keys])
    if trained_on != [None] and not is_seen.any():
        return []
    cause = (
        f"The model was trained on {sites.listed(is_seen)}, so its scores there are"
        if is_seen.any()
        else "If the model was trained on these rows or environments, its scores are"
    )
    return [
        f"{cause} optimistic. To learn how it does in a new one, score it on "
        "environments that were held out of training."
    ]


def _diagnose(features: bool | None, outputs: bool | None) -> str:
    if outputs is False:
        return "neither"
    if features is None or outputs is None:
        return "undetermined"
    return "invariant representation" if features else "invariant classifier only"


def _measure(
    values: Floats,
    y: NDArray[Any],
    groupings: dict[str, Indices],
    outcome: Outcome,
    rng: np.random.RandomState,
) -> dict[str, Any]:
    """Judge a layer by the first grouping that faults it, or else by the first."""
    # A probability's standard deviation is a half at most.
    unit, task = 1.0, outcome.task
    if outcome.family.constant_hessian:  # the target is in the units of a linear fit
        unit, y = 2 * y.std(axis=0).mean(), _less_shared_trend(y, values)
    rows: Table = []
    for name, index in groupings.items():
        value = eirs(values, y, index, task=task)
        floor = shuffled_eirs(values, y, index, task, rng)
        rows.append(
            {
                "compared": name,
                "EIRS": value,
                "noise floor": float(floor.mean()),
                "limit": float(
                    floor.mean() + max(3 * floor.std(ddof=1), _TOLERANCE * unit)
                ),
                "overlap": measure_overlap(
                    values[:_OVERLAP_ROWS], index[:_OVERLAP_ROWS]
                ),
            }
        )
    for row in rows:
        is_low = row["EIRS"] <= row["limit"]
        is_blind = is_low and row["limit"] >= _MAX_LIMIT * unit
        row["invariant"] = None if is_blind or row["overlap"] < _MIN_OVERLAP else is_low
    return next((row for row in rows if row["invariant"] is False), rows[0])


def _without_label_shift(
    values: Floats,
    y: NDArray[Any],
    predicted: Floats,
    groupings: dict[str, Indices],
    labels: Labels,
    rng: np.random.RandomState,
) -> dict[str, Any]:
    """Judge a layer as if every environment had the same class shares, or level.

    This is only the second look. Where a shifted cause makes the shares differ, the
    environments agree as they are, and would disagree at equal shares.
    """
    outcome = labels.outcome
    if outcome.family.constant_hessian:
        y = at_equal_levels(y, predicted, labels.sites)
        how = "at equal levels"
    else:
        rows = rows_of_equal_shares(y, labels.sites, rng)
        values = values[rows]
        y = y[rows]
        groupings = {
            name: index[rows]
            for name, index in groupings.items()
            if len(np.unique(index[rows])) > 1
        }
        how = "at equal shares"
    if not groupings:
        return {"invariant": None}
    verdict = _measure(values, y, groupings, outcome, rng)
    return verdict | {"compared": f"{verdict['compared']}, {how}"}


def _less_shared_trend(y: NDArray[Any], values: Floats) -> NDArray[Any]:
    """Subtract one linear fit to all rows, which leaves true disagreements as they are.

    A local mean lags behind a slope, towards where an environment has most of its rows.
    So a mere shift of the features would look like a disagreement.
    """
    if 10 * values.shape[1] > len(values):  # it would fit the disagreements too
        return y
    return y - LinearRegression().fit(values, y).predict(values)
