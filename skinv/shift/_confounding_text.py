"""The one finding on confounding, which every report gives in the same words."""

from .._outcomes import Outcome, wording_of
from ._confounding import Confounding

_INSEPARABLE = (
    "Too few rows have the same target in different environments to tell the two "
    "apart, so no way of training can mend this. Collect such rows."
)


def describe_confounding(
    found: Confounding, outcome: Outcome, *, is_remedied: bool = False
) -> str:
    """Say what was found, and what helps unless the model `is_remedied` already."""
    wording = wording_of(outcome)
    text = (
        f"Confounding: {wording.confounding}, and the features reveal the environment "
        f"(a leakage of {found.leakage:.2f}, where 0 is guessing and 1 is certainty). "
        f"Just by recognising it, a model could get about {found.size:.0%} of the way "
        "from guessing to a perfect ranking. That shortcut fails on rows that are "
        "unusual for their environment, and in a new one."
    )
    if not found.is_separable:
        return f"{text} {_INSEPARABLE}"
    if is_remedied:
        return text
    return f"{text} {wording.confounding_remedy}"
