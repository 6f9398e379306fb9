"""Public splitters for cross-validation that know each row's environment.

`WithinEnvironmentKFold` is a K-fold split, stratified by environment and class.
`HoldOutEnvironment` tests on named environments, and `ForwardEnvironmentSplit` on the
latest ones (forward chaining). All follow scikit-learn's interface for splitters.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state, check_scalar

from .._core._checks import count_rows
from .._core._persistence import VersionedStateMixin
from .._core._sampling import sample_within_environments
from .._core._sites import Sites
from .._core._text import format_names
from .._core._types import Indices, Mask, MatrixLike, Split
from .._outcomes import read_target
from ..exceptions import EnvironmentWarning


class EnvironmentSplitter(VersionedStateMixin, BaseCrossValidator):
    """The base class of skinv's splitters, which all request ``groups``."""

    __metadata_request__split = {"groups": True}

    def get_n_splits(
        self, X: MatrixLike = None, y: object = None, groups: object = None
    ) -> int:
        """Return the number of splits."""
        return getattr(self, "n_splits", 1)

    def _read_groups(
        self, X: MatrixLike, groups: ArrayLike | None
    ) -> tuple[NDArray[Any], Indices]:
        """Return the environments' sorted names, and each row's index into them."""
        sites = Sites.read(
            groups, count_rows(X), type(self).__name__, min_environments=1
        )
        return sites.names, sites.index


class WithinEnvironmentKFold(EnvironmentSplitter):
    """Split into K folds that each hold rows of every environment.

    The folds are stratified by environment and by class, which is the opposite of
    ``GroupKFold``. An environment with fewer rows than there are folds is missing from
    some folds, with a warning.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    shuffle : bool, default=False
        Whether to shuffle. Otherwise neighbouring rows stay together.
    task : {"auto", "classification", "regression"}, default="auto"
        Only classes are stratified. "auto" infers the task from y. It takes up to 20
        distinct whole numbers for classes. More could be either classes or amounts, so
        they raise an error.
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

    def split(
        self, X: MatrixLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[Split]:
        """Yield the training rows and the test rows of each split."""
        environments, index = self._read_groups(X, groups)
        n_rows = len(index)
        if n_rows < self.n_splits:
            raise ValueError(
                f"Can't make {self.n_splits} folds of {n_rows} rows. Lower n_splits."
            )
        small = environments[np.bincount(index) < self.n_splits]
        if len(small) > 0:
            warnings.warn(
                f"The environments {format_names(small)} have fewer rows than the "
                f"{self.n_splits} folds, and are missing from some.",
                EnvironmentWarning,
                stacklevel=2,
            )
        folds = self._assign_folds(y, index)
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)

    def _assign_folds(self, y: ArrayLike | None, index: Indices) -> Indices:
        """Return each row's fold. `index` numbers the rows' environments."""
        n_rows = len(index)
        # A stratum is an environment or, with classes, one class of one environment.
        strata = _first_row_with_same_code(index)
        if y is not None:
            # `several` allows a target with several columns. `outcome.strata` gives
            # each row's class, and puts all rows of a continuous target into one
            # stratum.
            outcome, target = read_target(y, n_rows, self.task, several=True)
            classes = _first_row_with_same_code(outcome.strata(target))
            strata = strata * n_rows + classes  # one number for each pair

        order = np.arange(n_rows)
        if self.shuffle:
            order = check_random_state(self.random_state).permutation(order)
        order = order[np.argsort(strata[order], kind="stable")]

        # Counting off the sorted rows, as 0 1 2 0 1 2, spreads each stratum and each
        # environment evenly over the folds. Sorting those numbers within a stratum, to
        # 0 0 1 1 2 2, keeps the counts and leaves neighbouring rows together.
        round_robin = np.arange(n_rows) % self.n_splits
        folds = np.empty(n_rows, dtype=np.intp)
        by_stratum_and_fold = np.lexsort((round_robin, strata[order]))
        folds[order] = round_robin[by_stratum_and_fold]
        return folds


def _first_row_with_same_code(codes: Indices) -> Indices:
    """Replace each of the codes 0, 1, ... by the row where it first appears.

    Unlike a code, that row does not depend on how the names sort. So renaming the
    environments or the classes changes no fold.
    """
    _, first_rows = np.unique(codes, return_index=True)
    return first_rows[codes]


class HoldOutEnvironment(EnvironmentSplitter):
    """Split once, with the named environments as the test fold.

    `EnvironmentSearchCV` keeps those environments out of its refit too; scikit-learn's
    own searches refit on everything. The split never depends on the labels.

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

    def split(
        self, X: MatrixLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[Split]:
        """Yield the training rows and the test rows of each split."""
        environments, index = self._read_groups(X, groups)
        is_test = self._is_held_out(environments)[index]
        if self.validation_fraction > 0:
            others = np.flatnonzero(~is_test)
            check_random_state(self.random_state).shuffle(others)
            chosen = sample_within_environments(others, index, self.validation_fraction)
            is_test[chosen] = True
        yield np.flatnonzero(~is_test), np.flatnonzero(is_test)

    def _remaining_rows(self, X: MatrixLike, groups: ArrayLike) -> Indices:
        """Return the rows of the other environments, on which a search refits."""
        environments, index = self._read_groups(X, groups)
        return np.flatnonzero(~self._is_held_out(environments)[index])

    def _is_held_out(self, present: NDArray[Any]) -> Mask:
        """Tell which of the environments that are `present` in the data were named."""
        names = [_as_in_groups(name, present) for name in self._listed_names(present)]
        unknown = [name for name in names if name not in list(present)]
        if unknown or not names:
            culprits = format_names(unknown) if unknown else "nothing"
            raise ValueError(
                f"Can't hold out {culprits}: groups holds the environments "
                f"{format_names(present)}. Name some of those."
            )
        is_held_out = np.array([each in names for each in present])
        if is_held_out.all():
            raise ValueError(
                f"Holding out {format_names(names)} leaves no environment to train on. "
                "Hold out fewer."
            )
        return is_held_out

    def _listed_names(self, present: NDArray[Any]) -> list[Any]:
        """Return `environments` as a list, whether it names one or several."""
        given = self.environments
        if isinstance(given, str) or not np.iterable(given):
            return [given]
        names = list(given)
        if isinstance(present[0], tuple):
            # With several columns of groups, ("a", 2020) is a single name.
            is_nested = len(names) > 0 and isinstance(names[0], tuple | list)
            if not is_nested:
                return [given]
        return names


def _as_in_groups(name: Any, present: NDArray[Any]) -> Any:
    """Convert an environment's name, as a user wrote it, to the type of `present`."""
    if present.dtype.kind == "M":  # dates
        if isinstance(name, int):
            name = str(name)  # a year
        return np.datetime64(name)
    if present.dtype == object and not isinstance(present[0], str):
        # Dates and periods may be named as they print.
        by_text = {str(each): each for each in present}
        name = by_text.get(str(name), name)
    if isinstance(name, list):
        return tuple(name)
    return name


class ForwardEnvironmentSplit(EnvironmentSplitter):
    """Split so that every test environment comes after those trained on.

    Use it for years or months, where training on the future would make the scores too
    good. It is ``TimeSeriesSplit`` over the sorted environments. The last environments
    form `n_splits` test blocks of equal length, and each block's model is trained on
    all the environments before that block.

    Parameters
    ----------
    n_splits : int, default=3
        The number of splits.
    gap : int, default=0
        The number of environments that are left out before each test block, as in
        ``TimeSeriesSplit``.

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
    ) -> Iterator[Split]:
        """Yield the training rows and the test rows of each split."""
        environments, index = self._read_groups(X, groups)
        # The number of environments in each test block. Dividing by n_splits + 1 leaves
        # at least one block's worth of environments for the first split to train on.
        block_length = (len(environments) - self.gap) // (self.n_splits + 1)
        if block_length < 1:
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
        first_start = len(environments) - self.n_splits * block_length
        for start in range(first_start, len(environments), block_length):
            is_train = index < start - self.gap
            is_test = (start <= index) & (index < start + block_length)
            yield np.flatnonzero(is_train), np.flatnonzero(is_test)


def _sorts_by_time(names: NDArray[Any]) -> bool:
    """Tell whether the names' alphabetical order is surely their order in time.

    The two orders agree for "2020-01" and "2020-11", but not for "week 9" and
    "week 10", nor for "01/2021" and "11/2020".
    """
    patterns = {re.sub(r"\d", "0", name) for name in names}  # such as "0000-00"
    if len(patterns) > 1:
        return False
    # In a pattern such as "00/0000", the names would sort by the month before the year.
    year_follows_a_number = re.search(r"0[^0]+0000", patterns.pop()) is not None
    return not year_follows_a_number
