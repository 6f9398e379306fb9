"""What keeps ``penalty_weight="auto"`` from doing harm."""

import warnings

from .._core._overlap import measure_overlap
from ..exceptions import PenaltyWarning
from ..penalties import Penalty, TrainingSetup
from ._evidence import Sample
from ._pilot import Pilot

# Data is wide from this many inputs, if an environment has few rows for each.
_WIDE_INPUTS, _FEW_ROWS_PER_INPUT = 50, 10
_ENOUGH_OVERLAP, _OVERLAP_ROWS = 0.8, 2000


def has_work(penalty: Penalty, sample: Sample, pilot: Pilot) -> bool:
    """Tell whether there is more than noise to penalise, and warn if not."""
    if sample.environments_differ() or pilot.sees_a_difference(penalty):
        return True
    warnings.warn(
        f"The environments differ no more than shuffled ones would, so {penalty!r} "
        "could only fit noise. penalty_weight='auto' has chosen 0, which trains as "
        "penalty='erm' does. Check groups, or give penalty_weight a number.",
        PenaltyWarning,
        stacklevel=4,
    )
    return False


def is_wide(n_rows: int, setup: TrainingSetup) -> bool:
    few = _FEW_ROWS_PER_INPUT * setup.n_inputs * setup.n_environments
    return setup.n_inputs >= _WIDE_INPUTS and n_rows < few


def weight_for_overlap(weight: float, penalty: Penalty, sample: Sample) -> float:
    """Lower the weight where the environments of wide data lie apart, and warn.

    The penalty could then be met only by merging rows that are unlike.
    """
    overlap = measure_overlap(sample.X[:_OVERLAP_ROWS], sample.index[:_OVERLAP_ROWS])
    if overlap >= _ENOUGH_OVERLAP or weight <= 1:
        return weight
    # It falls to 1 as the overlap falls to half of what is enough.
    lowered = weight ** max(0, 2 * overlap / _ENOUGH_OVERLAP - 1)
    warnings.warn(
        f"The environments overlap little ({overlap:.2f} of 1), so {penalty!r} has few "
        f"like rows to compare. penalty_weight='auto' has chosen {lowered:.3g} instead "
        f"of {weight:.3g}. To overrule that, give it a number.",
        PenaltyWarning,
        stacklevel=4,
    )
    return lowered
