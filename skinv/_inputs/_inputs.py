"""Check the arguments that fits and reports share, and turn them into `Labels`.

The automatic estimators, `validate`, `explain`, `simplify` and the descriptions of
shift all read them here, so that an argument means the same to each.
"""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass

from numpy.typing import ArrayLike

from .._core._checks import count_rows
from .._core._sites import Sites
from .._core._types import MatrixLike
from .._outcomes import read_target
from ..preprocessing import read_amounts
from ._labels import Labels


@dataclass(frozen=True)
class Inputs:
    """A user's arguments, as they were given. `validate` documents each."""

    X: MatrixLike
    y: ArrayLike
    groups: ArrayLike | None
    _: KW_ONLY
    subjects: ArrayLike | None = None
    horizon: float | None = None
    exposure: ArrayLike | None = None
    pos_label: object = None

    def read(
        self,
        caller: str,
        task: str,
        *,
        least_environments: int = 2,
        several_outputs: bool = False,
        chooses_event: bool = False,
        predictions: Iterable[ArrayLike] = (),
    ) -> Labels:
        """Return each row's encoded target and its environment.

        Parameters
        ----------
        caller : str
            The public name that error messages speak of.
        task : str
            The kind of target, such as "classification", or "auto" to tell it from y.
        least_environments : {0, 1, 2}
            With 0, rows without ``groups`` form one environment, whose name is None.
        several_outputs : bool
            Whether y may have several columns of numbers.
        chooses_event : bool
            Whether to pick the event among two classes where `pos_label` names none,
            as a report does. Otherwise it stays the second class.
        predictions : iterable of arrays
            Any predictions of y, which help to tell the task.
        """
        n_rows = count_rows(self.X)
        outcome, target = read_target(
            read_amounts(self.y, task),
            n_rows,
            task,
            several=several_outputs,
            predictions=predictions,
            horizon=self.horizon,
            exposure=self.exposure,
        )
        if chooses_event or self.pos_label is not None:
            outcome = outcome.with_event(self.pos_label, target)

        if self.groups is None and least_environments == 0:
            sites = Sites.single(n_rows, self.subjects)
        else:
            sites = Sites.read(
                self.groups,
                n_rows,
                caller,
                min_environments=least_environments,
                subjects=self.subjects,
            )
        return Labels(outcome, outcome.in_sites(target, sites), sites)
