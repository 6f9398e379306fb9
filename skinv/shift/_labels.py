"""The target's distribution in each environment."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core._sites import Sites
from .._core._text import printable
from .._core._types import Split
from .._outcomes import Outcome, read_target
from .._reporting._report import Table
from .._reporting._small_cells import WITHHELD, SmallCells
from ..preprocessing import read_amounts
from ._levels import level_differences


@dataclass
class Labels:
    """Each row's encoded target, and its environment."""

    outcome: Outcome
    target: NDArray[Any]
    sites: Sites

    @classmethod
    def read(
        cls,
        y: ArrayLike,
        groups: ArrayLike,
        n_rows: int,
        caller: str,
        task: str,
        **options: Any,
    ) -> Self:
        """Check a user's y, of any number of outputs. `options` go to `Sites.read`."""
        outcome, target = read_target(read_amounts(y, task), n_rows, task, several=True)
        sites = Sites.read(groups, n_rows, caller, **options)
        return cls(outcome, outcome.in_sites(target, sites), sites)

    def take(self, rows: Any) -> Self:
        return replace(self, target=self.target[rows], sites=self.sites.take(rows))

    def check_single(self) -> None:
        """Require one target that varies, as a search for shortcuts does."""
        if self.target.ndim > 1:
            raise ValueError("y has several columns. Search for one target at a time.")
        self.outcome.check_learnable(self.target)

    def learnable(self, splits: Iterable[Split]) -> list[Split]:
        """Drop the splits with nothing to learn, and the rows that can't be judged."""
        is_judged = self.outcome.judged(self.target)
        splits = ((a, b[is_judged[b]]) for a, b in splits if is_judged[b].any())
        if not (kept := self.outcome.learnable_splits(self.target, splits)):
            raise ValueError(
                "Whichever environment is held out, the others hold one class, no "
                "event or no follow-up to the horizon, so there is nothing to learn. "
                "Check that groups is not the label."
            )
        return kept

    def _levels(self) -> NDArray[Any]:
        """Return each environment's mean target, for each unit of any exposure."""
        exposures = self.sites.mean(self.outcome.exposures(self.target))
        means = self.sites.mean(self.outcome.columns(self.target))
        return means / exposures[:, None].clip(1e-300)

    def _level_terms(self) -> NDArray[Any]:
        """Return a value for each row, whose mean is the level and has its noise."""
        index = self.sites.index
        exposures = self.outcome.exposures(self.target)[:, None]
        levels = self._levels()[index]
        errors = self.outcome.columns(self.target) - levels * exposures
        return levels + errors / self.sites.mean(exposures)[index]

    def table(self, *, short: bool = False) -> Table:
        sites, names = self.sites, self.outcome.column_names(short=short)
        means = self._levels().tolist()
        return [
            {"environment": key, "size": size, **dict(zip(names, row, strict=True))}
            for key, size, row in zip(
                sites.keys, sites.sizes.tolist(), means, strict=True
            )
        ]

    def small_cells(self, least: int, *, of_classes: bool = False) -> SmallCells:
        """Count each environment's subjects by event, or if asked by any class."""
        classes = np.zeros_like(self.sites.index)
        if self.outcome.has_risks:
            classes = self.outcome.is_case(self.target).astype(np.intp)
        elif of_classes:
            classes = self.outcome.strata(self.target)
        return SmallCells.of(self.sites, classes, least)

    def shift(self, withheld: Collection[Any] = ()) -> str | None:
        """Describe the label shift, if there is one beyond sampling noise."""
        judged = self.take(self.outcome.judged(self.target))
        outcome, sites = self.outcome, judged.sites
        columns = judged._level_terms()
        differences = level_differences(outcome.without_units(columns), sites)
        if differences.max() <= outcome.notable_shift:
            return None
        column = differences.argmax()
        means = sites.mean(columns[:, column])
        ends = list(sites.extremes(means))
        low, high = (
            f"{WITHHELD if sites.keys[i] in withheld else shown} "
            f"({printable(sites.keys[i])})"
            for shown, i in zip(outcome.format(*means[ends]), ends, strict=True)
        )
        name = outcome.column_names()[column]
        return f"Label shift: the {name} runs from {low} to {high}."
