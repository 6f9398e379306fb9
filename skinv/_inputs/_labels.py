"""Each row's target and environment, and the target's level in each environment."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._core._sites import Sites
from .._core._types import Floats, Indices, Mask, MatrixLike, Split, Target
from .._outcomes import Outcome, learnable_splits, wording_of
from .._reporting._report import Table
from .._reporting._small_cells import SmallCells


@dataclass
class Labels:
    """The `outcome` is the kind of target, and `target` is y as that has encoded it."""

    outcome: Outcome
    target: Target
    sites: Sites

    def take(self, rows: Indices | Mask | slice) -> Self:
        return replace(self, target=self.target[rows], sites=self.sites.take(rows))

    def with_duplicates(self, X: MatrixLike) -> Self:
        """Where the user names no subjects, take exact duplicates for one subject."""
        return replace(self, sites=self.sites.with_duplicates(X, self.target))

    def check_single(self) -> None:
        """Require one target that varies, as a search for shortcuts does."""
        if self.target.ndim > 1:
            raise ValueError("y has several columns. Search for one target at a time.")
        self.outcome.check_learnable(self.target)

    def learnable(self, splits: Iterable[Split]) -> list[Split]:
        """Drop the splits with nothing to learn, and test rows that can't be scored."""
        is_judged = self.outcome.judged(self.target)
        judged = [
            (train, test[is_judged[test]])
            for train, test in splits
            if is_judged[test].any()
        ]
        kept = learnable_splits(self.outcome, self.target, judged)
        if not kept:
            raise ValueError(
                "Whichever environment is held out, the others hold one class, no "
                "event or no follow-up to the horizon, so there is nothing to learn. "
                "Check that groups is not the label."
            )
        return kept

    def levels(self) -> Floats:
        """Return each environment's class shares, mean, rate or risk."""
        exposures = self.sites.mean(self.outcome.exposures(self.target))
        means = self.sites.mean(self.outcome.columns(self.target))
        return means / exposures[:, None].clip(1e-300)

    def table(self, *, short: bool = False) -> Table:
        """Give each environment a row with its size and `levels`, by `short` names."""
        names = wording_of(self.outcome).column_names(short=short)
        rows = zip(
            self.sites.keys,
            self.sites.sizes.tolist(),
            self.levels().tolist(),
            strict=True,
        )
        return [
            {"environment": key, "size": size, **dict(zip(names, levels, strict=True))}
            for key, size, levels in rows
        ]

    def small_cells(self, least: int, *, of_classes: bool = False) -> SmallCells:
        """Find the counts of under `least` subjects, which a page must withhold.

        They are by environment and event, or with `of_classes` by any class.
        """
        events = self.outcome.events(self.target)
        if events is not None:
            classes = events.is_case.astype(np.intp)
        elif of_classes:
            classes = self.outcome.strata(self.target)
        else:
            classes = np.zeros_like(self.sites.index)
        return SmallCells.of(self.sites, classes, least)
