"""What penalty_weight="auto" does to keep a penalty from doing harm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from skorch.callbacks import Initializer
from torch import nn

from skinv import InvariantMLPClassifier, InvariantMLPRegressor, InvariantNetClassifier
from skinv._inputs import Inputs
from skinv._neural._column_tests import draw_sample
from skinv._outcomes import guess_task
from skinv.datasets import make_spurious_classification
from skinv.exceptions import ColumnWarning, EnvironmentWarning, PenaltyWarning
from skinv.model_selection import search_space
from tests.helpers import small, weights_of


def accuracy_under_reversal(model, X, y, site):
    seen = site != 2
    return model.fit(X[seen], y[seen], site[seen]).score(X[~seen], y[~seen])


def draw(X, y, site):
    labels = Inputs(y, y, site).read(
        "draw", guess_task(y)[0], least_environments=1, several_outputs=True
    )
    return draw_sample(X, labels, np.arange(len(y)))


@pytest.mark.parametrize("penalty", ["leir", "irm", "vrex", "eqrm", "mmd-rep"])
@pytest.mark.parametrize("is_skewed", [False, True])
def test_with_random_groups_it_trains_as_erm_and_says_so(penalty, is_skewed):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 5))
    site = rng.choice(4, 900, p=[0.6, 0.3, 0.07, 0.03])
    y = 3 * X[:, 0] + rng.lognormal(0, 2, 900) if is_skewed else np.exp(0.8 * X[:, 0])
    model = small(penalty, InvariantMLPRegressor, max_epochs=24)
    with pytest.warns(PenaltyWarning, match="has chosen 0"):
        model.fit(X, y, site)
    assert model.penalty_weight_ == 0
    plain = small("erm", InvariantMLPRegressor, max_epochs=24).fit(X, y, site)
    assert_array_equal(weights_of(model), weights_of(plain))
    assert model.set_params(penalty_weight=1).fit(X, y, site).penalty_weight_ == 1


def test_a_shift_of_a_noise_column_is_no_signal_for_a_penalty_on_risks():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 5))
    site = np.arange(1000) % 5
    X[:, 4] += site
    y = 3 * X[:, 0] + rng.lognormal(0, 2, 1000)
    with pytest.warns(PenaltyWarning, match="has chosen 0"):
        small("vrex", InvariantMLPRegressor).fit(X, y, site)
    assert small("dann", InvariantMLPRegressor).fit(X, y, site).penalty_weight_


@pytest.mark.slow
def test_a_ruined_fit_is_not_passed_in_silence():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1))
    site = np.arange(2000) % 5
    y = X[:, 0] + (site == 0) * (9 * rng.normal(size=2000) + 2)
    model = small("vrex", InvariantMLPRegressor, max_epochs=200, learning_rate=0.05)
    with pytest.warns(PenaltyWarning, match="worse than a constant"):
        model.fit(X, y, site)


def test_a_small_site_stays_if_it_alone_exposes_the_shortcut():
    X, y, site = make_spurious_classification(
        2700, spurious_flips=(0.1, 0.1, 0.9), random_state=0
    )
    kept = (site < 2) | (np.cumsum(site == 2) <= 80)
    model = small("irm").fit(X[kept], y[kept], site[kept])
    assert np.isfinite(model.history_[-1]["environment_risks"]).all()


def test_the_pilot_leaves_no_trace_on_dropout(table):
    X, y, _ = table
    site = np.arange(300) % 2
    encoder = nn.Sequential(nn.Linear(5, 8), nn.Dropout(0.5))
    model = InvariantNetClassifier(encoder, "irm", max_epochs=8, random_state=0)
    with pytest.warns(PenaltyWarning):
        found = model.fit(X, y, site).predict_proba(X)
    assert_array_equal(
        found, model.set_params(penalty="erm").fit(X, y, site).predict_proba(X)
    )


def test_the_columns_raise_no_false_alarm():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = np.c_[rng.lognormal(0, 2, (500, 20)), rng.random((500, 20)) < 0.01]
        X[3, 0] = 1e12
        site = np.r_[np.arange(497) % 5, 5, 5, 6]
        if seed % 2 == 1:
            y = rng.lognormal(0, 2, (500, 1))
        else:
            y = (rng.random(500) < 0.03).astype(int)
        sample = draw(X, y, site)
        assert not sample.target_means_differ()
        assert not sample.associations_differ()


@pytest.mark.slow
def test_a_shortcut_that_no_column_shows_is_still_penalised():
    X, y, site = make_spurious_classification(
        2000, spurious_flips=(0, 0.3), random_state=0
    )
    X[:, 3] = np.sign(X[:, 3])
    X[:, 4] *= X[:, 3]  # only their product is the shortcut
    assert not draw(X, y, site).associations_differ()
    model = small("vrex", hidden_layer_sizes=(32,), max_epochs=240, learning_rate=0.05)
    assert model.fit(X, y, site).penalty_weight_ == pytest.approx(2250, rel=0.01)


@pytest.mark.slow
def test_a_very_small_site_does_not_weaken_the_penalty():
    X, y, site = make_spurious_classification(6000, random_state=0)
    site[np.flatnonzero(site == 0)[:40]] = 7
    model = small("irm", hidden_layer_sizes=(32,), max_epochs="auto")
    with pytest.warns(EnvironmentWarning, match="7 have 40 rows.*spread over"):
        assert accuracy_under_reversal(model, X, y, site) > 0.7
    assert model.penalty_weight_ == pytest.approx(4500, rel=0.02)


@pytest.mark.slow
def test_noise_columns_are_ignored():
    table = make_spurious_classification(6000, n_noise=30, random_state=1)
    model = InvariantMLPClassifier("irm", hidden_layer_sizes=(32,), random_state=0)
    with pytest.warns(ColumnWarning, match="of the 33 columns show no association"):
        assert accuracy_under_reversal(model, *table) > 0.7
    assert set(model.ignored_features_) <= set(range(2, 32))
    assert not model.coefs_[0][model.ignored_features_].any()
    model.set_params(max_epochs=4, warm_start=True)
    X, y, site = table
    X[:, 9] = y
    model.set_params(callbacks=[Initializer("encoder*weight", nn.init.normal_)])
    assert model.fit(X, y, site).coefs_[0][9].any()
    assert (~model.coefs_[0].any(axis=1)).sum() == len(model.ignored_features_) > 20
    for params in ({"screening": False}, {"penalty_weight": 9}, {"penalty": "erm"}):
        assert not len(small("irm").set_params(**params).fit(*table).ignored_features_)


@pytest.mark.parametrize("hidden", [(), (8,)])
def test_screening_is_the_same_on_the_sparse_path(hidden, monkeypatch):
    table = make_spurious_classification(600, n_noise=30, random_state=0)
    model = small("irm", hidden_layer_sizes=hidden, screening=True)
    dense = weights_of(model.fit(*table))
    monkeypatch.setattr("skinv._neural._mlp.suits_sparse_products", lambda *_: True)
    assert_allclose(weights_of(model.fit(*table)), dense, atol=1e-4)
    assert len(model.ignored_features_) > 20


@pytest.mark.slow
def test_columns_that_matter_jointly_or_weakly_are_kept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 24))
    y = X[:, 0] * X[:, 1] + X[:, 2] + X[:, 3] ** 2 > 1
    model = InvariantMLPClassifier(
        None, screening=True, hidden_layer_sizes=32, random_state=0
    )
    assert model.set_params(max_epochs=100).fit(X, y).ignored_features_.min() >= 4
    X = rng.normal(size=(1000, 300))
    y = X.sum(axis=1, keepdims=True) + 8 * X[:, :1]
    assert not len(draw(X, y, np.zeros(1000, int)).noise_columns())


def test_leir_backs_off_where_wide_environments_lie_apart():
    rng = np.random.default_rng(0)
    site = np.arange(600) % 3
    y = rng.integers(2, size=600)
    X = rng.normal(size=(600, 60)) + y[:, None] * rng.normal(0, 0.3, (3, 60))[site]
    assert small().fit(X, y, site).penalty_weight_ > 400
    X += rng.normal(size=(3, 60))[site]
    with pytest.warns(PenaltyWarning, match="few similar rows.*a leakage of 1.00"):
        assert small().fit(X, y, site).penalty_weight_ == 0


def test_the_warning_says_what_was_tested_where_the_site_is_plain_to_see():
    rng = np.random.default_rng(0)
    site = np.arange(900) % 2
    X = np.c_[rng.normal(size=(900, 2)), 5 * site + rng.normal(size=900)]
    y = X[:, 0] > rng.logistic(size=900)
    with pytest.warns(PenaltyWarning, match="associations with the target differ"):
        assert small().fit(X, y, site).penalty_weight_ == 0


@pytest.mark.slow
def test_linear_irm_drops_effects_of_the_target():
    rng = np.random.default_rng(0)
    site = np.arange(3000) % 3
    scale = np.array([0.2, 1, 2])[site]
    causes = scale[:, None] * rng.normal(size=(3000, 5))
    y = causes.sum(axis=1) + scale * rng.normal(size=3000)
    effects = y[:, None] + rng.normal(size=(3000, 5))
    X, shuffled = np.c_[causes, effects], np.c_[causes, rng.permutation(effects)]
    irm = InvariantMLPRegressor("irm", hidden_layer_sizes=(), random_state=0).fit(
        X, y, site
    )
    ours, plain = (
        np.mean((model.predict(shuffled) - y) ** 2)
        for model in (irm, LinearRegression().fit(X, y))
    )
    assert plain - ours > 0.8 * (plain - np.mean(scale**2))


@pytest.mark.parametrize("penalty", ["irm", "ib-irm", "vrex", "leir"])
def test_a_search_reaches_down_to_weak_penalties(penalty):
    low, high = search_space(penalty)["penalty_weight"].support()
    assert low <= 1 < 1e4 <= high
