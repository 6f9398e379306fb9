"""A table whose classes go with the site."""

import numpy as np


def confounded(n_rows, *, share=0.1, mark=6.0, signal=1.0, seed=0):
    """Two sites with `share` and 1 - `share` of positives.

    The first column tells the class, the second the site, and the third nothing.
    """
    rng = np.random.default_rng(seed)
    site = np.arange(n_rows) % 2
    y = 1 * (rng.random(n_rows) < np.where(site, 1 - share, share))
    return rng.normal(np.c_[signal * y, mark * site, 0 * y]), y, site
