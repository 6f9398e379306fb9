"""Stored predictions, which stand in for the model that made them."""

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
    """A model's responses by method. It takes row numbers where the model took X."""

    responses: Responses
    tags: Tags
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
        """Give a column to each of `classes`, which may hold unknown ones."""
        responses = align_classes(self.responses, self.classes_, Multiclass(classes))
        return replace(self, responses=responses, classes_=classes)

    def __getattr__(self, name: str) -> Callable[[Indices], NDArray[Any]]:
        if name not in vars(self).get("responses", ()):
            raise AttributeError(name)
        method = partial(np.take, self.responses[name], axis=0)
        method.__name__ = name  # type: ignore[attr-defined]  # scorers go by it
        return method

    def __sklearn_tags__(self) -> Tags:
        return self.tags
