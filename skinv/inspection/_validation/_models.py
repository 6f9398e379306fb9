"""The models that are validated: the user's, and the baselines beside them."""

import warnings
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from ..._core._checks import (
    MatrixLike,
    Task,
    check_classes,
    check_labels,
    encode_target,
    require_two_classes,
)
from ...metrics._responses import estimator_task
from ...model_selection._held_out import Dataset, Split, predict_held_out
from ...preprocessing import make_table_encoder

LINEAR_ROWS = 50_000


def check_names(named: Mapping[Any, Any], argument: str) -> None:
    if not named or not all(isinstance(name, str) and name for name in named):
        raise ValueError(
            f"{argument} must name at least one model, each by a string, but its keys "
            f"are {list(named)!r}."
        )


def check_models(given: Any, seed: int) -> tuple[dict[str, BaseEstimator], Task]:
    """Return seeded copies by name, and the task that they share."""
    named = given if isinstance(given, Mapping) else {_default_name(given): given}
    check_names(named, "estimator")
    models: dict[str, BaseEstimator] = {}
    for name, model in named.items():
        if not isinstance(model, BaseEstimator) or estimator_task(model) == "auto":
            raise TypeError(
                "validate takes a scikit-learn classifier or regressor, or a dict of "
                f"them, but got {type(model).__name__}. For predictions that you have "
                "already, use validate_predictions."
            )
        models[name] = model = clone(model)
        if not isinstance(model, FrozenEstimator):
            params = model.get_params().items()
            unseeded = [
                key
                for key, value in params
                if key.rpartition("__")[2] == "random_state" and value is None
            ]
            model.set_params(**dict.fromkeys(unseeded, seed))
    task, *others = {estimator_task(model) for model in models.values()}
    if others:
        raise ValueError(
            "estimator mixes classifiers and regressors. Validate each kind by itself."
        )
    return models, "regression" if task == "regression" else "classification"


def _default_name(model: Any) -> str:
    while isinstance(model, Pipeline):
        model = model[-1]
    return type(model).__name__


def check_target(y: ArrayLike, task: Task, n_rows: int) -> tuple[NDArray[Any], Any]:
    """Return one value for each row, and the sorted classes if there are any."""
    if task == "regression":
        return encode_target(check_labels(y, "y", n_rows), task, n_rows)[:, 0], None
    classes, index = check_classes(y, n_rows)
    require_two_classes(index, np.ones(n_rows))
    return classes[index], classes


def is_table(X: MatrixLike, models: Mapping[str, BaseEstimator]) -> bool:
    """Tell columns of features from texts, images and kernels."""
    if any(get_tags(model).input_tags.pairwise for model in models.values()):
        return False
    if hasattr(X, "shape"):
        return len(X.shape) == 2
    return isinstance(X[0], list | tuple) and all(np.ndim(cell) == 0 for cell in X[0])


def predict_baselines(
    data: Dataset, splits: list[Split], task: Task, *, has_table: bool, seed: int
) -> dict[str, Any]:
    """Hold out the constant and, of a table, a linear model."""
    is_classes, rng = task == "classification", np.random.default_rng(seed)
    constant = DummyClassifier() if is_classes else DummyRegressor()
    run = partial(predict_held_out, keep_models=True, n_jobs=1, one_thread=True)
    # Their warnings would be taken for those of the user's models.
    with warnings.catch_warnings(action="ignore"):
        found = run({"constant": constant}, data.with_features(data.y[:, None]), splits)
        if has_table:
            # Once for all splits, which is much quicker. It sees no label.
            encoder = make_table_encoder().set_output(transform="default")
            encoded = data.with_features(encoder.fit_transform(data.X))
            linear = LogisticRegression(max_iter=200) if is_classes else Ridge()
            drawn = [(_draw(train, data.y, is_classes, rng), t) for train, t in splits]
            found |= run({"linear": linear}, encoded, drawn)
    return found


def _draw(
    rows: Any, y: NDArray[Any], is_classes: bool, rng: np.random.Generator
) -> Any:
    """Take enough rows for a linear model, and one of each class."""
    if len(rows) <= LINEAR_ROWS:
        return rows
    firsts = np.unique(y[rows], return_index=True)[1] if is_classes else slice(0)
    return np.union1d(rng.choice(rows, LINEAR_ROWS, replace=False), rows[firsts])


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += " baseline"
    return name
