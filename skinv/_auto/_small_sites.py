"""Keep the name and the means of an environment of a few subjects out of a model."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from .._core._columns import raw_columns
from .._core._sites import Sites
from .._core._subjects import MIN_CELL_SIZE, count_subjects
from .._core._types import Indices, Mask, MatrixLike
from ..metrics import HeldOutPredictions
from ..preprocessing._identifiers import find_subjects


def find_people(
    X: MatrixLike, dropped: Collection[str], groups: Any, sites: Sites
) -> Indices | None:
    """Return the subjects: as given, or as `groups` or a `dropped` column tells."""
    people = sites.subjects
    if dropped and not sparse.issparse(X):  # a sparse matrix holds no ids
        columns = {str(name): v for name, v in raw_columns(X) if str(name) in dropped}
        people = find_subjects(columns, sites.index, people)
    if isinstance(heading := getattr(groups, "name", None), str):
        people = find_subjects({heading: sites.index.astype(object)}, None, people)
    return people


def has_enough_subjects(sites: Sites, people: Indices | None) -> Mask:
    return count_subjects(sites.index, people) >= MIN_CELL_SIZE


def pooled_sites(sites: Sites, people: Indices | None) -> Indices:
    """Number the rows by environment, with the small ones last and joined in pools.

    Each pool has enough subjects. Rows get -1 if they are too few to make one.
    """
    is_large = has_enough_subjects(sites, people)
    codes = np.where(is_large, is_large.cumsum() - 1, -1)
    if people is None:
        people = np.arange(len(sites.index))
    first = n_groups = int(is_large.sum())
    waiting: list[int] = []
    subjects: set[int] = set()
    # By first appearance, so that renaming the environments changes no pool.
    for site in sorted(np.flatnonzero(~is_large), key=lambda i: sites.members[i][0]):
        waiting.append(int(site))
        subjects.update(people[sites.members[site]].tolist())
        if len(subjects) >= MIN_CELL_SIZE:
            codes[waiting] = n_groups
            n_groups += 1
            waiting.clear()
            subjects.clear()
    if n_groups > first:
        codes[waiting] = n_groups - 1
    return codes[sites.index]


def with_pooled_sites(
    record: HeldOutPredictions, people: Indices | None
) -> HeldOutPredictions:
    """Return a record of which each environment's summary may be stored."""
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
    return replace(sites.regrouped(codes), sample_weight=sites.sample_weight)
