"""IRM on CMNIST with the environment labels thrown away."""

from joblib import Parallel, delayed

from skinv import InvariantMLPClassifier
from skinv.datasets import make_cmnist
from skinv.model_selection import infer_environments

from .common import percent, show

SEEDS = (11, 12, 13)


def accuracies(seed: int) -> tuple[float, float]:
    data = make_cmnist(random_state=seed)
    X, y = data.train.X, data.train.y
    reference = InvariantMLPClassifier(None, max_epochs=10, random_state=seed).fit(X, y)
    groups = infer_environments(reference, X, y)
    model = InvariantMLPClassifier("irm", random_state=seed).fit(X, y, groups=groups)
    return reference.score(data.test.X, data.test.y), model.score(
        data.test.X, data.test.y
    )


def main() -> None:
    results = Parallel(-1)(delayed(accuracies)(seed) for seed in SEEDS)
    show(
        [list(map(percent, zip(*results, strict=True)))],
        ["Reference", "IRM on inferred environments"],
    )


if __name__ == "__main__":
    main()
