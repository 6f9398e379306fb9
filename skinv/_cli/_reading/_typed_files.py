"""Read Parquet, Stata, SPSS and SAS files, which store named and typed columns.

There is no header to look for. Each reader gives `open_table` a `Source`, which holds
the columns' names, and for each block of rows a list with an array for each column.
The row number that goes with the names is 0, since they are in no row of the file.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
from numpy.typing import NDArray
from pyarrow import parquet

from ...preprocessing._parsing import Labelled
from ._source import Source

# By a file's ending: what pyreadstat calls its format.
STATISTICAL_FORMATS = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
# A Parquet file is read in blocks of about this many cells, to limit the memory used.
_CELLS_AT_ONCE = 500_000


def read_parquet(file: IO[bytes]) -> Source:
    """Open a Parquet file, whose blocks are read as they are needed."""
    # Reading ahead is turned off, so that only one block is in memory. Old-style
    # timestamps are read in microseconds, as nanoseconds overflow outside the years
    # 1678 to 2261.
    table = parquet.ParquetFile(
        file, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )
    names = []
    for name in table.schema_arrow.names:
        is_unnamed_index = name.startswith("__index_level_")  # as pandas stores one
        names.append("" if is_unnamed_index else name)
    # pandas stores a RangeIndex as its start and step, and not as a column. If it has a
    # name it may be an id, so it is rebuilt as a column below.
    indices = (table.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    ranges = [each for each in indices if isinstance(each, dict) and each["name"]]

    def blocks() -> Iterator[list[NDArray[Any]]]:
        n_done = 0
        for batch in table.iter_batches(1 + _CELLS_AT_ONCE // (1 + len(names))):
            rows = np.arange(n_done, n_done + len(batch))
            n_done += len(batch)
            columns = [_from_arrow(column) for column in batch]
            index_columns = [each["start"] + each["step"] * rows for each in ranges]
            yield columns + index_columns

    header = names + [each["name"] for each in ranges]
    return Source((0, header), columns=blocks())


def _from_arrow(column: pa.Array) -> NDArray[Any]:
    """Convert a pyarrow column to a NumPy array, without losing digits or dates."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        times = column.to_numpy(zero_copy_only=False)
        # Databases store "infinity" as a date far beyond the calendar, which is made
        # missing here. NumPy counts years from 1970.
        years = times.astype("M8[Y]").astype(int) + 1970
        return np.where((years > 0) & (years < 10_000), times, np.datetime64("NaT"))
    cells = column.to_pandas(integer_object_nulls=True)  # floats would round long ids
    if column.type.num_fields:  # a list or a struct is read as its text
        cells = cells.map(str, na_action="ignore")
    return cells.to_numpy()


def read_statistical(file: IO[bytes], encoding: str | None) -> Source:
    """Read a whole Stata, SPSS or SAS file, with the labels of its coded values."""
    path = Path(file.name)
    suffix = path.suffix.lower()
    read = getattr(pyreadstat, f"read_{STATISTICAL_FORMATS[suffix]}")
    options = {"encoding": encoding} if encoding else {}
    frame, metadata = read(file, **options)

    # A label set maps codes to words, such as 1 to "male". Each column names its set.
    label_sets = metadata.value_labels
    if suffix == ".sas7bdat":  # SAS keeps the labels in a catalog beside the file
        for catalog in (
            path.with_name("formats.sas7bcat"),
            path.with_suffix(".sas7bcat"),
        ):
            if catalog.exists():
                label_sets |= pyreadstat.read_sas7bcat(catalog)[1].value_labels

    columns = []
    for name, column in frame.items():
        set_name = metadata.variable_to_label.get(name, "")
        # SAS may append a display width to the set's name, as in "SEX8.".
        without_width = re.sub(r"\d*\.$", "", set_name)
        labels = label_sets.get(without_width) or label_sets.get(set_name)
        columns.append(_with_labels(column, labels))
    blocks = [columns] if len(frame) else []
    return Source((0, list(frame)), columns=iter(blocks))


def _with_labels(column: pd.Series, labels: dict[Any, str] | None) -> NDArray[Any]:
    """Return the column with each code replaced by its text label, if it has one.

    A numeric code becomes a `Labelled`, which is a float that also carries its label.
    """
    if not labels:
        return column.to_numpy()
    cells: dict[object, object] = {}
    for code, label in labels.items():
        cells[code] = label if isinstance(code, str) else Labelled(code, label)
    return np.array([cells.get(code, code) for code in column], object)
