"""The networks that `ShortcutBalancedClassifier` trains by default."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from .._core._checks import count_columns, count_rows
from .._core._types import MatrixLike
from ..preprocessing import _FeatureEncoder


def default_estimator(X: MatrixLike, seed: Any, device: str = "auto") -> Pipeline:
    """Return a network for rows that are weighted against shortcuts."""
    from .._neural import InvariantMLPClassifier  # loads torch

    # The few rows that weigh much are soon learnt by heart, the sooner the more columns
    # there are.
    network = InvariantMLPClassifier(
        None,
        l2_weight=float(np.clip(0.1 * count_columns(X) / count_rows(X), 1e-3, 1e-2)),
        early_stopping=True,
        screening=True,
        device=device,
        random_state=seed,
    )
    return make_pipeline(_FeatureEncoder(), network)


def unweighted_estimator(
    label_shift: str | None, seed: Any, *, is_table: bool
) -> Pipeline:
    """Return a network for data from which no shortcut is removed."""
    from .._neural import InvariantMLPClassifier  # loads torch

    # "erm" has no penalty, but takes the environments, which label shift needs.
    network = InvariantMLPClassifier("erm", label_shift=label_shift, random_state=seed)
    if is_table:
        network.set_params(early_stopping=True, screening=True)
        return make_pipeline(_FeatureEncoder(), network)
    # Wide arrays are scaled by their range, but the automatic L2 weight suits a spread
    # of 1.
    return make_pipeline(_FeatureEncoder(), StandardScaler(), network)
