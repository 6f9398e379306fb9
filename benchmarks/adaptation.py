"""What labels from a new environment are worth, on the real tables.

    python -m benchmarks.adaptation

Each fold's environments are new to an automatic estimator that was fitted on the other
three. A loss is that of an environment's rows that were not given a label.
"""

import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.model_selection import KFold

from skinv import AutoClassifier, AutoRegressor, adapt, find_shortcuts

from .common import show
from .new_sites import environment_losses, fit, read, tables

SEEDS = range(5)
FEW, MANY = 20, 200
# Rows that must be left to measure a loss on.
LEAST_LEFT = {FEW: 20, MANY: 100}


def covered(model, X, y) -> float:
    if hasattr(model, "classes_"):
        is_label = y.to_numpy()[:, None] == model.classes_
        return float((model.predict_set(X) & is_label).any(axis=1).mean())
    low, high = model.predict_interval(X).T
    return float(np.mean((low <= y) & (y <= high)))


def local_model(is_classes: bool, X, y):
    """The automatic estimator, on the local labels alone."""
    auto = AutoClassifier if is_classes else AutoRegressor
    return auto(cv=KFold(3, shuffle=True, random_state=0), random_state=0).fit(X, y)


def at_site(model, is_classes: bool, X, y, variance, seed: int) -> dict[str, float]:
    order = np.random.default_rng(seed).permutation(len(y))
    X, y = X.iloc[order], y.iloc[order]

    def loss(model, first: int) -> float:
        rest = X[first:], y[first:], pd.Series(np.zeros(len(y) - first))
        return environment_losses(model, is_classes, *rest, variance)[0]

    found = {}
    if seed == 0:
        found |= {"all: before": loss(model, 0), "all: none": loss(adapt(model, X), 0)}
    if len(y) >= FEW + LEAST_LEFT[FEW]:
        few = adapt(model, X[:FEW], y[:FEW])
        found |= {"few: before": loss(model, FEW), "few: few": loss(few, FEW)}
        found["covered by few"] = covered(few, X[FEW:], y[FEW:])
    if len(y) >= MANY + LEAST_LEFT[MANY] and y[:MANY].nunique() > 1:
        many = adapt(model, X[:MANY], y[:MANY])
        alone = local_model(is_classes, X[:MANY], y[:MANY])
        models = {"before": model, "few": few, "many": many, "alone": alone}
        found |= {f"many: {name}": loss(each, MANY) for name, each in models.items()}
        found["covered by many"] = covered(many, X[MANY:], y[MANY:])
    return found


def run_table(name: str, is_classes: bool) -> dict[str, float]:
    X, y, groups, folds = read(name)
    variance, found = None if is_classes else y.var(ddof=0), defaultdict(list)
    warnings.simplefilter("ignore")
    for fold in np.unique(folds):
        old = folds != fold
        model = fit("standard", is_classes, X[old], y[old], groups[old], "")
        for site in groups[~old].unique():
            for seed in SEEDS:
                rows = X[groups == site], y[groups == site]
                for key, value in at_site(
                    model, is_classes, *rows, variance, seed
                ).items():
                    found[key].append(value)
    task = "classification" if is_classes else "regression"
    for seed in range(10):
        shuffled = np.random.default_rng(seed).permutation(groups)
        found["false"].append(find_shortcuts(X, y, shuffled, task=task).found)
    found["found"].append(find_shortcuts(X, y, groups, task=task).found)
    return {key: float(np.mean(values)) for key, values in found.items()}


def main() -> None:
    results = Parallel(-1)(delayed(run_table)(*each) for each in tables().items())
    means = pd.DataFrame(results, index=list(tables()))
    columns = {
        "No labels": "all: none",
        "20 labels": "few: few",
        "Large sites: 20 labels": "many: few",
        "200 labels": "many: many",
        "The 200 alone": "many: alone",
    }
    ratios = pd.DataFrame(
        {
            title: means[key] / means[key.split(":")[0] + ": before"]
            for title, key in columns.items()
        }
    )
    ratios.loc["Geometric mean"] = np.exp(np.log(ratios).mean())
    cells = ratios.map(lambda value: "" if np.isnan(value) else f"{value:.3f}")
    show(cells.reset_index().to_numpy().tolist(), ["Table", *columns])
    for key in ("covered by few", "covered by many"):
        print(f"{key}: {means[key].mean():.1%}, and at least {means[key].min():.1%}")
    print(
        f"Shortcuts with shuffled groups: {10 * means['false'].sum():.0f} of 180 runs"
    )
    print(f"With the true groups: {means['found'].sum():.0f} of {len(means)} tables")


if __name__ == "__main__":
    main()
