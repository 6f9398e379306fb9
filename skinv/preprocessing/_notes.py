"""What was assumed or left out in reading a column, as data and in words."""

from dataclasses import dataclass
from typing import Any

from .._core._types import Indices
from ._spelling import as_text

# By the kind of column: the option that settles its habit, its choices, and the doubt.
HABITS = {
    "numbers": ("decimal", (".", ","), "which mark is the decimal one"),
    "dates": ("dates", ("dmy", "mdy"), "whether day or month is first"),
}
_IN_WORDS = {
    ".": "with a decimal point",
    ",": "with a decimal comma",
    "dmy": "with the day first",
    "mdy": "with the month first",
}
_SETTLE = "convert the column, or encode with make_table_encoder({option}={other!r})"
# By topic: what was found, and what to do in Python if that is wrong.
_SENTENCES = {
    "codes": (
        "The column {column!r} is read as text, since it has codes such as {value!r}",
        "convert the column, or encode with make_table_encoder(numbers=[{column!r}])",
    ),
    "words": (
        "The column {column!r} is read as text, since it has {value!r}",
        "correct such cells, or encode with make_table_encoder(missing=[...])",
    ),
    "short year": (
        "The column {column!r} is read as dates from 1930 to 2029, since it has "
        "{value!r}",
        "convert the column, or encode with make_table_encoder(dates='ymd')",
    ),
    "serial": (
        "Numbers among the dates of {column!r} are read as a spreadsheet's days since "
        "1900, such as {value!r}",
        "convert the column",
    ),
    "like serials": (
        "The column {column!r} is read as numbers, not as a spreadsheet's dates, since "
        "it has no dates beside those such as {value!r}",
        "convert the column",
    ),
    "measured": (
        "The column {column!r} is a Categorical, so each of its many numbers is a "
        "level of its own",
        "convert it with pandas.to_numeric",
    ),
    "labelled": (
        "The column {column!r} is read as numbers, even the code that is labelled "
        "{value!r}",
        "convert the column",
    ),
    "unclear": (
        "{value!r} in the column {column!r} doesn't show {doubt}, and is read {how}",
        _SETTLE,
    ),
    "mixed": (
        "{value!r} in the column {column!r} disagrees with earlier rows about "
        "{doubt}, and the column is read {how}",
        _SETTLE,
    ),
    "comma": (
        "{value!r} in the column {column!r} is read {how}, as other cells are",
        _SETTLE,
    ),
    "points": (
        "The column {column!r} was fitted with points between its thousands, but "
        "{value} is already a number, and is read as it is",
        "load the file with thousands='.' and decimal=','",
    ),
    "stray": (
        "The column {column!r} holds {kind}, so {value!r} is taken as missing",
        "correct such cells",
    ),
    "unread": (
        "The column {column!r} should hold {kind}, but has {value!r} and none that can "
        "be read, so all are taken as missing",
        "correct the column",
    ),
    "percent": (
        "Percentages in {column!r} are read as shares, 5% as 0.05",
        "convert the column",
    ),
    "no percent": (
        "The column {column!r} was fitted on percentages, but {value} is far above "
        "them all, as 1 is 100%",
        "add the % sign, or divide by 100",
    ),
    "NA": (
        "'NA' in {column!r} is read as missing",
        "encode with make_table_encoder(text=[{column!r}])",
    ),
    "lost": (
        "The column {column!r} has gaps but no {value!r}, which pandas loads as a gap, "
        "and they are read as gaps",
        "load the file with keep_default_na=False",
    ),
    "unseen": ("The model has never seen some values of {column!r}", ""),
    "mostly unseen": (
        "The model has never seen most values of {column!r}, such as {value!r}, and "
        "makes no use of them",
        "spell them as in training",
    ),
}


@dataclass
class Note:
    """A finding on the `rows` of a column, by position. `value` is the first's cell.

    `kind` and `habit` are those that the column was read with.
    """

    topic: str
    column: str
    value: Any
    rows: Indices
    kind: str = "text"
    habit: str = ""

    @property
    def finding(self) -> str:
        """A sentence without its full stop, which is true wherever it is shown."""
        return self.fill(_SENTENCES[self.topic][0])

    @property
    def warning(self) -> str | None:
        """The whole message for a user of Python, unless the finding is ordinary."""
        advice = self.fill(_SENTENCES[self.topic][1])
        return f"{self.finding}. If that is wrong, {advice}." if advice else None

    def fill(self, sentence: str, **more: str) -> str:
        option, choices, doubt = HABITS.get(self.kind, ("", ("", ""), ""))
        return sentence.format(
            **vars(self) | {"value": as_text(self.value)[:40]},
            **more,
            option=option,
            choices=choices,
            other=choices[1] if self.habit == choices[0] else choices[0],
            doubt=doubt,
            how=_IN_WORDS.get(self.habit),
        )
