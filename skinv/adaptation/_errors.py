"""The errors to expect after an update, on which intervals and sets are calibrated."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ..metrics import _HeldOutErrors
from ._original import Original

_Floats = NDArray[np.float64]
# Logits, targets and scales.
Errors = tuple[_Floats, NDArray[Any], _Floats]
# Updates an environment's logits, given the targets of its first rows.
Update = Callable[[_Floats, NDArray[Any]], _Floats]

_MOST_ENVIRONMENTS, _MOST_ROWS = 30, 2000
# All other environments together count as this many of the site's own labels.
_BORROWED_ROWS = 20


def replay(original: Original, update: Update, n_labels: int) -> list[Errors]:
    """Update each held-out environment likewise, and return its other rows' errors."""
    if original.errors is None:
        return []
    scales = np.broadcast_to(original.errors.scales, original.errors.y.shape)
    pairs = zip(original.environments, original.members, strict=True)
    results = []
    for (logits, y), rows in list(pairs)[:_MOST_ENVIRONMENTS]:
        n = min(n_labels, len(y) // 2)
        if n or not n_labels:
            results.append((update(logits, y[:n])[n:], y[n:], scales[rows[n:]]))
    return results


def pool(borrowed: list[Errors], own: Errors | None) -> _HeldOutErrors | None:
    """Weigh the site's own held-out errors against those of other environments."""
    weights = [
        np.full(len(y), _BORROWED_ROWS / len(borrowed) / len(y)) for _, y, _ in borrowed
    ]
    if own is not None:
        borrowed, weights = [*borrowed, own], [*weights, np.ones(len(own[1]))]
    if not borrowed:
        return None
    logits, y, scales = map(np.concatenate, zip(*borrowed, strict=True))
    predicted = logits[:, 0] if logits.shape[1] == 1 else softmax(logits, axis=1)
    index = np.zeros(len(y), dtype=np.intp)
    return _HeldOutErrors(predicted, y, index, np.concatenate(weights), scales)


def expected_errors(logits: _Floats) -> _HeldOutErrors:
    """Without labels, take each row to have each class as often as the model says."""
    p = softmax(logits[:: 1 + len(logits) // _MOST_ROWS], axis=1)
    rows, y = np.nonzero(p > 1e-3)
    return _HeldOutErrors(p[rows], y, np.zeros_like(y), p[rows, y])
