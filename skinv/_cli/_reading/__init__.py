"""From a file as people save it to a data frame.

`_formats` splits a file into rows of cells, `_table` finds the table among them, and
`_converter` hands its cells to `skinv.preprocessing`, which reads them.
"""

from ._converter import Converter
from ._options import Options
from ._table import Block, Table, open_table

__all__ = ["Block", "Converter", "Options", "Table", "open_table"]
