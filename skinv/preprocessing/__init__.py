"""From a raw table to numbers that any model can learn from."""

from . import _migrations  # noqa: F401 (it registers its steps)

# Saved files name the classes here, and the other packages use the functions.
from ._carried import reading_of  # noqa: F401
from ._cells import Column  # noqa: F401
from ._columns import _CategoryCoder, _DateCoder, _NumberCoder, _TextCoder  # noqa: F401
from ._encoder import _TableEncoder, make_table_encoder  # noqa: F401
from ._features import _FeatureEncoder  # noqa: F401
from ._suspects import find_suspects  # noqa: F401
from ._table import read_amounts, read_table  # noqa: F401
from ._views import _LinearSpline, _UndoSoftClip  # noqa: F401

__all__ = ["make_table_encoder"]
