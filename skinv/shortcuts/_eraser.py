"""`ShortcutEraser`, a transformer that removes shortcuts from the features.

The method is linear concept erasure, whose maths is in the package ``_erasure``. This
file is its scikit-learn interface. `learn_erasure` does the work, and its result holds
the linear map (``erasure``), the sample that was searched (``survey``) and the
shortcuts that were found (``candidates``). The limits that the docstrings quote are set
in that package and in ``shift``.
"""

from __future__ import annotations

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .._core._checks import require_target
from .._core._persistence import VersionedStateMixin, fitted_aside
from .._core._sklearn import StrOptions, check_params
from .._core._types import MatrixLike
from .._erasure import learn_erasure
from .._inputs import Inputs
from .._reporting._noun import column_name
from ..exceptions import ShortcutWarning
from ._report import describe


class ShortcutEraser(
    VersionedStateMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator
):
    """Remove shortcuts from the features by a linear map.

    It finds the shortcuts as `skinv.find_shortcuts` does, and splits the rows into
    parts by each shortcut's value, such as red and green digits. It then learns a
    linear map under which the parts look alike. No model of the label is trained, so
    the result is not narrowed to this label, and can serve another task.

    A shortcut that is added to a row, as a phrase is to an embedding, is projected out
    (linear concept erasure). That removes only the shortcut's own directions. If the
    parts still lie apart, as when each has columns of its own, they are rotated onto
    each other instead (Procrustes alignment). This alignment loses some detail, because
    it keeps only each part's first principal components. It keeps at most 50
    components, as more would be slow to align.

    A `skinv.exceptions.ShortcutWarning` names the columns that lost signal, and says
    how much accuracy that costs in the known environments. The environments may also
    differ in more ways than the shortcuts explain, as when each site has its own
    version of each class. Then the eraser leaves X as it is, and the warning says so.

    Parameters
    ----------
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" infers the task from y. It takes up to 20 distinct whole numbers for
        classes. More could be either classes or amounts, so they raise an error.
    random_state : int, RandomState or None, default=None
        Seeds the sample that is searched, and the rows that are held out. The sample
        has at most 60,000 rows, to limit the time and the memory.

    Attributes
    ----------
    shortcuts_ : ShortcutReport
        What was found, whether or not it was erased.
    methods_ : list of str
        For each shortcut that was erased, "projected" or "aligned". If none was,
        `transform` returns X as it is.
    price_ : dict or None
        What erasing costs, or None if nothing was erased. ``"columns"`` lists the
        columns that lost signal, the most changed first. ``"before"`` and ``"after"``
        are scores on ``"n_rows"`` held-out rows of the known environments, in the
        ``"metric"`` AUC or R2. Each is the best score of a linear model, additive
        splines and boosted trees.
    leaks_ : ndarray of shape (n_shortcuts,)
        How much of each shortcut is left after erasing. A probe tries to recognise a
        row's part from the erased features, among held-out rows of the same class. Its
        score is 0 for guessing and 1 for certainty, and NaN if there are too few rows.
        If the parts overlap, the score understates what is left. This is unrelated to
        target leaks.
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
        """Find the shortcuts, and learn the map that erases them.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Finite numbers, such as pixels, embeddings or an encoded table. Of a sparse
            matrix, only the 600 columns with the fewest zeros are searched and changed,
            because those columns must fit into memory as a dense array.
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
        return self._erasure.apply(self._read(X, reset=False))

    def _read(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        """Check X, and return it as an array or a CSR matrix of floats."""
        dtypes = [np.float64, np.float32]
        return validate_data(self, X, accept_sparse="csr", dtype=dtypes, reset=reset)

    def _fit(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None) -> None:
        """Learn the erasure, describe the shortcuts, and warn of the price."""
        check_params(self)
        require_target(self, y)
        name = type(self).__name__
        X = self._read(X, reset=True)
        # Several outputs are read only so that `check_single` can refuse them clearly.
        labels = Inputs(X, y, groups).read(name, self.task, several_outputs=True)
        labels.check_single()

        learnt = learn_erasure(X, labels, check_random_state(self.random_state))
        self._erasure = learnt.erasure
        self.methods_ = learnt.erasure.methods
        self.leaks_ = learnt.leaks

        # The search saw an array without column names, and for a sparse X only some of
        # the columns. The report needs those columns' names.
        columns = self.get_feature_names_out()
        learnt.survey.features.names_ = columns[learnt.erasure.columns].tolist()
        self.shortcuts_ = describe(
            learnt.survey, learnt.candidates, groups_name=column_name(groups)
        )
        self.price_ = learnt.price(columns)
        for message in learnt.warnings(name, self.price_):
            warnings.warn(message, ShortcutWarning, stacklevel=3)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
