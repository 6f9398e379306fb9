"""Model selection without a test environment: where it works, and where it costs.

    python -m benchmarks.selection

Each rule chooses among twelve networks by their scores on a fifth of the training rows.
The chosen network is refitted, and scored in a new environment.
"""

import numpy as np
from sklearn.base import clone

from skinv import InvariantMLPClassifier
from skinv.datasets import make_cmnist, make_spurious_classification
from skinv.metrics import environment_scorer, extrapolation_scorer
from skinv.model_selection import EnvironmentSearchCV, WithinEnvironmentKFold

from .common import percent, show

SEEDS = (11, 12, 13)
CANDIDATES = [
    {"penalty": ["erm"], "l2_weight": [3e-4, 1e-2]},
    {"penalty": ["irm", "vrex"], "penalty_weight": [1, 10, 100, 1e4]},
    {
        "penalty": ["leir"],
        "penalty_weight": [1, 1e4],
        "penalty__gamma_scale": [2.0],
        "penalty__n_queries": [64],
    },
]
RULES = {
    "accuracy": "accuracy",
    "worst environment": environment_scorer(),
    "extrapolation": extrapolation_scorer(),
}
Rows = tuple[np.ndarray, ...]


def cmnist(seed: int) -> tuple[Rows, Rows]:
    data = make_cmnist(random_state=seed)
    return (data.train.X, data.train.y, data.train.groups), (data.test.X, data.test.y)


def stable_shortcut(seed: int) -> tuple[Rows, Rows]:
    """The last column's reliability varies, but stays useful in the new environment."""
    flips = (0.02, 0.15, 0.08)
    X, y, groups = make_spurious_classification(
        9000, spurious_flips=flips, random_state=seed
    )
    seen = groups < 2
    return (X[seen], y[seen], groups[seen]), (X[~seen], y[~seen])


def selected_accuracies(
    train: Rows, test: Rows, n_epochs: int, seed: int
) -> list[float]:
    model = InvariantMLPClassifier(
        hidden_layer_sizes=(64,),
        l2_weight=3e-4,
        learning_rate=3e-3,
        max_epochs=n_epochs,
        warmup_epochs=0.5,
        random_state=seed,
    )
    split = next(WithinEnvironmentKFold().split(*train))
    search = EnvironmentSearchCV(
        model,
        CANDIDATES,
        scoring=RULES,
        n_iter=12,
        cv=[split],
        refit=False,
        n_jobs=-1,
        verbose=False,
        random_state=seed,
    )
    results = search.fit(*train).cv_results_
    best = [results[f"rank_test_{rule}"].argmin() for rule in RULES]
    refitted = {
        i: clone(model).set_params(**results["params"][i]).fit(*train)
        for i in set(best)
    }
    print(f"Seed {seed}:", [results["params"][i] for i in best], flush=True)
    return [refitted[i].score(*test) for i in best]


def main() -> None:
    rows = []
    for name, make, n_epochs in (
        ("CMNIST", cmnist, 70),
        ("Stable shortcut", stable_shortcut, 300),
    ):
        results = [selected_accuracies(*make(seed), n_epochs, seed) for seed in SEEDS]
        rows.append([name, *map(percent, zip(*results, strict=True))])
    show(rows, ["Test accuracy", *RULES])


if __name__ == "__main__":
    main()
