"""A table whose classes go with the site."""

import numpy as np


def confounded(n_rows, *, share=0.1, mark=6.0, signal=1.0, seed=0):
    """Return X, y and the site, for two sites with `share` and 1 - `share` positives.

    X has three columns of unit noise. The class shifts the first by `signal`, and the
    site shifts the second by `mark`.
    """
    rng = np.random.default_rng(seed)
    site = np.arange(n_rows) % 2
    y = (rng.random(n_rows) < np.where(site, 1 - share, share)).astype(int)
    means = np.column_stack([signal * y, mark * site, np.zeros(n_rows)])
    return rng.normal(means), y, site
