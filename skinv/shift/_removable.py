"""Whether what changes between environments is a mark, which can be removed.

Balancing and erasing rest on one assumption: environments differ in how a mark goes
with the target, and in no other link. Then no link changes once the mark is held fixed,
which can be tested. Where each site has its own version of each class, the search still
returns the directions that change most. But those are the classes themselves.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._text import in_words, printable
from .._core._types import Floats, Mask
from ._hidden import sharpened
from ._links import CONFIRMING_RISK, LEAST_SIZE, LinkTest
from ._search import Candidate
from ._survey import TESTED_COMPONENTS, Survey

# No mark is read exactly, so this share of its change may stay behind.
_TOLERANCE = 0.25
_LEAST_CELL_ROWS = 10
MAY_BE_A_CAUSE = (
    "A true cause whose strength varies looks just like a shortcut, so remove it only "
    "if its link may fail elsewhere."
)


def reason_to_decline(survey: Survey, candidates: list[Candidate]) -> str | None:
    """Say why nothing should be removed, if so, in words that follow a subject."""
    if not candidates:
        return (
            "found no feature whose link to the label differs between the environments"
        )
    strongest = max(survey.test.change(each.scores).size.max() for each in candidates)
    least_size = max(LEAST_SIZE, _TOLERANCE * strongest)
    tested = survey.Z
    if survey.wide is not None:
        tested = np.hstack([tested, survey.wide.values[:, :TESTED_COMPONENTS]])
    is_left = _still_changing(survey.test, tested, _marks(candidates), least_size)
    if not is_left.any() or _is_one_mark_by_class(survey.test, tested, candidates):
        return None
    if _is_one_hidden_mark(survey, tested, candidates[0]):
        return None
    features = survey.features
    sources = features.sources_[is_left[: survey.Z.shape[1]]]
    names = [printable(features.names_[i]) for i in np.unique(sources)]
    where = in_words(names) if names else "mixes of many columns"
    return (
        "found links that change, but no removable mark: with the clearest shortcuts "
        f"held fixed, the link to the label still changes for {where}. The "
        "environments probably differ in the signal itself"
    )


def _is_one_mark_by_class(
    test: LinkTest, tested: NDArray[Any], candidates: list[Candidate]
) -> bool:
    """Tell whether one mark explains all, if it may look different in each class.

    A colour does, as it follows each digit's strokes. That freedom earns no tolerance.
    """
    first = candidates[0]
    if len(candidates) > 1 or not first.shortcut.has_fewest_parts:
        return False
    strata = test.outcome.strata(test.labels.target)
    classes = np.unique(strata, return_inverse=True)[1]
    n_parts = len(first.shortcut.centres)
    codes = classes * n_parts + first.shortcut.parts(first.scores)
    counts = np.bincount(codes, minlength=(classes.max() + 1) * n_parts)
    # Unless every class shows every level, the levels may just be the classes.
    if counts.min() < _LEAST_CELL_ROWS:
        return False
    cells = np.eye(len(counts))[codes]
    return not _still_changing(test, tested, cells, LEAST_SIZE).any()


def _is_one_hidden_mark(survey: Survey, tested: NDArray[Any], first: Candidate) -> bool:
    """Tell whether the changing columns only echo one mark that is spread over all."""
    mark = sharpened(survey, first.shortcut, first.scores)
    if mark is None or not mark.has_fewest_parts:
        return False
    parts = mark.basis(mark.scores(survey.Z))
    return not _still_changing(survey.test, tested, parts, LEAST_SIZE).any()


def _still_changing(
    test: LinkTest, tested: NDArray[Any], given: Floats, least_size: float
) -> Mask:
    """Mark the `tested` columns whose change the `given` ones don't explain."""
    least_p = CONFIRMING_RISK / tested.shape[1]

    before = test.change(tested)
    # Holding a cause fixed can make a stable link seem to change, so those are skipped.
    is_left = (before.p_value < least_p) & (before.size > least_size)
    if not is_left.any():
        return is_left
    changing = tested[:, is_left]
    rest = test.residuals(changing, given)
    after = test.change(rest)
    size = after.size * rest.std(axis=0) / changing.std(axis=0)
    is_left[is_left] = (after.p_value < least_p) & (size > least_size)
    return is_left


def _marks(candidates: list[Candidate]) -> Floats:
    """Return the columns to hold fixed: of all shortcuts with levels, and of one other.

    Enough continuous directions would explain any change at all.
    """
    levelled = [each for each in candidates if each.shortcut.has_fewest_parts]
    others = [each for each in candidates if not each.shortcut.has_fewest_parts]
    marks = levelled + others[:1]
    parts = [each.shortcut.basis(each.scores) for each in marks]
    return np.hstack(parts + [each.scores for each in marks])
