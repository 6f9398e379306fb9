"""Counts over an exposure, from the measures to an adapted model."""

import pickle
import re

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GroupKFold, RandomizedSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from skinv import (
    AutoRegressor,
    adapt,
    explain,
    freeze,
    simplify,
    validate,
    validate_predictions,
)
from skinv._core._sites import Sites
from skinv._inputs import Labels
from skinv._outcomes import Counts
from skinv.ensemble import _LinearRate
from skinv.metrics import environment_scorer, exposure_scorer
from skinv.model_selection import EnvironmentSearchCV
from skinv.preprocessing import make_table_encoder
from skinv.shift._label_shift import describe_label_shift
from skinv.validation._findings import ALARMS
from tests.outcomes.helpers import claims

POISSON = PoissonRegressor(alpha=0, tol=1e-9)


def linear(**params):
    return AutoRegressor(loss="poisson", candidates={"linear": POISSON}, **params)


def coverage(ends, y):
    assert not np.any(ends % 1)
    assert ends.min() >= 0
    return np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]))


@pytest.fixture(scope="module")
def model():
    X, y, site, years, _ = claims(3000)
    auto = AutoRegressor(loss="poisson", effort="quick", random_state=0)
    return auto.fit(X, y, site, exposure=years)


def test_the_measures_are_those_of_scikit_learn():
    _, y, _, years, rate = claims()
    expected = years * rate**1.5
    row = validate_predictions(y, expected, exposure=years).to_frame().iloc[0]
    line = sklearn.clone(POISSON).fit(1.5 * np.log(rate)[:, None], y / years, years)
    assert row["deviance"] == pytest.approx(mean_poisson_deviance(y, expected))
    assert row["observed/expected"] == pytest.approx(y.sum() / expected.sum())
    assert row["slope"] == pytest.approx(line.coef_[0], abs=1e-5)


def test_overdispersion_is_no_finding_but_a_wrong_level_is():
    _, y, site, years, rate = claims(3000)

    def findings(expected):
        report = validate_predictions(y, expected, site, task="counts")
        return report.to_frame("findings")["finding"]

    assert not findings(years * rate).index.isin(ALARMS).any()
    assert "environment 2" in findings(years * rate * (1 + (site == 2)))["level"]
    assert "too high" in findings(1.4 * years * rate)["calibration"]


@pytest.mark.slow
def test_rates_and_whole_intervals(model):
    X, y, site, years, rate = claims(4000, seed=1)
    model = pickle.loads(pickle.dumps(model))
    assert np.std(np.log(model.predict(X, exposure=1) / rate)) < 0.1
    assert_allclose(
        model.predict(X, exposure=years), years * model.predict(X, exposure=1)
    )
    for groups in (None, site):
        ends = model.predict_interval(X, groups=groups, exposure=years)
        assert 0.88 < coverage(ends, y) < 0.93
        assert coverage(ends[years > 7], y[years > 7]) > 0.86
    assert 0.2 < model.score(X, y, exposure=years) < 0.5
    for method in (model.predict, model.predict_interval, adapt(model, X).predict):
        with pytest.raises(ValueError, match="was fitted with an exposure"):
            method(X)


@pytest.mark.slow
def test_the_unit_of_the_exposure_changes_nothing():
    X, y, site, years, _ = claims(500)
    auto = AutoRegressor(
        loss="poisson", effort="quick", known_sites=False, random_state=0
    )
    found = [
        auto.fit(X, y, site, exposure=e).predict(X, exposure=e)
        for e in (years, 1e6 * years)
    ]
    assert_allclose(*found, rtol=0.02)


@pytest.mark.slow
def test_few_distinct_counts_need_no_exposure_and_are_no_classes():
    X, y, site, *_ = claims(400)
    report = validate(
        linear(known_sites=False),
        X,
        y.clip(max=3),
        site,
        scoring="neg_mean_absolute_error",
    )
    assert report.forecast("observed/expected").estimate == pytest.approx(1, abs=0.05)
    assert "AutoRegressor predicts the count of events." in report.methods


@pytest.mark.slow
def test_any_regressor_learns_the_rates():
    X, y, site, years, _ = claims(600)
    y[:3] = years[:3] = 0
    report = validate(
        {"auto": linear(known_sites=False), "plain": POISSON},
        X,
        y,
        site,
        exposure=years,
    )
    old = site > 0
    fitted = sklearn.clone(POISSON).fit(
        X[old], y[old] / years[old].clip(1e-9), years[old]
    )
    expected = fitted.predict(X[~old]) * years[~old]
    assert_allclose(report.predictions["plain"][~old], expected, 1e-4, 1e-9)
    assert "Calibration" in report._repr_html_()
    with pytest.raises(ValueError, match="takes no sample_weight"):
        validate(KNeighborsRegressor(), X, y, site, exposure=years)


def test_adapting_finds_the_factor(model):
    X, y, _, years, _ = claims(2000, seed=2)
    local = adapt(model, X[:200], y[:200], exposure=years[:200] / 2)
    assert local.factor_ == pytest.approx(2, rel=0.2)
    assert 0.86 < coverage(local.predict_interval(X, exposure=years / 2), y) < 0.95
    with pytest.raises(ValueError, match="was fitted with an exposure"):
        adapt(model, X, y)
    with pytest.raises(ValueError, match="was fitted with an exposure"):
        validate(freeze(model), X, y)
    with pytest.raises(ValueError, match="was fitted without an exposure"):
        linear(known_sites=False).fit(X, y, np.arange(2000) % 2).predict(
            X, exposure=years
        )


def test_explaining_and_simplifying():
    X, y, site, years, _ = claims(3000)
    report = explain(POISSON, X, y, site, exposure=years)
    assert report.to_frame("importance").query("important").index.tolist() == ["x0"]
    short = simplify(POISSON, X, y, site, exposure=years, max_columns=1)
    score, _, ending = short.equation_.partition("\nexpected count = ")
    score = eval(score.removeprefix("score = ").replace("\n", ""), {"x0": 1})
    assert ending.startswith("exposure * exp(score)")
    assert short.predict([[1]], exposure=3) == pytest.approx(3 * np.exp(score))
    assert score == pytest.approx(0.5, abs=0.05)
    by_day = simplify(_LinearRate(), X, y, site, exposure=1e7 * years, max_columns=1)
    assert by_day.predict([[1]], exposure=1e7) == pytest.approx(np.exp(score), rel=0.01)


@pytest.mark.parametrize(
    ("y", "exposure", "message"),
    [
        ([1, 2, 0, 3], [1, 0, 0, 1], "exposure is 0 in 1 rows whose count is above 0"),
        ([1, 2, 0, 3], [1, -1, 1, 1], "not its logarithm"),
        ([1, 2, 0, 3], [1, 1, 1], "exposure"),
        ([1, -9, 0, 3], None, "never negative"),
        ([0, 0, 0, 0], None, "Every count"),
    ],
)
def test_bad_counts_are_refused(y, exposure, message):
    with pytest.raises(ValueError, match=message):
        linear().fit(np.eye(4), y, [0, 0, 1, 1], exposure=exposure)


def test_the_squared_error_takes_no_exposure():
    with pytest.raises(ValueError, match="loss='poisson'"):
        AutoRegressor().fit(np.eye(4), [1, 2, 0, 3], [0, 0, 1, 1], exposure=[1] * 4)


@pytest.mark.slow
def test_in_a_pipeline_in_a_search():
    X, y, site, years, _ = claims(600)
    pipeline = make_pipeline(make_table_encoder(), linear(known_sites=False))
    useless = {"flat": PoissonRegressor(alpha=1e6)}
    space = {"autoregressor__candidates": [useless, pipeline[-1].candidates]}
    scorer = environment_scorer(exposure_scorer(), aggregate="mean")
    for search in [
        RandomizedSearchCV(
            pipeline, space, n_iter=2, cv=GroupKFold(2), error_score="raise"
        ),
        EnvironmentSearchCV(pipeline, space, n_iter=2, cv=2, scoring=scorer),
    ]:
        with sklearn.config_context(enable_metadata_routing=True):
            search.fit(X, y, groups=site, exposure=years)
            expected = search.best_estimator_.predict(X, exposure=years)
        assert list(search.best_estimator_[-1].weights_) == ["linear"]
        assert expected.mean() == pytest.approx(y.mean(), rel=0.02)


def hospitals(spread):
    """The higher a hospital's rate, the less its exposure, and so its mean count."""
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(16), 12)
    rates = 0.02 * np.exp(np.linspace(-spread, spread, 16))
    days = np.geomspace(40_000, 2000, 16)[site] * rng.lognormal(0, 0.7, len(site))
    return rng.poisson(rates[site] * days), site, days


def test_the_report_speaks_of_rates():
    y, site, days = hospitals(0.6)
    report = validate_predictions(y, 0.02 * days, site, exposure=days)
    rates = np.bincount(site, y) / np.bincount(site, days)
    assert_allclose(report.to_frame()["rate"], rates)
    diagnosis = report.to_frame("diagnosis")
    assert_allclose(diagnosis["observed"], rates)
    assert_allclose(diagnosis["predicted"], 0.02)
    assert set(diagnosis["level"].iloc[:2]) == {"too high"}
    assert set(diagnosis["level"].iloc[-4:]) == {"too low"}
    assert set(diagnosis["level"].iloc[7:9]) == {""}
    finding = report.to_frame("findings")["finding"]["level"]
    assert "underestimates the rate in environment 15 (0.020 predicted" in finding


def test_levels_that_are_a_little_off_in_many_places_are_told():
    y, site, days = hospitals(0.15)
    report = validate_predictions(y, 0.02 * days, site, exposure=days)
    table = report.to_frame()
    is_off = (table["observed/expected low"] > 1) | (
        table["observed/expected high"] < 1
    )
    assert f"excludes 1 in {is_off.sum()} of 16" in " ".join(report.findings)


def test_label_shift_is_one_of_rates():
    def shift(spread):
        y, site, days = hospitals(spread)
        outcome = Counts(has_exposure=True)
        return describe_label_shift(
            Labels(outcome, outcome.encode(y, days), Sites.of(site))
        )

    assert shift(0) is None
    assert re.search(r"the rate runs from 0.011 \(0\) to 0.03. \(15\)", shift(0.6))
