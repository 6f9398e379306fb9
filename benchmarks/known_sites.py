"""The automatic estimators at the sites that they were trained on, on real tables.

    python -m benchmarks.known_sites [METHOD ...]

A random quarter of each site's rows is held out. A method is "skinv", a baseline of
benchmarks.new_sites, which here gets the site one-hot, or "GPBoost" if it is installed.
The results are stored in docs/results/known_sites.json, and "report" only prints them.
"""

import json
import sys
import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from .common import cell, geometric_mean, show_frame
from .new_sites import (
    BASELINES,
    RESULTS,
    auto_estimator,
    baseline,
    environment_losses,
    is_covered,
    loss_unit,
    read,
    tables,
)

STORE = RESULTS.with_name("known_sites.json")
# The draws of the held-out rows.
SEEDS = (1, 2)
# The stored names of the losses that are compared, and their headings.
HEADINGS = {
    "GPBoost": "GPBoost",
    "without": "skinv without `groups`",
    "with groups": "With `groups`",
}


def encoder(X: pd.DataFrame, with_site: bool = True) -> ColumnTransformer:
    """Impute and scale the numbers, and encode the other columns one-hot."""
    numbers = X.select_dtypes(["number", "bool"]).columns
    options = {"handle_unknown": "ignore", "sparse_output": False}
    site_encoder = OneHotEncoder(**options) if with_site else "drop"
    return make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        (site_encoder, ["site"]),
        remainder=OneHotEncoder(max_categories=30, **options),
    )


class SiteFromColumn:
    """Lets an automatic estimator take the site from a column, as the baselines do."""

    def __init__(self, model, uses_site: bool):
        self.model = model
        self.uses_site = uses_site
        self.classes_ = getattr(model, "classes_", None)

    def _groups(self, X):
        return X["site"] if self.uses_site else None

    def predict(self, X):
        return self.model.predict(X.drop(columns="site"), groups=self._groups(X))

    def predict_proba(self, X):
        return self.model.predict_proba(X.drop(columns="site"), groups=self._groups(X))


class GPBoost:
    """Boosting with a random intercept for each site, for numbers or two classes."""

    def fit(self, X, y, is_classes: bool):
        import gpboost

        self.encoder = encoder(X, with_site=False).fit(X)
        self.classes_ = np.unique(y)
        if is_classes:
            likelihood = "bernoulli_logit"
            y = (y == self.classes_[1]).astype(float)
            self.centre = 0
            self.scale = 1
        else:
            likelihood = "gaussian"
            self.centre = y.mean()
            self.scale = y.std()
        y = ((y - self.centre) / self.scale).to_numpy()
        Z = self.encoder.transform(X)
        site = X["site"].to_numpy()
        params = {
            "learning_rate": 0.05,
            "min_data_in_leaf": 10,
            "verbose": -1,
            "num_threads": 1,
        }

        # Find the number of rounds by early stopping on a fifth of the rows.
        held_out = np.random.default_rng(0).random(len(y)) < 0.2
        effects = gpboost.GPModel(group_data=site[~held_out], likelihood=likelihood)
        effects.set_prediction_data(group_data_pred=site[held_out])
        rounds = gpboost.train(
            params,
            gpboost.Dataset(Z[~held_out], y[~held_out]),
            1000,
            gp_model=effects,
            valid_sets=gpboost.Dataset(Z[held_out], y[held_out]),
            early_stopping_rounds=20,
            verbose_eval=False,
        ).best_iteration

        effects = gpboost.GPModel(group_data=site, likelihood=likelihood)
        self.model = gpboost.train(
            params, gpboost.Dataset(Z, y), rounds, gp_model=effects
        )
        return self

    def predict(self, X):
        predicted = self.model.predict(
            self.encoder.transform(X), group_data_pred=X["site"].to_numpy()
        )
        return self.centre + self.scale * predicted["response_mean"]

    def predict_proba(self, X):
        risk = self.predict(X)
        return np.column_stack([1 - risk, risk])


def run(method: str, name: str, is_classes: bool, seed: int) -> dict[str, float]:
    """Return a method's results for one draw, under the names that they are stored."""
    warnings.simplefilter("ignore")
    X, y, groups, _ = read(name)
    X["site"] = "site " + groups.astype(str)
    order = pd.Series(np.random.default_rng(seed).random(len(y)))
    test = order.groupby(groups).rank(method="first") % 4 == 0

    def loss(model) -> float:
        losses = environment_losses(
            model, is_classes, X[test], y[test], groups[test], loss_unit(is_classes, y)
        )
        return np.mean(losses)

    if method == "GPBoost":
        if is_classes and y.nunique() > 2:
            return {}
        return {method: loss(GPBoost().fit(X[~test], y[~test], is_classes))}
    if method in BASELINES:
        model = make_pipeline(encoder(X), baseline(method, is_classes))
        return {method: loss(model.fit(X[~test], y[~test]))}

    features = X.drop(columns="site")
    auto = auto_estimator(is_classes, random_state=0)
    auto.fit(features[~test], y[~test], X["site"][~test])
    covered = is_covered(auto, features[test], y[test], groups=X["site"][test])
    return {
        "with groups": loss(SiteFromColumn(auto, uses_site=True)),
        "without": loss(SiteFromColumn(auto, uses_site=False)),
        "covers": pd.Series(covered).groupby(groups[test].to_numpy()).mean().mean(),
    }


def run_table(method: str, name: str, is_classes: bool) -> dict[str, float]:
    draws = Parallel(2)(delayed(run)(method, name, is_classes, seed) for seed in SEEDS)
    return pd.DataFrame(draws).mean().round(5).to_dict()


def report(results: dict) -> None:
    frame = pd.DataFrame(results).T
    best = frame[list(BASELINES)].min(axis=1)
    ratios = frame.reindex(columns=list(HEADINGS)).div(best, axis=0)
    ratios = ratios.rename(columns=HEADINGS)
    cells = ratios.map(cell)

    # The site all but determines that table's target, so its ratios would swamp a mean.
    others = ratios.drop("parkinsons")
    cells.loc["Geometric mean without parkinsons"] = geometric_mean(others).map(cell)
    cells.loc["Below 1, without parkinsons"] = [
        f"{(own < 1).sum()} of {own.count()}" for _, own in others.items()
    ]
    cells.insert(0, "Best baseline's loss", best.map(cell))
    cells["Coverage"] = frame["covers"].map("{:.1%}".format)
    show_frame(cells.fillna(""), "Table")


def main() -> None:
    results = {}
    if STORE.exists():
        results = json.loads(STORE.read_text("utf-8"))
    available = [*BASELINES, "skinv"]
    if find_spec("gpboost"):
        available.append("GPBoost")
    for method in sys.argv[1:] or available:
        if method == "report":
            continue
        for name, is_classes in tables().items():
            results.setdefault(name, {}).update(run_table(method, name, is_classes))
            STORE.write_text(json.dumps(results, indent=1) + "\n", "utf-8")
    if "covers" in results["heart"]:
        report(results)


if __name__ == "__main__":
    main()
