"""Plots of a validation's scores: a forest plot, and the gains between its models.

Each draws a row of estimates with their intervals. The page shows both.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._core._types import Indices
from .._reporting._plotting import PALETTE, Display, legend_above, plain
from .._reporting._tables import Table
from ..metrics._estimates import Forecast
from ..metrics._names import metric_label
from ._base import BaseValidation
from ._compare import Difference

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The numbers of environments, chosen by eye, above which a forest plot is too crowded
# for full-size names, for any names, and for a line each.
_MOST_LARGE_NAMES = 25
_MOST_NAMES = 75
MOST_LINES = 150

_COLOURS: dict[str, str] = {
    Difference.BETTER: PALETTE[0],
    Difference.BETTER_IN_EACH: PALETTE[0],
    Difference.WORSE: PALETTE[5],
    Difference.WORSE_IN_EACH: PALETTE[5],
}


class ForestDisplay(Display):
    """Plot a metric in each environment, and below them the forecast for the next.

    This is the forest plot of a meta-analysis. Of more than 150 environments, that many
    are drawn, evenly from lowest to highest.

    Parameters
    ----------
    environments : list
    values : array-like of shape (n_environments,)
    intervals : array-like of shape (n_environments, 2)
        The ends of each value's 95% confidence interval.
    forecast : Forecast
        The pooled value, and the prediction interval for a new environment.
    label : str, default="score"
        The metric's name.
    reference : float, default=None
        A value to mark, such as an AUC of 0.5.
    worse : list, default=()
        The environments to mark as clearly worse than the others.

    Attributes
    ----------
    ax_, figure_
        The drawing.

    See Also
    --------
    Validation : The result that it draws.
    EnvironmentScoresDisplay : The scores of one fitted model.

    References
    ----------
    Debray et al., "A guide to systematic review and meta-analysis of prediction model
    performance", BMJ 356, 2017.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from skinv import validate_predictions
    >>> from skinv.inspection import ForestDisplay
    >>> rng = np.random.default_rng(0)
    >>> risk, site = rng.uniform(size=600), np.arange(600) % 6
    >>> y = rng.uniform(size=600) < risk
    >>> report = validate_predictions(y, risk, site)
    >>> display = ForestDisplay.from_validation(report)
    >>> display.label, display.values.round(1)
    ('AUC', array([0.9, 0.8, 0.8, 0.9, 0.8, 0.8]))
    >>> plt.close()  # or plt.show()
    """

    worse: Sequence[Any] = ()  # for a display that was saved without it

    def __init__(
        self,
        environments: Sequence[Any],
        values: ArrayLike,
        intervals: ArrayLike,
        forecast: Forecast,
        *,
        label: str = "score",
        reference: float | None = None,
        worse: Sequence[Any] = (),
    ):
        self.environments = environments
        self.values = np.asarray(values)
        self.intervals = np.asarray(intervals)
        self.forecast = forecast
        self.label = label
        self.reference = reference
        self.worse = worse

    @classmethod
    def from_validation(
        cls,
        validation: BaseValidation,
        metric: str | None = None,
        *,
        model: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plot a metric and a model, named as for `Validation.forecast`."""
        evidence = validation._evidence
        metric, scores = evidence.find(metric, model)
        # Only the best model's main score has been tested.
        worse = []
        if metric == evidence.headline and model in (None, evidence.best):
            diagnosis = validation.tables["diagnosis"]
            worse = [row["environment"] for row in diagnosis if row.get("score")]

        # An environment so tiny that the tables withhold its score gets none here.
        headline, main_scores = evidence.find()
        label = metric_label(headline)
        public_scores = [row[label] for row in validation._public["environments"]]
        is_withheld = np.isnan(public_scores) & np.isfinite(main_scores.values)
        return cls(
            evidence.sites.keys,
            np.where(is_withheld, np.nan, scores.values),
            np.column_stack([scores.low, scores.high]),
            validation._tabulated_forecast(metric, model),
            label=metric_label(metric),
            reference=evidence.about(metric).reference,
            worse=worse,
        ).plot(ax=ax)

    @staticmethod
    def _height(n_environments: int) -> float:
        """Return inches. The lines move closer together as there are more of them."""
        if n_environments > _MOST_NAMES:
            return 5
        return 1.7 + min(0.22 * n_environments, 1.2 + 0.075 * n_environments)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        drawn = self._drawn()
        n_lines = len(drawn)
        values = self.values[drawn]
        ax = self._start(ax, (7.2, self._height(n_lines)))
        left, right = self._limits(drawn)

        # A line for each environment.
        lines = np.arange(n_lines)
        low, high = self.intervals[drawn].clip(left, right).T
        ax.hlines(lines, low, high, color=PALETTE[4], label="95% interval")
        size = 5 if n_lines < 30 else 2.5
        ax.plot(values, lines, "o", color=PALETTE[0], markersize=size)
        is_worse = np.array([self.environments[i] in self.worse for i in drawn])
        if is_worse.any():
            ax.plot(
                values[is_worse],
                lines[is_worse],
                "s",
                color=PALETTE[5],
                markersize=size + 1,
                label="clearly worse",
            )

        # Below them, the pooled value and the prediction interval.
        forecast = self.forecast
        gap = max(1, n_lines / _MOST_LARGE_NAMES)  # room for a full-size name
        pooled_line = lines[-1] + 1.5 * gap
        new_line = pooled_line + gap
        low, high = np.clip(
            [forecast.estimate_low, forecast.estimate_high], left, right
        )
        ax.hlines(pooled_line, low, high, color="k")
        ax.plot(forecast.estimate, pooled_line, "D", color="k", markersize=6)
        low, high = np.clip([forecast.low, forecast.high], left, right)
        label = "90% of new ones"
        ax.hlines(new_line, low, high, color=PALETTE[2], linewidth=5, label=label)
        ax.axvline(forecast.estimate, color="0.6", linewidth=0.8, zorder=0)
        if self.reference is not None:
            ax.axvline(self.reference, color="0.4", linestyle=":", linewidth=1)

        names = []
        if n_lines <= _MOST_NAMES:
            names = [plain(self.environments[i]) for i in drawn]
        ticks = [*range(len(names)), pooled_line, new_line]
        ax.set_yticks(ticks, [*names, "Pooled", "New"])
        if n_lines > _MOST_LARGE_NAMES:
            for name in ax.get_yticklabels()[: len(names)]:
                name.set_fontsize(6)
        ax.set(
            xlabel=plain(self.label), xlim=(left, right), ylim=(new_line + gap, -gap)
        )
        legend_above(ax)
        return self

    def _drawn(self) -> Indices:
        """Return the environments to draw, from the lowest value to the highest."""
        n_defined = np.isfinite(self.values).sum()
        if n_defined == 0:
            raise ValueError(f"The {self.label} is undefined in every environment.")
        ranks = np.linspace(0, n_defined - 1, min(n_defined, MOST_LINES))
        return np.argsort(self.values)[ranks.round().astype(int)]  # NaN sorts last

    def _limits(self, drawn: Indices) -> tuple[float, float]:
        """Show every value, but cut intervals that would squeeze all the others."""
        values = self.values[drawn]
        below, above = np.nan_to_num(self.intervals[drawn].T - values)
        if self.reference:  # a reference of 0 need not be in view
            values = np.r_[values, self.reference]
        overhang = max(np.ptp(values), 2 * np.median(above - below))
        if overhang == 0:
            overhang = 1
        forecast = (self.forecast.estimate, self.forecast.low, self.forecast.high)
        ends = np.r_[values, self.intervals[drawn].ravel(), forecast]
        ends = ends[np.isfinite(ends)]
        ends = ends.clip(values.min() - overhang, values.max() + overhang)
        margin = 0.02 * np.ptp(ends) if np.ptp(ends) > 0 else 0.02
        return ends.min() - margin, ends.max() + margin


class ModelComparisonDisplay(Display):
    """Plot each model's gain over a baseline or another model, with its interval.

    The interval is paired: both models are scored in the same environments.

    Parameters
    ----------
    comparison : list of dict
        As in ``Validation.tables["comparison"]``.
    label : str, default="score"

    Attributes
    ----------
    ax_, figure_
        The drawing.

    See Also
    --------
    Validation : The result that it draws.
    DecisionCurveDisplay : Compares models by the decisions that they lead to.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from skinv import validate_predictions
    >>> from skinv.inspection import ModelComparisonDisplay
    >>> rng = np.random.default_rng(0)
    >>> risk, site = rng.uniform(size=600), np.arange(600) % 6
    >>> y = rng.uniform(size=600) < risk
    >>> report = validate_predictions(y, risk, site)
    >>> display = ModelComparisonDisplay.from_validation(report)
    >>> [(row["against"], row["verdict"]) for row in display.comparison]
    [('constant', 'better')]
    >>> plt.close()  # or plt.show()
    """

    def __init__(self, comparison: Table, *, label: str = "score"):
        self.comparison = comparison
        self.label = label

    @classmethod
    def from_validation(
        cls, validation: BaseValidation, *, ax: Axes | None = None
    ) -> Self:
        """Plot the comparison by the metric that ranks the models."""
        label = metric_label(validation._evidence.criterion)
        rows = [r for r in validation.tables["comparison"] if r["metric"] == label]
        return cls(rows, label=label).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        rows = self.comparison
        ax = self._start(ax, (7.2, 0.9 + 0.28 * len(rows)))
        # A very wide interval is cut, or it would squeeze the gains into one spot.
        largest_gain = np.nan_to_num([abs(row["gain"]) for row in rows]).max()
        limit = 3 * largest_gain if largest_gain > 0 else 1
        for i, row in enumerate(rows):
            colour = _COLOURS.get(row["verdict"], "0.5")
            low, high = np.clip([row["low"], row["high"]], -limit, limit)
            ax.hlines(i, low, high, color=colour)
            ax.plot(row["gain"], i, "o", color=colour)
        ax.axvline(0, color="0.4", linestyle=":", linewidth=1)
        names = [
            f"{plain(row['model'])} against {plain(row['against'])}" for row in rows
        ]
        ax.set_yticks(range(len(rows)), names)
        ax.set(
            xlabel=f"Improvement in {plain(self.label)}", ylim=(len(rows) - 0.4, -0.6)
        )
        ax.set_xlim(*np.clip(ax.get_xlim(), -limit, limit))
        return self
