"""Which rows make up each batch."""

import numpy as np

from ..._core._groups import balanced_counts, rows_by_code
from ..._core._types import Floats, Indices

# With fewer rows of each environment than this, a batch holds fewer environments...
_ENOUGH_ROWS = 32
# ...but not fewer than this, where two rows of each fit.
_ENOUGH_ENVIRONMENTS = 8


def environments_per_batch(sizes: Indices, batch_size: int) -> int:
    needs = np.minimum(sizes, _ENOUGH_ROWS)
    n_fitting = int(batch_size * len(sizes) // needs.sum())
    return min(
        len(sizes), max(n_fitting, min(_ENOUGH_ENVIRONMENTS, batch_size // 2), 1)
    )


def rows_per_environment(
    sizes: Indices, batch_size: int, efficiency: Floats | float = 1.0
) -> float:
    """Return the harmonic mean of a batch's effective counts: it governs the noise."""
    n_chosen = environments_per_batch(sizes, batch_size)
    counts = balanced_counts(sizes, batch_size * len(sizes) // n_chosen)
    return float(1 / np.mean(1 / (counts * efficiency)))


class _Deck:
    """Deals items in a shuffled order, and never one twice in a hand."""

    def __init__(self, items: Indices, rng: np.random.Generator):
        self._items = rng.permutation(items)
        self._rng = rng
        self._n_dealt = 0

    def deal(self, count: int) -> Indices:
        if self._n_dealt + count > len(self._items):
            # What is left comes first, so that every item gets its turn.
            dealt, left = self._items[: self._n_dealt], self._items[self._n_dealt :]
            self._items = np.concatenate([left, self._rng.permutation(dealt)])
            self._n_dealt = 0
        self._n_dealt += count
        return self._items[self._n_dealt - count : self._n_dealt]


class BalancedSampler:
    """Draws batches with equally many rows of each environment, as far as it can.

    No batch holds a row twice: the copy would be the row's nearest neighbour, and
    leak its label into E_K.
    """

    def __init__(
        self,
        rows: Indices,
        environments: Indices,
        batch_size: int,
        rng: np.random.Generator,
    ):
        present, first, codes = np.unique(
            environments[rows], return_index=True, return_inverse=True
        )
        members = rows_by_code(codes)
        # In order of appearance, so that renaming the environments changes nothing.
        order = np.argsort(first)
        self._environments = present[order]
        self._sizes = np.bincount(codes)[order]
        self._rows = [_Deck(rows[members[code]], rng) for code in order]
        self._choices = _Deck(np.arange(len(order)), rng)
        self._n_chosen = environments_per_batch(self._sizes, batch_size)
        self._batch_size = batch_size
        self.steps_per_epoch = -(-len(rows) // batch_size)

    def draw(self) -> tuple[Indices, list[int], Indices]:
        """Return the rows, how many each environment has, and those environments."""
        chosen = np.sort(self._choices.deal(self._n_chosen))
        counts = balanced_counts(self._sizes[chosen], self._batch_size)
        # Neighbours of equal size are processed as one block.
        order = np.argsort(counts, kind="stable")
        chosen, sizes = chosen[order], counts[order].tolist()
        hands = [self._rows[i].deal(n) for i, n in zip(chosen, sizes, strict=True)]
        return np.concatenate(hands), sizes, self._environments[chosen]
