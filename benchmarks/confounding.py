"""When the reports name confounding: on drawn designs, and on real data as it is.

    python -m benchmarks.confounding

The data is read from $SKINV_DATA. The method and its threshold were settled on the
draws 0 to 2 and on the data as it is, so only the later draws are a test of them.
"""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
from sklearn.linear_model import RidgeClassifierCV

from skinv._core._sites import Sites
from skinv._inputs import Labels
from skinv._outcomes import read_target
from skinv.shift._confounding import find_confounding

from . import new_sites, outcomes, site_data
from .common import show

DRAWS = range(10, 20)
HARMFUL_FALL = 10  # in points of balanced accuracy


def worse_side(task: site_data.Task) -> float:
    model = RidgeClassifierCV(np.logspace(-2, 5, 15), class_weight="balanced")
    return min(task.scores(model.fit(task.X, task.y).predict(task.X_test)))


def confounding_in(X, y, groups, task="classification", **options):
    """Ask as the reports do, without their other work."""
    outcome, target = read_target(y, len(y), task, **options)
    sites = Sites.read(groups, len(y), "the benchmark").with_duplicates(X, target)
    labels = Labels(outcome, outcome.in_sites(target, sites), sites)
    return find_confounding(X, labels, np.random.RandomState(0))


def _counts(verdicts: np.ndarray) -> list[str]:
    is_harmful, confounded, shuffled, fair = verdicts.T
    kinds = confounded[is_harmful], confounded[~is_harmful], shuffled, fair
    return [f"{named.sum()} of {len(named)}" for named in kinds]


def drawn_designs(draws: Iterable[int] = DRAWS) -> None:
    """Count the draws in which confounding is named."""
    verdicts = {name: [] for name in site_data.SETS}
    for draw in draws:
        for name in site_data.SETS:
            task = site_data.confounded(name, draw)
            fair = site_data.confounded(name, draw, fair=True)
            shuffled = np.random.default_rng(draw).permutation(task.groups)
            verdicts[name].append(
                [
                    worse_side(fair) - worse_side(task) > HARMFUL_FALL,
                    confounding_in(task.X, task.y, task.groups) is not None,
                    confounding_in(task.X, task.y, shuffled) is not None,
                    confounding_in(fair.X, fair.y, fair.groups) is not None,
                ]
            )
    verdicts["All"] = np.vstack(list(verdicts.values()))
    show(
        [[name, *_counts(np.array(each))] for name, each in verdicts.items()],
        ["", "Falls by over 10", "Falls by less", "Sites shuffled", "A fair sample"],
    )


def real_data() -> Iterator[tuple[str, str, tuple, dict]]:
    """Yield each set's family and name, its X, y and groups, and how y is read."""
    for name, has_classes in new_sites.tables().items():
        task = "classification" if has_classes else "regression"
        yield "Tables", name, new_sites.read(name)[:3], {"task": task}
    for name, about in outcomes.tables().iterrows():
        X, y, groups, _ = outcomes.read(name)
        options = {"task": "survival", "horizon": about["horizon"]}
        if about["task"] == "counts":
            options = {"task": "counts", "exposure": y.get("exposure")}
            y = y["target"]
        yield "Times and counts", name, (X, y, groups), options
    for name in site_data.SETS:
        data = site_data.read(name)
        yield "Site effects", name, (data["X"], data["y"], data["groups"]), {}


def as_it_is() -> None:
    """List the real sets in which confounding is named, with its size."""
    families = {}
    for family, name, data, options in real_data():
        families.setdefault(family, {})[name] = confounding_in(*data, **options)
    rows = []
    for family, sets in families.items():
        named = [f"{name} ({found.size:.2f})" for name, found in sets.items() if found]
        rows.append([family, f"{len(named)} of {len(sets)}", ", ".join(named)])
    show(rows, ["", "Named in", "Which, with the size"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    drawn_designs()
    as_it_is()
