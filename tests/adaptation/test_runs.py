"""Twenty labels of more than two classes do no harm, even in runs of one class."""

import warnings

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from skinv import adapt
from skinv._outcomes import Multiclass
from skinv.adaptation._recalibration import Prior
from skinv.adaptation._runs import count_draws
from skinv.exceptions import EnvironmentWarning

CLASSES = np.arange(6)


def gases(seed, shares=None, n=600):
    """Six overlapping classes, with an offset that differs by seed."""
    rng = np.random.default_rng(seed)
    y = rng.choice(6, n, p=shares)
    return 2 * np.eye(6)[y] + rng.normal(size=(n, 6)) + rng.normal(0, 0.3, 6), y


def mean_ratio(model, X, y, draws):
    adapted = (adapt(model, X[rows], y[rows]) for rows in draws)
    before, *after = (
        log_loss(y, each.predict_proba(X).clip(1e-9), labels=CLASSES)
        for each in [model, *adapted]
    )
    return np.mean(after) / before


def runs(y, lengths):
    """Yield a sample that starts with each class in turn."""
    for first in CLASSES:
        parts = [
            np.flatnonzero(y == (first + place) % 6)[:length]
            for place, length in enumerate(lengths)
        ]
        yield np.concatenate(parts)


@pytest.fixture(scope="module")
def linear():
    return LogisticRegression().fit(*gases(0))


@pytest.mark.parametrize("lengths", [[20], [19, 1], [12, 8], [7, 7, 6]])
def test_twenty_labels_in_runs_raise_the_loss_by_at_most_3_percent(linear, lengths):
    X, y = gases(1)
    with pytest.warns(EnvironmentWarning, match=f"runs .* count as {len(lengths)}\\."):
        assert mean_ratio(linear, X, y, runs(y, lengths)) < 1.03


@pytest.mark.filterwarnings("ignore:The 20 labels come in runs")
def test_a_timid_model_and_a_vague_prior_are_no_exception(linear, monkeypatch):
    X, y = gases(1)
    forest = RandomForestClassifier(20, min_samples_leaf=10, random_state=0)
    assert mean_ratio(forest.fit(*gases(0)), X, y, runs(y, [20])) < 1.03
    monkeypatch.setattr(Prior, "learn", lambda *_: Prior(Multiclass(CLASSES), 40.0))
    assert mean_ratio(linear, X, y, runs(y, [20])) < 1.03
    told = adapt(linear, X[y == 0][:20], y[y == 0][:20]).adaptation_.findings[0]
    assert "worth 1, as they come in runs of one class" in told


@pytest.mark.slow
def test_random_labels_do_no_harm_and_follow_new_shares(linear):
    draws = np.random.default_rng(0).integers(600, size=(10, 20))
    assert mean_ratio(linear, *gases(1), draws) < 1.03
    assert mean_ratio(linear, *gases(1, [0.5, 0.3, 0.2, 0, 0, 0]), draws) < 0.8


def test_a_sorted_sample_of_every_class_counts_in_full(linear):
    X, y = gases(1, n=36)
    order = y.argsort()
    with warnings.catch_warnings(action="error"):
        adapted = adapt(linear, X[order], y[order])
    np.testing.assert_allclose(
        adapted.predict_proba(X), adapt(linear, X, y).predict_proba(X), atol=1e-6
    )


@pytest.mark.parametrize("n_classes", [3, 6, 13])
@pytest.mark.parametrize("n_labels", [2, 5, 20, 200])
def test_independent_draws_seldom_lose_any_worth(n_classes, n_labels):
    rng = np.random.default_rng(0)
    shares = softmax(rng.normal(0, 0.5, (200, n_classes)), axis=1)
    draws = [
        count_draws(rng.choice(n_classes, n_labels, p=p), n_classes) for p in shares
    ]
    assert np.mean(draws) > 0.75 * n_labels
    if n_labels >= 20:
        assert np.mean(np.equal(draws, n_labels)) > 0.98
