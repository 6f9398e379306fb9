"""Build the learners that the automatic estimators try, to suit the target and table.

`Problem` holds the facts about the training rows that matter for that. `Learners` makes
a linear model, boosted trees, a forest or a network, and has a subclass for each kind
of target. ``_candidates.py`` then has one list of candidates for all kinds.

The sizes and penalties here are round numbers. They were chosen with the tables in
docs/results in view, for the lowest loss in about the time that each effort allows.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier, DummyRegressor

from .. import ensemble
from .._core._scaling import standardise
from .._core._types import Floats, Split
from .._outcomes import Counts, HeavyTailed, Outcome
from ..linear_model import AnchorClassifier, AnchorRegressor, _TemperedClassifier
from ._rows import TrainingRows

# Limits of time. Beyond either, a table gets fewer candidates and longer steps.
_LARGE_ROWS = 50_000
_LARGE_CELLS = 10_000_000
# Beyond both, even one pass over all rows' logits is slow.
_MANY_CLASSES = 100
_MANY_LOGITS = 3_000_000
# About the width of a small embedding of images or texts.
_WIDE_COLUMNS = 256
# Above this skewness a log scale is worth a try. An exponential distribution has 2.
_LEAST_SKEWNESS = 0.8
# See `Problem.margin`. Losses within about 2% are ties, which another seed can turn.
_TIE = 0.02
# An anchor learner with this gamma learns almost only from differences within
# environments, as if each had an intercept of its own.
WITHIN_ENVIRONMENTS = 0.05
# A quarter of LightGBM's default, which makes it quicker.
_N_BINS = 63


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What the choice of candidates may depend on."""

    outcome: Outcome  # the kind of target
    n_rows: int  # of the whole table
    spreads: Floats  # each encoded column's scale, in its own unit
    n_classes: int  # 0 unless the target is a class
    is_skewed: bool  # a continuous target, to the right
    has_heavy_tails: bool
    trains_on_several_environments: bool  # in every split
    dispersion: float  # the variance of counts over their mean, or else 1

    @classmethod
    def of(
        cls, sample: TrainingRows, splits: list[Split], n_rows: int, spreads: Floats
    ) -> Self:
        outcome = sample.outcome
        target = sample.target
        is_skewed = False
        dispersion = 1.0
        if outcome.task == "regression":
            is_skewed = float(np.mean(standardise(target) ** 3)) > _LEAST_SKEWNESS
        elif isinstance(outcome, Counts):
            expected = outcome.baseline(target)
            squares = np.sum((target["count"] - expected) ** 2)
            if squares > 0:
                dispersion = squares / expected.sum()
        environments = sample.sites.index
        return cls(
            outcome=outcome,
            n_rows=n_rows,
            spreads=spreads,
            n_classes=len(getattr(outcome, "classes", ())),
            is_skewed=is_skewed,
            has_heavy_tails=isinstance(outcome, HeavyTailed),
            trains_on_several_environments=all(
                np.ptp(environments[train]) > 0 for train, _ in splits
            ),
            dispersion=dispersion,
        )

    @property
    def n_columns(self) -> int:
        return len(self.spreads)

    @property
    def is_large(self) -> bool:
        return self.n_rows > _LARGE_ROWS or self.n_rows * self.n_columns > _LARGE_CELLS

    @property
    def has_many_classes(self) -> bool:
        n_logits = self.n_rows * self.n_classes
        return self.n_classes > _MANY_CLASSES and n_logits > _MANY_LOGITS

    @property
    def is_wide(self) -> bool:
        """Whether classes are to be told from as many columns as an embedding has."""
        return self.n_classes > 0 and self.n_columns >= _WIDE_COLUMNS

    @property
    def margin(self) -> float:
        """How far behind the best a candidate may be, and be pulled to an equal weight.

        On a wide table most candidates overfit, and under heavy tails most chase the
        outliers. Equal weights would follow them.
        """
        if self.is_wide or self.has_heavy_tails:
            return _TIE
        return np.inf


class Stage(IntEnum):
    """The effort from which a candidate is tried. Earlier stages are tried first."""

    QUICK = 0
    STANDARD = 1
    STANDARD_SLOW = 2  # the same effort, but the first to go under a time limit
    STANDARD_UNLESS_LARGE = 3  # on a large table, only if thorough
    THOROUGH = 4


class Boosting(NamedTuple):
    """The size of boosted trees, on a table of modest size."""

    rounds: int
    learning_rate: float
    leaves: int


class Forest(NamedTuple):
    """The size of a forest of extremely randomised trees."""

    trees: int
    max_features: float  # the share of the columns that a split tries
    after_linear: bool = False  # whether it starts from a linear model


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The hyperparameters of the core candidates, which every kind of target has."""

    # The ridge penalties of the linear and additive models.
    alpha: float
    shrunk_alpha: float
    within_alpha: float
    additive_alpha: float
    boosting: Boosting
    random_splits: Boosting
    forest: Forest
    forest_after_linear: Forest
    random_splits_stage: Stage
    forest_stage: Stage
    forest_after_linear_stage: Stage


@dataclass
class Learners:
    """Makes unfitted learners for classes or a continuous target."""

    problem: Problem
    effort: str
    seed: int

    # Whether to try only the core candidates, whose hyperparameters are in `settings`.
    core_only: ClassVar[bool] = False

    @staticmethod
    def of(problem: Problem, effort: str, seed: int) -> "Learners":
        """Return the learners for the problem's kind of target."""
        return _BY_TASK[problem.outcome.task](problem, effort, seed)

    @property
    def is_thorough(self) -> bool:
        return self.effort == "thorough"

    @property
    def last_stage(self) -> Stage:
        """The last stage whose candidates this effort tries."""
        if self.effort == "quick":
            return Stage.QUICK
        if self.is_thorough:
            return Stage.THOROUGH
        if self.problem.is_large:
            return Stage.STANDARD_SLOW
        return Stage.STANDARD_UNLESS_LARGE

    @property
    def settings(self) -> Settings:
        boosting = Boosting(220, 0.05, 24)
        if self.effort == "quick":
            boosting = Boosting(100, 0.08, 24)
        return Settings(
            alpha=2,
            shrunk_alpha=100,
            within_alpha=5,
            additive_alpha=4,
            boosting=boosting,
            random_splits=Boosting(120, 0.08, 16),
            forest=Forest(50, 0.3 if self.problem.n_classes else 0.6),
            forest_after_linear=Forest(40, 0.4, after_linear=True),
            random_splits_stage=Stage.STANDARD_UNLESS_LARGE,
            forest_stage=Stage.STANDARD_UNLESS_LARGE,
            forest_after_linear_stage=Stage.STANDARD,
        )

    def constant(self) -> BaseEstimator | None:
        return DummyClassifier() if self.problem.n_classes else DummyRegressor()

    def linear(self, alpha: float, gamma: float = 1) -> BaseEstimator:
        if not self.problem.n_classes:
            # The squared error curves about five times as much as the log loss.
            return AnchorRegressor(gamma, alpha=5 * alpha)
        max_iter = 30 if self.problem.has_many_classes else 100
        return AnchorClassifier(gamma, alpha=alpha, max_iter=max_iter)

    def tempered(self) -> BaseEstimator:
        """Return a heavily shrunk logistic regression, with temperature scaling."""
        spreads = self.problem.spreads / np.median(self.problem.spreads)
        alpha: Any = len(spreads)
        # Where the columns share one unit, those that vary more tend to matter more.
        if np.mean((spreads > 0.5) & (spreads < 2)) > 0.9:
            alpha = alpha / spreads.clip(0.1, 2)[:, None] ** 2
        gamma = (
            WITHIN_ENVIRONMENTS if self.problem.trains_on_several_environments else 1
        )
        return _TemperedClassifier(gamma, alpha=alpha, max_iter=100)

    def boosting(
        self, size: Boosting, gamma: float = 1, **lightgbm_params: Any
    ) -> BaseEstimator:
        # Several classes take a tree each, so they go in fewer and longer steps.
        pace = 2 if self.problem.n_classes > 2 else 1
        learning_rate = size.learning_rate * pace
        leaves = size.leaves
        if self.problem.is_large:  # it has more to learn, in as many rounds
            learning_rate *= 2
            if leaves > 2:  # stumps stay stumps
                leaves *= 3
        model = ensemble.AnchorBoostingRegressor
        if self.problem.n_classes:
            model = ensemble.AnchorBoostingClassifier
        return model(
            gamma,
            n_estimators=round(size.rounds / pace),
            learning_rate=learning_rate,
            max_leaf_nodes=leaves,
            min_samples_leaf=min(10, 1 + self.problem.n_rows // 30),
            max_features=0.6,
            lightgbm_params={"max_bin": _N_BINS, **lightgbm_params},
            random_state=self.seed,
        )

    def forest(self, size: Forest) -> BaseEstimator:
        return self._forest_class()(
            n_estimators=size.trees,
            max_features=size.max_features,
            after_linear=size.after_linear,
            random_state=self.seed,
        )

    def _forest_class(self) -> type[BaseEstimator]:
        if self.problem.n_classes:
            return ensemble._ForestClassifier
        return ensemble._ForestRegressor

    def network(self, *widths: int, **params: Any) -> BaseEstimator:
        # On few rows a network owes much to its random start, which a mean cancels.
        n_networks = 1 if self.problem.is_large else 2
        model: type[BaseEstimator] = ensemble._NetworkRegressor
        if self.problem.n_classes:
            model = ensemble._NetworkClassifier
        return model(
            hidden_layer_sizes=widths,
            n_networks=n_networks,
            random_state=self.seed,
            **params,
        )

    def invariant_network(self, penalty: str) -> BaseEstimator:
        from .. import _neural  # loads torch, which takes seconds

        model: type[BaseEstimator] = _neural.InvariantMLPRegressor
        if self.problem.n_classes:
            model = _neural.InvariantMLPClassifier
        return model(
            penalty=penalty,
            hidden_layer_sizes=(32,),
            learning_rate=0.03,
            max_epochs="auto" if self.problem.is_large else 150,
            random_state=self.seed,
        )


class RateLearners(Learners):
    """Makes Poisson regressions for counts. Events are often few, so they are small."""

    core_only = True

    @property
    def settings(self) -> Settings:
        n_columns = self.problem.n_columns
        learning_rate = 0.12 if self.problem.is_large else 0.05
        # The forests take most of the time, so a split tries only about ten columns.
        max_features = min(0.5, 10 / n_columns)
        return Settings(
            alpha=3,
            shrunk_alpha=20 + 3 * n_columns,
            within_alpha=10,
            additive_alpha=8,
            boosting=Boosting(100, learning_rate, 4),
            random_splits=Boosting(120, learning_rate, 8),
            forest=Forest(50, max_features),
            forest_after_linear=Forest(50, 0.6 * max_features, after_linear=True),
            random_splits_stage=Stage.STANDARD,
            forest_stage=Stage.STANDARD_SLOW,
            forest_after_linear_stage=Stage.STANDARD_UNLESS_LARGE,
        )

    def linear(self, alpha: float, gamma: float = 1) -> BaseEstimator:
        # Overdispersed counts tell less than Poisson ones, so the penalties grow.
        return ensemble._LinearRate(gamma, alpha * self.problem.dispersion)

    def boosting(
        self, size: Boosting, gamma: float = 1, **lightgbm_params: Any
    ) -> BaseEstimator:
        slowdown = 3 if self.is_thorough else 1
        return ensemble._BoostingRate(
            gamma,
            n_estimators=size.rounds * slowdown,
            learning_rate=size.learning_rate / slowdown,
            max_leaf_nodes=3 * size.leaves if self.problem.is_large else size.leaves,
            min_samples_leaf=min(20, 1 + self.problem.n_rows // 30),
            max_features=0.5,
            l2_regularization=10 * self.problem.dispersion,
            # Under the log link, a leaf's Newton step can be huge.
            lightgbm_params={
                "max_bin": _N_BINS,
                "max_delta_step": 1,
                **lightgbm_params,
            },
            random_state=self.seed,
        )

    def _forest_class(self) -> type[BaseEstimator]:
        return ensemble._ForestRate


class HazardLearners(RateLearners):
    """Makes the learners of rates that a model of times to an event is built from."""

    def constant(self) -> None:
        return None

    def wrap(
        self, learner: BaseEstimator | None, *, two_periods: bool
    ) -> BaseEstimator:
        """With `two_periods`, the time after the horizon has a learner of its own."""
        outcome: Any = self.problem.outcome
        change_point = outcome.horizon if two_periods else np.inf
        return ensemble._HazardModel(learner, change_point, outcome)


_BY_TASK: dict[str, type[Learners]] = {
    "classification": Learners,
    "regression": Learners,
    "counts": RateLearners,
    "survival": HazardLearners,
}
