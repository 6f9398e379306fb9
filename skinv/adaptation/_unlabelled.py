"""Steps that need no labels, and the trial that each must pass first."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import softmax

from ..metrics._logits import mean_loss
from ._shift import _Shift

_Floats = NDArray[np.float64]
Environment = tuple[_Floats, NDArray[Any]]
# From a site's logits and the known environments' typical prediction, an intercept.
Rule = Callable[[_Floats, _Floats], _Floats]

LEAST_ENVIRONMENTS, LEAST_ROWS = 5, 30
_RISK, _LEAST_GAIN = 0.01, 0.02


def _level(logits: _Floats, typical: _Floats) -> _Floats:
    """For a linear model, this is the same as centring each feature by site."""
    return typical - logits.mean(axis=0)


def _class_shares(logits: _Floats, shares: _Floats) -> _Floats:
    """Re-estimate the classes' shares by EM (Saerens et al. 2002)."""
    ratios = np.ones_like(shares)
    for _ in range(100):
        counts = softmax(logits + np.log(ratios), axis=1).sum(axis=0)
        ratios = (counts + 2 * shares) / (len(logits) + 2) / shares
    return np.log(ratios)


class Trial(NamedTuple):
    """How a step fared in the known environments."""

    name: str
    gain: float
    n_won: int
    is_safe: bool
    rule: Rule
    typical: _Floats

    def shift(self, logits: _Floats) -> _Shift:
        return _Shift(self.rule(logits, self.typical))


def try_steps(environments: list[Environment]) -> list[Trial]:
    """Take each step in each held-out environment, whose labels then judge it."""
    rules: dict[str, tuple[Rule, Callable[[_Floats], _Floats]]] = {
        "centring": (_level, lambda logits: logits.mean(axis=0))
    }
    if environments[0][0].shape[1] > 1:
        rules["class shares"] = _class_shares, lambda z: softmax(z, axis=1).mean(axis=0)
    before = np.array([mean_loss(*environment) for environment in environments])
    trials = []
    for name, (rule, summary) in rules.items():
        each = np.array([summary(logits) for logits, _ in environments])
        others = (each.sum(axis=0) - each) / (len(each) - 1)
        after = [
            mean_loss(logits + rule(logits, typical), y)
            for (logits, y), typical in zip(environments, others, strict=True)
        ]
        gains = (before - after) / (before.mean() or 1)
        margin = stats.t.isf(_RISK, len(gains) - 1) * stats.sem(gains)
        is_safe = gains.mean() > max(margin, _LEAST_GAIN)
        n_won, typical = int(np.sum(gains > 0)), each.mean(axis=0)
        trials.append(Trial(name, gains.mean(), n_won, is_safe, rule, typical))
    return trials
