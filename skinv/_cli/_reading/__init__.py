"""From a file as people save it to columns of numbers, dates and text.

`open_table` picks the reader of the file's format, which returns a `Source`. A `Table`
finds columns in that by name, and hands out raw cells in a `Block` of rows at a time.
A `Converter` has `skinv.preprocessing` parse those.
"""

from ._converter import Converter
from ._source import Options
from ._table import Block, Table, open_table

__all__ = ["Block", "Converter", "Options", "Table", "open_table"]
