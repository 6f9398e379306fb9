"""A transformer that removes a shortcut from the rows, and keeps all else."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from .._core._checks import MatrixLike, require_target
from .._core._columns import fullest_columns
from .._core._persistence import VersionedStateMixin, fitted_aside
from .._core._sklearn import StrOptions, check_params
from ..exceptions import ShortcutWarning
from ..shift._labels import Labels
from ..shift._survey import Survey
from ._erasure import _Alignment, _Projection
from ._parts import Parts
from ._report import describe
from ._search import MOST_SHORTCUTS, Candidate, Search

_Step = _Projection | _Alignment

_MOST_SPARSE_COLUMNS, _CELLS_AT_ONCE = 600, 2**22
# Parts of less overlap than this are aligned, if that adds so much.
_APART, _WORTH_ALIGNING = 0.5, 0.25
_EASY_LEAK = 0.5


class ShortcutEraser(
    VersionedStateMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator
):
    """Remove the marks that shortcuts leave on the rows, and keep all else.

    It finds the shortcuts as `skinv.find_shortcuts` does, and splits the rows into the
    parts that each marks, such as red and green digits. It then learns a linear map
    under which the parts look alike. No model of the label is trained, so the result
    still holds what another task needs.

    A mark that is added to a row, as a phrase is to an embedding, is projected out. If
    the parts still lie apart, as when each has columns of its own, they are turned onto
    each other, and only their main axes are kept, 50 at most.

    Parameters
    ----------
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" raises for whole numbers with over 20 values, which could be either.
    random_state : int, RandomState or None, default=None
        Seeds the sample, of at most 60,000 rows, and the rows that are held out.

    Attributes
    ----------
    shortcuts_ : ShortcutReport
        What was found. If nothing was, `transform` returns X as it is.
    methods_ : list of str
        For each shortcut that was erased, "projected" or "aligned".
    leaks_ : ndarray of shape (n_shortcuts,)
        How well a probe still tells each one's parts apart on held-out rows of the
        same class: 0 is guessing, and 1 is certainty. It is NaN for too few rows. Where
        the parts can't be read exactly, it understates what is left.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only where X has string column names.

    See Also
    --------
    skinv.make_transfer_pipeline : Reuses it for another task.
    ShortcutBalancedClassifier : Keeps a shortcut out of one classifier.

    References
    ----------
    Hoshen and Wolf, "Non-adversarial unsupervised word translation", EMNLP 2018.

    Belrose et al., "LEACE: perfect linear concept erasure in closed form", NeurIPS
    2023.

    Examples
    --------
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.shortcuts import ShortcutEraser
    >>> X, y, site = make_spurious_classification(900, random_state=0)
    >>> eraser = ShortcutEraser(random_state=0).fit(X, y, groups=site)
    >>> eraser.shortcuts_.columns, eraser.methods_
    (['x4'], ['projected'])
    >>> eraser.transform(X).std(axis=0).round()
    array([1., 1., 1., 1., 0.])
    """

    __metadata_request__fit = {"groups": True}

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "task": [StrOptions({"auto", "classification", "regression"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        task: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ):
        self.task = task
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Find the shortcuts, and learn how each marks a row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Finite numbers, such as pixels, embeddings or an encoded table. Of a sparse
            matrix, only the 600 fullest columns are searched and changed.
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,)
            Each row's environment.

        Returns
        -------
        self
        """
        with fitted_aside(self) as eraser:
            eraser._fit(X, y, groups)
        return self

    def fit_transform(
        self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None
    ) -> MatrixLike:
        """Fit, and return the same rows without the shortcuts."""
        return self.fit(X, y, groups).transform(X)

    def transform(self, X: MatrixLike) -> MatrixLike:
        """Return the rows without the shortcuts, in X's own columns."""
        check_is_fitted(self)
        X = self._read(X, reset=False)
        if not self._steps:
            return X
        batches = gen_batches(X.shape[0], 1 + _CELLS_AT_ONCE // len(self._columns))
        parts = [self._transform(X[rows]) for rows in batches]
        return (
            sparse.vstack(parts, format="csr")
            if sparse.issparse(X)
            else np.vstack(parts)
        )

    def _transform(self, X: MatrixLike) -> MatrixLike:
        erased = self._searched(X)
        for step in self._steps:
            erased = step.apply(erased)
        if not sparse.issparse(X):
            X = X.copy()
            X[:, self._columns] = erased
            return X
        picks = sparse.eye_array(X.shape[1], dtype=X.dtype, format="csr")[self._columns]
        return X - X @ picks.T @ picks + type(X)(erased) @ picks

    def _read(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        kinds = [np.float64, np.float32]
        return validate_data(self, X, accept_sparse="csr", dtype=kinds, reset=reset)

    def _searched(self, X: MatrixLike) -> NDArray[Any]:
        X = X if len(self._columns) == X.shape[1] else X[:, self._columns]
        return X.toarray() if sparse.issparse(X) else X

    def _fit(self, X: MatrixLike, y: Any, groups: Any) -> None:
        check_params(self)
        require_target(self, y)
        X, name = self._read(X, reset=True), type(self).__name__
        labels = Labels.read(y, groups, X.shape[0], name, self.task)
        labels.check_single()
        self._columns, searched = np.arange(X.shape[1]), X
        if sparse.issparse(X):
            self._columns = np.sort(fullest_columns(X, _MOST_SPARSE_COLUMNS))
            searched = X[:, self._columns]
        rng = check_random_state(self.random_state)
        survey = Survey(searched, labels, rng)
        survey.features.names_ = self.get_feature_names_out()[self._columns].tolist()
        candidates = Search(survey).run()
        self.shortcuts_ = describe(survey, candidates)
        self._steps: list[_Step] = []
        sample, leaks = self._searched(X[survey.rows]), list[float]()
        strongest = max((each.statistic for each in candidates), default=0)
        while candidates and len(leaks) < MOST_SHORTCUTS:
            steps, found, sample = _erase(sample, survey, candidates)
            self._steps, leaks = self._steps + steps, leaks + found
            if candidates := candidates[len(steps) :]:  # aligning may have taken them
                survey = Survey(sample, survey.test.labels, rng)
                sample, candidates = sample[survey.rows], Search(survey).run()
                # A faint one is what aligning has left, and lies along real features.
                candidates = [c for c in candidates if c.statistic > strongest / 10]
        self.methods_ = [step.method for step in self._steps]
        self.leaks_ = np.array(leaks)
        self._warn()

    def _warn(self) -> None:
        name, messages = type(self).__name__, []
        if not self._steps:
            messages.append(
                f"{name} found no feature whose link to the label differs between the "
                "environments, so it leaves X as it is. See shortcuts_."
            )
        messages += [
            f"The parts of shortcut {i + 1} are still easy to tell apart (a leak of "
            f"{self.leaks_[i]:.2f} of 1), so a model may learn it all the same, above "
            "all a nonlinear one. Check that model where the shortcut is reversed."
            for i in np.flatnonzero(self.leaks_ > _EASY_LEAK)
        ]
        for message in messages:
            warnings.warn(message, ShortcutWarning, stacklevel=4)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _erase(
    X: NDArray[Any], survey: Survey, candidates: list[Candidate]
) -> tuple[list[_Step], list[float], NDArray[Any]]:
    """Return the steps up to the first that aligns, their leaks, and the erased rows.

    Each is chosen and judged by a trial, which has not seen a third of the rows.
    """
    labels, rows, trial = survey.test.labels, np.arange(len(X)), X
    train, test = np.split(rows, [2 * len(X) // 3])
    steps: list[_Step] = []
    all_parts = [Parts.of(survey, candidate, X) for candidate in candidates]
    named = np.arange(0)
    for candidate, parts in zip(candidates, all_parts, strict=True):
        named = np.r_[named, survey.features.sources_[candidate.shortcut.columns]]
        tried = _Projection.fit(trial, parts, labels, train, named)
        projected = tried.apply(trial)
        overlap = parts.overlap(projected, test) if parts.is_distinct else 1
        if overlap < _APART and (step := _Alignment.fit(X, parts, train)):
            aligned = step.apply(X)
            if parts.overlap(aligned, test) > overlap + _WORTH_ALIGNING:
                steps, X, trial = [*steps, step], aligned, aligned
                break
        steps.append(final := _Projection.fit(X, parts, labels, rows, named))
        X, trial = final.apply(X), projected
        # A projection writes a little of the other marks into all its columns.
        named = np.r_[tried.columns, final.columns]
    return steps, [parts.leak(trial, test)[0] for parts in all_parts[: len(steps)]], X
