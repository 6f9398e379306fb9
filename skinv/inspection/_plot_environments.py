"""Pictures of a fitted model in each environment."""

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
from .._core._sklearn import take_rows
from .._core._types import Indices, Mask, MatrixLike
from .._inputs import Inputs
from .._outcomes import estimator_task
from .._reporting._plotting import PALETTE, Display, legend_beside, plain
from ..metrics._names import everyday
from ..metrics._subsets import Scoring
from ._columns import features_of
from ._performance import read_labels, score_environments

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 60
_MOST_POINTS = 2000
_MARKERS = "ox^+s1Dv*2"


def _is_typical(points: NDArray[Any]) -> Mask:
    """Mark all but the far outliers, which would squeeze the rest into a corner."""
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    return distances <= (2 * np.quantile(distances, 0.9) or np.inf)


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
        """Score a fitted estimator as `environment_report` does, and plot that."""
        labels = read_labels(estimator, X, y, groups, cls.__name__, least=1)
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
        label, sign = everyday(self.score_name)
        ax = self._start(ax, (6.4, 1.6 + 0.16 * min(len(order), _MOST_NAMES)))
        ax.hlines(ranks, *sign * self.intervals[order].T, color=PALETTE[4])
        ax.plot(sign * self.scores[order], ranks, "o", color=PALETTE[0], markersize=5)
        ax.axvline(sign * self.scores.mean(), color="0.5", linestyle=":", label="mean")
        if len(order) <= _MOST_NAMES:
            names = [plain(self.environments[i]) for i in order]
            ax.set_yticks(ranks, names, fontsize=8 if len(order) > 15 else None)
        ax.set(
            xlabel=plain(label),
            ylabel="Environment",
            ylim=(len(order) - 0.5, -0.5),
        )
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
        rng, task = check_random_state(random_state), estimator_task(estimator)
        labels = Inputs(X, y, groups).read(
            cls.__name__, task, least_environments=1, several_outputs=True
        )
        outcome, sites = labels.outcome, labels.sites
        rows = sites.sample(_MOST_POINTS, _MOST_POINTS // 2, rng)
        features = features_of(estimator, take_rows(indexable(X)[0], rows))
        # Padded, as a single feature has only one component.
        features = np.pad(features, [(0, 0), (0, 1)])
        typical = features[_is_typical(features)]
        points = PCA(2, random_state=rng).fit(typical).transform(features)
        y = outcome.decode(labels.target[rows]).reshape(len(rows), -1)[:, 0]
        groups = sites.names[sites.index[rows]]
        display = cls(points, y, groups, is_continuous=outcome.family.has_dispersion)
        return display.plot(ax=ax, color_by=color_by)

    def plot(self, ax: Axes | None = None, *, color_by: str = "environment") -> Self:
        """Draw on `ax`, or on a new figure.

        Colour shows the "environment" or the "label", and the marker the other one.
        With more than seven environments, colour always shows the label, and each
        environment's centre is marked.
        """
        if color_by not in ("environment", "label"):
            raise ValueError(
                f"color_by must be 'environment' or 'label', got {color_by!r}."
            )
        ax = self._start(ax, (6.8, 4.8))
        environments, index = np.unique(self.groups, return_inverse=True)
        labels = self._label_levels()
        is_shown = _is_typical(self.points)
        if not is_shown.all():
            low, high = (
                self.points[is_shown].min(axis=0),
                self.points[is_shown].max(axis=0),
            )
            margin = 0.05 * (high - low).max()
            xlim, ylim = zip(low - margin, high + margin, strict=True)
            n_hidden = np.any(
                (self.points < low - margin) | (self.points > high + margin), axis=1
            ).sum()
            ax.set(xlim=xlim, ylim=ylim)
            if n_hidden:
                ax.set_title(
                    f"Outliers beyond the axes: {n_hidden}", loc="right", size=8
                )
        places = {
            f"environment {plain(name)}": index == i
            for i, name in enumerate(environments)
        }
        if len(environments) > len(PALETTE):
            self._scatter(labels, {"": np.ones(len(self.y), dtype=bool)})
            self._name_environments(environments, index)
        elif color_by == "label" or len(labels) > len(_MARKERS):
            self._scatter(labels, places)
        else:
            self._scatter(places, labels)
        ax.set(xlabel="First principal component", ylabel="Second principal component")
        if len(ax.get_legend_handles_labels()[0]) <= 24:
            legend_beside(ax)
        return self

    def _name_environments(self, environments: NDArray[Any], index: Indices) -> None:
        """Mark each one's centre, and name those that have room."""
        centers = np.array(
            [np.median(self.points[rows], axis=0) for rows in rows_by_code(index)]
        )
        style: dict[str, Any] = {"s": 14, "c": "black", "marker": "D", "zorder": 3}
        self.ax_.scatter(
            centers[:, 0], centers[:, 1], label="environment centre", **style
        )
        room = np.ptp([self.ax_.get_xlim(), self.ax_.get_ylim()], axis=1) * [0.05, 0.04]
        named = np.empty((0, 2))
        box = {"facecolor": "white", "alpha": 0.75, "pad": 1, "linewidth": 0}
        for name, center in zip(environments, centers, strict=True):
            if not (np.abs(named - center) <= room).all(axis=1).any():
                named = np.vstack([named, center])
                self.ax_.annotate(
                    plain(name),
                    (center[0], center[1]),
                    (4, 4),
                    textcoords="offset points",
                    fontsize=8,
                    bbox=box,
                )

    def _label_levels(self) -> dict[str, Mask]:
        if not self.is_continuous:
            return {
                f"y = {plain(label)}": self.y == label for label in np.unique(self.y)
            }
        edges = np.unique(np.quantile(self.y, [0.25, 0.5, 0.75, 1]))
        quarter = np.searchsorted(edges, self.y)
        return {f"y up to {edge:.3g}": quarter == i for i, edge in enumerate(edges)}

    def _scatter(
        self,
        by_color: dict[str, Mask],
        by_marker: dict[str, Mask],
    ) -> None:
        from matplotlib import colormaps
        from matplotlib.colors import to_rgba

        colors: Any = PALETTE
        is_ordered = self.is_continuous and next(iter(by_color)).startswith("y ")
        if is_ordered or len(by_color) > len(PALETTE):
            colors = colormaps["viridis"](np.linspace(0, 0.95, len(by_color)))
        row_colors = np.zeros((len(self.points), 4))
        for color, (name, mask) in zip(colors, by_color.items(), strict=False):
            self.ax_.plot([], [], "s", color=color, label=name)
            row_colors[mask] = to_rgba(color, 0.6)
        # All colours at once, or the last would cover the others.
        for marker, mask in zip(_MARKERS, by_marker.values(), strict=False):
            x, y = self.points[mask].T
            self.ax_.scatter(x, y, 14, row_colors[mask], marker=marker, linewidths=0.8)
        for marker, name in zip(_MARKERS, by_marker, strict=False):
            self.ax_.plot([], [], marker, color="0.3", label=name)
