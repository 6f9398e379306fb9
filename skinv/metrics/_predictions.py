"""Stored predictions, which stand in for the model that made them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, get_tags

from .._core._checks import MatrixLike


@dataclass(eq=False)
class Predictions:
    """A model's responses by method. It takes row numbers where the model took X."""

    responses: dict[str, NDArray[Any]]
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
        classes = model.classes_ if is_classifier(model) else None
        return cls(responses, get_tags(model), classes)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        responses = {
            name: np.concatenate([part.responses[name] for part in parts])
            for name in parts[0].responses
            if all(name in part.responses for part in parts)
        }
        return replace(parts[0], responses=responses)

    def over_classes(self, classes: NDArray[Any]) -> Self:
        """Align the columns with sorted `classes`, which may hold unknown ones."""
        if np.array_equal(classes, self.classes_):
            return self
        responses = dict(self.responses)
        columns = np.searchsorted(classes, self.classes_)
        for name in responses.keys() - {"predict"}:
            given = responses[name]
            if given.ndim == 1:  # the score of the second class against the first
                given = np.column_stack([-given, given])
            # An unknown class has no probability, and ranks below all others.
            fill = 0 if name == "predict_proba" else given.min() - 1e3
            responses[name] = np.full((len(given), len(classes)), fill, given.dtype)
            responses[name][:, columns] = given
        return replace(self, responses=responses, classes_=classes)

    def __getattr__(self, name: str) -> Callable[[NDArray[np.intp]], NDArray[Any]]:
        if name not in vars(self).get("responses", ()):
            raise AttributeError(name)
        method = partial(np.take, self.responses[name], axis=0)
        method.__name__ = name  # type: ignore[attr-defined]  # scorers go by it
        return method

    def __sklearn_tags__(self) -> Tags:
        return self.tags
