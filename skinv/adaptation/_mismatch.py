"""Notice when an adapted model gets rows from another site than its own.

Its update is right for one site only. Its predict methods warn with the text from here,
and its `check` fails the batch.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from .._core._environment_names import are_times, find_environments
from .._core._text import format_names


def describe_mismatch(
    original: BaseEstimator,
    adapted_to: Sequence[Hashable],
    rows_from: Sequence[Hashable] | None,
) -> str:
    """Say what is wrong with the rows' sites, or return "" if nothing is.

    `adapted_to` lists the sites that were named to `adapt`. `rows_from` lists those of
    the rows that are to be predicted, and is None if the user names none.
    """
    own = np.fromiter(adapted_to, object)
    if rows_from is None:
        # The rows are taken to be from the model's site, which needs there to be one.
        known = _name_known(original, own) if len(own) > 1 else ""
        if known:
            return (
                f"This model was adapted to the known environments {known}, but these "
                "rows name none, and are predicted as new. Pass groups."
            )
        return ""

    given = np.fromiter(rows_from, object)
    if len(own) == 0:
        # Its site has no name, so any could be meant, except one that the original
        # knew.
        known = _name_known(original, given)
        if known:
            return (
                "This model was adapted as to a new environment, but got rows from "
                f"{known}, which its original knows. Predict those with the original, "
                "or pass their groups to adapt."
            )
        return ""

    others = given[find_environments(given, len(given), own) < 0]
    # A later year is the same site, some time on.
    if len(others) == 0 or are_times(np.r_[own, others]):
        return ""
    return (
        f"This model was adapted to {format_names(own)}, but got rows from "
        f"{format_names(others)}. Predict those with the original, or adapt it to them."
    )


def _name_known(original: BaseEstimator, sites: NDArray[np.object_]) -> str:
    """List the sites for which an automatic estimator has predictions of their own."""
    if len(sites) == 0 or not hasattr(original, "_places"):
        return ""
    is_known = original._places(sites, len(sites)) >= 0
    return format_names(sites[is_known])
