"""From a raw table of several environments to a model for the next one."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags, check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted

from .._core._checks import MatrixLike, check_sample_weight, check_target, count_rows
from .._core._columns import standardise
from .._core._groups import check_groups, missing_groups_error
from .._core._persistence import VersionedStateMixin, restored_on_failure
from .._core._sklearn import Interval, StrOptions, check_params
from ..model_selection._scheduling import one_blas_thread
from ..preprocessing import make_table_encoder
from ._candidates import Problem, check_candidates, default_candidates, reads_tables
from ._contest import Contest, part_of
from ._rows import TrainingRows, without_wild_values

_Floats = NDArray[np.float64]

_SAMPLE_ROWS = {"quick": 10_000, "standard": 20_000, "thorough": 50_000}
_CHUNK_ROWS = 8192
_LIBRARIES = ("lightgbm", "numpy", "pandas", "scikit-learn", "skrub")


@dataclass(eq=False, repr=False, kw_only=True)
class _BaseAuto(VersionedStateMixin, BaseEstimator):
    effort: str = "standard"
    aggregate: str = "mean"
    candidates: Mapping[str, BaseEstimator] | None = None
    extra_candidates: Mapping[str, BaseEstimator] | None = None
    cv: Any = None
    time_limit: float | None = None
    n_jobs: int | None = None
    verbose: bool = False
    random_state: int | np.random.RandomState | None = None

    __metadata_request__fit = {"groups": True, "sample_weight": True}
    __metadata_request__score = {"sample_weight": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "effort": [StrOptions(set(_SAMPLE_ROWS))],
        "aggregate": [StrOptions({"mean", "worst"})],
        "candidates": [Mapping, None],
        "extra_candidates": [Mapping, None],
        "cv": ["cv_object"],
        "time_limit": [Interval(Real, 0, None, closed="neither"), None],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Judge the candidates on held-out environments, and refit the best blend.

        If it fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
            The raw table; see `skinv.preprocessing.make_table_encoder`.
        y : array-like of shape (n_samples,)
            The targets.
        groups : array-like of shape (n_samples,), default=None
            Each row's environment. Required, unless `cv` is a splitter that needs none.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight within its environment. Rows of weight 0 are left out.

        Returns
        -------
        self
        """
        with restored_on_failure(self), one_blas_thread():
            self._fit(X, y, groups, sample_weight)
        return self

    def _fit(self, X: MatrixLike, y: Any, groups: Any, sample_weight: Any) -> None:
        end = self.time_limit and time.time() + self.time_limit
        check_params(self)
        rng, is_classes = check_random_state(self.random_state), is_classifier(self)
        given = {**(self.candidates or {}), **(self.extra_candidates or {})}
        given = check_candidates(given, is_classes=is_classes)
        if self.candidates is not None and not given:
            raise ValueError(
                "candidates is empty. Pass some, or None for the defaults."
            )

        rows = sample = self._read(X, y, groups, sample_weight)
        if not np.iterable(self.cv):  # listed splits number the rows of the whole table
            kept = np.flatnonzero(rows.sample_weight)
            rows = rows if len(kept) == len(rows.y) else rows.take(kept)
            sample = rows.sample(_SAMPLE_ROWS[self.effort], rng)
        splits = sample.split(self.cv, is_classes=is_classes)
        own = {}
        if self.candidates is None:
            problem = Problem(
                n_rows=len(rows.y),
                n_columns=rows.encoded.shape[1],
                n_classes=len(self.classes_) if is_classes else 0,
                is_skewed=not is_classes
                and float(np.mean(standardise(sample.y) ** 3)) > 0.8,
                trains_on_several_environments=all(
                    np.ptp(sample.index[train]) for train, _ in splits
                ),
            )
            own = default_candidates(problem, self.effort, int(rng.randint(2**31)))

        contest = Contest(
            own={name: model for name, model in own.items() if name not in given},
            given=given,
            is_classes=is_classes,
            aggregate=self.aggregate,
            keeps_folds=self.effort == "thorough" and sample is rows,
            scheduling={
                "n_jobs": self.n_jobs,
                "verbose": bool(self.verbose),
                "tolerate": Exception,
                "one_thread": True,
            },
        )
        contest.hold_out(sample, splits, part_of(end, 0.7 if sample is rows else 0.4))
        self.estimators_ = contest.refit(rows, part_of(end, 0.95))
        self.weights_, self._records = contest.weights, contest.leaderboard()
        self._read_tables = [name for name in given if reads_tables(given[name])]
        self.library_versions_ = {name: version(name) for name in _LIBRARIES}
        contest.warn_of_failures()

    def _read(
        self, X: MatrixLike, y: Any, groups: Any, sample_weight: Any
    ) -> TrainingRows:
        name = type(self).__name__
        if groups is None and (self.cv is None or isinstance(self.cv, Integral)):
            raise missing_groups_error(
                name,
                "If there are no environments, pass a splitter, as in cv=KFold(3).",
            )
        self.encoder_ = make_table_encoder()
        X = self.encoder_._check_table(X)
        n_rows = count_rows(X)
        weights = check_sample_weight(sample_weight, n_rows)
        y = check_target(self, y, weights)
        if is_classifier(self):
            y = self.classes_[y]
        else:
            y = without_wild_values(y)
            self._target_range = y[weights > 0].min(), y[weights > 0].max()
        self.environments_, index = np.array([None]), np.zeros(n_rows, dtype=np.intp)
        if groups is not None:
            self.environments_, index = check_groups(groups, n_rows, name)
        encoded = self.encoder_.set_output(transform="default").fit_transform(
            X, y, index
        )
        names = index if groups is None else self.environments_[index]
        return TrainingRows(X, encoded, y, names, index, weights)

    def _blend(
        self, X: MatrixLike, predict: Callable[[Any, MatrixLike], _Floats]
    ) -> _Floats:
        check_is_fitted(self)
        encoded = self.encoder_.transform(X)
        parts = [encoded[rows] for rows in gen_batches(len(encoded), _CHUNK_ROWS)]
        total: Any = 0
        for name, model in self.estimators_.items():
            inputs = [X] if name in self._read_tables else parts
            total += self.weights_[name] * np.concatenate(
                [predict(model, x) for x in inputs]
            )
        return total

    @property
    def leaderboard_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return pd.DataFrame(self._records).set_index("candidate")

    @property
    def n_features_in_(self) -> int:
        return self.encoder_.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        return self.encoder_.feature_names_in_

    def _leaderboard_html(self) -> str:
        if not hasattr(self, "_records"):
            return ""
        return self.leaderboard_.to_html(float_format="{:.4g}".format, na_rep="")

    @property
    def _repr_html_(self) -> Callable[[], str]:
        diagram = super()._repr_html_
        return lambda: diagram() + self._leaderboard_html()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)
        if "text/html" in bundle:
            bundle["text/html"] += self._leaderboard_html()
        return bundle

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = make_table_encoder().__sklearn_tags__().input_tags
        return tags


class AutoClassifier(ClassifierMixin, _BaseAuto):
    """The blend of models that does best in environments that it has not seen.

    It encodes a raw table, holds out whole environments in three folds, and has each
    candidate predict them. It then finds the weighted average with the lowest log loss,
    and refits its members on all rows.

    Parameters
    ----------
    effort : {"quick", "standard", "thorough"}, default="standard"
        "quick" tries a constant, linear and additive models and LightGBM. "standard"
        adds extremely randomised trees, networks and more anchor learners. "thorough"
        adds larger versions and the invariant networks, and so loads torch. They choose
        on at most 10,000, 20,000 and 50,000 rows.
    aggregate : {"mean", "worst"}, default="mean"
        Whether to minimise the mean loss of the held-out environments, or the worst.
    candidates : dict of estimators by name, default=None
        Tried in place of the defaults. Each gets the encoded table, or the raw one if
        it holds a ``ColumnTransformer``, a ``TableVectorizer`` or a table encoder. It
        gets ``groups`` and ``sample_weight`` if it takes them. A classifier without
        probabilities is calibrated. One that fails is left out, with a warning.
    extra_candidates : dict of estimators by name, default=None
        Tried likewise, beside the others. One with a default's name replaces it.
    cv : int, splitter or iterable, default=None
        A number is that many folds of whole environments, and None is 3. Use
        `skinv.model_selection.ForwardEnvironmentSplit` for years or months.
    time_limit : float, default=None
        The most seconds that ``fit`` may take, though it always encodes the table and
        fits the constant. Candidates that are not done in time are left out, and a
        member that can't be refitted in time keeps the model of one fold.
    n_jobs : int, default=None
        Fits in parallel on joblib's current backend, Dask included, each on one core.
    verbose : bool, default=False
        Show progress bars.
    random_state : int, RandomState or None, default=None
        Seeds the sample and the default candidates.

    Attributes
    ----------
    leaderboard_ : DataFrame
        By candidate, best first: its ``mean_loss`` and ``worst_loss`` over the held-out
        environments, its ``weight``, the seconds of its fits there (``fit_time``), and
        any ``error``. The winners were chosen by these losses, so they flatter a
        little.
    estimators_ : dict of estimators by name
        The fitted candidates that have a weight. They take ``encoder_.transform(X)``.
    weights_ : dict of float by name
        Their weights, which sum to 1.
    encoder_ : transformer
    classes_ : ndarray of shape (n_classes,)
    environments_ : ndarray of shape (n_environments,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only where X has string column names.
    library_versions_ : dict of str
        The versions of the libraries that it was fitted with.

    See Also
    --------
    AutoRegressor : The same for a continuous target.

    References
    ----------
    Breiman, "Stacked regressions", Machine Learning 24, 1996.

    Examples
    --------
    >>> from skinv import AutoClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> X, y, site = make_spurious_classification(600, random_state=0)
    >>> model = AutoClassifier(effort="quick", random_state=0).fit(X, y, groups=site)
    >>> list(model.leaderboard_.columns)
    ['mean_loss', 'worst_loss', 'weight', 'fit_time', 'error']
    """

    def predict_proba(self, X: MatrixLike) -> _Floats:
        """Return the probabilities, one column for each of ``classes_``."""

        def aligned(model: Any, X: MatrixLike) -> _Floats:
            probabilities = np.zeros((count_rows(X), len(self.classes_)))
            columns = np.searchsorted(self.classes_, model.classes_)
            probabilities[:, columns] = model.predict_proba(X)
            return probabilities

        total = self._blend(X, aligned)
        return total / total.sum(axis=1, keepdims=True)

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Return each row's most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class AutoRegressor(RegressorMixin, _BaseAuto):
    """The blend of regressors that does best in environments that it has not seen.

    Its parameters and attributes are those of `AutoClassifier`, without ``classes_``.
    The loss is the squared error. A target that is skewed to the right is also tried on
    a logarithmic scale. Predictions stay within the range of the training targets.

    Examples
    --------
    >>> from skinv import AutoRegressor
    >>> from skinv.datasets import make_spurious_regression
    >>> X, y, site = make_spurious_regression(600, random_state=0)
    >>> AutoRegressor(effort="quick").fit(X, y, groups=site).predict(X[:2]).shape
    (2,)
    """

    def predict(self, X: MatrixLike) -> _Floats:
        """Predict each row's target."""

        def clipped(model: Any, X: MatrixLike) -> _Floats:
            return (
                np.ravel(model.predict(X)).astype(np.float64).clip(*self._target_range)
            )

        return self._blend(X, clipped)
