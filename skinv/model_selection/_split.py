"""Cross-validation within environments, and across them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state, check_scalar

from .._core._checks import count_rows
from .._core._groups import sample_within_environments
from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._text import format_names
from .._core._types import Indices, Mask, MatrixLike
from .._outcomes import read_target
from ..exceptions import EnvironmentWarning


class EnvironmentSplitter(VersionedStateMixin, BaseCrossValidator):
    __metadata_request__split = {"groups": True}

    _test_masks: Callable[..., Iterator[Mask]]

    def split(
        self, X: MatrixLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[Indices, Indices]]:
        """Yield the training rows and the test rows of each split."""
        for is_test in self._test_masks(y, *self._encode(X, groups)):
            yield np.flatnonzero(~is_test), np.flatnonzero(is_test)

    def get_n_splits(
        self, X: MatrixLike = None, y: object = None, groups: object = None
    ) -> int:
        """Return the number of splits."""
        return getattr(self, "n_splits", 1)

    def _encode(
        self, X: MatrixLike, groups: ArrayLike | None
    ) -> tuple[NDArray[Any], Indices]:
        sites = Sites.read(groups, count_rows(X), type(self).__name__, least=1)
        return sites.names, sites.index


class WithinEnvironmentKFold(EnvironmentSplitter):
    """Split into K folds that each hold rows of every environment.

    It is the opposite of ``GroupKFold``. Each environment is split on its own, with its
    classes shared evenly among the folds. One with fewer rows than folds is missing
    from some, with a warning.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    shuffle : bool, default=False
        Whether to shuffle. Otherwise neighbouring rows stay together.
    task : {"auto", "classification", "regression"}, default="auto"
        Only classes are stratified. "auto" raises for whole numbers with over 20
        values, which could be either.
    random_state : int, RandomState or None, default=None
        Seeds the shuffling.

    See Also
    --------
    HoldOutEnvironment : Tests on environments that training has not seen.
    sklearn.model_selection.GroupKFold : Holds out whole environments in turn.

    Examples
    --------
    >>> from skinv.model_selection import WithinEnvironmentKFold
    >>> X, y, groups = [[0]] * 8, [0, 0, 1, 1] * 2, list("aaaabbbb")
    >>> [test.tolist() for _, test in WithinEnvironmentKFold(2).split(X, y, groups)]
    [[0, 2, 4, 6], [1, 3, 5, 7]]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        shuffle: bool = False,
        task: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ):
        check_scalar(n_splits, "n_splits", Integral, min_val=2)
        if random_state is not None and not shuffle:
            raise ValueError(
                "random_state has no effect while shuffle is False. Set shuffle=True, "
                "or leave random_state at None."
            )
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.task = task
        self.random_state = random_state

    def _test_masks(
        self, y: ArrayLike | None, environments: NDArray[Any], index: Indices
    ) -> Iterator[Mask]:
        n_rows = len(index)
        if n_rows < self.n_splits:
            raise ValueError(
                f"Can't make {self.n_splits} folds of {n_rows} rows. Lower n_splits."
            )
        if len(small := environments[np.bincount(index) < self.n_splits]):
            warnings.warn(
                f"The environments {format_names(small)} have fewer rows than the "
                f"{self.n_splits} folds, and are missing from some.",
                EnvironmentWarning,
                stacklevel=3,
            )
        # Numbered by first appearance, so that renaming changes no fold.
        cells = np.unique(index, return_index=True)[1][index]
        if y is not None:
            outcome, target = read_target(y, n_rows, self.task, several=True)
            strata = outcome.strata(target)
            cells = cells * n_rows + np.unique(strata, return_index=True)[1][strata]

        rows = np.arange(n_rows)
        if self.shuffle:
            rows = check_random_state(self.random_state).permutation(rows)
        rows = rows[np.argsort(cells[rows], kind="stable")]
        # Dealing in turn balances each cell and environment; sorting within a cell
        # then makes its share of each fold contiguous.
        dealt = np.arange(n_rows) % self.n_splits
        folds = np.empty(n_rows, dtype=np.intp)
        folds[rows] = dealt[np.lexsort((dealt, cells[rows]))]
        return (folds == fold for fold in range(self.n_splits))


class HoldOutEnvironment(EnvironmentSplitter):
    """Split once, with the named environments as the test fold.

    `EnvironmentSearchCV` keeps them out of its refit too; scikit-learn's own searches
    refit on everything. The split never depends on the labels.

    Parameters
    ----------
    environments : value of ``groups``, or list of them
        The environments to hold out. Where ``groups`` has several columns, name each
        by a tuple.
    validation_fraction : float, default=0.0
        The share of every other environment that joins the test fold.
    random_state : int, RandomState or None, default=None
        Seeds the choice of those rows.

    See Also
    --------
    ForwardEnvironmentSplit : Holds out the latest environments.
    sklearn.model_selection.LeaveOneGroupOut : Holds out each environment in turn.

    Examples
    --------
    >>> from skinv.model_selection import HoldOutEnvironment
    >>> next(HoldOutEnvironment("b").split([[0]] * 5, groups=list("abcab")))
    (array([0, 2, 3]), array([1, 4]))
    """

    def __init__(
        self,
        environments: Any,
        *,
        validation_fraction: float = 0.0,
        random_state: int | np.random.RandomState | None = None,
    ):
        check_scalar(
            validation_fraction,
            "validation_fraction",
            Real,
            min_val=0,
            max_val=1,
            include_boundaries="left",
        )
        self.environments = environments
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def _test_masks(
        self, y: ArrayLike | None, environments: NDArray[Any], index: Indices
    ) -> Iterator[Mask]:
        is_test = self._is_held_out(environments)[index]
        shuffled = np.flatnonzero(~is_test)
        if self.validation_fraction:
            check_random_state(self.random_state).shuffle(shuffled)
            is_test[
                sample_within_environments(shuffled, index, self.validation_fraction)
            ] = True
        yield is_test

    def _remaining_rows(self, X: MatrixLike, groups: ArrayLike) -> Indices:
        environments, index = self._encode(X, groups)
        return np.flatnonzero(~self._is_held_out(environments)[index])

    def _is_held_out(self, present: NDArray[Any]) -> Mask:
        given = self.environments
        names = list(given) if np.iterable(given) else [given]
        is_one_tuple = isinstance(present[0], tuple) and not (
            names and isinstance(names[0], tuple | list)
        )
        if isinstance(given, str) or is_one_tuple:
            names = [given]
        if present.dtype.kind == "M":
            names = [np.datetime64(str(n) if isinstance(n, int) else n) for n in names]
        elif present.dtype == object and not isinstance(present[0], str):
            # Dates and periods may be named as they print.
            by_text = {str(each): each for each in present}
            names = [by_text.get(str(name), name) for name in names]
        names = [tuple(name) if isinstance(name, list) else name for name in names]
        unknown = [name for name in names if name not in list(present)]
        if unknown or not names:
            raise ValueError(
                f"Can't hold out {format_names(unknown) or 'nothing'}: groups holds "
                f"the environments {format_names(present)}. Name some of those."
            )
        is_held_out = np.array([each in names for each in present])
        if is_held_out.all():
            raise ValueError(
                f"Holding out {format_names(names)} leaves no environment to train on. "
                "Hold out fewer."
            )
        return is_held_out


class ForwardEnvironmentSplit(EnvironmentSplitter):
    """Split so that every test environment comes after those trained on.

    Use it for years or months, where training on the future would cheat. It is
    ``TimeSeriesSplit`` over the sorted environments: the last ones form `n_splits` test
    blocks of equal length, and each block is trained on all that lie before it.

    Parameters
    ----------
    n_splits : int, default=3
        The number of splits.
    gap : int, default=0
        The number of environments that are left out before each test block.

    See Also
    --------
    HoldOutEnvironment : Holds out the environments that you name.
    skinv.validate : Takes it as ``cv``.

    Examples
    --------
    >>> from skinv.model_selection import ForwardEnvironmentSplit
    >>> years = [2021, 2019, 2020, 2021]
    >>> list(ForwardEnvironmentSplit(2).split([[0]] * 4, groups=years))
    [(array([1]), array([2])), (array([1, 2]), array([0, 3]))]
    """

    def __init__(self, n_splits: int = 3, *, gap: int = 0):
        check_scalar(n_splits, "n_splits", Integral, min_val=1)
        check_scalar(gap, "gap", Integral, min_val=0)
        self.n_splits = n_splits
        self.gap = gap

    def split(
        self, X: MatrixLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[Indices, Indices]]:
        """Yield the training rows and the test rows of each split."""
        environments, index = self._encode(X, groups)
        length = (len(environments) - self.gap) // (self.n_splits + 1)
        if length < 1:
            raise ValueError(
                f"{self!r} needs {self.n_splits + self.gap + 1} environments, but "
                f"groups holds {len(environments)}. Lower n_splits or gap."
            )
        if isinstance(environments[0], str) and not _sorts_by_time(environments):
            warnings.warn(
                f"As text, the environments sort as {format_names(environments)}. If "
                "that is not their order in time, pass numbers or dates.",
                EnvironmentWarning,
                stacklevel=2,
            )
        for start in len(environments) - length * np.arange(self.n_splits, 0, -1):
            is_test = (start <= index) & (index < start + length)
            yield np.flatnonzero(index < start - self.gap), np.flatnonzero(is_test)


def _sorts_by_time(names: NDArray[Any]) -> bool:
    """Tell whether texts differ only in digits, of which any year comes first."""
    shapes = {re.sub(r"\d", "0", name) for name in names}
    return len(shapes) == 1 and not re.search(r"0[^0]+0000", shapes.pop())
