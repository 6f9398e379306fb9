"""Pictures of a validation's scores: by environment, and by model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._reporting._page import Table
from .._reporting._plotting import PALETTE, Display, legend_above, plain
from ..metrics._estimates import Forecast
from ..metrics._names import everyday

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._result import Validation

_MOST_NAMES, _MOST_LINES = 75, 150


class ForestDisplay(Display):
    """Plot a metric in each environment, and below them the forecast for the next.

    This is the forest plot of a meta-analysis. Of more than 150 environments, that many
    are drawn, evenly from lowest to highest.

    Parameters
    ----------
    environments : list
    values : array-like of shape (n_environments,)
    intervals : array-like of shape (n_environments, 2)
    forecast : Forecast
    label : str, default="score"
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

    worse: Sequence[Any] = ()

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
        validation: Validation,
        metric: str | None = None,
        *,
        model: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plot a metric and a model, named as for `Validation.forecast`."""
        evidence = validation._evidence
        metric, found = evidence.find(metric, model)
        is_judged = (metric, model or evidence.best) == (
            evidence.headline,
            evidence.best,
        )
        diagnosis = validation.tables["diagnosis"] if is_judged else []
        # A tiny environment has no score in the tables either.
        headline = everyday(evidence.headline)[0]
        scores = [row[headline] for row in validation._public["environments"]]
        is_tiny = np.isnan(scores) & np.isfinite(evidence.find(None, None)[1].values)
        return cls(
            evidence.sites.keys,
            np.where(is_tiny, np.nan, found.values),
            np.column_stack([found.low, found.high]),
            validation._tabulated(metric, model),
            label=everyday(metric)[0],
            reference=evidence.about(metric).reference,
            worse=[row["environment"] for row in diagnosis if row.get("score")],
        ).plot(ax=ax)

    @staticmethod
    def _height(n_environments: int) -> float:
        if n_environments > _MOST_NAMES:
            return 5
        return 1.7 + min(0.22 * n_environments, 1.2 + 0.075 * n_environments)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        order = np.argsort(self.values)[: np.isfinite(self.values).sum()]
        if not len(order):
            raise ValueError(f"The {self.label} is undefined in every environment.")
        picks = np.linspace(0, len(order) - 1, min(len(order), _MOST_LINES))
        order, n = order[picks.round().astype(int)], len(picks)
        ax = self._start(ax, (7.2, self._height(n)))
        forecast, step = self.forecast, max(1, n / 25)
        left, right = self._limits(order)

        intervals = self.intervals[order].clip(left, right).T
        ax.hlines(range(n), *intervals, color=PALETTE[4], label="95% interval")
        size = 5 if n < 30 else 2.5
        ax.plot(self.values[order], range(n), "o", color=PALETTE[0], markersize=size)
        if marked := [
            k for k, i in enumerate(order) if self.environments[i] in self.worse
        ]:
            style: Any = {"color": PALETTE[5], "markersize": size + 1}
            ax.plot(
                self.values[order][marked], marked, "s", label="clearly worse", **style
            )
        pooled, new = n - 1 + 1.5 * step, n - 1 + 2.5 * step
        ends = np.clip([forecast.estimate_low, forecast.estimate_high], left, right)
        ax.hlines(pooled, *ends, color="k")
        ax.plot(forecast.estimate, pooled, "D", color="k", markersize=6)
        ends = np.clip([forecast.low, forecast.high], left, right)
        ax.hlines(new, *ends, color=PALETTE[2], linewidth=5, label="90% of new ones")
        ax.axvline(forecast.estimate, color="0.6", linewidth=0.8, zorder=0)
        if self.reference is not None:
            ax.axvline(self.reference, color="0.4", linestyle=":", linewidth=1)

        names = [plain(self.environments[i]) for i in order] if n <= _MOST_NAMES else []
        ax.set_yticks([*range(len(names)), pooled, new], [*names, "Pooled", "New"])
        for tick in ax.get_yticklabels()[:-2] if n > 25 else []:
            tick.set_fontsize(6)
        ax.set(xlabel=plain(self.label), xlim=(left, right), ylim=(new + step, -step))
        legend_above(ax)
        return self

    def _limits(self, order: Any) -> tuple[float, float]:
        """Show every value, but cut intervals that would squeeze all the others."""
        low, high = np.nan_to_num(self.intervals[order].T - self.values[order])
        usual = np.r_[self.values[order], self.reference or self.values[order[0]]]
        reach = max(np.ptp(usual), 2 * np.median(high - low)) or 1
        ends = np.r_[usual, self.intervals[order].ravel(), self.forecast[:3]]
        ends = ends[np.isfinite(ends)].clip(usual.min() - reach, usual.max() + reach)
        margin = 0.02 * (np.ptp(ends) or 1)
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
    def from_validation(cls, validation: Validation, *, ax: Axes | None = None) -> Self:
        """Plot the comparison by the metric that ranks the models."""
        label = everyday(validation._evidence.criterion)[0]
        rows = [r for r in validation.tables["comparison"] if r["metric"] == label]
        return cls(rows, label=label).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        rows = self.comparison
        ax = self._start(ax, (7.2, 0.9 + 0.28 * len(rows)))
        reach = 3 * np.nan_to_num([abs(row["gain"]) for row in rows]).max() or 1
        colours = {"better": PALETTE[0], "worse": PALETTE[5]}
        for i, row in enumerate(rows):
            colour = colours.get(row["verdict"].split()[0], "0.5")
            ax.hlines(
                i, *np.clip([row["low"], row["high"]], -reach, reach), color=colour
            )
            ax.plot(row["gain"], i, "o", color=colour)
        ax.axvline(0, color="0.4", linestyle=":", linewidth=1)
        names = [
            f"{plain(row['model'])} against {plain(row['against'])}" for row in rows
        ]
        ax.set_yticks(range(len(rows)), names)
        ax.set(
            xlabel=f"Improvement in {plain(self.label)}", ylim=(len(rows) - 0.4, -0.6)
        )
        ax.set_xlim(*np.clip(ax.get_xlim(), -reach, reach))
        return self
