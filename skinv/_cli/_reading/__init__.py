"""From a file as people save it to a data frame.

`_formats` splits a file into rows of cells, `_table` finds the table among them, and
`_columns` turns its cells into values, as `_spelling` reads them.
"""

from ._columns import Column, Converter
from ._options import Options
from ._table import Block, Table, open_table

__all__ = ["Block", "Column", "Converter", "Options", "Table", "open_table"]
