"""What label_shift="adjust" costs on the real tables, at held-out sites.

    python -m benchmarks.label_shift

A network without a penalty is trained with and without it, and scored as it is and
after each site's level has been fitted to that site's own labels.
"""

import warnings

import numpy as np
from joblib import Parallel, delayed

from skinv import InvariantMLPClassifier, InvariantMLPRegressor
from skinv._core._sites import Sites
from skinv.preprocessing import make_table_encoder

from .common import show
from .new_sites import MIN_PROBABILITY, read, tables


def log_loss(p: np.ndarray, is_class: np.ndarray) -> float:
    return -np.log((p * is_class).sum(axis=1).clip(MIN_PROBABILITY)).mean()


def log_losses(p: np.ndarray, is_class: np.ndarray) -> tuple[float, float]:
    """Return the log loss as it is, and once recalibrated to the true class shares."""
    shares = (is_class.sum(axis=0) + 0.01) / len(p)
    recalibrated = p.clip(1e-12)
    for _ in range(200):  # iterative proportional fitting
        recalibrated = recalibrated * shares / recalibrated.mean(axis=0)
        recalibrated /= recalibrated.sum(axis=1, keepdims=True)
    return log_loss(p, is_class), log_loss(recalibrated, is_class)


def site_losses(model, X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    if hasattr(model, "classes_"):
        return log_losses(model.predict_proba(X), y[:, None] == model.classes_)
    errors = model.predict(X) - y
    return np.mean(errors**2), errors.var()


def loss_ratios(name: str, is_classes: bool) -> np.ndarray:
    warnings.simplefilter("ignore")
    X, *others = read(name)
    y, groups, folds = (each.to_numpy() for each in others)
    kind = InvariantMLPClassifier if is_classes else InvariantMLPRegressor
    losses = {"adjust": [], None: []}
    for fold in np.unique(folds):
        test = folds == fold
        encoder = make_table_encoder().fit(X[~test])
        known = encoder.transform(X[~test]), y[~test], groups[~test]
        X_test = encoder.transform(X[test])
        for label_shift, found in losses.items():
            model = kind("erm", label_shift=label_shift, random_state=0).fit(*known)
            for rows in Sites.of(groups[test]).members:
                found.append(site_losses(model, X_test[rows], y[test][rows]))
    return np.mean(losses["adjust"], axis=0) / np.mean(losses[None], axis=0)


def main() -> None:
    cases = tables()
    ratios = np.array(Parallel(-1)(delayed(loss_ratios)(*c) for c in cases.items()))
    rows = dict(zip(cases, ratios, strict=True))
    rows["Mean"] = ratios.mean(axis=0)
    rows["Median"] = np.median(ratios, axis=0)
    show(
        [[name, *(f"{ratio:.3f}" for ratio in row)] for name, row in rows.items()],
        ["Table", "As it is", "Recalibrated"],
    )


if __name__ == "__main__":
    main()
