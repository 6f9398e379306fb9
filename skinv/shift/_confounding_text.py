"""The one finding on confounding, which every report gives in the same words."""

from .._outcomes import Outcome
from ._confounding import Confounding

# By the task.
_FACTS = {
    "classification": "the classes go with the environment",
    "regression": "the target's level goes with the environment",
    "counts": "the rate goes with the environment",
    "survival": "the risk goes with the environment",
}
_REMEDIES = {
    "classification": (
        "To train as if every environment had the same class shares, use an invariant "
        'network, whose default label_shift="adjust" does so, or put any classifier '
        "into ShortcutBalancedClassifier."
    ),
    "regression": (
        "To train as if every environment had the same level, use an invariant "
        'network, whose default label_shift="adjust" does so.'
    ),
    "counts": (
        "A Poisson regression with an intercept for each environment learns only from "
        "the differences within them."
    ),
    "survival": (
        "A Cox model that is stratified by environment learns only from the "
        "differences within them."
    ),
}
_INSEPARABLE = (
    "Too few rows have the same target in different environments to tell the two "
    "apart, so no way of training can mend this. Collect such rows."
)


def describe_confounding(
    found: Confounding, outcome: Outcome, *, is_remedied: bool = False
) -> str:
    """Say what was found, and what helps unless the model `is_remedied` already."""
    text = (
        f"Confounding: {_FACTS[outcome.task]}, and the features reveal the environment "
        f"(a leakage of {found.leakage:.2f}, where 0 is guessing and 1 is certainty). "
        f"Just by recognising it, a model could get about {found.size:.0%} of the way "
        "from guessing to a perfect ranking. That shortcut fails on rows that are "
        "unusual for their environment, and in a new one."
    )
    if not found.is_separable:
        return f"{text} {_INSEPARABLE}"
    if is_remedied:
        return text
    return f"{text} {_REMEDIES[outcome.task]}"
