"""The picture of whether a model is worth acting on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from .._core._types import Floats
from .._reporting._plotting import PALETTE, Display, legend_beside, plain
from ._bands import RiskBands
from ._plot_calibration import observed_expected

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._result import Validation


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
        events = evidence.record.events
        if events is None:
            raise ValueError("A decision curve takes a target of two classes.")
        return cls._of(validation, _even_thresholds(validation)).plot(ax=ax)

    @classmethod
    def _for_a_page(cls, validation: Validation) -> Self:
        """Run straight past the thresholds that would give a small cell away."""
        record = validation._evidence.record
        even = _even_thresholds(validation)
        tabulated = [
            row["threshold"]
            for row in validation._public["thresholds"]
            if not np.isnan(row["acted on"]) and row["threshold"] <= even[-1]
        ]
        display = cls._of(validation, np.union1d(even, tabulated))
        thresholds = display.thresholds
        for name, values in display.benefits.items():
            least = validation._min_cell_size
            bands = RiskBands(record, name, record.sites.subjects, least)
            fixed = tabulated if name == validation.best_model else []
            is_shown = np.isin(thresholds, bands.shown(thresholds, fixed))
            # At a threshold of 0 every model acts on all rows.
            display.benefits[name] = np.interp(
                thresholds,
                np.r_[0, thresholds[is_shown]],
                np.r_[display.prevalence, values[is_shown]],
                right=np.nan,
            )
        return display

    @classmethod
    def _of(cls, validation: Validation, thresholds: Floats) -> Self:
        evidence = validation._evidence
        record = evidence.record
        events = record.events
        assert events is not None  # the caller has checked
        y = observed_expected(validation, None)[0]
        benefits = {}
        models = filter(record.predicts, filter(None, [*evidence.own, evidence.linear]))
        for name in sorted(models, key=evidence.merit, reverse=True)[
            : len(PALETTE) - 1
        ]:
            risk = record.observed_expected(name)[1]
            edges = np.r_[thresholds - 1e-12, np.inf]
            true, false = (
                np.histogram(risk, edges, weights=each)[0][::-1].cumsum()[::-1]
                for each in (events.case_weights, events.control_weights)
            )
            benefits[name] = (true - false * thresholds / (1 - thresholds)) / len(y)
        return cls(thresholds, benefits, float(y.mean()))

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


def _even_thresholds(validation: Validation) -> Floats:
    y, risks = observed_expected(validation, None)
    highest = np.clip(np.quantile(risks, 0.995), min(0.5, 5 * y.mean()), 0.95)
    return np.linspace(0, highest, 101)[1:]
