"""A target of classes, under the log loss."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from .._core._checks import as_keys, labelled_rows, native_labels
from .._core._quiet import warn
from .._core._sites import Sites
from .._core._text import format_names, printable
from .._core._types import Floats, Indices, MatrixLike
from ._auc import auc_by_site
from ._base import Metric, Outcome, Responses, Target, Words, numbers_in
from ._calibration import FLOOR, match_prevalences, measure_calibration, safe_logit
from ._estimates import Measures, _Estimates, event_losses

_MOST_CONTRASTS = 50
# Rounded probabilities may miss a sum of 1 by this much for each class.
_ROUNDING = 0.0051
# The logit of its choice, for a classifier that only names a class.
_VOTE = 2.0
# A model that gave what happened less than this was all but certain, and wrong.
_CERTAIN = 1e-4
METHODS = (
    "The AUC's variance is DeLong's, steadied by Newcombe's formula where cases are "
    "few. AUC, accuracy and observed/expected have Wilson intervals. The log loss "
    "takes a probability to be at least one in a million."
)
POOLING = (
    "AUC and accuracy were pooled as logits and observed/expected as a logarithm, by "
    "penalised quasi-likelihood, and log loss and Brier score as logarithms."
)


@dataclass(eq=False)
class Multiclass(Outcome):
    """A target numbers the `classes`. Predictions and logits have a column for each."""

    classes: NDArray[Any]
    floor: float = FLOOR

    task, method, scoring = "classification", "predict_proba", "accuracy"
    metrics = {
        "roc_auc": Metric(1, "chance of ranking a case above a non-case", 0.5),
        "log_loss": Metric(-1, "error of the probabilities; less is better"),
        "brier_score": Metric(-1, "squared error of the probabilities"),
        "accuracy": Metric(1, "share of right answers"),
        "observed_over_expected": Metric(0, "above 1, predictions run too low", 1),
        "calibration_intercept": Metric(0, "above 0, predictions run too low", 0),
        "calibration_slope": Metric(0, "below 1, predictions are too extreme", 1),
    }
    headlines = ["roc_auc", "accuracy"]
    criteria = ["log_loss", "roc_auc", "accuracy"]
    calibration = "observed_over_expected", "calibration_slope"
    chief_column, notable_shift = -1, 0.05

    @property
    def _modelled(self) -> Indices:
        """The classes that have a column."""
        return np.arange(len(self.classes))

    def encode(self, y: Any) -> Target:
        order = np.argsort(self.classes)
        return order[np.searchsorted(self.classes, np.ravel(y), sorter=order)]

    def read_labelled(
        self, y: Any, n_rows: int, exposure: Any = None
    ) -> tuple[Indices, Target]:
        rows, labels = labelled_rows(y, n_rows)
        labels = np.asarray(native_labels(labels))
        if unknown := set(as_keys(labels)) - set(as_keys(self.classes)):
            raise ValueError(
                f"y holds {format_names(unknown)}, but the model's classes are "
                f"{format_names(self.classes)}. Spell the labels as in training."
            )
        return rows, self.encode(labels.astype(self.classes.dtype))

    def decode(self, target: Target) -> NDArray[Any]:
        return self.classes[target]

    def columns(self, target: Target) -> Floats:
        return 1.0 * (target[:, None] == self._modelled)

    def for_tensors(self, target: Target) -> NDArray[Any]:
        return target

    def contrasts(self, target: Target) -> Floats:
        counts = np.bincount(target, minlength=len(self.classes))[self._modelled]
        commonest = np.argsort(-counts, kind="stable")[:_MOST_CONTRASTS]
        return 1.0 * (target[:, None] == self._modelled[np.sort(commonest)])

    @property
    def marginal(self) -> Outcome:
        return _of_classes(np.arange(2))

    def strata(self, target: Target) -> Indices:
        return target

    def is_learnable(self, target: Target) -> bool:
        return bool(np.any(target != target[:1]))

    def suits(self, model: Any) -> bool:
        return np.array_equal(getattr(model, "classes_", []), self.classes)

    def known_to(self, model: Any) -> Outcome:
        known = np.asarray(model.classes_)
        if known.dtype.kind == self.classes.dtype.kind == "M":
            known = known.astype(self.classes.dtype)
        if unknown := [label for label in self.classes if label not in set(known)]:
            problem = (
                f"y has classes that the model does not know: {format_names(unknown)}. "
                f"Its own are {format_names(known)}."
            )
            if len(unknown) == len(self.classes):
                raise ValueError(
                    f"{problem} Pass labels of the task that it was fitted on."
                )
            warn(f"{problem} Those rows count as mistakes.", stacklevel=4)
        return _of_classes(np.union1d(known, self.classes))

    def responses(self, model: Any, X: MatrixLike, methods: Any = None) -> Responses:
        methods = methods or ["predict", "predict_proba", "decision_function"]
        found = {m: getattr(model, m)(X) for m in methods if hasattr(model, m)}
        return self.align(found, model.classes_)

    def align(self, responses: Responses, known: NDArray[Any]) -> Responses:
        """Give every class a column, where a model knows only some of them."""
        aligned = {name: np.asarray(given) for name, given in responses.items()}
        if np.array_equal(known, self.classes):
            return aligned
        for name in aligned.keys() - {"predict"}:
            given = _by_class(aligned.pop(name))
            if given.shape[1] == len(known):  # or else they are scores of pairs
                # An unknown class has no probability, and ranks below all others.
                fill = 0 if name == "predict_proba" else given.min() - 1e3
                shape = len(given), len(self.classes)
                aligned[name] = np.full(shape, fill, given.dtype)
                aligned[name][:, self.encode(known)] = given
        return aligned

    def read(self, given: NDArray[Any], name: str) -> Responses:
        if given.shape[1] == 1 and np.isin(given, self.classes).all():
            return {"predict": given[:, 0]}
        given = numbers_in(given, name)
        if given.min() < 0 or given.max() > 1 + 1e-6:
            raise ValueError(
                f"{name} runs from {given.min():.3g} to {given.max():.3g}, but "
                "probabilities lie between 0 and 1. Divide percentages by 100, turn "
                "logits into probabilities, or pass task='regression'."
            )
        if (values := self._completed(given)).shape[1] != len(self.classes):
            raise ValueError(
                f"{name} has {values.shape[1]} columns, but y has {len(self.classes)} "
                f"classes ({format_names(self.classes)}). Pass a probability for each, "
                "in that order."
            )
        sums = values.sum(axis=1, keepdims=True)
        if np.abs(sums - 1).max() > min(0.1, _ROUNDING * len(self.classes)):
            raise ValueError(
                f"The rows of {name} don't sum to 1, as the classes' probabilities "
                "must. If its columns are several models, pass them as a dict."
            )
        return self.as_responses(values / sums)

    def read_score(self, given: NDArray[Any], name: str) -> Responses:
        if unknown := set(given.tolist()) - set(self.classes.tolist()):
            raise ValueError(
                f"{name} must name one of y's classes in each row, but holds "
                f"{format_names(unknown, 3)}."
            )
        return {"predict": given}

    def _completed(self, probabilities: Floats) -> Floats:
        return probabilities

    def raw_scores(self, model: Any, X: MatrixLike) -> Floats:
        if hasattr(model, "predict_proba"):
            return super().raw_scores(model, X)
        responses = self.responses(model, X)
        if (scores := self._scores(responses)) is None:
            scores = _VOTE * (responses["predict"][:, None] == self.classes)
        return self._from_logits(log_softmax(scores, axis=1))

    def _scores(self, responses: Responses) -> Floats | None:
        """Return a column for each class by which the model ranks rows, if any."""
        scores = responses.get("predict_proba", responses.get("decision_function"))
        if scores is None or _by_class(scores).shape[1] != len(self.classes):
            return None
        return _by_class(scores).astype(np.float64)

    def _from_logits(self, logits: Floats) -> Floats:
        return logits

    def link(self, prediction: Floats) -> Floats:
        return self._from_logits(np.log(prediction + self.floor))

    def inverse(self, raw: Floats) -> Floats:
        return softmax(raw, axis=1)

    def decide(self, prediction: Floats) -> Target:
        return prediction.argmax(axis=1)

    def baseline(self, target: Target) -> Floats:
        shares = np.bincount(target, minlength=len(self.classes)) / len(target)
        return np.tile(shares, (len(target), 1))

    def relevant(self, target: Target, prediction: Floats) -> Floats:
        return prediction[np.arange(len(target)), target].astype(np.float64)

    def loss_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        values = values.clip(self.floor)
        return -np.log(values), -1 / values

    def objective(self, columns: Floats, raw: Floats) -> Floats:
        # SciPy's logsumexp takes several times as long, which tells with many classes.
        raw = raw - raw.max(axis=1, keepdims=True)
        return np.log(np.exp(raw).sum(axis=1)) - np.einsum("ij,ij->i", columns, raw)

    def gradient_hessian(self, columns: Floats, raw: Floats) -> tuple[Floats, Floats]:
        p = self._means(raw)
        return p - columns, p * (1 - p)

    def _means(self, raw: Floats) -> Floats:
        return softmax(raw, axis=1)

    def hessian_times(self, raw: Floats, vectors: Floats) -> Floats:
        p = self._means(raw)
        return p * (vectors - (p * vectors).sum(axis=1, keepdims=True))

    def information(self, raw: Floats) -> Floats:
        p = self._means(raw)
        return np.diag(p.sum(axis=0)) - p.T @ p

    def intercept(self, mean: Floats) -> Floats:
        return np.log(mean.clip(1e-12, 1 - 1e-12))

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def measure(self, target: Target, responses: Responses, sites: Sites) -> Measures:
        found = {"roc_auc": self._auc(target, responses, sites)[0]}
        if "predict" in responses:
            is_right = responses["predict"].ravel() == self.decode(target)
            found["accuracy"] = _Estimates.of_hits(is_right, sites)
        if "predict_proba" in responses:
            p = responses["predict_proba"].astype(np.float64)
            found["log_loss"] = event_losses(self.loss(target, p), sites)
            squares = ((p[:, self._modelled] - self.columns(target)) ** 2).sum(axis=1)
            brier = event_losses(squares, sites)
            most = min(2, len(self._modelled))
            high = brier.high.clip(0, most)
            found["brier_score"] = replace(brier, high=high, most=most)
            happened, stated = self.observed_expected(target, p)
            found |= measure_calibration(stated, happened > 0, sites)
        return {name: found[name] for name in self.metrics if name in found}

    @np.errstate(divide="ignore", invalid="ignore")
    def _auc(
        self, target: Target, responses: Responses, sites: Sites
    ) -> tuple[_Estimates, Floats]:
        if (scores := self._scores(responses)) is None:  # a rule ranks in two steps
            scores = 1.0 * (responses["predict"].reshape(-1, 1) == self.classes)
        return auc_by_site(self.columns(target) > 0, scores[:, self._modelled], sites)

    def influence(
        self, metric: str, target: Target, responses: Responses, sites: Sites
    ) -> Floats:
        if metric == "roc_auc":
            return self._auc(target, responses, sites)[1]
        if metric == "accuracy":
            values = 1.0 * (responses["predict"].ravel() == self.decode(target))
        else:
            values = self.loss(target, responses["predict_proba"])
        return sites.centre(values) / sites.sizes[sites.index]

    def wild_rows(self, losses: Floats) -> Indices:
        (rows,) = np.nonzero(losses > -np.log(_CERTAIN))
        is_few = len(rows) <= len(losses) / 50
        is_much = losses[rows].sum() > losses.sum() / 20
        return rows if is_few and is_much else rows[:0]

    def unrounded(self, prediction: Floats) -> tuple[Floats, float]:
        """A risk that is rounded to 0 was under half a step, and so about a quarter."""
        if prediction.all() or np.isin(prediction, [0, 1]).all():
            return prediction, 0.0
        for step in (0.1, 0.05, 0.01, 0.001):
            if np.allclose(prediction, step * np.round(prediction / step), 0, 1e-6):
                lifted = (prediction < step / 2) * step / 2 / prediction.shape[1]
                return prediction * (1 - lifted.sum(axis=1)[:, None]) + lifted, step
        return prediction, 0.0

    def observed_expected(
        self, target: Target, prediction: Floats
    ) -> tuple[Floats, Floats]:
        return 1.0 * (self.decide(prediction) == target), prediction.max(axis=1)

    def miscalibration(
        self, target: Target, prediction: Floats, sites: Sites
    ) -> dict[str, Floats]:
        """Compare probability and frequency in ten bins."""
        happened, stated = self.observed_expected(target, prediction)
        is_in_bin = np.minimum(stated * 10, 9).astype(np.intp)[:, None] == range(10)
        gaps = sites.mean(is_in_bin * (stated - happened)[:, None])
        return {"calibration error": np.abs(gaps).sum(axis=1)}

    def level_errors(
        self, target: Target, prediction: Floats, sites: Sites
    ) -> tuple[Floats, Floats]:
        happened, p = self.observed_expected(target, prediction)
        # The first holds if the probabilities are right, and the second if not.
        variance = np.maximum(sites.mean(p * (1 - p)), sites.mean((p - happened) ** 2))
        return safe_logit(sites.mean(p)) - safe_logit(sites.mean(happened)), variance

    def releveled(self, target: Target, prediction: Floats, sites: Sites) -> Floats:
        is_class = target[:, None] == np.arange(len(self.classes))
        return match_prevalences(prediction, is_class, sites)

    def nonconformity(self, target: Target, prediction: Floats) -> Floats:
        return self.relevant(target, _doubts(prediction))

    def region(self, prediction: Floats, limits: Any, lowest: float) -> NDArray[Any]:
        return _doubts(prediction) <= limits

    def imitate(self, mean: Floats, deviations: Floats, lowest: float) -> Target:
        shares = self._completed(mean[None])[0]
        places = (np.arange(len(deviations)) + 0.5) / len(deviations)
        return np.searchsorted(shares.cumsum()[:-1], places)

    @property
    def words(self) -> Words:
        methods = (
            f"{METHODS} The AUC is the mean of each class against the rest, and "
            "calibration is that of the likeliest class."
        )
        level, quantity = "its chance of being right", "share of right answers"
        return Words("log loss", level, quantity, methods, POOLING, "probabilities")

    def column_names(self, *, short: bool = False) -> list[str]:
        names = map(printable, self.classes[self._modelled])
        return [f"{'share' if short else 'prevalence'} of {name}" for name in names]

    def levels(self, target: Target) -> NDArray[Any]:
        return self.decode(target)

    def shown_prediction(self, target: Target) -> tuple[int, str]:
        shown = self._modelled[
            np.bincount(target, minlength=len(self.classes))[self._modelled].argmax()
        ]
        return int(shown), f"Probability of {printable(self.classes[shown])}"

    def subject(self, name: str | None) -> str:
        return f"{name or 'the target'} ({len(self.classes)} classes)"

    def format(self, *levels: float) -> list[str]:
        return [
            f"{p:.0%}" if 0.1 <= p <= 0.99 or p in (0, 1) else f"{p:.1%}"
            for p in levels
        ]

    def moved(self, before: Floats, after: Floats) -> tuple[str, float, float]:
        before, after = before.mean(axis=0), after.mean(axis=0)
        # Of two classes, which move alike, it is the second.
        most = np.abs(after - before).argmax() if len(before) > 2 else 1
        name = f"probability of the class {printable(self.classes[most])}"
        return name, before[most], after[most]


def _of_classes(classes: NDArray[Any]) -> Multiclass:
    from ._binary import of_classes  # which imports this module

    return of_classes(classes)


def _by_class(scores: NDArray[Any]) -> NDArray[Any]:
    """Split the score of the second class against the first between the two."""
    return np.column_stack([-scores, scores]) / 2 if scores.ndim == 1 else scores


def _doubts(probabilities: Floats) -> Floats:
    """Rank the classes for a set. The likeliest is always in, so that none is empty."""
    doubts = 1 - probabilities.astype(np.float64)
    doubts[np.arange(len(doubts)), probabilities.argmax(axis=1)] = -1
    return doubts
