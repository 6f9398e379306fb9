"""What every adapted model shares: its original, and that one's validation."""

from typing import Any, ClassVar

from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from .._core._checks import MatrixLike, count_rows
from .._core._persistence import VersionedStateMixin
from .._core._sklearn import check_params
from ..metrics import _Conformal


class _BaseAdapted(VersionedStateMixin, BaseEstimator):
    _errors: _Conformal | None

    __metadata_request__fit = {"subjects": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [BaseEstimator],
        "validation": "no_validation",
    }

    def __init__(self, estimator: Any, *, validation: Any = None):
        self.estimator = estimator
        self.validation = validation

    def _check_and_read(self, X: MatrixLike) -> None:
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

    def __getstate__(self) -> dict[str, Any]:
        """A report holds every row's target, which must not travel with a model."""
        state = super().__getstate__()
        return state | {"validation": state.get("_validated", self.validation)}

    def check(self, X: MatrixLike, y: Any = None, *, exposure: Any = None) -> Any:
        """Check a new batch as `skinv.AutoClassifier.check` does, with these scores."""
        check_is_fitted(self)
        if not hasattr(self.estimator, "_check"):
            raise TypeError(
                "check needs what only an automatic estimator keeps of its rows."
            )
        return self.estimator._check(self, X, y, exposure)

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
