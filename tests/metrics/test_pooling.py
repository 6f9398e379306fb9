import numpy as np
import pytest
from numpy.testing import assert_allclose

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


def test_the_published_example():
    """Viechtbauer, Journal of Statistical Software 36(3), 2010."""
    pooled = RandomEffects.fit(*log_risk_ratios())
    assert (round(pooled.mean, 4), round(pooled.tau**2, 4)) == (-0.7145, 0.3132)


# From metafor 4.8.0: r <- rma(y, v, method="REML", test="adhoc"), with its b, se, tau2
# and 95% interval, and then predict(r, pi.type="riley", level=90).
@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            log_risk_ratios(),
            [-0.714532, 0.180792, 0.313243, -1.108444, -0.320621, -1.770795, 0.341730],
        ),
        (
            ([1.9, 1.2, 0.7, 1.5], np.square([0.16, 0.2, 0.4, 0.19])),
            [1.403388, 0.236118, 0.151325, 0.651956, 2.154819, 0.074629, 2.732146],
        ),
        (
            ([0.5, 0.52, 0.49, 0.51, 0.5], np.square([0.1, 0.2, 0.1, 0.3, 0.15])),
            [0.498614, 0.059702, 0, 0.332854, 0.664374, 0.358113, 0.639115],
        ),
        (
            ([-3, 0.1, 0.2, 0.15, 8, 0.05], np.square([2, 0.01, 0.02, 0.05, 5, 0.3])),
            [0.146283, 0.039008, 0.002687, 0.046011, 0.246556, 0.007990, 0.284576],
        ),
    ],
)
def test_it_agrees_with_metafor(given, expected, unit):
    pooled = RandomEffects.fit(np.multiply(given[0], unit), given[1] * unit**2)
    found = [pooled.mean, pooled.error, pooled.tau**2 / unit]
    found += [*pooled.mean_interval(0.95), *pooled.new_interval(0.9)]
    assert_allclose(np.divide(found, unit), expected, atol=2e-6)
