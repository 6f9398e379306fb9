"""Pool the environments that have too few subjects to be described by themselves.

The name, the mean target or the score of such an environment could disclose a person.
So an automatic estimator stores them only for an environment, or a pool of merged
environments, with at least five subjects. That is the *minimum cell size*,
`MIN_CELL_SIZE`. In this module, *small* and *large* mean below it and not below it.

The argument `people` holds a code for each row's subject. None means that each row is
about another subject.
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
    """Number the rows by person, or return None if nothing identifies the people.

    The subjects that the user gave come first. Otherwise the ids may be in a column of
    X that the encoder has `dropped`, or in `groups`, if its name is a word like
    "patient". `find_subjects` looks for ids in the columns that it is given.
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
    """Return a new code for each row's environment, with the small ones in pools.

    The large environments get the codes 0, 1, 2 and so on, and the pools get the codes
    after those. Each pool reaches the minimum cell size. If all the small environments
    together don't reach it, their rows get -1.
    """
    is_large = has_enough_subjects(sites, people)
    if people is None:  # each row is a person
        people = np.arange(len(sites.index))
    codes = np.where(is_large, is_large.cumsum() - 1, -1)
    n_large = int(is_large.sum())

    next_code = n_large
    pool: list[int] = []
    people_in_pool: set[int] = set()
    # Fill one pool after another. Take the environments in the order of their first
    # rows, and not of their names, so that renaming them changes no pool.
    for site in sorted(np.flatnonzero(~is_large), key=lambda i: sites.members[i][0]):
        pool.append(int(site))
        people_in_pool.update(people[sites.members[site]].tolist())
        if len(people_in_pool) >= MIN_CELL_SIZE:
            codes[pool] = next_code
            next_code += 1
            pool.clear()
            people_in_pool.clear()
    # Any environments that are left over join the last pool, if there is a pool.
    if next_code > n_large:
        codes[pool] = next_code - 1
    return codes[sites.index]


def with_pooled_sites(
    record: HeldOutPredictions, people: Indices | None
) -> HeldOutPredictions:
    """Return the held-out predictions, with the small environments in pools.

    Rows that are in no pool are dropped. If no environment is small, the result is the
    same object as `record`.
    """
    if people is not None:
        people = people[record.rows]
    if has_enough_subjects(record.sites, people).all():
        return record
    codes = pooled_sites(record.sites, people)
    # If the whole table has too few subjects, keep all its rows as one environment.
    if (codes < 0).all():
        codes = np.zeros_like(codes)
    record = replace(record, sites=renumbered_sites(record.sites, codes))
    return record.take(codes >= 0)


def renumbered_sites(sites: Sites, codes: Indices) -> Sites:
    """Return `Sites` whose environments are the `codes`, with the same weights."""
    return replace(sites.regrouped(codes), sample_weight=sites.sample_weight)
