"""From a raw table to numbers that any model can learn from."""

# Saved files name the classes here, and the other packages use the functions.
from ._carried import reading_of  # noqa: F401
from ._cells import Column  # noqa: F401
from ._columns import _Categories, _Dates, _Numbers, _Text  # noqa: F401
from ._encoder import _TableEncoder, make_table_encoder  # noqa: F401
from ._features import _Features  # noqa: F401
from ._suspects import find_suspects  # noqa: F401
from ._table import read_amounts, read_table  # noqa: F401
from ._views import _Ramps, _Straighten  # noqa: F401

__all__ = ["make_table_encoder"]
