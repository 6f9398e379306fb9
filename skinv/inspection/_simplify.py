"""A short equation that stands in for a model."""

from __future__ import annotations

import math
import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._core._checks import MatrixLike, as_seed
from .._core._persistence import VersionedStateMixin, fitted_aside
from .._core._routing import fit_routed
from .._core._sklearn import Interval, check_params
from .._core._text import format_names, printable
from .._outcomes import estimator_task, training_target
from ..exceptions import ColumnWarning
from ..metrics._comparison import mean_gain
from ..metrics._names import everyday
from ..preprocessing import find_suspects, read_amounts, read_table, reading_of
from ..preprocessing._encoder import _TableEncoder
from ..preprocessing._suspects import sample_rows
from ._importance import predict
from ._rows import HeldOutModels, as_frame
from ._terms import choose_terms, fit_line

_Floats = NDArray[np.float64]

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

    def _fit(self, X: MatrixLike, y: Any, groups: Any, subjects: Any) -> None:
        check_params(self)
        self.__dict__.pop("comparison_", None)
        frame, y = as_frame(X, "simplify"), read_amounts(y, estimator_task(self))
        outcome, target = training_target(self, y, np.ones(len(frame)))
        self._outcome = outcome.with_event(self.pos_label, target)
        given = {"groups": groups, "subjects": subjects}
        params = {name: value for name, value in given.items() if value is not None}
        full = fit_routed(clone(self.estimator), X, outcome.decode(target), params)

        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            reading = reading_of(full) or _TableEncoder().fit(frame).columns_
        columns = read_table(frame, reading).columns
        suspects = find_suspects(columns, outcome.decode(target), None, subjects)
        rows = sample_rows(len(frame), 100)
        usable = {
            n: v[rows] for n, v in columns.items() if not suspects.get(n, (0, 0))[1]
        }
        sample = frame.iloc[rows] if hasattr(X, "columns") else frame.to_numpy()[rows]
        prediction = predict(outcome, full, sample).reshape(len(rows), -1)
        shown = self._outcome.shown_prediction(target)[0]
        wanted = prediction[:, [shown]] if prediction.shape[1] == 2 else prediction

        self._terms = choose_terms(self._outcome, usable, wanted, self.max_columns)
        self.columns_ = [terms.name for terms in self._terms]
        self._names = list(map(str, frame.columns))
        self.encoder_ = _TableEncoder(
            columns=[c for c in reading if c.name in self.columns_]
        )
        self.n_features_in_ = frame.shape[1]
        if self.columns_:
            with warnings.catch_warnings(action="ignore", category=ColumnWarning):
                self.encoder_.fit(self._chosen(frame))
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array(self._names, dtype=object)
        design = self._design(frame.iloc[rows])
        self._coef = _rounded(
            fit_line(self._outcome, design, wanted), design, self._outcome.unit(wanted)
        )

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

    def _design(self, X: MatrixLike) -> _Floats:
        frame, parts = self._chosen(X), []
        if self.columns_:
            read = zip(self._terms, self.encoder_._read_new(frame), strict=True)
            parts = [terms.design(values) for terms, values in read]
        return np.hstack([np.ones((len(frame), 1)), *parts])

    def _predict(self, X: MatrixLike) -> _Floats:
        check_is_fitted(self)
        return self._outcome.inverse(self._design(X) @ self._coef)

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Work out the equation. X needs only the ``columns_``."""
        prediction = self._predict(X)
        return self._outcome.decode(self._outcome.decide(prediction))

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


def _rounded(coef: _Floats, design: _Floats, unit: float) -> _Floats:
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

    def predict_proba(self, X: MatrixLike) -> _Floats:
        """Return the probabilities, one column for each of ``classes_``."""
        return self._predict(X)

    def _words(self) -> tuple[list[str], list[str]]:
        if self._outcome.has_risks:
            event = printable(self._outcome.label)  # type: ignore[attr-defined]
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


_KINDS = {"classification": SimplifiedClassifier, "regression": SimplifiedRegressor}


def simplify(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    max_columns: int = 5,
    subjects: ArrayLike | None = None,
    pos_label: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    random_state: int | np.random.RandomState | None = 0,
) -> SimplifiedClassifier | SimplifiedRegressor:
    """Turn a model into an equation that can be printed and worked by hand.

    Columns are added one at a time, each as a line, a line with one bend or a table of
    levels, so as to follow the model's predictions. The whole procedure is repeated in
    five folds of held-out environments, to measure what it loses there.

    Parameters
    ----------
    estimator : classifier or regressor
        Of any kind. It is fitted anew, unless `skinv.freeze` has wrapped it.
    X : data frame or array-like of shape (n_samples, n_features)
        The table as the estimator takes it. Dates and free text get no terms.
    y : array-like of shape (n_samples,)
    groups : array-like of shape (n_samples,)
        Each row's environment.
    max_columns : int, default=5
        It takes fewer if more would add next to nothing.
    subjects, pos_label, n_jobs, verbose, random_state
        As in `explain`.

    Returns
    -------
    skinv.inspection.SimplifiedClassifier or skinv.inspection.SimplifiedRegressor
        Fitted, with ``columns_``, ``equation_`` and ``comparison_``.

    See Also
    --------
    explain : Says which columns the full model needs.
    skinv.inspection.SimplifiedClassifier : The result.

    References
    ----------
    Harrell, "Regression Modeling Strategies", 2nd edition, section 5.5, 2015.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv import simplify
    >>> rng = np.random.default_rng(0)
    >>> X, site = rng.normal(size=(900, 4)), np.arange(900) % 3
    >>> y = 2 * X[:, 3] + X[:, 1] > rng.logistic(size=900)
    >>> short = simplify(LogisticRegression(), X, y, site, max_columns=2)
    >>> short.columns_, bool(short.comparison_["lost"]["AUC"] < 0.01)
    (['x3', 'x1'], True)
    """
    held_out = HeldOutModels(
        estimator, X, y, groups, "simplify", as_seed(random_state), subjects
    )
    data, outcome = held_out.data, held_out.labels.outcome
    options: Any = {"max_columns": max_columns, "pos_label": pos_label}
    make = _KINDS[outcome.task]
    short = data.fit(make(held_out.estimator, **options), None)[0]
    held_out.fit(n_jobs=n_jobs, verbose=verbose)
    parts = []
    for full, (train, test) in zip(held_out.models, held_out.splits, strict=True):
        model = data.fit(make(FrozenEstimator(full), **options), train)[0]
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            parts.append(outcome.response(model, data.take(model, test)[0]))
    record = held_out.fits.record.with_prediction("short one", np.concatenate(parts))
    pair, rows = (held_out.name, "short one"), []
    ours, theirs = map(record.measure, pair)
    for metric in dict.fromkeys([outcome.headlines[0], outcome.criteria[0]]):
        if metric in ours:
            direction, variances = (
                outcome.metrics[metric].direction,
                record.gain_variances(metric, *pair),
            )
            lost = mean_gain(
                ours[metric], theirs[metric], direction, record.sites, 0.05, variances
            )
            means = (
                record.sites.average(each[metric].values) for each in (ours, theirs)
            )
            ends = lost.value - lost.reach, lost.value + lost.reach
            rows.append([everyday(metric)[0], *means, lost.value, *ends])
    columns = ["metric", "full", "short", "lost", "low", "high"]
    short.comparison_ = pd.DataFrame(rows, columns=columns).set_index("metric")
    return short
