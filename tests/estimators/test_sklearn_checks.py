"""scikit-learn's estimator checks.

One member of each family of estimators takes all of them in the fast suite, and the
other members in the slow one. The checks know nothing of `groups`, so small subclasses
supply those.
"""

import numpy as np
import pytest
from scipy import sparse
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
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
from skinv.adaptation import AdaptedRegressor
from skinv.ensemble import AnchorBoostingClassifier, AnchorBoostingRegressor
from skinv.inspection import SimplifiedRegressor
from skinv.linear_model import AnchorClassifier, AnchorRegressor
from skinv.penalties._registry import PENALTIES
from skinv.preprocessing import make_table_encoder
from skinv.shortcuts import ShortcutBalancedClassifier, ShortcutEraser

pytestmark = [
    pytest.mark.filterwarnings("ignore::skinv.exceptions.ColumnWarning"),
    pytest.mark.filterwarnings("ignore::skinv.exceptions.FeatureScaleWarning"),
    pytest.mark.filterwarnings("ignore::skinv.exceptions.ShortcutWarning"),
]


def count_rows(X):
    if sparse.issparse(X):
        return X.shape[0]
    return len(np.atleast_1d(np.asarray(X)))


class SuppliesGroups:
    def fit(self, X, y, sample_weight=None):
        # Pairs of rows alternate, since the checks give every second row no weight.
        groups = np.arange(count_rows(X)) // 2 % 2
        return super().fit(X, y, groups, sample_weight)


class MLPClassifier(SuppliesGroups, InvariantMLPClassifier):
    pass


class MLPRegressor(SuppliesGroups, InvariantMLPRegressor):
    pass


class NetClassifier(SuppliesGroups, InvariantNetClassifier):
    pass


class LinearClassifier(SuppliesGroups, AnchorClassifier):
    pass


class BoostingRegressor(SuppliesGroups, AnchorBoostingRegressor):
    pass


class Balanced(SuppliesGroups, ShortcutBalancedClassifier):
    pass


class Eraser(ShortcutEraser):
    def fit(self, X, y, groups=None):
        return super().fit(X, y, np.arange(count_rows(X)) % 2)


class Adapted(AdaptedRegressor):
    """Fits its own original model, since each check brings data of another shape."""

    validation = None

    def __init__(self):
        pass

    @property
    def estimator(self):
        return getattr(self, "_fitted_original", AnchorRegressor(1))

    def fit(self, X, y):
        self._fitted_original = AnchorRegressor(1).fit(X, y)
        # With only a few labels it recalibrates, and grows no costly forests.
        few_labels = np.asarray(y).astype(float).ravel()
        few_labels[15:] = np.nan
        return super().fit(X, few_labels)


class Encoder(nn.Sequential):
    def __init__(self, width=16):
        super().__init__(nn.LazyLinear(width), nn.Tanh())
        self.double()  # the checks' tolerances are those of double precision


FAST = {"max_epochs": 12, "learning_rate": 0.08}
MLP = {**FAST, "hidden_layer_sizes": (16,)}
TWO_FOLDS = KFold(2, shuffle=True, random_state=0)

WEIGHTS_ARE_NOT_REPEATS = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "Repeating a row changes the folds, the leaves, the quantiles or the environments.",
)
EXPECTED_FAILURES = {
    LinearClassifier: WEIGHTS_ARE_NOT_REPEATS,
    BoostingRegressor: WEIGHTS_ARE_NOT_REPEATS,
    AnchorBoostingClassifier: WEIGHTS_ARE_NOT_REPEATS,
    AutoClassifier: WEIGHTS_ARE_NOT_REPEATS,
    AutoRegressor: WEIGHTS_ARE_NOT_REPEATS,
    type(make_table_encoder()): WEIGHTS_ARE_NOT_REPEATS,
    Balanced: {"check_dtype_object": "The search reads text."},
}


def expected_failures(estimator):
    return EXPECTED_FAILURES.get(type(estimator), {})


@parametrize_with_checks(
    [
        InvariantMLPClassifier(None, **MLP),
        InvariantNetRegressor(Encoder, None, **FAST),
        AnchorRegressor(1),
        BoostingRegressor(n_estimators=40),
        AutoRegressor(candidates={"linear": Ridge()}, cv=TWO_FOLDS),
        Adapted(),
        SimplifiedRegressor(
            make_pipeline(make_table_encoder(), Ridge()), max_columns=2
        ),
        Eraser(),
        Balanced(LogisticRegression()),
        make_table_encoder(),
    ],
    expected_failed_checks=expected_failures,
)
def test_one_member_of_each_family(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks(
    [
        InvariantMLPRegressor(None, **MLP),
        InvariantNetClassifier(Encoder, None, max_epochs=30, learning_rate=0.08),
        AnchorClassifier(1),
        LinearClassifier(),
        AnchorBoostingClassifier(1, n_estimators=20, min_samples_leaf=2),
        AutoClassifier(effort="quick", cv=TWO_FOLDS),
        AutoRegressor(effort="quick", cv=TWO_FOLDS),
        AutoRegressor(effort="quick", cv=TWO_FOLDS, loss="poisson"),
    ],
    expected_failed_checks=expected_failures,
)
def test_the_other_members(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        *[MLPClassifier(name, penalty_weight=0.1, **MLP) for name in PENALTIES],
        # These checks concern a penalty's state, which is alike in all networks.
        MLPRegressor("leir", penalty_weight=0.1, **MLP),
        NetClassifier(Encoder, "leir", penalty_weight=0.1, **FAST),
    ],
    ids=lambda estimator: f"{type(estimator).__name__}-{estimator.penalty}",
)
def test_the_checks_that_a_penalty_could_break(estimator):
    for check in (
        estimator_checks.check_estimators_overwrite_params,
        estimator_checks.check_fit_idempotent,
        estimator_checks.check_estimators_pickle,
        estimator_checks.check_estimators_dtypes,
        estimator_checks.check_sample_weights_not_overwritten,
    ):
        check(type(estimator).__name__, estimator)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize(
    "estimator",
    [
        AnchorRegressor(),
        AnchorClassifier(),
        AnchorBoostingRegressor(n_estimators=20),
        AnchorBoostingClassifier(n_estimators=20),
        AutoClassifier(candidates={"linear": LogisticRegression()}),
        AutoRegressor(candidates={"linear": Ridge()}),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_in_a_pipeline_in_a_search_under_permutation(table, estimator):
    X, _, groups = table
    y = (X[:, 2] > 0).astype(int)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), estimator),
        {},
        cv=LeaveOneGroupOut(),
        error_score="raise",
    ).fit(X, y, groups=groups)
    assert search.best_estimator_[-1].environments_.tolist() == [0, 1, 2]
    importances = permutation_importance(search, X, y, n_repeats=1).importances_mean
    assert importances.argmax() == 2
