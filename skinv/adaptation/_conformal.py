"""Calibrate an adapted model's intervals and sets, by weighted split conformal.

Split conformal prediction takes a quantile of the nonconformity scores of held-out
rows, such as their absolute errors. A site has few labels, so its own scores are pooled
with *borrowed* scores: those of the original model in other, held-out environments. The
borrowed scores get a small total weight. Every adapted model that has intervals or sets
gets them from `calibrate`.

*Raw* scores are something else: predictions on the scale of the link, such as logits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core._types import Floats, Target
from .._outcomes import Outcome, nonconformity_of
from ..metrics import _Conformal
from ._original import HeldOutRows

# A function that repeats the adaptation in another environment. It takes the raw scores
# of all rows and the labels of the first few rows, and returns the adapted raw scores
# of all rows.
Update = Callable[[Floats, Target], Floats]

# All other environments together count as this many of the site's own labels. It is set
# by judgement: enough to steady a 90% quantile, and soon outweighed by local labels.
_BORROWED_WEIGHT = 20
# Scoring more environments or more rows would be slow, and change little.
_MAX_ENVIRONMENTS = 30
_MAX_UNLABELLED_ROWS = 2000
# Without labels, each row is scored once for each class. Classes below this probability
# are skipped: they would fill the memory, and hardly move a quantile.
_MIN_PROBABILITY = 1e-3


class WeightedScores(NamedTuple):
    """Nonconformity scores, where a weight of 1 is one independent local label."""

    scores: Floats
    weights: Floats
    # The label of each score's row, so that each class can get its own quantile. It is
    # None if the labels are not known.
    target: Target | None


def calibrate(
    outcome: Outcome, lower_bound: float, sources: list[WeightedScores]
) -> _Conformal:
    """Pool the scores, and keep their quantiles. Intervals stop at `lower_bound`."""
    scores = np.concatenate([source.scores for source in sources])
    weights = np.concatenate([source.weights for source in sources])
    targets = [source.target for source in sources if source.target is not None]
    target = np.concatenate(targets) if len(targets) == len(sources) else None
    return _Conformal.of(outcome, scores, weights, lower_bound, target=target)


def score_rows(
    outcome: Outcome,
    target: Target,
    prediction: Floats,
    weight: float,
    scales: Floats | float = 1.0,
) -> WeightedScores:
    """Return the nonconformity scores of held-out predictions, each of that weight.

    The scores are divided by `scales`, the size of error that is expected in each row.
    """
    scores = nonconformity_of(outcome).scores(target, prediction) / scales
    return WeightedScores(scores, np.full(len(scores), weight), target)


def borrow_after_update(
    outcome: Outcome, environments: list[HeldOutRows], update: Update, n_labels: int
) -> list[WeightedScores]:
    """Return the scores that the other environments would have after the update.

    In each environment, the update is repeated on `n_labels` rows, or on half of the
    rows if that is fewer. The remaining rows are scored.
    """
    environments = environments[:_MAX_ENVIRONMENTS]
    borrowed = []
    for raw, y, scales in environments:
        n_used = min(n_labels, len(y) // 2)
        updated = update(raw, y[:n_used])
        prediction = outcome.family.inverse(updated[n_used:])
        weight = _BORROWED_WEIGHT / len(environments) / len(prediction)
        borrowed.append(
            score_rows(outcome, y[n_used:], prediction, weight, scales[n_used:])
        )
    return borrowed


def borrow_quantiles(errors: _Conformal) -> WeightedScores:
    """Return the quantiles of the original's calibration as weighted scores.

    This serves where the update can't be repeated on other environments' rows.
    """
    # `levels` has the cumulative share of the weight at each quantile.
    shares = np.diff(errors.levels, prepend=0)
    return WeightedScores(errors.scores, _BORROWED_WEIGHT * shares, target=None)


def expected_scores(outcome: Outcome, logits: Floats) -> WeightedScores:
    """Return the scores to expect of unlabelled rows, if the `logits` are calibrated.

    Each row is scored once for each class, with that class's probability as the weight.
    """
    stride = 1 + len(logits) // _MAX_UNLABELLED_ROWS
    probabilities = outcome.family.inverse(logits[::stride])
    rows, classes = np.nonzero(probabilities > _MIN_PROBABILITY)
    scores = nonconformity_of(outcome).scores(classes, probabilities[rows])
    return WeightedScores(scores, probabilities[rows, classes], classes)
