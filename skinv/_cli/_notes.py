"""Tell the user of the command what was assumed about a file."""

import warnings
from collections.abc import Sequence

from .._core._text import format_names
from ..exceptions import ColumnWarning
from ..preprocessing import Column


def note(message: str) -> None:
    """Warn. `main` prints that as "skinv: note: ...", and --json lists it."""
    warnings.warn(message, ColumnWarning, stacklevel=2)


def names_by_kind(columns: Sequence[Column]) -> dict[str, str]:
    """List in words the columns of each kind, such as "numbers" and "text"."""
    return {
        kind: format_names(column.name for column in columns if column.kind == kind)
        for kind in sorted({column.kind for column in columns})
    }
