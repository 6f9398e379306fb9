"""New rows on their way through a fitted automatic estimator."""

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches, indexable

from .._core._checks import MatrixLike
from .._core._sites import Rows
from .._core._sklearn import take_rows
from .._core._text import in_words, printable
from ..exceptions import ColumnWarning
from ..metrics import _Difficulty
from ._known import _KnownSites
from ._unknown import DRAWS

if TYPE_CHECKING:
    from ._base import _BaseAuto

_Floats = NDArray[np.float64]

_CHUNK_ROWS = 8192


class Batch:
    """Holds the `prediction`, and its `doubt`: the spread that empty cells leave."""

    def __init__(self, model: "_BaseAuto", X: MatrixLike, groups: Any):
        self._model, self._X = model, X
        self.columns = model._columns(X)
        if model._usual and (faults := model._usual.faults(self.columns)):
            told = in_words((f"{f.column!r} {f.problem}" for f in faults), 10)
            message = (
                f"These rows are unlike any in training: {told}. Run check for more."
            )
            warnings.warn(printable(message), ColumnWarning, stacklevel=4)
        self.encoded = model.encoder_._encode([*self.columns.values()], {}, np.nan)
        is_gap = np.isnan(self.encoded)
        self.encoded[is_gap] = 0
        is_gap &= model._filler.were_whole if model._filler else False
        self._places = model._places(groups, len(self.encoded))
        self.prediction: Any = None
        for rows, known in self._parts():
            self._predict(rows, known, is_gap[rows])

    def _parts(self) -> Iterator[tuple[Rows, _KnownSites | None]]:
        """Yield the rows of new environments and then of known ones, in chunks."""
        for known, is_meant in (
            (None, self._places < 0),
            (self._model._known, self._places >= 0),
        ):
            (rows,) = np.nonzero(is_meant)
            for start in range(0, len(rows), _CHUNK_ROWS):
                yield rows[start : start + _CHUNK_ROWS], known

    def _predict(
        self, rows: Rows, known: _KnownSites | None, is_gap: NDArray[np.bool_]
    ) -> None:
        blend = self._blend(rows, self.encoded[rows], known)
        if self.prediction is None:
            self.prediction = np.empty((len(self.encoded), *blend.shape[1:]))
            self.doubt = np.zeros(len(self.encoded))
        self.prediction[rows] = blend
        if (filler := self._model._filler) and (has_gaps := is_gap.any(axis=1)).any():
            rows = rows[has_gaps]
            versions = filler.draw(self.encoded[rows], is_gap[has_gaps])
            blends = self._blend(np.tile(rows, DRAWS), np.vstack([*versions]), known)
            blends = blends.reshape(DRAWS, len(rows), *blends.shape[1:])
            self.prediction[rows], self.encoded[rows] = (
                blends.mean(axis=0),
                versions.mean(axis=0),
            )
            self.doubt[rows] = blends.reshape(DRAWS, len(rows), -1)[:, :, 0].std(axis=0)

    def _blend(
        self, rows: Rows, encoded: NDArray[Any], known: _KnownSites | None
    ) -> _Floats:
        model, blend = self._model, np.zeros(())
        members, weights = model.estimators_, model.weights_
        if known:
            members, weights = known.estimators, known.weights
            encoded = known.codes.append(encoded, self._places[rows])
        for name, member in members.items():
            given = encoded
            if name in model._read_tables and not known:
                given = take_rows(
                    indexable(model.encoder_._without_dropped(self._X))[0], rows
                )
            blend = blend + weights[name] * model._confine(
                model._outcome.response(member, given)
            )
        return model._confine(blend)  # rounding may pass the bounds

    def regions(
        self, prediction: _Floats, conservative: bool, *options: Any
    ) -> NDArray[Any]:
        """Return intervals or sets, from the errors of each row's own blend."""
        model, places, regions = self._model, [], []
        for rows, known in self._parts():
            encoded, errors = (
                self.encoded[rows],
                known.errors if known else model._conformal(conservative),
            )
            if known:
                encoded = known.codes.append(encoded, self._places[rows])
            difficulty = known.difficulty if known else model._difficulty
            regions.append(
                errors.region(
                    prediction[rows],
                    scales(difficulty, encoded, prediction[rows]),
                    *options,
                )
            )
            places.append(rows)
        return np.concatenate(regions)[np.argsort(np.concatenate(places))]


def scales(
    difficulty: _Difficulty | None, encoded: NDArray[Any], predicted: _Floats
) -> Any:
    if difficulty is None:
        return 1.0
    chunks = gen_batches(len(encoded), _CHUNK_ROWS)
    return np.concatenate(
        [difficulty.predict(encoded[c], predicted[c]) for c in chunks]
    )
