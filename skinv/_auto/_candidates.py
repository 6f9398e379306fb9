"""The models that are tried, and the input that each one gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import make_pipeline

from .. import ensemble, linear_model
from ..preprocessing import _Ramps, _Straighten

Candidates = dict[str, BaseEstimator]

CONSTANT = "constant"
# Boosting grows a tree for each class in each round.
_MOST_BOOSTED_CLASSES = 30
_LARGE_ROWS, _LARGE_CELLS = 50_000, 10_000_000
_TABLE_READERS = {"ColumnTransformer", "TableVectorizer", "_TableEncoder"}


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What the choice of candidates may depend on. `n_classes` is 0 in regression."""

    n_rows: int
    n_columns: int
    n_classes: int
    is_skewed: bool
    trains_on_several_environments: bool


def default_candidates(problem: Problem, effort: str, seed: int) -> Candidates:
    """Return the candidates by name, with the most useful for their time first."""
    kind = "Classifier" if problem.n_classes else "Regressor"
    is_large = (
        problem.n_rows > _LARGE_ROWS
        or problem.n_rows * problem.n_columns > _LARGE_CELLS
    )
    repeats = 3 if effort == "thorough" else 1

    def linear(gamma: float, alpha: float) -> BaseEstimator:
        model = getattr(linear_model, f"Anchor{kind}")
        return (
            model(gamma, alpha=alpha, max_iter=100)
            if problem.n_classes
            else model(gamma, alpha=5 * alpha)
        )

    def boosting(
        gamma: float, rounds: int, rate: float, leaves: int, **params: Any
    ) -> BaseEstimator:
        pace = (2 if problem.n_classes > 2 else 1) / (2 if effort == "thorough" else 1)
        return getattr(ensemble, f"AnchorBoosting{kind}")(
            gamma,
            n_estimators=round(rounds / pace),
            learning_rate=rate * pace * (2 if is_large else 1),
            max_leaf_nodes=leaves * (3 if is_large and leaves > 2 else 1),
            min_samples_leaf=min(10, 1 + problem.n_rows // 30),
            max_features=0.6,
            lightgbm_params={"max_bin": 63, **params},
            random_state=seed,
        )

    forest = partial(getattr(ensemble, f"_Forest{kind}"), random_state=seed)
    network = partial(
        getattr(ensemble, f"_Network{kind}"), n_networks=repeats, random_state=seed
    )
    found = {
        CONSTANT: DummyClassifier() if problem.n_classes else DummyRegressor(),
        "linear": linear(1, 2),
        "boosting": boosting(1, 100, 0.08, 20)
        if effort == "quick"
        else boosting(1, 250, 0.06, 24),
        "linear, shrunk": linear(1, 100),
        "linear, within environments": linear(0.05, 5),
        # A large table has no room for its ramps, and stumps add up likewise.
        "additive": boosting(1, 150, 0.15, 2)
        if is_large
        else make_pipeline(_Ramps(0.3), linear(1, 4)),
    }
    if not is_large:
        found["linear, exact"] = make_pipeline(
            _Straighten(), linear(1, 0.2 if problem.n_classes else 0.01)
        )
    if problem.is_skewed:
        found["linear, log target"] = ensemble._LogTarget(linear(1, 2))
    if effort != "quick":
        found |= {
            "linear, anchored": linear(4, 10),
            "network on ramps": network(alpha=30, ramps=True),
            "extra trees after linear": forest(
                n_estimators=40 * repeats, max_features=0.4, after_linear=True
            ),
            "boosting, within environments": boosting(
                0.05, 120, 0.08, 8, extra_trees=True
            ),
        }
        if problem.is_skewed:
            found["network, log target"] = ensemble._LogTarget(network(alpha=4))
    if effort == "thorough" or (effort == "standard" and not is_large):
        found |= {
            "network": network(),
            "extra trees": forest(
                n_estimators=50 * repeats,
                max_features=0.3 if problem.n_classes else 0.6,
            ),
            "boosting, random splits": boosting(1, 120, 0.08, 16, extra_trees=True),
        }
    if effort == "thorough":
        found["boosting, anchored"] = boosting(4, 120, 0.06, 8)
        found["network, shrunk"] = network(alpha=40)
        found["network on ramps, loose"] = network(alpha=8, ramps=True)
        if problem.trains_on_several_environments:
            found |= _invariant_networks(kind, seed)

    def is_possible(model: Any) -> bool:
        if (
            hasattr(model, "max_leaf_nodes")
            and problem.n_classes > _MOST_BOOSTED_CLASSES
        ):
            return False
        return problem.trains_on_several_environments or getattr(model, "gamma", 1) == 1

    return {name: model for name, model in found.items() if is_possible(model)}


def _invariant_networks(kind: str, seed: int) -> Candidates:
    from .. import _neural  # loads torch

    network = partial(
        getattr(_neural, f"InvariantMLP{kind}"),
        hidden_layer_sizes=(32,),
        learning_rate=0.02,
        random_state=seed,
    )
    return {"IRM network": network("irm"), "LEIR network": network("leir")}


def check_candidates(given: Mapping[str, Any], *, is_classes: bool) -> Candidates:
    """Return a user's candidates, with probabilities for a classifier that has none."""
    checked = {}
    for name, model in given.items():
        is_right = is_classifier if is_classes else is_regressor
        if not (
            isinstance(name, str)
            and isinstance(model, BaseEstimator)
            and is_right(model)
        ):
            kind = "classifier" if is_classes else "regressor"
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
