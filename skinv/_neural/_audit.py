"""Measure the price of a penalty: the score that it has cost in the known environments.

A penalty can't distinguish a shortcut from a true cause whose strength varies, so the
user is told which columns the penalty has weakened, and at what cost. That takes no
second fit. At the end of the warm-up, the network has trained without the penalty, and
so shows what there was to lose. ``fit`` compares that network with the final network,
on rows held out from both.

A `Price` is a dictionary with the AUC or R2 ``"before"`` and ``"after"`` the penalty.
Its ``"loss"`` is the score that was lost, not a training loss. The `FitState` holds the
network, the data and the settings (`plan`) of the fit.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._core._sampling import sample_within_environments
from .._core._types import Floats, Indices
from ..exceptions import PenaltyWarning
from ..penalties import Penalty
from ..shift._price import Price, describe_price, measure_price
from ..shift._removable import MAY_BE_A_CAUSE
from ._column_tests import take_sample
from ._fit_state import FitState
from ._training import predict_rows

# These are round numbers. Holding out more rows makes the price more precise, but
# leaves fewer rows to train on.
_HELD_OUT_SHARE = 0.1
_MIN_HELD_OUT_ROWS = 50
_MAX_HELD_OUT_ROWS = 1000
# Training rows are scored too, in sets as large as the held-out set. With a tenth held
# out, the training rows make nine such sets. The limit on their number of rows saves
# time.
_MAX_TRAINING_SETS = 9
_MAX_TRAINING_ROWS = 5000
# The held-out loss agrees with the training sets' losses if it lies within this many
# standard deviations of their mean.
_AGREEMENT_SIGMAS = 3
# This many rows are used to find the columns that the penalty has weakened. A
# correlation's standard error is then 0.03.
_NAMING_ROWS = 1000
# A smaller loss of AUC or R2 is within what another seed would change.
_NOTABLE_LOSS = 0.01


@dataclass
class PenaltyAudit:
    """Call `record_before` when the warm-up ends, and `price` when training does."""

    state: FitState  # it holds the network, which training changes in place
    rows: Indices  # the held-out rows, and then training rows in random order
    n_held_out: int
    before: Floats | None = None  # their predictions at the end of the warm-up

    def record_before(self) -> None:
        self.before = self._predict()

    def price(self, column_name: Callable[[int], str]) -> Price | None:
        """Return the scores before and after the penalty, and their difference.

        It is None if the warm-up did not run, as when a checkpoint skips it.
        """
        if self.before is None:
            return None
        before = self.before
        after = self._predict()
        labels = self.state.labels.take(self.rows)
        names = [column_name(i) for i in self._weakened_columns(before, after)]

        def price_on(rows: slice) -> Price:
            return measure_price(labels.take(rows), before[rows], after[rows], names)

        size = self.n_held_out
        price = price_on(slice(size))
        # A few hundred held-out rows give only a rough estimate of the loss. There are
        # more training rows, but the network may have memorised them. So the training
        # rows are included only if the held-out loss agrees with their losses.
        training_losses = [
            price_on(slice(start, start + size))["loss"]
            for start in range(size, len(self.rows) - size + 1, size)
        ]
        if len(training_losses) > 1:
            margin = _AGREEMENT_SIGMAS * np.std(training_losses, ddof=1)
            if abs(price["loss"] - np.mean(training_losses)) <= margin:
                price["loss"] = price_on(slice(None))["loss"]
        return price

    def _predict(self) -> Floats:
        state = self.state
        return predict_rows(state.network, state.data, self.rows, state.plan.batch_size)

    def _weakened_columns(self, before: Floats, after: Floats) -> Indices:
        """Return the columns that predictions depend on less, the clearest first."""
        first = slice(_NAMING_ROWS)
        sample = take_sample(self.state.X, self.state.labels, self.rows[first])
        # `dependence` measures how strongly a prediction correlates with each column. A
        # column is named if that has fallen by over half of the largest fall.
        fall = sample.dependence(before[first]) - sample.dependence(after[first])
        n_named = max(1, np.sum(fall > fall.max() / 2))
        return sample.columns[np.argsort(-fall, kind="stable")[:n_named]]


def start_audit(state: FitState, held_out: Indices | None) -> PenaltyAudit | None:
    """Prepare to measure the price, or return None where that can't be done.

    `held_out` are the rows of early stopping. If there are none, this takes some out of
    the state's training rows.
    """
    has_several_outputs = state.labels.target.ndim > 1
    if state.plan.warmup_epochs == 0 or has_several_outputs:
        return None
    if held_out is None:
        share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT_ROWS / len(state.rows))
        shuffled = np.random.default_rng(state.plan.seed).permutation(state.rows)
        held_out = sample_within_environments(shuffled, state.labels.sites.index, share)
        if len(held_out) < _MIN_HELD_OUT_ROWS:
            return None
        state.rows = np.setdiff1d(state.rows, held_out)
        state.update_plan()
    n_training = min(_MAX_TRAINING_SETS * len(held_out), _MAX_TRAINING_ROWS)
    training = np.random.default_rng(0).permutation(state.rows)[:n_training]
    return PenaltyAudit(state, np.concatenate([held_out, training]), len(held_out))


def warn_of_price(price: Price | None, penalty: Penalty) -> None:
    """Tell the user what the penalty has cost, if that is notable."""
    if price is None or np.isnan(price["loss"]) or price["loss"] <= _NOTABLE_LOSS:
        return
    message = describe_price(price, repr(penalty))
    includes_training_rows = price["loss"] != price["before"] - price["after"]
    if includes_training_rows:
        message += (
            " The training rows agree with these, and all together put the price at "
            f"{price['loss']:.3f}."
        )
    warnings.warn(
        f"{message} {MAY_BE_A_CAUSE} penalty='erm' keeps it.",
        PenaltyWarning,
        stacklevel=5,
    )
