"""The models that are tried, and the input that each one gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import make_pipeline

from .. import ensemble
from .._core._columns import standardise
from .._core._types import Floats, Split
from .._outcomes import (
    Counts,
    HeavyTailed,
    Outcome,
    Survival,
    can_serve,
    estimator_task,
)
from ..linear_model import AnchorClassifier, AnchorRegressor, _TemperedClassifier
from ..preprocessing import _LinearSpline, _UndoSoftClip
from ._rows import TrainingRows

Candidates = dict[str, BaseEstimator]

CONSTANT = "constant"
# These win on few tables, though then by much.
LONG_SHOTS = ["boosting, anchored", "IRM network", "LEIR network"]
# Boosting grows a tree for each class in each round.
_MOST_BOOSTED_CLASSES = 30
_LARGE_ROWS, _LARGE_CELLS = 50_000, 10_000_000
_WIDE_COLUMNS = 256
_CROWDED_CLASSES, _CROWDED_CELLS = 100, 3_000_000
_TABLE_READERS = {"ColumnTransformer", "TableVectorizer", "_TableEncoder"}


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What the choice of candidates may depend on. `n_classes` is 0 in regression.

    `spreads` holds the encoded columns' scales in their own units.
    """

    n_rows: int
    spreads: Floats
    n_classes: int
    is_skewed: bool
    has_heavy_tails: bool
    trains_on_several_environments: bool
    outcome: Outcome
    # The variance of counts over their mean, by which each tells less than it seems to.
    dispersion: float = 1.0

    @classmethod
    def of(
        cls,
        sample: TrainingRows,
        splits: list[Split],
        n_rows: int,
        spreads: Floats,
    ) -> Self:
        outcome, target, index = sample.outcome, sample.target, sample.sites.index
        n_classes, dispersion = len(getattr(outcome, "classes", ())), 1.0
        if outcome.task == "counts":
            observed, expected = target["count"], outcome.baseline(target)
            dispersion = np.sum((observed - expected) ** 2) / expected.sum() or 1.0
        return cls(
            n_rows=n_rows,
            spreads=spreads,
            outcome=outcome,
            dispersion=dispersion,
            n_classes=n_classes,
            is_skewed=outcome.task == "regression"
            and float(np.mean(standardise(target) ** 3)) > 0.8,
            has_heavy_tails=isinstance(sample.outcome, HeavyTailed),
            trains_on_several_environments=all(np.ptp(index[t]) for t, _ in splits),
        )

    @property
    def is_large(self) -> bool:
        n_cells = self.n_rows * len(self.spreads)
        return self.n_rows > _LARGE_ROWS or n_cells > _LARGE_CELLS

    @property
    def is_crowded(self) -> bool:
        """Whether the classes are so many that one pass over the logits is slow."""
        n_cells = self.n_rows * self.n_classes
        return self.n_classes > _CROWDED_CLASSES and n_cells > _CROWDED_CELLS

    @property
    def is_wide(self) -> bool:
        """Whether classes are to be told from as many columns as an embedding has."""
        return self.n_classes > 0 and len(self.spreads) >= _WIDE_COLUMNS

    @property
    def margin(self) -> float:
        """How far behind the best a candidate may be, and still share the even blend.

        On a wide table most candidates overfit, and an even blend would follow them.
        So it would those that chase wild values.
        """
        return 0.02 if self.is_wide or self.has_heavy_tails else np.inf


def default_candidates(problem: Problem, effort: str, seed: int) -> Candidates:
    """Return the candidates by name, with the most useful for their time first."""
    if isinstance(problem.outcome, Counts | Survival):
        return rate_candidates(problem, effort, seed)
    make = _Learners(problem, seed, is_thorough=effort == "thorough")
    rounds, rate = (100, 0.08) if effort == "quick" else (220, 0.05)
    found = {
        CONSTANT: DummyClassifier() if problem.n_classes else DummyRegressor(),
        "linear": make.linear(2),
        "boosting": make.boosting(rounds, rate, 24),
        "linear, shrunk": make.linear(100),
        "linear, within environments": make.linear(5, gamma=0.05),
    }
    if problem.is_wide:
        found["linear, tempered"] = make.tempered()
    if problem.is_crowded:
        kept = CONSTANT, "linear", "linear, tempered"
        found = {name: model for name, model in found.items() if name in kept}
        found["linear, exact"] = make.linear(0.2)
        return found if effort == "quick" else found | {"network": make.network(64)}
    if problem.is_large:  # it has no room for a second copy, and stumps add up too
        found["additive"] = make.boosting(150, 0.15, 2)
    else:
        found["additive"] = make_pipeline(_LinearSpline(0.3), make.linear(4))
        slight = 0.2 if problem.n_classes else 0.01
        found["linear, exact"] = make_pipeline(_UndoSoftClip(), make.linear(slight))
    if problem.is_skewed:
        found["linear, log target"] = ensemble._LogTarget(make.linear(2))
    if problem.has_heavy_tails:
        for name in ("linear", "linear, shrunk", "additive"):
            found[f"{name}, robust"] = ensemble._HuberizedTarget(found[name])
        found["boosting, robust"] = ensemble._HuberizedTarget(
            make.boosting(60, 0.08, 8)
        )

    if effort != "quick":
        found |= {
            "linear, anchored": make.linear(10, gamma=4),
            "network on ramps": make.network(64, 32, ramps=True),
            "extra trees after linear": make.forest(40, 0.4, after_linear=True),
            "boosting, within environments": make.boosting(
                120, 0.08, 8, gamma=0.05, extra_trees=True
            ),
        }
        if problem.is_skewed:
            found["network, log target"] = ensemble._LogTarget(
                make.network(64, 64, alpha=1)
            )
    if effort == "thorough" or (effort == "standard" and not problem.is_large):
        found |= {
            "network": make.network(64),
            "extra trees": make.forest(50, 0.3 if problem.n_classes else 0.6),
            "boosting, random splits": make.boosting(120, 0.08, 16, extra_trees=True),
        }
    if effort == "thorough":
        found["boosting, anchored"] = make.boosting(120, 0.06, 8, gamma=4)
        if not problem.is_large:
            found["boosting, shifted"] = ensemble._ShiftAugmentation(
                make.boosting(80, 0.11, 16)
            )
            found["boosting, jittered"] = ensemble._ShiftAugmentation(
                make.boosting(100, 0.12, 24), 0.15
            )
        if problem.trains_on_several_environments:
            found |= {
                f"{p.upper()} network": make.invariant(p) for p in ("irm", "leir")
            }
    return {name: model for name, model in found.items() if _suits(model, problem)}


def known_site_candidates(problem: Problem, effort: str, seed: int) -> Candidates:
    """Return those for rows that carry their environment."""
    make = _Learners(problem, seed, is_thorough=effort == "thorough")
    usual = default_candidates(problem, effort, seed)
    if isinstance(problem.outcome, Counts | Survival):
        return {
            n: m for n, m in usual.items() if not n.endswith(("environments", "late"))
        }
    # An environment's level is now a column, which anchors would only fight.
    found = {
        name: model
        for name, model in usual.items()
        if name.startswith((CONSTANT, "linear", "additive", "boosting, robust"))
        and not name.endswith(("anchored", "within environments"))
    }
    if problem.is_crowded:
        return found
    rounds, rate = (100, 0.1) if effort == "quick" else (220, 0.06)
    found["boosting"] = make.boosting(rounds, rate, 31)
    if "extra trees" in usual:
        found["extra trees"] = make.forest(50, 0.5 if problem.n_classes else 0.8)
        found["network"] = usual.get("network, log target", make.network(64, 64))
    return {name: model for name, model in found.items() if _suits(model, problem)}


def rate_candidates(problem: Problem, effort: str, seed: int) -> Candidates:
    """Return those for counts, or wrapped, for times. Few events keep them small."""
    unit, more = problem.dispersion, 3 if effort == "thorough" else 1

    def linear(alpha: float, gamma: float = 1) -> BaseEstimator:
        return ensemble._LinearRate(gamma, alpha * unit)

    def boosting(rounds: int, leaves: int, **params: Any) -> BaseEstimator:
        return ensemble._BoostingRate(
            1,
            n_estimators=rounds * more,
            learning_rate=(0.12 if problem.is_large else 0.05) / more,
            max_leaf_nodes=leaves * (3 if problem.is_large else 1),
            min_samples_leaf=min(20, 1 + problem.n_rows // 30),
            max_features=0.5,
            l2_regularization=10 * unit,
            lightgbm_params={"max_bin": 63, "max_delta_step": 1, **params},
            random_state=seed,
        )

    found = {
        "linear": linear(3),
        "boosting": boosting(100, 4),
        "linear, shrunk": linear(20 + 3 * len(problem.spreads)),
    }
    if problem.trains_on_several_environments:
        found["linear, within environments"] = linear(10, gamma=0.05)
    if not problem.is_large:
        found["additive"] = make_pipeline(_LinearSpline(0.3), linear(8))
    if effort != "quick":
        trees: Any = {"n_estimators": 50 * more, "random_state": seed}
        # Forests take most of the time, and each cause and period has its own.
        share = min(0.5, 10 / len(problem.spreads))
        found["boosting, random splits"] = boosting(120, 8, extra_trees=True)
        found["extra trees"] = ensemble._ForestRate(max_features=share, **trees)
    if effort == "thorough" or (effort == "standard" and not problem.is_large):
        found["extra trees after linear"] = ensemble._ForestRate(
            max_features=0.6 * share, after_linear=True, **trees
        )
    if isinstance(problem.outcome, Counts):
        return {CONSTANT: DummyRegressor(), **found}
    course: Any = problem.outcome
    timed = {
        n: ensemble._HazardModel(m, course=course)
        for n, m in {CONSTANT: None, **found}.items()
    }
    for name in ("additive", "extra trees") * (effort != "quick"):
        if name in found:
            timed[f"{name}, early and late"] = ensemble._HazardModel(
                found[name], course.horizon, course
            )
    return timed


def _suits(model: BaseEstimator, problem: Problem) -> bool:
    is_boosted = hasattr(getattr(model, "estimator", model), "max_leaf_nodes")
    if is_boosted and problem.n_classes > _MOST_BOOSTED_CLASSES:
        return False
    return problem.trains_on_several_environments or getattr(model, "gamma", 1) == 1


@dataclass
class _Learners:
    """Makes each kind of model for the task, at a size that suits the table."""

    problem: Problem
    seed: int
    is_thorough: bool

    def linear(self, alpha: float, gamma: float = 1) -> BaseEstimator:
        if self.problem.n_classes:
            steps = 30 if self.problem.is_crowded else 100
            return AnchorClassifier(gamma, alpha=alpha, max_iter=steps)
        return AnchorRegressor(gamma, alpha=5 * alpha)

    def tempered(self) -> BaseEstimator:
        spreads = self.problem.spreads / np.median(self.problem.spreads)
        alpha: Any = len(spreads)
        # Where the columns share one unit, those that vary more tend to matter more.
        if np.mean((spreads > 0.5) & (spreads < 2)) > 0.9:
            alpha = alpha / spreads.clip(0.1, 2)[:, None] ** 2
        gamma = 0.05 if self.problem.trains_on_several_environments else 1
        return _TemperedClassifier(gamma, alpha=alpha, max_iter=100)

    def boosting(
        self, rounds: int, rate: float, leaves: int, gamma: float = 1, **params: Any
    ) -> BaseEstimator:
        # Several classes take a tree each, so they go in fewer and longer steps.
        pace: float = 2 if self.problem.n_classes > 2 else 1
        pace /= 2 if self.is_thorough else 1
        return self._build(
            ensemble,
            "AnchorBoosting",
            gamma=gamma,
            n_estimators=round(rounds / pace),
            learning_rate=rate * pace * (2 if self.problem.is_large else 1),
            max_leaf_nodes=leaves * (3 if self.problem.is_large and leaves > 2 else 1),
            min_samples_leaf=min(10, 1 + self.problem.n_rows // 30),
            max_features=0.6,
            lightgbm_params={"max_bin": 63, **params},
        )

    def forest(self, n_trees: int, share: float, **params: Any) -> BaseEstimator:
        n_trees *= 3 if self.is_thorough else 1
        return self._build(
            ensemble, "_Forest", n_estimators=n_trees, max_features=share, **params
        )

    def network(self, *widths: int, **params: Any) -> BaseEstimator:
        # On few rows a network owes much to its random start, which a mean cancels.
        n = (1 if self.problem.is_large else 2) + (2 if self.is_thorough else 0)
        return self._build(
            ensemble, "_Network", hidden_layer_sizes=widths, n_networks=n, **params
        )

    def invariant(self, penalty: str) -> BaseEstimator:
        from .. import _neural  # loads torch

        sizes = {
            "hidden_layer_sizes": (32,),
            "max_epochs": "auto" if self.problem.is_large else 150,
        }
        return self._build(
            _neural, "InvariantMLP", penalty=penalty, learning_rate=0.03, **sizes
        )

    def _build(self, package: Any, stem: str, **params: Any) -> BaseEstimator:
        kind = "Classifier" if self.problem.n_classes else "Regressor"
        return getattr(package, stem + kind)(random_state=self.seed, **params)


def check_candidates(given: Mapping[str, Any], task: str) -> Candidates:
    """Return a user's candidates, with probabilities for a classifier that has none."""
    checked, is_classes = {}, task == "classification"
    for name, model in given.items():
        if not (
            isinstance(name, str)
            and isinstance(model, BaseEstimator)
            and can_serve(estimator_task(model), task)
        ):
            kind = {"classification": "classifier", "survival": "survival model"}.get(
                task, "regressor"
            )
            raise ValueError(
                f"The candidate {name!r} must be a scikit-learn {kind}, named by a "
                f"string, but is {model!r}. Pass them as {{'name': {kind}()}}."
            )
        has_scores = not is_classes or hasattr(model, "predict_proba")
        checked[name] = (
            model if has_scores else CalibratedClassifierCV(model, cv=3, ensemble=False)
        )
    return checked


def reads_tables(model: BaseEstimator) -> bool:
    """Tell whether it has its own preparation of raw columns."""
    parts = model.get_params(deep=True).values()
    return any(type(part).__name__ in _TABLE_READERS for part in parts)
