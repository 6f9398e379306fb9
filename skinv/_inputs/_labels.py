"""`Labels`: all that is known about each row, apart from its features.

That is the row's target, its environment and its subject. `Inputs.read` builds this
from a user's arguments, and fits and reports pass it around beside X.
"""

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
    """The rows' targets and environments, checked and encoded."""

    # The kind of target, such as classes or counts.
    outcome: Outcome
    # The user's y as the outcome has encoded it, such as class numbers.
    target: Target
    # Each row's environment and subject.
    sites: Sites

    def take(self, rows: Indices | Mask | slice) -> Self:
        """Keep those rows, and the environments that have any of them."""
        return replace(self, target=self.target[rows], sites=self.sites.take(rows))

    def with_duplicates(self, X: MatrixLike) -> Self:
        """Where the user names no subjects, take exact duplicates for one subject."""
        return replace(self, sites=self.sites.with_duplicates(X, self.target))

    def check_single(self) -> None:
        """Raise unless y is a single column from which a model can learn."""
        if self.target.ndim > 1:
            raise ValueError("y has several columns. Search for one target at a time.")
        self.outcome.check_learnable(self.target)

    def learnable(self, splits: Iterable[Split]) -> list[Split]:
        """Return the splits that can be both trained and scored, or raise if none can.

        A split is dropped if its training rows have, for example, only one class. Test
        rows are dropped if their environment's follow-up ends before the horizon.
        """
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
        """Return each environment's class shares, mean, rate or risk.

        The shape is (environments, k). k is 1, except with more than two classes or
        with several outputs. Exposures are 1 unless the target is a count.
        """
        exposures = self.sites.mean(self.outcome.exposures(self.target))
        means = self.sites.mean(self.outcome.columns(self.target))
        return means / exposures[:, None].clip(1e-300)

    def table(self, *, short: bool = False) -> Table:
        """Return a dict for each environment, with its name, size and `levels`.

        The levels' keys depend on the kind of target, such as "mean of y". `short` asks
        for briefer keys, such as "mean".
        """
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
        """Find the counts of fewer than `least` subjects, which a page must withhold.

        Subjects are counted in each environment. If the target has an event, those with
        and without it are counted apart. Otherwise `of_classes` counts each class
        apart.
        """
        events = self.outcome.events(self.target)
        if events is not None:
            classes = events.is_case.astype(np.intp)
        elif of_classes:
            classes = self.outcome.strata(self.target)
        else:
            classes = np.zeros_like(self.sites.index)
        return SmallCells.of(self.sites, classes, least)
