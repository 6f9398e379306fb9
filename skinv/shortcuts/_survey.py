"""Read the user's data, and search a sample of it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import gen_batches, indexable

from .._core._checks import MatrixLike, count_columns, count_rows, is_missing
from .._core._columns import raw_columns
from .._core._groups import check_groups, rows_by_code, sample_evenly
from .._core._sklearn import take_rows
from ..preprocessing import _Features
from ._change import LinkTest
from ._search import Search
from ._shortcut import _Shortcut

_MOST_ROWS, _MOST_CELLS, _MOST_ENVIRONMENTS = 60_000, 40_000_000, 300
_CHUNK_ROWS = 4096


class Survey:
    """The shortcuts in the `rows` that were searched, with all that led to them.

    `y` holds indices into `classes`, or if those are None, the target's values.
    """

    def __init__(
        self,
        X: MatrixLike,
        y: NDArray[Any],
        classes: NDArray[Any] | None,
        groups: ArrayLike | None,
        caller: str,
        rng: np.random.RandomState,
        most_cells: int = _MOST_CELLS,
    ):
        self.X, self.y, self.classes = indexable(X)[0], y, classes
        self.environments, self.index = check_groups(groups, len(y), caller)
        n_rows = np.clip(most_cells // max(1, count_columns(X)), 2000, _MOST_ROWS)
        members = rows_by_code(self.index)
        self.rows = sample_evenly(members, n_rows, _MOST_ENVIRONMENTS, rng)
        sample = take_rows(self.X, self.rows)
        self.features = _Features().fit(sample)
        self.Z = self.features.transform(sample)
        self.searched, index = np.unique(self.index[self.rows], return_inverse=True)
        self.test = LinkTest(y[self.rows], index, is_classes=classes is not None)
        n_classes = 0 if classes is None else len(classes)
        known = _known(sample) if self.features.encoder_ is not None else {}
        search = Search(self.Z, self.features.sources_, known, self.test, n_classes)
        self.candidates, self.changed, self.change = search.run()


def _known(X: MatrixLike) -> dict[int, NDArray[np.bool_]]:
    """Mark the rows that have a value, in each column where only some do."""
    columns = () if sparse.issparse(X) else raw_columns(X)
    masks = enumerate(~is_missing(values) for _, values in columns)
    return {i: mask for i, mask in masks if mask.any() and not mask.all()}


def shortcut_scores(
    features: _Features, shortcuts: list[_Shortcut], X: MatrixLike
) -> list[NDArray[np.float64]]:
    """Score every row on each shortcut, without holding all their features at once."""
    (X,) = indexable(X)
    batches = gen_batches(count_rows(X), _CHUNK_ROWS)
    chunks = (features.transform(take_rows(X, rows)) for rows in batches)
    scores = [[shortcut.scores(Z) for shortcut in shortcuts] for Z in chunks]
    return [np.vstack(parts) for parts in zip(*scores, strict=True)]
