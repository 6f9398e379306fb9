"""What every adapted model shares: its original, its site, and the course of its fit.

The *original* is the fitted model that the user passed to `adapt`. `_BaseAdapted._fit`
reads the local rows and labels, lets a subclass take its steps, and records those
steps. The rest of the class hands rows on to the original, and warns if the rows don't
come from the site that the model was adapted to.
"""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, assert_all_finite, get_tags
from sklearn.utils.validation import check_is_fitted

from .._core._checks import count_rows
from .._core._environment_names import distinct_environments, row_environments
from .._core._fingerprints import digest
from .._core._nested import bind_to_rows, unwrap
from .._core._persistence import VersionedStateMixin, snapshot
from .._core._quiet import warn
from .._core._sklearn import check_params
from .._core._text import format_names, printable
from .._core._types import Indices, MatrixLike, Target
from .._outcomes import Outcome, describe_sentinels, find_sentinels, holds_amounts
from ..exceptions import EnvironmentWarning
from ..metrics import _Conformal, _ErrorSummary
from ..preprocessing import read_amounts
from ._mismatch import describe_mismatch
from ._original import Original
from ._record import Recorder
from ._sample import LocalSample


class _BaseAdapted(VersionedStateMixin, BaseEstimator):
    """A fitted model, the *original*, with an update for one site.

    A subclass defines `_outcome_of`, `_take_steps` and `_learnt_numbers`.
    """

    _outcome: Outcome  # the kind of target
    # The conformal calibration: the quantiles of the nonconformity scores, from which
    # intervals and sets are made. It is None if no held-out errors are known.
    _errors: _Conformal | None
    _validated: _ErrorSummary | None  # the original's errors in `validation`
    _is_known_site: bool  # whether the original has predictions of its own for the site

    # The next two attributes are set only in a copy that `_bind` has made for some
    # rows. `_served` is a pair: the model inside the original that predicts the rows,
    # and the rows as they reach that model, after any transformers.
    _served: Any = None
    _mismatch = ""  # a warning's text, if the rows are from the wrong site

    # The first sentence of `adaptation_`, for the case that no step is taken.
    _headline_if_unchanged: ClassVar[str]

    __metadata_request__fit = {"subjects": True, "groups": True}
    __metadata_request__predict = {"groups": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [BaseEstimator],
        "validation": "no_validation",
    }

    def __init__(self, estimator: BaseEstimator, *, validation: Any = None):
        self.estimator = estimator
        self.validation = validation

    # Fitting

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        groups: ArrayLike | None,
        *,
        subjects: ArrayLike | None,
        periods: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> None:
        """Read the local rows and labels, take the steps, and set ``adaptation_``."""
        check_params(self)
        check_is_fitted(self.estimator)
        X = _with_length(X)
        n_rows = count_rows(X)
        if n_rows == 0:
            raise ValueError("X has no rows. Pass some from the new environment.")
        self._validated = self._read_validation()
        self.adapted_to_ = self._sites_in(groups, n_rows)

        # At a site that it was trained on, an automatic estimator makes other
        # predictions, with smaller errors. Its `_known` holds what it has learnt of
        # those sites, and its `_batch` says whether these rows come from such a site.
        model, inputs = self._bound(X, groups)._served
        self._is_known_site = hasattr(model, "_known") and bool(
            model._batch.known_errors
        )
        self._outcome = self._outcome_of(model, exposure)
        original = Original(
            model, inputs, self._outcome, self._validated, self._is_known_site
        )

        recorder = Recorder()
        rows, target = self._read_labels(y, n_rows, exposure, recorder)
        sample = LocalSample.of(X, rows, target, subjects, periods)
        is_sentinel = find_sentinels(self._outcome, target)  # such as -9999
        if is_sentinel.any():
            recorder.warnings.append(describe_sentinels(target[is_sentinel]))
            sample = sample.without(is_sentinel)

        self._take_steps(original, sample, recorder)

        self.adaptation_ = recorder.finish(sample, self._headline_if_unchanged)
        for message in recorder.warnings:
            warn(message, EnvironmentWarning, stacklevel=4)  # at the call of adapt

    def _read_validation(self) -> _ErrorSummary | None:
        """Return the summary of the original's errors in `validation`, if given."""
        if self.validation is None:
            return None
        if not hasattr(self.validation, "_errors_of"):
            raise ValueError(
                "The 'validation' parameter must be a result of skinv.validate, or "
                f"None, but is a {type(self.validation).__name__}."
            )
        return self.validation._errors_of(self.estimator)

    def _read_labels(
        self,
        y: ArrayLike | None,
        n_rows: int,
        exposure: ArrayLike | None,
        recorder: Recorder,
    ) -> tuple[Indices, Target]:
        """Return the positions of the rows that have a label, and their targets."""
        if y is None:
            return np.arange(0), np.arange(0)
        outcome = self._outcome
        y = read_amounts(y, outcome.task)  # such as "$1,200"
        rows, target = outcome.read_labelled(y, n_rows, exposure)
        if len(rows) > 0 and holds_amounts(outcome.task):
            assert_all_finite(outcome.decode(target), input_name="y")
        return rows, target

    def _outcome_of(self, model: BaseEstimator, exposure: ArrayLike | None) -> Outcome:
        """Return the kind of target that the original `model` predicts."""
        raise NotImplementedError

    def _take_steps(
        self, original: Original, sample: LocalSample, recorder: Recorder
    ) -> None:
        """Learn the update and the calibration `_errors`, and record each step."""
        raise NotImplementedError

    def _learnt_numbers(self) -> list[ArrayLike]:
        """Return the fitted numbers that identify this update, for `model_id_`."""
        raise NotImplementedError

    # Handing rows to the original

    @property
    def _inner(self) -> Any:
        """The original, without any pipeline or search around it."""
        return unwrap(self.estimator, transparent=True)[1]

    def _sites_in(self, groups: ArrayLike | None, n_rows: int) -> list[Any]:
        """Return the distinct environments in `groups`, as the original spells them."""
        if groups is None:
            return []
        names = getattr(self._inner, "environments_", [None])
        return distinct_environments(row_environments(groups, n_rows, names))

    def _bind(self, X: MatrixLike, groups: ArrayLike | None) -> Self:
        """Return a copy of the adapted model that answers for just these rows.

        The original then reads the rows only once, however many methods are called.
        """
        check_is_fitted(self, "adapted_to_")
        X = _with_length(X)
        bound = snapshot(self)
        given = None if groups is None else self._sites_in(groups, count_rows(X))
        bound._mismatch = describe_mismatch(self._inner, self.adapted_to_, given)
        # The update was learnt on the original's predictions for one site, and is right
        # only for those. So the original is asked about that site, whatever `groups`
        # says.
        if not self.adapted_to_:
            groups = None
        elif len(self.adapted_to_) == 1:
            groups = self.adapted_to_[0]
        bound._served = bind_to_rows(self.estimator, X, groups)
        return bound

    def _bound(self, X: MatrixLike, groups: ArrayLike | None) -> Self:
        """Return a copy from `_bind`, and issue any warnings about the rows.

        A model that is already such a copy is returned as it is, and does not warn
        again.
        """
        if self._served is not None:
            return self
        bound = self._bind(X, groups)
        bound._warn_of_rows()
        return bound

    @property
    def _batch(self) -> Any:
        """The bound rows as an automatic estimator has read them, or else None."""
        if self._served is None:
            return None
        model, _ = self._served
        return getattr(model, "_batch", None)

    def _warn_of_rows(self) -> None:
        """Issue the original's warnings about the bound rows, and `_mismatch`."""
        if self._batch is not None:
            self._batch.warn()
        if self._mismatch:
            warn(printable(self._mismatch), EnvironmentWarning, stacklevel=4)

    # What a fitted model offers

    def check(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> Any:
        """Check a new batch as `skinv.AutoClassifier.check` does, after the update."""
        check_is_fitted(self)
        if not hasattr(self, "_check_batch"):
            raise TypeError(
                "check compares rows with a summary of the training rows, which only "
                "an automatic estimator keeps. Adapt one of those."
            )
        return self._check_batch(self, X, y, groups, exposure)

    @property
    def _check_batch(self) -> Any:
        """The original's function behind `check`. Only automatic estimators have it."""
        return self._inner._check_batch

    def _conformal(self) -> _Conformal:
        """Return the conformal calibration, or raise an error if there is none."""
        if self._errors is None:
            raise ValueError(
                "Intervals and sets need errors that the adapted model has made. Adapt "
                "it with some labels."
            )
        return self._errors

    @property
    def model_id_(self) -> str:
        check_is_fitted(self)
        sites = format_names(self.adapted_to_)
        return digest(f"{self._inner.model_id_} {sites}", *self._learnt_numbers())

    @property
    def n_features_in_(self) -> int:
        return self.estimator.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        return self.estimator.feature_names_in_

    def __getstate__(self) -> dict[str, Any]:
        # A validation holds every row's target, so only its summary is saved.
        state = super().__getstate__()
        return state | {"validation": state.get("_validated", self.validation)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        tags.target_tags.required = False
        return tags


def _with_length(X: MatrixLike) -> MatrixLike:
    """Convert an array-like that has only ``__array__``. Leave any other X as it is."""
    if hasattr(X, "shape") or hasattr(X, "__len__") or not hasattr(X, "__array__"):
        return X
    return np.asarray(X)
