"""Which steps a site's rows allow, and the account of each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from .._core._quiet import warn
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._subjects import MIN_CELL_SIZE
from .._core._text import format_names, format_number, in_words, printable
from .._core._types import Floats, Indices
from .._outcomes import (
    Outcome,
    describe_sentinels,
    evaluator_of,
    find_sentinels,
    wording_of,
)
from .._reporting._report import Report, Table
from .._reporting._small_cells import WITHHELD, SmallCells, is_small
from ..exceptions import EnvironmentWarning
from ..preprocessing import _FeatureEncoder, schema_of
from ..shortcuts import ShortcutBalancedClassifier
from ..shortcuts._site import LEAST_RETRAINING_ROWS, _SelfTrained, _SiteLink
from ._correction import LEAST_CORRECTION_LABELS, _LocalCorrection
from ._drift import blocks, drift, recent_levels, runs_in_time
from ._errors import expected_errors, pool, replay
from ._original import Environment, Original
from ._runs import count_draws
from ._shift import LEAST_SLOPE_LABELS, Prior, _Recalibration
from ._unlabelled import LEAST_ENVIRONMENTS, LEAST_ROWS, STEPS, Trial

_FOLDS, _MOST_FEATURE_ROWS, _LEAST_GAIN = 5, 5000, 0.01
_LEAST_EVENTS, _CLEAR = 20, 1.0


@dataclass(repr=False, eq=False, kw_only=True)
class Adaptation(Report):
    """The record of what `skinv.adapt` changed, and why.

    Print it, or `save` it as a web page. Its texts withhold any figure that rests on
    fewer than five subjects, or from which such a count could be worked out.

    Attributes
    ----------
    steps : list of str
        Those that were taken, of "shortcut", "self-training", "classes", "intercept",
        "slope", "correction", "recent level", "centring", "class shares" and "factor".
        If it is empty, the predictions are as they were.
    n_rows, n_labels : int
    findings : list of str
    tables : dict of list of dict
        ``"steps"`` tells of each step that was considered whether it was ``taken``, and
        the ``reason``.

    See Also
    --------
    skinv.adapt : Returns a model whose ``adaptation_`` is this record.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> from skinv import adapt
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = Ridge().fit(X, X[:, 0])
    >>> record = adapt(model, X[:5], X[:5, 0] + 5).adaptation_
    >>> record.n_labels, record.steps  # five labels are too few for a slope
    (5, ['intercept'])
    """

    steps: list[str]
    n_rows: int
    n_labels: int

    def _shown(self) -> dict[str, Table]:
        return {}


class Steps:
    """Takes the steps, in order, for one site. `y` is known in the `labelled` rows.

    The `outcome` is the original's, with any classes that are new here. The `site`
    holds the subjects of the labelled rows.
    """

    def __init__(
        self,
        original: Original,
        labelled: Indices,
        y: NDArray[Any],
        outcome: Outcome,
        site: Sites,
        periods: Sites | None,
    ):
        self._periods, self.recent = periods, np.zeros(1)
        # How many independent labels one of these is worth.
        self._site, self._worth = site, 1.0
        self._dependence = "a subject's rows are alike"
        self._has_withheld = False
        self._outcome, self.new_shares = outcome, np.zeros(0)
        self._original, self._labelled, self._y = original, labelled, y
        self._inputs = original.inputs
        self._raw = original.raw_scores()
        self._scales = original.scales(self._raw)
        self._notes: Table = []
        seen = [
            original.outcome.family.inverse(self._raw),
            *(e.target for e in original.environments),
        ]
        self.lowest = outcome.family.lower_bound(*seen, *([y] if len(y) else []))
        self.link: _SiteLink | None = None
        self.retrained: _SelfTrained | None = None
        self.shift: _Recalibration | None = None
        self.correction: _LocalCorrection | None = None
        self.features: _FeatureEncoder | None = None
        self.errors = original.errors.usual if original.errors else None

        if isinstance(original.model, ShortcutBalancedClassifier):
            self._use_shortcuts(original.model)
        if len(labelled):
            original.check_takes_labels()
            self._add_classes()
            self._drop_codes()
            self._use_labels()
        elif self.link is None:
            self._use_rows()

    def report(self) -> Adaptation:
        n_rows, n_labels = len(self._raw), len(self._labelled)
        taken = [note["step"] for note in self._notes if note["taken"]]
        given = describe_sample(n_rows, self._site)
        if self._n_worth < n_labels and not is_tiny(self._site):
            given += f" (worth {self._n_worth:,}, as {self._dependence})"
        headline = f"The model was adapted on {given}."
        if not taken:
            headline = (
                f"Nothing could safely be changed on {given}, so the predictions stay "
                "as they were. Even ten or twenty labels usually help."
            )
        return Adaptation(
            [headline, *(note["reason"] for note in self._notes)],
            {"steps": self._notes},
            steps=taken,
            n_rows=n_rows,
            n_labels=n_labels,
            _suppressed={"steps": self._notes} if self._has_withheld else {},
        )

    def _withholds(self, groups: Sites) -> bool:
        """Tell whether those groups of the labelled rows have a small cell."""
        is_withheld = has_small_cell(groups, self._outcome.strata(self._y))
        self._has_withheld |= is_withheld
        return is_withheld

    def _describe_move(self, before: Floats, after: Floats, groups: Sites) -> str:
        """Say how far the mean moves, unless that gives a few subjects' labels away."""
        if self._withholds(groups):
            return "moves the predictions"
        what, start, end = wording_of(self._outcome).largest_change(
            self._outcome.family.inverse(before), self._outcome.family.inverse(after)
        )
        return (
            f"moves the mean {what} from {format_number(start)} to {format_number(end)}"
        )

    def _note(self, step: str, taken: Any, reason: str) -> None:
        self._notes.append({"step": step, "taken": bool(taken), "reason": reason})

    def _use_shortcuts(self, model: ShortcutBalancedClassifier) -> None:
        if not model._shortcuts:
            return self._note("shortcut", False, "The model found no shortcut to use.")
        is_trusted = model._adapts_well or len(self._labelled) >= LEAST_SLOPE_LABELS
        if model._calibration is None or not is_trusted:
            reason = "in the training environments, estimating its link did not help"
            return self._note(
                "shortcut", False, f"The shortcut stays unused: {reason}."
            )
        stable, parts = model._separate(self._inputs)
        known = np.full(len(stable), -1)
        known[self._labelled] = np.where(self._y < stable.shape[1], self._y, -1)
        rows = np.arange(len(known)) if model._adapts_well else self._labelled
        link = model._fit_link(stable[rows], [p[rows] for p in parts], known[rows])
        if not link.is_clear:
            reason = "these rows show no link to the label beyond chance"
            return self._note(
                "shortcut", False, f"The shortcut stays unused: {reason}."
            )
        before, self._raw = self._raw, stable + link.evidence(parts)
        self.link = link
        changed = np.mean(before.argmax(axis=1) != self._raw.argmax(axis=1))
        self._note(
            "shortcut",
            True,
            "The shortcut is used again, as it is linked to the label here: alone, it "
            f"would tell equally common classes apart in {link.accuracy:.0%} of rows. "
            f"That changes {changed:.0%} of the predictions.",
        )
        if model._misleads(link, parts) and len(stable) >= LEAST_RETRAINING_ROWS:
            self._retrain(model)
        self.errors = expected_errors(self._original.outcome, self._raw)
        return None

    def _retrain(self, model: ShortcutBalancedClassifier) -> None:
        Z = model._features.transform(self._inputs)
        if retrained := _SelfTrained.fit(Z, self._raw):
            self.retrained, self._raw = retrained, retrained.apply(Z, self._raw)
            self._note(
                "self-training",
                True,
                "The shortcut is reversed here, and hard to read. So a linear model "
                "that learnt it anew from those predictions is averaged in.",
            )

    def _add_classes(self) -> None:
        width = self._raw.shape[1]
        if len(classes := getattr(self._outcome, "classes", ())) > width:
            self.new_shares = np.bincount(self._y)[width:] / (len(self._y) + 1)
            self._raw = with_new_classes(self._raw, self.new_shares)
            names = in_words(map(printable, classes[width:]))
            is_new = self._y >= width
            if has_small_cell(self._site.take(is_new), self._y[is_new]):
                names = WITHHELD
            self._note("classes", True, f"These classes are new here: {names}.")

    def _use_labels(self) -> None:
        # Held-out errors without the shortcut say nothing of those with it.
        known = self._original.environments if self.link is None else []
        prior, y = Prior.learn(self._original.outcome, known), self._y
        if self._original.as_known:
            # Each known site has its level by design, which says nothing of a drift.
            prior = replace(prior, level=max(prior.level, Prior.level))
        raw = self._raw[self._labelled]
        errors = np.subtract(
            *evaluator_of(self._outcome).observed_expected(
                y, self._outcome.family.inverse(raw)
            )
        )
        self._worth = 1 / self._site.design_effect(errors)[0]
        prior = replace(prior, outcome=self._outcome, worth=self._worth)
        if not self._outcome.family.has_dispersion:
            prior = self._allow_for_runs(prior)
        if self._outcome.family.has_dispersion:
            self._check_values(self._outcome.family.inverse(raw), known)
        self.shift = prior.update(raw, y)
        self._describe_shift(self.shift, prior)

        folds, held_out = (
            self._site.assign_folds(_FOLDS, np.random.RandomState(0)),
            raw.copy(),
        )
        periods = self._periods
        is_serial = periods is not None or runs_in_time(errors, self._site)
        if is_serial and self._site.clusters is None:
            folds = blocks(periods, len(y))
        for fold in np.unique(folds) if len(y) > 1 else []:
            test = folds == fold
            held_out[test] = prior.update(raw[~test], y[~test]).apply(raw[test])
        held_out += self._correct(self.shift.apply(raw), held_out, folds)

        def update(raw: Floats, y: NDArray[Any]) -> Floats:
            return replace(prior, worth=1).update(raw[: len(y)], y).apply(raw)

        borrowed = [] if len(self.new_shares) else replay(known, update, self._n_worth)
        levels = np.zeros((2, 1))
        if periods is not None and len(periods) > 1:
            levels = recent_levels(prior, held_out, y, periods)
            held_out, self.recent = held_out + levels[periods.index], levels[-1]
            shifted = self.shift.apply(self._raw)
            by_period = replace(periods, subjects=self._site.subjects)
            move = self._describe_move(shifted, shifted + self.recent, by_period)
            self._note(
                "recent level",
                True,
                f"Of the {len(periods):,} periods, the level follows the latest most, "
                f"{printable(periods.names[-1])}. That {move}.",
            )
        if is_serial or self._original.spans_time:
            self._note("drift", False, "Intervals and sets keep room for a drift.")
            held_out += drift(prior, raw, held_out, y, levels)
        own = Environment(held_out, y, self._scales[self._labelled])
        self.errors = pool(self._outcome, self.lowest, borrowed, own, worth=self._worth)

    def _allow_for_runs(self, prior: Prior) -> Prior:
        n_draws = count_draws(self._y, self._raw.shape[1])
        if n_draws >= self._n_worth:
            return prior
        self._worth = n_draws / len(self._y)
        self._dependence = "they come in runs of one class"
        warn(
            f"The {len(self._y):,} labels come in runs of one class and lack some "
            f"classes, so they count as {n_draws:,}. Label rows drawn at random from "
            "the whole site. If these are such rows and were sorted, shuffle them.",
            EnvironmentWarning,
            stacklevel=7,
        )
        # Under a vague prior, even one run would rule out all other classes.
        level = min(prior.level, Prior.level)
        return replace(prior, worth=self._worth, level=level)

    def _drop_codes(self) -> None:
        is_code = find_sentinels(self._outcome, self._y)
        if is_code.any():
            message = describe_sentinels(self._y[is_code])
            warn(message, EnvironmentWarning, stacklevel=6)
            self._y = self._y[~is_code]
            self._labelled = self._labelled[~is_code]
            self._site = self._site.take(~is_code)
            self._periods = self._periods and self._periods.take(~is_code)

    @property
    def _n_worth(self) -> int:
        return round(len(self._y) * self._worth)

    def _check_values(self, predicted: Floats, known: list[Environment]) -> None:
        inverse = self._outcome.family.inverse
        noise = [np.var(y - inverse(raw)) for raw, y, _ in known] or [0]
        usual = max(inverse(self._raw).std(), np.sqrt(np.mean(noise)))
        if len(predicted) < 5 and 0 < 50 * usual < np.ptp(self._y - predicted):
            warn(
                f"The labels {format_names(self._y)} lie far further apart than the "
                "model can explain, and are too few to tell which is wrong. If one "
                "stands for an unknown target, replace it by NaN.",
                EnvironmentWarning,
                stacklevel=7,
            )

    def _describe_shift(self, shift: _Recalibration, prior: Prior) -> None:
        move = self._describe_move(self._raw, shift.apply(self._raw), self._site)
        source = "a default spread between environments, as the model has none"
        if self._original.as_known:
            source = "the level that the model had learnt for this environment"
        elif prior.n_environments:
            source = f"how much {prior.n_environments} held-out environments differed"
        self._note(
            "intercept",
            True,
            f"The intercept {move}. The labels were weighed against {source}.",
        )
        reason = f"The slope stays, as that takes {LEAST_SLOPE_LABELS} labels."
        if has_slope := self._n_worth >= LEAST_SLOPE_LABELS:
            by = "" if self._withholds(self._site) else f" by {1 + shift.tilt:.2f}"
            reason = f"The slope scales differences between rows{by}."
        self._note("slope", has_slope, reason)

    def _correct(self, raw: Floats, held_out: Floats, folds: Indices) -> Any:
        """Fit the correction if it helps, and return its held-out steps."""
        y, inputs = self._y, self._inputs
        reason = f"that takes {LEAST_CORRECTION_LABELS} labels"
        if has_enough := self._n_worth >= LEAST_CORRECTION_LABELS:
            reason = "the model's input is neither a table nor an array of numbers"
        strata = np.bincount(self._outcome.strata(y))
        if (
            has_enough
            and not self._outcome.family.has_dispersion
            and self._worth * (len(y) - strata.max()) < _LEAST_EVENTS
        ):
            has_enough, reason = (
                False,
                f"that takes {_LEAST_EVENTS} labels outside the commonest class",
            )
        if has_enough and _FeatureEncoder.reads(inputs):
            rows = np.arange(len(self._raw))
            rows = rows[:: 1 + len(rows) // _MOST_FEATURE_ROWS]
            reading = schema_of(self._original.model)
            site = self._site.spread_over(self._labelled, len(self._raw)).take(rows)
            features = _FeatureEncoder().fit(
                take_rows(inputs, rows), None, reading, site
            )
            Z = features.transform(take_rows(inputs, self._labelled))
            correction, steps = _LocalCorrection.cross_fit(
                self._outcome, Z, raw, y, folds, self._worth
            )
            outcome = self._outcome
            before, after = (
                outcome.loss(y, outcome.family.inverse(held_out + s))
                for s in (0, steps)
            )
            gain = 1 - after.mean() / (before.mean() or 1)
            noise = np.sqrt(self._site.variance_of_mean(before - after)[0]) / (
                before.mean() or 1
            )
            if max(_LEAST_GAIN, _CLEAR * noise) < gain < 1:
                self.correction, self.features = correction, features
                self._note(
                    "correction",
                    True,
                    "A correction by the features is added, as it cut the loss on "
                    f"held-out local rows by {gain:.0%}.",
                )
                return steps
            reason = "it gained nothing clear on held-out local rows"
        self._note("correction", False, f"No correction uses the features: {reason}.")
        return 0

    def _use_rows(self) -> None:
        known, steps = self._original.environments, STEPS[self._outcome.task]
        lack = ""
        if len(known) < LEAST_ENVIRONMENTS:
            lack = (
                f"it takes {LEAST_ENVIRONMENTS} held-out environments to show that it "
                f"is safe, and there are {len(known) or 'none'}"
            )
        elif len(self._raw) < LEAST_ROWS:
            lack = f"that takes {LEAST_ROWS} rows"
        if lack:
            for step in steps:
                self._note(step.name, False, f"{step.phrase} is not tried: {lack}.")
            return
        trials = [Trial.of(step, self._outcome, known) for step in steps]
        best = max(trials, key=lambda trial: (trial.is_safe, trial.gain))
        for trial in trials:
            is_taken = trial is best and trial.is_safe
            self._note(
                trial.step.name,
                is_taken,
                f"{trial.step.phrase} is {'applied' if is_taken else 'left out'}: "
                f"it helped in {trial.n_won} of {len(known)} held-out environments, "
                f"and changed their loss by {-trial.gain:+.0%}"
                + ("." if trial.is_safe else ", which is no clear gain."),
            )
        if best.is_safe:
            self.shift = best.shift(self._raw)
            borrowed = replay(known, lambda z, _: best.shift(z).apply(z), 0)
            self.errors = pool(self._outcome, self.lowest, borrowed)


def with_new_classes(logits: Floats, shares: Floats) -> Floats:
    """Append a column for each class that the model lacks, at its local share."""
    if not len(shares):
        return logits
    known = log_softmax(logits, axis=1) + np.log1p(-shares.sum())
    return np.hstack([known, np.tile(np.log(shares), (len(logits), 1))])


def has_small_cell(groups: Sites, classes: NDArray[Any]) -> bool:
    """Tell whether a few subjects, but not none, have some class in some group."""
    return bool(SmallCells.of(groups, classes, MIN_CELL_SIZE).outcomes)


def is_tiny(site: Sites) -> bool:
    return bool(is_small(site.n_subjects, MIN_CELL_SIZE))


def describe_sample(n_rows: int, labelled: Sites) -> str:
    """Count the rows and their labels, but no few of them, even by subtraction."""
    n_labels = len(labelled.index)
    if is_tiny(labelled):
        return f"the labels of fewer than {MIN_CELL_SIZE} subjects"
    if not 0 < n_rows - n_labels < MIN_CELL_SIZE:
        return f"{_count(n_rows, 'row')} with {_count(n_labels, 'label')}"
    if n_labels:
        return _count(n_labels, "label")
    return f"fewer than {MIN_CELL_SIZE} rows with no labels"


def _count(n: int, noun: str) -> str:
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s" if n else f"no {noun}s"
