"""Pictures of the course of training."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable
from sklearn.utils.validation import check_is_fitted

from .._core._checks import as_keys, check_labels, count_rows
from .._core._groups import encode_groups
from .._core._nested import InvariantModel, unwrap
from .._core._sklearn import take_rows
from .._core._types import MatrixLike
from .._outcomes import estimator_task, read_target, wording_of
from .._reporting._plotting import PALETTE, Display, legend_beside, plain
from ..metrics import expected_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WATCHED_ROWS = 4000
_MOST_STRATA = 14
_LEGEND_LETTERS = 90  # that fit across the figure
# The range of more environments than this is all but the range of the label.
_MOST_FOR_RANGE = 7


def _require_model(estimator: BaseEstimator, caller: str) -> InvariantModel:
    model = unwrap(estimator)[1]
    if not isinstance(model, InvariantModel):
        raise TypeError(
            f"{caller} needs a skinv estimator, or a pipeline that ends in one, but "
            f"got {type(model).__name__}."
        )
    return model


def _mark_warmup(ax: Axes, warmup_epochs: int, last_epoch: int) -> None:
    if warmup_epochs:
        ax.axvspan(0, warmup_epochs + 0.5, color="0.93", label="warm-up", zorder=0)
    ax.set(xlabel="Epoch", xlim=(0, last_epoch))
    ax.locator_params("x", integer=True)


class TrainingCurveDisplay(Display):
    """Plot each environment's training loss and the penalty, epoch by epoch.

    The warm-up, in which the penalty is still off, is marked.

    Parameters
    ----------
    history : list of dict
        An estimator's ``history_``.
    environments : list
        Its ``environments_``.

    Attributes
    ----------
    ax_, figure_
        The drawing.
    penalty_ax_ : Axes or None
        The second, logarithmic axis, if there is a penalty.

    See Also
    --------
    ExpectedLabelsDisplay : Follows the features over training.
    skinv.InvariantMLPClassifier : Records the ``history_`` that it draws.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import TrainingCurveDisplay
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> model = InvariantMLPClassifier("irm", max_epochs=5).fit(X, y, groups=site)
    >>> display = TrainingCurveDisplay.from_estimator(model)
    >>> display.environments, len(display.history)
    ([0, 1, 2], 5)
    >>> plt.close()  # or plt.show()
    """

    def __init__(self, history: list[dict[str, Any]], environments: Sequence[Any]):
        self.history = history
        self.environments = environments

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, ax: Axes | None = None
    ) -> Self:
        """Plot the history of a fitted skinv estimator, pipeline or search."""
        check_is_fitted(estimator)
        model = _require_model(estimator, cls.__name__)
        return cls(model.history_, as_keys(model.environments_)).plot(ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        ax = self._start(ax, (7.5, 4.2))
        # A warm start may have had other environments.
        history = [
            r
            for r in self.history
            if len(r["environment_risks"]) == len(self.environments)
        ]
        epochs, risks, penalty, weight = (
            np.array([record[key] for record in history])
            for key in ("epoch", "environment_risks", "penalty", "penalty_weight")
        )
        _mark_warmup(
            ax, epochs[np.argmax(weight > 0)] - 1 if weight.any() else 0, epochs[-1]
        )
        if len(self.environments) < len(PALETTE):
            for name, risk, color in zip(
                self.environments, risks.T, PALETTE, strict=False
            ):
                ax.plot(
                    epochs,
                    risk,
                    color=color,
                    label="risk" if name is None else f"risk in {plain(name)}",
                )
        else:
            low, high = np.fmin.reduce(risks, axis=1), np.fmax.reduce(risks, axis=1)
            label = f"range of {len(self.environments)} environments"
            ax.fill_between(
                epochs, low, high, color=PALETTE[4], alpha=0.4, linewidth=0, label=label
            )
            ax.plot(
                epochs,
                [r["risk"] for r in history],
                color=PALETTE[0],
                label="mean risk",
            )
        if "valid_risk" in history[0]:
            held_out = [record.get("valid_risk", np.nan) for record in history]
            ax.plot(epochs, held_out, "--", color="0.4", label="held-out risk")
        ax.set_ylabel("Risk")

        self.penalty_ax_ = None
        if (penalty > 0).any():
            self.penalty_ax_ = ax.twinx()
            style: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1}
            self.penalty_ax_.semilogy(
                epochs, np.where(penalty > 0, penalty, np.nan), **style
            )
            self.penalty_ax_.set_ylabel("Penalty")
            ax.plot([], [], label="penalty", **style)
        longest = max(map(len, ax.get_legend_handles_labels()[1]))
        n_columns = max(1, min(4, _LEGEND_LETTERS // (longest + 6)))
        ax.legend(
            loc="lower center", bbox_to_anchor=(0.5, 1), ncols=n_columns, frameon=False
        )
        return self


class ExpectedLabelsDisplay(Display):
    """Plot whether the environments come to agree on the label during training.

    The rows are sorted into strata, such as their classes. In each stratum, a band
    spans the environments' means of `skinv.metrics.expected_labels` (of more than seven
    environments, the middle half). The bands close as the features become invariant.
    This is Figure 1 of Eyre et al.

    Parameters
    ----------
    epochs : array-like of shape (n_points,)
    expected : array-like of shape (n_points, n_strata, n_environments)
    strata : list
        Their names.
    warmup_epochs : int, default=0

    Attributes
    ----------
    ax_, figure_
        The drawing.

    See Also
    --------
    skinv.metrics.expected_labels : The quantity that it follows.
    TrainingCurveDisplay : The losses over training.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import ExpectedLabelsDisplay
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> model = InvariantMLPClassifier("irm", max_epochs=5)
    >>> display = ExpectedLabelsDisplay.from_estimator(model, X, y, site)
    >>> display.expected.shape  # epochs, strata, environments
    (5, 2, 3)
    >>> plt.close()  # or plt.show()
    """

    def __init__(
        self,
        epochs: ArrayLike,
        expected: ArrayLike,
        strata: Sequence[Any],
        *,
        warmup_epochs: int = 0,
    ):
        self.epochs = np.asarray(epochs)
        self.expected = np.asarray(expected)
        self.strata = strata
        self.warmup_epochs = warmup_epochs

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike,
        *,
        strata: ArrayLike | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Train a clone of the estimator, follow 4,000 of the rows, and plot them.

        `strata` labels each row, for example by a suspected shortcut; None uses the
        classes, or the halves of a continuous target. The label followed is the last
        class, or the first output.
        """
        return cls._follow(estimator, X, y, groups, strata).plot(ax=ax)

    @classmethod
    def _follow(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike,
        strata: ArrayLike | None,
    ) -> Self:
        from .._neural._training import WatchEncoder

        model, n_rows = clone(_require_model(estimator, cls.__name__)), count_rows(X)
        estimator = getattr(estimator, "best_estimator_", estimator)
        if isinstance(estimator, Pipeline) and len(estimator) > 1:
            X = clone(estimator[:-1]).fit_transform(X, y)
        y, groups = np.asarray(y), encode_groups(groups, n_rows, cls.__name__)[1]
        task = estimator_task(model)
        outcome, target = read_target(y, n_rows, task, several=True)
        rows = np.arange(n_rows)[:: math.ceil(n_rows / _WATCHED_ROWS)]
        names, codes = np.unique(
            check_labels(
                wording_of(outcome).row_labels(target) if strata is None else strata,
                "strata",
                n_rows,
            )[rows],
            return_inverse=True,
        )
        if len(names) > _MOST_STRATA:
            raise ValueError(
                f"{len(names)} strata are too many to draw. Pass strata with "
                f"{_MOST_STRATA} values at most."
            )
        epochs, means = [], []

        def observe(epoch: int, features: NDArray[Any]) -> None:
            expected = expected_labels(features, y[rows], groups[rows], task=task)
            # The last class's share, or the first output.
            expected = expected[:, :, -1 if is_classifier(model) else 0]
            epochs.append(epoch)
            means.append(
                [np.nanmean(expected[codes == i], axis=0) for i in range(len(names))]
            )

        watched = take_rows(indexable(X)[0], rows)
        watched = watched.toarray() if hasattr(watched, "toarray") else watched
        watch = WatchEncoder(np.asarray(watched), observe)
        model.set_params(callbacks=[*(model.callbacks or []), watch]).fit(X, y, groups)
        return cls(epochs, means, as_keys(names), warmup_epochs=model.warmup_epochs_)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        colors: Sequence[str] = PALETTE,
        linestyles: Sequence[str] = ("-", "--"),
    ) -> Self:
        """Draw on `ax`, or on a new figure, cycling the styles over the strata."""
        ax = self._start(ax)
        _mark_warmup(ax, self.warmup_epochs, self.epochs[-1])
        span, percentiles = "range over", (0, 100)
        if self.expected.shape[2] > _MOST_FOR_RANGE:
            span, percentiles = "middle half of", (25, 75)
        for name, values, color, style in zip(
            self.strata, self.expected.swapaxes(0, 1), cycle(colors), cycle(linestyles)
        ):
            low, high = np.nanpercentile(values, percentiles, axis=1)
            ax.plot(self.epochs, low, color=color, linestyle=style, label=plain(name))
            ax.plot(self.epochs, high, color=color, linestyle=style)
            ax.fill_between(self.epochs, low, high, color=color, alpha=0.2, linewidth=0)
        ax.set_ylabel(f"Expected label $E_K$\n({span} environments)")
        legend_beside(ax)
        return self
