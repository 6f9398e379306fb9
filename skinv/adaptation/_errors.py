"""The errors to expect after an update, on which intervals and sets are calibrated."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._types import Floats
from .._outcomes import Outcome, nonconformity_of
from ..metrics import _Conformal
from ._original import Environment

# Updates an environment's raw scores, given the targets of its first rows.
Update = Callable[[Floats, NDArray[Any]], Floats]

_MOST_ENVIRONMENTS, _MOST_ROWS = 30, 2000
# All other environments together count as this many of the site's own labels.
BORROWED_ROWS = 20


def replay(
    known: list[Environment], update: Update, n_labels: int
) -> list[Environment]:
    """Update each held-out environment likewise, and return its other rows."""
    results = []
    for raw, y, scales in known[:_MOST_ENVIRONMENTS]:
        n = min(n_labels, len(y) // 2)
        results.append(Environment(update(raw, y[:n])[n:], y[n:], scales[n:]))
    return results


def pool(
    outcome: Outcome,
    lowest: float,
    borrowed: list[Environment],
    *own: Environment,
    worth: float = 1,
) -> _Conformal:
    """Weigh the site's own held-out errors against those of other environments.

    Each of its own is `worth` that share of an independent row.
    """
    weights = [
        np.full(len(y), BORROWED_ROWS / len(borrowed) / len(y)) for _, y, _ in borrowed
    ]
    weights += [np.full(len(each.target), worth) for each in own]
    raw, y, scales = map(np.concatenate, zip(*borrowed, *own, strict=True))
    scores = nonconformity_of(outcome).scores(y, outcome.family.inverse(raw)) / scales
    return _Conformal.of(outcome, scores, np.concatenate(weights), lowest, target=y)


def expected_errors(outcome: Outcome, logits: Floats) -> _Conformal:
    """Without labels, take each row to have each class as often as the model says."""
    p = outcome.family.inverse(logits[:: 1 + len(logits) // _MOST_ROWS])
    rows, y = np.nonzero(p > 1e-3)
    scores = nonconformity_of(outcome).scores(y, p[rows])
    return _Conformal.of(outcome, scores, p[rows, y], -np.inf, target=y)
