"""Steps that need no labels, and the trial that each must pass first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import softmax

from .._core._types import Floats
from .._outcomes import Outcome, mean_loss
from ._original import Environment
from ._shift import _Recalibration

LEAST_ENVIRONMENTS, LEAST_ROWS = 5, 30
_RISK, _LEAST_GAIN = 0.01, 0.02


def _level(raw: Floats, typical: Floats) -> Floats:
    """For a linear model, this is the same as centring each feature by site."""
    return typical - raw.mean(axis=0)


def _class_shares(logits: Floats, shares: Floats) -> Floats:
    """Re-estimate the classes' shares by EM (Saerens et al. 2002)."""
    ratios = np.ones_like(shares)
    for _ in range(100):
        counts = softmax(logits + np.log(ratios), axis=1).sum(axis=0)
        ratios = (counts + 2 * shares) / (len(logits) + 2) / shares
    return np.log(ratios)


class Step(NamedTuple):
    """`rule` gives an intercept, from a site's raw scores and the typical `summary`."""

    name: str
    phrase: str
    rule: Callable[[Floats, Floats], Floats]
    summary: Callable[[Floats], Floats]


_CENTRING = Step(
    "centring",
    "Centring the predictions on their usual level",
    _level,
    lambda raw: raw.mean(axis=0),
)
_SHARES = Step(
    "class shares",
    "Re-estimating the shares of the classes",
    _class_shares,
    lambda logits: softmax(logits, axis=1).mean(axis=0),
)
STEPS = {"regression": [_CENTRING], "classification": [_CENTRING, _SHARES]}


class Trial(NamedTuple):
    """How a step fared in the known environments."""

    step: Step
    gain: float
    n_won: int
    is_safe: bool
    typical: Floats

    @classmethod
    def of(cls, step: Step, outcome: Outcome, known: list[Environment]) -> "Trial":
        """Take the step in each held-out environment, whose labels then judge it."""
        each = np.array([step.summary(raw) for raw, _, _ in known])
        others = (each.sum(axis=0) - each) / (len(each) - 1)
        before = np.array([mean_loss(outcome, y, raw) for raw, y, _ in known])
        after = [
            mean_loss(outcome, y, raw + step.rule(raw, typical))
            for (raw, y, _), typical in zip(known, others, strict=True)
        ]
        gains = (before - after) / (before.mean() or 1)
        margin = stats.t.isf(_RISK, len(gains) - 1) * stats.sem(gains)
        is_safe = gains.mean() > max(margin, _LEAST_GAIN)
        return cls(
            step, gains.mean(), int(np.sum(gains > 0)), is_safe, each.mean(axis=0)
        )

    def shift(self, raw: Floats) -> _Recalibration:
        return _Recalibration(self.step.rule(raw, self.typical))
