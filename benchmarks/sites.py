"""skinv beside simple baselines, on features with real scanner and batch effects.

    python -m benchmarks.sites [PROTOCOL ...] [--methods METHOD ...]

The protocols are "confounded", "new" and "hidden". "features" tries to read the site
from the networks' features, and "speed" times the default fits.
Each method's scores are stored as they finish, and a later run replaces them.
docs/results/sites.md describes the data and the methods.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skinv import AutoClassifier, InvariantMLPClassifier
from skinv._core._sites import Sites
from skinv.metrics import environment_leakage
from skinv.shortcuts import ShortcutBalancedClassifier, ShortcutEraser

from . import site_data
from .common import best_times, show
from .site_data import Task

RESULTS = Path(__file__).parents[1] / "docs" / "results" / "sites.json"
FAIR = "Unconfounded sample"
# A method predicts a task's test rows, under one name or several.
Predictions = dict[str, np.ndarray]


def ridge() -> RidgeClassifierCV:
    return RidgeClassifierCV(np.logspace(-2, 5, 15), class_weight="balanced")


def site_weights(task: Task) -> np.ndarray:
    """Give the classes of each site equal totals, and then the classes overall."""
    sites = Sites.of(task.groups)
    classes = Sites.of(task.y)
    cells = Sites.of(sites.index * len(classes) + classes.index)
    weights = sites.sizes[sites.index] / cells.sizes[cells.index]
    weights /= classes.sum(weights)[classes.index]
    return weights / weights.mean()


def linear(task: Task, *, weighted: bool = False, centred: bool = False) -> np.ndarray:
    weights = site_weights(task) if weighted else None
    X = task.X
    X_test = task.X_test
    if centred:
        X = Sites.of(task.groups, weights).centre(X)
        X_test = Sites.of(task.groups_test).centre(X_test)
    model = ridge().set_params(class_weight=None) if weighted else ridge()
    return model.fit(X, task.y, sample_weight=weights).predict(X_test)


def network(task: Task, name: str, **params) -> Predictions:
    """Predict by the network, and by a probe that is trained on its frozen features."""
    model = InvariantMLPClassifier(random_state=0, **params)
    model.fit(task.X, task.y, groups=task.groups)
    probe = make_pipeline(StandardScaler(), ridge())
    probe.fit(model.transform(task.X), task.y)
    return {
        name: model.predict(task.X_test),
        f"{name}, probe": probe.predict(model.transform(task.X_test)),
    }


def with_groups(task: Task, model) -> np.ndarray:
    return model.fit(task.X, task.y, groups=task.groups).predict(task.X_test)


def erased(task: Task) -> np.ndarray:
    eraser = ShortcutEraser(random_state=0).fit(task.X, task.y, task.groups)
    model = ridge().fit(eraser.transform(task.X), task.y)
    return model.predict(eraser.transform(task.X_test))


def balanced(task: Task, estimator=None) -> np.ndarray:
    return with_groups(task, ShortcutBalancedClassifier(estimator, random_state=0))


def quick_auto(task: Task) -> np.ndarray:
    return with_groups(task, AutoClassifier(effort="quick", random_state=0))


NETWORKS = {
    "Plain network": {"penalty": None},
    "The paper's LEIR": {"label_shift": None},
    "Default LEIR": {},
    "LEIR, balanced classes": {"class_weight": "balanced"},
    "LEIR, erasing": {"erasing": True},
}
METHODS: dict[str, Callable[[Task], np.ndarray | Predictions]] = {
    FAIR: linear,
    "Linear": linear,
    "Weighted": partial(linear, weighted=True),
    "Centred": partial(linear, centred=True),
    "Weighted and centred": partial(linear, weighted=True, centred=True),
    "Quick Auto": quick_auto,
    **{name: partial(network, name=name, **p) for name, p in NETWORKS.items()},
    "Balanced": balanced,
    "Balanced, linear": partial(balanced, estimator=ridge()),
    "Eraser, linear": erased,
}
# Each protocol's sets, and the methods that have no meaning or no use in it.
PROTOCOLS = {
    "confounded": (
        site_data.SETS,
        {"LEIR, erasing", "Eraser, linear"},
    ),
    "new": (
        site_data.NEW_SITE_SETS,
        {
            FAIR,
            "Weighted and centred",
            "Quick Auto",
            "The paper's LEIR",
            "LEIR, erasing",
        }
        | {"LEIR, balanced classes"},
    ),
    "hidden": (
        site_data.HIDDEN_SITE_SETS,
        {"Weighted", "Centred", "Weighted and centred", "Quick Auto"}
        | {"LEIR, balanced classes"},
    ),
}


def tasks(protocol: str, name: str, *, fair: bool) -> list[Task]:
    if protocol == "new":
        return list(site_data.new_sites(name))
    make = site_data.confounded if protocol == "confounded" else site_data.hidden_site
    return [make(name, draw, fair=fair) for draw in site_data.STORED_DRAWS]


def score(protocol: str, method: str, name: str) -> dict[str, list[list[float]]]:
    """Return the scores of each task's parts, for each row that the method gives."""
    warnings.simplefilter("ignore")
    scores: dict[str, list[list[float]]] = {}
    for task in tasks(protocol, name, fair=method == FAIR):
        predictions = METHODS[method](task)
        if not isinstance(predictions, dict):
            predictions = {method: predictions}
        for row, predicted in predictions.items():
            scores.setdefault(row, []).append(
                np.round(task.scores(predicted), 2).tolist()
            )
    return scores


def measure(protocol: str, methods: list[str], results: dict) -> None:
    names, skipped = PROTOCOLS[protocol]
    for method in methods:
        if method in skipped:
            continue
        found = Parallel(-1)(delayed(score)(protocol, method, name) for name in names)
        for row in found[0]:
            by_set = {name: each[row] for name, each in zip(names, found, strict=True)}
            results.setdefault(protocol, {})[row] = by_set
        RESULTS.write_text(json.dumps(results, separators=(",", ":")) + "\n")


def report(protocol: str, results: dict) -> None:
    """Average the sites that were new, or else the draws' worst-group scores."""
    names, _ = PROTOCOLS[protocol]
    rows = []
    for method, scores in results.get(protocol, {}).items():
        both = [np.mean(np.concatenate(scores[name])) for name in names]
        worse = [np.mean([min(sides) for sides in scores[name]]) for name in names]
        figures = [*worse, np.mean(worse), np.mean(both)]
        if protocol == "new":
            figures = [*both, np.mean(both)]
        rows.append([method, *(f"{figure:.1f}" for figure in figures)])
    totals = ["All"] if protocol == "new" else ["All", "Both subsets"]
    show(rows, ["", *names, *totals])


def probe_sites() -> None:
    """Try to read the site from the features of the first draw's test rows."""
    warnings.simplefilter("ignore")
    rows = []
    for name in site_data.SETS:
        task = site_data.confounded(name, 0)
        accuracies = []
        leakages = []
        for penalty in None, "leir":
            model = InvariantMLPClassifier(penalty, random_state=0)
            Z = model.fit(task.X, task.y, task.groups).transform(task.X_test)
            probe = make_pipeline(StandardScaler(), ridge())
            read = cross_val_predict(probe, Z, task.groups_test, cv=3)
            accuracies.append(balanced_accuracy_score(task.groups_test, read))
            leakages.append(environment_leakage(Z, task.y_test, task.groups_test))
        chance = 1 / len(set(task.groups_test))
        percents = [f"{100 * accuracy:.0f}" for accuracy in [chance, *accuracies]]
        rows.append([name, *percents, *(f"{leakage:.2f}" for leakage in leakages)])
    show(rows, ["", "Chance", "Plain", "LEIR", "Plain's leakage", "LEIR's leakage"])


def time_fits() -> None:
    """Time default fits on the first confounded draw of each set."""
    warnings.simplefilter("ignore")
    rows = []
    for name in site_data.SETS:
        task = site_data.confounded(name, 0)
        models = {
            "plain": InvariantMLPClassifier(None, random_state=0),
            "leir": InvariantMLPClassifier(random_state=0),
        }
        work = {
            key: partial(model.fit, task.X, task.y, task.groups)
            for key, model in models.items()
        }
        sklearn_mlp = MLPClassifier((128,), random_state=0)
        work["sklearn"] = partial(sklearn_mlp.fit, task.X, task.y)
        times = best_times(work, repeats=2)
        ratio = times["leir"] / times["plain"]
        rows.append([name, *(f"{t:.1f} s" for t in times.values()), f"{ratio:.2f}"])
    show(rows, ["", "Plain network", "Default LEIR", "scikit-learn's MLP", "Ratio"])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "protocols", nargs="*", default=[*PROTOCOLS, "features", "speed"]
    )
    parser.add_argument("--methods", nargs="*", default=METHODS, choices=METHODS)
    arguments = parser.parse_args()
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for protocol in arguments.protocols:
        if protocol == "speed":
            time_fits()
        elif protocol == "features":
            probe_sites()
        else:
            measure(protocol, arguments.methods, results)
            report(protocol, results)


if __name__ == "__main__":
    main()
