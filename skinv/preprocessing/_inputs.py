"""The encoder's first half: from any X to columns that are read, by name."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.decomposition import TruncatedSVD
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._core._checks import count_rows
from .._core._columns import fullest_columns
from .._core._quiet import warn
from .._core._sklearn import StrOptions
from .._core._subjects import read_subjects
from .._core._text import format_names
from .._core._types import Indices, MatrixLike
from ..exceptions import ColumnWarning
from ._cells import Column, Columns, Reader
from ._identifiers import find_subjects
from ._rare import without_rare_levels
from ._suspects import Suspect, find_suspects
from ._table import declared_kinds

_MOST_SPARSE_COLUMNS, _SPARSE_COMPONENTS = 500, 100


@dataclass(eq=False, repr=False, kw_only=True)
class ReadsTables(BaseEstimator):
    """Chooses how each column is read, and keeps that as `columns_`.

    Beside those of `make_table_encoder`, its parameters are:

    - `columns`, for those whose reading is settled already, by a file or a model.
    - `automatic`, which drops ids and copies of the target, apart from those in `keep`.
      `dropped_columns_` then has the reasons by name. It also orders the output by what
      the columns hold, so that their order in X doesn't matter.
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
        "decimal": [StrOptions({".", ","}), None],
        "dates": [StrOptions({"dmy", "mdy", "ymd"}), None],
        **{
            name: ["array-like", set, None]
            for name in ("missing", "text", "numbers", "keep")
        },
    }

    def _read_new(self, X: MatrixLike, *unsaid: str) -> list[NDArray[Any]]:
        reader = Reader()
        read = reader.read(self._table(X), self.columns_, exact=declared_kinds(X))
        _warn(
            note.warning for note in reader.notes if note.topic not in ("NA", *unsaid)
        )
        return list(read.values())

    def _fit_reading(
        self, X: MatrixLike, y: Any, sites: Any, subjects: Any
    ) -> tuple[list[NDArray[Any]], Indices | None]:
        """Return the columns as they are read, and each row's subject if known."""
        validate_data(self, X, skip_check_array=True)
        self._is_named = hasattr(X, "columns")
        names = getattr(X, "columns", (f"x{i}" for i in range(X.shape[1])))
        self._names = list(map(str, names))
        kinds = declared_kinds(X)
        kinds |= dict.fromkeys(self._named_in("numbers"), "numbers")
        kinds |= dict.fromkeys(self._named_in("text"), "text")
        keep = self._named_in("keep")
        self._fit_sparse(X)

        table = self._in_order(X)
        missing = () if self.missing is None else self.missing
        reader = Reader(missing, self.decimal, self.dates)
        columns = reader.choose_all(table, kinds, self.columns or ())
        read = reader.read(table, columns)
        self._judge(find_suspects(read, y, sites, subjects), keep)
        dropped = self.dropped_columns_
        unclaimed = {name: v for name, v in read.items() if name not in keep}
        unread = {c.name: table[c.name] for c in columns if c.kind == "dropped"}
        known = read_subjects(subjects, count_rows(X))
        people = find_subjects(unclaimed | unread, sites, known, unread)
        for place, column in enumerate(columns):
            columns[place] = without_rare_levels(column, read[column.name], people)
            if len(columns[place].levels) < len(column.levels):
                # A rare spelling of a common level now counts as that level.
                read |= Reader().read(table, [columns[place]])
        self.columns_: list[Column] = [
            Column(each.name, "dropped")
            if each.name in dropped
            else reader.learnt(each)
            for each in columns
        ]
        _warn(note.warning for note in reader.notes if note.column not in dropped)
        return list(read.values()), people

    def _named_in(self, parameter: str) -> list[str]:
        given = getattr(self, parameter)
        names = [] if given is None else list(map(str, given))
        if unknown := [name for name in names if name not in self._names]:
            raise ValueError(
                f"{parameter} names {format_names(unknown)}, but the columns are "
                f"{format_names(self._names)}."
            )
        return names

    def _judge(self, suspects: dict[str, Suspect], keep: list[str]) -> None:
        """Warn of the columns that would mislead, and tell which of them to drop."""
        messages, self.dropped_columns_ = [], dict[str, str]()
        for name, suspect in suspects.items():
            if name in keep:
                continue
            advice = suspect.advice
            if self.automatic and suspect.is_certain:
                self.dropped_columns_[name] = suspect.reason
                advice = " It is left out, unless keep (or --keep) names it."
            messages.append(f"The column {name!r} {suspect.reason}.{advice}")
        _warn(messages)

    def _without_dropped(self, X: MatrixLike) -> MatrixLike:
        """Return X for another model. An array keeps its places, with zeros there."""
        if not self.dropped_columns_:
            return X
        if self._is_named and hasattr(X, "columns"):
            return X[[c for c in X.columns if str(c) not in self.dropped_columns_]]
        is_kept = np.array([column.kind != "dropped" for column in self.columns_])
        if sparse.issparse(X := self._check_table(X)):
            return X.multiply(is_kept).tocsr()
        return np.where(is_kept, X, np.zeros((), np.asarray(X).dtype))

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

    def _table(self, X: MatrixLike) -> Columns:
        """Return the raw columns of new rows, under the names of those in `fit`."""
        X = self._check_table(X)
        if not (self._is_named and hasattr(X, "columns")):
            validate_data(self, X, reset=False, skip_check_array=True)
            return self._in_order(X)
        by_name = dict(zip(map(str, X.columns), _series(X), strict=True))
        needed = [column.name for column in self.columns_ if column.kind != "dropped"]
        if missing := [name for name in needed if name not in by_name]:
            raise ValueError(
                f"X lacks the columns {format_names(missing)}, which fit was given. "
                "Add them, with missing values if they are unknown."
            )
        table = dict.fromkeys(self._names, np.empty(count_rows(X)))
        return table | {name: by_name[name].to_numpy() for name in needed}

    def _in_order(self, X: MatrixLike) -> Columns:
        if self._kept is not None:
            columns = self._reduce(X)
        elif hasattr(X, "columns"):
            columns = [series.to_numpy() for series in _series(X)]
        else:
            columns = list((X.toarray() if sparse.issparse(X) else X).T)
        return dict(zip(self._names, columns, strict=True))

    def _fit_sparse(self, X: MatrixLike) -> None:
        """Choose what stands for a matrix that would be too wide when dense."""
        self._kept = None
        if (
            sparse.issparse(X)
            and X.shape[1] > _MOST_SPARSE_COLUMNS + _SPARSE_COMPONENTS
        ):
            self._kept = np.sort(fullest_columns(X, _MOST_SPARSE_COLUMNS))
            svd = TruncatedSVD(_SPARSE_COMPONENTS, random_state=0)
            self._components = svd.fit(_tamed(X)).components_.T.astype(
                np.float32, order="C"
            )
            self._names = [self._names[i] for i in self._kept]
            self._names += [f"component {i}" for i in range(self._components.shape[1])]

    def _reduce(self, X: MatrixLike) -> list[NDArray[Any]]:
        X = sparse.csr_array(X, dtype=np.float32)
        return [*X[:, self._kept].toarray().T, *(_tamed(X) @ self._components).T]


def _tamed(X: sparse.csr_array) -> sparse.csr_array:
    """Keep gaps and wild values out of the components."""
    X = sparse.csr_array(X, dtype=np.float32, copy=True)
    X.data = np.arcsinh(np.nan_to_num(X.data, posinf=0, neginf=0))
    return X


def _series(X: MatrixLike) -> Iterable[Any]:
    return (series for _, series in X.items()) if hasattr(X, "items") else X


def _warn(messages: Iterable[str | None]) -> None:
    for message in filter(None, messages):
        warn(message, ColumnWarning, stacklevel=5)
