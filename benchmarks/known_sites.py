"""The automatic estimators at the sites that they were trained on, on real tables.

    python -m benchmarks.known_sites [METHOD ...]

A random quarter of each site's rows is held out. The baselines get the site one-hot.
GPBoost is compared if it is installed.
"""

import json
import sys
import time
import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skinv import AutoClassifier, AutoRegressor

from .common import show
from .new_sites import BASELINES, RESULTS, environment_losses, read, tables

STORE, SEEDS = RESULTS.with_name("known_sites.json"), (1, 2)


def encoder(X, with_site: bool = True):
    numbers = X.select_dtypes(["number", "bool"]).columns
    options = {"handle_unknown": "ignore", "sparse_output": False}
    return make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        (OneHotEncoder(**options) if with_site else "drop", ["site"]),
        remainder=OneHotEncoder(max_categories=30, **options),
    )


class WithSite:
    """Takes the site from a column, as the baselines do."""

    def __init__(self, model, uses_it: bool = True):
        self.model, self.uses_it = model, uses_it
        self.classes_ = getattr(model, "classes_", None)

    def predict(self, X, method="predict"):
        groups = X["site"] if self.uses_it else None
        return getattr(self.model, method)(X.drop(columns="site"), groups=groups)

    def predict_proba(self, X):
        return self.predict(X, "predict_proba")


class GPBoost:
    """Boosting with a random intercept for each site, stopped early."""

    def fit(self, X, y, is_classes: bool):
        import gpboost

        self.encoder, self.classes_ = encoder(X, False).fit(X), np.unique(y)
        self.centre, self.scale = (0, 1) if is_classes else (y.mean(), y.std())
        y = (
            1.0 * (y == self.classes_[1])
            if is_classes
            else (y - self.centre) / self.scale
        )
        Z, y, site = self.encoder.transform(X), y.to_numpy(), X["site"].to_numpy()
        kind = "bernoulli_logit" if is_classes else "gaussian"
        params = {
            "learning_rate": 0.05,
            "min_data_in_leaf": 10,
            "verbose": -1,
            "num_threads": 1,
        }
        rest = np.random.default_rng(0).random(len(y)) < 0.2
        effects = gpboost.GPModel(group_data=site[~rest], likelihood=kind)
        effects.set_prediction_data(group_data_pred=site[rest])
        rounds = gpboost.train(
            params,
            gpboost.Dataset(Z[~rest], y[~rest]),
            1000,
            gp_model=effects,
            valid_sets=gpboost.Dataset(Z[rest], y[rest]),
            early_stopping_rounds=20,
            verbose_eval=False,
        ).best_iteration
        effects = gpboost.GPModel(group_data=site, likelihood=kind)
        self.model = gpboost.train(
            params, gpboost.Dataset(Z, y), rounds, gp_model=effects
        )
        return self

    def predict(self, X):
        found = self.model.predict(
            self.encoder.transform(X), group_data_pred=X["site"].to_numpy()
        )
        return self.centre + self.scale * found["response_mean"]

    def predict_proba(self, X):
        return np.c_[1 - (risk := self.predict(X)), risk]


def run(method: str, name: str, is_classes: bool, seed: int) -> dict[str, float]:
    warnings.simplefilter("ignore")
    X, y, groups, _ = read(name)
    X["site"] = "site " + groups.astype(str)
    order = pd.Series(np.random.default_rng(seed).random(len(y)))
    test = order.groupby(groups).rank(method="first") % 4 == 0
    rows, variance = (X[~test], y[~test]), None if is_classes else y.var(ddof=0)

    def loss(model) -> float:
        held_out = X[test], y[test], groups[test]
        return np.mean(environment_losses(model, is_classes, *held_out, variance))

    if method == "GPBoost":  # it has no random effects for several classes
        return (
            {}
            if is_classes and y.nunique() > 2
            else {method: loss(GPBoost().fit(*rows, is_classes))}
        )
    if method in BASELINES:
        model = BASELINES[method][is_classes]
        if not is_classes:
            model = TransformedTargetRegressor(model, transformer=StandardScaler())
        return {method: loss(make_pipeline(encoder(X), model).fit(*rows))}

    auto, seconds = (
        (AutoClassifier if is_classes else AutoRegressor)(random_state=0),
        [],
    )
    for known_sites in (False, True)[method != "timed" :]:
        start = time.process_time()
        auto.set_params(known_sites=known_sites)
        auto.fit(rows[0].drop(columns="site"), rows[1], rows[0]["site"])
        seconds.append(time.process_time() - start)
    new, truth = X[test].drop(columns="site"), y[test].to_numpy()
    if is_classes:
        sets = auto.predict_set(new, groups=X["site"][test])
        holds = (sets & (truth[:, None] == auto.classes_)).any(axis=1)
    else:
        low, high = auto.predict_interval(new, groups=X["site"][test]).T
        holds = (low <= truth) & (truth <= high)
    return {
        "with groups": loss(WithSite(auto)),
        "without": loss(WithSite(auto, uses_it=False)),
        "covers": pd.Series(holds).groupby(groups[test].to_numpy()).mean().mean(),
    } | ({"time": seconds[1] / seconds[0]} if method == "timed" else {})


def report(results: dict) -> None:
    frame = pd.DataFrame(results).T
    best = frame[list(BASELINES)].min(axis=1)
    ratios = frame.reindex(columns=["GPBoost", "without", "with groups"]).div(
        best, axis=0
    )
    others = ratios.drop("parkinsons")
    rows = [
        [
            name,
            f"{best[name]:.3f}",
            *(f"{ratio:.3f}" * (ratio == ratio) for ratio in ratios.loc[name]),
            f"{frame['covers'][name]:.1%}",
            f"{frame['time'][name]:.2f}" if "time" in frame else "",
        ]
        for name in frame.index
    ]
    means = np.exp(np.log(others).mean()).map("{:.3f}".format)
    rows.append(["Geometric mean without parkinsons", "", *means, "", ""])
    rows.append(
        [
            "Ahead on, of those",
            "",
            *(f"{(r < 1).sum()} of {r.count()}" for _, r in others.items()),
            "",
            "",
        ]
    )
    show(
        rows,
        [
            "Table",
            "Best baseline's loss",
            "GPBoost",
            "skinv without `groups`",
            "With `groups`",
            "Covers",
            "Time ratio",
        ],
    )


if __name__ == "__main__":
    results = json.loads(STORE.read_text("utf-8")) if STORE.exists() else {}
    methods = [*BASELINES, "timed", *["GPBoost"] * bool(find_spec("gpboost"))]
    for method in sys.argv[1:] or methods:
        runs = [
            (name, is_classes, seed)
            for name, is_classes in tables().items()
            for seed in SEEDS
        ]
        found = pd.DataFrame(Parallel(2)(delayed(run)(method, *each) for each in runs))
        means = found.groupby([name for name, *_ in runs], sort=False).mean().round(5)
        for name, row in means.iterrows():
            results.setdefault(name, {}).update(row.dropna())
        STORE.write_text(json.dumps(results, indent=1) + "\n", "utf-8")
    if "covers" in results["heart"]:
        report(results)
