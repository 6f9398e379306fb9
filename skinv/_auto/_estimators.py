"""From a raw table of several environments to a model for the next one."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from .._core._sklearn import StrOptions
from .._core._types import Floats, Mask, MatrixLike
from .._outcomes import (
    Continuous,
    Counts,
    describe_sentinels,
    explained_deviance,
    exposure_for,
    find_sentinels,
)
from ..exceptions import ColumnWarning
from ..metrics import HeldOutPredictions, _Difficulty
from ..preprocessing import read_amounts
from ._base import _BaseAuto
from ._batch import Batch
from ._contest import BLEND
from ._rows import TrainingRows, without_wild_values
from ._unknown import _Extrapolator


class AutoClassifier(ClassifierMixin, _BaseAuto):
    """Blend the classifiers that do best in environments that they have not seen.

    An environment is a hospital, a site or a year, and ``groups`` names each row's.
    ``fit`` encodes a raw table, holds out whole environments in three folds, and has
    each candidate model predict them. It then finds the weighted average of the
    candidates with the lowest log loss, and refits its members on all rows.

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
    encoder : transformer, default=None
        One from `skinv.preprocessing.make_table_encoder`, whose parameters settle how
        doubtful cells are read, such as a code for "missing".
    keep : list of str, default=None
        Columns to use even if they look like an id or copy the target. An array's are
        named "x0", "x1" and so on.
    known_sites : bool, default=True
        Also fit a second blend, for rows whose environment is one of these, which the
        ``groups`` of `predict` tell. False saves up to half of the time.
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
    dropped_columns_ : dict of str by name
        Why each id and each copy of the target was left out. A frame of new rows
        needn't have them.
    classes_ : ndarray of shape (n_classes,)
    environments_ : ndarray of shape (n_environments,)
        Those of five subjects or more. It keeps no name, level or score of another, and
        predicts its rows as from a new one.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only where X has string column names.
    model_id_ : str
        Tells this fit from others, and stays the same when the model is saved.
    library_versions_ : dict of str
        The versions of the libraries that it was fitted with.

    See Also
    --------
    AutoRegressor : The same for a continuous target.
    validate : Forecasts its score in a new environment.
    adapt : Adjusts it to the environment where it is used.

    References
    ----------
    Breiman, "Stacked regressions", Machine Learning 24, 1996.

    Dunn, Wasserman and Ramdas, "Distribution-free prediction sets for two-layer
    hierarchical models", JASA 118, 2023.

    Examples
    --------
    >>> from skinv import AutoClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> model = AutoClassifier(effort="quick", random_state=0).fit(X, y, groups=site)
    >>> model.predict([[2, 2, 0, 0, 1], [-2, -2, 0, 0, -1]])
    array([1, 0])
    >>> list(model.leaderboard_.columns)
    ['mean_loss', 'worst_loss', 'weight', 'fit_time', 'error']
    """

    __metadata_request__score = {"sample_weight": True}
    __metadata_request__predict_proba = {"groups": True}

    def predict_proba(self, X: MatrixLike, groups: ArrayLike | None = None) -> Floats:
        """Return a probability for each of ``classes_``. See `predict` for `groups`."""
        total = self._predicted(X, groups).prediction
        return total / total.sum(axis=1, keepdims=True)

    def predict(self, X: MatrixLike, groups: ArrayLike | None = None) -> NDArray[Any]:
        """Return each row's most probable class.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        groups : array-like of shape (n_samples,), or one environment, default=None
            A row from one of ``environments_`` gets the blend that knows them, whatever
            the type or letter case of its name. Any other row is predicted as new.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        best = self.predict_proba(X, groups).argmax(axis=1)
        return self.classes_[best]

    def predict_set(
        self,
        X: MatrixLike,
        coverage: float = 0.9,
        *,
        groups: ArrayLike | None = None,
        conservative: bool = False,
        by_class: bool = True,
    ) -> Mask:
        """Mark the classes that can't be ruled out for each row.

        The likeliest is always marked, and a harder row gets more. The rows of each
        class have it marked as often as `coverage` says. ``by_class=False`` promises
        that only over all rows, which gives smaller sets that may miss most of a rare
        class. The other parameters are those of `AutoRegressor.predict_interval`.

        Returns
        -------
        ndarray of bool, of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        batch = self._predicted(X, groups)
        return batch.regions(batch.prediction, conservative, coverage, by_class)


@dataclass(eq=False, repr=False, kw_only=True)
class AutoRegressor(RegressorMixin, _BaseAuto):
    """Blend the regressors that do best in environments that they have not seen.

    Beside `loss`, its parameters and attributes are those of `AutoClassifier`, without
    ``classes_``. Under the squared error, a target that is skewed to the right is also
    tried on a logarithmic scale. One with wild values on both sides also gets robust
    candidates, and a loss that grows only as a logarithm for large errors. Predictions
    stay within the range of the training targets, or of their rates.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
        "poisson" is for counts, such as claims or admissions. The model then learns a
        rate, which ``exposure`` multiplies, and its intervals are whole numbers. A
        candidate of your own gets the rates, with the exposure as their weight.

    See Also
    --------
    AutoClassifier : The same for classes, with every parameter described.
    validate : Forecasts its error in a new environment.
    adapt : Adjusts it to the environment where it is used.

    References
    ----------
    Breiman, "Stacked regressions", Machine Learning 24, 1996.

    Dunn, Wasserman and Ramdas, "Distribution-free prediction sets for two-layer
    hierarchical models", JASA 118, 2023.

    Examples
    --------
    >>> from skinv import AutoRegressor
    >>> from skinv.datasets import make_spurious_regression
    >>> X, y, site = make_spurious_regression(400, scales=(1, 2, 3, 4), random_state=0)
    >>> old, new = site < 3, site == 3
    >>> model = AutoRegressor(effort="quick", random_state=0)
    >>> model.fit(X[old], y[old], groups=site[old]).score(X[new], y[new]) > 0.8
    True
    """

    loss: str = "squared_error"

    __metadata_request__fit = {
        "groups": True,
        "sample_weight": True,
        "subjects": True,
        "exposure": True,
    }
    __metadata_request__predict = {"groups": True, "exposure": True}
    __metadata_request__score = {"sample_weight": True, "exposure": True}

    _parameter_constraints = {
        **_BaseAuto._parameter_constraints,
        "loss": [StrOptions({"squared_error", "poisson"})],
    }

    @property
    def _takes_exposure(self) -> bool:
        return self.loss == "poisson"

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Self:
        """Fit as `AutoClassifier.fit` does.

        `exposure` is what each count was counted over, such as years or people. It
        takes ``loss="poisson"``.
        """
        _refuse_exposure(exposure, unless=self._takes_exposure)
        return self._fit_aside(X, y, groups, sample_weight, subjects, exposure=exposure)

    def predict(
        self,
        X: MatrixLike,
        groups: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Floats:
        """Predict each row's target. See `AutoClassifier.predict` for `groups`.

        A model that was fitted with an `exposure` needs one. 1 gives the rates.
        """
        batch = self._predicted(X, groups)
        return batch.prediction * self._exposure(exposure, len(batch.prediction))

    def _exposure(self, exposure: Any, n_rows: int) -> Floats:
        _refuse_exposure(exposure, unless=isinstance(self._outcome, Counts))
        return exposure_for(type(self).__name__, self._outcome, exposure, n_rows)

    def score(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> float:
        """Return R2, or for counts the explained share of the Poisson deviance."""
        predicted = self.predict(X, exposure=exposure)
        if isinstance(self._outcome, Counts):
            return explained_deviance(y, predicted, exposure, sample_weight)
        return r2_score(y, predicted, sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self._takes_exposure
        return tags

    def predict_interval(
        self,
        X: MatrixLike,
        coverage: float = 0.9,
        *,
        groups: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        conservative: bool = False,
    ) -> Floats:
        """Bound each row's target, more widely where such rows were hard to predict.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        coverage : float, default=0.9
            The share of rows to hold, on average over new environments like the known
            ones. In any one of them it may be more or less.
        groups : array-like of shape (n_samples,), or one environment, default=None
            Rows from a known environment get the errors that were made within those.
        exposure : array-like of shape (n_samples,), or one number, default=None
            As in `predict`.
        conservative : bool, default=False
            Allow for a next environment that is worse than all known ones. At 0.9 that
            takes nine environments, and with fewer the interval is infinite.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            If no training target was negative, neither is a bound.

        References
        ----------
        Lee, Barber and Willett, "Distribution-free inference with hierarchical data",
        2023.
        """
        batch = self._predicted(X, groups)
        exposure = self._exposure(exposure, len(batch.prediction))
        predicted = batch.prediction * exposure
        intervals = batch.regions(predicted, conservative, coverage)
        return self._widened(intervals, predicted, batch, coverage, exposure)

    def _widened(
        self,
        intervals: Floats,
        predicted: Floats,
        batch: Batch,
        coverage: float,
        exposure: Any = 1,
    ) -> Floats:
        """Allow for the cells that are empty, or far outside those of training."""
        lowest = np.minimum(intervals[:, :1], self._conformal(False).lowest)
        (rows,) = np.nonzero(
            doubt := ndtri((1 + coverage) / 2) * batch.doubt * exposure
        )
        reaches = np.hypot(intervals[rows] - predicted[rows, None], doubt[rows, None])
        intervals[rows] = predicted[rows, None] + [-1, 1] * reaches
        if isinstance(self._outcome, Counts):
            intervals = intervals.round()
        elif self._line and self._usual:
            is_odd = self._usual.odd_cells(batch.columns).any(axis="columns").to_numpy()
            intervals = self._line.widened(intervals, batch.encoded, is_odd)
        return intervals.clip(lowest)

    def _learn_the_usual(self, sample: TrainingRows) -> None:
        super()._learn_the_usual(sample)
        self._line = (
            None if isinstance(self._outcome, Counts) else _Extrapolator.of(sample)
        )

    def _leave_out_codes(self, y: Any, weights: Floats) -> Floats:
        if y is None or self._takes_exposure:
            return weights
        try:
            amounts = np.asarray(read_amounts(y, "regression"), dtype=np.float64)
            amounts = amounts.reshape(len(weights))
        except (TypeError, ValueError):  # reading the target will say what is wrong
            return weights
        (rows,) = np.nonzero((weights > 0) & np.isfinite(amounts))
        coded = rows[find_sentinels(Continuous(), amounts[rows])]
        if len(coded):
            warnings.warn(
                describe_sentinels(amounts[coded]), ColumnWarning, stacklevel=6
            )
            weights = weights.copy()
            weights[coded] = 0
        return weights

    def _clean(self, outcome: Any, target: Floats) -> Floats:
        if isinstance(outcome, Counts):
            self._target_range = outcome.rate_bounds(target)
            return target
        target = without_wild_values(target)
        self._target_range = target.min(), target.max()
        return target

    def _confine(self, prediction: Floats) -> Floats:
        return prediction.clip(*self._target_range)

    def _learn_scales(self, encoded: NDArray[Any], record: HeldOutPredictions) -> Any:
        if isinstance(record.outcome, Counts):  # their noise follows from their mean
            return super()._learn_scales(encoded, record)
        return _Difficulty.cross_fit(encoded, record, BLEND)


def _refuse_exposure(exposure: Any, *, unless: bool) -> None:
    if exposure is not None and not unless:
        raise ValueError("An exposure belongs to counts, which take loss='poisson'.")
