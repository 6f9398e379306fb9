"""Decide whether removing the shortcuts that were found would make the sites alike.

Balancing and erasing both assume that the environments differ in how a shortcut is
associated with the target, and in no other association. If so, no association changes
once the shortcuts are held fixed, and that can be tested. The assumption fails where
each site has its own version of each class. The search then still returns the
directions that change most, but those are the classes themselves, and removing them
ruins the model.

The balanced classifier and the eraser call `reason_to_decline` before they remove
anything. Its `Survey` is a sample of the rows, with their features `Z` and a `test` of
whether an association changes. A `Candidate` is a shortcut that the search has found,
with its `scores`, which are its values in those rows. A shortcut is *categorical* if
its scores form a few separate clusters, its *levels*, as colours do.

``test.change(columns)`` gives each column a `p_value` and an effect `size` for the
change in its association. ``test.residuals(columns, given)`` regresses out the target,
the environment and the columns `given`. ``test.strata`` holds each row's class.
`MIN_CHANGE` is the least change of correlation that matters, and `CONFIRMATION_ALPHA`
is the level of significance for all the tested columns together.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._text import in_words, printable
from .._core._types import Floats, Mask
from ._association import CONFIRMATION_ALPHA, MIN_CHANGE, AssociationTest
from ._search import Candidate
from ._sharpening import sharpen
from ._survey import N_TESTED_COMPONENTS, Survey

# No shortcut is estimated exactly, so this share of its change may remain. It is a
# round number. A smaller share would decline to remove noisy shortcuts, and a larger
# share would remove real signal that differs by site.
_TOLERANCE = 0.25
# A class counts as having a level of the shortcut from this many rows on.
_MIN_CELL_ROWS = 10
MAY_BE_A_CAUSE = (
    "A true cause whose strength varies looks just like a shortcut, so remove it only "
    "if its association with the target may fail elsewhere."
)


def reason_to_decline(survey: Survey, candidates: list[Candidate]) -> str | None:
    """Say why nothing should be removed, or return None if the candidates may be.

    The text is a sentence without its first word. The caller puts its own name in
    front.
    """
    if not candidates:
        return (
            "found no feature whose association with the label differs between the "
            "environments"
        )
    test = survey.test
    tested = survey.Z
    # Test the leading principal components too, if the survey has computed any.
    if survey.components is not None:
        tested = np.hstack([tested, survey.components.values[:, :N_TESTED_COMPONENTS]])

    largest_change = max(test.change(each.scores).size.max() for each in candidates)
    min_size = max(MIN_CHANGE, _TOLERANCE * largest_change)
    still_changes = _still_changing(test, tested, _regressors(candidates), min_size)
    if not still_changes.any():
        return None
    # One shortcut may yet explain everything, if it is modelled or read better.
    if _explains_all_by_class(test, tested, candidates):
        return None
    if _explains_all_once_sharpened(survey, tested, candidates[0]):
        return None

    # `sources_` gives the column of X that each feature was encoded from, and `names_`
    # the names of those columns. The principal components have no source.
    features = survey.features
    sources = features.sources_[still_changes[: survey.Z.shape[1]]]
    names = [printable(features.names_[i]) for i in np.unique(sources)]
    where = in_words(names) if names else "mixes of many columns"
    return (
        "found associations that change, but no removable shortcut: with the clearest "
        "shortcuts held fixed, the association with the label still changes for "
        f"{where}. The environments probably differ in the signal itself"
    )


def _regressors(candidates: list[Candidate]) -> Floats:
    """Return the columns to hold fixed: every categorical shortcut, and one other.

    Only one continuous shortcut is allowed, since enough of them would explain any
    change at all.
    """
    categorical = [each for each in candidates if each.shortcut.is_categorical]
    others = [each for each in candidates if not each.shortcut.is_categorical]
    chosen = categorical + others[:1]
    # A shortcut's basis holds the indicators of its clusters.
    bases = [each.shortcut.basis(each.scores) for each in chosen]
    scores = [each.scores for each in chosen]
    return np.hstack(bases + scores)


def _explains_all_by_class(
    test: AssociationTest, tested: NDArray[Any], candidates: list[Candidate]
) -> bool:
    """Tell whether one shortcut explains all change, if it interacts with the class.

    A colour interacts with the class, since the coloured pixels depend on the digit. A
    model with this interaction is more flexible, so `_TOLERANCE` does not apply to it.
    """
    shortcut = candidates[0].shortcut
    if len(candidates) > 1 or not shortcut.is_categorical:
        return False
    distinct_classes, classes = np.unique(test.strata, return_inverse=True)
    n_levels = len(shortcut.centres)
    # Number each row's combination of a class and a level.
    cells = classes * n_levels + shortcut.assign_clusters(candidates[0].scores)
    counts = np.bincount(cells, minlength=len(distinct_classes) * n_levels)
    # Unless every class shows every level, the levels may just be the classes.
    if counts.min() < _MIN_CELL_ROWS:
        return False
    indicators = np.eye(len(counts))[cells]
    return not _still_changing(test, tested, indicators, MIN_CHANGE).any()


def _explains_all_once_sharpened(
    survey: Survey, tested: NDArray[Any], candidate: Candidate
) -> bool:
    """Tell whether the candidate explains all change, once read from all features."""
    # `sharpen` estimates the shortcut anew by a Gaussian mixture, or returns None.
    shortcut = sharpen(survey, candidate.shortcut, candidate.scores)
    if shortcut is None or not shortcut.is_categorical:
        return False
    indicators = shortcut.basis(shortcut.scores(survey.Z))
    return not _still_changing(survey.test, tested, indicators, MIN_CHANGE).any()


def _still_changing(
    test: AssociationTest, tested: NDArray[Any], given: Floats, min_size: float
) -> Mask:
    """Mark the `tested` columns whose association changes by over `min_size`.

    It must change both with and without the columns `given` held fixed.
    """
    alpha = CONFIRMATION_ALPHA / tested.shape[1]  # Bonferroni's correction

    # Holding a column fixed can make a stable association seem to change, so only the
    # columns that changed to begin with are tested again.
    before = test.change(tested)
    changes = (before.p_value < alpha) & (before.size > min_size)
    if not changes.any():
        return changes
    suspects = tested[:, changes]
    residuals = test.residuals(suspects, given)
    after = test.change(residuals)
    # The size is relative to the residuals' spread. Rescale it to the spread of the
    # original columns.
    size = after.size * residuals.std(axis=0) / suspects.std(axis=0)
    changes[changes] = (after.p_value < alpha) & (size > min_size)
    return changes
