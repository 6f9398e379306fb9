"""Notice when an adapted model gets rows from another site than its own.

An adapted model's update is right for one site only. The model's predict methods warn
with the text from here, and its `check` fails the batch. The *original* is the model
before it was adapted.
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

    `adapted_to` lists the sites that were named to `adapt`. `rows_from` lists the sites
    of the rows that are to be predicted, and is None if the user names none.
    """
    own = np.fromiter(adapted_to, object)
    if rows_from is None:
        # Rows without a site are taken to be from the model's own site. That fails if
        # the model was adapted to several sites, some of which the original knows.
        known = _name_known(original, own) if len(own) > 1 else ""
        if known:
            return (
                f"This model was adapted to the known environments {known}, but these "
                "rows name none, and are predicted as new. Pass groups."
            )
        return ""

    given = np.fromiter(rows_from, object)
    if len(own) == 0:
        # The model's site has no name, and was treated as new. So the rows may come
        # from that site, unless they name a site that the original was trained on.
        known = _name_known(original, given)
        if known:
            return (
                "This model was adapted as to a new environment, but got rows from "
                f"{known}, which its original knows. Predict those with the original, "
                "or pass their groups to adapt."
            )
        return ""

    # `find_environments` gives each name's position in `own`, or -1 if it is not there.
    others = given[find_environments(given, len(given), own) < 0]
    # If all the names are times, such as years, the rows come from the same site at
    # another time.
    if len(others) == 0 or are_times(np.r_[own, others]):
        return ""
    return (
        f"This model was adapted to {format_names(own)}, but got rows from "
        f"{format_names(others)}. Predict those with the original, or adapt it to them."
    )


def _name_known(original: BaseEstimator, sites: NDArray[np.object_]) -> str:
    """Return, as text, those `sites` that an automatic estimator was trained on.

    The text is empty if there are none, or if the original is another kind of model.
    """
    if len(sites) == 0 or not hasattr(original, "_places"):
        return ""
    # `_places` gives each site's position among the training sites, or -1.
    is_known = original._places(sites, len(sites)) >= 0
    return format_names(sites[is_known])
