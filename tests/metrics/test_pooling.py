import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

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

    def density(tau):
        covariance = np.diag(variances + tau**2) + 1e5  # an all but flat prior
        likelihood = stats.multivariate_normal(
            cov=stats.Covariance.from_cholesky(np.linalg.cholesky(covariance)),
            mean=0 * values,
        ).pdf(values)
        return likelihood * stats.halfcauchy.pdf(tau, scale=scale)

    taus = np.r_[0, np.geomspace(1e-4, 1e3, 1500)]
    masses = np.array(list(map(density, taus))) * np.gradient(taus)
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
