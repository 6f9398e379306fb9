"""The sentences that open a report, and their order."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._core._text import printable
from .._reporting._page import Table

# From the gravest.
ALARMS = [
    "calibration",
    "rows",
    "subgroup",
    "level",
    "reversed shortcut",
    "confounding",
    "score",
    "column",
    "shortcut",
    "optimism",
]
_BEFORE_THE_FORECAST = 2


class Finding(NamedTuple):
    """A sentence of some `kind`, and the environments or groups that it is `about`."""

    kind: str
    text: str
    about: Iterable[Any] = ()


def in_order(findings: list[Finding]) -> Table:
    def of(*kinds: str) -> list[Finding]:
        return [each for kind in kinds for each in findings if each.kind == kind]

    alarms, n = of(*ALARMS), _BEFORE_THE_FORECAST
    shown = of("verdict", "copy", "comparator") + alarms[:n] + of("forecast")
    shown += of("caveat") + alarms[n:] + of("quiet", "note")
    # Beside a leak, nothing that rests on the scores can be trusted.
    return [
        {"kind": kind, "finding": printable(text), "about": list(about)}
        for kind, text, about in (of("leak") or shown) + of("data")
    ]
