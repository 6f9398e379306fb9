"""Reusing a fitted encoder, frozen, under a new probe."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skinv import freeze, make_transfer_pipeline
from tests.helpers import small, weights_of


def test_a_frozen_encoder_outlives_refits_clones_and_sweeps(table):
    X, y, groups = table
    model = small().fit(*table)
    before = weights_of(model)
    pipeline = make_transfer_pipeline(model)
    model.fit(X, 1 - y, groups)
    search = GridSearchCV(clone(pipeline), {"probe__C": [0.1, 10]}).fit(X, X[:, 0] > 0)
    assert_array_equal(weights_of(search.best_estimator_["encoder"]), before)


def test_normalize_removes_brightness_behind_an_encoder_without_bias(table):
    X, y, _ = table
    model = small(encoder_bias=False).fit(*table)
    probe = RidgeClassifier()
    pipeline = make_transfer_pipeline(freeze(model), probe, normalize=True).fit(X, y)
    assert_allclose(
        pipeline.decision_function(X / 7), pipeline.decision_function(X), atol=1e-5
    )
    assert not hasattr(probe, "coef_")


def test_mistakes_name_their_fix(table):
    X, y, _ = table
    with pytest.raises(NotFittedError, match="before freezing"):
        freeze(small())
    with pytest.raises(ValueError, match=r"skinv\.freeze"):
        make_pipeline(small().fit(*table), LogisticRegression()).fit(X, y)
    with pytest.raises(TypeError, match="no transform"):
        make_transfer_pipeline(LogisticRegression().fit(X, y))
