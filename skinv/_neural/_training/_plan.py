"""What a fit is to do."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """The settings of one fit, with every "auto" resolved."""

    n_epochs: int
    warmup_epochs: int
    batch_size: int
    penalty_weight: float
    compares_environments: bool  # then the penalty sees them without label shift
    l2_weight: float
    learning_rate: float
    learning_rate_schedule: str
    first_rate: float  # the share of the learning rate at which a cosine starts
    patience: int
    n_classes: int | None
    n_environments: int
    seed: int
