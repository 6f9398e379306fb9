"""Find the reading of cells that a fitted model carries."""

from sklearn.base import BaseEstimator

from .._core._nested import unwrap
from ._cells import Column
from ._inputs import ReadsTables


def reading_of(model: BaseEstimator) -> list[Column]:
    """Return a model's columns, or none unless a table encoder gets X first."""
    steps, last = unwrap(model)
    first = steps[0] if steps else last
    if isinstance(first, ReadsTables):
        return first.columns_
    if hasattr(first, "adaptation_"):
        return reading_of(first.estimator)
    if first is not model:  # a pipeline may start with another
        return reading_of(first)
    encoder = getattr(model, "encoder_", None)
    return encoder.columns_ if isinstance(encoder, ReadsTables) else []
