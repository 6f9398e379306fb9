"""With erasing=True, an MLP hides a shortcut from its first layer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.shortcut_cases import rotated_table, table
from skinv import InvariantMLPClassifier, InvariantMLPRegressor, make_transfer_pipeline
from skinv.exceptions import ShortcutWarning
from skinv.inspection import environment_report
from tests.helpers import small


def with_shortcut(**options):
    """Return two environments, whose last column is a shortcut."""
    X, y, groups = table(0, (0.05, 0.3), 600, **{"n_idle": 2} | options)
    return X[groups < 2], y[groups < 2], groups[groups < 2]


@pytest.mark.slow
def test_the_features_serve_a_related_task_even_behind_a_scaler():
    source, train, test = rotated_table(7)
    model = InvariantMLPClassifier(erasing=True, max_epochs=150, random_state=0)
    model.fit(*source)
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    assert make_transfer_pipeline(model, probe).fit(*train).score(*test) > 0.7
    assert environment_report(model, *source).diagnosis == "invariant representation"
    model.set_params(erasing=False).fit(*source)
    assert make_transfer_pipeline(model, probe).fit(*train).score(*test) < 0.5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skinv.exceptions.ColumnWarning")
@pytest.mark.parametrize(
    ("container", "n_idle"), [(np.array, 2), (sparse.csr_array, 30)]
)
def test_the_stored_weights_ignore_the_shortcut_through_a_warm_start(container, n_idle):
    X, y, groups = with_shortcut(n_idle=n_idle)
    model = small(warm_start=True, erasing=True)
    for _ in range(2):
        model.fit(container(X), y, groups)
        assert (model.erasures_, model.penalty_weight_) == (["projected"], 1)
        assert_allclose(model.coefs_[0][-1], 0, atol=1e-6)
        assert model.coefs_[0][:2].all()


@pytest.mark.slow
def test_it_is_the_users_choice_under_any_penalty():
    assert small().fit(*with_shortcut()).erasures_ == []
    asked = small("irm", penalty_weight=10, erasing=True)
    with pytest.warns(ShortcutWarning, match="removed signal from x4. On .* held-out"):
        asked.fit(*with_shortcut())
    assert (asked.erasures_, asked.penalty_weight_) == (["projected"], 10)
    assert asked.price_["columns"] == ["x4"]


@pytest.mark.slow
def test_a_regressor_erases_too():
    rng = np.random.default_rng(0)
    site = np.arange(3000) % 3
    X = rng.normal(size=(3000, 3))
    y = X[:, 0] + rng.normal(size=3000)
    X[:, 2] += site * y
    model = small("erm", InvariantMLPRegressor, erasing=True)
    with pytest.warns(ShortcutWarning, match="from x2.*the R2 is"):
        model.fit(X, y, site)
    assert_allclose(model.coefs_[0][2], 0, atol=1e-5)


@pytest.mark.slow
def test_causes_stay_where_many_associations_change():
    rng = np.random.default_rng(0)
    groups = np.arange(3000) % 6
    X = rng.normal(size=(3000, 8))
    y = (X * rng.uniform(0, 2, (6, 8))[groups]).sum(axis=1) > rng.logistic(size=3000)
    with pytest.warns(ShortcutWarning, match="leaves X as it is"):
        assert small(erasing=True).fit(X, y, groups).erasures_ == []


def test_it_says_that_it_needs_environments():
    with pytest.warns(ShortcutWarning, match="environments to compare"):
        assert small(None, erasing=True).fit(*with_shortcut()).erasures_ == []
