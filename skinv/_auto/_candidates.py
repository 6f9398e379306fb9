"""The candidates: the models that an automatic estimator tries, and may blend.

A candidate's name only appears in ``leaderboard_``. The code decides how to treat a
candidate by its tags. Sizes and penalties are round numbers, chosen on the tables in
docs/results.

The *effort* is the user's "quick", "standard" or "thorough". A candidate's `Stage` is
the least effort that tries it, and ``make.last_stage`` is the last stage that this fit
tries. The stage ``STANDARD_UNLESS_LARGE`` needs the thorough effort on a large table.

The argument `make` is a `Learners` object, which builds an estimator for the kind of
target at hand. ``make.settings`` holds those hyperparameters that depend on that kind.
``make.core_only`` is true for counts and times to an event, whose events may be few.
They get only the candidates that are tagged ``CORE``. These methods build estimators:

- ``linear(alpha, gamma)`` takes the ridge penalty and the weight of anchor regression.
  The gamma `WITHIN_ENVIRONMENTS` is near 0, and ignores differences between sites.
- ``boosting(Boosting(...), gamma)`` builds boosted trees of that size.
- ``forest(Forest(...))`` builds extremely randomised trees.
- ``network(*widths)`` takes the widths of the hidden layers.

``make.problem`` holds facts about the training table:

- `is_large`: it has over 50,000 rows, or over 10 million cells.
- `is_wide`: the target is a class, and there are 256 columns or more.
- `has_many_classes`: there are over 100 classes, and rows times classes exceeds 3
  million. `n_classes` is 0 unless the target is a class.
- `is_skewed`: the target is continuous, and skewed to the right.
- `has_heavy_tails`: the target is continuous, with outliers on both sides.
"""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Flag, auto

from sklearn.base import BaseEstimator, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline

from .._outcomes import can_serve, estimator_task
from ..ensemble import _HuberizedTarget, _LogTarget
from ..preprocessing import _LinearSpline, _TableEncoder, _UndoSoftClip
from ._learners import (
    WITHIN_ENVIRONMENTS,
    Boosting,
    Forest,
    HazardLearners,
    Learners,
    Problem,
    Stage,
)

# Boosting is not tried with more classes than this. It would be too slow, since it
# grows a tree for each class in each round.
_MOST_BOOSTED_CLASSES = 30
# What a message calls a model for the task.
_MODEL_WORDS = {"classification": "classifier", "survival": "survival model"}


class Tag(Flag):
    """A fact about a candidate that decides how it is treated."""

    NONE = 0
    FALLBACK = auto()  # it is fitted whatever the time limit, so that one model exists
    UNFAVOURED = auto()  # the blend pulls its weight towards 0, not to an equal share
    USER = auto()  # the user has passed it
    RAW_TABLE = auto()  # it encodes the table by itself
    ANCHORED = auto()  # its loss compares environments, so it needs several
    BOOSTED = auto()
    FOREST = auto()
    CORE = auto()  # it is tried for every kind of target, even counts and times
    CHEAP = auto()  # it is tried even with very many classes
    # For times to an event, it is tried a second time, with one learner for the time
    # up to the horizon and another for the time after it.
    TIME_VARYING = auto()
    TWO_PERIODS = auto()  # it is that second version of a TIME_VARYING candidate
    INTERACTIONS = auto()  # it can learn how columns act together


_BOOSTING = Tag.BOOSTED | Tag.INTERACTIONS
_FOREST = Tag.FOREST | Tag.INTERACTIONS


@dataclass(frozen=True)
class Candidate:
    """An unfitted estimator, with the name that the leaderboard shows."""

    name: str
    estimator: BaseEstimator
    tags: Tag = Tag.NONE
    # The least effort at which it is tried. Candidates are tried in the order of stage.
    stage: Stage = Stage.QUICK


def default_candidates(problem: Problem, effort: str, seed: int) -> list[Candidate]:
    """Return the candidates for new environments, in the order in which to try them.

    The quickest and most useful come first, since a time limit cuts off the last.
    """
    make = Learners.of(problem, effort, seed)
    candidates = [*_quick_candidates(make), *_slower_candidates(make)]
    # The thorough candidates load torch, which is slow, so they are not even built
    # unless they will be tried.
    if make.is_thorough and not make.core_only:
        candidates += _thorough_candidates(make)
    if problem.has_many_classes:
        # Most candidates would be too slow. Keep the cheap ones, and add a network and
        # a linear model with almost no penalty, which the leaderboard calls "exact".
        candidates = [each for each in candidates if Tag.CHEAP in each.tags]
        candidates += [
            Candidate("linear, exact", make.linear(alpha=0.2)),
            Candidate("network", make.network(64), Tag.INTERACTIONS, Stage.STANDARD),
        ]
    candidates = [each for each in candidates if _is_tried(each, make)]
    candidates.sort(key=lambda candidate: candidate.stage)
    if isinstance(make, HazardLearners):
        return _as_hazard_models(candidates, make)
    return candidates


def _quick_candidates(make: Learners) -> Iterator[Candidate]:
    """Yield a constant, linear and additive models, and boosted trees."""
    problem = make.problem
    settings = make.settings
    linear = Candidate("linear", make.linear(settings.alpha), Tag.CORE | Tag.CHEAP)
    shrunk = Candidate("linear, shrunk", make.linear(settings.shrunk_alpha), Tag.CORE)

    yield Candidate("constant", make.constant(), Tag.CORE | Tag.CHEAP | Tag.FALLBACK)
    yield linear
    yield Candidate("boosting", make.boosting(settings.boosting), Tag.CORE | _BOOSTING)
    yield shrunk
    within = make.linear(settings.within_alpha, WITHIN_ENVIRONMENTS)
    yield Candidate("linear, within environments", within, Tag.CORE | Tag.ANCHORED)
    if problem.is_wide:
        # A strongly penalised logistic regression, with temperature scaling.
        yield Candidate("linear, tempered", make.tempered(), Tag.CHEAP)

    if problem.is_large:
        # A spline basis of a large table would take too much memory. Boosted stumps
        # (trees with two leaves) are an additive model too.
        stumps = make.boosting(Boosting(rounds=150, learning_rate=0.15, leaves=2))
        additive = Candidate("additive", stumps, Tag.BOOSTED)
        yield additive
    else:
        # The spline basis is appended to the columns, which are multiplied by `slope`.
        # Smaller columns need larger coefficients, which the ridge penalty resists. So
        # a slope below 1 makes the model prefer the splines to a straight line.
        splines = make_pipeline(
            _LinearSpline(slope=0.3), make.linear(settings.additive_alpha)
        )
        additive = Candidate("additive", splines, Tag.CORE | Tag.TIME_VARYING)
        yield additive
        # This candidate fits a truly linear target exactly. It has almost no penalty,
        # and undoes the table encoder's soft clipping, which bends a straight line.
        exact = make.linear(alpha=0.2 if problem.n_classes else 0.01)
        yield Candidate("linear, exact", make_pipeline(_UndoSoftClip(), exact))

    if problem.is_skewed:
        yield Candidate("linear, log target", _LogTarget(make.linear(settings.alpha)))
    if problem.has_heavy_tails:
        # `_HuberizedTarget` refits a model so that outliers have less influence.
        for plain in (linear, shrunk, additive):
            yield Candidate(f"{plain.name}, robust", _HuberizedTarget(plain.estimator))
        small_trees = make.boosting(Boosting(rounds=60, learning_rate=0.08, leaves=8))
        yield Candidate("boosting, robust", _HuberizedTarget(small_trees), Tag.BOOSTED)


def _slower_candidates(make: Learners) -> Iterator[Candidate]:
    """Yield networks, forests and more anchor learners.

    The "network on ramps" gets a linear spline basis as further inputs. Each function
    of that basis is a ramp, which rises from 0 at one knot to 1 at the next. A forest
    "after linear" starts from a linear model's predictions, and corrects them.
    """
    settings = make.settings
    yield Candidate(
        "linear, anchored", make.linear(alpha=10, gamma=4), Tag.ANCHORED, Stage.STANDARD
    )
    yield Candidate(
        "network on ramps",
        make.network(64, 32, splines=True),
        Tag.INTERACTIONS,
        Stage.STANDARD,
    )
    yield Candidate(
        "extra trees after linear",
        make.forest(settings.forest_after_linear),
        Tag.CORE | _FOREST,
        settings.forest_after_linear_stage,
    )
    yield Candidate(
        "boosting, within environments",
        make.boosting(
            Boosting(rounds=120, learning_rate=0.08, leaves=8),
            WITHIN_ENVIRONMENTS,
            extra_trees=True,
        ),
        Tag.ANCHORED | _BOOSTING,
        Stage.STANDARD,
    )
    if make.problem.is_skewed:
        yield Candidate(
            "network, log target", _log_network(make), Tag.INTERACTIONS, Stage.STANDARD
        )
    yield Candidate(
        "network", make.network(64), Tag.INTERACTIONS, Stage.STANDARD_UNLESS_LARGE
    )
    yield Candidate(
        "extra trees",
        make.forest(settings.forest),
        Tag.CORE | Tag.TIME_VARYING | _FOREST,
        settings.forest_stage,
    )
    yield Candidate(
        "boosting, random splits",
        make.boosting(settings.random_splits, extra_trees=True),
        Tag.CORE | _BOOSTING,
        settings.random_splits_stage,
    )


def _thorough_candidates(make: Learners) -> Iterator[Candidate]:
    """Yield the candidates that are seldom the best, but sometimes by a wide margin."""
    tags = Tag.UNFAVOURED | Tag.ANCHORED | Tag.INTERACTIONS
    anchored = make.boosting(
        Boosting(rounds=120, learning_rate=0.06, leaves=8), gamma=4
    )
    yield Candidate("boosting, anchored", anchored, tags | Tag.BOOSTED, Stage.THOROUGH)
    yield Candidate("IRM network", make.invariant_network("irm"), tags, Stage.THOROUGH)
    yield Candidate(
        "LEIR network", make.invariant_network("leir"), tags, Stage.THOROUGH
    )


def _log_network(make: Learners) -> BaseEstimator:
    """Return a network that is fitted to the logarithm of the target."""
    return _LogTarget(make.network(64, 64, alpha=1))


def _is_tried(candidate: Candidate, make: Learners) -> bool:
    """Return whether the candidate suits the effort, the target and the table."""
    problem = make.problem
    if candidate.stage > make.last_stage:
        return False
    if make.core_only and Tag.CORE not in candidate.tags:
        return False
    if Tag.BOOSTED in candidate.tags and problem.n_classes > _MOST_BOOSTED_CLASSES:
        return False
    return Tag.ANCHORED not in candidate.tags or problem.trains_on_several_environments


def _as_hazard_models(
    learners: list[Candidate], make: HazardLearners
) -> list[Candidate]:
    """Wrap each Poisson regression in a survival model, for its relative hazards.

    With ``two_periods``, the model has one copy of the learner for the time up to the
    horizon, and another for the time after it.
    """
    candidates = []
    for learner in learners:
        tags = learner.tags
        if Tag.FALLBACK in tags:
            # The fallback is the constant model. Giving it an equal share of the blend
            # would draw every row's risk towards the mean.
            tags |= Tag.UNFAVOURED
        model = make.wrap(learner.estimator, two_periods=False)
        candidates.append(replace(learner, estimator=model, tags=tags))
    if make.last_stage > Stage.QUICK:
        for learner in learners:
            if Tag.TIME_VARYING in learner.tags:
                name = f"{learner.name}, early and late"
                model = make.wrap(learner.estimator, two_periods=True)
                candidates.append(
                    Candidate(name, model, learner.tags | Tag.TWO_PERIODS)
                )
    return candidates


def known_site_candidates(problem: Problem, effort: str, seed: int) -> list[Candidate]:
    """Return the candidates for rows that have their environment as further columns."""
    make = Learners.of(problem, effort, seed)
    # Anchor learners are left out, since their loss discourages the use of differences
    # between environments that those columns are meant to capture.
    candidates = [
        each
        for each in default_candidates(problem, effort, seed)
        if not each.tags & (Tag.ANCHORED | Tag.TWO_PERIODS)
    ]
    if make.core_only:
        return candidates

    # Known environments bring no shift, so more flexible models are safe. Replace the
    # candidates that learn interactions by a few larger ones.
    candidates = [each for each in candidates if Tag.INTERACTIONS not in each.tags]
    if problem.has_many_classes:
        return candidates
    if effort == "quick":
        boosting = Boosting(rounds=100, learning_rate=0.1, leaves=31)
    else:
        boosting = Boosting(rounds=220, learning_rate=0.06, leaves=31)
    forest = Forest(trees=50, max_features=0.5 if problem.n_classes else 0.8)
    network = _log_network(make) if problem.is_skewed else make.network(64, 64)
    stage = Stage.STANDARD_UNLESS_LARGE
    candidates += [
        Candidate("boosting", make.boosting(boosting), _BOOSTING),
        Candidate("extra trees", make.forest(forest), _FOREST, stage),
        Candidate("network", network, Tag.INTERACTIONS, stage),
    ]
    return [each for each in candidates if _is_tried(each, make)]


def user_candidates(given: Mapping[str, BaseEstimator], task: str) -> list[Candidate]:
    """Check a user's estimators. A classifier without probabilities is calibrated."""
    candidates = []
    for name, model in given.items():
        if not (
            isinstance(name, str)
            and isinstance(model, BaseEstimator)
            and can_serve(estimator_task(model), task)
        ):
            kind = _MODEL_WORDS.get(task, "regressor")
            raise ValueError(
                f"The candidate {name!r} must be a scikit-learn {kind}, named by a "
                f"string, but is {model!r}. Pass them as {{'name': estimator}}."
            )
        if is_classifier(model) and not hasattr(model, "predict_proba"):
            # This gives the classifier probabilities, from three folds of its scores.
            model = CalibratedClassifierCV(model, cv=3, ensemble=False)
        tags = Tag.USER
        if _encodes_tables(model):
            tags |= Tag.RAW_TABLE
        candidates.append(Candidate(name, model, tags))
    return candidates


def _encodes_tables(model: BaseEstimator) -> bool:
    """Return whether the model holds a transformer that reads raw columns."""
    encoders = [ColumnTransformer, _TableEncoder]
    # skrub is slow to import. If it has not been imported, the model can't hold one of
    # its transformers, so there is nothing to look for.
    if "skrub" in sys.modules:
        encoders.append(sys.modules["skrub"].TableVectorizer)
    values = model.get_params(deep=True).values()
    return any(isinstance(value, tuple(encoders)) for value in values)
