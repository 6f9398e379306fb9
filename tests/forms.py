"""The forms in which users bring a table of 300 rows."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

# A frame's index that is neither sorted nor unique.
INDEX = np.arange(300)[::-1] // 2
NAMES = list("abcde")
SITES = np.array(["Oslo", "Bern", "Lima"])
DATES = np.array(["2021-03-01", "2020-01-01", "2022-01-01"], dtype="datetime64[ns]")


def read_only(array):
    array = np.array(array)
    array.flags.writeable = False
    return array


# Each takes arrays of features, classes 0 and 1, and environments 0 to 2, and returns
# X, y and groups in other types.
FORMS = {
    "lists": lambda X, y, g: (X.tolist(), y.tolist(), SITES[g].tolist()),
    "float32": lambda X, y, g: (np.asfortranarray(X, np.float32), y == 1, g * 0.5),
    "read-only": lambda X, y, g: (read_only(X.astype("f")), read_only(y), read_only(g)),
    "sparse": lambda X, y, g: (sparse.csr_matrix(X), y, DATES[g]),
    "coo": lambda X, y, g: (sparse.coo_array(X), y.astype(float), g[:, None]),
    "dates": lambda X, y, g: (
        X,
        np.sort(DATES)[y],
        [datetime.date(2020 + e, 1, 1) for e in g],
    ),
    "date objects": lambda X, y, g: (
        X,
        [datetime.date(2020, 1 + label, 1) for label in y],
        pl.Series(DATES[g]).dt.date(),
    ),
    "zoned dates": lambda X, y, g: (
        X,
        pd.Series(np.sort(DATES)[y]).dt.tz_localize("Europe/Oslo"),
        pd.Series(DATES[g]).dt.to_period("Y"),
    ),
    "intervals": lambda X, y, g: (X, pd.cut(pd.Series(y), 2), pd.cut(g, 3)),
    "pandas": lambda X, y, g: (
        pd.DataFrame(X, INDEX, NAMES),
        pd.Series(np.array(["no", "yes"])[y], INDEX),
        pd.Series(SITES[g], INDEX, dtype="category"),
    ),
    "nullable": lambda X, y, g: (
        pd.DataFrame(X, INDEX, NAMES, dtype="Float64"),
        pd.Series(y == 1, dtype="boolean"),
        pd.Series(DATES[g]).dt.tz_localize("UTC"),
    ),
    "categorical": lambda X, y, g: (
        X,
        pd.Series(y, dtype="category"),
        pd.Series(g, dtype="Int64"),
    ),
    "objects": lambda X, y, g: (X.astype(object), y.astype(object), g.astype(object)),
    "polars": lambda X, y, g: (
        pl.DataFrame(X, NAMES),
        pl.Series(y),
        pl.Series(SITES[g]).cast(pl.Categorical),
    ),
}
