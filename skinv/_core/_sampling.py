"""Draw samples of rows that are stratified by environment.

`balanced_sample` limits the rows that a report or a test must process, and keeps the
largest environment from filling the sample. `sample_within_environments` takes the same
fraction of every environment, to hold rows out, as for early stopping.
"""

import numpy as np

from ._groups import rows_by_code
from ._sites import Sites
from ._types import Indices


def balanced_sample(
    sites: Sites, n_rows: int, n_environments: int, rng: np.random.RandomState
) -> Indices:
    """Draw at most `n_rows` rows, evenly from the `n_environments` largest ones.

    The result has the rows' positions, in random order.
    """
    # `members` lists each environment's rows. Environments of equal size are ordered by
    # their first row, so that renaming them changes no sample.
    by_size = sorted(sites.members, key=lambda rows: (-len(rows), rows[0]))
    largest = by_size[:n_environments]
    counts = balanced_counts(np.array([len(rows) for rows in largest]), n_rows)
    drawn = [
        rng.permutation(rows)[:count]
        for rows, count in zip(largest, counts, strict=True)
    ]
    return rng.permutation(np.hstack(drawn))


def balanced_counts(sizes: Indices, total: int) -> Indices:
    """Return how many rows each environment gives, for at most `total` in all.

    All give the same number, except that the smallest can give only what they have.
    """
    ascending = np.sort(sizes)
    # Suppose that the k smallest give all their rows, and the others share the rest
    # equally. Any k but the right one gives too low a quota, so take the greatest.
    given_by_smallest = np.cumsum(ascending) - ascending
    n_others = np.arange(len(sizes), 0, -1)
    quota = np.max((total - given_by_smallest) // n_others)
    return np.minimum(sizes, quota)


def sample_within_environments(
    shuffled: Indices, index: Indices, fraction: float
) -> Indices:
    """Take that fraction of each environment's rows, but never all of them.

    `shuffled` has the positions of the rows to draw from, in random order, and `index`
    the environment of every row of the table. The positions come back sorted.
    """
    chosen = []
    for members in rows_by_code(index[shuffled]):
        count = min(round(fraction * len(members)), len(members) - 1)
        chosen.append(members[:count])
    return np.sort(shuffled[np.concatenate(chosen)])
