"""The state of a network's fit, between reading the data and the first training step.

``fit`` builds a `FitState`, and passes it through the checks that come before training.
Those may switch the penalty off, merge small environments, hide input columns or hold
rows out. The training then uses whatever the state holds.
"""

from dataclasses import dataclass, field

import numpy as np

from .._core._types import Indices, MatrixLike
from .._inputs import Labels
from ..penalties import Penalty, TrainingSetup
from ._column_tests import ColumnSample, draw_sample
from ._pilot import Pilot, train_pilot
from ._planning import Planner
from ._training import EncoderWithHead, TrainingData, TrainingPlan


@dataclass(kw_only=True)
class FitState:
    """Everything that a fit is about to use. The checks before training amend it."""

    X: MatrixLike  # all rows, as an array or a CSR matrix
    labels: Labels  # all rows' encoded targets, and their environments as given
    data: TrainingData  # the same rows, ready to be served as tensors
    rows: Indices  # the positions of the rows to train on
    network: EncoderWithHead  # the torch module that will be trained
    penalty: Penalty
    penalty_setup: TrainingSetup  # the sizes that the penalty's module is built for
    plan: TrainingPlan  # the settings, with every "auto" resolved
    planner: Planner  # it makes a new plan when a check has changed something
    adjusts_label_shift: bool  # whether label_shift="adjust"
    # Several checks share the sample and the pilot, which are costly and so are made on
    # first use.
    _sample: ColumnSample | None = field(default=None, init=False)
    _pilot: Pilot | None = field(default=None, init=False)

    def sample(self) -> ColumnSample:
        """Return a standardised sample of the training rows, for statistical tests."""
        if self._sample is None:
            self._sample = draw_sample(self.X, self.labels, self.rows)
        return self._sample

    def pilot(self) -> Pilot:
        """Return a copy of the network that was trained briefly, without a penalty."""
        if self._pilot is None:
            self._pilot = train_pilot(
                self.network, self.data, self.rows, self.plan, self.penalty_setup
            )
        return self._pilot

    def note_changed_inputs(self, X: MatrixLike, labels: Labels) -> None:
        """Replace the sample and discard the pilot, after shortcuts were erased.

        `X` and `labels` are some training rows, with X as the network now sees it.
        """
        self._sample = draw_sample(X, labels, np.arange(X.shape[0]))
        self._pilot = None

    def environment_sizes(self) -> Indices:
        """Count the training rows of each environment, after any merging."""
        environments = self.data.environments[self.rows]
        return np.bincount(environments, minlength=self.plan.n_environments)

    def update_plan(self) -> None:
        """Resolve "auto" anew, after a change of the penalty, rows or environments."""
        self.plan = self.planner.plan(self.penalty, self.environment_sizes())
