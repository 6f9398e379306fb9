"""Whether the means of some columns differ between environments."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from .._core._sites import Sites, shrink
from .._core._types import Floats


def level_differences(values: NDArray[Any], sites: Sites, risk: float = 0.01) -> Floats:
    """Return the range of each column's means, or 0 where that may be chance.

    The columns share the `risk` of a false alarm, and must be of about unit size.
    """
    values, sites = values[sites.first_of_subjects], sites.take(sites.first_of_subjects)
    counts, sizes = sites.is_counted, sites.sizes[sites.is_counted]
    means, squares = (sites.mean(each)[counts] for each in (values, values * values))
    grand = sizes @ means / sizes.sum()
    pooled = sizes @ squares / sizes.sum() - grand**2
    # By its own spread about the grand mean, no wild row or rare class sways the test.
    own = squares - 2 * means * grand + grand**2
    statistic = sizes @ ((means - grand) ** 2 / np.maximum(own, pooled).clip(1e-9))
    is_real = stats.chi2.sf(statistic, len(sizes) - 1) < risk / values.shape[1]
    return np.where(is_real, np.ptp(shrink(means.T, sites.weights[counts]), axis=1), 0)
