"""Sharpen a direction whose two parts overlap, as a phrase's do in an embedding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from .._core._sites import Sites
from ._links import LinkTest

_Floats = NDArray[np.float64]

# Further steps drift towards stronger clusters, such as topics.
_STEPS = 4


def hidden_part_weights(
    values: NDArray[Any],
    score: _Floats,
    test: LinkTest,
    steps: int = _STEPS,
    ridge: float = 0,
) -> _Floats:
    """Return the mix of `values` that best tells a hidden part, which `score` hints at.

    Each class in each environment has its own share of the part, and that is what sets
    the rows that contradict a shortcut apart from any other cluster. This is EM for a
    mixture of two normal distributions with a common covariance, to which `ridge` adds
    that share of the mean variance.
    """
    strata = test.outcome.strata(test.labels.target)
    cells = Sites.of(test.sites.index * (strata.max() + 1) + strata)

    def prior(chances: _Floats) -> _Floats:
        return logit((cells.sum(chances) + 0.5) / (cells.sizes + 1))[cells.index]

    residuals, score = test.residuals(values), score - score.mean()
    covariance = residuals.T @ residuals / len(score)
    covariance += ridge * covariance.diagonal().mean() * np.eye(len(covariance))
    precision = np.linalg.pinv(covariance, hermitian=True)
    # The prior counts twice at first, since a rough score understates it.
    chances = expit(2 * prior(1.0 * (score > 0)) + 2 * score)
    for _ in range(steps):
        surprises = test.residuals(chances[:, None])[:, 0]
        variance = np.mean(surprises**2 + chances * (1 - chances)) + 1e-12
        offset = surprises @ residuals / len(score) / variance
        weights = precision @ offset
        gap, total = offset @ weights, np.var(residuals @ weights) + 1e-300
        weights *= gap / max(1e-6 * total, total - variance * gap**2)  # within a part
        evidence = residuals @ weights + offset @ weights * (chances - surprises - 0.5)
        chances = expit(prior(chances) + evidence)
    return weights[:, None]
