"""Calibrate an adapted model's intervals and sets, by weighted split conformal.

Split conformal prediction takes a quantile of the nonconformity scores of held-out
rows, such as their absolute errors. A site has few labels, so its own scores are pooled
with scores that are borrowed from other environments, at a small total weight. Every
adapted model that has intervals or sets gets them from `calibrate`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core._types import Floats, Target
from .._outcomes import Outcome, nonconformity_of
from ..metrics import _Conformal
from ._original import HeldOutRows

# Takes an environment's raw scores and its first rows' labels, and returns new scores.
Update = Callable[[Floats, Target], Floats]

# All other environments together count as this many of the site's own labels. It is set
# by judgement: enough to steady a 90% quantile, and soon outweighed by local labels.
_BORROWED_WEIGHT = 20
# Limits of time.
_MAX_ENVIRONMENTS = 30
_MAX_UNLABELLED_ROWS = 2000
# A limit of memory with many classes. Less likely ones hardly move a quantile.
_MIN_PROBABILITY = 1e-3


class WeightedScores(NamedTuple):
    """Nonconformity scores, where a weight of 1 is one independent local label."""

    scores: Floats
    weights: Floats
    target: Target | None  # of each score's row, so that each class gets its quantile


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
    """Score held-out predictions, and give each row that `weight`."""
    scores = nonconformity_of(outcome).scores(target, prediction) / scales
    return WeightedScores(scores, np.full(len(scores), weight), target)


def borrow_after_update(
    outcome: Outcome, environments: list[HeldOutRows], update: Update, n_labels: int
) -> list[WeightedScores]:
    """Repeat the update on `n_labels` rows of each environment, and score the rest."""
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
    """Borrow the original's own scores, where no update can be repeated on its rows."""
    shares = np.diff(errors.levels, prepend=0)
    return WeightedScores(errors.scores, _BORROWED_WEIGHT * shares, None)


def expected_scores(outcome: Outcome, logits: Floats) -> WeightedScores:
    """Without labels, take each row to have each class as often as the model says."""
    stride = 1 + len(logits) // _MAX_UNLABELLED_ROWS
    probabilities = outcome.family.inverse(logits[::stride])
    rows, classes = np.nonzero(probabilities > _MIN_PROBABILITY)
    scores = nonconformity_of(outcome).scores(classes, probabilities[rows])
    return WeightedScores(scores, probabilities[rows, classes], classes)
