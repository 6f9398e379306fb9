"""The checks that keep ``penalty_weight="auto"`` from doing harm.

A strong penalty removes whatever differs between environments, even if that is only
sampling noise. So before training, ``fit`` tests whether there is a real difference to
act on. The `drop_penalty_*` functions and `merge_small_environments` may amend the
`FitState`, the settings and data of the coming fit, and warn if they do.
`penalty_has_signal` only answers a question, and `warn_if_worse_than_constant` runs
after training. `benchmarks.safe_defaults` measures what the default penalties cost
where there is no shortcut.

`state.sample()` is a standardised sample of the training rows, with methods that test
its columns. `state.pilot()` is a copy of the network that was trained briefly without a
penalty. A penalty `needs_overlap` if it compares similar rows of different
environments, as LEIR does. `state.adjusts_label_shift` says that training corrects for
the environments' mean targets by itself, so that the penalty does not act on those.
"""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._text import format_names, in_words
from ..exceptions import EnvironmentWarning, PenaltyWarning
from ..penalties import ERM, Penalty
from ._column_tests import ColumnSample
from ._environments import spread_small_environments
from ._fit_state import FitState
from ._training import TrainingPlan

# The usual rule of thumb for a regression that is not to overfit.
_ROWS_PER_INPUT = 10
# The features reveal the environment if the leakage is above this value, which is
# halfway from guessing to certainty.
_HIGH_LEAKAGE = 0.5
# A fit has failed if its risk is this many times that of a constant prediction. The
# margin is a round number. A penalised network that has rightly given up all its inputs
# has a ratio near 1, and should not be called a failure.
_FAILED_RISK_RATIO = 1.5


def drop_penalty_without_overlap(state: FitState) -> None:
    """Switch off a penalty that compares similar rows, if the environments have none.

    They have no similar rows where the features reveal the environment. With many rows,
    the network learns to overlook such a batch effect. With few rows for each input, it
    would meet the penalty by memorising them.
    """
    setup = state.penalty_setup  # the numbers of input columns and of environments
    if len(state.rows) >= _ROWS_PER_INPUT * setup.n_inputs * setup.n_environments:
        return
    leakage = state.sample().leakage()
    if leakage > _HIGH_LEAKAGE:
        _drop_penalty(
            state,
            f"{state.penalty!r} has few similar rows to compare: the features reveal "
            f"the environment (a leakage of {leakage:.2f} of 1), and there are under "
            f"{_ROWS_PER_INPUT} rows of each for every input.",
        )


def drop_penalty_without_signal(state: FitState) -> None:
    """Switch the penalty off if the environments differ only by sampling noise."""
    if penalty_has_signal(state):
        return
    tested = ["the features' associations with the target"]
    if _matches_distributions(state.penalty):
        tested.append("the features' means")
    if not state.adjusts_label_shift:
        tested.append("the target's means")
    _drop_penalty(
        state,
        f"{state.penalty!r} would only fit noise: {in_words(tested)} differ between "
        "the environments no more than chance explains with this many rows. The "
        "environments may differ in other ways, which describe_shift shows.",
    )


def penalty_has_signal(state: FitState) -> bool:
    """Tell whether the environments differ in some way that the penalty acts on."""
    sample = state.sample()
    if _columns_show_difference(state, sample):
        return True
    # If the features' means differ, a row's nearest neighbours in another environment
    # all lie to one side of it. Their targets then differ from the row's even without a
    # shortcut, and the permutation test below would raise a false alarm.
    if state.penalty.needs_overlap and sample.feature_means_differ():
        return False
    # A shortcut may be an interaction, which no single column shows.
    # "Passes" means that a difference was found: the pilot's penalty is higher with
    # the true environments than with every one of many shuffled assignments.
    return state.pilot().passes_permutation_test(state.penalty)


def merge_small_environments(state: FitState, names: NDArray[Any]) -> None:
    """Spread the rows of very small environments over the others.

    Otherwise the penalty would fit their sampling noise, or would have to be weak for
    all environments. `names` has the name of each environment, for the warning.
    """
    environments, is_small = spread_small_environments(
        state.data.environments, state.rows, len(names)
    )
    if not is_small.any():
        return
    # Don't merge if only the small environments show a difference to act on.
    merged_sample = state.sample().with_environments(environments)
    if not _columns_show_difference(state, merged_sample):
        return
    warnings.warn(
        f"The environments {format_names(names[is_small])} have "
        f"{state.environment_sizes()[is_small].max()} rows or fewer, too few for a "
        "penalty beside the others, so their rows are spread over those. To keep them "
        "apart, give penalty_weight a number.",
        EnvironmentWarning,
        stacklevel=5,
    )
    state.data.environments = environments
    state.update_plan()


def warn_if_worse_than_constant(risk: float, plan: TrainingPlan) -> None:
    """Warn, after training, if the penalty has ruined the final training `risk`.

    A penalty that asks for equal risks, say, can be met by making all of them large.
    """
    # A constant's risk is the variance of a standardised target, or for classes at most
    # the cross-entropy of a uniform guess.
    constant_risk = 1.0 if plan.n_classes is None else np.log(plan.n_classes)
    if plan.penalty_weight > 0 and risk > _FAILED_RISK_RATIO * constant_risk:
        warnings.warn(
            "Under the penalty, the model fits its own training rows worse than a "
            "constant would. The environments may differ in a way that it can't mend, "
            f"such as their noise. Lower penalty_weight from "
            f"{plan.penalty_weight:.4g}, or choose another penalty.",
            PenaltyWarning,
            stacklevel=5,
        )


def _columns_show_difference(state: FitState, sample: ColumnSample) -> bool:
    """Test the columns for those kinds of shift that the penalty would act on."""
    if not state.adjusts_label_shift and sample.target_means_differ():
        return True
    if _matches_distributions(state.penalty) and sample.feature_means_differ():
        return True
    return sample.associations_differ()


def _matches_distributions(penalty: Penalty) -> bool:
    """Return whether the penalty acts on covariate shift, as CORAL and DANN do."""
    # Such a penalty compares the environments' whole distributions of representations.
    return penalty.layer == "representation" and not penalty.needs_overlap


def _drop_penalty(state: FitState, reason: str) -> None:
    """Train by empirical risk minimisation instead, and give the `reason`."""
    message = (
        f"{reason} penalty_weight='auto' has chosen 0; to overrule that, give it a "
        "number."
    )
    if state.adjusts_label_shift:
        message += " The fit still adjusts for label shift."
    warnings.warn(message, PenaltyWarning, stacklevel=6)
    state.penalty = ERM()
    state.update_plan()
