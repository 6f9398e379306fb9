"""Read the typed columns of Parquet, Stata, SPSS and SAS files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyreadstat
from pyarrow import parquet, types

from ...preprocessing._spelling import Labelled
from ._source import Options, Source

STATISTICAL = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por"}
STATISTICAL |= {".sas7bdat": "sas7bdat", ".xpt": "xport"}
_CELLS_AT_ONCE = 500_000


def read_parquet(file: IO[bytes], *_: Any) -> Source:
    table = parquet.ParquetFile(
        file, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )
    # pandas stores a range only as a rule, and an index without a name under this one.
    indices = (table.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    ranges = [each for each in indices if isinstance(each, dict) and each["name"]]
    names = [n * (not n.startswith("__index_level_")) for n in table.schema_arrow.names]

    def columns(done: int = 0) -> Iterator[list[Any]]:
        for batch in table.iter_batches(1 + _CELLS_AT_ONCE // (1 + len(names))):
            rows = np.arange(done, done := done + len(batch))
            indices = [each["start"] + each["step"] * rows for each in ranges]
            yield [*map(_cells, batch), *indices]

    return Source((0, names + [each["name"] for each in ranges]), columns=columns())


def _cells(column: Any) -> Any:
    if types.is_timestamp(column.type) or types.is_date(column.type):
        times = column.to_numpy(zero_copy_only=False)
        years = times.astype("M8[Y]").astype(int) + 1970  # "infinity" is far beyond
        return np.where((years > 0) & (years < 10_000), times, np.datetime64("NaT"))
    cells = column.to_pandas(integer_object_nulls=True)
    is_nested = column.type.num_fields
    return (cells.map(str, na_action="ignore") if is_nested else cells).to_numpy()


def read_statistical(file: Any, options: Options, *_: Any) -> Source:
    path, encoding = Path(file.name), options.encoding
    read = getattr(pyreadstat, f"read_{STATISTICAL[path.suffix.lower()]}")
    frame, about = read(file, **({"encoding": encoding} if encoding else {}))
    labels = about.value_labels
    for catalog in path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat"):
        if path.suffix.lower() == ".sas7bdat" and catalog.exists():
            labels |= pyreadstat.read_sas7bcat(catalog)[1].value_labels

    def cells(name: str, column: Any) -> Any:
        key = about.variable_to_label.get(name, "")  # SAS adds a width, as in SEX8.
        if not (own := labels.get(re.sub(r"\d*\.$", "", key)) or labels.get(key)):
            return column.to_numpy()
        own = {c: t if isinstance(c, str) else Labelled(c, t) for c, t in own.items()}
        return np.array([own.get(code, code) for code in column], object)

    columns = [[cells(*each) for each in frame.items()]] * bool(len(frame))
    return Source((0, list(frame)), columns=iter(columns))
