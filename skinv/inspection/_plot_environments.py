"""Two displays of a fitted model, environment by environment.

`EnvironmentScoresDisplay` is a dot plot of its scores with their intervals.
`RepresentationDisplay` is a scatter plot of the first two principal components of its
features. As in scikit-learn, ``from_estimator`` computes the numbers, and ``plot``
draws them. The base class `Display` provides `_start`, which returns the given axes or
makes a figure of the given size, and sets ``ax_`` and ``figure_``. Users' names pass
through `plain`, so that matplotlib doesn't read them as markup.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.utils import check_random_state, indexable

from .._core._checks import as_seed
from .._core._groups import rows_by_code
from .._core._sampling import balanced_sample
from .._core._sklearn import take_rows
from .._core._types import Floats, Indices, Mask, MatrixLike
from .._inputs import Inputs
from .._outcomes import estimator_task
from .._reporting._plotting import PALETTE, Display, legend_beside, plain
from ..metrics._names import metric_label, score_sign
from ..metrics._subsets import Scoring
from ._features import features_of
from ._scores import read_labels, score_environments

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A figure of the default size becomes unreadable beyond these limits.
_MOST_NAMES = 60  # environments that are named along an axis
_MOST_NAMES_IN_FULL_SIZE = 15  # with more names, the font is smaller
_MOST_POINTS = 2000
_MOST_LEGEND_ENTRIES = 24

# Each character is the code of one matplotlib marker.
_MARKERS = "ox^+s1Dv*2"


def _is_inlier(points: Floats) -> Mask:
    """Mark all but the far outliers, which would squeeze the rest into a corner."""
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    # A far outlier lies over twice as far from the median as nine in ten points do.
    radius = 2 * np.quantile(distances, 0.9)
    if radius == 0:  # nearly all points coincide, so the others are all there is to see
        return np.ones(len(points), dtype=bool)
    return distances <= radius


class EnvironmentScoresDisplay(Display):
    """Plot a fitted model's score in each environment, with the worst on top.

    Each score has its 95% interval.

    Parameters
    ----------
    environments : list
    scores : array-like of shape (n_environments,)
    intervals : array-like of shape (n_environments, 2)
    score_name : str, default="score"
        With ``neg_`` in front, the scores are drawn as positive losses.

    Attributes
    ----------
    ax_, figure_
        The drawing.

    See Also
    --------
    environment_report : The same scores as a table, with a diagnosis.
    ForestDisplay : The scores of held-out environments, with a forecast.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import EnvironmentScoresDisplay
    >>> X, y, site = make_spurious_classification(900, random_state=0)
    >>> model = LogisticRegression().fit(X[site < 2], y[site < 2])
    >>> display = EnvironmentScoresDisplay.from_estimator(model, X, y, site)
    >>> display.environments, display.scores.round(1)
    ([0, 1, 2], array([0.9, 0.7, 0.1]))
    >>> plt.close()  # or plt.show()
    """

    def __init__(
        self,
        environments: Sequence[Any],
        scores: ArrayLike,
        intervals: ArrayLike,
        *,
        score_name: str = "score",
    ):
        self.environments = environments
        self.scores = np.asarray(scores)
        self.intervals = np.asarray(intervals)
        self.score_name = score_name

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike,
        *,
        scoring: Scoring = None,
        ax: Axes | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> Self:
        """Score a fitted estimator in each environment, and plot the scores."""
        inputs = Inputs(X, y, groups)
        labels = read_labels(estimator, inputs, cls.__name__, least_environments=1)
        table, name = score_environments(
            estimator, X, labels, scoring, as_seed(random_state)
        )
        table = [row for row in table if not np.isnan(row["score"])]
        return cls(
            [row["environment"] for row in table],
            [row["score"] for row in table],
            [(row["low"], row["high"]) for row in table],
            score_name=name,
        ).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        order = np.argsort(self.scores)
        ranks = np.arange(len(order))
        metric = metric_label(self.score_name)
        sign = score_sign(self.score_name)  # the sign makes a loss positive
        low, high = sign * self.intervals[order].T
        height = 1.6 + 0.16 * min(len(order), _MOST_NAMES)  # in inches

        ax = self._start(ax, (6.4, height))
        ax.hlines(ranks, low, high, color=PALETTE[4])
        ax.plot(sign * self.scores[order], ranks, "o", color=PALETTE[0], markersize=5)
        ax.axvline(sign * self.scores.mean(), color="0.5", linestyle=":", label="mean")
        if len(order) <= _MOST_NAMES:
            names = [plain(self.environments[i]) for i in order]
            fontsize = 8 if len(order) > _MOST_NAMES_IN_FULL_SIZE else None
            ax.set_yticks(ranks, names, fontsize=fontsize)
        ax.set(xlabel=plain(metric), ylabel="Environment")
        ax.set_ylim(len(order) - 0.5, -0.5)  # reversed, so that the worst is on top
        legend_beside(ax)
        return self


class RepresentationDisplay(Display):
    """Plot a model's features in two dimensions, by environment and label.

    The axes are the first two principal components of the representation, which is what
    the model's ``transform`` returns.

    Parameters
    ----------
    points : array-like of shape (n_samples, 2)
    y, groups : array-like of shape (n_samples,)
    is_continuous : bool, default=False
        Whether y is a continuous target.

    Attributes
    ----------
    ax_, figure_
        The drawing.

    See Also
    --------
    skinv.metrics.eirs : Measures the features' invariance in all dimensions.
    ExpectedLabelsDisplay : Follows the features over training.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import RepresentationDisplay
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> model = InvariantMLPClassifier("irm", max_epochs=5).fit(X, y, groups=site)
    >>> RepresentationDisplay.from_estimator(model, X, y, site).points.shape
    (300, 2)
    >>> plt.close()  # or plt.show()
    """

    def __init__(
        self,
        points: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike,
        *,
        is_continuous: bool = False,
    ):
        self.points = np.asarray(points)
        self.y = np.asarray(y)
        self.groups = np.asarray(groups)
        self.is_continuous = is_continuous

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike,
        *,
        color_by: str = "environment",
        ax: Axes | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> Self:
        """Project a fitted estimator's features of up to 2,000 rows, and plot them."""
        rng = check_random_state(random_state)
        labels = Inputs(X, y, groups).read(
            cls.__name__,
            estimator_task(estimator),
            least_environments=1,
            several_outputs=True,
        )
        sites = labels.sites
        # Sample evenly from the environments, with at least two rows from each.
        rows = balanced_sample(
            sites, n_rows=_MOST_POINTS, n_environments=_MOST_POINTS // 2, rng=rng
        )
        features = features_of(estimator, take_rows(indexable(X)[0], rows))
        # With a column of zeros, even a single feature has two components.
        features = np.pad(features, [(0, 0), (0, 1)])
        pca = PCA(2, random_state=rng).fit(features[_is_inlier(features)])

        # Restore y as the user gave it. If it has several columns, the first is drawn.
        y_columns = labels.outcome.decode(labels.target[rows]).reshape(len(rows), -1)
        display = cls(
            pca.transform(features),
            y_columns[:, 0],
            sites.names[sites.index[rows]],
            # Only the family of a continuous target has a dispersion.
            is_continuous=labels.outcome.family.has_dispersion,
        )
        return display.plot(ax=ax, color_by=color_by)

    def plot(self, ax: Axes | None = None, *, color_by: str = "environment") -> Self:
        """Draw on `ax`, or on a new figure.

        `color_by` says whether colour shows the "environment" or the "label", and the
        marker shows the other. It is ignored in two cases, in which colour always shows
        the label. With more than ten classes, there are too few markers for them. With
        more than seven environments, only each environment's median point is marked.
        """
        if color_by not in ("environment", "label"):
            raise ValueError(
                f"color_by must be 'environment' or 'label', got {color_by!r}."
            )
        ax = self._start(ax, (6.8, 4.8))
        self._zoom_to_inliers()
        environments, index = np.unique(self.groups, return_inverse=True)
        by_environment = {
            f"environment {plain(name)}": index == i
            for i, name in enumerate(environments)
        }
        by_label = self._rows_by_label()
        if len(environments) > len(PALETTE):
            # There are too few colours for the environments.
            one_marker = {"": np.ones(len(self.y), dtype=bool)}
            self._scatter(by_label, one_marker, is_ordered=self.is_continuous)
            self._mark_centres(environments, index)
        elif color_by == "label" or len(by_label) > len(_MARKERS):
            # Labels that outnumber the markers get the colours, even if not asked to.
            self._scatter(by_label, by_environment, is_ordered=self.is_continuous)
        else:
            self._scatter(by_environment, by_label, is_ordered=False)

        ax.set(xlabel="First principal component", ylabel="Second principal component")
        _, entries = ax.get_legend_handles_labels()
        if len(entries) <= _MOST_LEGEND_ENTRIES:
            legend_beside(ax)
        return self

    def _zoom_to_inliers(self) -> None:
        """If there are far outliers, leave them outside the axes and say how many."""
        inliers = self.points[_is_inlier(self.points)]
        if len(inliers) == len(self.points):
            return
        margin = 0.05 * np.ptp(inliers, axis=0).max()  # 5% of the wider range
        low = inliers.min(axis=0) - margin
        high = inliers.max(axis=0) + margin
        self.ax_.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        is_outside = (self.points < low) | (self.points > high)
        n_hidden = is_outside.any(axis=1).sum()
        if n_hidden:
            title = f"Outliers beyond the axes: {n_hidden}"
            self.ax_.set_title(title, loc="right", size=8)

    def _mark_centres(self, environments: NDArray[Any], index: Indices) -> None:
        """Mark each environment's median point, and name it if there is room.

        `index` has each row's position in `environments`.
        """
        ax = self.ax_
        centres = np.array(
            [np.median(self.points[rows], axis=0) for rows in rows_by_code(index)]
        )
        ax.scatter(
            centres[:, 0],
            centres[:, 1],
            s=14,
            c="black",
            marker="D",
            zorder=3,
            label="environment centre",
        )
        # A short name covers about 5% of the axes' width, and 4% of their height.
        axes_size = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
        name_size = axes_size * [0.05, 0.04]
        box = {"facecolor": "white", "alpha": 0.75, "pad": 1, "linewidth": 0}
        named = np.empty((0, 2))  # the median points that have got a name so far
        for name, centre in zip(environments, centres, strict=True):
            collides = (np.abs(named - centre) <= name_size).all(axis=1)
            if collides.any():
                continue
            named = np.vstack([named, centre])
            ax.annotate(
                plain(name),
                xy=(centre[0], centre[1]),
                xytext=(4, 4),
                textcoords="offset points",
                fontsize=8,
                bbox=box,
            )

    def _rows_by_label(self) -> dict[str, Mask]:
        """Return a mask of the rows for each class, by its entry in the legend.

        A continuous target is divided into quartiles instead.
        """
        if not self.is_continuous:
            return {
                f"y = {plain(label)}": self.y == label for label in np.unique(self.y)
            }
        edges = np.unique(np.quantile(self.y, [0.25, 0.5, 0.75, 1]))
        quartile = np.searchsorted(edges, self.y)
        return {f"y up to {edge:.3g}": quartile == i for i, edge in enumerate(edges)}

    def _scatter(
        self, by_color: dict[str, Mask], by_marker: dict[str, Mask], *, is_ordered: bool
    ) -> None:
        """Draw the points, and add an entry to the legend for each colour and marker.

        Both dictionaries map an entry's text to the mask of its rows. If `is_ordered`,
        the colours run along a continuous scale, in the order of `by_color`.
        """
        from matplotlib import colormaps
        from matplotlib.colors import to_rgba

        colors: Any = PALETTE
        if is_ordered or len(by_color) > len(PALETTE):
            colors = colormaps["viridis"](np.linspace(0, 0.95, len(by_color)))
        row_colors = np.zeros((len(self.points), 4))
        for color, (name, rows) in zip(colors, by_color.items(), strict=False):
            row_colors[rows] = to_rgba(color, alpha=0.6)
            self.ax_.plot([], [], "s", color=color, label=name)  # for the legend
        # Draw all colours in one call, or the last colour would cover the others.
        for marker, rows in zip(_MARKERS, by_marker.values(), strict=False):
            x, y = self.points[rows].T
            self.ax_.scatter(
                x, y, s=14, c=row_colors[rows], marker=marker, linewidths=0.8
            )
        for marker, name in zip(_MARKERS, by_marker, strict=False):
            self.ax_.plot([], [], marker, color="0.3", label=name)  # for the legend
