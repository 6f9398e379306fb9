"""Tell the user what was assumed, in a line that the command collects."""

import warnings

from ..exceptions import ColumnWarning


def note(message: str) -> None:
    warnings.warn(message, ColumnWarning, stacklevel=2)
