"""Screen a sample of a table for associations with the target that change.

This is the first step of `describe_shift` and of every search for shortcuts. It encodes
a sample of the rows as numeric features, and tests whether each one's association with
the target differs between the environments. A change that is spread thinly over many
features shows in no single feature, so the leading principal components are tested too.
"""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.utils import indexable

from .._core._checks import count_columns
from .._core._sampling import balanced_sample
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._types import Floats, Floats32, Indices, MatrixLike
from .._inputs import Labels
from ..exceptions import ColumnWarning
from ..preprocessing import _FeatureEncoder
from ._association import CONFIRMATION_ALPHA, AssociationTest, Verdict
from ._columns import observed_rows

# These limit the sample, so that the test is quick. The largest sample takes 160 MB,
# which is enough to hold all of CMNIST.
_MAX_CELLS = 40_000_000
_MAX_ROWS = 60_000
_MAX_ENVIRONMENTS = 300
# However wide the table is, the sample has this many rows, so that the test has power.
_MIN_ROWS = 2000
# The chances of a false report from the features, and from the principal components.
# Together they stay under the usual 5%.
FEATURE_ALPHA = 0.02
_COMPONENT_ALPHA = 0.01
# These are round numbers. Only the leading components are tested, since each further
# test lowers the power of the others. The search uses the remaining components to
# refine a shortcut, and would overfit with too few rows for each component.
N_TESTED_COMPONENTS = 20
_MAX_COMPONENTS = 200
_ROWS_PER_COMPONENT = 10


class Components(NamedTuple):
    """The principal components of some features: ``values = Z[:, columns] @ axes``."""

    columns: Indices
    axes: Floats
    values: Floats

    @classmethod
    def of(cls, Z: NDArray[Any], columns: Indices) -> Self:
        """Run a principal component analysis of those `columns` of the features Z."""
        chosen = Z.take(columns, axis=1)
        n_components = np.clip(
            len(Z) // _ROWS_PER_COMPONENT, N_TESTED_COMPONENTS, _MAX_COMPONENTS
        )
        pca = PCA(min(n_components, *chosen.shape), random_state=0).fit(chosen)
        # Collinear features leave components that are just float32's rounding error.
        is_real = pca.explained_variance_ > 1e-5 * pca.explained_variance_[0]
        axes = pca.components_[is_real].T
        return cls(columns, axes, (chosen @ axes).astype(np.float64))


@dataclass(eq=False, repr=False)
class Survey:
    """A sample of a table, and which of its associations with the target change.

    Attributes
    ----------
    X, labels
        The whole table, and its targets and environments.
    rows : ndarray of shape (n_rows,)
        The rows of the sample, in random order.
    features : _FeatureEncoder
        Turns the columns of X into features. A column may give several features, and
        ``features.sources_`` has the column that each feature was made from.
    Z : ndarray of shape (n_rows, n_features)
        The sample's features.
    test : AssociationTest
        Tests whether an association with the target changes, on the sample's rows.
    verdict : Verdict
        The test's result for each feature, with its p-value and the size of the change.
    changed : ndarray
        The features whose association changes, the most significant first. Unlike the
        verdict, it leaves out the features whose missing values explain the change.
    components : Components or None
        The principal components. It is None if the features are few.
    components_p_value : float or None
        The p-value of a change in the components. It is None if there is no change.
    """

    X: MatrixLike
    labels: Labels
    rows: Indices
    features: _FeatureEncoder
    Z: Floats32
    test: AssociationTest
    verdict: Verdict
    changed: Indices
    components: Components | None
    components_p_value: float | None

    @classmethod
    def of(
        cls,
        X: MatrixLike,
        labels: Labels,
        rng: np.random.RandomState,
        max_cells: int = _MAX_CELLS,
    ) -> Self:
        """Draw a sample of about `max_cells` cells at most, and test it."""
        rows = surveyed_rows(count_columns(X), labels.sites, rng, max_cells)
        (X,) = indexable(X)  # in a form whose rows can be selected
        sample = take_rows(X, rows)
        features = _FeatureEncoder().fit(sample, sites=labels.sites.take(rows))
        # The callers warn of how the cells were read, so that the user hears it once.
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            Z = features.transform(sample)

        test = AssociationTest(labels.take(rows))
        verdict = test.verdict(Z, FEATURE_ALPHA)
        changed = _confirm_on_observed_rows(verdict.changed, sample, features, Z, test)

        # The components leave out constant features, and features whose apparent change
        # was explained by a curve or by missing values. Within a component, such a
        # change would be mistaken for a real change.
        is_included = np.any(Z, axis=0)
        is_included[verdict.unconfirmed] = False
        is_included[np.setdiff1d(verdict.changed, changed)] = False
        components = None
        p_value = None
        if is_included.sum() > N_TESTED_COMPONENTS:
            components = Components.of(Z, np.flatnonzero(is_included))
            leading = components.values[:, :N_TESTED_COMPONENTS]
            result = test.verdict(leading, _COMPONENT_ALPHA)
            p_value = min(result.p_value[result.changed], default=None)
        return cls(
            X, labels, rows, features, Z, test, verdict, changed, components, p_value
        )

    @property
    def has_change(self) -> bool:
        """Whether the association changes for any feature or principal component."""
        return len(self.changed) > 0 or self.components_p_value is not None


def surveyed_rows(
    n_columns: int,
    sites: Sites,
    rng: np.random.RandomState,
    max_cells: int = _MAX_CELLS,
) -> Indices:
    """Draw the rows of a survey, evenly from the environments and in random order."""
    n_rows = np.clip(max_cells // max(1, n_columns), _MIN_ROWS, _MAX_ROWS)
    return balanced_sample(sites, n_rows, _MAX_ENVIRONMENTS, rng)


def _confirm_on_observed_rows(
    changed: Indices,
    sample: MatrixLike,
    features: _FeatureEncoder,
    Z: Floats32,
    test: AssociationTest,
) -> Indices:
    """Return the `changed` features that still change in the rows that have a value.

    Imputing weakens an association most where most values are missing. That looks like
    a change, but is no shortcut.
    """
    # `encoder_` is None for a wide array of numbers, which has no missing values.
    if features.encoder_ is None or len(changed) == 0:
        return changed
    sources = features.sources_[changed]
    is_kept = np.ones(len(changed), dtype=bool)
    for column, is_observed in observed_rows(sample, set(sources)):
        (of_column,) = np.nonzero(sources == column)
        observed = Z[np.ix_(is_observed, changed[of_column])]
        # A feature that is constant in those rows is the missing indicator itself.
        is_kept[of_column] = np.ptp(observed, axis=0) == 0
        # `verdict` divides alpha by the number of features. The first test has made
        # that Bonferroni correction already, so this factor cancels it.
        alpha = CONFIRMATION_ALPHA * len(of_column)
        retest = AssociationTest(test.labels.take(is_observed))
        confirmed = retest.verdict(observed, alpha).changed
        is_kept[of_column[confirmed]] = True
    return changed[is_kept]
