"""IRM on CMNIST, with environments that `infer_environments` finds for it.

    python -m benchmarks.inferred_environments

The environments are inferred from the errors of a plain network, the reference.
"""

from joblib import Parallel, delayed

from skinv import InvariantMLPClassifier
from skinv.datasets import make_cmnist
from skinv.model_selection import infer_environments

from .common import percent, show

SEEDS = (11, 12, 13)


def accuracies(seed: int) -> tuple[float, float]:
    data = make_cmnist(random_state=seed)
    X = data.train.X
    y = data.train.y
    reference = InvariantMLPClassifier(None, max_epochs=10, random_state=seed).fit(X, y)
    groups = infer_environments(reference, X, y)
    model = InvariantMLPClassifier("irm", random_state=seed).fit(X, y, groups=groups)
    test = data.test.X, data.test.y
    return reference.score(*test), model.score(*test)


def main() -> None:
    results = Parallel(-1)(delayed(accuracies)(seed) for seed in SEEDS)
    show(
        [list(map(percent, zip(*results, strict=True)))],
        ["Reference", "IRM on inferred environments"],
    )


if __name__ == "__main__":
    main()
