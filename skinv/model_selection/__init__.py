"""Splitters, search spaces and a search that keep track of environments."""

from ._infer import infer_environments
from ._search import EnvironmentSearchCV
from ._space import search_space
from ._split import ForwardEnvironmentSplit, HoldOutEnvironment, WithinEnvironmentKFold

__all__ = [
    "EnvironmentSearchCV",
    "ForwardEnvironmentSplit",
    "HoldOutEnvironment",
    "WithinEnvironmentKFold",
    "infer_environments",
    "search_space",
]
