"""The one place that tells which outcome a target or a model has."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, column_or_1d

from .._core._checks import check_classes, check_labels, require_target
from .._core._columns import clip_outliers, fields_of
from .._core._nested import own_task
from .._core._types import Floats
from ._base import Outcome, Target
from ._binary import of_classes
from ._censoring import is_timed
from ._classes import Multiclass
from ._continuous import Continuous, Median, MultiOutput, Transformed
from ._counts import Counts
from ._positive import Positive
from ._survival import Survival

# Up to this many whole numbers are taken for classes.
_FEW_VALUES = 20
# Where scikit-learn, LightGBM, XGBoost and CatBoost name a regressor's loss.
_LOSS_PARAMETERS = "loss", "objective", "criterion", "loss_function", "strategy"
_MEDIANS = {
    "absolute_error",
    "reg:absoluteerror",
    "regression_l1",
    "l1",
    "mae",
    "median",
}
_POWERS = {"poisson": 1, "gamma": 2, "tweedie": 1.5}


def estimator_task(estimator: Any) -> str:
    if task := own_task(estimator):
        return task
    if is_classifier(estimator):
        return "classification"
    return "regression" if is_regressor(estimator) else "auto"


def can_serve(task: str, wanted: str) -> bool:
    """Tell whether a model of that task can learn the one that is wanted."""
    return task == wanted or (task, wanted) == ("regression", "counts")


def holds_amounts(task: str) -> bool:
    """Tell whether text in that task's target stands for numbers, and not for names."""
    return task in ("regression", "counts")


def guess_task(y: Any) -> tuple[str, int]:
    """Return the likelier task, and if y holds whole numbers, how many distinct ones.

    More than two of those could be classes or amounts.
    """
    values = np.asarray(y)
    if values.ndim == 2 and values.shape[1] > 1:
        return "regression", 0
    if values.dtype == object:
        values = np.asarray(values.tolist())
    if str(getattr(y, "dtype", "")) == "category" or values.dtype.kind not in "iuf":
        return "classification", 0
    values = np.unique(values[np.isfinite(values)])
    if np.any(values != np.round(values)):
        return "regression", 0
    return "regression" if len(values) > _FEW_VALUES else "classification", len(values)


def averaged_columns(y: NDArray[Any]) -> Floats:
    """Return a few columns whose means sum up a target of either task."""
    y = fields_of(y)[-1]
    if guess_task(y)[0] == "regression":
        return clip_outliers(y.astype(np.float64))[:, None]
    classes = pd.Series(y).value_counts().index.to_numpy()
    return 1.0 * (y[:, None] == classes[: min(len(classes) - 1, 10) or 1])


def read_target(
    y: Any,
    n_rows: int,
    task: str = "auto",
    *,
    several: bool = False,
    predictions: Iterable[Any] = (),
    exposure: Any = None,
    horizon: Any = None,
) -> tuple[Outcome, Target]:
    """Check y, and return its outcome and its encoded values.

    `several` allows several outputs. Any `predictions` of y help to tell the task.
    An `exposure` makes it counts, which are never guessed.
    """
    if task == "survival" or (task == "auto" and (is_timed(y) or horizon is not None)):
        if exposure is not None:
            raise ValueError("Times to an event take no exposure. Leave it out.")
        return Survival.read_target(y, n_rows, horizon)
    if horizon is not None or is_timed(y):
        raise ValueError(
            "A horizon, and a y of time and event, belong together, and take a model "
            "of times to an event, such as AutoSurvival."
        )
    if task == "counts" or exposure is not None:
        if task == "classification":
            raise ValueError("An exposure belongs to counts, which take a regressor.")
        outcome = Counts(has_exposure=exposure is not None)
        return outcome, outcome.encode(
            read_target(y, n_rows, "regression")[1], exposure
        )
    if task == "auto":
        task = _settle_task(y, [np.asarray(each) for each in predictions])
    if task == "classification":
        classes, index = check_classes(y, n_rows)
        return of_classes(classes), index
    if task != "regression":
        raise ValueError(
            f"task must be 'classification', 'regression', 'counts', 'survival' or "
            f"'auto', got {task!r}."
        )
    if not several:
        check_labels(y, "y", n_rows)
        y = column_or_1d(y, warn=True)
    values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    check_labels(np.empty(len(values), dtype=bool), "y", n_rows)
    if values.size > n_rows:
        return MultiOutput(values.shape[1]), values
    return Continuous(), values.ravel()


def _settle_task(y: Any, predictions: list[NDArray[Any]]) -> str:
    """Guess, but refuse where the evidence is against the guess or too weak for it."""
    task, n_whole = guess_task(y)
    if any(each.ndim == 2 and each.shape[1] > 1 for each in predictions):
        return "classification"
    if predictions and n_whole > 2:
        if task == "regression" or not all(np.isin(p, y).all() for p in predictions):
            return "regression"
    elif task == "classification" or not n_whole:
        return task
    raise ValueError(
        f"y holds {n_whole} distinct whole numbers, which could be classes or a "
        "count. Pass task='classification' or task='regression'."
    )


def training_target(
    estimator: Any, y: Any, weights: Floats, **options: Any
) -> tuple[Outcome, Target]:
    """Read the y of a ``fit``, and give a classifier its ``classes_``."""
    require_target(estimator, y)
    outcome, target = read_target(y, len(weights), estimator_task(estimator), **options)
    outcome = getattr(estimator, "_fixed_outcome", outcome)
    outcome.check_learnable(target[weights > 0])
    if outcome.task == "classification" and isinstance(outcome, Multiclass):
        estimator.classes_ = outcome.classes
    return outcome, target


def outcome_of(fitted: Any) -> Outcome:
    """Return the outcome of a fitted model of one target."""
    if is_classifier(fitted):
        return of_classes(fitted.classes_)
    return getattr(fitted, "_fixed_outcome", Continuous())


def own_scale(fitted: Any) -> Outcome:
    """Return the outcome whose link and loss a model has, to correct it by those."""
    if is_classifier(fitted):  # a logit for each of two classes too, as more may come
        return Multiclass(np.asarray(fitted.classes_))
    losses = {str(getattr(fitted, name, "")).lower() for name in _LOSS_PARAMETERS}
    words = " ".join([type(fitted).__name__.lower(), *losses])
    if "quantile" in words or "expectile" in words:
        raise ValueError(
            f"{type(fitted).__name__} predicts a quantile, which adapting would move "
            "to the mean. Adapt a model of the mean, and use its predict_interval."
        )
    if losses & _MEDIANS:
        return Median()
    if powers := [power for name, power in _POWERS.items() if name in words]:
        power = getattr(fitted, "power", powers[0])
        is_logarithmic = {"log": True, "identity": False}.get(
            str(getattr(fitted, "link", "")), power > 0
        )
        return Positive(power) if is_logarithmic else Continuous()
    first, *others = [*map(own_scale, _parts(fitted))] or [Continuous()]
    if isinstance(fitted, TransformedTargetRegressor) and type(first) is Continuous:
        return Transformed(fitted.transformer_)
    return first if all(type(each) is type(first) for each in others) else Continuous()


def _parts(fitted: Any) -> list[Any]:
    """Return the regressors whose predictions a wrapper hands on, or averages."""
    if isinstance(fitted, Pipeline):
        return [fitted[-1]]
    names = "best_estimator_", "final_estimator_", "regressor_", "estimators_"
    for name in (*names, "estimator_", "estimator"):
        if (found := vars(fitted).get(name)) is not None:
            found = list(found.values()) if isinstance(found, Mapping) else found
            parts = found if isinstance(found, list) else [found]
            return [part for part in parts if hasattr(part, "get_params")]
    return []
