"""A penalty that takes signal says which, and what that costs."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from skinv import InvariantMLPClassifier, InvariantMLPRegressor
from skinv.exceptions import PenaltyWarning
from tests.helpers import small


def varying_cause(seed, slopes, n_rows=1500):
    """Return X, the true score and the site. Only the dose is a cause."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(slopes)), n_rows)
    X = pd.DataFrame(rng.normal(size=(len(site), 5)), columns=["dose", *"abcd"])
    return X, X["dose"].to_numpy() * np.array(slopes)[site], site


def classes(seed, slopes, n_rows=1500):
    X, score, site = varying_cause(seed, slopes, n_rows)
    return X, score > np.random.default_rng(seed + 1).logistic(size=len(X)), site


@pytest.mark.slow
@pytest.mark.parametrize("slopes", [(1.5, 2, 2.5), (1, 2, 3)])
def test_default_leir_keeps_a_cause_or_gives_its_true_price(slopes):
    X, y, _ = classes(10, slopes, 20_000)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        erm, leir = (
            InvariantMLPClassifier(penalty, random_state=0).fit(*classes(0, slopes))
            for penalty in ("erm", "leir")
        )
    loss = roc_auc_score(y, erm.decision_function(X))
    loss -= roc_auc_score(y, leir.decision_function(X))
    assert leir.erasures_ == []
    if loss > 0.04:
        assert leir.price_["loss"] == pytest.approx(loss, abs=0.02)
        assert f"{leir.price_['loss']:.3f}" in str(caught[-1].message)


@pytest.mark.slow
def test_a_regressor_names_the_column_and_the_price():
    def values(seed, n_rows):
        X, score, site = varying_cause(seed, (1.6, 2, 2.4), n_rows)
        return X, score + np.random.default_rng(seed + 1).normal(size=len(X)), site

    model = InvariantMLPRegressor(random_state=0)
    with pytest.warns(PenaltyWarning, match="from dose. On 450 held-out rows.*the R2"):
        model.fit(*values(0, 1500))
    X, y, _ = values(10, 20_000)
    loss = r2_score(y, 2 * X["dose"]) - model.score(X, y)
    assert model.price_["loss"] == pytest.approx(loss, abs=0.03)


def test_any_penalty_gives_the_price_of_a_shortcut():
    X, y, site = classes(0, (0.5, 4), 500)
    model = small("irm", max_epochs=60, learning_rate=0.05)
    with pytest.warns(PenaltyWarning, match="IRM.. removed signal from dose"):
        model.fit(X, y, site)
    assert model.price_["n_rows"] == 100
    assert model.price_["before"] > model.price_["after"]


@pytest.mark.slow
def test_rows_that_were_memorised_do_not_set_the_price():
    X, y, site = classes(0, (0.5, 4), 500)
    X = np.c_[X, np.random.default_rng(5).normal(size=(1000, 60))]
    model = small("irm", hidden_layer_sizes=64, max_epochs=150, learning_rate=0.02)
    model.set_params(screening=False, l2_weight=0).fit(X, y, site)
    assert roc_auc_score(y, model.decision_function(X)) > 0.9
    assert model.price_["before"] < 0.8


def test_a_given_weight_trains_on_all_rows():
    model = small(penalty_weight=10).fit(*classes(0, (0.5, 4), 500))
    assert model.price_ is None
    assert model.batch_size_ == 1000
