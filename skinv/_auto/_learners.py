"""Build the learners that the automatic estimators try, to suit the target and table.

`Problem` holds the facts about the training rows on which the learners depend.
`Learners` makes a linear model, boosted trees, a forest or a network, and has
subclasses for counts and for times to an event. So ``_candidates.py`` needs only one
list of candidates for all kinds of target.

The *effort* is the estimator's parameter: "quick", "standard" or "thorough". `alpha` is
a ridge penalty, and `gamma` is the weight of anchor regression, for which 1 is the
ordinary loss. The *core* candidates are those that every kind of target gets.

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

# A table is large if it has more rows or more cells than this. To save time, a large
# table gets fewer candidates, and its boosting gets a higher learning rate.
_LARGE_ROWS = 50_000
_LARGE_CELLS = 10_000_000
# A table has many classes if it exceeds both of these limits. The number of logits is
# the rows times the classes, and beyond its limit even one pass over them is slow.
_MANY_CLASSES = 100
_MANY_LOGITS = 3_000_000
# A table is wide from this many columns, which a small embedding of images or texts
# has.
_WIDE_COLUMNS = 256
# Above this skewness a log scale is worth a try. An exponential distribution has 2.
_LEAST_SKEWNESS = 0.8
# Two losses within this share of each other count as a tie, since another random seed
# could reverse their order. `Problem.margin` uses it.
_TIE = 0.02
# An anchor learner with this gamma learns almost only from differences within
# environments, as if each had an intercept of its own.
WITHIN_ENVIRONMENTS = 0.05
# The bins for each column. This is a quarter of LightGBM's default, to save time.
_N_BINS = 63


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What the choice of candidates may depend on."""

    outcome: Outcome  # the kind of target
    n_rows: int  # of the whole table
    spreads: Floats  # each column's scale, before the encoder standardised it
    n_classes: int  # 0 unless the target is a class
    is_skewed: bool  # whether the target is continuous, and skewed to the right
    has_heavy_tails: bool  # whether it is continuous, with outliers on both sides
    trains_on_several_environments: bool  # in every split
    dispersion: float  # the variance of counts over their mean; 1 for other targets

    @classmethod
    def of(
        cls, sample: TrainingRows, splits: list[Split], n_rows: int, spreads: Floats
    ) -> Self:
        """Describe a table of `n_rows`, from the `sample` that is cross-validated."""
        outcome = sample.outcome
        target = sample.target
        is_skewed = False
        dispersion = 1.0
        if outcome.task == "regression":
            is_skewed = float(np.mean(standardise(target) ** 3)) > _LEAST_SKEWNESS
        elif isinstance(outcome, Counts):
            # The counts that a single rate for all rows would predict.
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
                # The codes differ only if there are several environments.
                np.ptp(environments[train]) > 0
                for train, _ in splits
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
        """Whether the target is a class, with as many columns as an embedding has."""
        return self.n_classes > 0 and self.n_columns >= _WIDE_COLUMNS

    @property
    def margin(self) -> float:
        """The share by which a candidate's loss may exceed the best, and be favoured.

        The blend pulls the weights of favoured candidates towards equal shares, and the
        other weights towards 0. Usually all are favoured. But on a wide table most
        candidates overfit, and under heavy tails most are misled by the outliers. Equal
        weights would then give these poor candidates too much influence.
        """
        if self.is_wide or self.has_heavy_tails:
            return _TIE
        return np.inf


class Stage(IntEnum):
    """The least effort at which a candidate is tried. Earlier stages go first."""

    QUICK = 0
    STANDARD = 1
    STANDARD_SLOW = 2  # tried after STANDARD, so a time limit cuts it off sooner
    STANDARD_UNLESS_LARGE = 3  # on a large table, it needs the thorough effort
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

    # The ridge penalties of four models: the plain linear one, a strongly shrunk one,
    # one that learns only within environments, and the additive one.
    alpha: float
    shrunk_alpha: float
    within_alpha: float
    additive_alpha: float
    boosting: Boosting
    random_splits: Boosting  # boosting with randomly drawn thresholds
    forest: Forest
    forest_after_linear: Forest
    # The stages at which those last three are tried.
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
        """The core candidates' hyperparameters, for classes or a continuous target."""
        boosting = Boosting(rounds=220, learning_rate=0.05, leaves=24)
        if self.effort == "quick":
            boosting = Boosting(rounds=100, learning_rate=0.08, leaves=24)
        return Settings(
            alpha=2,
            shrunk_alpha=100,
            within_alpha=5,
            additive_alpha=4,
            boosting=boosting,
            random_splits=Boosting(rounds=120, learning_rate=0.08, leaves=16),
            forest=Forest(
                trees=50, max_features=0.3 if self.problem.n_classes else 0.6
            ),
            forest_after_linear=Forest(trees=40, max_features=0.4, after_linear=True),
            random_splits_stage=Stage.STANDARD_UNLESS_LARGE,
            forest_stage=Stage.STANDARD_UNLESS_LARGE,
            forest_after_linear_stage=Stage.STANDARD,
        )

    def constant(self) -> BaseEstimator | None:
        """Return a model that predicts the class shares, or the mean, for every row."""
        return DummyClassifier() if self.problem.n_classes else DummyRegressor()

    def linear(self, alpha: float, gamma: float = 1) -> BaseEstimator:
        """Return a ridge or a logistic regression, with the anchor loss."""
        if not self.problem.n_classes:
            # The squared error has about five times the curvature of the log loss, so
            # it needs five times the penalty to shrink as much.
            return AnchorRegressor(gamma, alpha=5 * alpha)
        # With many classes each iteration is slow, so stop sooner.
        max_iter = 30 if self.problem.has_many_classes else 100
        return AnchorClassifier(gamma, alpha=alpha, max_iter=max_iter)

    def tempered(self) -> BaseEstimator:
        """Return a heavily shrunk logistic regression, with temperature scaling."""
        spreads = self.problem.spreads / np.median(self.problem.spreads)
        alpha: Any = len(spreads)
        # If nine in ten columns have a scale within a factor of 2 of the median, they
        # probably share one unit, as in an embedding. A column that varies more then
        # tends to matter more, so it gets a lower penalty.
        if np.mean((spreads > 0.5) & (spreads < 2)) > 0.9:
            alpha = alpha / spreads.clip(0.1, 2)[:, None] ** 2
        gamma: float = 1
        if self.problem.trains_on_several_environments:
            gamma = WITHIN_ENVIRONMENTS
        return _TemperedClassifier(gamma, alpha=alpha, max_iter=100)

    def boosting(
        self, size: Boosting, gamma: float = 1, **lightgbm_params: Any
    ) -> BaseEstimator:
        """Return boosted trees of about that size, adjusted to the table."""
        # With more than two classes, each round grows a tree for every class. To save
        # time, there are then half as many rounds, at twice the learning rate.
        pace = 2 if self.problem.n_classes > 2 else 1
        learning_rate = size.learning_rate * pace
        leaves = size.leaves
        # A large table has more to learn in the same number of rounds, so it gets a
        # higher learning rate and larger trees.
        if self.problem.is_large:
            learning_rate *= 2
            if leaves > 2:  # trees of two leaves must stay so, to remain additive
                leaves *= 3
        model = ensemble.AnchorBoostingRegressor
        if self.problem.n_classes:
            model = ensemble.AnchorBoostingClassifier
        return model(
            gamma,
            n_estimators=round(size.rounds / pace),
            learning_rate=learning_rate,
            max_leaf_nodes=leaves,
            # A table of few rows needs smaller leaves, or no tree could split.
            min_samples_leaf=min(10, 1 + self.problem.n_rows // 30),
            max_features=0.6,
            lightgbm_params={"max_bin": _N_BINS, **lightgbm_params},
            random_state=self.seed,
        )

    def forest(self, size: Forest) -> BaseEstimator:
        """Return a forest of extremely randomised trees."""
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
        """Return a multilayer perceptron whose hidden layers have those widths."""
        # On few rows, a network depends much on its random initial weights. Averaging
        # two networks reduces that noise.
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
        """Return a torch network that is trained with the penalty "irm" or "leir"."""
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
    """Makes Poisson regressions for counts.

    Events are often few, so the models are smaller than for other targets.
    """

    core_only = True

    @property
    def settings(self) -> Settings:
        """The core candidates' hyperparameters, for counts and times to an event."""
        n_columns = self.problem.n_columns
        learning_rate = 0.12 if self.problem.is_large else 0.05
        # The forests take most of the time, so a split tries only about ten columns.
        max_features = min(0.5, 10 / n_columns)
        return Settings(
            alpha=3,
            shrunk_alpha=20 + 3 * n_columns,
            within_alpha=10,
            additive_alpha=8,
            boosting=Boosting(rounds=100, learning_rate=learning_rate, leaves=4),
            random_splits=Boosting(rounds=120, learning_rate=learning_rate, leaves=8),
            forest=Forest(trees=50, max_features=max_features),
            forest_after_linear=Forest(
                trees=50, max_features=0.6 * max_features, after_linear=True
            ),
            random_splits_stage=Stage.STANDARD,
            forest_stage=Stage.STANDARD_SLOW,
            forest_after_linear_stage=Stage.STANDARD_UNLESS_LARGE,
        )

    def linear(self, alpha: float, gamma: float = 1) -> BaseEstimator:
        """Return a log-linear Poisson regression."""
        # Overdispersed counts carry less information than Poisson counts, so the
        # penalty grows with the dispersion.
        return ensemble._LinearRate(gamma, alpha * self.problem.dispersion)

    def boosting(
        self, size: Boosting, gamma: float = 1, **lightgbm_params: Any
    ) -> BaseEstimator:
        """Return boosted trees for the logarithm of the rate."""
        # The thorough effort takes more rounds, at a lower learning rate.
        slowdown = 3 if self.is_thorough else 1
        return ensemble._BoostingRate(
            gamma,
            n_estimators=size.rounds * slowdown,
            learning_rate=size.learning_rate / slowdown,
            max_leaf_nodes=3 * size.leaves if self.problem.is_large else size.leaves,
            min_samples_leaf=min(20, 1 + self.problem.n_rows // 30),
            max_features=0.5,
            l2_regularization=10 * self.problem.dispersion,
            # Under the log link a leaf's Newton step can be huge, so limit it to 1.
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
        """Return None, since a survival model without a learner is the constant."""

    def wrap(
        self, learner: BaseEstimator | None, *, two_periods: bool
    ) -> BaseEstimator:
        """Return a survival model whose relative hazards come from the `learner`.

        With `two_periods`, the time after the horizon gets a second copy of the
        learner.
        """
        outcome: Any = self.problem.outcome
        change_point = outcome.horizon if two_periods else np.inf
        return ensemble._HazardModel(learner, change_point, outcome)


_BY_TASK: dict[str, type[Learners]] = {
    "classification": Learners,
    "regression": Learners,
    "counts": RateLearners,
    "survival": HazardLearners,
}
