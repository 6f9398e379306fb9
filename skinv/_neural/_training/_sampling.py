"""Choose the rows of each batch, by sampling that is stratified by environment.

A penalty compares the environments within one batch, so a batch holds equally many rows
of each, as far as their sizes allow. If there are too many environments for one batch,
they take turns. Throughout, `sizes` has the number of rows of each environment.

`balanced_counts` divides a number of rows among environments as equally as their sizes
allow.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._core._groups import rows_by_code
from ..._core._sampling import balanced_counts
from ..._core._types import Floats, Indices

# These two round numbers trade the noise of each environment's risk against the noise
# of the comparison between environments. A batch leaves out environments so that each
# remaining one gets `_MIN_ROWS_PER_ENVIRONMENT` rows. But it keeps `_MIN_ENVIRONMENTS`
# environments, as long as two rows of each fit.
_MIN_ROWS_PER_ENVIRONMENT = 32
_MIN_ENVIRONMENTS = 8


class BatchRows(NamedTuple):
    """The rows of one batch, in a block for each environment."""

    rows: Indices
    sizes: list[int]  # the number of rows in each block
    environments: Indices  # the environment of each block


def environments_per_batch(sizes: Indices, batch_size: int) -> int:
    """Return how many environments each batch holds."""
    rows_needed = np.minimum(sizes, _MIN_ROWS_PER_ENVIRONMENT)
    n_with_enough_rows = int(batch_size * len(sizes) // rows_needed.sum())
    n_at_least = max(1, min(_MIN_ENVIRONMENTS, batch_size // 2))
    return min(len(sizes), max(n_with_enough_rows, n_at_least))


def rows_per_environment(
    sizes: Indices, batch_size: int, efficiency: Floats | float = 1.0
) -> float:
    """Return the typical effective sample size of an environment in a batch.

    `efficiency` is each environment's effective sample size divided by its number of
    rows. A penalty's sampling noise is proportional to the mean of 1 / size, so the
    typical size is the harmonic mean.
    """
    n_chosen = environments_per_batch(sizes, batch_size)
    # Count the rows over enough batches for every environment to appear once.
    counts = balanced_counts(sizes, batch_size * len(sizes) // n_chosen)
    return float(1 / np.mean(1 / (counts * efficiency)))


class _ShuffledCycle:
    """An endless supply of `items` in shuffled order. No draw holds an item twice."""

    def __init__(self, items: Indices, rng: np.random.Generator):
        self._items = rng.permutation(items)
        self._rng = rng
        self._n_used = 0

    def draw(self, count: int) -> Indices:
        if self._n_used + count > len(self._items):
            # The unused items come first, so that every item gets its turn.
            used = self._items[: self._n_used]
            unused = self._items[self._n_used :]
            self._items = np.concatenate([unused, self._rng.permutation(used)])
            self._n_used = 0
        start = self._n_used
        self._n_used += count
        return self._items[start : self._n_used]


class BalancedSampler:
    """Draws batches from `rows`, with equally many of each environment if it can.

    `environments` has the environment of every row of the data, not only of `rows`.

    A small environment is never oversampled within a batch. LEIR predicts a row's label
    from its neighbours, and a copy of the row would give that label away.
    """

    def __init__(
        self,
        rows: Indices,
        environments: Indices,
        batch_size: int,
        rng: np.random.Generator,
    ):
        present, first_row, codes = np.unique(
            environments[rows], return_index=True, return_inverse=True
        )
        members = rows_by_code(codes)
        # The environments are put in order of appearance, so that renaming the
        # environments changes nothing.
        order = np.argsort(first_row)
        self._environments = present[order]
        self._sizes = np.bincount(codes)[order]
        self._row_cycles = [_ShuffledCycle(rows[members[code]], rng) for code in order]
        self._environment_cycle = _ShuffledCycle(np.arange(len(order)), rng)
        self._n_chosen = environments_per_batch(self._sizes, batch_size)
        self._batch_size = batch_size
        self.steps_per_epoch = math.ceil(len(rows) / batch_size)

    def draw(self) -> BatchRows:
        """Return the next batch."""
        chosen = np.sort(self._environment_cycle.draw(self._n_chosen))
        counts = balanced_counts(self._sizes[chosen], self._batch_size)
        # The blocks are sorted by size, since a penalty can process adjacent blocks of
        # equal size in one tensor operation.
        order = np.argsort(counts, kind="stable")
        chosen = chosen[order]
        sizes = counts[order].tolist()
        blocks = [
            self._row_cycles[environment].draw(size)
            for environment, size in zip(chosen, sizes, strict=True)
        ]
        return BatchRows(np.concatenate(blocks), sizes, self._environments[chosen])
