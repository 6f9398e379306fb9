"""Pictures of a validation's predictions: can they be taken at face value?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core._groups import rows_by_code
from .._outcomes import wording_of
from .._reporting._plotting import PALETTE, Display, legend_above, legend_beside, plain
from ._faults import MOST_NAMED, odd_levels
from ._shown import withheld_environments
from ._smoothing import smooth_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._result import Validation

_MOST_CURVES = 80
_ROWS_IN_BIN, _MOST_BINS = 30, 8


class EnvironmentCalibrationDisplay(Display):
    """Plot what was observed against what was predicted, for each environment.

    A calibrated model follows the diagonal.

    Parameters
    ----------
    curves : dict of array-like of shape (2, n_points), by environment
        The mean predictions, and the mean outcomes.
    label : str, default="value"
    named : list, default=None
        Up to six environments to draw in colour. None is those furthest off.

    Attributes
    ----------
    ax_, figure_
        The drawing.

    See Also
    --------
    Validation : The result that it draws.
    skinv.adapt : Corrects the calibration in one environment.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from skinv import validate_predictions
    >>> from skinv.inspection import EnvironmentCalibrationDisplay
    >>> rng = np.random.default_rng(0)
    >>> risk, site = rng.uniform(size=600), np.arange(600) % 6
    >>> y = rng.uniform(size=600) < risk
    >>> report = validate_predictions(y, risk, site)
    >>> display = EnvironmentCalibrationDisplay.from_validation(report)
    >>> predicted, observed = display.curves[1]  # site 1, in three bins
    >>> predicted.round(1), observed.round(1)
    (array([0.2, 0.5, 0.9]), array([0.2, 0.6, 0.9]))
    >>> plt.close()  # or plt.show()
    """

    named: Sequence[Any] | None = None

    def __init__(
        self,
        curves: Mapping[Any, ArrayLike],
        *,
        label: str = "value",
        named: Sequence[Any] | None = None,
    ):
        self.named = named
        self.curves = {name: np.asarray(curve) for name, curve in curves.items()}
        self.label = label

    @classmethod
    def from_validation(
        cls,
        validation: Validation,
        *,
        model: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Bin the rows of the 80 largest environments by their prediction.

        Those that the findings name for their level are in colour. Of more than two
        classes, it judges the probability of the likeliest.
        """
        evidence = validation._evidence
        y, predicted = observed_expected(validation, model)
        sites, curves = evidence.sites, {}
        largest = np.argsort(-sites.sizes, kind="stable")[:_MOST_CURVES]
        table = validation.tables["diagnosis"] if model in (None, evidence.best) else []
        odd = [
            i
            for e in ("low", "high")
            for i in odd_levels(table, f"too {e}")[:MOST_NAMED]
        ]
        withheld = withheld_environments(validation)
        odd = [i for i in odd if sites.keys[i] not in withheld]
        for i in sorted({*largest[sites.is_counted[largest]], *odd}):
            if sites.keys[i] in withheld:
                continue
            rows = sites.members[i]
            n_bins = np.clip(len(rows) // _ROWS_IN_BIN, 1, _MOST_BINS)
            edges = np.quantile(predicted[rows], np.arange(1, n_bins) / n_bins)
            bins = filter(len, rows_by_code(np.searchsorted(edges, predicted[rows])))
            points = [(predicted[rows[b]].mean(), y[rows[b]].mean()) for b in bins]
            curves[sites.keys[i]] = np.transpose(points)
        named = [sites.keys[i] for i in odd] if table else None
        return cls(
            curves, label=wording_of(evidence.outcome).quantity, named=named
        ).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = self._start(ax, (7.2, 4.4))
        gaps = {name: np.abs(c[0] - c[1]).mean() for name, c in self.curves.items()}
        named = (
            sorted(gaps, key=gaps.__getitem__)[-6:]
            if self.named is None
            else self.named
        )
        styles = zip(PALETTE, "os^Dv*", strict=False)
        for name, curve in self.curves.items():
            if name in named:
                colour, marker = next(styles)
                ax.plot(*curve, color=colour, marker=marker, ms=4, label=plain(name))
            else:
                ax.plot(*curve, ".-", color="0.75", linewidth=0.6, ms=3, zorder=1)
        if len(named) < len(self.curves):
            label = "the others" if named else "environments"
            ax.plot([], ".-", color="0.75", linewidth=0.6, label=label)
        ends = [*ax.get_xlim(), *ax.get_ylim()]
        limits = min(ends), max(ends)
        ax.plot(limits, limits, "k:", linewidth=1, label="perfect")
        ax.set(
            xlabel=f"Predicted {self.label}",
            ylabel=f"Observed {self.label}",
            xlim=limits,
            ylim=limits,
        )
        legend_beside(ax)
        return self


class PooledCalibrationDisplay(Display):
    """Plot a smooth curve of what was observed against what was predicted.

    It is a spline regression over the rows of all environments, with a 95% band. The
    histogram below it shows where the predictions lie.

    Parameters
    ----------
    curve : array-like of shape (4, n_points)
        The predictions, the smoothed outcome, and the two edges of its band.
    histogram : tuple of the counts and the edges of the bins
    label : str, default="value"

    Attributes
    ----------
    ax_, figure_
        The drawing.

    See Also
    --------
    EnvironmentCalibrationDisplay : A curve for each environment.
    Validation : The result that it draws.

    References
    ----------
    Van Calster et al., "Calibration: the Achilles heel of predictive analytics", BMC
    Medicine 17, 2019.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from skinv import validate_predictions
    >>> from skinv.inspection import PooledCalibrationDisplay
    >>> rng = np.random.default_rng(0)
    >>> risk = rng.uniform(size=3000)
    >>> report = validate_predictions(rng.uniform(size=3000) < risk / 2, risk)
    >>> display = PooledCalibrationDisplay.from_validation(report)
    >>> print(f"{np.interp(0.6, *display.curve[:2]):.1f}")  # observed at a risk of 0.6
    0.3
    >>> plt.close()  # or plt.show()
    """

    def __init__(
        self,
        curve: ArrayLike,
        histogram: tuple[ArrayLike, ArrayLike],
        *,
        label: str = "value",
    ):
        self.curve = np.asarray(curve)
        self.histogram = histogram
        self.label = label

    @classmethod
    def from_validation(
        cls,
        validation: Validation,
        *,
        model: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the range that holds 99% of the predictions."""
        outcome = validation._evidence.outcome
        observed, expected = observed_expected(validation, model)
        whole = validation._evidence.sites.as_one()
        curve = smooth_curve(outcome.family.marginal, observed, expected, whole)
        histogram = np.histogram(expected, 50, (curve[0, 0], curve[0, -1]))
        return cls(curve, histogram, label=wording_of(outcome).quantity).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax, (x, y, low, high) = self._start(ax), self.curve
        ax.fill_between(x, low, high, color=PALETTE[4], alpha=0.4, label="95% band")
        ax.plot(x, y, color=PALETTE[0], marker="o" if np.ptp(x) == 0 else "")
        ax.plot(x, x, "k:", linewidth=1, label="perfect")
        counts, edges = map(np.asarray, self.histogram)
        bottom, top = ax.get_ylim()
        ticks = [tick for tick in ax.get_yticks() if bottom <= tick <= top]
        floor = bottom - 0.2 * (top - bottom)
        heights = floor + 0.9 * (bottom - floor) * counts / max(1, counts.max())
        ax.stairs(heights, edges, baseline=floor, fill=True, color="0.7", label="rows")
        ax.set(xlabel=f"Predicted {self.label}", ylabel=f"Observed {self.label}")
        ax.set(yticks=ticks, ylim=(floor, top))
        legend_above(ax)
        return self


def observed_expected(
    validation: Validation, model: str | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    evidence = validation._evidence
    evidence.find(None, model)  # for its message about an unknown model
    if not evidence.record.predicts(name := model or evidence.best):
        raise ValueError(
            f"{name!r} gives no probabilities. Wrap it in CalibratedClassifierCV."
        )
    return evidence.record.observed_expected(name)
