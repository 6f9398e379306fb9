"""What `validate` makes of X where it is a table."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from .._core._checks import MatrixLike
from ..preprocessing import _TableEncoder, find_suspects, read_table
from ..shift import _describe
from ..shift._columns import ColumnComparison
from ..shift._labels import Labels
from ..shift._search import Search
from ..shift._survey import Survey
from ..shortcuts import _report

_SURVEY_CELLS = 600_000


class Table(NamedTuple):
    """X with its cells read, and as the numbers of a linear baseline."""

    X: MatrixLike
    encoded: MatrixLike

    @classmethod
    def read(
        cls,
        X: MatrixLike,
        models: Mapping[str, BaseEstimator],
        labels: Labels,
        notes: list[str],
    ) -> Self | None:
        """Read cells as the models' own encoder does, and add to the `notes`.

        The table is encoded once for all splits, which is much quicker, without y.
        """
        given = next(filter(None, map(_encoder_of, models.values())), None)
        encoder = clone(given or _TableEncoder()).set_output(transform="default")
        try:
            with warnings.catch_warnings(action="ignore"):
                encoded = encoder.fit_transform(X)
        except (TypeError, ValueError) as error:
            notes.append(
                "There is no linear baseline and no look at the columns, as X could "
                f"not be read as a table. {error}"
            )
            return None
        if sparse.issparse(X):
            return cls(X, encoded)
        columns = read_table(X, encoder.columns_).columns
        suspects = find_suspects(columns, labels.outcome.decode(labels.target))
        for name, (reason, is_certain) in suspects.items():
            if is_certain:
                encoded[:, encoder._sources() == encoder._names.index(name)] = 0
                notes.append(f"The column {name!r} {reason}. No baseline uses it.")
        # What the user has settled must hold in the look at the columns too.
        return cls(_as_frame(columns) if given else X, encoded)

    def survey(self, labels: Labels, seed: int) -> dict[str, Any]:
        """Describe the shift and the shortcuts from one test, so that they agree."""
        rng = np.random.RandomState(seed)
        columns = ColumnComparison.of(self.X, labels.sites)
        survey = Survey(self.X, labels, rng, _SURVEY_CELLS)
        return {
            "columns": columns.unlike,
            "shift": _describe.describe(survey, columns, rng),
            "shortcuts": _report.describe(survey, Search(survey).run()),
        }


def _encoder_of(model: Any) -> _TableEncoder | None:
    """Return the table encoder that gets X first, if a user has passed one."""
    while isinstance(model, Pipeline):
        model = model.steps[0][1]
    encoder = getattr(model, "encoder", model)
    return encoder if isinstance(encoder, _TableEncoder) else None


def _as_frame(columns: dict[str, Any]) -> pd.DataFrame:
    """Declare texts as categories, so that they are not read anew."""
    texts = [name for name, values in columns.items() if values.dtype == object]
    return pd.DataFrame(columns).astype(dict.fromkeys(texts, "category"))
