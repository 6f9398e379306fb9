"""A short equation that stands in for a model."""

from __future__ import annotations

import math
import warnings
from numbers import Integral
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._core._groups import encode_groups
from .._core._nested import takes_exposure
from .._core._persistence import VersionedStateMixin, fitted_aside
from .._core._routing import fit_routed
from .._core._sklearn import Interval, check_params
from .._core._subjects import read_subjects
from .._core._text import format_names, printable
from .._core._types import Floats, MatrixLike
from .._outcomes import (
    Binary,
    Survival,
    estimator_task,
    exposure_for,
    responder_of,
    training_target,
    wording_of,
)
from ..exceptions import ColumnWarning
from ..preprocessing import read_amounts, read_table, schema_of, screen_columns
from ..preprocessing._encoder import _TableEncoder
from ..preprocessing._identifiers import find_subjects
from ..preprocessing._screening import sample_rows
from ._importance import predict
from ._rows import as_frame
from ._terms import _Terms, choose_terms, fit_line

_DIGITS = 4


class _Simplified(VersionedStateMixin, BaseEstimator):
    __metadata_request__fit = {"groups": True, "subjects": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [BaseEstimator],
        "max_columns": [Interval(Integral, 1, None, closed="left")],
        "pos_label": "no_validation",
    }

    def __init__(
        self, estimator: BaseEstimator, *, max_columns: int = 5, pos_label: Any = None
    ):
        self.estimator = estimator
        self.max_columns = max_columns
        self.pos_label = pos_label

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
    ) -> Self:
        """Fit a copy of the estimator, and then the equation to its predictions.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        groups, subjects : array-like of shape (n_samples,), default=None
            Each row's environment and subject, for an estimator that takes them.

        Returns
        -------
        self
        """
        with fitted_aside(self) as model:
            model._fit(X, y, groups, subjects)
        return self

    def _fit(
        self, X: MatrixLike, y: Any, groups: Any, subjects: Any, **options: Any
    ) -> None:
        check_params(self)
        self.__dict__.pop("_comparison", None)
        frame, y = as_frame(X, "simplify"), read_amounts(y, estimator_task(self))
        outcome, target = training_target(self, y, np.ones(len(frame)), **options)
        self._outcome = outcome.with_event(self.pos_label, target)
        outcome = self._outcome if isinstance(outcome, Survival) else outcome
        given = {"groups": groups, "subjects": subjects, **outcome.metadata(target)}
        params = {name: value for name, value in given.items() if value is not None}
        full = fit_routed(clone(self.estimator), X, outcome.decode(target), params)

        sites = None
        if groups is not None:
            sites = encode_groups(groups, len(frame), "simplify")[1]
        known = read_subjects(subjects, len(frame))
        people = find_subjects(read_table(frame).columns, sites, known)
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            # A user's model may have counted rows, and not subjects.
            encoder = _TableEncoder(columns=schema_of(full))
            reading = encoder.fit(frame, subjects=people).columns_
        columns = read_table(frame, reading).columns
        suspects = screen_columns(columns, outcome.for_encoder(target), sites, subjects)
        rows = sample_rows(len(frame), 100)
        usable = {
            n: v[rows] for n, v in columns.items() if not suspects.get(n, (0, 0))[1]
        }
        sample = frame.iloc[rows] if hasattr(X, "columns") else frame.to_numpy()[rows]
        prediction = predict(outcome, full, sample).reshape(len(rows), -1)
        shown = wording_of(self._outcome).shown_prediction(target)[0]
        wanted = prediction[:, [shown]] if prediction.shape[1] == 2 else prediction

        # Rates are fitted over their mean, so that the exposure's unit changes nothing.
        level = wanted.mean() if takes_exposure(self) else 1
        wanted = wanted / level
        self._terms = choose_terms(
            self._outcome, usable, reading, wanted, self.max_columns
        )
        self.columns_ = [terms.name for terms in self._terms]
        self._names = list(map(str, frame.columns))
        self.encoder_ = _TableEncoder(
            columns=[c for c in reading if c.name in self.columns_]
        )
        self.n_features_in_ = frame.shape[1]
        if self.columns_:
            with warnings.catch_warnings(action="ignore", category=ColumnWarning):
                self.encoder_.fit(self._chosen(frame), subjects=people)
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array(self._names, dtype=object)
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            design = self._design(frame.iloc[rows])
        coef = fit_line(self._outcome, design, wanted)
        coef[0] += np.log(level)
        self._coef = _rounded(coef, design, self._outcome.family.unit(wanted))

    def _chosen(self, X: MatrixLike) -> pd.DataFrame:
        """Take the columns by name, or from an array of all or of just those."""
        frame = as_frame(X, type(self).__name__).rename(columns=str)
        if not hasattr(X, "columns"):
            is_whole = frame.shape[1] == len(self._names)
            if not is_whole and frame.shape[1] != len(self.columns_):
                raise ValueError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is "
                    f"expecting {len(self._names)} features as input, or its columns_."
                )
            frame = frame.set_axis(self._names if is_whole else self.columns_, axis=1)
        if absent := [name for name in self.columns_ if name not in frame]:
            raise ValueError(
                f"X lacks {format_names(absent)}, which the equation needs."
            )
        return frame[self.columns_]

    def _design(self, X: MatrixLike) -> Floats:
        frame, parts = self._chosen(X), []
        if self.columns_:
            read = zip(self._terms, self.encoder_._read_new(frame), strict=True)
            for terms, values in read:
                _warn_of_others(terms, values)
                parts.append(terms.design(values))
        return np.hstack([np.ones((len(frame), 1)), *parts])

    def _predict(self, X: MatrixLike) -> Floats:
        check_is_fitted(self)
        return self._outcome.family.inverse(self._design(X) @ self._coef)

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Work out the equation. X needs only the ``columns_``."""
        return responder_of(self._outcome).as_responses(self._predict(X))["predict"]

    @property
    def comparison_(self) -> pd.DataFrame:
        if not hasattr(self, "_comparison"):
            raise AttributeError("Only skinv.simplify measures the comparison_.")
        columns = ["metric", "full", "short", "lost", "low", "high"]
        return pd.DataFrame(self._comparison, columns=columns).set_index("metric")

    @property
    def equation_(self) -> str:
        check_is_fitted(self)
        texts, lines = [text for terms in self._terms for text in terms.texts()], []
        names, ending = self._words()
        for name, (intercept, *slopes) in zip(names, self._coef.T, strict=True):
            lines.append(f"{name} = {intercept:.12g}")
            pairs = zip(slopes, texts, strict=True)
            lines += [
                f"    {'+-'[int(b < 0)]} {abs(b):.12g} * {text}" for b, text in pairs
            ]
        lines += ending + [rule for terms in self._terms for rule in terms.rule()]
        if any(text.startswith("[") for text in texts):
            lines.append("A term in square brackets is 1 where it is true, and else 0.")
        return "\n".join(lines)

    def _words(self) -> tuple[list[str], list[str]]:
        """Return the names of the sums, and the lines that make predictions of them."""
        return ["prediction"], []

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_coef")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _warn_of_others(terms: _Terms, values: NDArray[Any]) -> None:
    n_others = terms.marks_others(values).sum()
    if not n_others:
        return
    taken = "the average of its levels" if terms.shares else "its commonest level"
    warnings.warn(
        f"In {n_others:,} of the rows, {terms.name!r} is missing or has a level that "
        f"the equation lacks, and counts as {taken}. If that is wrong, spell those "
        "cells as in training.",
        ColumnWarning,
        stacklevel=5,
    )


def _rounded(coef: Floats, design: Floats, unit: float) -> Floats:
    """Round the slopes, and let the intercept make up for that."""
    short = np.vectorize(lambda value: float(f"{value:.{_DIGITS}g}"))(coef)
    intercept = coef[0] + design.mean(axis=0)[1:] @ (coef - short)[1:]
    short[0] = intercept.round(_DIGITS - 1 - math.floor(math.log10(unit)))
    return short


class SimplifiedClassifier(ClassifierMixin, _Simplified):
    """A logistic equation in a few columns, fitted to a classifier's probabilities.

    `skinv.simplify` returns it fitted, and also measures what it loses.

    Parameters
    ----------
    estimator : classifier
    max_columns : int, default=5
    pos_label : one of two classes, default=None
        The event whose risk the equation gives, as in `skinv.validate`.

    Attributes
    ----------
    columns_ : list of str
        The columns that it needs, in the order in which they were chosen.
    equation_ : str
        The whole model in the columns' own units, with the digits that it computes by.
    comparison_ : DataFrame
        From `skinv.simplify` only. By metric, the ``full`` and the ``short`` model's
        mean over held-out environments, and what is ``lost``, with its 95% interval.
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    See Also
    --------
    skinv.simplify : Makes it.
    SimplifiedRegressor : The same for a continuous target.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.inspection import SimplifiedClassifier
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 3))
    >>> model = SimplifiedClassifier(LogisticRegression(), max_columns=1)
    >>> model.fit(X, X[:, 2] > rng.normal(size=500)).columns_
    ['x2']
    """

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Return the probabilities, one column for each of ``classes_``."""
        return self._predict(X)

    def _words(self) -> tuple[list[str], list[str]]:
        if isinstance(self._outcome, Binary):
            event = printable(self._outcome.label)
            return ["score"], [f"probability of {event} = 1 / (1 + exp(-score))"]
        ending = "A class's probability is exp(its score) over the sum of that for all."
        return [f"score of {printable(label)}" for label in self.classes_], [ending]


class SimplifiedRegressor(RegressorMixin, _Simplified):
    """A linear equation in a few columns, fitted to a regressor's predictions.

    Its parameters and attributes are those of `SimplifiedClassifier`.

    See Also
    --------
    skinv.simplify : Makes it.
    SimplifiedClassifier : The same for classes.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> from skinv.inspection import SimplifiedRegressor
    >>> X = np.arange(200).reshape(100, 2) % [7, 11]
    >>> y = 3 + 2 * X[:, 0] + X[:, 1]
    >>> print(SimplifiedRegressor(LinearRegression()).fit(X, y).equation_)
    prediction = 3
        + 2 * x0
        + 1 * x1
    Keep x0 between 0 and 6, and take it as 3 if it is missing.
    Keep x1 between 0 and 10, and take it as 5 if it is missing.
    """


class SimplifiedRate(SimplifiedRegressor):
    """A log-linear equation in a few columns, fitted to a model's rates of a count.

    Its parameters and attributes are those of `SimplifiedClassifier`.

    See Also
    --------
    skinv.simplify : Makes it.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import PoissonRegressor
    >>> from skinv.inspection import SimplifiedRate
    >>> X, years = np.arange(100).reshape(-1, 1) % 2, np.full(100, 3)
    >>> model = SimplifiedRate(PoissonRegressor(alpha=0))
    >>> model.fit(X, 3 + 3 * X[:, 0], exposure=years).predict([[1]], exposure=5).round()
    array([10.])
    """

    __metadata_request__fit = {"groups": True, "subjects": True, "exposure": True}
    __metadata_request__predict = {"exposure": True}
    _takes_exposure = True

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Self:
        """Fit as `SimplifiedClassifier.fit` does, to counts over that exposure."""
        with fitted_aside(self) as model:
            model._fit(X, y, groups, subjects, exposure=exposure)
        return self

    def predict(self, X: MatrixLike, exposure: ArrayLike | None = None) -> Floats:
        """Return the expected counts. If it learnt from an exposure, it needs one."""
        return (rates := self._predict(X)) * exposure_for(
            type(self).__name__, self._outcome, exposure, len(rates)
        )

    def _words(self) -> tuple[list[str], list[str]]:
        return ["score"], ["expected count = exposure * exp(score)"]


class SimplifiedSurvival(_Simplified):
    """A logistic equation in a few columns, fitted to a model's risks by one time.

    Beside `horizon`, its parameters and attributes are those of `SimplifiedClassifier`,
    and `pos_label` is the cause.

    Parameters
    ----------
    horizon : float, default=None
        None is the time by which half of the events have happened.

    See Also
    --------
    skinv.simplify : Makes it.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skinv import AutoSurvival
    >>> from skinv.inspection import SimplifiedSurvival
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(600, 3))
    >>> y = pd.DataFrame({"time": rng.exponential(np.exp(X[:, 2])), "event": 1})
    >>> full = AutoSurvival(effort="quick")
    >>> model = SimplifiedSurvival(full, max_columns=1, horizon=1)
    >>> model.fit(X, y, groups=np.arange(600) % 3).columns_
    ['x2']
    """

    _parameter_constraints = {
        **_Simplified._parameter_constraints,
        "horizon": "no_validation",
    }

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        max_columns: int = 5,
        pos_label: Any = None,
        horizon: float | None = None,
    ):
        super().__init__(estimator, max_columns=max_columns, pos_label=pos_label)
        self.horizon = horizon

    def _fit(
        self, X: MatrixLike, y: Any, groups: Any, subjects: Any, **options: Any
    ) -> None:
        super()._fit(X, y, groups, subjects, horizon=self.horizon)

    def predict(self, X: MatrixLike) -> Floats:
        """Return each row's risk by the horizon. X needs only the ``columns_``."""
        return self._predict(X)[:, 1]

    def predict_risk(self, X: MatrixLike, times: ArrayLike, cause: int = 1) -> Floats:
        """Return the same as a column for each time, which must be the horizon."""
        risks, outcome = self.predict(X), cast(Survival, self._outcome)
        if cause != outcome.cause or np.any(np.ravel(times) != outcome.horizon):
            raise ValueError(
                f"SimplifiedSurvival gives only {wording_of(outcome).subject(None)}. "
                "For another time or cause, use the full model, or simplify it anew."
            )
        return np.tile(risks[:, None], np.size(times))

    def _words(self) -> tuple[list[str], list[str]]:
        return ["score"], [
            f"{wording_of(self._outcome).column_names()[0]} = 1 / (1 + exp(-score))"
        ]
