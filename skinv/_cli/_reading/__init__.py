"""From a file as people save it to cells, which `skinv.preprocessing` then reads."""

from ._converter import Converter
from ._source import Options
from ._table import Block, Table, open_table

__all__ = ["Block", "Converter", "Options", "Table", "open_table"]
