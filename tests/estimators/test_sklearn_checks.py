from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn

from skinv import (
    AutoClassifier,
    AutoRegressor,
    InvariantMLPClassifier,
    InvariantMLPRegressor,
    InvariantNetClassifier,
    InvariantNetRegressor,
)
from skinv.ensemble import AnchorBoostingClassifier, AnchorBoostingRegressor
from skinv.linear_model import AnchorClassifier, AnchorRegressor
from skinv.penalties._registry import PENALTIES, resolve_penalty
from skinv.shortcuts import ShortcutBalancedClassifier, ShortcutEraser

pytestmark = [
    pytest.mark.filterwarnings("ignore::skinv.exceptions.FeatureScaleWarning"),
]


class SuppliesGroups:
    def fit(self, X, y, sample_weight=None):
        n_rows = X.shape[0] if sparse.issparse(X) else len(np.atleast_1d(np.asarray(X)))
        # Pairs of rows alternate, since the checks give every second row no weight.
        return super().fit(X, y, np.arange(n_rows) // 2 % 2, sample_weight)


class Classifier(SuppliesGroups, InvariantMLPClassifier):
    pass


class Regressor(SuppliesGroups, InvariantMLPRegressor):
    pass


class NetClassifier(SuppliesGroups, InvariantNetClassifier):
    pass


class Encoder(nn.Sequential):
    def __init__(self, width=16):
        super().__init__(nn.LazyLinear(width), nn.Tanh())
        self.double()  # the checks' tolerances are those of double precision


FAST = {"max_epochs": 12, "learning_rate": 0.08}
MLP = {**FAST, "hidden_layer_sizes": (16,)}
PENALISED = {**MLP, "penalty_weight": 0.1}


@parametrize_with_checks(
    [
        InvariantMLPClassifier(None, **MLP),
        InvariantMLPRegressor(None, **MLP),
        InvariantNetClassifier(Encoder, None, max_epochs=30, learning_rate=0.08),
        InvariantNetRegressor(Encoder, None, **FAST),
    ],
)
@pytest.mark.slow
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator",
    [
        NetClassifier(Encoder, "leir", penalty_weight=0.1, **FAST),
        *(Classifier(name, **PENALISED) for name in PENALTIES),
        *(
            Regressor(name, **PENALISED)
            for name in PENALTIES
            if resolve_penalty(name).supports_regression
        ),
    ],
    ids=lambda estimator: f"{type(estimator).__name__}-{estimator.penalty}",
)
@pytest.mark.slow
def test_the_part_of_the_contract_that_a_penalty_could_break(estimator):
    for check in (
        estimator_checks.check_estimators_overwrite_params,
        estimator_checks.check_fit_idempotent,
        estimator_checks.check_estimators_pickle,
        estimator_checks.check_estimators_dtypes,
        estimator_checks.check_sample_weights_not_overwritten,
    ):
        check(type(estimator).__name__, estimator)


class LinearClassifier(SuppliesGroups, AnchorClassifier):
    pass


class BoostingRegressor(SuppliesGroups, AnchorBoostingRegressor):
    pass


def expected_failures(estimator):
    if type(estimator) in (AnchorClassifier, AnchorRegressor):
        return {}
    reason = "Repeating a row changes the folds, the leaves or the environments."
    names = (
        f"check_sample_weight_equivalence_on_{k}_data" for k in ("dense", "sparse")
    )
    return dict.fromkeys(names, reason)


@pytest.mark.filterwarnings("ignore::skinv.exceptions.ColumnWarning")
@parametrize_with_checks(
    [
        AnchorRegressor(1),
        AnchorClassifier(1),
        LinearClassifier(),
        BoostingRegressor(n_estimators=40),
        AnchorBoostingClassifier(1, n_estimators=20, min_samples_leaf=2),
    ],
    expected_failed_checks=expected_failures,
)
@pytest.mark.slow
def test_the_contract_of_the_anchor_learners(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skinv.exceptions.ColumnWarning")
@parametrize_with_checks(
    [
        auto(effort="quick", cv=KFold(2, shuffle=True, random_state=0))
        for auto in (
            AutoClassifier,
            AutoRegressor,
            partial(AutoRegressor, loss="poisson"),
        )
    ],
    expected_failed_checks=expected_failures,
)
def test_the_contract_of_the_automatic_estimators(estimator, check):
    check(estimator)


class Balanced(SuppliesGroups, ShortcutBalancedClassifier):
    pass


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skinv.exceptions.ShortcutWarning")
@parametrize_with_checks(
    [Balanced(LogisticRegression())],
    expected_failed_checks=lambda _: {"check_dtype_object": "The search reads text."},
)
def test_the_contract_of_the_balanced_classifier(estimator, check):
    check(estimator)


class Eraser(ShortcutEraser):
    def fit(self, X, y, groups=None):
        n_rows = X.shape[0] if sparse.issparse(X) else len(np.atleast_1d(np.asarray(X)))
        return super().fit(X, y, np.arange(n_rows) % 2)


@pytest.mark.filterwarnings("ignore::skinv.exceptions.ShortcutWarning")
@parametrize_with_checks([Eraser()])
def test_the_contract_of_the_eraser(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize(
    "estimator",
    [
        AnchorRegressor(),
        AnchorClassifier(),
        AnchorBoostingRegressor(n_estimators=20),
        AnchorBoostingClassifier(n_estimators=20),
        AutoClassifier(effort="quick"),
        AutoRegressor(effort="quick"),
    ],
)
def test_in_a_pipeline_in_a_search_under_permutation(table, estimator):
    X, _, groups = table
    y = 1 * (X[:, 2] > 0)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), estimator),
        {},
        cv=LeaveOneGroupOut(),
        error_score="raise",
    ).fit(X, y, groups=groups)
    assert search.best_estimator_[-1].environments_.tolist() == [0, 1, 2]
    assert (
        permutation_importance(search, X, y, n_repeats=1).importances_mean.argmax() == 2
    )
