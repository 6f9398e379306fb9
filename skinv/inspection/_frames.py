"""Hold a user's table as a data frame, and get predictions for altered copies of it.

`explain` and `simplify` refer to single columns by name, so they work on a pandas
frame, whatever form X came in.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from .._core._quiet import quietly
from .._core._types import Floats, MatrixLike
from .._outcomes import Outcome, responder_of


def is_frame(X: MatrixLike) -> bool:
    """Return True for a pandas or polars frame, and False for an array or a list."""
    return hasattr(X, "columns")


def as_indexable(X: MatrixLike) -> MatrixLike:
    """Convert X to an array if it offers only ``__array__``, and else return X."""
    if hasattr(X, "__array__") and not hasattr(X, "shape"):
        return np.asarray(X)
    return X


def as_frame(X: MatrixLike, caller: str) -> pd.DataFrame:
    """Return X as a pandas frame whose rows are numbered from 0.

    An array's columns are named "x0", "x1" and so on. `caller` is the name of the
    public function, for error messages.
    """
    if is_frame(X):
        frame = X if isinstance(X, pd.DataFrame) else X.to_pandas()
        return frame.reset_index(drop=True)
    if sparse.issparse(X):
        raise ValueError(
            f"{caller} takes no sparse matrix. Pass a data frame or a dense array, "
            "such as X.toarray()."
        )
    X = as_indexable(X)
    if np.ndim(X) != 2:
        raise ValueError(
            f"{caller} needs a table, but X has the shape {np.shape(X)}. Reshape your "
            "data to a data frame or a dense array of shape (rows, columns)."
        )
    frame = pd.DataFrame(X)
    return frame.set_axis([f"x{i}" for i in frame.columns], axis="columns")


def predict_quietly(outcome: Outcome, model: BaseEstimator, X: MatrixLike) -> Floats:
    """Return probabilities, values, rates or risks, without the model's warnings.

    The callers pass altered rows, so any warning would not be about the user's data.
    """
    with quietly():
        # Get raw scores and invert the link function, so that a model with only a
        # decision function gives probabilities too.
        raw_scores = responder_of(outcome).raw_scores(model, X)
        return outcome.family.inverse(raw_scores)
