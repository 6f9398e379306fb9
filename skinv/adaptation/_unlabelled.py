"""Move a model's intercept without labels, but only where that has proved safe.

There are two methods. Centring assumes that the site's mean prediction should equal
that of the other environments. Label shift by EM (Saerens et al. 2002) assumes that
only the classes' shares have changed. Each method does harm where its assumption fails,
so each is first tried in the held-out environments, whose labels are known. `adapt`
comes here if it has no labels.

*Raw* scores are predictions on the scale of the link, of shape (rows, k).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import softmax

from .._core._types import Floats
from .._outcomes import Outcome, mean_loss
from ._original import HeldOutRows
from ._recalibration import _Recalibration
from ._record import Recorder, Step

# A method is used only with this many held-out environments and local rows, and if its
# gain is significant and large enough. The limits are set strictly by judgement,
# because without labels nothing at the site could reveal a mistake.
_MIN_ENVIRONMENTS = 5
_MIN_ROWS = 30
_ALPHA = 0.01  # of a one-sided t-test of the environments' gains
_MIN_GAIN = 0.02  # as a share of the loss

_EM_ITERATIONS = 100
# EM adds this many made-up rows with the usual class shares, which keep any share from
# reaching 0.
_PSEUDO_ROWS = 2


class Method(NamedTuple):
    """A way to estimate a site's intercept from its raw scores alone."""

    step: Step  # the method's name in the record of the adaptation
    description: str  # the subject of the record's sentence
    # Sums up an environment's raw scores in k numbers.
    summarise: Callable[[Floats], Floats]
    # Gives the intercept, from a site's raw scores and the *usual* summary: the mean of
    # the other environments' summaries.
    intercept: Callable[[Floats, Floats], Floats]


def _mean_scores(raw: Floats) -> Floats:
    return raw.mean(axis=0)


def _centring_intercept(raw: Floats, usual_mean: Floats) -> Floats:
    """Return the intercept that moves the mean raw scores to their usual value.

    For a linear model, this is the same as centring each feature by site.
    """
    return usual_mean - raw.mean(axis=0)


def _mean_probabilities(logits: Floats) -> Floats:
    return softmax(logits, axis=1).mean(axis=0)


def _label_shift_intercept(logits: Floats, usual_shares: Floats) -> Floats:
    """Return the log of each class's local share over its usual one, found by EM."""
    ratios = np.ones_like(usual_shares)
    for _ in range(_EM_ITERATIONS):
        counts = softmax(logits + np.log(ratios), axis=1).sum(axis=0)
        shares = (counts + _PSEUDO_ROWS * usual_shares) / (len(logits) + _PSEUDO_ROWS)
        ratios = shares / usual_shares
    return np.log(ratios)


_CENTRING = Method(
    Step.CENTRING,
    "Centring the predictions on their usual level",
    _mean_scores,
    _centring_intercept,
)
_LABEL_SHIFT = Method(
    Step.CLASS_SHARES,
    "Re-estimating the shares of the classes",
    _mean_probabilities,
    _label_shift_intercept,
)
_METHODS = {"regression": [_CENTRING], "classification": [_CENTRING, _LABEL_SHIFT]}


class Trial(NamedTuple):
    """How a method fared in the held-out environments."""

    method: Method
    gain: float  # the share by which it lowered the environments' loss
    n_helped: int  # the number of environments whose loss fell
    is_safe: bool  # whether the gain is significant and large enough
    usual: Floats  # the mean of the environments' summaries

    def recalibration(self, raw: Floats) -> _Recalibration:
        """Apply the method to a site that has these raw scores."""
        return _Recalibration(self.method.intercept(raw, self.usual))


def choose_safe_method(
    outcome: Outcome, environments: list[HeldOutRows], n_rows: int, recorder: Recorder
) -> Trial | None:
    """Return the trial of the best method, or None if none has clearly helped."""
    methods = _METHODS[outcome.task]
    obstacle = _why_untried(len(environments), n_rows)
    if obstacle is not None:
        for method in methods:
            reason = f"{method.description} is not tried: {obstacle}."
            recorder.skipped(method.step, reason)
        return None

    trials = [_run_trial(method, outcome, environments) for method in methods]
    safe = [trial for trial in trials if trial.is_safe]
    best = max(safe, key=lambda trial: trial.gain, default=None)
    for trial in trials:
        step = trial.method.step
        description = trial.method.description
        evidence = (
            f"it helped in {trial.n_helped} of {len(environments)} held-out "
            f"environments, and changed their loss by {-trial.gain:+.0%}"
        )
        if not trial.is_safe:
            evidence += ", which is no clear gain"
        if trial is best:
            recorder.took(step, f"{description} is applied: {evidence}.")
        else:
            recorder.skipped(step, f"{description} is left out: {evidence}.")
    return best


def _why_untried(n_environments: int, n_rows: int) -> str | None:
    """Return the reason why no method can be tried, or None if there is none."""
    if n_environments < _MIN_ENVIRONMENTS:
        there_are = n_environments if n_environments > 0 else "none"
        return (
            f"it takes {_MIN_ENVIRONMENTS} held-out environments to show that it is "
            f"safe, and there are {there_are}"
        )
    if n_rows < _MIN_ROWS:
        return f"that takes {_MIN_ROWS} rows"
    return None


def _run_trial(
    method: Method, outcome: Outcome, environments: list[HeldOutRows]
) -> Trial:
    """Apply the method in each environment, and measure the change in its loss."""
    summaries = np.array([method.summarise(each.raw) for each in environments])
    # Each environment's usual summary is the mean over the other environments, as it
    # would be at a new site.
    of_others = (summaries.sum(axis=0) - summaries) / (len(summaries) - 1)
    before = np.empty(len(environments))
    after = np.empty(len(environments))
    for i, (raw, y, _) in enumerate(environments):
        before[i] = mean_loss(outcome, y, raw)
        after[i] = mean_loss(outcome, y, raw + method.intercept(raw, of_others[i]))

    gains = before - after
    if before.mean() != 0:
        gains /= before.mean()
    margin = stats.t.isf(_ALPHA, len(gains) - 1) * stats.sem(gains)
    return Trial(
        method,
        gain=gains.mean(),
        n_helped=int(np.sum(gains > 0)),
        is_safe=gains.mean() > max(margin, _MIN_GAIN),
        usual=summaries.mean(axis=0),
    )
