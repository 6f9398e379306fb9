"""IRM beside scikit-learn's models, at the held-out sites of three real tables.

    python -m benchmarks.held_out_sites [heart] [bike] [parkinsons]

A search within the training sites picks the network's penalty weight and L2 weight.
"""

import sys
import warnings
from collections import Counter, defaultdict
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skinv import InvariantMLPClassifier, InvariantMLPRegressor
from skinv.metrics import environment_scorer, environment_scores

from . import real_tables
from .common import show

SEEDS = (0, 1, 2)
# The number of folds, and the metrics.
TABLES = {
    "heart": (4, ["accuracy", "roc_auc"]),
    "bike": (8, ["r2"]),
    "parkinsons": (6, ["neg_root_mean_squared_error"]),
}
WEIGHT = "model__penalty_weight"
L2 = "model__l2_weight"
GRID = {WEIGHT: [0, 1, 10, 100], L2: [0.001, 0.01, 0.1]}
# What the inner search ranks by, and the largest weight that it may choose.
RULES = {
    "skinv, no penalty": ("mean", 0),
    "skinv, by mean": ("mean", np.inf),
    "skinv, by worst": ("worst", np.inf),
}

# A model's scores by metric and held-out environment, and its chosen settings.
Outcome = tuple[list[list[float]], dict[str, Any]]


def baselines(name: str, seed: int) -> dict[str, BaseEstimator]:
    if name == "heart":
        return {
            "Constant": DummyClassifier(),
            "Linear": LogisticRegression(),
            "Gradient boosting": HistGradientBoostingClassifier(random_state=seed),
            "MLP": MLPClassifier(random_state=seed),
        }
    mlp = MLPRegressor(max_iter=40, random_state=seed)
    return {
        "Constant": DummyRegressor(),
        "Linear": LinearRegression(),
        "Gradient boosting": HistGradientBoostingRegressor(random_state=seed),
        "MLP": mlp,
        "MLP, scaled target": TransformedTargetRegressor(
            mlp, transformer=StandardScaler()
        ),
    }


def network(name: str, seed: int) -> BaseEstimator:
    params = {"hidden_layer_sizes": (64,), "batch_size": 1000, "random_state": seed}
    if name == "heart":
        return InvariantMLPClassifier("irm", max_epochs=200, **params)
    return InvariantMLPRegressor("irm", max_epochs=50, **params)


def choose(pipeline: Pipeline, table: real_tables.Table) -> dict[str, dict[str, Any]]:
    """Return each rule's settings, found by holding out training environments."""
    X, y, groups = table
    # Not R^2, whose mean follows whichever environment's target varies least.
    metric = "accuracy" if is_classifier(pipeline) else "neg_root_mean_squared_error"
    scoring = {
        kind: environment_scorer(metric, aggregate=kind) for kind in ("mean", "worst")
    }
    search = GridSearchCV(
        pipeline,
        GRID,
        scoring=scoring,
        cv=GroupKFold(3),
        refit=False,
        error_score="raise",
    )
    results = search.fit(X, y, groups=groups).cv_results_
    chosen = {}
    for label, (kind, limit) in RULES.items():
        allowed = results[f"param_{WEIGHT}"] <= limit
        best = np.where(allowed, results[f"mean_test_{kind}"], -np.inf).argmax()
        chosen[label] = results["params"][best]
    return chosen


def run_fold(name: str, seed: int, fold: int) -> dict[str, Outcome]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    X, y, groups = getattr(real_tables, name)()
    n_folds, metrics = TABLES[name]
    train_rows, test_rows = list(GroupKFold(n_folds).split(X, y, groups))[fold]
    train = X.iloc[train_rows], y[train_rows], groups[train_rows]
    test = X.iloc[test_rows], y[test_rows], groups[test_rows]

    def pipeline(model: BaseEstimator) -> Pipeline:
        return Pipeline([("prepare", real_tables.preprocessor(X)), ("model", model)])

    def scores(fitted: BaseEstimator) -> list[list[float]]:
        return [
            list(environment_scores(fitted, *test, scoring=metric).values())
            for metric in metrics
        ]

    outcomes: dict[str, Outcome] = {
        label: (scores(pipeline(model).fit(*train[:2])), {})
        for label, model in baselines(name, seed).items()
    }
    ours = pipeline(network(name, seed))
    with config_context(enable_metadata_routing=True):
        for label, params in choose(ours, train).items():
            fitted = clone(ours).set_params(**params).fit(*train[:2], groups=train[2])
            outcomes[label] = scores(fitted), params
    return outcomes


def summarise(outcomes: list[Outcome]) -> list[str]:
    """Format one model's outcomes, which come by seed and then by fold."""
    by_metric = np.hstack([scores for scores, _ in outcomes])
    cells = [
        f"{values.mean():.3f} ± {values.std(ddof=1):.3f}"
        for scores in by_metric.reshape(len(by_metric), len(SEEDS), -1)
        for values in (scores.mean(axis=1), scores.min(axis=1))
    ]
    for key in GRID:
        counts = Counter(params[key] for _, params in outcomes if params)
        cells.append(", ".join(f"{v} ({n}x)" for v, n in sorted(counts.items())))
    return cells


def main() -> None:
    for name in sys.argv[1:] or TABLES:
        n_folds, metrics = TABLES[name]
        by_model = defaultdict(list)
        for outcomes in Parallel(-1)(
            delayed(run_fold)(name, seed, fold)
            for seed in SEEDS
            for fold in range(n_folds)
        ):
            for label, outcome in outcomes.items():
                by_model[label].append(outcome)
        columns = [f"{m}, {kind}" for m in metrics for kind in ("mean", "worst")]
        show(
            [[label, *summarise(outcomes)] for label, outcomes in by_model.items()],
            [name, *columns, "Penalty weights", "L2 weights"],
        )


if __name__ == "__main__":
    main()
