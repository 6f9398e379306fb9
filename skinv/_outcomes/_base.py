"""An outcome: the kind of target that a model predicts, such as classes or counts.

An `Outcome` reads the user's y and answers questions about its values. What else
depends on the kind of target is in separate objects: see this package's
``__init__.py``.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core._checks import labelled_rows
from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._types import Floats, Indices, Mask, Split, Target
from ._families import Family
from ._losses import Loss


class Events(NamedTuple):
    """Which rows had the one event whose risk is predicted, such as death."""

    is_case: Mask
    # 1, unless rows are censored. Then a row whose outcome is unknown has 0, and the
    # others have the inverse of their probability of not being censored.
    weights: Floats

    @property
    def case_weights(self) -> Floats:
        return self.weights * self.is_case

    @property
    def control_weights(self) -> Floats:
        return self.weights * ~self.is_case


class Outcome(VersionedStateMixin, ABC):
    """A kind of target.

    This package passes four kinds of array, each with a first axis of rows.

    - A *target* is the user's y once it is encoded, such as class numbers.
    - A *prediction* is what a model returns, such as probabilities.
    - *Raw* scores, of shape (rows, k), are predictions on the scale of the link.
    - *Columns*, of the same shape, are the numbers whose mean a model fits, such as
      an indicator for each class.
    """

    # As the public argument ``task`` names it.
    task: ClassVar[str]

    @property
    @abstractmethod
    def family(self) -> Family:
        """The link and the likelihood by which a model of this target is fitted."""

    @property
    @abstractmethod
    def loss(self) -> Loss:
        """The loss by which predictions of this target are judged."""

    # Between the user's y and a target

    @abstractmethod
    def encode(self, y: ArrayLike) -> Target:
        """Turn the user's values into a target."""

    def read_labelled(
        self, y: ArrayLike, n_rows: int, exposure: ArrayLike | None = None
    ) -> tuple[Indices, Target]:
        """Read one environment's y, which may have gaps: its labelled rows' target."""
        rows, labels = labelled_rows(y, n_rows)
        return rows, self.encode(labels)

    def in_sites(self, target: Target, sites: Sites) -> Target:
        """Complete a target with what depends on its environment's other rows."""
        return target

    def decode(self, target: Target) -> NDArray[Any]:
        """Return the y to fit an estimator on."""
        return target

    def metadata(self, target: Target) -> dict[str, NDArray[Any]]:
        """Return the further arguments of that fit, such as the exposure."""
        return {}

    def for_encoder(self, target: Target) -> NDArray[Any]:
        """Return the y for the table encoder, which drops any column that copies it.

        If it has several fields, the last is the one that target encoding averages.
        """
        return self.decode(target)

    # A target as numbers

    @abstractmethod
    def columns(self, target: Target) -> Floats:
        """Return the numbers whose mean a model fits, of shape (rows, k)."""

    def exposures(self, target: Target) -> Floats:
        """Return what each row is counted over. A rate is a total over their total."""
        return np.ones(len(target))

    def contrasts(self, target: Target) -> Floats:
        """Return a few columns of about unit size, to test associations with."""
        return self.family.standardise(self.columns(target))

    def strata(self, target: Target) -> Indices:
        """Number the sets of rows of which a sample or a fold needs some each."""
        return np.zeros(len(target), dtype=np.intp)

    def events(self, target: Target) -> Events | None:
        """Return who had the event, or None if what is predicted is no one risk."""
        return None

    def judged(self, target: Target) -> Mask:
        """Mark the rows of the environments in which predictions can be scored."""
        return np.ones(len(target), dtype=bool)

    @abstractmethod
    def baseline(self, target: Target) -> Floats:
        """Return the best constant prediction, once for each row."""

    # Before a fit

    def is_learnable(self, target: Target) -> bool:
        return len(target) > 0

    def check_learnable(self, target: Target) -> None:
        if not self.is_learnable(target):
            raise ValueError(
                "y holds only one class among the rows of non-zero weight. A "
                "classifier needs at least two classes."
            )

    def with_event(self, label: object, target: Target | None = None) -> "Outcome":
        """Return the outcome whose event is that class or cause.

        Where `label` is None, a `target` lets the outcome choose one.
        """
        if label is not None:
            raise ValueError(
                "pos_label (--event) names the event among two classes, but the target "
                "doesn't have just two. Leave it out."
            )
        return self

    def for_selection(self, target: Target) -> "Outcome":
        """Return the outcome whose loss tells models of this target apart best."""
        return self

    def for_reports(self, prediction: Floats) -> tuple["Outcome", Floats]:
        """Undo `for_selection`, where that has changed what a prediction is."""
        return self, prediction


def learnable_splits(
    outcome: Outcome, target: Target, splits: Iterable[Split]
) -> list[Split]:
    """Keep the splits whose training rows have something to learn."""
    return [
        (train, test) for train, test in splits if outcome.is_learnable(target[train])
    ]


def mean_loss(outcome: Outcome, target: Target, raw: Floats) -> float:
    """Return the mean loss of the predictions that those raw scores stand for."""
    prediction = outcome.family.inverse(raw)
    return float(outcome.loss(target, prediction).mean())
