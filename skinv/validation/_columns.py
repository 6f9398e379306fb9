"""What `validate` makes of the columns of X, where that is a table.

`examine_table` parses the cells, screens the columns for ids and for leaks of the
target, and encodes them for the linear baseline. `survey_table` then describes how the
environments differ, and searches for shortcuts. Both add what they find to the `Study`.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from .._core._columns import raw_columns
from .._core._text import printable
from .._core._types import MatrixLike
from .._reporting._small_cells import WITHHELD
from ..exceptions import ColumnWarning
from ..preprocessing import _TableEncoder, read_table, screen_columns
from ..preprocessing._cells import Columns, Reader
from ..preprocessing._diagnostics import Diagnostic
from ..preprocessing._identifiers import find_subjects
from ..preprocessing._screening import Flag
from ..preprocessing._table import declared_kinds
from ..shift import _describe
from ..shift._columns import ColumnComparison
from ..shift._confounding import describe_confounding, find_confounding
from ..shift._survey import Survey
from ..shortcuts import _report
from ._findings import Kind
from ._leaks import describe_duplicates, find_near_copy, leak
from ._models import Models, as_automatic, encoder_of
from ._study import Study

# A limit of time: the search for shortcuts samples a table that has more cells.
_SURVEY_CELLS = 600_000


class ExaminedTable(NamedTuple):
    X: MatrixLike  # as the user gave it, or parsed if their encoder says how
    encoded: MatrixLike  # as numbers, for the linear baseline


def examine_table(X: MatrixLike, models: Models, study: Study) -> ExaminedTable | None:
    """Read X as the models' own encoder does. Return None if it can't be read."""
    encoders = [encoder_of(model) for model in models.values()]
    own_encoder = next((each for each in encoders if each is not None), None)
    encoder = _TableEncoder() if own_encoder is None else clone(own_encoder)
    encoder.set_output(transform="default")
    try:
        # One encoding serves all splits. That is much quicker, and doesn't involve y.
        # What the encoder would warn of goes into the report below.
        with warnings.catch_warnings(action="ignore"):
            encoded = encoder.fit_transform(X)
    except (TypeError, ValueError) as error:
        study.note(
            "There is no linear baseline and no look at the columns, as X could "
            f"not be read as a table. {error}"
        )
        return None
    if sparse.issparse(X):
        return ExaminedTable(X, encoded)

    columns = read_table(X, encoder.columns_).columns
    flags = _screen(columns, models, study)
    for diagnostic in _parsing_diagnostics(X, encoder):
        # The cell that a message quotes may be a person's name.
        text = replace(diagnostic, value=WITHHELD).warning
        if text is not None:
            study.note(text, Kind.DATA)

    # The baseline gets no id and no certain leak. A column that only may leak stays.
    left_out = [name for name, f in flags.items() if f.is_certain or not f.leaks]
    source_columns = np.array(encoder._names)[encoder._sources()]  # of each feature
    encoded[:, np.isin(source_columns, left_out)] = 0
    kept = {name: values for name, values in columns.items() if name not in left_out}

    study.predictors = columns
    study.people = find_subjects(columns, study.labels.sites.index, study.people)
    study.columns = kept | study.columns
    if len(study.labels.sites) > 1:
        duplicates = describe_duplicates(kept, study.labels, study.noun)
        study.findings = duplicates + study.findings
    feature = find_near_copy(encoded, study.labels)
    if feature is not None:
        study.note(
            f"The column {str(source_columns[feature])!r} alone all but gives the "
            "target away, so check that it is known before the outcome.",
            Kind.COPY,
        )

    # What the user has told their encoder, such as that -999 is missing, must hold in
    # the survey too.
    if own_encoder is not None:
        X = _as_frame(columns)
    return ExaminedTable(X, encoded)


def _parsing_diagnostics(X: MatrixLike, encoder: _TableEncoder) -> list[Diagnostic]:
    """Return what that encoder has to assume in parsing X, which it doesn't keep."""
    missing = () if encoder.missing is None else encoder.missing
    reader = Reader(missing, encoder.decimal, encoder.dates)
    kinds = declared_kinds(X)
    kinds |= dict.fromkeys(encoder._named_in("numbers"), "numbers")
    kinds |= dict.fromkeys(encoder._named_in("text"), "text")
    table = dict(raw_columns(X))
    reader.read(table, reader.infer_columns(table, kinds, encoder.columns or ()))
    dropped = encoder.dropped_columns_
    return [each for each in reader.diagnostics if each.column not in dropped]


def _screen(columns: Columns, models: Models, study: Study) -> dict[str, Flag]:
    """Note the columns that are ids or leak the target, and return them by name."""
    labels = study.labels
    y = labels.outcome.for_encoder(labels.target)
    flags = screen_columns(columns, y, labels.sites.index, study.subjects)
    for name, flag in flags.items():
        fact = f"The column {name!r} {flag.reason}"
        if flag.is_certain and all(_drops(model, name) for model in models.values()):
            kind = Kind.COPY if flag.leaks else Kind.DATA
            study.note(f"{fact}, and it was left out.", kind)
        elif flag.leaks:
            cause = f", unless the model ignores the column {name!r}: it {flag.reason}"
            study.findings.append(leak(cause))
            warnings.warn(printable(f"{fact}."), ColumnWarning, stacklevel=4)
        else:
            study.note(f"{fact}.", Kind.DATA)
    return flags


def _drops(model: BaseEstimator, column: str) -> bool:
    """Tell whether the model leaves out a column that is certain to mislead."""
    automatic = as_automatic(model)
    if automatic is None:
        return False
    return automatic.keep is None or column not in automatic.keep


def _as_frame(columns: Columns) -> pd.DataFrame:
    """Declare texts as categories, so that they are not parsed anew."""
    texts = [name for name, values in columns.items() if values.dtype == object]
    return pd.DataFrame(columns).astype(dict.fromkeys(texts, "category"))


def survey_table(X: MatrixLike, study: Study, seed: int) -> None:
    """Describe the shift and the shortcuts from one test, so that they agree."""
    labels = study.labels
    least = study.min_cell_size
    rng = np.random.RandomState(seed)
    columns = ColumnComparison.of(X, labels.sites)
    survey = Survey.of(X, labels, rng, _SURVEY_CELLS)
    # Seeded anew, so that it finds just what describe_shift does.
    confounding = find_confounding(X, labels, np.random.RandomState(seed))

    study.odd_columns = columns.unlike
    cells = study.labels_by_person().small_cells(least, of_classes=True)
    study.shift = _describe.describe(
        survey, columns, confounding, rng, cells, least, study.groups_name
    )
    study.shortcuts = _report.search_and_describe(
        survey,
        confounding,
        min_cell_size=least,
        people=study.people,
        groups_name=study.groups_name,
    )
    if confounding is not None:
        text = describe_confounding(confounding, labels.outcome, noun=study.noun)
        study.note(text, Kind.CONFOUNDING)
