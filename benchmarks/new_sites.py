"""The automatic estimators beside other tools, on real tables with held-out sites.

    python -m benchmarks.new_sites [METHOD ...]

Each of a table's four folds of whole sites is predicted from the other three. A
method's results are stored in docs/results/new_sites.json as they finish, and a later
run replaces them. With "report" for a method, it only prints the stored results.

The tables are read from $SKINV_DATA/tables, and docs/results/data.md describes them.
Other benchmarks take their tables, fits and losses from this module.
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
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skinv import AutoClassifier, AutoRegressor
from skinv.datasets._home import get_data_home

from .common import cell, geometric_mean, show, show_frame

RESULTS = Path(__file__).parents[1] / "docs" / "results" / "new_sites.json"
FOLDS = range(4)
# The log loss floors a probability here, so that no single row decides a comparison.
MIN_PROBABILITY = 0.001
# Each baseline's regressor and classifier.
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
    """Return a table's features, and each row's target, site and fold."""
    path = get_data_home() / "tables" / f"{name}.csv.gz"
    X = pd.read_csv(path, keep_default_na=False, na_values=[""])
    return X, X.pop("target"), X.pop("environment"), X.pop("fold")


def task_of(is_classes: bool) -> str:
    return "classification" if is_classes else "regression"


def auto_estimator(is_classes: bool, **params) -> AutoClassifier | AutoRegressor:
    if is_classes:
        return AutoClassifier(**params)
    return AutoRegressor(**params)


def baseline(method: str, is_classes: bool):
    """Return an unfitted baseline, which standardises a numeric target."""
    regressor, classifier = BASELINES[method]
    if is_classes:
        return clone(classifier)
    return TransformedTargetRegressor(regressor, transformer=StandardScaler())


class AutoGluon:
    """Its default preset, with 30 seconds, two cores and the reported metric."""

    def __init__(self, is_classes: bool, folder: str):
        self.is_classes = is_classes
        self.folder = folder

    def fit(self, X, y):
        from autogluon.tabular import TabularPredictor

        if self.is_classes:
            problem_type = "binary" if y.nunique() == 2 else "multiclass"
            metric = "log_loss"
        else:
            problem_type = "regression"
            metric = "mean_squared_error"
        self.predictor = TabularPredictor(
            "target",
            problem_type=problem_type,
            eval_metric=metric,
            path=self.folder,
            verbosity=0,
        ).fit(X.assign(target=y), time_limit=30, num_cpus=2)
        self.predict = self.predictor.predict
        self.predict_proba = self.predictor.predict_proba
        self.classes_ = self.predictor.class_labels
        return self


def fit(method: str, is_classes: bool, X, y, groups, folder: str = ""):
    """Fit a baseline, an automatic estimator of some effort, or AutoGluon.

    Only the automatic estimators get `groups`, and only AutoGluon needs a `folder`.
    """
    if method == "autogluon":
        return AutoGluon(is_classes, folder).fit(X, y)
    if method in EFFORTS:
        auto = auto_estimator(
            is_classes, effort=method, known_sites=False, random_state=0
        )
        return auto.fit(X, y, groups)
    numbers = X.select_dtypes(["number", "bool"]).columns
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        remainder=OneHotEncoder(
            max_categories=30, handle_unknown="ignore", sparse_output=False
        ),
    )
    return make_pipeline(encoder, baseline(method, is_classes)).fit(X, y)


def fit_without_fold(method: str, name: str, fold: int, folder: str = ""):
    """Fit a method on a table's other three folds."""
    X, y, groups, folds = read(name)
    train = folds != fold
    return fit(method, tables()[name], X[train], y[train], groups[train], folder)


def row_losses(model, is_classes: bool, X, y) -> np.ndarray:
    """Return each row's log loss or squared error."""
    if not is_classes:
        return (np.asarray(model.predict(X)) - y.to_numpy()) ** 2
    is_label = y.to_numpy()[:, None] == np.asarray(model.classes_)
    # A class that the model has never seen gets the probability 0, and so the floor.
    probability = (np.asarray(model.predict_proba(X)) * is_label).sum(axis=1)
    return -np.log(probability.clip(MIN_PROBABILITY))


def loss_unit(is_classes: bool, y: pd.Series) -> float:
    """Return what a table's losses are divided by: 1, or a numeric y's variance."""
    if is_classes:
        return 1.0
    return y.var(ddof=0)


def environment_losses(model, is_classes: bool, X, y, groups, variance) -> list[float]:
    """Return each site's mean log loss, or its mean squared error over `variance`."""
    losses = row_losses(model, is_classes, X, y)
    if not is_classes:
        losses = losses / variance
    return pd.Series(losses).groupby(groups.to_numpy()).mean().tolist()


def is_covered(model, X, y, **options) -> np.ndarray:
    """Tell for each row whether skinv's 90% set or interval contains its target."""
    y = np.asarray(y)
    if hasattr(model, "classes_"):
        is_label = y[:, None] == model.classes_
        return (model.predict_set(X, **options) & is_label).any(axis=1)
    low, high = model.predict_interval(X, **options).T
    return (low <= y) & (y <= high)


def run_fold(
    method: str, name: str, is_classes: bool, fold: int
) -> tuple[list[float], float]:
    """Return the loss at each of the fold's sites, and the seconds of the fit."""
    X, y, groups, folds = read(name)
    test = folds == fold
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        model = fit_without_fold(method, name, fold, folder)
        seconds = time.perf_counter() - start
        losses = environment_losses(
            model, is_classes, X[test], y[test], groups[test], loss_unit(is_classes, y)
        )
    return losses, seconds


def load() -> dict:
    """Return the stored results, by method and then by table."""
    if not RESULTS.exists():
        return {}
    return json.loads(RESULTS.read_text("utf-8"))


def run(method: str) -> None:
    """Store a method's loss on each table, and print how long its fits took."""
    # AutoGluon uses two cores. The others use one, so two of their fits run at a time.
    n_jobs = 1 if method == "autogluon" else 2
    fit_times = []
    with Parallel(n_jobs) as parallel:
        for name, is_classes in tables().items():
            by_fold = parallel(
                delayed(run_fold)(method, name, is_classes, fold) for fold in FOLDS
            )
            losses, seconds = zip(*by_fold, strict=True)
            loss = round(np.concatenate(losses).mean(), 5)
            fit_times.append(np.mean(seconds))
            print(method, name, loss, f"{fit_times[-1]:.1f} s", file=sys.stderr)

            results = load()
            results.setdefault(method, {})[name] = {"loss": loss}
            RESULTS.write_text(json.dumps(results, indent=1) + "\n", "utf-8")
    print(f"A fit of {method} takes {np.median(fit_times):.1f} s on the median table\n")


def report() -> None:
    """Print each method's losses over those of each table's best baseline."""
    results = load()
    methods = [each for each in [*BASELINES, "autogluon", *EFFORTS] if each in results]
    losses = pd.DataFrame(
        {method: pd.DataFrame(results[method]).loc["loss"] for method in methods}
    )
    best = losses[list(BASELINES)].min(axis=1)
    ratios = losses.div(best, axis=0)

    summary = []
    for method, own in ratios.items():
        summary.append(
            [
                method,
                cell(geometric_mean(own)),
                cell(geometric_mean(own.drop(own.idxmax()))),
                (own < 1).sum(),
                (own > 1.1).sum(),
                cell(own.max(), ".2f"),
            ]
        )
    headers = [
        "Method",
        "Mean ratio",
        "Without its worst table",
        "Tables below 1",
        "Tables above 1.1",
        "Worst ratio",
    ]
    show(summary, headers)
    ratios.insert(0, "Best baseline's loss", best)
    show_frame(ratios.map(cell), "Table")


def main() -> None:
    for method in sys.argv[1:] or [*BASELINES, *EFFORTS, "autogluon"]:
        if method == "autogluon" and not find_spec("autogluon"):
            print("AutoGluon is not installed, so its stored results stand.")
        elif method != "report":
            run(method)
    if set(BASELINES) <= load().keys():
        report()


if __name__ == "__main__":
    main()
