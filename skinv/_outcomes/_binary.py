"""A target of two classes, of which one is the event."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from .._core._text import format_names, printable
from .._core._types import Floats, Indices, Mask
from ._base import Outcome, Responses, Target, Words, numbers_in
from ._classes import METHODS, POOLING, Multiclass

_YES = {"1", "1.0", "true", "yes", "y"}
_NO = {"0", "0.0", "-1", "-1.0", "false", "no", "n"}


@dataclass(eq=False)
class Binary(Multiclass):
    """The log-odds of the event are the one raw score.

    `event` numbers that class. Unless a report has chosen one, it is the second.
    """

    event: int | None = None

    has_risks = True
    hessian_times, information = Outcome.hessian_times, Outcome.information

    @property
    def _modelled(self) -> Indices:
        return np.array([0 if self.event == 0 else 1])

    @property
    def label(self) -> Any:
        return self.classes[self._modelled[0]]

    def _in_order(self, pairs: Floats) -> Floats:
        """Turn columns for the other class and the event to the classes', or back."""
        return pairs[:, ::-1] if self.event == 0 else pairs

    def with_event(self, label: Any, target: Target | None = None) -> Outcome:
        if label is not None:
            names = [printable(each).casefold() for each in self.classes]
            if label in (classes := self.classes.tolist()):
                return replace(self, event=classes.index(label))
            if names.count(typed := printable(label).casefold()) == 1:
                return replace(self, event=names.index(typed))
            raise ValueError(
                f"The event (pos_label or --event) is {label!r}, but the target's "
                f"classes are {format_names(self.classes)}. Name one of those."
            )
        if target is None:
            return self
        if (answers := _answers(self.classes)) is not None:
            return replace(self, event=int(answers.argmax()))
        return replace(self, event=int(target.mean() <= 0.5))

    def read_score(self, given: NDArray[Any], name: str) -> Responses:
        if set(given.tolist()) <= set(self.classes.tolist()):
            return {"predict": given}
        return self._as_ranking(given, name)

    def _as_ranking(self, given: NDArray[Any], name: str) -> Responses:
        answers = _answers(given)
        scores = numbers_in(given if answers is None else answers, name)
        return {"decision_function": self._in_order(np.c_[-scores, scores])}

    def _completed(self, probabilities: Floats) -> Floats:
        if probabilities.shape[1] > 1:
            return probabilities
        return self._in_order(np.hstack([1 - probabilities, probabilities])).clip(0, 1)

    def _from_logits(self, logits: Floats) -> Floats:
        return np.diff(self._in_order(logits), axis=1)

    def inverse(self, raw: Floats) -> Floats:
        return expit(self._in_order(np.hstack([-raw, raw])))

    def objective(self, columns: Floats, raw: Floats) -> Floats:
        return (np.logaddexp(0, raw) - columns * raw)[:, 0]

    def _means(self, raw: Floats) -> Floats:
        return expit(raw)

    def intercept(self, mean: Floats) -> Floats:
        return logit(mean.clip(1e-12, 1 - 1e-12))

    @property
    def scorer_defaults(self) -> dict[str, Any]:
        meant = self.classes.tolist() if self.event is None else [self.label]
        return {} if 1 in meant else {"pos_label": self.label}

    def observed_expected(
        self, target: Target, prediction: Floats
    ) -> tuple[Floats, Floats]:
        return self.columns(target)[:, 0], prediction[:, self._modelled[0]]

    @property
    def words(self) -> Words:
        return Words("log loss", "the risk", "risk", METHODS, POOLING, "risks")

    def column_names(self, *, short: bool = False) -> list[str]:
        if self.event is not None and not short:
            return ["share of events"]
        return ["prevalence"] if short else super().column_names()

    def subject(self, name: str | None) -> str:
        label = printable(self.label)
        if name and label.casefold() in _YES:
            return f"the risk of {name} (coded {label})"
        return f"the risk of the event “{label}”" + (f" in {name}" if name else "")


def of_classes(classes: NDArray[Any]) -> Multiclass:
    classes = np.asarray(classes)
    return Binary(classes) if len(classes) == 2 else Multiclass(classes)


def _answers(values: NDArray[Any]) -> Mask | None:
    """Read values that say yes and no, in any usual way."""
    words, places = np.unique(values.astype(str), return_inverse=True)
    said = [word.strip().casefold() for word in words]
    is_yes = np.array([word in _YES for word in said])
    is_pair = set(said) <= _YES | _NO and 0 < is_yes.sum() < len(said)
    return is_yes[places] if is_pair else None
