"""Read a shortcut's value in each row, and measure whether features still reveal it.

A shortcut partitions the rows into *parts*, such as the red and the green digits. The
search for shortcuts describes a shortcut by its *scores*, which are a few linear
combinations of a row's features, such as how red the image is. If the scores form no
separate clusters, the rows are cut into two parts at the mean of the first score.

The eraser regresses X on the shortcut's values, and then checks the result in two ways:
whether the parts mix among nearest neighbours, and whether a probe can distinguish
them. `environment_report` runs that probe on a network's representation.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.preprocessing import StandardScaler

from .._core._types import Floats, Indices
from .._outcomes import wording_of
from ..shift._overlap import measure_overlap
from ..shift._search import Candidate
from ..shift._sharpening import sharpen
from ..shift._survey import Survey
from ._alignment import find_subspace_clusters

# More rows would make the probes slow. With this many rows and two parts, the result of
# `Parts.leakage` has a standard error of 0.02.
_MAX_PROBE_ROWS = 2000
# With fewer rows, that standard error would be over 0.15.
_MIN_PROBE_ROWS = 40
_PROBE_FOLDS = 3
# The forest is small so that it is quick. Its leaves hold several rows, so that no tree
# memorises a single row.
_PROBE_TREES = 30
_PROBE_LEAF_ROWS = 3
# Clusters stand for a shortcut if they leave less than this share of the variance of
# the shortcut's scores, and if their association with the target changes at this
# significance level. Both thresholds are round numbers, set by judgement.
_MAX_UNEXPLAINED_SHARE = 0.9
_CLUSTER_ALPHA = 1e-4


@dataclass(frozen=True)
class Parts:
    """One shortcut, as read from each row of a sample.

    Attributes
    ----------
    labels : ndarray of shape (n_rows,)
        Each row's part, numbered from 0.
    values : ndarray of shape (n_rows, n_values)
        The shortcut as regressors: dummy codes of the parts, or continuous scores.
    strata : ndarray of shape (n_rows,)
        Each row's class, or for a numeric target, whether it is above the median.
    is_distinct : bool
        Whether the parts are separate clusters, not halves of a continuum.
    is_exact : bool
        Whether `values` hold the shortcut alone. If not, they also hold real signal
        that is correlated with the shortcut, and the eraser changes only the columns in
        which the search found the shortcut.
    """

    labels: Indices
    values: Floats
    strata: Indices
    is_distinct: bool
    is_exact: bool

    @classmethod
    def of(cls, survey: Survey, candidate: Candidate, X: NDArray[Any]) -> Self:
        """Find each row's part, for a shortcut that the search has found.

        `candidate` holds the shortcut, and its scores in the rows of the `survey`. The
        survey is the sample that was searched. `survey.Z` holds its standardised
        features, and `survey.test` tests whether an association with the target changes
        between environments. `X` has the same rows, as numbers in their own units.
        """
        shortcut = candidate.shortcut
        scores = candidate.scores
        target = survey.test.labels.target
        # `row_labels` names each row's class, or calls a number "high y" or "low y".
        stratum_names = wording_of(survey.test.outcome).row_labels(target)
        _, strata = np.unique(stratum_names, return_inverse=True)

        # One score can't separate three or more colours. So first look for clusters of
        # rows that each vary in a different subspace, as digits of each colour do.
        clusters = find_subspace_clusters(X)
        has_clusters = clusters.any()  # without clusters, every row gets the number 0
        if has_clusters:
            dummies = _dummy_codes(clusters)
            if _stand_for_shortcut(dummies, scores, survey):
                return cls(clusters, dummies, strata, is_distinct=True, is_exact=True)

        # The search computes the scores from only a few columns, which may blur the
        # parts. `sharpen` fits a mixture of two Gaussians to all the features, to get
        # better scores. It returns None if it can't improve on the search.
        refined = sharpen(survey, shortcut, scores)
        if refined is not None:
            shortcut = refined
            scores = refined.scores(survey.Z)
        if shortcut.is_distinct:
            _, labels = np.unique(shortcut.assign_clusters(scores), return_inverse=True)
            dummies = _dummy_codes(labels)
            return cls(labels, dummies, strata, is_distinct=True, is_exact=True)
        halves = (scores[:, 0] > scores[:, 0].mean()).astype(np.intp)
        is_exact = refined is not None  # unrefined scores also hold real signal
        return cls(halves, scores, strata, is_distinct=False, is_exact=is_exact)

    @property
    def n_parts(self) -> int:
        return int(self.labels.max()) + 1

    def matched_rows(self, rows: Indices, max_per_part: int) -> list[Indices]:
        """Return equally many of the `rows` for each part, with equal class shares.

        This is frequency matching: the class then gives no hint of the part.
        """
        # cells[s][p] holds the rows of stratum s in part p.
        cells = []
        for stratum in np.unique(self.strata[rows]):
            members = rows[self.strata[rows] == stratum]
            parts = self.labels[members]
            cells.append([members[parts == part] for part in range(self.n_parts)])
        # A stratum gives each part as many rows as its smallest cell has.
        counts = np.array([min(map(len, stratum_cells)) for stratum_cells in cells])
        share = min(1, max_per_part / max(1, counts.sum()))
        counts = np.ceil(counts * share).astype(np.intp)
        return [
            np.concatenate([cells[s][part][:count] for s, count in enumerate(counts)])
            for part in range(self.n_parts)
        ]

    def overlap(self, features: NDArray[Any], rows: Indices) -> float:
        """Return how well the parts mix among nearest neighbours, from 0 to about 1.

        It is NaN if too few of the `rows` can be matched.
        """
        chosen = self._rows_to_probe(features, rows)
        if len(chosen) == 0:
            return np.nan
        return measure_overlap(features[chosen], self.labels[chosen])

    def leakage(self, features: NDArray[Any], rows: Indices) -> tuple[float, float]:
        """Return how well a probe predicts each row's part, and the standard error.

        This is not the leakage of environments, which is a Somers' D. It is the best
        cross-validated accuracy of three probes, rescaled to 0 for guessing and 1 for
        certainty. Both values are NaN if too few of the `rows` can be matched.
        """
        chosen = self._rows_to_probe(features, rows)
        if len(chosen) == 0:
            return np.nan, np.nan
        X = StandardScaler().fit_transform(features[chosen])
        y = self.labels[chosen]
        # Erasing may only have shrunk the shortcut's direction, which a regularised
        # probe would then overlook. Whitening gives every direction the same variance.
        components, singular_values, _ = np.linalg.svd(X, full_matrices=False)
        is_above_rounding = singular_values > 1e-6 * singular_values[0]
        rank = max(1, np.sum(is_above_rounding))
        whitened = components[:, :rank] * np.sqrt(len(X))

        folds = StratifiedKFold(_PROBE_FOLDS, shuffle=True, random_state=0)
        linear = LogisticRegression()
        forest = ExtraTreesClassifier(
            _PROBE_TREES, min_samples_leaf=_PROBE_LEAF_ROWS, random_state=0
        )
        with warnings.catch_warnings(action="ignore"):  # convergence warnings
            accuracy = max(
                cross_val_score(probe, inputs, y, cv=folds).mean()
                for probe, inputs in [(linear, X), (linear, whitened), (forest, X)]
            )
        chance = 1 / self.n_parts
        leakage = max(0.0, float((accuracy - chance) / (1 - chance)))
        # The binomial standard error of a probe that guesses, on the same scale.
        standard_error = float(np.sqrt(chance / (1 - chance) / len(y)))
        return leakage, standard_error

    def _rows_to_probe(self, features: NDArray[Any], rows: Indices) -> Indices:
        """Return a matched sample of the `rows`, or none if it would be too small."""
        # Drop duplicates, or a probe could look up a test row among its training rows.
        is_copy = pd.DataFrame(features[rows]).duplicated().to_numpy()
        matched = self.matched_rows(rows[~is_copy], _MAX_PROBE_ROWS // self.n_parts)
        chosen = np.concatenate(matched)
        n_needed = max(_MIN_PROBE_ROWS, _PROBE_FOLDS * self.n_parts)
        if self.n_parts < 2 or len(chosen) < n_needed:
            return chosen[:0]
        return chosen


def _dummy_codes(labels: Indices) -> Floats:
    """Return an indicator column for every label but the first."""
    return np.eye(labels.max() + 1)[labels, 1:]


def _stand_for_shortcut(dummies: Floats, scores: Floats, survey: Survey) -> bool:
    """Return whether some clusters can replace a shortcut's `scores`.

    `dummies` are the clusters' dummy codes. They must explain some of the scores'
    variance, and their own association with the target must change between
    environments.
    """
    test = survey.test
    # `residuals` regresses out the environment, the target and its second argument.
    variance = test.residuals(scores).var()
    unexplained = test.residuals(scores, dummies).var()
    explains_scores = unexplained < _MAX_UNEXPLAINED_SHARE * variance
    return bool(explains_scores and test.change(dummies).p_value.min() < _CLUSTER_ALPHA)
