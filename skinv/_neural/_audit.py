"""What a penalty has cost: the network after its warm-up, beside the final one."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._types import Indices
from ..exceptions import PenaltyWarning
from ..penalties import Penalty
from ..shift._price import Price, describe_price, measure_price
from ..shift._removable import MAY_BE_A_CAUSE
from ._evidence import Sample
from ._guard import Draft
from ._training import predict_rows

# The held-out rows are joined by up to this many sets of as many training rows.
_MOST_SETS = 9
_MOST_TRAINING_ROWS = 5000
_STANDARD_DEVIATIONS = 3
_NAMING_ROWS = 1000
# A smaller loss of AUC or R2 is within what another seed would change.
_NOTABLE_LOSS = 0.01


class PenaltyAudit:
    """Call `record_before` when the warm-up ends, and `price` when the training does.

    A few hundred held-out rows tell a loss only roughly. The training rows are more,
    but may have been learnt by heart. So they count too, unless the held-out rows show
    a loss that sets of training rows don't.
    """

    def __init__(self, draft: Draft, held_out: Indices):
        self._draft = draft
        self._held_out = held_out
        self._before: NDArray[Any] | None = None

    def record_before(self) -> None:
        self._before = self._predict()

    def price(self, name_column: Callable[[int], str]) -> Price | None:
        """Return None if the warm-up did not run, as when a checkpoint skips it."""
        if self._before is None:
            return None
        before = self._before
        after = self._predict()
        labels = self._draft.labels.take(self._rows)
        columns = [name_column(i) for i in self._weakened_columns(before, after)]

        def price_on(part: slice) -> Price:
            return measure_price(labels.take(part), before[part], after[part], columns)

        size = len(self._held_out)
        starts = range(0, len(self._rows) - size + 1, size)
        price, *others = (price_on(slice(start, start + size)) for start in starts)
        losses = [other["loss"] for other in others]
        if len(losses) > 1:
            margin = _STANDARD_DEVIATIONS * np.std(losses, ddof=1)
            if abs(price["loss"] - np.mean(losses)) <= margin:
                price["loss"] = price_on(slice(None))["loss"]
        return price

    @cached_property
    def _rows(self) -> Indices:
        """The held-out rows, and then training rows in random order."""
        n_training = min(_MOST_SETS * len(self._held_out), _MOST_TRAINING_ROWS)
        training = np.random.default_rng(0).permutation(self._draft.rows)
        return np.concatenate([self._held_out, training[:n_training]])

    def _predict(self) -> NDArray[Any]:
        draft = self._draft
        return predict_rows(
            draft.network, draft.data, self._rows, draft.plan.batch_size
        )

    def _weakened_columns(self, before: NDArray[Any], after: NDArray[Any]) -> Indices:
        """Return those that the prediction follows much less, the clearest first."""
        first = slice(_NAMING_ROWS)
        sample = Sample.of(self._draft.X, self._draft.labels, self._rows[first])
        lost = sample.follows(before[first]) - sample.follows(after[first])
        order = np.argsort(-lost, kind="stable")
        return sample.columns[order[: max(1, np.sum(lost > lost.max() / 2))]]


def warn_of_price(price: Price | None, penalty: Penalty) -> None:
    if price is None or not price["loss"] > _NOTABLE_LOSS:
        return
    message = describe_price(price, repr(penalty))
    if price["loss"] != price["before"] - price["after"]:
        message += (
            " The training rows agree with these, and all together put the price at "
            f"{price['loss']:.3f}."
        )
    warnings.warn(
        f"{message} {MAY_BE_A_CAUSE} penalty='erm' keeps it.",
        PenaltyWarning,
        stacklevel=5,
    )
