"""Hold a user's table as a data frame, and ask a model about changed copies of it.

`explain` and `simplify` speak of single columns by name, so they work on a pandas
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
    """Tell a pandas or polars frame from an array or a list of rows."""
    return hasattr(X, "columns")


def as_indexable(X: MatrixLike) -> MatrixLike:
    """Convert an array-like that offers nothing but ``__array__``. Leave any other."""
    if hasattr(X, "__array__") and not hasattr(X, "shape"):
        return np.asarray(X)
    return X


def as_frame(X: MatrixLike, caller: str) -> pd.DataFrame:
    """Return a frame with a fresh index. An array's columns are "x0", "x1", ..."""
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

    Those would be about rows that were made up, and not about the user's.
    """
    with quietly():
        # By way of the link, so that a decision function gives probabilities too.
        raw_scores = responder_of(outcome).raw_scores(model, X)
        return outcome.family.inverse(raw_scores)
