import numpy as np
import pytest
from scipy import sparse
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn

from skinv import (
    InvariantMLPClassifier,
    InvariantMLPRegressor,
    InvariantNetClassifier,
    InvariantNetRegressor,
)
from skinv.penalties._registry import PENALTIES, resolve_penalty

pytestmark = [
    pytest.mark.double,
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
def test_the_part_of_the_contract_that_a_penalty_could_break(estimator):
    for check in (
        estimator_checks.check_estimators_overwrite_params,
        estimator_checks.check_fit_idempotent,
        estimator_checks.check_estimators_pickle,
        estimator_checks.check_estimators_dtypes,
        estimator_checks.check_sample_weights_not_overwritten,
    ):
        check(type(estimator).__name__, estimator)
