"""New rows on their way through a fitted automatic estimator."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches, indexable

from .._core._quiet import warn
from .._core._sklearn import take_rows
from .._core._text import in_words, printable
from .._core._types import Floats, Indices, Mask, MatrixLike
from .._outcomes import responder_of
from ..exceptions import UnfamiliarRowsWarning
from ..metrics import _Difficulty, _ErrorSummary
from ._known import _KnownSites
from ._unknown import DRAWS

if TYPE_CHECKING:
    from ._base import _BaseAuto


_CHUNK_ROWS = 8192


class Batch:
    """Holds the `prediction`, and its `doubt`: the spread that empty cells leave.

    `places` has each row's place in ``environments_``, or -1 if it is predicted as new.
    """

    def __init__(self, model: "_BaseAuto", X: MatrixLike, groups: Any):
        self.model = model
        self._X = X
        self.columns = model._columns(X)
        self.encoded = model.encoder_._encode([*self.columns.values()], {}, np.nan)
        is_gap = np.isnan(self.encoded)
        self.encoded[is_gap] = 0
        is_gap &= model._filler.were_whole if model._filler else False
        self.places = model._places(groups, len(self.encoded))
        self.prediction: Any = None
        for rows, known in self._parts():
            self._predict(rows, known, is_gap[rows])

    def warn(self) -> None:
        """Tell of the columns in which the rows are unlike any in training."""
        usual = self.model._usual
        if usual and (faults := usual.faults(self.columns)):
            told = in_words((f"{f.column!r} {f.problem}" for f in faults), 10)
            message = (
                f"These rows are unlike any in training: {told}. Run check for more."
            )
            warn(printable(message), UnfamiliarRowsWarning, stacklevel=4)

    def unusual(self) -> NDArray[np.object_]:
        """Name the columns in which each row is unlike any in training, in one text."""
        names = np.full(len(self.encoded), "", dtype=object)
        if self.model._usual:
            odd = self.model._usual.odd_cells(self.columns)
            for name in odd.columns[odd.any()]:
                names[odd[name] & (names != "")] += ", "
                names[odd[name]] += name
        return names

    @property
    def is_known(self) -> bool:
        """Whether the blend for known sites has predicted every row."""
        return bool(np.all(self.places >= 0))

    @property
    def known_errors(self) -> _ErrorSummary | None:
        """That blend's held-out errors, if they are the ones that speak of the rows."""
        known = self.model._known
        return known.summary if known and self.is_known else None

    def scales(self, predicted: Floats, *, as_known: bool) -> Any:
        """Return how hard each row looks, in the units of either blend's errors."""
        known = self.model._known
        if known and as_known:
            encoded = known.codes.append(self.encoded, self.places)
            return _scales(known.difficulty, encoded, predicted)
        return _scales(self.model._difficulty, self.encoded, predicted)

    def _parts(self) -> Iterator[tuple[Indices, _KnownSites | None]]:
        """Yield the rows of new environments and then of known ones, in chunks."""
        for known, is_meant in (
            (None, self.places < 0),
            (self.model._known, self.places >= 0),
        ):
            (rows,) = np.nonzero(is_meant)
            for start in range(0, len(rows), _CHUNK_ROWS):
                yield rows[start : start + _CHUNK_ROWS], known

    def _predict(self, rows: Indices, known: _KnownSites | None, is_gap: Mask) -> None:
        blend = self._blend(rows, self.encoded[rows], known)
        if self.prediction is None:
            self.prediction = np.empty((len(self.encoded), *blend.shape[1:]))
            self.doubt = np.zeros(len(self.encoded))
        self.prediction[rows] = blend
        filler = self.model._filler
        has_gaps = is_gap.any(axis=1)
        if filler and has_gaps.any():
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
        self, rows: Indices, encoded: NDArray[Any], known: _KnownSites | None
    ) -> Floats:
        model, blend = self.model, np.zeros(())
        members, weights = model.estimators_, model.weights_
        if known:
            members, weights = known.estimators, known.weights
            encoded = known.codes.append(encoded, self.places[rows])
        for name, member in members.items():
            given = encoded
            if name in model._read_tables and not known:
                given = take_rows(
                    indexable(model.encoder_._without_dropped(self._X))[0], rows
                )
            blend = blend + weights[name] * model._confine(
                responder_of(model._outcome).predict(member, given)
            )
        return model._confine(blend)  # rounding may pass the bounds

    def regions(
        self, prediction: Floats, conservative: bool, *options: Any
    ) -> NDArray[Any]:
        """Return intervals or sets, from the errors of each row's own blend."""
        model = self.model
        places = []
        regions = []
        for rows, known in self._parts():
            encoded, errors = (
                self.encoded[rows],
                known.errors if known else model._conformal(conservative),
            )
            if known:
                encoded = known.codes.append(encoded, self.places[rows])
            difficulty = known.difficulty if known else model._difficulty
            regions.append(
                errors.region(
                    prediction[rows],
                    _scales(difficulty, encoded, prediction[rows]),
                    *options,
                )
            )
            places.append(rows)
        return np.concatenate(regions)[np.argsort(np.concatenate(places))]


def _scales(
    difficulty: _Difficulty | None, encoded: NDArray[Any], predicted: Floats
) -> Any:
    if difficulty is None:
        return 1.0
    chunks = gen_batches(len(encoded), _CHUNK_ROWS)
    return np.concatenate(
        [difficulty.predict(encoded[c], predicted[c]) for c in chunks]
    )
