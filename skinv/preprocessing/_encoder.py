"""The transformer behind `make_table_encoder`."""

import warnings
from collections import Counter
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import TruncatedSVD
from sklearn.utils import Tags, check_array, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from .._core._checks import MatrixLike, check_labels
from .._core._columns import categorical_columns, clip_outliers
from .._core._groups import encode_groups
from .._core._persistence import VersionedStateMixin, fitted_aside
from .._core._text import format_names
from ..exceptions import ColumnWarning
from ._columns import _Categories, _Dates, choose_readers
from ._suspects import suspicion

_Floats = NDArray[np.float64]

_SAMPLE_CELLS, _CELLS_AT_ONCE = 2_000_000, 2**21
_MOST_SPARSE_COLUMNS, _SPARSE_COMPONENTS = 500, 100
_MOST_CLASSES, _N_FOLDS = 20, 5
# Scaled values bend away from the diagonal, and never pass this.
BOUND = 4


class _TableEncoder(VersionedStateMixin, TransformerMixin, BaseEstimator):
    """See `make_table_encoder`."""

    __metadata_request__fit = {"groups": True}

    _names: list[str]
    _is_named: bool

    def fit(
        self, X: MatrixLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn how to read and scale each column."""
        with fitted_aside(self) as encoder:
            encoder._fit(X, y, groups)
        return self

    def fit_transform(
        self, X: MatrixLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> NDArray[np.float32]:
        """Fit, and encode the rows with mean targets that they had no part in."""
        with fitted_aside(self) as encoder:
            return encoder._encode(*encoder._fit(X, y, groups))

    def transform(self, X: MatrixLike) -> NDArray[np.float32]:
        """Encode the rows. A frame's columns are matched by name."""
        check_is_fitted(self)
        return self._encode(self._columns(X, reset=False), {})

    def get_feature_names_out(self, input_features: object = None) -> NDArray[Any]:
        """Return the names of the columns that `transform` gives."""
        check_is_fitted(self)
        names = np.array(
            [n for _, r in self.readers_ for n in r.labels()], dtype=object
        )
        gaps = [f"{name} is missing" for name in names[self.has_gaps_]]
        return np.array([*names[self.varies_], *gaps] or ["constant"], dtype=object)

    def _sources(self) -> NDArray[np.intp]:
        """Return the column of X that each column of `transform` came from."""
        places = np.array([i for i, r in self.readers_ for _ in r.labels()], np.intp)
        return np.array([*places[self.varies_], *places[self.has_gaps_]] or [0])

    def _fit(
        self, X: MatrixLike, y: Any, groups: ArrayLike | None
    ) -> tuple[list[NDArray[Any]], dict[int, _Floats]]:
        """Return the columns, and by reader, the mean targets for the training rows."""
        columns = self._columns(X, reset=True)
        n_rows = len(columns[0])
        y = (
            None
            if y is None or (np.ndim(y) == 2 and np.shape(y)[1] > 1)
            else check_labels(y, "y", n_rows)
        )
        index = None if groups is None else encode_groups(groups, n_rows, "fit")[1]
        rng = np.random.default_rng(0)
        rows = np.sort(
            rng.permutation(n_rows)[: max(5000, _SAMPLE_CELLS // len(columns))]
        )
        categorical = categorical_columns(X)

        self.readers_: list[tuple[int, Any]] = []
        for i, name in enumerate(self._names):
            try:
                readers = choose_readers(name, columns[i], i in categorical)
            except (TypeError, ValueError) as error:
                cause = f"The column {name!r} can't be read: {error}."
                raise TypeError(f"{cause} Give each cell one value.") from error
            self.readers_ += [(i, reader) for reader in readers]
            sample = (None if each is None else each[rows] for each in (y, index))
            is_date = any(isinstance(reader, _Dates) for reader in readers)
            if problem := suspicion(
                name,
                columns[i][rows],
                *sample,
                share=len(rows) / n_rows,
                is_date=is_date,
            ):
                warnings.warn(
                    f"The column {name!r} {problem}. Drop it from X.", ColumnWarning, 4
                )
        held_out = {} if y is None else self._fit_mean_targets(columns, y, index)
        self._fit_scales(self._read(columns, rows, held_out))
        return columns, held_out

    def _fit_mean_targets(
        self,
        columns: list[NDArray[Any]],
        y: NDArray[Any],
        index: NDArray[np.intp] | None,
    ) -> dict[int, _Floats]:
        crowded = {
            place: (reader, reader.codes(columns[i]))
            for place, (i, reader) in enumerate(self.readers_)
            if isinstance(reader, _Categories)
            and len(reader.levels) > reader.n_indicators
        }
        if not crowded:
            return {}
        classes = pd.Series(y).value_counts().index.to_numpy()
        if y.dtype.kind in "iuf" and len(classes) > _MOST_CLASSES:
            targets = clip_outliers(y.astype(np.float64))[:, None]
        else:
            targets = 1.0 * (y[:, None] == classes[: min(len(classes) - 1, 10) or 1])
        targets -= targets.mean(axis=0)
        # By environment where they are known: a new one had no part in the means
        # either.
        units = (
            np.arange(len(y))
            if index is None or not index.any()
            else pd.factorize(index)[0]
        )
        folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _N_FOLDS
        held_out = {}
        for place, (reader, codes) in crowded.items():
            reader.means = reader.mean_targets(codes, targets)
            held_out[place] = np.empty_like(targets)
            for test in folds == np.arange(_N_FOLDS)[:, None]:
                means = reader.mean_targets(codes[~test], targets[~test])
                held_out[place][test] = means[codes[test]]
        return held_out

    def _fit_scales(self, values: _Floats) -> None:
        gaps = np.isnan(values)
        self.center_, self.scale_ = np.zeros(values.shape[1]), np.ones(values.shape[1])
        self.varies_ = np.zeros(values.shape[1], dtype=bool)
        for j in np.flatnonzero(~gaps.all(axis=0)):
            known = values[~gaps[:, j], j] / 4  # so that no difference overflows
            median, low, high = np.quantile(known, [0.5, 0, 1], method="lower")
            self.center_[j], self.varies_[j] = 4 * median, high > low
            spread = clip_outliers(known) - median
            # Two values stay one apart: dividing by its spread would blow up a rare
            # one.
            is_binary = np.all((known == low) | (known == high))
            share = 1 if is_binary else np.std(spread / np.abs(spread).max())
            self.scale_[j] = 4 * share * np.abs(spread).max() or 1
        is_first = [k == 0 for _, r in self.readers_ for k in range(len(r.labels()))]
        self.has_gaps_ = gaps.any(axis=0) & ~gaps.all(axis=0) & np.array(is_first, bool)

    def _read(
        self, columns: list[NDArray[Any]], rows: Any, held_out: dict[int, _Floats]
    ) -> _Floats:
        parts = [reader.read(columns[i][rows]) for i, reader in self.readers_]
        for place, means in held_out.items():
            parts[place][:, -means.shape[1] :] = means[rows]
        values = np.hstack([np.empty((len(columns[0][rows]), 0)), *parts])
        values[np.isinf(values)] = np.nan
        return values

    def _encode(
        self, columns: list[NDArray[Any]], held_out: dict[int, _Floats]
    ) -> NDArray[np.float32]:
        n_rows, width = len(columns[0]), self.varies_.sum() + self.has_gaps_.sum()
        result = np.zeros((n_rows, max(1, width)), dtype=np.float32)
        for rows in gen_batches(n_rows, 1 + _CELLS_AT_ONCE // (1 + len(self.scale_))):
            values = self._read(columns, rows, held_out)
            with np.errstate(over="ignore"):
                z = ((values - self.center_) / self.scale_)[:, self.varies_]
            z = np.nan_to_num(z.clip(-1e9, 1e9), copy=False)
            z /= np.sqrt(1 + (z / BOUND) ** 2)
            result[rows, :width] = np.hstack([z, np.isnan(values[:, self.has_gaps_])])
        return result

    def _spreads(self) -> _Floats:
        """Return what each column of the output was divided by."""
        found = np.r_[self.scale_[self.varies_], np.ones(self.has_gaps_.sum())]
        return found if len(found) else np.ones(1)

    def _check_table(self, X: MatrixLike) -> MatrixLike:
        """Return a frame as it is, and anything else as an array or a CSR matrix."""
        if not hasattr(X, "columns"):
            if isinstance(X, list | tuple | pd.Series) and isinstance(
                next(iter(X), 0), str
            ):
                raise ValueError(
                    "X is a list of texts, but a table is needed. Make them a column, "
                    "as in pandas.DataFrame({'text': X}), or encode them first."
                )
            dtype = object if isinstance(X, list | tuple) else None
            return check_array(
                X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False
            )
        if not all(X.shape):
            raise ValueError(f"X has the shape {X.shape}. Pass rows and columns.")
        if twice := [name for name, n in Counter(map(str, X.columns)).items() if n > 1]:
            raise ValueError(
                f"X has several columns named {format_names(twice)}. Rename them."
            )
        return X

    def _columns(self, X: MatrixLike, *, reset: bool) -> list[NDArray[Any]]:
        """Return the raw columns, in the order of those in `fit`."""
        X = self._check_table(X)
        if is_frame := hasattr(X, "columns"):
            names = list(map(str, X.columns))
            series = (s for _, s in X.items()) if hasattr(X, "items") else X
            by_name = dict(zip(names, series, strict=True))
            if not reset and self._is_named:
                if missing := [name for name in self._names if name not in by_name]:
                    raise ValueError(
                        f"X lacks the columns {format_names(missing)}, which fit was "
                        "given. Add them, with missing values if they are unknown."
                    )
                return [by_name[name].to_numpy() for name in self._names]
        else:
            names = [f"x{i}" for i in range(X.shape[1])] if reset else []
        validate_data(self, X, reset=reset, skip_check_array=True)
        if reset:
            self._names, self._is_named = names, is_frame
            self._fit_sparse(X)
        if self._kept is not None:
            return self._reduce(X)
        if is_frame:
            return [series.to_numpy() for series in by_name.values()]
        return list((X.toarray() if sparse.issparse(X) else X).T)

    def _fit_sparse(self, X: MatrixLike) -> None:
        """Choose what stands for a matrix that would be too wide when dense."""
        self._kept = None
        if (
            sparse.issparse(X)
            and X.shape[1] > _MOST_SPARSE_COLUMNS + _SPARSE_COMPONENTS
        ):
            counts = np.bincount(X.indices, minlength=X.shape[1])
            self._kept = np.sort(
                np.argsort(-counts, kind="stable")[:_MOST_SPARSE_COLUMNS]
            )
            svd = TruncatedSVD(_SPARSE_COMPONENTS, random_state=0)
            self._components = svd.fit(_tamed(X)).components_.T.astype(
                np.float32, order="C"
            )
            self._names = [self._names[i] for i in self._kept]
            self._names += [f"component {i}" for i in range(self._components.shape[1])]

    def _reduce(self, X: MatrixLike) -> list[NDArray[Any]]:
        X = sparse.csr_array(X, dtype=np.float32)
        return [*X[:, self._kept].toarray().T, *(_tamed(X) @ self._components).T]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "scale_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return "make_table_encoder()"


def _tamed(X: sparse.csr_array) -> sparse.csr_array:
    """Keep gaps and wild values out of the components."""
    X = sparse.csr_array(X, dtype=np.float32, copy=True)
    X.data = np.arcsinh(np.nan_to_num(X.data, posinf=0, neginf=0))
    return X


def make_table_encoder() -> BaseEstimator:
    """Make a transformer from a raw table to dense, finite, scaled floats.

    It takes pandas and polars frames, arrays and sparse matrices, and matches a frame's
    columns by name. It warns of a column that is an id, copies the target or only names
    the environment. ``fit`` needs y and ``groups`` for the last two.

    - Numbers are centred on their median and scaled to z, and become
      ``z / sqrt(1 + (z / 4)^2)``, so that no wild value can run away. A missing or
      infinite one becomes 0, with an indicator if training had any.
    - Categories give indicators of their 30 commonest levels, and if there are more,
      each level's mean target. An unseen level gets zeros.
    - Dates give the time, and the places in the year, the week and the day.
    - Free text gives 30 components of its character n-grams, by skrub.
    - A sparse matrix of over 600 columns gives its 500 fullest, and 100 components.
    - Constant columns are dropped.

    Returns
    -------
    transformer
        With ``get_feature_names_out`` and ``set_output``.

    See Also
    --------
    skinv.AutoClassifier : Applies this encoder by itself.
    skinv.pretrained.TextEncoder : Encodes free text by its meaning.

    Examples
    --------
    >>> import pandas as pd
    >>> from skinv.preprocessing import make_table_encoder
    >>> X = pd.DataFrame({"age": [50, None, 70, 60], "ward": ["a", "b", "a", "b"]})
    >>> make_table_encoder().fit(X).get_feature_names_out().tolist()
    ['age', 'ward=a', 'ward=b', 'age is missing']
    """
    return _TableEncoder()
