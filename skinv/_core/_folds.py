"""Split rows for cross-validation, by environment or within environments.

No split trains and tests on the same subject. A split is a pair of arrays, with the
positions of its training rows and of its test rows. The automatic estimators and the
reports use these functions; the splitters for users are in `skinv.model_selection`.

A `Sites` holds each row's environment (`index`), each environment's rows (`members`),
and each row's subject (`subjects`, or None if all rows are independent).
"""

from collections.abc import Iterable

import numpy as np
from sklearn.model_selection import GroupKFold

from ._sites import Sites
from ._types import Indices, Split

# If the tested subjects also own more than this share of a split's training rows, the
# test subjects are divided into `_N_PARTS` sets, each with a split of its own. With
# three sets, each split keeps about two thirds of those training rows.
_MAX_SHARED_ROWS = 0.5
_N_PARTS = 3


def environment_folds(
    sites: Sites, n_folds: int, *, test_uncounted: bool = True
) -> list[Split]:
    """Hold out whole environments, in at most `n_folds` folds of similar size.

    If `test_uncounted` is False, the environments that are too small to count in a
    score are never tested, and are always among the training rows. The list is empty if
    fewer than two environments can be tested.
    """
    rows = np.arange(len(sites.index))
    tested = rows if test_uncounted else rows[sites.is_counted[sites.index]]
    groups = _first_rows(sites)[sites.index[tested]]
    n_tested = len(np.unique(groups))
    if n_tested < 2:
        return []
    splitter = GroupKFold(min(n_folds, n_tested))
    tests = [tested[fold] for _, fold in splitter.split(tested, groups=groups)]
    splits = [(np.delete(rows, test), test) for test in tests]
    return without_shared_subjects(sites, splits)


def assign_folds(sites: Sites, n_folds: int, rng: np.random.RandomState) -> Indices:
    """Return each row's fold, at random, but stratified by environment.

    All rows of a subject get the same fold.
    """
    subjects = sites.subjects
    # `clusters` is None if no environment has two subjects. Whole subjects could then
    # not be spread over the folds within an environment, so assign single rows.
    if subjects is None or sites.clusters is None:
        subjects = np.arange(len(sites.index))
    _, first_rows, subjects = np.unique(
        subjects, return_index=True, return_inverse=True
    )
    # Sort the subjects by environment, in random order within each environment. Then
    # give them the folds 0, 1, 2 and so on in turn.
    order = rng.permutation(len(first_rows))
    environments = _first_rows(sites)[sites.index[first_rows[order]]]
    order = order[np.argsort(environments, kind="stable")]
    ranks = np.argsort(order)
    return ranks[subjects] % n_folds


def as_splits(folds: Indices) -> list[Split]:
    """Turn each row's fold into one split for each fold."""
    return [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in np.unique(folds)
    ]


def without_shared_subjects(sites: Sites, splits: Iterable[Split]) -> list[Split]:
    """Drop from each split the training rows of the subjects that it tests.

    Where that would take most rows, as when the same subjects return every year, the
    split becomes several, each of which tests some of the subjects.
    """
    subjects = sites.subjects
    if subjects is None:
        return list(splits)
    rows = np.arange(len(subjects))
    separated = []
    for given_train, given_test in splits:
        # A user's splitter may give masks or lists.
        train = rows[given_train]
        test = rows[given_test]
        shared = np.isin(subjects[train], subjects[test]).mean()
        n_parts = _N_PARTS if shared > _MAX_SHARED_ROWS else 1
        for part in range(n_parts):
            # Subjects are numbered, so the remainder divides them into `n_parts` sets.
            tested = test[subjects[test] % n_parts == part]
            trained = train[~np.isin(subjects[train], subjects[tested])]
            if len(trained) > 0 and len(tested) > 0:
                separated.append((trained, tested))
    return separated


def _first_rows(sites: Sites) -> Indices:
    """Identify each environment by its first row, so that renaming changes no fold."""
    return np.array([members[0] for members in sites.members])
