"""Accuracy of the default and the tuned estimators, on seeds that no selection saw."""

from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skinv import InvariantMLPClassifier, freeze
from skinv.datasets import make_10cmnist, make_cmnist
from skinv.experiments import tuned_estimator

from .common import percent, show

SEEDS = (11, 12, 13)


def models() -> dict[str, InvariantMLPClassifier]:
    return {
        '`tuned_estimator("leir")`': tuned_estimator("leir"),
        '`tuned_estimator("irm")`': tuned_estimator("irm"),
        'The same with `penalty="erm"`': tuned_estimator("irm").set_params(
            penalty="erm"
        ),
        '`InvariantMLPClassifier(penalty="leir")`': InvariantMLPClassifier("leir"),
    }


def accuracies(model: InvariantMLPClassifier, seed: int) -> tuple[float, float]:
    data, ten = make_cmnist(random_state=seed), make_10cmnist(random_state=seed)
    model.set_params(random_state=seed).fit(
        data.train.X, data.train.y, data.train.groups
    )
    transfer = make_pipeline(freeze(model), LogisticRegression(C=0.03))
    transfer.fit(ten.train.X, ten.train.y)
    return model.score(data.test.X, data.test.y), transfer.score(ten.test.X, ten.test.y)


def main() -> None:
    rows = []
    for name, model in models().items():
        results = Parallel(-1)(delayed(accuracies)(model, seed) for seed in SEEDS)
        rows.append([name, *map(percent, zip(*results, strict=True))])
    show(rows, ["Estimator", "CMNIST test", "10CMNIST test"])


if __name__ == "__main__":
    main()
