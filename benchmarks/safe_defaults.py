"""What the default penalties cost where there is no shortcut, and gain in regression.

    python -m benchmarks.safe_defaults [shuffled] [linear]

"shuffled" compares each penalty with ERM on real tables whose sites are shuffled.
"linear" trains a linear model with IRM on features that are effects of the target.
"""

import warnings

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import train_test_split

from skinv import InvariantMLPClassifier, InvariantMLPRegressor
from skinv.preprocessing import make_table_encoder

from .common import percent, run_parts, show
from .new_sites import read, tables

PENALTIES = ("leir", "irm", "vrex")


def skewed(kind: str) -> tuple[np.ndarray, ...]:
    """Simulate a skewed target: "lognormal" in its noise, or "exponential" in X."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 5))
    y = 3 * X[:, 0] + rng.lognormal(0, 2, 9000)
    if kind == "exponential":
        y = np.exp(0.8 * X[:, 0]) + 0.3 * rng.normal(size=9000)
    return X, y, np.arange(9000) % 9


def gaps_to_erm(name: str, is_classes: bool) -> list[float]:
    """Shuffle the environments, and score a quarter of the rows."""
    warnings.simplefilter("ignore")
    if name in tables():
        X, y, groups, _ = read(name)
    else:
        X, y, groups = skewed(name)
    X = make_table_encoder().fit_transform(X)
    groups = np.random.default_rng(0).permutation(groups)
    X, X_test, y, y_test, groups, _ = train_test_split(X, y, groups, random_state=0)
    kind = InvariantMLPClassifier if is_classes else InvariantMLPRegressor
    plain, *others = (
        kind(penalty, random_state=0).fit(X, y, groups).score(X_test, y_test)
        for penalty in ("erm", *PENALTIES)
    )
    return [score - plain for score in others]


def closed_gap(noise: float, seed: int) -> float:
    """Return the share of least squares' excess error that IRM avoids.

    The features are five causes and five effects of y, and the test shuffles the
    effects.
    """
    rng = np.random.default_rng(seed)
    site = np.arange(6000) % 3
    scale = np.array([0.2, 1, 2])[site]
    causes = scale[:, None] * rng.normal(size=(6000, 5))
    y = causes.sum(axis=1) + scale * rng.normal(size=6000)
    effects = y[:, None] + noise * rng.normal(size=(6000, 5))
    train = np.c_[causes, effects][:3000], y[:3000]
    X = np.c_[causes, rng.permutation(effects)][3000:]
    y = y[3000:]
    irm = InvariantMLPRegressor("irm", hidden_layer_sizes=(), random_state=seed)
    with_irm = mean_squared_error(y, irm.fit(*train, site[:3000]).predict(X))
    plain = mean_squared_error(y, LinearRegression().fit(*train).predict(X))
    true_model = mean_squared_error(y, X[:, :5].sum(axis=1))
    return (plain - with_irm) / (plain - true_model)


def shuffled() -> None:
    cases = tables() | {"exponential": False, "lognormal": False}
    gaps = np.array(Parallel(-1)(delayed(gaps_to_erm)(*c) for c in cases.items()))
    show(
        [[n, *(f"{g:+.3f}" for g in row)] for n, row in zip(cases, gaps, strict=True)],
        ["Score less ERM's", *PENALTIES],
    )


def linear() -> None:
    show(
        [
            [n, percent([closed_gap(n, seed) for seed in range(3)])]
            for n in (1, 0.5, 0.2)
        ],
        ["The effects' noise", "Share of the gap that linear IRM closes"],
    )


if __name__ == "__main__":
    run_parts(__doc__, shuffled, linear)
