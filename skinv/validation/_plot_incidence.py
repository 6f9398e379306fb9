"""The picture of how the risk of an event grows with time in each environment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._outcomes import Survival, incidence_curve
from .._reporting._plotting import PALETTE, Display, legend_beside, plain
from ._shown import withheld_environments

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._result import Validation

_MOST_CURVES, _MOST_POINTS, _LEAST_AT_RISK = 40, 200, 5


class IncidenceDisplay(Display):
    """Plot the share of each environment's rows that have had the event, over time.

    It is the estimate of Aalen and Johansen, which allows for censoring and for
    competing causes. With one cause, that is 1 minus the Kaplan-Meier curve.

    Parameters
    ----------
    curves : dict of array-like of shape (2, n_times), by environment
        The times, and the risk by each. The first six are named.
    horizon : float

    Attributes
    ----------
    ax_, figure_
        The drawing.

    See Also
    --------
    Validation : The result that it draws.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skinv import validate_predictions
    >>> from skinv.inspection import IncidenceDisplay
    >>> y = pd.DataFrame({"time": np.arange(1, 101), "event": 1})
    >>> report = validate_predictions(y, np.linspace(0.9, 0.1, 100), horizon=50)
    >>> curve = IncidenceDisplay.from_validation(report).curves["all"]
    >>> print(f"{np.interp(25, *curve):.2f}")
    0.25
    >>> plt.close()  # or plt.show()
    """

    def __init__(self, curves: Mapping[Any, ArrayLike], horizon: float):
        self.curves = {name: np.asarray(curve) for name, curve in curves.items()}
        self.horizon = horizon

    @classmethod
    def from_validation(cls, validation: Validation, *, ax: Axes | None = None) -> Self:
        """Draw the 40 largest environments, each while five of its rows are left."""
        record = validation._evidence.record
        outcome = record.outcome
        if not isinstance(outcome, Survival):
            raise ValueError("These curves take a target of times to an event.")
        curves = {}
        withheld = withheld_environments(validation)
        for i in np.argsort(-record.sites.sizes, kind="stable")[:_MOST_CURVES]:
            target = record.target[record.sites.members[i]]
            if len(target) >= _LEAST_AT_RISK and record.sites.keys[i] not in withheld:
                curve = incidence_curve(target, outcome.cause)
                curve = curve[:, curve[0] <= np.sort(target["time"])[-_LEAST_AT_RISK]]
                places = np.linspace(0, curve.shape[1] - 1, _MOST_POINTS).round()
                curves[record.sites.keys[i]] = curve[:, np.unique(places).astype(int)]
        return cls(curves, outcome.horizon).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax, colours = self._start(ax, (7.2, 3.6)), list(PALETTE[:6])
        for name, curve in self.curves.items():
            style: Any = {"color": "0.75", "linewidth": 0.6, "zorder": 1}
            if colours:
                style = {"color": colours.pop(0), "label": plain(name)}
            ax.step(*curve, where="post", **style)
        if len(self.curves) > 6:
            ax.plot([], color="0.75", linewidth=0.6, label="smaller ones")
        ax.axvline(self.horizon, color="k", linestyle=":", linewidth=1, label="horizon")
        ax.set(xlabel="Time", ylabel="Observed risk", xlim=(0, None), ylim=(0, None))
        legend_beside(ax)
        return self
