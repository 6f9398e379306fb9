"""Pool the environments that have too few subjects to be described by themselves.

The name, the mean target or the score of such an environment could disclose a person.
So an automatic estimator stores them only for environments, or pools of environments,
that reach the minimum cell size.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .._core._columns import raw_columns
from .._core._sites import Sites
from .._core._subjects import MIN_CELL_SIZE, count_subjects
from .._core._types import Indices, Mask, MatrixLike
from ..metrics import HeldOutPredictions
from ..preprocessing._identifiers import find_subjects


def find_people(
    X: MatrixLike, dropped: Collection[str], groups: ArrayLike | None, sites: Sites
) -> Indices | None:
    """Number the rows by person, or return None if nothing tells who they are.

    Beside the given subjects, a `dropped` column of X may hold ids, and so may `groups`
    if it is called something like "patient".
    """
    people = sites.subjects
    if dropped and not sparse.issparse(X):  # a sparse matrix holds no ids
        columns = {
            str(name): values for name, values in raw_columns(X) if str(name) in dropped
        }
        people = find_subjects(columns, sites.index, people)
    heading = getattr(groups, "name", None)
    if isinstance(heading, str):
        people = find_subjects({heading: sites.index.astype(object)}, None, people)
    return people


def has_enough_subjects(sites: Sites, people: Indices | None) -> Mask:
    """Mark the environments that reach the minimum cell size."""
    return count_subjects(sites.index, people) >= MIN_CELL_SIZE


def pooled_sites(sites: Sites, people: Indices | None) -> Indices:
    """Number the rows by environment, with the small ones last and joined in pools.

    Each pool has enough subjects. Rows get -1 if they are too few to make one.
    """
    is_large = has_enough_subjects(sites, people)
    if people is None:  # each row is a person
        people = np.arange(len(sites.index))
    codes = np.where(is_large, is_large.cumsum() - 1, -1)
    n_large = int(is_large.sum())

    next_code = n_large
    pool: list[int] = []
    people_in_pool: set[int] = set()
    # By first appearance, so that renaming the environments changes no pool.
    for site in sorted(np.flatnonzero(~is_large), key=lambda i: sites.members[i][0]):
        pool.append(int(site))
        people_in_pool.update(people[sites.members[site]].tolist())
        if len(people_in_pool) >= MIN_CELL_SIZE:
            codes[pool] = next_code
            next_code += 1
            pool.clear()
            people_in_pool.clear()
    if next_code > n_large:  # those that are left over join the last pool
        codes[pool] = next_code - 1
    return codes[sites.index]


def with_pooled_sites(
    record: HeldOutPredictions, people: Indices | None
) -> HeldOutPredictions:
    """Return the held-out predictions by pooled environment, or `record` if none is."""
    if people is not None:
        people = people[record.rows]
    if has_enough_subjects(record.sites, people).all():
        return record
    codes = pooled_sites(record.sites, people)
    if (codes < 0).all():  # the whole table is about a few subjects
        codes = np.zeros_like(codes)
    record = replace(record, sites=renumbered_sites(record.sites, codes))
    return record.take(codes >= 0)


def renumbered_sites(sites: Sites, codes: Indices) -> Sites:
    """Take `codes` for the rows' environments, and keep the rows' weights."""
    return replace(sites.regrouped(codes), sample_weight=sites.sample_weight)
