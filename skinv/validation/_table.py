"""What `validate` makes of X where it is a table."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from .._auto._base import _BaseAuto
from .._core._nested import unwrap
from .._core._text import printable
from .._core._types import MatrixLike
from .._reporting._small_cells import without_cells
from ..exceptions import ColumnWarning
from ..preprocessing import _TableEncoder, read_table, screen_columns
from ..preprocessing._cells import Columns
from ..preprocessing._identifiers import find_subjects
from ..preprocessing._screening import Flag
from ..shift import _describe
from ..shift._columns import ColumnComparison
from ..shift._confounding import find_confounding
from ..shift._confounding_text import describe_confounding
from ..shift._survey import Survey
from ..shortcuts import _report
from ._findings import Finding
from ._leaks import describe_twins, leak, telltale_feature
from ._study import Study

_SURVEY_CELLS = 600_000


class Table(NamedTuple):
    """X with its cells read, and as the numbers of a linear baseline."""

    X: MatrixLike
    encoded: MatrixLike

    @classmethod
    def read(
        cls, X: MatrixLike, models: Mapping[str, BaseEstimator], study: Study
    ) -> Self | None:
        """Read cells as the models' own encoder does, and tell the `study` of them.

        The table is encoded once for all splits, which is much quicker, without y.
        """
        given = next(filter(None, map(encoder_of, models.values())), None)
        encoder = clone(given or _TableEncoder()).set_output(transform="default")
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                encoded = encoder.fit_transform(X)
        except (TypeError, ValueError) as error:
            study.note(
                "There is no linear baseline and no look at the columns, as X could "
                f"not be read as a table. {error}"
            )
            return None
        if sparse.issparse(X):
            return cls(X, encoded)
        columns = read_table(X, encoder.columns_).columns
        suspects = _check_columns(columns, models, study)
        for message in (str(w.message) for w in caught if w.category is ColumnWarning):
            if not any(each.reason in message for each in suspects.values()):
                study.note(without_cells(message, [*columns, "NA"]), "data")
        left_out = [
            n for n, each in suspects.items() if each.is_certain or not each.leaks
        ]
        sources = np.array(encoder._names)[encoder._sources()]
        encoded[:, np.isin(sources, left_out)] = 0
        kept = {name: v for name, v in columns.items() if name not in left_out}
        study.predictors = columns
        study.people = find_subjects(columns, study.labels.sites.index, study.people)
        study.columns = kept | study.columns
        if len(study.labels.sites) > 1:
            study.findings[:0] = describe_twins(kept, study.labels)
        if (feature := telltale_feature(encoded, study.labels)) is not None:
            study.note(
                f"The column {str(sources[feature])!r} alone all but gives the target "
                "away, so check that it is known before the outcome.",
                "copy",
            )
        # What the user has settled must hold in the look at the columns too.
        return cls(_as_frame(columns) if given else X, encoded)

    def survey(self, study: Study, seed: int) -> None:
        """Describe the shift and the shortcuts from one test, so that they agree."""
        rng = np.random.RandomState(seed)
        columns = ColumnComparison.of(self.X, study.labels.sites)
        survey = Survey(self.X, study.labels, rng, _SURVEY_CELLS)
        # Seeded anew, so that it finds just what describe_shift does.
        confounding = find_confounding(
            self.X, study.labels, np.random.RandomState(seed)
        )
        study.unlike = columns.unlike
        least = study.min_cell_size
        cells = study.counted().small_cells(least, of_classes=True)
        study.shift = _describe.describe(
            survey, columns, confounding, rng, cells, least
        )
        study.shortcuts = _report.search_and_describe(
            survey, confounding, least=least, people=study.people
        )
        if confounding:
            text = describe_confounding(confounding, study.labels.outcome)
            study.findings.append(Finding("confounding", text))


def _check_columns(
    columns: Columns, models: Mapping[str, BaseEstimator], study: Study
) -> dict[str, Flag]:
    """Tell of the columns that would mislead."""
    labels = study.labels
    y, index = labels.outcome.for_encoder(labels.target), labels.sites.index
    suspects = screen_columns(columns, y, index, study.subjects)
    for name, suspect in suspects.items():
        fact = f"column {name!r} {suspect.reason}"
        if suspect.is_certain and all(_leaves_out(m, name) for m in models.values()):
            study.note(
                f"The {fact}, and it was left out.", "copy" if suspect.leaks else "data"
            )
        elif suspect.leaks:
            cause = f", unless the model ignores the column {name!r}: it "
            study.findings.append(leak(cause + suspect.reason))
            warnings.warn(printable(f"The {fact}."), ColumnWarning, stacklevel=4)
        else:
            study.note(f"The {fact}.", "data")
    return suspects


def _leaves_out(model: Any, column: str) -> bool:
    steps, model = unwrap(model, transparent=True)
    if steps or not isinstance(model, _BaseAuto):  # a step may hide the column from it
        return False
    return model.keep is None or column not in model.keep


def encoder_of(model: Any) -> _TableEncoder | None:
    """Return the table encoder that gets X first, if a user has passed one."""
    steps, model = unwrap(model, transparent=True)
    if steps:
        return encoder_of(steps[0])
    encoder = getattr(model, "encoder", model)
    return encoder if isinstance(encoder, _TableEncoder) else None


def _as_frame(columns: dict[str, Any]) -> pd.DataFrame:
    """Declare texts as categories, so that they are not read anew."""
    texts = [name for name, values in columns.items() if values.dtype == object]
    return pd.DataFrame(columns).astype(dict.fromkeys(texts, "category"))
