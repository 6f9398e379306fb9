"""What every adapted model shares: its original, its site, and the validation."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from .._core._checks import count_rows
from .._core._groups import (
    are_times,
    distinct_environments,
    find_environments,
    row_environments,
)
from .._core._nested import digest, serve, unwrap
from .._core._persistence import VersionedStateMixin, snapshot
from .._core._quiet import warn
from .._core._sklearn import check_params
from .._core._text import format_names, printable
from .._core._types import MatrixLike
from ..exceptions import EnvironmentWarning
from ..metrics import _Conformal


class _BaseAdapted(VersionedStateMixin, BaseEstimator):
    _errors: _Conformal | None

    # Set only in a copy that is bound to some rows: what `serve` gave of the original,
    # and what is wrong with the rows' environments.
    _served: Any = None
    _mismatch = ""

    __metadata_request__fit = {"subjects": True, "groups": True}
    __metadata_request__predict = {"groups": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [BaseEstimator],
        "validation": "no_validation",
    }

    def __init__(self, estimator: Any, *, validation: Any = None):
        self.estimator = estimator
        self.validation = validation

    def _start(self, X: MatrixLike, groups: Any) -> tuple[Any, MatrixLike]:
        """Note the rows' site, and return the original as it serves them."""
        check_params(self)
        check_is_fitted(self.estimator)
        if not count_rows(X):
            raise ValueError("X has no rows. Pass some from the new environment.")
        if not (self.validation is None or hasattr(self.validation, "_errors_of")):
            raise ValueError(
                "The 'validation' parameter must be a result of skinv.validate, or "
                f"None, but is a {type(self.validation).__name__}."
            )
        self._validated = self.validation and self.validation._errors_of(self.estimator)
        self.adapted_to_ = self._sites_in(groups, count_rows(X))
        bound = self._bound(X, groups)
        # Whether its errors are in the units of the blend for known sites.
        model, inputs = bound._served
        self._as_known = hasattr(model, "_known") and bool(model._batch.known_errors)
        return model, inputs

    def _sites_in(self, groups: Any, n_rows: int) -> list[Any]:
        if groups is None:
            return []
        names = getattr(self._inner, "environments_", [None])
        return distinct_environments(row_environments(groups, n_rows, names))

    @property
    def _inner(self) -> Any:
        return unwrap(self.estimator, transparent=True)[1]

    def _bind(self, X: MatrixLike, groups: Any) -> Self:
        """Return a copy that answers for just these rows, as `serve` describes."""
        check_is_fitted(self, "adapted_to_")
        bound = snapshot(self)
        bound._mismatch = self._find_mismatch(groups, count_rows(X))
        # The steps correct the blend that they were learnt on, and no other.
        if not self.adapted_to_:
            groups = None
        elif len(self.adapted_to_) == 1:
            groups = self.adapted_to_[0]
        bound._served = serve(self.estimator, X, groups)
        return bound

    def _bound(self, X: MatrixLike, groups: Any) -> Self:
        if self._served is not None:
            return self
        bound = self._bind(X, groups)
        bound._warn_of_rows()
        return bound

    @property
    def _batch(self) -> Any:
        """The rows that it is bound to, if the original is an automatic estimator."""
        return self._served and getattr(self._served[0], "_batch", None)

    def _warn_of_rows(self) -> None:
        if self._batch:
            self._batch.warn()
        if self._mismatch:
            warn(printable(self._mismatch), EnvironmentWarning, stacklevel=4)

    def _find_mismatch(self, groups: Any, n_rows: int) -> str:
        """Say so if the rows are not from where the model was adapted."""
        own = np.fromiter(self.adapted_to_, object)
        given = np.fromiter(self._sites_in(groups, n_rows), object)
        if not len(own):
            if known := self._list_known(given):
                return (
                    "This model was adapted as to a new environment, but got rows from "
                    f"{known}, which its original knows. Predict those with the "
                    "original, or pass their groups to adapt."
                )
            return ""
        if len(own) > 1 and groups is None and (known := self._list_known(own)):
            return (
                f"This model was adapted to the known environments {known}, but these "
                "rows name none, and are predicted as new. Pass groups."
            )
        others = given[find_environments(given, len(given), own) < 0]
        # A later year is the same site, some time on.
        if not len(others) or are_times(np.r_[own, others]):
            return ""
        return (
            f"This model was adapted to {format_names(own)}, but got rows from "
            f"{format_names(others)}. Predict those with the original, or adapt it to "
            "them."
        )

    def _list_known(self, sites: NDArray[np.object_]) -> str:
        """Name those for which the original has predictions of their own."""
        if not len(sites) or not hasattr(self._inner, "_places"):
            return ""
        return format_names(sites[self._inner._places(sites, len(sites)) >= 0])

    @property
    def model_id_(self) -> str:
        check_is_fitted(self)
        sites = format_names(self.adapted_to_)
        return digest(f"{self._inner.model_id_} {sites}", *self._learnt())

    def _learnt(self) -> list[Any]:
        """Return numbers that tell this adaptation from another."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        """A report holds every row's target, which must not travel with a model."""
        state = super().__getstate__()
        return state | {"validation": state.get("_validated", self.validation)}

    def check(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> Any:
        """Check a new batch as `skinv.AutoClassifier.check` does, with these scores."""
        check_is_fitted(self)
        if not hasattr(self, "_check_batch"):
            raise TypeError(
                "check needs what only an automatic estimator keeps of its rows."
            )
        return self._check_batch(self, X, y, groups, exposure)

    @property
    def _check_batch(self) -> Any:
        return self._inner._check_batch

    def _conformal(self) -> _Conformal:
        if self._errors is None:
            raise ValueError(
                "Intervals and sets need errors that the adapted model has made. Adapt "
                "it with some labels."
            )
        return self._errors

    @property
    def n_features_in_(self) -> int:
        return self.estimator.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        return self.estimator.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        tags.target_tags.required = False
        return tags
