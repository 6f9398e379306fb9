"""What keeps ``penalty_weight="auto"`` from doing harm."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._groups import sample_within_environments
from .._core._text import format_names, in_words
from .._core._types import Indices, MatrixLike
from .._erasure import Erasing
from ..exceptions import EnvironmentWarning, PenaltyWarning, ShortcutWarning
from ..penalties import ERM, Penalty, TrainingSetup
from ..shift._labels import Labels
from ..shift._price import Price
from ..shift._survey import surveyed_rows
from ._environments import absorb_strays
from ._evidence import Sample
from ._pilot import Pilot
from ._training import EncoderWithHead, TrainingData, TrainingPlan

# The usual rule of thumb for a regression that is not to overfit.
_ROWS_PER_INPUT = 10
# A leakage halfway from guessing to certainty.
_EASY_TO_TELL = 0.5
# The rows that are held out to measure what a penalty costs.
_PRICED_SHARE = 0.1
_LEAST_PRICED_ROWS = 50
_MOST_PRICED_ROWS = 1000


@dataclass(kw_only=True)
class Draft:
    """A fit that is about to start. Its methods look at the data, and amend it."""

    penalty: Penalty
    plan: TrainingPlan
    setup: TrainingSetup
    network: EncoderWithHead
    data: TrainingData
    rows: Indices
    make_plan: Callable[[Penalty, Indices], TrainingPlan]
    X: MatrixLike
    labels: Labels
    adjusts_label_shift: bool

    @cached_property
    def _sample(self) -> Sample:
        return Sample.draw(self.X, self.labels, self.rows)

    @cached_property
    def _pilot(self) -> Pilot:
        return Pilot(self.network, self.data, self.rows, self.plan, self.setup)

    def drop_idle_penalty(self) -> None:
        """Train as ERM, and say so, if there is only noise to penalise."""
        if self._has_work():
            return
        tested = ["the features' links to the target"]
        if self._matches_features:
            tested.append("the features' means")
        if not self.adjusts_label_shift:
            tested.append("the target's levels")
        self._drop_penalty(
            f"{self.penalty!r} would only fit noise: {in_words(tested)} differ between "
            "the environments no more than chance explains with this many rows. The "
            "environments may differ in other ways, which describe_shift shows."
        )

    def idle_columns(self) -> Indices:
        idle = self._sample.idle_columns()
        return self._pilot.unused(idle) if len(idle) else idle

    def ignore(self, columns: Indices) -> None:
        if len(columns):
            self.network.ignore(columns)
            self.setup = replace(
                self.setup, n_inputs=self.setup.n_inputs - len(columns)
            )

    def erase(
        self, ignored: Indices, names: Sequence[str], *, may_ease: bool
    ) -> tuple[list[str], Price | None]:
        """Hide what the eraser would remove. Return its methods and its price.

        If that leaves the penalty only noise to fit, it need not outweigh the risk.
        """
        labels = self.labels.take(self.rows)
        if labels.target.ndim > 1 or len(labels.sites) < 2:
            warnings.warn(
                "erasing=True needs a single target and environments to compare, so it "
                "leaves X as it is. Fit one target at a time, under a penalty.",
                ShortcutWarning,
                stacklevel=6,
            )
            return [], None
        rng = np.random.RandomState(self.plan.seed)
        chosen = surveyed_rows(self.X.shape[1], labels.sites, rng)
        X = self.X[self.rows[chosen]]
        labels = labels.take(chosen)
        found = Erasing(X, labels, rng, ignored)
        price = found.price(names)
        for message in found.warnings("erasing=True", price):
            warnings.warn(message, ShortcutWarning, stacklevel=6)
        if found.erasure.steps:
            self.network.erase(found.erasure.factors(X.shape[1]))
            erased = found.erasure.apply(X)
            self._sample = Sample.draw(erased, labels, np.arange(X.shape[0]))
            vars(self).pop("_pilot", None)
            if may_ease and self.plan.penalty_weight > 1 and not self._has_work():
                self.plan = replace(self.plan, penalty_weight=1.0)
        return found.erasure.methods, price

    def hold_out_for_price(self) -> Indices | None:
        """Take a few rows out of the training, unless they would be too few."""
        share = min(_PRICED_SHARE, _MOST_PRICED_ROWS / len(self.rows))
        shuffled = np.random.default_rng(self.plan.seed).permutation(self.rows)
        held_out = sample_within_environments(shuffled, self.labels.sites.index, share)
        if len(held_out) < _LEAST_PRICED_ROWS:
            return None
        self.rows = np.setdiff1d(self.rows, held_out)
        self._replan()
        return held_out

    def absorb_strays(self, names: NDArray[Any]) -> None:
        """Spread very small environments over the others, if those give enough work."""
        index, is_stray = absorb_strays(self.data.environments, self.rows, len(names))
        if not is_stray.any() or not self._differ(self._sample.regrouped(index)):
            return
        sizes = np.bincount(self.data.environments[self.rows], minlength=len(names))
        warnings.warn(
            f"The environments {format_names(names[is_stray])} have "
            f"{sizes[is_stray].max()} rows or fewer, too few for a penalty beside the "
            "others, so their rows are spread over those. To keep them apart, give "
            "penalty_weight a number.",
            EnvironmentWarning,
            stacklevel=5,
        )
        self.data.environments = index
        self._replan()

    def drop_blind_penalty(self) -> None:
        """Train as ERM, and say so, if no like rows lie in different environments.

        With few rows for each input, the network would meet the penalty by learning
        them by heart, where it should learn to overlook the environments' signatures.
        """
        n_needed = _ROWS_PER_INPUT * self.setup.n_inputs * self.setup.n_environments
        if len(self.rows) >= n_needed:
            return
        leakage = self._sample.leakage()
        if leakage > _EASY_TO_TELL:
            self._drop_penalty(
                f"{self.penalty!r} has few like rows to compare: the features reveal "
                f"the environment (a leakage of {leakage:.2f} of 1), and there are "
                f"under {_ROWS_PER_INPUT} rows of each for every input."
            )

    def _drop_penalty(self, reason: str) -> None:
        message = (
            f"{reason} penalty_weight='auto' has chosen 0; to overrule that, give it a "
            "number."
        )
        if self.adjusts_label_shift:
            message += " The fit still adjusts for label shift."
        warnings.warn(message, PenaltyWarning, stacklevel=6)
        self.penalty = ERM()
        self._replan()

    def _has_work(self) -> bool:
        if self._differ(self._sample):
            return True
        # Neighbours from a shifted environment lie to one side, and so disagree even
        # on a stable cause. The pilot's shuffles would take that for a change.
        if self.penalty.needs_overlap and self._sample.inputs_differ():
            return False
        return self._pilot.sees(self.penalty)

    def _differ(self, sample: Sample) -> bool:
        if not self.adjusts_label_shift and sample.levels_differ():
            return True
        if self._matches_features and sample.inputs_differ():
            return True
        return sample.links_differ()

    @property
    def _matches_features(self) -> bool:
        """Whether a shift of the inputs alone is work for the penalty."""
        return self.penalty.layer == "representation" and not self.penalty.needs_overlap

    def _replan(self) -> None:
        index = self.data.environments[self.rows]
        sizes = np.bincount(index, minlength=self.setup.n_environments)
        self.plan = self.make_plan(self.penalty, sizes)


def warn_if_ruined(risk: float, plan: TrainingPlan) -> None:
    """Equal risks, for one, can also be reached by making all of them large."""
    guessing = np.log(plan.n_classes) if plan.n_classes else 1
    if plan.penalty_weight and risk > 1.5 * guessing:
        warnings.warn(
            "Under the penalty, the model fits its own training rows worse than a "
            "constant would. The environments may differ in a way that it can't mend, "
            f"such as their noise. Lower penalty_weight from "
            f"{plan.penalty_weight:.4g}, or choose another penalty.",
            PenaltyWarning,
            stacklevel=5,
        )
