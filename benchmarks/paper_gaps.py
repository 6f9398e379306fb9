"""Tests of why some results on CMNIST differ from the paper's.

    python -m benchmarks.paper_gaps

Each case changes one aspect of a method's tuned settings, on seeds that their search
did not see. docs/results/paper.md gives the explanations that they test.
"""

from joblib import Parallel, delayed

from skinv.datasets import make_cmnist
from skinv.experiments import tuned_estimator

from .common import percent, show

SEEDS = (11, 12, 13)
CHANGES = {
    "ERM, free to memorise": (
        "erm",
        {"l2_weight": 0, "max_epochs": 250, "learning_rate": 0.01},
    ),
    "MMD-Rep": ("mmd-rep", {}),
    "MMD-Rep, with no gain from shrinking": ("mmd-rep", {"penalty__gamma": "scale"}),
    "MMD-Rep, within each class": ("mmd-rep", {"penalty__mode": "conditional"}),
}


def accuracies(name: str, params: dict, seed: int) -> list[float]:
    data = make_cmnist(random_state=seed)
    model = tuned_estimator(name).set_params(random_state=seed, **params)
    model.fit(data.train.X, data.train.y, data.train.groups)
    return [model.score(part.X, part.y) for part in (data.train, data.test)]


def main() -> None:
    rows = []
    for label, change in CHANGES.items():
        results = Parallel(-1)(delayed(accuracies)(*change, seed) for seed in SEEDS)
        rows.append([label, *map(percent, zip(*results, strict=True))])
    show(rows, ["Tuned settings", "CMNIST train", "CMNIST test"])


if __name__ == "__main__":
    main()
