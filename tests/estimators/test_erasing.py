"""Default LEIR hides a shortcut from its first layer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.shortcut_cases import rotated_table, table
from skinv import InvariantMLPClassifier, make_transfer_pipeline
from skinv.inspection import environment_report
from skinv.shortcuts import ShortcutEraser
from tests.helpers import small


def marked(**options):
    X, y, groups = table(0, (0.05, 0.3), 600, **{"n_idle": 2} | options)
    return X[groups < 2], y[groups < 2], groups[groups < 2]


@pytest.mark.slow
def test_the_features_serve_a_related_task_even_behind_a_scaler():
    source, train, test = rotated_table(7)
    model = InvariantMLPClassifier(max_epochs=150, random_state=0).fit(*source)
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    assert make_transfer_pipeline(model, probe).fit(*train).score(*test) > 0.7
    assert environment_report(model, *source).diagnosis == "invariant representation"
    model.set_params(erasing=False).fit(*source)
    assert make_transfer_pipeline(model, probe).fit(*train).score(*test) < 0.5


@pytest.mark.filterwarnings("ignore::skinv.exceptions.ColumnWarning")
@pytest.mark.parametrize(
    ("container", "n_idle"), [(np.array, 2), (sparse.csr_array, 30)]
)
def test_the_stored_weights_ignore_the_mark_through_a_warm_start(container, n_idle):
    X, y, groups = marked(n_idle=n_idle)
    model = small(warm_start=True)
    for _ in range(2):
        model.fit(container(X), y, groups)
        assert (model.erasures_, model.penalty_weight_) == (["projected"], 1)
        assert_allclose(model.coefs_[0][-1], 0, atol=1e-6)
        assert model.coefs_[0][:2].all()


def test_it_is_left_to_the_user_under_a_given_weight_or_another_penalty():
    assert small(penalty_weight=10).fit(*marked()).erasures_ == []
    assert small("irm").fit(*marked()).erasures_ == []
    asked = small("irm", penalty_weight=10, erasing=True).fit(*marked())
    assert (asked.erasures_, asked.penalty_weight_) == (["projected"], 10)


def test_causes_stay_where_many_links_change():
    rng, groups = np.random.default_rng(0), np.arange(3000) % 6
    X = rng.normal(size=(3000, 8))
    y = (X * rng.uniform(0, 2, (6, 8))[groups]).sum(axis=1) > rng.logistic(size=3000)
    assert ShortcutEraser(random_state=0).fit(X, y, groups).methods_
    assert small().fit(X, y, groups).erasures_ == []


def test_a_mark_that_no_linear_map_removes_is_left_to_the_penalty():
    X, y, groups = marked()
    X[:, 2] *= np.where(X[:, -1] > X[:, -1].mean(), 3, 0.01)
    model = small().fit(X, y, groups)
    assert model.erasures_ == []
    assert model.penalty_weight_ > 1
