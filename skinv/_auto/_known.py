"""A second blend, for rows from the environments that the model was trained on."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import FitFailedWarning

from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites, as_splits
from .._core._text import printable
from .._core._types import Floats, Floats32, Indices
from .._outcomes import learnable_splits
from ..metrics import HeldOutPredictions, _Conformal, _Difficulty, _ErrorSummary
from ._candidates import Candidates
from ._check import _HeldOutScores
from ._contest import BLEND, Contest, part_of
from ._rows import TrainingRows
from ._small_sites import with_pooled_sites

_MOST_INDICATORS, _LEAST_ROWS = 100, 5


@dataclass(eq=False)
class _SiteCodes(VersionedStateMixin):
    """Describes an environment by its `levels` of the target, and by an indicator.

    Only the largest are `marked` by one. The levels are partially pooled.
    """

    levels: Floats
    marked: Indices

    @classmethod
    def fit(cls, rows: TrainingRows, folds: Indices) -> tuple[Self, TrainingRows]:
        """Also return the rows with their codes, to which no row's own target adds."""
        sites, columns = rows.sites, rows.outcome.contrasts(rows.target)[:, :10]
        columns = (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-12)
        largest = np.argsort(-sites.sizes, kind="stable")[:_MOST_INDICATORS]
        marked = largest[sites.sizes[largest] >= _LEAST_ROWS]
        firsts = np.array([members[0] for members in sites.members])
        marked = marked[np.argsort(firsts[marked])]  # so that names change nothing
        codes = cls(_pooled_means(columns, sites, np.ones(len(folds))), marked)
        coded = codes.append(rows.encoded, sites.index)
        for fold in np.unique(folds):
            is_out, levels = folds == fold, _pooled_means(columns, sites, folds != fold)
            coded[is_out, -columns.shape[1] :] = levels[sites.index[is_out]]
        return codes, replace(rows, encoded=coded)

    def append(self, encoded: NDArray[Any], places: Indices) -> Floats32:
        parts = [encoded, places[:, None] == self.marked, self.levels[places]]
        return np.hstack(parts, dtype=np.float32)


@dataclass(eq=False)
class _KnownSites(VersionedStateMixin):
    """The blend of encoded rows with their `codes`, and its errors within sites.

    Intervals use the `errors`, `adapt` their `summary`, and `check` the `scores`. Older
    models lack the last two.
    """

    codes: _SiteCodes
    estimators: Candidates
    weights: dict[str, float]
    errors: _Conformal
    difficulty: _Difficulty | None
    summary: _ErrorSummary | None
    scores: _HeldOutScores | None

    @classmethod
    def fit(
        cls,
        contest: Contest,
        rows: TrainingRows,
        n_sampled: int,
        learn_scales: Callable[[NDArray[Any], HeldOutPredictions], Any],
        rng: np.random.RandomState,
        end: float | None,
    ) -> Self | None:
        """Choose on rows held out within environments. A part of that is no use."""
        rows = rows.with_small_sites_merged()
        codes, rows = _SiteCodes.fit(rows, rows.sites.assign_folds(10, rng))
        sample = rows.sample(n_sampled, rng)
        splits = as_splits(sample.sites.assign_folds(3, rng))
        splits = learnable_splits(rows.outcome, sample.target, splits)
        if not (splits and (contest.own or contest.given)):
            return None
        failure: object = None
        try:
            contest.hold_out(sample, splits, part_of(end, 0.6))
            estimators = contest.refit(rows, part_of(end, 0.95))
        except Exception as error:  # a user's candidate may need its old columns
            failure = error
        if failure := failure or (contest.is_late and "Not done within time_limit."):
            warnings.warn(
                "Known environments will be predicted like new ones, as their blend "
                f"could not be fitted: {printable(failure)}",
                FitFailedWarning,
                stacklevel=4,
            )
            return None
        record = contest.blended()
        difficulty, scales = learn_scales(sample.encoded[record.rows], record.by_fold())
        summary, scores = summarise(record, scales, sample.people)
        weights = contest.weights
        return cls(
            codes, estimators, weights, summary.usual, difficulty, summary, scores
        )


def summarise(
    record: HeldOutPredictions, scales: Any, people: Indices | None
) -> tuple[_ErrorSummary, _HeldOutScores]:
    """Return what a model keeps of its blend's held-out errors and scores."""
    errors = _ErrorSummary.of(record, BLEND, scales)
    pooled = with_pooled_sites(record, people)
    if pooled is not record and errors.bins:
        kept = np.isin(record.rows, pooled.rows)
        scales = np.broadcast_to(scales, kept.shape)[kept]
        binned = _ErrorSummary.of(pooled, BLEND, scales)
        errors = replace(errors, bins=binned.bins, shape=binned.shape)
    return errors, _HeldOutScores.of(pooled, BLEND)


def _pooled_means(columns: Floats, sites: Sites, is_used: NDArray[Any]) -> Floats:
    """Draw each mean towards 0, as far as a random intercept would."""
    within = np.mean(sites.centre(columns) ** 2, axis=0)
    noise = within * sites.design_effect(columns[:, 0]).mean()
    between = (1 - within - noise * len(sites) / len(columns)).clip(0.01)
    counts = sites.sum(1.0 * is_used)[:, None]
    return sites.sum(columns * is_used[:, None]) / (counts + noise / between + 1e-9)
