"""Tell the user of the command what was assumed about a file."""

import warnings
from collections.abc import Sequence

from .._core._text import format_names
from ..exceptions import ColumnWarning
from ..preprocessing import Column


def note(message: str) -> None:
    """Issue a warning, which the command prints as "skinv: note: ...".

    With --json, the notes are also listed in the output.
    """
    warnings.warn(message, ColumnWarning, stacklevel=2)


def names_by_kind(columns: Sequence[Column]) -> dict[str, str]:
    """Map each kind of column, such as "numbers", to a phrase listing its columns."""
    return {
        kind: format_names(column.name for column in columns if column.kind == kind)
        for kind in sorted({column.kind for column in columns})
    }
