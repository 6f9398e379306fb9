"""label_shift="adjust": the classes, or a number's level, go with the site."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from torch import nn

from benchmarks import site_data
from skinv import (
    InvariantMLPClassifier,
    InvariantMLPRegressor,
    InvariantNetClassifier,
    InvariantNetRegressor,
    load_model,
    save_model,
)
from skinv.penalties import Penalty
from skinv.penalties._registry import PENALTIES
from skinv.shift._label_shift import class_shares, common_shares
from tests.helpers import small

pytestmark = pytest.mark.filterwarnings("ignore::skinv.exceptions.PenaltyWarning")
QUICK = {"max_epochs": 80, "learning_rate": 0.02, "random_state": 0}


def scanners(seed, shares=(0.1, 0.9), n_rows=1200):
    """The first column tells the class, and the second the scanner."""
    rng = np.random.default_rng(seed)
    site = np.arange(n_rows) % len(shares)
    y = (rng.random(n_rows) < np.array(shares)[site]).astype(int)
    X = rng.normal(size=(n_rows, 4))
    X[:, 0] += 2 * y - 1
    X[:, 1] += 4 * site - 2
    return X, y, site


def worse_side(predict):
    """Return the accuracy where the scanner helps or where it misleads, the lower."""
    X, y, site = scanners(1, (0.5, 0.5), 4000)
    is_right = predict(X) == y
    return min(is_right[y == site].mean(), is_right[y != site].mean())


def encoder():
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU())


@pytest.mark.slow
@pytest.mark.parametrize("penalty", PENALTIES)
def test_under_any_penalty_a_network_ignores_the_scanner(penalty):
    model = small(penalty, hidden_layer_sizes=16, **QUICK).fit(*scanners(0))
    assert worse_side(model.predict) > 0.72  # 0.84 at best


@pytest.mark.parametrize("penalty", [None, "erm"])
def test_without_the_adjustment_a_network_uses_the_scanner(penalty):
    model = small(penalty, label_shift=None, **QUICK).fit(*scanners(0))
    assert worse_side(model.predict) < 0.6


def test_any_encoder_adjusts():
    model = InvariantNetClassifier(encoder, **QUICK).fit(*scanners(0))
    assert worse_side(model.predict) > 0.75


@pytest.mark.slow
def test_a_new_head_on_leirs_features_cannot_find_the_scanner(tmp_path):
    X, y, site = scanners(0)

    def probed(model):
        probe = LogisticRegression().fit(model.transform(X), y)
        return worse_side(lambda rows: probe.predict(model.transform(rows)))

    erm = InvariantMLPClassifier("erm", **QUICK).fit(X, y, site)
    leir = InvariantMLPClassifier(**QUICK).fit(X, y, site)
    assert probed(erm) < 0.6
    assert probed(leir) > 0.72
    logits = leir.transform(X) @ leir.coefs_[-1] + leir.intercepts_[-1]
    assert_allclose(logits[:, 0], erm.decision_function(X), atol=1e-4)
    save_model(leir, tmp_path / "leir.skops")
    assert_allclose(load_model(tmp_path / "leir.skops").transform(X), leir.transform(X))


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_features_do_not_depend_on_the_targets_unit(unit):
    X, _, site = scanners(0)
    model = small(model=InvariantMLPRegressor)
    expected = model.fit(X, X[:, 0], site).transform(X)
    assert len(model.signature_directions_) == 1
    found = model.fit(X, unit * X[:, 0], site).transform(X)
    assert_allclose(found, expected, atol=1e-3)


def test_features_stay_whole_where_the_sites_look_alike():
    X, y, _ = scanners(0)
    model = small(**QUICK).fit(X, y, np.arange(len(y)) // 400)
    assert model.signature_directions_.shape == (0, 8)


def test_a_penalty_sees_equal_shares():
    seen = []

    class Watch(Penalty):
        def forward(self, batch):
            seen.append(batch.environment_means(batch.targets.double()).tolist())
            return batch.risks.var()

    small(Watch(), max_epochs=2).fit(*scanners(0))
    assert_allclose(seen[0], 0.5, atol=0.03)


@pytest.mark.parametrize(("shares", "mean"), [((0.05,) * 3, 0.05), ((0.1, 0.3), 0.235)])
def test_probabilities_refer_to_the_shares_of_a_new_site(shares, mean):
    X, y, site = scanners(0, shares, 6000)
    model = small("erm", **QUICK).fit(X[:, 2:], y, site)
    assert model.predict_proba(X[:, 2:])[:, 1].mean() == pytest.approx(mean, abs=0.015)


def test_shares_that_differ_by_chance_are_pooled():
    rng = np.random.default_rng(0)
    site = np.arange(2000) % 400
    shares = class_shares((rng.random(2000) < 0.3).astype(int), site, np.ones(2000))
    assert np.ptp(shares[:, 1]) < 0.1
    assert common_shares(shares)[1] == pytest.approx(0.3, abs=0.02)


def test_a_cause_that_explains_the_shares_keeps_its_slope():
    rng = np.random.default_rng(0)
    site = np.arange(4500) % 3
    X = rng.normal(size=(4500, 2)) + np.c_[1.5 * (site - 1), 0 * site]
    y = X.sum(axis=1) > rng.logistic(size=4500)
    model = small("erm", hidden_layer_sizes=(), **QUICK | {"max_epochs": 300})
    assert_allclose(model.fit(X, y, site).coefs_[0], 1, atol=0.15)


@pytest.mark.parametrize("n_shared", [0, 2])
def test_classes_that_share_no_site_are_still_told_apart(n_shared):
    rng = np.random.default_rng(0)
    site = np.arange(1500) % 3
    y = np.where(site < n_shared, rng.integers(2, size=1500), site)
    X = 3 * np.eye(3)[y] + rng.normal(size=(1500, 3))
    assert small("erm", **QUICK).fit(X, y, site).score(X, y) > 0.93


@pytest.mark.parametrize(
    "model", [InvariantMLPRegressor(**QUICK), InvariantNetRegressor(encoder, **QUICK)]
)
def test_a_regressor_does_not_read_its_level_from_the_scanner(model):
    X, _, site = scanners(0, (0.5, 0.5))
    y = X[:, 0] + 3 * site + np.random.default_rng(1).normal(size=len(site))

    def gap(label_shift):
        model.set_params(label_shift=label_shift, penalty="erm").fit(X, y, site)
        extra = model.predict(X) - X[:, 0]
        assert extra.mean() == pytest.approx(1.5, abs=0.15)
        return extra[site == 1].mean() - extra[site == 0].mean()

    assert gap(None) > 2
    assert abs(gap("adjust")) < 0.5


def test_a_target_that_is_fixed_in_each_patient_is_learnt_between_them():
    rng = np.random.default_rng(0)
    patient = np.arange(1000) % 100
    y = rng.normal(size=100)[patient]
    X = y[:, None] + 0.3 * rng.normal(size=(1000, 3))
    model = small("erm", InvariantMLPRegressor, **QUICK).fit(X, y, patient)
    assert model.score(X, y) > 0.9


def test_rows_of_no_weight_count_for_no_share():
    X, y, site = scanners(0, (0.1, 0.9, 0.5))
    kept = site < 2
    weighted = small("erm").fit(X, y, site, sample_weight=kept)
    dropped = small("erm").fit(X[kept], y[kept], site[kept])
    assert_array_equal(weighted.predict(X), dropped.predict(X))


def test_the_l2_weight_follows_the_rows_for_each_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 40))
    y = np.arange(400) % 2

    def chosen(X, y, **params):
        model = small("erm", max_epochs=1).set_params(**params)
        return model.fit(X, y, np.arange(400) % 3).l2_weight_

    assert chosen(X, y) == pytest.approx(0.007, rel=0.02)
    assert chosen(X / 20, y) == 1e-3
    assert chosen(X, y, penalty=None) == chosen(X, y, label_shift=None) == 1e-3
    assert chosen(X, np.arange(400) < 4) == pytest.approx(0.002)


@pytest.mark.slow
def test_real_spectrometers():
    try:
        task = site_data.confounded("tablets", 3)
    except FileNotFoundError:
        pytest.skip("needs the tablets: point SKINV_DATA at a folder that holds sites/")
    model = InvariantMLPClassifier(random_state=0).fit(task.X, task.y, task.groups)
    predicted = model.predict(task.X_test)
    assert min(task.scores(predicted)) > 80
    assert balanced_accuracy_score(task.y_test, predicted) > 0.85
