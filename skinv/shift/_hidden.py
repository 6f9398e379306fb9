"""Sharpen a direction whose two parts overlap, as a phrase's do in an embedding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from .._core._sites import Sites
from .._core._types import Floats
from ._links import LinkTest
from ._shortcut import _Shortcut
from ._survey import Survey

# Further steps drift towards stronger clusters, such as topics.
_STEPS = 4
_FEW_STEPS = 6
_MANY_STEPS = 60
_MOST_MIXED_COLUMNS = 2000


def sharpened(survey: Survey, shortcut: _Shortcut, scores: Floats) -> _Shortcut | None:
    """Look in all columns for two parts, which the few of the search may blur."""
    Z = survey.Z
    test = survey.test
    may_be_blurred = not shortcut.is_distinct and scores.shape[1] == 1
    has_classes = test.outcome.strata(test.labels.target).any()
    if not (may_be_blurred and has_classes) or Z.shape[1] > _MOST_MIXED_COLUMNS:
        return None
    ridge = 2 * Z.shape[1] / len(Z)
    is_mix = np.ptp(survey.features.sources_[shortcut.columns]) > 0
    before = test.change(scores).statistic.sum()
    # Many steps find parts that are distinct, but else drift off to other clusters.
    for steps in _MANY_STEPS, _FEW_STEPS:
        weights = hidden_part_weights(Z, scores[:, 0], test, steps, ridge)
        if not weights.any():
            break
        found = _Shortcut.along(Z, np.arange(Z.shape[1]), weights, 2)
        after = test.change(found.scores(Z)).statistic.sum()
        if found.has_fewest_parts and after > before:
            return found
        if is_mix and steps == _FEW_STEPS:
            return found
    return None


def hidden_part_weights(
    values: NDArray[Any],
    score: Floats,
    test: LinkTest,
    steps: int = _STEPS,
    ridge: float = 0,
) -> Floats:
    """Return the mix of `values` that best tells a hidden part, which `score` hints at.

    Each class in each environment has its own share of the part, and that is what sets
    the rows that contradict a shortcut apart from any other cluster. This is EM for a
    mixture of two normal distributions with a common covariance, to which `ridge` adds
    that share of the mean variance.
    """
    strata = test.outcome.strata(test.labels.target)
    cells = Sites.of(test.sites.index * (strata.max() + 1) + strata)

    def prior(chances: Floats) -> Floats:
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
