"""The table encoder's first half: from any X to parsed columns, by name.

`ReadsTables` accepts frames, arrays and sparse matrices, learns how to parse each
column, and screens out ids and copies of the target. Its subclass `_TableEncoder` then
turns the columns into features.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.decomposition import TruncatedSVD
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._core._checks import count_rows
from .._core._columns import fullest_columns
from .._core._nested import unwrap
from .._core._quiet import warn
from .._core._sklearn import StrOptions
from .._core._subjects import read_subjects
from .._core._text import format_names
from .._core._types import Indices, MatrixLike
from ..exceptions import ColumnWarning
from ._cells import Column, Columns, Reader
from ._diagnostics import Topic
from ._identifiers import find_subjects
from ._rare import without_rare_levels
from ._screening import Flag, screen_columns
from ._table import declared_kinds

# A wide sparse matrix is reduced to the columns with the most non-zero cells, and to
# its main SVD components. These numbers limit memory: a dense row then takes 2.4 kB.
_MOST_SPARSE_COLUMNS = 500
_SPARSE_COMPONENTS = 100


@dataclass(eq=False, repr=False, kw_only=True)
class ReadsTables(BaseEstimator):
    """Learns how each column is parsed, and parses new rows in the same way.

    Parameters
    ----------
    missing, decimal, dates, text, numbers
        As in `make_table_encoder`.
    columns : list of Column, default=None
        Columns whose parsing is settled already, by a file or by another model.
    automatic : bool, default=False
        Whether to drop ids and copies of the target, as the automatic estimators do,
        rather than only warn. It also orders the output by what the columns hold, so
        that their order in X doesn't matter.
    keep : list of str, default=None
        Columns that are neither dropped nor warned of.

    Attributes
    ----------
    columns_ : list of Column
        How each column is parsed.
    dropped_columns_ : dict
        The reason for each dropped column, by name.
    """

    missing: Collection[Any] | None = None
    decimal: str | None = None
    dates: str | None = None
    text: Collection[str] | None = None
    numbers: Collection[str] | None = None
    columns: Sequence[Column] | None = None
    automatic: bool = False
    keep: Collection[str] | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "missing": ["array-like", set, None],
        "decimal": [StrOptions({".", ","}), None],
        "dates": [StrOptions({"dmy", "mdy", "ymd"}), None],
        "text": ["array-like", set, None],
        "numbers": ["array-like", set, None],
        "keep": ["array-like", set, None],
    }

    def _fit_columns(
        self,
        X: MatrixLike,
        y: NDArray[Any] | None,
        environments: Indices | None,
        subjects: ArrayLike | None,
    ) -> tuple[list[NDArray[Any]], Indices | None]:
        """Learn how to parse each column, screen the columns, and set `columns_`.

        Return the parsed columns, and a code for each row's subject. The codes are None
        if the subjects are neither given nor found in a column of ids.
        """
        validate_data(self, X, skip_check_array=True)
        self._is_named = hasattr(X, "columns")
        self._names = column_names(X)
        kinds = declared_kinds(X)
        kinds |= dict.fromkeys(self._named_in("numbers"), "numbers")
        kinds |= dict.fromkeys(self._named_in("text"), "text")
        keep = self._named_in("keep")
        self._fit_sparse_reduction(X)

        table = self._columns_by_position(X)
        missing = () if self.missing is None else self.missing
        # The reader turns cells into numbers, dates or text, and collects its doubts
        # about them as diagnostics.
        reader = Reader(missing, self.decimal, self.dates)
        columns = reader.infer_columns(table, kinds, self.columns or ())
        parsed = reader.read(table, columns)
        self._drop_or_warn(screen_columns(parsed, y, environments, subjects), keep)

        # Categories that few subjects share are removed below, as they could identify a
        # person. If `subjects` is not given, a column of ids may show who the subjects
        # are, even if an earlier model has dropped that column.
        not_kept = {name: v for name, v in parsed.items() if name not in keep}
        dropped_before = {c.name: table[c.name] for c in columns if c.kind == "dropped"}
        subject_codes = find_subjects(
            not_kept | dropped_before,
            environments,
            read_subjects(subjects, count_rows(X)),
            dropped_before,
        )

        self.columns_: list[Column] = []
        for column in columns:
            common = without_rare_levels(column, parsed[column.name], subject_codes)
            if len(common.levels) < len(column.levels):
                # A rare variant of a common level counts as that level from here on.
                parsed |= Reader().read(table, [common])
            if column.name in self.dropped_columns_:
                self.columns_.append(Column(column.name, "dropped"))
            else:
                # Store the column with the decimal mark or date order that was found.
                self.columns_.append(reader.learnt(common))
        _warn_of(
            diagnostic.warning
            for diagnostic in reader.diagnostics
            if diagnostic.column not in self.dropped_columns_
        )
        return list(parsed.values()), subject_codes

    def _read_new(self, X: MatrixLike, *silenced: str) -> list[NDArray[Any]]:
        """Parse new rows as in `fit`, and return the columns.

        The reader's diagnostics become warnings, unless their `Topic` is `silenced`.
        """
        reader = Reader()
        table = self._columns_by_name(X)
        # In a categorical column, pandas can't have turned the word "None" into NaN, so
        # the reader needn't check for that.
        parsed = reader.read(table, self.columns_, exact=declared_kinds(X))
        # `fit` has already warned that the cell "NA" is read as missing.
        not_warned = {Topic.NA_AS_MISSING, *silenced}
        _warn_of(d.warning for d in reader.diagnostics if d.topic not in not_warned)
        return list(parsed.values())

    def _named_in(self, parameter: str) -> list[str]:
        """Return the columns that a parameter names, all of which X must have."""
        given = getattr(self, parameter)
        if given is None:
            return []
        names = list(map(str, given))
        unknown = [name for name in names if name not in self._names]
        if unknown:
            raise ValueError(
                f"{parameter} names {format_names(unknown)}, but the columns are "
                f"{format_names(self._names)}."
            )
        return names

    def _drop_or_warn(self, flags: dict[str, Flag], keep: list[str]) -> None:
        """Warn of the columns that would mislead, and set `dropped_columns_`."""
        self.dropped_columns_: dict[str, str] = {}
        messages = []
        for name, flag in flags.items():
            if name in keep:
                continue
            advice = flag.advice
            if self.automatic and flag.is_certain:
                self.dropped_columns_[name] = flag.reason
                advice = " It is left out, unless keep (or --keep) names it."
            messages.append(f"The column {name!r} {flag.reason}.{advice}")
        _warn_of(messages)

    def _without_dropped(self, X: MatrixLike) -> MatrixLike:
        """Return the raw X without the dropped columns, for use by another model.

        An array keeps its width, and has zeros in the dropped columns.
        """
        if not self.dropped_columns_:
            return X
        if self._is_named and hasattr(X, "columns"):
            return X[[c for c in X.columns if str(c) not in self.dropped_columns_]]
        is_kept = np.array([column.kind != "dropped" for column in self.columns_])
        X = self._check_table(X)
        if sparse.issparse(X):
            return X.multiply(is_kept).tocsr()
        zero = np.zeros((), np.asarray(X).dtype)
        return np.where(is_kept, X, zero)

    def _check_table(self, X: MatrixLike) -> MatrixLike:
        """Return a frame as it is, and anything else as an array or a CSR matrix."""
        if hasattr(X, "columns"):
            _check_frame(X)
            return X
        is_sequence = isinstance(X, list | tuple | pd.Series)
        if is_sequence and isinstance(next(iter(X), None), str):
            raise ValueError(
                "X is a list of texts, but a table is needed. Make them a column, "
                "as in pandas.DataFrame({'text': X}), or encode them first."
            )
        # NumPy would turn a list's numbers into strings if any cell is one.
        dtype = object if isinstance(X, list | tuple) else None
        return check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False)

    def _columns_by_name(self, X: MatrixLike) -> Columns:
        """Return the raw columns of new rows, in the order of those in `fit`."""
        X = self._check_table(X)
        if not (self._is_named and hasattr(X, "columns")):
            validate_data(self, X, reset=False, skip_check_array=True)
            return self._columns_by_position(X)
        by_name = dict(zip(column_names(X), _series_of(X), strict=True))
        needed = [column.name for column in self.columns_ if column.kind != "dropped"]
        absent = [name for name in needed if name not in by_name]
        if absent:
            raise ValueError(
                f"X lacks the columns {format_names(absent)}, which fit was given. "
                "Add them, with missing values if they are unknown."
            )
        # Only the length of a dropped column is ever looked at.
        placeholders = dict.fromkeys(self._names, np.empty(count_rows(X)))
        return placeholders | {name: by_name[name].to_numpy() for name in needed}

    def _columns_by_position(self, X: MatrixLike) -> Columns:
        """Return X's raw columns, paired in order with the names from `fit`."""
        if self._kept is not None:  # `fit` was given a wide sparse matrix
            columns = self._reduce_sparse(X)
        elif hasattr(X, "columns"):
            columns = [series.to_numpy() for series in _series_of(X)]
        elif sparse.issparse(X):
            columns = list(X.toarray().T)
        else:
            columns = list(X.T)
        return dict(zip(self._names, columns, strict=True))

    def _fit_sparse_reduction(self, X: MatrixLike) -> None:
        """Learn how to narrow a sparse matrix that would be too wide when dense.

        `_kept` becomes the indices of the columns that stay, and `_components` the
        SVD's directions. For any other X, `_kept` is None.
        """
        self._kept = None
        widest = _MOST_SPARSE_COLUMNS + _SPARSE_COMPONENTS
        if not sparse.issparse(X) or X.shape[1] <= widest:
            return
        self._kept = np.sort(fullest_columns(X, _MOST_SPARSE_COLUMNS))
        svd = TruncatedSVD(_SPARSE_COMPONENTS, random_state=0).fit(_arcsinh(X))
        self._components = svd.components_.T.astype(np.float32, order="C")
        self._names = [self._names[i] for i in self._kept]
        self._names += [f"component {i}" for i in range(self._components.shape[1])]

    def _reduce_sparse(self, X: MatrixLike) -> list[NDArray[Any]]:
        """Return a wide sparse matrix's kept columns, and then its SVD components."""
        X = sparse.csr_array(X, dtype=np.float32)
        fullest = X[:, self._kept].toarray()
        components = _arcsinh(X) @ self._components
        return [*fullest.T, *components.T]


def schema_of(model: BaseEstimator) -> list[Column]:
    """Return how a fitted model parses X's columns.

    The list is empty unless one of skinv's table encoders is the first to get X.
    """
    # Take off any searches and pipelines, leaving the transformers and the final model.
    steps, last = unwrap(model)
    first = steps[0] if steps else last
    if isinstance(first, ReadsTables):
        return first.columns_
    if hasattr(first, "adaptation_"):  # an adapted model hands X to its original
        return schema_of(first.estimator)
    if first is not model:  # the first step may itself contain a table encoder
        return schema_of(first)
    encoder = getattr(model, "encoder_", None)
    if isinstance(encoder, ReadsTables):
        return encoder.columns_
    return []


def column_names(X: MatrixLike) -> list[str]:
    """Return a frame's names as strings, or "x0", "x1" and so on for an array."""
    if hasattr(X, "columns"):
        return list(map(str, X.columns))
    return [f"x{i}" for i in range(X.shape[1])]


def _check_frame(X: MatrixLike) -> None:
    if 0 in X.shape:
        raise ValueError(f"X has the shape {X.shape}. Pass rows and columns.")
    repeated = [name for name, n in Counter(column_names(X)).items() if n > 1]
    if repeated:
        raise ValueError(
            f"X has several columns named {format_names(repeated)}. Rename them."
        )


def _arcsinh(X: sparse.csr_array) -> sparse.csr_array:
    """Compress outliers, which would dominate the SVD, and set missing values to 0."""
    X = sparse.csr_array(X, dtype=np.float32, copy=True)
    X.data = np.arcsinh(np.nan_to_num(X.data, posinf=0, neginf=0))
    return X


def _series_of(frame: MatrixLike) -> Iterable[Any]:
    if hasattr(frame, "items"):  # pandas
        return (series for _, series in frame.items())
    return frame  # polars iterates over its columns


def _warn_of(messages: Iterable[str | None]) -> None:
    for message in messages:
        if message is not None:
            warn(message, ColumnWarning, stacklevel=5)
