import pickle
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from skinv._core._sites import Sites
from skinv._outcomes import (
    Binary,
    Continuous,
    Counts,
    _Estimates,
    evaluator_of,
    responder_of,
)
from skinv.metrics._estimates import Forecast, forecast
from skinv.metrics._pooling import RandomEffects

# The 13 trials of the BCG vaccine (Colditz et al., 1994): ill and well among the
# vaccinated, and among the controls.
BCG = np.array(
    [
        [4, 6, 3, 62, 33, 180, 8, 505, 29, 17, 186, 5, 27],
        [119, 300, 228, 13536, 5036, 1361, 2537, 87886, 7470, 1699, 50448, 2493, 16886],
        [11, 29, 11, 248, 47, 372, 10, 499, 45, 65, 141, 3, 29],
        [128, 274, 209, 12619, 5761, 1079, 619, 87892, 7232, 1600, 27197, 2338, 17825],
    ]
)


def log_risk_ratios():
    a, b, c, d = BCG
    return np.log(a / (a + b) / (c / (c + d))), 1 / a - 1 / (a + b) + 1 / c - 1 / (
        c + d
    )


def by_quadrature(values, variances, scale):
    """Return the distribution functions of tau, the mean and a new value."""
    taus = np.r_[0, np.geomspace(1e-4, 1e3, 1500)]
    # The values' joint normal density, with an all but flat prior on their mean.
    covariances = np.diag(variances) + taus[:, None, None] ** 2 * np.eye(len(values))
    covariances += 1e5
    distances = np.linalg.solve(covariances, values[None, :, None])[:, :, 0] @ values
    likelihoods = np.exp(-(distances + np.linalg.slogdet(covariances)[1]) / 2)
    masses = likelihoods * stats.halfcauchy.pdf(taus, scale=scale) * np.gradient(taus)
    masses /= masses.sum()
    weights = 1 / (variances + taus[:, None] ** 2)
    means, squares = weights @ values / weights.sum(axis=1), 1 / weights.sum(axis=1)
    return (
        lambda tau: np.interp(tau, taus, masses.cumsum() - masses / 2),
        lambda mean: masses @ stats.norm.cdf(mean, means, np.sqrt(squares)),
        lambda new: masses @ stats.norm.cdf(new, means, np.sqrt(squares + taus**2)),
    )


@pytest.mark.parametrize(
    ("values", "variances"),
    [
        log_risk_ratios(),
        ([1.9, 1.2], np.square([0.16, 0.2])),
        ([0.5, 0.52, 0.49, 0.51, 0.5], np.square([0.1, 0.2, 0.1, 0.3, 0.15])),
        ([-3, 0.1, 0.2, 0.15, 8, 0.05], np.square([2, 0.01, 0.02, 0.05, 5, 0.3])),
    ],
)
def test_it_agrees_with_quadrature_in_any_unit(values, variances):
    values = np.array(values)
    of_tau, of_mean, of_new = by_quadrature(values, variances, 0.3)
    for unit in 1, 1e-9, 1e9:
        pooled = RandomEffects.fit(values * unit, variances * unit**2, 0.3 * unit)
        shares = [of_tau(pooled.tau / unit), of_mean(pooled.mean / unit)]
        shares += [of_mean(end / unit) for end in pooled.mean_interval(0.95)]
        shares += [of_new(end / unit) for end in pooled.new_interval(0.9)]
        assert_allclose(shares, [0.5, 0.5, 0.025, 0.975, 0.05, 0.95], atol=3e-4)


def test_environments_that_agree_by_luck_still_leave_room_for_the_next():
    pooled = RandomEffects.fit(np.zeros(16), np.full(16, 0.04), 0.3)
    assert pooled.tau > 0.02
    assert pooled.new_interval(0.9)[1] > 1.2 * 1.645 * 0.2 / 4


def clinics(rng, large):
    """Return each row's site: the `large` ones, and 48 clinics of 1 to 21 rows."""
    sizes = [*large, *rng.integers(1, 22, 48)]
    return np.repeat(np.arange(len(sizes)), sizes)


def events(rng, n, slope=0.0):
    risk = special.expit(-2.94 + slope * rng.normal(size=n))
    prediction = np.c_[1 - risk, risk]
    return Binary(np.arange(2)), 1 * (rng.random(n) < risk), prediction


def amounts(rng, n):
    x = rng.normal(size=n)
    return Continuous(), x + rng.normal(size=n), x


def counts(rng, n):
    means = 0.05 * rng.lognormal(0, 0.7, n)
    return Counts(), Counts().encode(rng.poisson(means)), means


def measured(make, rng, site):
    outcome, target, prediction = make(rng, len(site))
    sites = Sites.of(site)
    return evaluator_of(outcome).measure(
        target, responder_of(outcome).as_responses(prediction), sites
    ), sites


@pytest.mark.slow
@pytest.mark.parametrize(("large", "slack"), [([1500, 1500], 0.08), ([], 0.2)])
@pytest.mark.parametrize("make", [events, partial(events, slope=0.9), amounts, counts])
def test_tiny_clinics_bias_no_forecast(make, large, slack):
    rng = np.random.default_rng(0)
    truths, _ = measured(make, rng, np.zeros(100_000, int))
    samples = [measured(make, rng, clinics(rng, large)) for _ in range(12)]
    for metric, found in truths.items():
        if np.isnan(truth := found.values.item()):  # a constant risk has no slope
            continue
        estimates, lows, highs = np.transpose(
            [
                forecast(each[metric], sites.is_counted, 0.9)[:3]
                for each, sites in samples
            ]
        )
        unit = abs(truth) if found.scale == "log" else 1
        if large or "slope" not in metric:  # 30 events in 48 clinics can't tell one
            assert abs(np.median(estimates) - truth) < slack * unit, metric
        assert np.sum((lows < truth) & (truth < highs)) >= 10, metric
        if found.scale == "log":
            assert np.median(highs / lows) < 5, metric


@pytest.mark.parametrize("make", [events, partial(events, slope=0.9), amounts, counts])
def test_of_tiny_clinics_alone_a_loss_is_forecast_as_their_rows_have_it(make):
    rng = np.random.default_rng(0)
    ratios = defaultdict(list)
    for _ in range(12):
        site = clinics(rng, [])
        outcome, target, prediction = make(rng, len(site))
        responses = responder_of(outcome).as_responses(prediction)
        sites = Sites.of(site)
        whole = evaluator_of(outcome).measure(target, responses, sites.as_one())
        for metric, found in (
            evaluator_of(outcome).measure(target, responses, sites).items()
        ):
            if found.power or metric == "r2":
                estimate = forecast(found, sites.is_counted, 0.9).estimate
                ratios[metric].append(estimate / whole[metric].values.item())
    assert ratios
    for metric, each in ratios.items():
        assert np.mean(each) == pytest.approx(1, abs=0.05), metric


def test_a_slope_through_two_points_does_not_decide_the_forecast():
    rng = np.random.default_rng(0)
    outcome, target, prediction = amounts(rng, 202)
    prediction[-1] = prediction[-2] + 1e-4
    sites = Sites.of(np.arange(202) // 5)
    found = evaluator_of(outcome).measure(
        target, responder_of(outcome).as_responses(prediction), sites
    )["slope"]
    assert abs(found.values[-1]) > 1000
    assert forecast(found, sites.is_counted, 0.9).estimate == pytest.approx(1, abs=0.3)


def test_one_wild_row_in_a_small_site_does_not_decide_the_forecast():
    errors = np.random.default_rng(0).normal(size=200)
    errors[0] = 1e4
    sites = Sites.of(np.arange(200) % 20)
    found = _Estimates.of_losses(errors**2, sites, 0.5)
    assert 0.7 < forecast(found, sites.is_counted, 0.9).estimate < 2


def test_a_forecast_stays_where_released_pickles_name_it():
    assert pickle.loads(b"cskinv.metrics._estimates\nForecast\n.") is Forecast
    assert Forecast.__module__ == "skinv.metrics._estimates"
