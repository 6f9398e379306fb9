"""The record of an adaptation shows no count of under five, even by subtraction."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from skinv import AutoSurvival, adapt
from skinv.exceptions import EnvironmentWarning

X = np.random.default_rng(0).normal(size=(300, 2))
FOOTNOTE = "fewer than 5 subjects are withheld"


def shown(local):
    """Return the record's texts, which the page and a saved model hold too."""
    record = local.adaptation_
    page = record._repr_html_()
    assert (FOOTNOTE in page) == (FOOTNOTE in " ".join(repr(record).split()))
    assert all(row["reason"] in record.findings for row in record.tables["steps"])
    return " ".join(repr(record).split())


def has_figures(text):
    return bool(re.search(r"\d\.\d", text))


def first(n, of=30):
    return 1 * (np.arange(of) < n)


@pytest.mark.parametrize(
    ("n_events", "is_withheld"), [(0, False), (1, True), (5, False), (26, True)]
)
def test_a_few_events_or_a_few_without_withhold_the_new_level(n_events, is_withheld):
    model = LogisticRegression().fit(X, X[:, 0] > 0)
    text = shown(adapt(model, X[:30], first(n_events) > 0))
    assert (FOOTNOTE in text) == is_withheld
    assert has_figures(text) != is_withheld


def test_a_few_subjects_withhold_their_number_and_their_mean():
    model = Ridge().fit(X, X[:, 0])
    y = X[:, 0] + 5
    for local in (
        adapt(model, X[:3], y[:3]),
        adapt(model, X[:30], y[:30], subjects=np.arange(30) % 3),
    ):
        text = shown(local)
        assert "adapted on the labels of fewer than 5 subjects." in text
        assert not has_figures(text)
    assert has_figures(shown(adapt(model, X[:5], y[:5])))
    text = shown(adapt(model, X[:30], np.r_[y[:28], np.nan, np.nan]))
    assert "adapted on 28 labels." in text


def test_a_small_period_withholds_the_recent_level():
    model = Ridge().fit(X, X[:, 0])
    for n_latest in (2, 10):
        local = adapt(model, X[:30], X[:30, 0] + 5, periods=first(n_latest))
        (text,) = (each for each in local.adaptation_.findings if "periods" in each)
        assert has_figures(text) == (n_latest == 10)


def test_a_new_class_of_a_few_is_not_named():
    y = np.resize(["a", "b", "c"], 300).astype(object)
    model = LogisticRegression().fit(X, y)
    for n_new in (2, 5):
        labels = np.where(first(n_new), "rabies", y[:30])
        with pytest.warns(EnvironmentWarning, match="rabies"):
            text = shown(adapt(model, X[:30], labels))
        assert ("rabies" in text) == (n_new == 5)


def test_the_counts_of_a_few_subjects_are_withheld():
    model = DummyRegressor().fit([[0, 0]], [0.5])
    text = shown(adapt(model, X[:30], 4 * first(3), exposure=np.ones(30)))
    assert FOOTNOTE in text
    assert "12" not in text
    assert not has_figures(text)
    text = shown(adapt(model, X[:30], 2 * first(6), exposure=np.ones(30)))
    assert "12 events were seen" in text


@cache
def competing():
    times = np.random.default_rng(0).uniform(0.1, 3, 300)
    y = pd.DataFrame({"time": times, "event": np.arange(300) % 3})
    return AutoSurvival(horizon=1, effort="quick").fit(X, y, np.arange(300) // 100)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("counts", "shows_events", "shows_late"),
    [
        ([10, 6, 7, 8], True, True),
        ([10, 6, 3, 8], False, False),
        ([2, 6, 7, 0], False, False),
        ([10, 6, 7, 2], True, False),
        ([2, 6, 7, 8], True, False),
    ],
)
def test_no_cause_or_censoring_is_left_to_subtraction(counts, shows_events, shows_late):
    y = pd.DataFrame({"time": [1, 1, 1, 99], "event": [0, 1, 2, 0]})
    y = y.loc[y.index.repeat(counts)].reset_index(drop=True)
    text = shown(adapt(competing(), X[: len(y)], y))
    assert ("6 events were seen" in text) == shows_events
    assert bool(re.search(r"\d rows go on beyond", text)) == shows_late
