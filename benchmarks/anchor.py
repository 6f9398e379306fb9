"""The anchor learners beside ivmodels and anchorboosting, and the effect of gamma.

    python -m benchmarks.anchor

It needs those two packages, and the tables of `benchmarks.new_sites`. Each table's
first fold is predicted from the others.
"""

import time
import warnings
from collections import defaultdict

import numpy as np
from anchorboosting import AnchorBooster
from ivmodels.models.anchor_regression import AnchorRegression
from threadpoolctl import threadpool_limits

from skinv.ensemble import AnchorBoostingClassifier, AnchorBoostingRegressor
from skinv.linear_model import AnchorClassifier, AnchorRegressor
from skinv.preprocessing import make_table_encoder

from .common import show
from .new_sites import environment_losses, read, tables

GAMMAS = (0, 1, 2, 4, 16)
TREES = {"n_estimators": 200, "learning_rate": 0.05, "max_leaf_nodes": 8}


class ReferenceBooster:
    """anchorboosting, with our trees' settings."""

    classes_ = (0, 1)

    def __init__(self, gamma: float, is_classes: bool):
        self.booster = AnchorBooster(
            gamma,
            num_boost_round=TREES["n_estimators"],
            objective="binary" if is_classes else "regression",
            learning_rate=TREES["learning_rate"],
            num_leaves=TREES["max_leaf_nodes"],
            min_data_in_leaf=10,
            min_gain_to_split=0.1,
            num_threads=1,
            verbosity=-1,
        )
        self.predict = self.booster.predict

    def fit(self, X, y, groups):
        self.booster.fit(X, y.to_numpy(float), Z=indicators(groups))
        return self

    def predict_proba(self, X):
        return np.column_stack([1 - self.predict(X), self.predict(X)])


def indicators(groups) -> np.ndarray:
    """Return the sites one-hot, which is how both packages take the anchor."""
    return (groups.to_numpy()[:, None] == groups.unique().tolist()).astype(float)


def compare(name: str, is_classes: bool, ratios: dict) -> None:
    """Append this table's ratios to `ratios[label][gamma]`."""
    X, y, groups, folds = read(name)
    if is_classes:
        y = y.rank(method="dense").astype(int) - 1
    else:
        y = (y - y.mean()) / y.std()
    test = folds == 0
    train = ~test
    encoder = make_table_encoder().fit(X[train], y[train])
    known = encoder.transform(X[train]).astype(float), y[train], groups[train]
    new = encoder.transform(X[test]).astype(float), y[test], groups[test]

    def trial(model) -> np.ndarray:
        """Return a model's loss and the seconds of its fit."""
        start = time.perf_counter()
        model.fit(*known)
        seconds = time.perf_counter() - start
        return np.array(
            [np.mean(environment_losses(model, is_classes, *new, 1)), seconds]
        )

    linear = AnchorClassifier if is_classes else AnchorRegressor
    boosting = AnchorBoostingClassifier if is_classes else AnchorBoostingRegressor
    lines = {gamma: trial(linear(gamma)) for gamma in GAMMAS}
    trees = {gamma: trial(boosting(gamma, **TREES)) for gamma in GAMMAS}
    for gamma in GAMMAS:
        ratios["Linear: loss over that at gamma 1"][gamma].append(
            lines[gamma][0] / lines[1][0]
        )
        ratios["Boosting: loss over that at gamma 1"][gamma].append(
            trees[gamma][0] / trees[1][0]
        )
        if gamma >= 1 and (not is_classes or y.nunique() == 2):
            loss, seconds = trees[gamma] / trial(ReferenceBooster(gamma, is_classes))
            ratios["Boosting: loss over anchorboosting's"][gamma].append(loss)
            ratios["Boosting: time over anchorboosting's"][gamma].append(seconds)


def distance_from_ivmodels(gamma: float) -> float:
    """Return the largest difference of unpenalised predictions, over their spread."""
    X, y, groups, _ = read("seoul_temperature")
    X = make_table_encoder().fit_transform(X.dropna(axis=1)).astype(float)
    Z = indicators(groups)[:, 1:]
    theirs = AnchorRegression(gamma).fit(X, y.to_numpy(), Z=Z).predict(X)
    ours = AnchorRegressor(gamma, alpha=0).fit(X, y, groups).predict(X)
    return np.abs(ours - theirs).max() / theirs.std()


if __name__ == "__main__":
    ratios = defaultdict(lambda: defaultdict(list))
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name, is_classes in tables().items():
            compare(name, is_classes, ratios)
        distances = [f"{distance_from_ivmodels(g):.0e}" if g else "" for g in GAMMAS]
    rows = [
        [
            label,
            *(
                f"{np.exp(np.log(each[g]).mean()):.3f}" if each[g] else ""
                for g in GAMMAS
            ),
        ]
        for label, each in ratios.items()
    ]
    show(
        [*rows, ["Linear: distance from ivmodels", *distances]],
        ["gamma", *map(str, GAMMAS)],
    )
