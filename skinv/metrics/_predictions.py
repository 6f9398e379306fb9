"""Stored predictions that a scikit-learn scorer takes for the model that made them.

A scorer asks a model to predict every time it is called. To score many subsets or
resamples of the same rows, skinv predicts once, and hands the scorer a `Predictions`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags

from .._core._types import Indices, MatrixLike
from .._outcomes import Multiclass, Responses, align_classes


@dataclass(eq=False)
class Predictions:
    """It has the model's methods, which take positions of rows in the place of X."""

    # What each method returned for all rows, such as {"predict_proba": ...}.
    responses: Responses
    # The model's scikit-learn tags, which tell a classifier from a regressor.
    tags: Tags
    # A classifier's classes, and otherwise None.
    classes_: Any = None

    @classmethod
    def of(cls, model: BaseEstimator, X: MatrixLike, methods: Iterable[str]) -> Self:
        """Store the responses of those methods that the model has."""
        responses = {
            name: np.asarray(getattr(model, name)(X))
            for name in methods
            if hasattr(model, name)
        }
        return cls(responses, get_tags(model), getattr(model, "classes_", None))

    def over_classes(self, classes: NDArray[Any]) -> Self:
        """Give a column to each of `classes`, even one that the model doesn't know."""
        responses = align_classes(self.responses, self.classes_, Multiclass(classes))
        return replace(self, responses=responses, classes_=classes)

    def __getattr__(self, name: str) -> Callable[[Indices], NDArray[Any]]:
        """Return a stored method, such as ``predict``."""
        # Through vars, since an object that is being unpickled has no attributes yet.
        if name not in vars(self).get("responses", ()):
            raise AttributeError(name)
        method = partial(np.take, self.responses[name], axis=0)
        # A scorer reads the method's name to tell what kind of values it gets.
        method.__name__ = name  # type: ignore[attr-defined]
        return method

    def __sklearn_tags__(self) -> Tags:
        return self.tags
