"""Pictures of a validation's predictions: can they be taken at face value?"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core._groups import rows_by_code
from .._reporting._plotting import PALETTE, Display, legend_beside, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._result import Validation

_MOST_CURVES, _MOST_NAMED = 80, 6
_ROWS_IN_BIN, _MOST_BINS = 30, 8


class EnvironmentCalibrationDisplay(Display):
    """Plot what was observed against what was predicted, for each environment.

    A calibrated model follows the diagonal. The six curves that lie furthest from it
    are named.

    Parameters
    ----------
    curves : dict of array-like of shape (2, n_points), by environment
        The mean predictions, and the mean outcomes.
    label : str, default="value"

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

    def __init__(self, curves: Mapping[Any, ArrayLike], *, label: str = "value"):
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

        Of more than two classes, it judges the probability of the likeliest.
        """
        evidence = validation._evidence
        y, predicted = _observed_expected(validation, model)
        sites, curves = evidence.sites, {}
        largest = np.argsort(-sites.sizes, kind="stable")[:_MOST_CURVES]
        for i in np.sort(largest[sites.counts[largest]]):
            rows = sites.members[i]
            n_bins = np.clip(len(rows) // _ROWS_IN_BIN, 1, _MOST_BINS)
            edges = np.quantile(predicted[rows], np.arange(1, n_bins) / n_bins)
            bins = filter(len, rows_by_code(np.searchsorted(edges, predicted[rows])))
            points = [(predicted[rows[b]].mean(), y[rows[b]].mean()) for b in bins]
            curves[sites.keys[i]] = np.transpose(points)
        return cls(curves, label=evidence.outcome.words.quantity).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = self._start(ax, (7.2, 4.4))
        gaps = {name: np.abs(c[0] - c[1]).mean() for name, c in self.curves.items()}
        named = sorted(gaps, key=gaps.__getitem__)[-_MOST_NAMED:]
        styles = zip(PALETTE, "os^Dv*", strict=False)
        for name, curve in self.curves.items():
            if name in named:
                colour, marker = next(styles)
                ax.plot(*curve, color=colour, marker=marker, ms=4, label=plain(name))
            else:
                ax.plot(*curve, ".-", color="0.75", linewidth=0.6, ms=3, zorder=1)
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


class DecisionCurveDisplay(Display):
    """Plot the net benefit of acting on every row whose risk passes a threshold.

    The net benefit is the share of rows that are true alarms, less the share of false
    ones times the threshold's odds. A model is useful at the thresholds where it beats
    acting on all rows and on none.

    Parameters
    ----------
    thresholds : array-like of shape (n_thresholds,)
    benefits : dict of array-like of shape (n_thresholds,), by model
    prevalence : float

    Attributes
    ----------
    ax_, figure_
        The drawing.

    See Also
    --------
    Validation : The result that it draws.
    EnvironmentCalibrationDisplay : Shows whether the risks can be taken as stated.

    References
    ----------
    Vickers and Elkin, "Decision curve analysis: a novel method for evaluating
    prediction models", Medical Decision Making 26, 2006.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> from skinv import validate_predictions
    >>> from skinv.inspection import DecisionCurveDisplay
    >>> rng = np.random.default_rng(0)
    >>> risk, site = rng.uniform(size=600), np.arange(600) % 6
    >>> y = rng.uniform(size=600) < risk
    >>> report = validate_predictions(y, risk, site)
    >>> display = DecisionCurveDisplay.from_validation(report)
    >>> benefit = np.interp(0.5, display.thresholds, display.benefits["model"])
    >>> print(f"{benefit:.1f}")  # of acting on every risk above 0.5
    0.3
    >>> plt.close()  # or plt.show()
    """

    def __init__(
        self,
        thresholds: ArrayLike,
        benefits: Mapping[str, ArrayLike],
        prevalence: float,
    ):
        self.thresholds = np.asarray(thresholds)
        self.benefits = {name: np.asarray(values) for name, values in benefits.items()}
        self.prevalence = prevalence

    @classmethod
    def from_validation(cls, validation: Validation, *, ax: Axes | None = None) -> Self:
        """Plot the models that give probabilities, over all held-out rows."""
        evidence = validation._evidence
        if not evidence.outcome.has_risks:
            raise ValueError("A decision curve takes a target of two classes.")
        events, best = _observed_expected(validation, None)
        record, y = evidence.record, events > 0
        highest = np.clip(np.quantile(best, 0.995), min(0.5, 5 * y.mean()), 0.95)
        thresholds, benefits = np.linspace(0, highest, 101)[1:], {}
        models = filter(record.predicts, filter(None, [*evidence.own, evidence.linear]))
        for name in sorted(models, key=evidence.merit, reverse=True)[
            : len(PALETTE) - 1
        ]:
            risk = record.observed_expected(name)[1]
            true, false = (
                len(part) - np.searchsorted(np.sort(part), thresholds)
                for part in (risk[y], risk[~y])
            )
            benefits[name] = (true - false * thresholds / (1 - thresholds)) / len(y)
        return cls(thresholds, benefits, float(y.mean())).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax, thresholds, share = (
            self._start(ax, (7.2, 3.4)),
            self.thresholds,
            self.prevalence,
        )
        for colour, (name, values) in zip(PALETTE, self.benefits.items(), strict=False):
            ax.plot(thresholds, values, color=colour, label=plain(name))
        everyone = share - (1 - share) * thresholds / (1 - thresholds)
        ax.plot(
            thresholds, everyone, "--", color="0.4", linewidth=1, label="act on all"
        )
        ax.axhline(0, color="k", linestyle=":", linewidth=1, label="act on none")
        ax.set(
            xlabel="Risk at which you would act",
            ylabel="Net benefit",
            xlim=(0, thresholds.max()),
            ylim=(-0.15 * share, 1.05 * share),
        )
        legend_beside(ax)
        return self


def _observed_expected(
    validation: Validation, model: str | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    evidence = validation._evidence
    evidence.find(None, model)  # for its message about an unknown model
    if not evidence.record.predicts(name := model or evidence.best):
        raise ValueError(
            f"{name!r} gives no probabilities. Wrap it in CalibratedClassifierCV."
        )
    return evidence.record.observed_expected(name)
