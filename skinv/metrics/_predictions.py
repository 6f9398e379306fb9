"""Stored predictions that stand in for a model, when a scikit-learn scorer is called.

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
    """A stand-in for a model, whose methods take the positions of rows instead of X."""

    # What each method returned for all rows, such as {"predict_proba": ...}.
    responses: Responses
    # The model's scikit-learn tags, which say whether it is a classifier.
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
        """Return a copy whose responses have a column for each of `classes`.

        That includes any class that the model doesn't know, whose probability is 0.
        """
        responses = align_classes(self.responses, self.classes_, Multiclass(classes))
        return replace(self, responses=responses, classes_=classes)

    def __getattr__(self, name: str) -> Callable[[Indices], NDArray[Any]]:
        """Return a stored method, such as ``predict``."""
        # Look the responses up in vars(self). An object that is being unpickled has no
        # attributes yet, so self.responses would call this method again without end.
        if name not in vars(self).get("responses", ()):
            raise AttributeError(name)
        method = partial(np.take, self.responses[name], axis=0)
        # A scorer reads the method's name to learn what kind of values it returns.
        method.__name__ = name  # type: ignore[attr-defined]
        return method

    def __sklearn_tags__(self) -> Tags:
        return self.tags
