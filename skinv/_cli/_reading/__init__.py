"""From a file as people save it to columns of numbers, dates and text.

`open_table` picks the reader for the type of file, and wraps its result in a `Table`.
The table finds columns by name, and hands out their raw cells, one `Block` of rows at a
time. A `Converter` then parses the cells with `skinv.preprocessing`.
"""

from ._converter import Converter
from ._source import Options
from ._table import Block, Table, open_table

__all__ = ["Block", "Converter", "Options", "Table", "open_table"]
