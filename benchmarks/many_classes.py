"""What twenty labels do to a model of more than two classes, at a new site.

    python -m benchmarks.many_classes [SET ...]

Each fold's sites are new to models that were fitted on the other folds. A loss is the
log loss of a site's rows that were not given a label.
"""

import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from skinv import freeze
from skinv.adaptation import AdaptedClassifier

from . import site_data
from .common import show
from .new_sites import fit, read, row_losses

TABLES = ["shoulder_watch", "forest_cover"]
FEATURES = ["pacs y", "pbmc_tech y", "pbmc_tech y2", "bbbc021 y2", "wisdm y"]
# The last word is the seed.
SIMULATED = ["sensors 0"]
MODELS = ["linear", "forest", "quick"]
N_LABELS = 20
# A site takes part if as many rows again are left to measure the loss on.
LEAST_ROWS = 40
# The mean number of rows in a run of one class.
RUN = 15
DRAWS_PER_SET = 30
# Wider sets take the automatic estimator much longer.
MOST_QUICK_COLUMNS = 128


def drifting_sensors(seed: int):
    """Simulate 10 batches of six gases, as read by 16 sensors with 8 features each.

    Gains and offsets take a random walk over the batches, and a batch's class shares
    are Dirichlet(1). Within a batch the classes lie apart, so models are overconfident.
    """
    rng = np.random.default_rng(seed)
    response = np.exp(0.25 * rng.normal(size=(6, 16))).repeat(8, axis=1)
    response *= np.exp(0.1 * rng.normal(size=(6, 128)))
    log_gain = np.zeros(128)
    offset = np.zeros(128)
    parts = []
    labels = []
    for _ in range(10):
        log_gain += 0.35 * rng.normal(size=16).repeat(8) + 0.15 * rng.normal(size=128)
        offset += 0.3 * rng.normal(size=16).repeat(8)
        y = rng.choice(6, 250, p=rng.dirichlet(np.ones(6)))
        concentration = rng.lognormal(0, 0.5, (250, 1))
        noise = 0.15 * rng.normal(size=(250, 16)).repeat(8, axis=1)
        noise += 0.05 * rng.normal(size=(250, 128))
        parts.append(np.exp(log_gain + noise) * concentration * response[y] + offset)
        labels.append(y)
    batch = np.arange(10).repeat(250)
    # A fold is a stretch of time.
    return np.vstack(parts), np.concatenate(labels), batch, batch * 4 // 10


def load(name: str) -> tuple[pd.DataFrame, pd.Series, pd.Series, pd.Series]:
    """Return a set's X, y, sites and folds."""
    if name in TABLES:
        return read(name)
    source, detail = name.split()
    if source == "sensors":
        X, *others = drifting_sensors(int(detail))
    else:
        data = site_data.read(source)
        X, *others = (data[key] for key in ("X", detail, "groups", "fold"))
    return pd.DataFrame(X).add_prefix("x"), *map(pd.Series, others)


def fitted(name: str, method: str, fold: int):
    X, y, groups, folds = load(name)
    old = folds != fold
    return fit(method, True, X[old], y[old], groups[old])


def in_runs(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Order the rows as a laboratory might measure them, a class at a time."""
    order = rng.permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    is_start = (y[order] != np.roll(y[order], 1)) | (rng.random(len(y)) < 1 / RUN)
    runs = np.split(order, np.flatnonzero(is_start))
    return np.concatenate([runs[place] for place in rng.permutation(len(runs))])


def orders(y: np.ndarray, n_draws: int, rng) -> Iterator[tuple[str, np.ndarray]]:
    for _ in range(n_draws):
        yield "at random", rng.permutation(len(y))
        yield "in runs", in_runs(y, rng)


def ratios(name: str, method: str) -> dict[str, float]:
    """Return the mean loss after adapting over that before, for each kind of sample."""
    X, y, groups, folds = load(name)
    sizes = groups.value_counts()
    sites = sizes.index[sizes >= LEAST_ROWS]
    n_draws = math.ceil(DRAWS_PER_SET / len(sites))
    rng = np.random.default_rng(0)
    losses = defaultdict(list)
    for fold in np.unique(folds):
        # As `adapt` does, but with one copy of the model for all draws.
        model = freeze(fitted(name, method, int(fold)))
        for site in sites.intersection(groups[folds == fold]):
            own = X[groups == site]
            truth = y[groups == site]
            before = row_losses(model, True, own, truth)
            for kind, order in orders(truth.to_numpy(), n_draws, rng):
                few = order[:N_LABELS]
                rest = order[N_LABELS:][:500]  # more would only take longer
                if not truth.iloc[few].isin(model.classes_).any():
                    continue  # adapt refuses labels of which the model knows none
                local = AdaptedClassifier(model).fit(own.iloc[few], truth.iloc[few])
                after = row_losses(local, True, own.iloc[rest], truth.iloc[rest])
                losses[kind].append([before[rest].mean(), after.mean()])
    means = {kind: np.mean(pairs, axis=0) for kind, pairs in losses.items()}
    return {kind: after / before for kind, (before, after) in means.items()}


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    kinds = "at random", "in runs"
    rows = []
    for name in names:
        cells = defaultdict(str)
        for method in MODELS:
            if method == "quick" and load(name)[0].shape[1] > MOST_QUICK_COLUMNS:
                continue
            for kind, ratio in ratios(name, method).items():
                cells[kind, method] = f"{ratio:.3f}"
        rows.append([name, *(cells[kind, m] for kind in kinds for m in MODELS)])
        print(*rows[-1], file=sys.stderr)
    show(rows, ["Set", *(f"{m}, {kind}" for kind in kinds for m in MODELS)])


if __name__ == "__main__":
    main(sys.argv[1:] or [*TABLES, *FEATURES, *SIMULATED])
