"""The automatic estimators beside other tools, on real tables with held-out sites.

    python -m benchmarks.new_sites [METHOD ...]

Each method's results are stored as they finish, and a later run replaces them. The
tables are read from $SKINV_DATA/tables; docs/results/new_sites.md describes them.
"""

import json
import sys
import time
import warnings
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn import ensemble, linear_model, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skinv.datasets._home import get_data_home

from .common import show

RESULTS = Path(__file__).parents[1] / "docs" / "results" / "new_sites.json"
BASELINES = {
    "linear": (linear_model.Ridge(), linear_model.LogisticRegression(max_iter=1000)),
    "boosting": (
        ensemble.HistGradientBoostingRegressor(random_state=0),
        ensemble.HistGradientBoostingClassifier(random_state=0),
    ),
    "forest": (
        ensemble.RandomForestRegressor(random_state=0),
        ensemble.RandomForestClassifier(random_state=0),
    ),
    "mlp": (
        neural_network.MLPRegressor(early_stopping=True, random_state=0),
        neural_network.MLPClassifier(max_iter=40, random_state=0),
    ),
}
EFFORTS = ["quick", "standard", "thorough"]


def tables() -> dict[str, bool]:
    """Return each table's name, and whether its target is a class."""
    index = pd.read_csv(get_data_home() / "tables" / "index.tsv", sep="\t")
    return dict(zip(index["name"], index["task"] == "classification", strict=True))


def read(name: str) -> tuple[pd.DataFrame, pd.Series, pd.Series, pd.Series]:
    path = get_data_home() / "tables" / f"{name}.csv.gz"
    X = pd.read_csv(path, keep_default_na=False, na_values=[""])
    return X, X.pop("target"), X.pop("environment"), X.pop("fold")


class AutoGluon:
    """Its default preset, with 30 seconds, both cores and the reported metric."""

    def __init__(self, is_classes: bool, folder: str):
        self.is_classes, self.folder = is_classes, folder

    def fit(self, X, y):
        from autogluon.tabular import TabularPredictor

        kind = "binary" if y.nunique() == 2 else "multiclass"
        self.predictor = TabularPredictor(
            "target",
            problem_type=kind if self.is_classes else "regression",
            eval_metric="log_loss" if self.is_classes else "mean_squared_error",
            path=self.folder,
            verbosity=0,
        ).fit(X.assign(target=y), time_limit=30, num_cpus=2)
        self.predict = self.predictor.predict
        self.predict_proba = self.predictor.predict_proba
        self.classes_ = self.predictor.class_labels
        return self


def fit(method: str, is_classes: bool, X, y, groups, folder: str):
    if method == "autogluon":
        return AutoGluon(is_classes, folder).fit(X, y)
    if method in EFFORTS:
        from skinv import AutoClassifier, AutoRegressor

        auto = AutoClassifier if is_classes else AutoRegressor
        return auto(effort=method, known_sites=False, random_state=0).fit(X, y, groups)
    numbers = X.select_dtypes(["number", "bool"]).columns
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        remainder=OneHotEncoder(
            max_categories=30, handle_unknown="ignore", sparse_output=False
        ),
    )
    model = BASELINES[method][is_classes]
    if not is_classes:
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    return make_pipeline(columns, model).fit(X, y)


def environment_losses(model, is_classes: bool, X, y, groups, variance) -> list[float]:
    if is_classes:
        is_label = y.to_numpy()[:, None] == np.asarray(model.classes_)
        given = (np.asarray(model.predict_proba(X)) * is_label).sum(axis=1)
        losses = -np.log(given.clip(0.001))
    else:
        losses = (np.asarray(model.predict(X)) - y.to_numpy()) ** 2 / variance
    return pd.Series(losses).groupby(groups.to_numpy()).mean().tolist()


def run_fold(method: str, name: str, is_classes: bool, fold: int):
    X, y, groups, folds = read(name)
    test = folds == fold
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        model = fit(method, is_classes, X[~test], y[~test], groups[~test], folder)
        seconds = time.perf_counter() - start
        variance = None if is_classes else y.var(ddof=0)
        held_out = X[test], y[test], groups[test]
        return environment_losses(model, is_classes, *held_out, variance), seconds


def load() -> dict:
    return json.loads(RESULTS.read_text("utf-8")) if RESULTS.exists() else {}


def run(method: str) -> None:
    # The others use one core each, so two of their fits run at a time.
    with Parallel(1 if method == "autogluon" else 2) as parallel:
        for name, is_classes in tables().items():
            folds = parallel(
                delayed(run_fold)(method, name, is_classes, k) for k in range(4)
            )
            losses, seconds = zip(*folds, strict=True)
            results = load()
            results.setdefault(method, {})[name] = {
                "loss": round(np.concatenate(losses).mean(), 5),
                "seconds": round(np.mean(seconds), 2),
            }
            RESULTS.write_text(json.dumps(results, indent=1) + "\n", "utf-8")
            by_fold = [round(np.mean(each), 5) for each in losses]
            print(
                method,
                name,
                results[method][name],
                by_fold,
                file=sys.stderr,
                flush=True,
            )


def report() -> None:
    results = load()
    loss, seconds = (
        pd.DataFrame(
            {m: {t: r[key] for t, r in each.items()} for m, each in results.items()}
        )
        for key in ("loss", "seconds")
    )
    best = loss[list(BASELINES)].min(axis=1)
    ratios = loss.div(best, axis=0)
    ratios = ratios[[m for m in [*BASELINES, "autogluon", *EFFORTS] if m in ratios]]
    show(
        [
            [t, f"{best[t]:.3f}", *(f"{r:.3f}" for r in row)]
            for t, row in ratios.iterrows()
        ],
        ["Table", "Best baseline's loss", *ratios],
    )
    show(
        [
            [
                method,
                f"{np.exp(np.log(r).mean()):.3f}",
                f"{np.exp(np.log(r.drop(r.idxmax())).mean()):.3f}",
                (r < 1).sum(),
                (r > 1.1).sum(),
                f"{r.max():.2f}",
                f"{seconds[method].median():.1f}",
            ]
            for method, r in ratios.items()
        ],
        [
            "Method",
            "Mean ratio",
            "Without its worst",
            "Below 1",
            "Above 1.1",
            "Worst",
            "Seconds",
        ],
    )


if __name__ == "__main__":
    methods = sys.argv[1:] or [*BASELINES, *EFFORTS, "autogluon"]
    for method in methods:
        if method == "autogluon" and not find_spec("autogluon"):
            print("AutoGluon is not installed, so its stored results stand.")
        elif method != "report":
            run(method)
    if set(BASELINES) <= load().keys():
        report()
