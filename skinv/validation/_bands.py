"""The thresholds of risk at which a page may tell what follows from acting."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .._core._types import Floats, Indices
from ..metrics import HeldOutPredictions


class RiskBands:
    """Counts the subjects with and without the event between two thresholds.

    The figures at two thresholds give those counts by subtraction.
    """

    def __init__(
        self,
        record: HeldOutPredictions,
        model: str,
        subjects: Indices | None,
        least: int,
    ):
        risks = record.observed_expected(model)[1]
        if subjects is None:
            subjects = np.arange(len(risks))
        order = np.argsort(risks)
        events = record.events
        assert events is not None  # only risks have thresholds
        is_event = events.is_case[order]
        self._least = least
        self._classes = [
            (risks[rows], subjects[rows])
            for rows in (order[is_event], order[~is_event])
        ]

    def shown(self, thresholds: Iterable[float], fixed: Iterable[float] = ()) -> Floats:
        """Return the `fixed` thresholds, and the others that leave no small cell."""
        edges = np.unique([-np.inf, *fixed, np.inf])
        for threshold in sorted(thresholds):
            place = np.searchsorted(edges, threshold)
            if threshold == edges[place] or self._is_small(edges[place - 1], threshold):
                continue
            if not self._is_small(threshold, edges[place]):
                edges = np.insert(edges, place, threshold)
        return edges[1:-1]

    def _is_small(self, low: float, high: float) -> bool:
        for risks, subjects in self._classes:
            start, end = np.searchsorted(risks, [low - 1e-12, high - 1e-12])
            if 0 < len(pd.unique(subjects[start:end])) < self._least:
                return True
        return False
