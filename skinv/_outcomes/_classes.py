"""The outcomes of classification: several classes, or two of which one is the event."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core._checks import as_keys, labelled_rows, native_labels
from .._core._text import format_names, printable
from .._core._types import Floats, Indices, Mask, Target
from ._base import Events, Outcome
from ._families import FLOOR, Binomial, Multinomial
from ._losses import LogLoss

# Tests of association take only this many of the commonest classes, to bound their
# time.
_MOST_CONTRASTS = 50
# The usual spellings of a label that answers a question, in lower case.
YES = {"1", "1.0", "true", "yes", "y"}
_NO = {"0", "0.0", "-1", "-1.0", "false", "no", "n"}


@dataclass(eq=False)
class Classes(Outcome):
    """A target numbers the `classes`, and a prediction has a probability for each.

    A probability is taken to be at least `floor`.
    """

    classes: NDArray[Any]
    floor: float = FLOOR

    task = "classification"

    @property
    def family(self) -> Multinomial | Binomial:
        raise NotImplementedError

    @property
    def loss(self) -> LogLoss:
        return LogLoss(self.floor)

    @property
    def modelled(self) -> Indices:
        """The numbers of the classes that have a raw score."""
        raise NotImplementedError

    def encode(self, y: ArrayLike) -> Target:
        order = np.argsort(self.classes)
        return order[np.searchsorted(self.classes, np.ravel(y), sorter=order)]

    def read_labelled(
        self, y: ArrayLike, n_rows: int, exposure: ArrayLike | None = None
    ) -> tuple[Indices, Target]:
        rows, labels = labelled_rows(y, n_rows)
        labels = np.asarray(native_labels(labels))
        unknown = set(as_keys(labels)) - set(as_keys(self.classes))
        if unknown:
            raise ValueError(
                f"y holds {format_names(unknown)}, but the model's classes are "
                f"{format_names(self.classes)}. Spell the labels as in training."
            )
        return rows, self.encode(labels.astype(self.classes.dtype))

    def decode(self, target: Target) -> NDArray[Any]:
        return self.classes[target]

    def columns(self, target: Target) -> Floats:
        return (target[:, None] == self.modelled).astype(np.float64)

    def contrasts(self, target: Target) -> Floats:
        counts = np.bincount(target, minlength=len(self.classes))[self.modelled]
        commonest = np.argsort(-counts, kind="stable")[:_MOST_CONTRASTS]
        chosen = self.modelled[np.sort(commonest)]
        return (target[:, None] == chosen).astype(np.float64)

    def strata(self, target: Target) -> Indices:
        return target

    def baseline(self, target: Target) -> Floats:
        shares = np.bincount(target, minlength=len(self.classes)) / len(target)
        return np.tile(shares, (len(target), 1))

    def is_learnable(self, target: Target) -> bool:
        return bool(np.any(target != target[:1]))


class Multiclass(Classes):
    """Any number of classes, each with a logit of its own."""

    @property
    def family(self) -> Multinomial:
        return Multinomial(self.floor)

    @property
    def modelled(self) -> Indices:
        return np.arange(len(self.classes))


@dataclass(eq=False)
class Binary(Classes):
    """Two classes, with the log-odds of the event for the one raw score.

    `event` is the number of that class. Until a report chooses one it is None, and the
    second class stands for the event, as in scikit-learn.
    """

    event: int | None = None

    @property
    def family(self) -> Binomial:
        return Binomial(self.floor, int(self.modelled[0]))

    @property
    def modelled(self) -> Indices:
        return np.array([1 if self.event is None else self.event])

    @property
    def label(self) -> Any:
        """The event, as the user's y spells it."""
        return self.classes[self.modelled[0]]

    def events(self, target: Target) -> Events:
        return Events(target == self.modelled[0], np.ones(len(target)))

    def with_event(self, label: object, target: Target | None = None) -> "Binary":
        """Without a `label`, take the class that says yes, or else the rarer one."""
        if label is not None:
            return replace(self, event=self._find(label))
        if target is None:
            return self
        says_yes = read_yes_no(self.classes)
        if says_yes is not None:
            return replace(self, event=int(says_yes.argmax()))
        return replace(self, event=int(target.mean() <= 0.5))

    def _find(self, label: object) -> int:
        """Return a class's number. The command line gives its label as text."""
        classes = self.classes.tolist()
        if label in classes:
            return classes.index(label)
        spellings = [printable(each).casefold() for each in self.classes]
        typed = printable(label).casefold()
        if spellings.count(typed) == 1:
            return spellings.index(typed)
        raise ValueError(
            f"The event (pos_label or --event) is {label!r}, but the target's "
            f"classes are {format_names(self.classes)}. Name one of those."
        )


def of_classes(classes: ArrayLike) -> Classes:
    classes = np.asarray(classes)
    if len(classes) == 2:
        return Binary(classes)
    return Multiclass(classes)


def read_yes_no(values: NDArray[Any]) -> Mask | None:
    """Mark the values that say yes. None unless all say yes or no, and both occur."""
    spellings, index = np.unique(values.astype(str), return_inverse=True)
    words = [spelling.strip().casefold() for spelling in spellings]
    is_yes = np.array([word in YES for word in words])
    if set(words) <= YES | _NO and 0 < is_yes.sum() < len(words):
        return is_yes[index]
    return None
