"""The balanced classifier and `adapt` beside the penalties, all with their defaults.

    python -m benchmarks.shortcuts

Each is scored where the shortcut is reversed. Only `adapt` sees any of those rows, and
never their labels.
"""

import time
import warnings

import numpy as np
from joblib import Parallel, delayed

from skinv import InvariantMLPClassifier, adapt
from skinv.shortcuts import ShortcutBalancedClassifier

from .common import percent, show
from .shortcut_cases import CASES, digits

SEEDS, FLIPS = range(1, 6), (0.1, 0.2, 0.5)
NETWORKS = {
    "ERM": {"penalty": "erm"},
    "IRM": {"penalty": "irm"},
    "LEIR": {},
    "LEIR, erasing": {"erasing": True},
}


def run_case(name: str, seed: int) -> list[float]:
    warnings.simplefilter("ignore")
    X, y, groups = CASES[name](seed)
    old = groups < groups.max()
    train, test = (X[old], y[old], groups[old]), (X[~old], y[~old])
    models = [
        InvariantMLPClassifier(random_state=seed, **params).fit(*train)
        for params in NETWORKS.values()
    ]
    balanced = ShortcutBalancedClassifier(random_state=seed).fit(*train)
    models += [balanced, adapt(balanced, test[0])]
    return [balanced.shortcuts_.found, *(model.score(*test) for model in models)]


def other_sites(seed: int) -> tuple[float, list[list[float]]]:
    """Recolour CMNIST's test digits, and adapt to each version."""
    X, y, groups = digits(seed)
    old, rng, start = groups < 2, np.random.default_rng(seed), time.perf_counter()
    model = ShortcutBalancedClassifier(random_state=seed).fit(
        X[old], y[old], groups[old]
    )
    seconds, scores = time.perf_counter() - start, []
    grey, y = X[~old].reshape(-1, 3, 196).sum(axis=1), y[~old]
    for flip in FLIPS:
        images = np.zeros((len(y), 3, 196), np.float32)
        images[np.arange(len(y)), y ^ (rng.random(len(y)) < flip)] = grey
        site = images.reshape(len(y), -1)
        models = model, adapt(model, site), adapt(model, site[:200])
        scores.append([each.score(site, y) for each in models])
    return seconds, scores


def main() -> None:
    seconds, scores = zip(*map(other_sites, SEEDS), strict=True)
    print(f"A fit on CMNIST takes {min(seconds):.0f} to {max(seconds):.0f} s.\n")
    show(
        [
            [f"{flip:.0%} of rows", *map(percent, np.array(scores)[:, i].T)]
            for i, flip in enumerate(FLIPS)
        ],
        ["The colour is wrong in", "Balanced", "Adapted", "Adapted on 200 rows"],
    )
    rows = []
    for name in CASES:
        runs = np.array(Parallel(-1)(delayed(run_case)(name, seed) for seed in SEEDS))
        rows.append([name, f"{runs[:, 0].sum():.0f}", *map(percent, runs[:, 1:].T)])
    show(rows, ["Data", "Found", *NETWORKS, "Balanced", "Adapted"])


if __name__ == "__main__":
    main()
