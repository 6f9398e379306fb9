"""What goes into the training loop, `TrainingPlan`, and what comes out, `History`.

`_neural/_planning.py` makes the plan from an estimator's parameters.
"""

from dataclasses import dataclass
from typing import Any

# A record for each epoch, as in an estimator's ``history_``. Callbacks may add keys.
History = list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """The settings of one fit, with every "auto" replaced by a number."""

    n_epochs: int
    warmup_epochs: int  # the first epochs, in which the penalty is off
    batch_size: int
    penalty_weight: float  # in force after the warm-up
    penalty_ignores_label_shift: bool  # if True, the penalty gets adjusted batches
    l2_weight: float
    learning_rate: float
    learning_rate_schedule: str  # "cosine" or "constant"
    initial_rate_factor: float  # multiplies the cosine; below 1 in a warm start
    patience: int  # the epochs without improvement that early stopping waits for
    n_classes: int | None  # None for regression
    n_environments: int
    seed: int
