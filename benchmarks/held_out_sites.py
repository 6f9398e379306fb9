"""Three real tables, with each environment held out in turn, beside scikit-learn."""

import sys
import warnings
from collections import Counter
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline

from skinv import InvariantMLPClassifier, InvariantMLPRegressor
from skinv.metrics import environment_scorer, environment_scores
from skinv.model_selection import EnvironmentSearchCV

from . import real_tables
from .common import show

SEEDS = (0, 1, 2)
# The number of folds, and the metrics. The first also drives the inner search.
TABLES = {
    "heart": (4, ["accuracy", "roc_auc"]),
    "bike": (8, ["r2"]),
    "parkinsons": (6, ["neg_root_mean_squared_error"]),
}
GRID = {"model__penalty_weight": [0, 1, 100]}


def models(name: str, seed: int) -> dict[str, BaseEstimator]:
    ours = {
        "penalty": "irm" if name == "parkinsons" else "vrex",
        "hidden_layer_sizes": (64,),
        "batch_size": 1000,
        "random_state": seed,
    }
    if name == "heart":
        return {
            "Constant": DummyClassifier(),
            "Linear": LogisticRegression(),
            "Gradient boosting": HistGradientBoostingClassifier(random_state=seed),
            "scikit-learn MLP": MLPClassifier(random_state=seed),
            "skinv": InvariantMLPClassifier(max_epochs=200, **ours),
        }
    return {
        "Constant": DummyRegressor(),
        "Linear": LinearRegression(),
        "Gradient boosting": HistGradientBoostingRegressor(random_state=seed),
        "scikit-learn MLP": MLPRegressor(max_iter=40, random_state=seed),
        "skinv": InvariantMLPRegressor(max_epochs=50, **ours),
    }


def run(name: str, label: str, seed: int) -> tuple[list[list[float]], list[Any]]:
    """Return each metric's score in each environment, and the chosen settings."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    X, y, groups = getattr(real_tables, name)()
    n_folds, metrics = TABLES[name]
    pipeline = Pipeline(
        [("prepare", real_tables.preprocessor(X)), ("model", models(name, seed)[label])]
    )
    scores: list[list[float]] = [[] for _ in metrics]
    chosen = []
    for train, test in GroupKFold(n_folds).split(X, y, groups):
        if label == "skinv":
            scoring = environment_scorer(metrics[0], aggregate="mean")
            search = EnvironmentSearchCV(
                pipeline,
                GRID,
                scoring=scoring,
                n_iter=3,
                cv=GroupKFold(3 if name == "heart" else 2),
                verbose=False,
                random_state=0,
            )
            model = search.fit(X.iloc[train], y[train], groups[train]).best_estimator_
            chosen.append(search.best_params_["model__penalty_weight"])
        else:
            model = clone(pipeline).fit(X.iloc[train], y[train])
        for values, metric in zip(scores, metrics, strict=True):
            values += environment_scores(
                model, X.iloc[test], y[test], groups[test], scoring=metric
            ).values()
    return scores, chosen


def main() -> None:
    for name in sys.argv[1:] or TABLES:
        rows = []
        for label in models(name, 0):
            results = Parallel(-1)(delayed(run)(name, label, seed) for seed in SEEDS)
            scores = np.array([scores for scores, _ in results])  # seed, metric, site
            summary = np.stack(
                [scores.mean(axis=2), scores.min(axis=2)], axis=2
            ).reshape(len(SEEDS), -1)
            counts = Counter(weight for _, chosen in results for weight in chosen)
            rows.append(
                [
                    label,
                    *(f"{s.mean():.3f} ± {s.std(ddof=1):.3f}" for s in summary.T),
                    ", ".join(f"{w} ({n}x)" for w, n in sorted(counts.items())),
                ]
            )
        columns = [
            f"{m}, {kind}" for m in TABLES[name][1] for kind in ("mean", "worst")
        ]
        show(rows, [name, *columns, "Weights chosen"])


if __name__ == "__main__":
    main()
