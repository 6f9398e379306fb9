"""Label shift: the target's mean, or its class shares, differ between environments."""

from collections.abc import Collection, Hashable

from .._core._text import printable
from .._core._types import Floats
from .._inputs import Labels
from .._outcomes import evaluator_of, wording_of
from .._reporting._small_cells import WITHHELD
from ._levels import level_differences


def describe_label_shift(
    labels: Labels, withheld: Collection[Hashable] = ()
) -> str | None:
    """Describe the largest label shift, if there is one beyond sampling noise.

    The figure of an environment that is `withheld` is not shown.
    """
    outcome = labels.outcome
    labels = labels.take(outcome.judged(labels.target))
    sites = labels.sites
    terms = _linearised_levels(labels)
    differences = level_differences(outcome.family.standardise(terms), sites)
    if differences.max() <= evaluator_of(outcome).notable_shift:
        return None

    column = differences.argmax()
    means = sites.mean(terms[:, column])
    wording = wording_of(outcome)
    extremes = list(sites.extremes(means))
    ends = []
    for i, figure in zip(extremes, wording.format(*means[extremes]), strict=True):
        if sites.keys[i] in withheld:
            figure = WITHHELD
        ends.append(f"{figure} ({printable(sites.keys[i])})")
    name = wording.column_names()[column]
    return f"Label shift: the {name} runs from {ends[0]} to {ends[1]}."


def _linearised_levels(labels: Labels) -> Floats:
    """Return values by row whose mean is the environment's level, and has its noise.

    Without an exposure they are just the target. A rate is a ratio of two totals, and
    these are the terms of its first-order expansion.
    """
    index = labels.sites.index
    exposures = labels.outcome.exposures(labels.target)[:, None]
    levels = labels.levels()[index]
    errors = labels.outcome.columns(labels.target) - levels * exposures
    return levels + errors / labels.sites.mean(exposures)[index]
