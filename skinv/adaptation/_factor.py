"""Adapt a model of counts or of times to an event, by a factor on its rates.

The factor is the ratio of observed to expected events, shrunk towards 1. It comes from
the gamma-Poisson model: the sites' true factors follow a gamma distribution with a mean
of 1, and given its factor, a site's number of events is Poisson. The posterior mean is

    (observed + k) / (expected + k),

where k is 1 over the variance of that gamma distribution. `AdaptedRate` has one such
factor, and `AdaptedSurvival` has one for each cause of an event.
"""

from dataclasses import dataclass

import numpy as np

from .._core._nested import unwrap
from .._core._sites import Sites
from .._core._text import format_number
from .._core._types import Floats, Mask
from ..metrics import _ErrorSummary
from ..metrics._summary import LEVEL_VARIANCE
from ._original import Original, own_errors
from ._record import Recorder, Step

# The local estimate of the dispersion is shrunk towards the Poisson distribution's
# value of 1, which counts as this many rows. It is set by judgement, so that a few
# counts that happen to agree can't bring the dispersion to 0.
_DISPERSION_PRIOR_ROWS = 3
# A factor beyond this, or below its inverse, gets a warning. Sites seldom differ so
# much, whereas a wrong unit of time does: days and weeks differ by a factor of 7.
_SUSPECT_FACTOR = 5


@dataclass
class FactorStep:
    """Estimates the factors for one site, and writes each into the record."""

    original: Original  # the model that is being adapted
    site: Sites  # the labelled rows, with their subjects
    recorder: Recorder  # collects the sentences of the record, and any warnings
    quantities: str  # whose unit to check if a factor is suspect, such as "the times"

    def estimate(
        self,
        name: str,
        observed: Floats | Mask,
        expected: Floats,
        dispersion: float = 1,
    ) -> float:
        """Return the factor, given each labelled row's observed and expected events.

        `name` is what the record calls the rate, and `dispersion` is a count's variance
        over its mean.
        """
        errors = errors_at_new_sites(self.original)
        # This is the variance of the sites' true factors, which is 1 / k above.
        variance = None if errors is None else errors.level_variance
        source = "how much the held-out environments differed"
        if variance is None:
            variance = LEVEL_VARIANCE
            source = "a default spread between environments, as the model has none"

        # `prior_events` is k. Overdispersed counts and related rows carry less
        # information than independent Poisson counts, so k is raised by both factors.
        (design_effect,) = self.site.design_effect(observed - expected)
        prior_events = dispersion * design_effect / variance
        n_observed = observed.sum()
        n_expected = expected.sum()
        factor = float((n_observed + prior_events) / (n_expected + prior_events))

        # The figures are left out if they could reveal one of a few subjects.
        if self.recorder.withholds_figures:
            change = "a factor, from the events that were seen and expected"
        else:
            change = (
                f"{factor:.2f}, as {n_observed:,.0f} events were seen where "
                f"{format_number(n_expected)} were expected"
            )
        reason = (
            f"{name} is multiplied by {change}. They were weighed against {source}."
        )
        if max(factor, 1 / factor) > _SUSPECT_FACTOR:
            advice = (
                "is more than sites usually differ by. Check that "
                f"{self.quantities} are in the same unit as in training."
            )
            reason += f" That factor {advice}"
            self.recorder.warnings.append(f"A factor of {factor:.2g} {advice}")
        self.recorder.took(Step.FACTOR, reason)
        return factor


def errors_at_new_sites(original: Original) -> _ErrorSummary | None:
    """Return the original's errors at sites that it had not seen, if they are known."""
    if original.validated is not None:
        return original.validated
    _, innermost = unwrap(original.model)
    return own_errors(innermost)


def estimate_dispersion(observed: Floats, expected: Floats) -> float:
    """Return the counts' variance over their mean, once the site's level is fitted."""
    # Scale the expected counts to the observed total. Half an event is added, which
    # keeps the means above 0 at a site without any event.
    means = expected * (observed.sum() + 0.5) / expected.sum()
    chi_square = np.sum((observed - means) ** 2) / means.mean()
    degrees_of_freedom = len(observed) - 1
    return (chi_square + _DISPERSION_PRIOR_ROWS) / (
        degrees_of_freedom + _DISPERSION_PRIOR_ROWS
    )
