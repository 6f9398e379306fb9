"""Rows from the environments that the model was trained on."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

from skinv import AutoClassifier, AutoRegressor
from skinv._core._environment_names import find_environments
from skinv.exceptions import EnvironmentWarning


def rows(n_sites=8, size=150, seed=0):
    rng = np.random.default_rng(seed)
    site = np.arange(n_sites * size) % n_sites
    X = rng.normal(size=(len(site), 2))
    levels = np.random.default_rng(0).normal(0, 3, n_sites)
    return X, X[:, 0] + levels[site] + rng.normal(size=len(site)), site


@pytest.fixture(scope="module")
def model():
    return AutoRegressor(candidates={"ridge": Ridge()}, random_state=0).fit(*rows())


def test_a_known_site_gets_its_level_and_narrow_intervals(model):
    X, y, site = rows(seed=1)
    assert (
        np.std(model.predict(X, site) - y) < 1.05 < 1.5 < np.std(model.predict(X) - y)
    )
    low, high = model.predict_interval(X, groups=site).T
    assert 0.87 < np.mean((low < y) & (y < high)) < 0.93
    assert np.mean(high - low) < 0.6 * np.diff(model.predict_interval(X)).mean()


def test_one_batch_mixes_both_and_new_rows_are_as_before(model):
    X = rows(seed=1)[0][:4]
    groups = [3, "elsewhere", None, "3.0"]
    for predict in model.predict, model.predict_interval:
        mixed = predict(X, groups=groups)
        assert_allclose(mixed[[0, 3]], predict(X, groups=3)[[0, 3]], rtol=1e-5)
        assert_allclose(mixed[[1, 2]], predict(X)[[1, 2]], rtol=1e-5)
    without = sklearn.clone(model).set_params(known_sites=False).fit(*rows())
    assert_array_equal(without.predict(X, groups), model.predict(X))
    with pytest.raises(ValueError, match="3 values, but X has 4"):
        model.predict(X, groups[:3])


def test_hundreds_of_small_sites_are_pooled_in_part():
    model = AutoRegressor(candidates={"ridge": Ridge()}).fit(*rows(400, 5))
    X, y, site = rows(400, 5, seed=1)
    assert np.std(model.predict(X, site) - y) < 1.25


def test_classes_through_a_pipeline():
    X, y, site = rows()
    pipeline = make_pipeline(
        AutoClassifier(candidates={"linear": LogisticRegression()})
    )
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline.fit(X, y > 0, groups=site)
        X, y, site = rows(seed=1)
        assert (
            np.mean(pipeline.predict(X, groups=site) == (y > 0))
            > 0.8
            > pipeline.score(X, y > 0)
        )
    sets = pipeline[0].predict_set(X, groups=site)
    assert sets[np.arange(len(y)), 1 * (y > 0)].mean() > 0.88
    assert sets.sum() < pipeline[0].predict_set(X).sum()


@pytest.mark.parametrize(
    ("names", "given"),
    [
        (np.array(["North", "South"]), [" south", np.nan, "NORTH"]),
        (np.array([7, 2020]), ["2020.0", "", "007"]),
        (np.array(["1", "2"]), pd.Series([2, None, 1], dtype="Int64")),
        (np.array([0.1, 0.7]), np.float32([0.7, 0.3, 0.1])),
        (
            np.array(["2020-01-01", "2021-01-01"], "M8[ns]"),
            ["2021-01-01", "?", pd.Timestamp("2020")],
        ),
        (
            np.fromiter([("a", 1), ("b", 2)], object),
            pd.DataFrame({"p": list("BAA"), "q": list("221")}),
        ),
    ],
)
def test_a_name_is_known_in_any_type_or_case(names, given):
    assert find_environments(given, 3, names).tolist() == [1, -1, 0]


def test_a_name_that_could_be_two_is_told():
    with pytest.warns(EnvironmentWarning, match="could be 'North', 'north'"):
        found = find_environments(["NORTH", "north"], 2, np.array(["North", "north"]))
    assert found.tolist() == [-1, 1]


@pytest.mark.parametrize("names", [["1.1", "1.2"], [1.1, 1.2]])
def test_a_further_digit_makes_a_new_name(names):
    found = find_environments(["1.10", "1.1", 1.2, "12e-1"], 4, np.array(names))
    assert found.tolist() == [-1, 0, 1, -1]
