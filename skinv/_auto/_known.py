"""A second blend, for rows from the environments that the model was trained on.

Its members get the environment as further columns, by one-hot and by target encoding.
They are chosen on rows that are held out within the environments. An automatic
estimator fits it last, unless ``known_sites=False``.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning

from .._core._folds import assign_folds
from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._text import printable
from .._core._types import Floats, Floats32, Indices, Mask
from ..metrics import HeldOutPredictions, _Conformal, _Difficulty, _ErrorSummary
from ._rows import TrainingRows
from ._selection import ModelSelection, partial_deadline
from ._summaries import _HeldOutScores, summarise

# Limits of time and memory, on the columns that are added: the indicators of
# environments, and the means of a target that has many classes.
_MOST_INDICATORS = 100
_MOST_TARGET_COLUMNS = 10
# The indicator of a smaller environment would only let a learner memorise its rows.
_LEAST_ROWS = 5
# For cross-fitting the target encoding. Folds cost little here, and with more of them
# a training row's encoding is closer to a new row's.
_ENCODING_FOLDS = 10
# Under a time limit, cross-validation gets this share of what is left, by judgement.
_CROSS_VALIDATION_SHARE = 0.6

# From encoded rows and their held-out predictions, this learns how large an error to
# expect of a row. It returns that model, if any, and the sizes for those rows.
FitDifficulty = Callable[
    [Floats32, HeldOutPredictions], tuple[_Difficulty | None, Floats | float]
]


@dataclass(eq=False)
class _SiteCodes(VersionedStateMixin):
    """The columns that tell a model which environment a row is from."""

    # Each environment's shrunk mean of the standardised target: (n_environments, k).
    levels: Floats
    # The positions of the environments that also have an indicator column.
    with_indicator: Indices

    @classmethod
    def fit(cls, rows: TrainingRows, folds: Indices) -> tuple[Self, TrainingRows]:
        """Return the codes, and the training rows with them appended."""
        sites = rows.sites
        largest = np.argsort(-sites.sizes, kind="stable")[:_MOST_INDICATORS]
        chosen = largest[sites.sizes[largest] >= _LEAST_ROWS]
        # By first appearance, so that renaming the environments changes no model.
        first_rows = np.array([members[0] for members in sites.members])
        chosen = chosen[np.argsort(first_rows[chosen])]

        targets = rows.outcome.contrasts(rows.target)[:, :_MOST_TARGET_COLUMNS]
        targets = (targets - targets.mean(axis=0)) / (targets.std(axis=0) + 1e-12)
        all_rows = np.ones(len(folds), dtype=bool)
        codes = cls(_shrunk_means(targets, sites, all_rows), chosen)

        # Cross-fit the training rows' means, so that none holds the row's own target.
        encoded = codes.append(rows.encoded, sites.index)
        for fold in np.unique(folds):
            in_fold = folds == fold
            levels = _shrunk_means(targets, sites, ~in_fold)
            encoded[in_fold, -targets.shape[1] :] = levels[sites.index[in_fold]]
        return codes, replace(rows, encoded=encoded)

    def append(self, encoded: Floats32, places: Indices) -> Floats32:
        """Append the codes. `places` holds the position of each row's environment."""
        indicators = places[:, None] == self.with_indicator
        return np.hstack([encoded, indicators, self.levels[places]], dtype=np.float32)


def _shrunk_means(targets: Floats, sites: Sites, is_used: Mask) -> Floats:
    """Return each environment's means over the used rows, as random intercepts.

    The `targets` have the mean 0 and the variance 1. A mean is shrunk towards 0 by the
    ratio of the variance within environments to that between them.
    """
    within = np.mean(sites.centre(targets) ** 2, axis=0)
    # Several rows of one subject tell less than independent rows would.
    noise = within * sites.design_effect(targets[:, 0]).mean()
    between = (1 - within - noise * len(sites) / len(targets)).clip(0.01)
    n_used = sites.sum(is_used.astype(float))[:, None]
    return sites.sum(targets * is_used[:, None]) / (n_used + noise / between + 1e-9)


@dataclass(eq=False)
class _KnownSites(VersionedStateMixin):
    """The blend for known environments, and what is known of its held-out errors."""

    codes: _SiteCodes
    estimators: dict[str, BaseEstimator]  # they take encoded rows with their codes
    weights: dict[str, float]
    errors: _Conformal  # for intervals and sets
    difficulty: _Difficulty | None  # predicts the size of a row's error
    # For `adapt` and for `check`. Models of format 4 lack both.
    summary: _ErrorSummary | None
    scores: _HeldOutScores | None

    @classmethod
    def fit(
        cls,
        selection: ModelSelection,
        rows: TrainingRows,
        n_sampled: int,
        fit_difficulty: FitDifficulty,
        rng: np.random.RandomState,
        deadline: float | None,
    ) -> Self | None:
        """Run the model selection on `n_sampled` rows. Return None if it can't be."""
        rows = rows.with_small_sites_merged()
        folds = assign_folds(rows.sites, _ENCODING_FOLDS, rng)
        codes, rows = _SiteCodes.fit(rows, folds)
        sample = rows.sample(n_sampled, rng)
        splits = sample.split_within_environments(rng)
        if not splits or not selection.candidates:
            return None

        try:
            until = partial_deadline(deadline, _CROSS_VALIDATION_SHARE)
            selection.cross_validate(sample, splits, until)
            estimators = selection.refit(rows, deadline)
        except Exception as error:  # a user's candidate may refuse the further columns
            _warn_of_failure(error)
            return None
        if (
            selection.timed_out
        ):  # part of a blend may be worse than the one for new sites
            _warn_of_failure("Not done within time_limit.")
            return None

        record = selection.blended()
        encoded = sample.encoded[record.rows]
        difficulty, scales = fit_difficulty(encoded, record.by_fold())
        summary, scores = summarise(record, scales, sample.people)
        return cls(
            codes=codes,
            estimators=estimators,
            weights=selection.weights,
            errors=summary.usual,
            difficulty=difficulty,
            summary=summary,
            scores=scores,
        )


def _warn_of_failure(cause: Exception | str) -> None:
    warnings.warn(
        "Known environments will be predicted like new ones, as their blend could not "
        f"be fitted: {printable(cause)}",
        FitFailedWarning,
        stacklevel=6,
    )
