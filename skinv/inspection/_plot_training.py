"""Two displays of how an invariant network's training went, epoch by epoch.

`TrainingCurveDisplay` draws the losses and the penalty from a fitted network's
``history_``. `ExpectedLabelsDisplay` trains a clone, and draws whether the environments
come to agree on the label of rows with similar features. As in scikit-learn,
``from_estimator`` computes the numbers, and ``plot`` draws them. The base class
`Display` provides `_start`, which returns the given axes or makes a figure of the given
size, and sets ``ax_`` and ``figure_``. Users' names pass through `plain`, so that
matplotlib doesn't read them as markup.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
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

# Expected labels are computed for at most this many rows. More would be slow, because
# every pair of rows is compared after each epoch.
_WATCHED_ROWS = 4000
# The strata are drawn in the palette's seven colours, and in two styles of line.
_MOST_STRATA = 2 * len(PALETTE)
# With more environments than this, the band from the least to the greatest expected
# label would fill nearly the whole plot. So the band shows the middle half instead.
_MOST_FOR_RANGE = 7
# About this many letters fit across the figure.
_LEGEND_LETTERS = 90
# The sample line beside each entry of a legend is as wide as this many letters.
_HANDLE_LETTERS = 6
_MOST_LEGEND_COLUMNS = 4

# A network's ``history_``, with a dictionary for each epoch. The keys used here are
# "epoch", "penalty", "penalty_weight", "risk" (the mean training loss),
# "environment_risks" (that loss by environment) and, with held-out rows, "valid_risk".
_History = list[dict[str, Any]]


def _column(history: _History, key: str) -> NDArray[Any]:
    """Return the value of `key` in every epoch."""
    return np.array([record[key] for record in history])


def _require_model(estimator: BaseEstimator, caller: str) -> InvariantModel:
    """Return the invariant network, from within any pipeline or search."""
    _, model = unwrap(estimator)
    if not isinstance(model, InvariantModel):
        raise TypeError(
            f"{caller} needs a skinv estimator, or a pipeline that ends in one, but "
            f"got {type(model).__name__}."
        )
    return model


def _draw_epoch_axis(ax: Axes, warmup_epochs: int, last_epoch: int) -> None:
    """Label the epochs, and shade those before the penalty is switched on."""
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
        # Leave out any epochs from before a warm start that had another number of
        # environments.
        history = [
            record
            for record in self.history
            if len(record["environment_risks"]) == len(self.environments)
        ]
        epochs = _column(history, "epoch")
        penalised_epochs = epochs[_column(history, "penalty_weight") > 0]
        warmup_epochs = penalised_epochs[0] - 1 if len(penalised_epochs) else 0
        _draw_epoch_axis(ax, warmup_epochs, epochs[-1])
        self._draw_risks(history)
        self._draw_penalty(history)

        # The legend goes on top, as the penalty's axis is on the right.
        _, entries = ax.get_legend_handles_labels()
        entry_width = max(map(len, entries)) + _HANDLE_LETTERS
        n_columns = max(1, min(_MOST_LEGEND_COLUMNS, _LEGEND_LETTERS // entry_width))
        ax.legend(
            loc="lower center", bbox_to_anchor=(0.5, 1), ncols=n_columns, frameon=False
        )
        return self

    def _draw_risks(self, history: _History) -> None:
        """Draw each environment's mean loss, or if there are many, range and mean."""
        ax = self.ax_
        epochs = _column(history, "epoch")
        risks = _column(history, "environment_risks")  # (epochs, environments)
        # The palette's last colour is reserved for the penalty.
        if len(self.environments) < len(PALETTE):
            for i, name in enumerate(self.environments):
                label = "risk" if name is None else f"risk in {plain(name)}"
                ax.plot(epochs, risks[:, i], color=PALETTE[i], label=label)
        else:
            # fmin and fmax skip the NaN of an environment that an epoch did not sample.
            low = np.fmin.reduce(risks, axis=1)
            high = np.fmax.reduce(risks, axis=1)
            label = f"range of {len(self.environments)} environments"
            ax.fill_between(
                epochs, low, high, color=PALETTE[4], alpha=0.4, linewidth=0, label=label
            )
            mean = _column(history, "risk")
            ax.plot(epochs, mean, color=PALETTE[0], label="mean risk")
        if "valid_risk" in history[0]:
            held_out = [record.get("valid_risk", np.nan) for record in history]
            ax.plot(epochs, held_out, "--", color="0.4", label="held-out risk")
        ax.set_ylabel("Risk")

    def _draw_penalty(self, history: _History) -> None:
        """Draw the penalty on a logarithmic axis of its own, if it is ever positive."""
        self.penalty_ax_ = None
        penalty = _column(history, "penalty")
        if not (penalty > 0).any():
            return
        style: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1}
        positive = np.where(penalty > 0, penalty, np.nan)
        self.penalty_ax_ = self.ax_.twinx()
        self.penalty_ax_.semilogy(_column(history, "epoch"), positive, **style)
        self.penalty_ax_.set_ylabel("Penalty")
        self.ax_.plot([], [], label="penalty", **style)  # for the first axes' legend


class ExpectedLabelsDisplay(Display):
    """Plot whether the environments come to agree on the label during training.

    A row's *expected label* in an environment is the mean label of that environment's
    rows with similar features (`skinv.metrics.expected_labels`). It is averaged over
    each stratum, which here is any set of rows, such as a class. A stratum's band spans
    the environments' values, or their middle half if there are over seven environments.
    The bands narrow as the features become invariant, as in Figure 1 of Eyre et al.

    Parameters
    ----------
    epochs : array-like of shape (n_points,)
    expected : array-like of shape (n_points, n_strata, n_environments)
    strata : list
        The names of the strata.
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
        """Train a clone, track the expected labels of up to 4,000 rows, and plot them.

        `strata` names each row's stratum, such as the value of a suspected shortcut.
        None uses the classes, or the lower and upper half of a continuous target. The
        plot shows the expected share of the last class, or the expected first output.
        """
        return cls._train_and_watch(estimator, X, y, groups, strata).plot(ax=ax)

    @classmethod
    def _train_and_watch(
        cls,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike,
        strata: ArrayLike | None,
    ) -> Self:
        """Train a clone, and record the expected labels after each epoch."""
        from .._neural._training import WatchEncoder  # it loads torch

        model = clone(_require_model(estimator, cls.__name__))
        n_rows = count_rows(X)
        # The callback below feeds rows straight to the network, so X must first pass
        # through the pipeline's earlier steps.
        estimator = getattr(estimator, "best_estimator_", estimator)
        if isinstance(estimator, Pipeline) and len(estimator) > 1:
            X = clone(estimator[:-1]).fit_transform(X, y)
        y = np.asarray(y)
        _, groups = encode_groups(groups, n_rows, cls.__name__)
        task = estimator_task(model)
        outcome, target = read_target(y, n_rows, task, several=True)  # y may be 2D

        step = math.ceil(n_rows / _WATCHED_ROWS)
        rows = np.arange(0, n_rows, step)
        if strata is None:
            strata = wording_of(outcome).row_labels(target)
        strata = check_labels(strata, "strata", n_rows)
        names, stratum = np.unique(strata[rows], return_inverse=True)
        if len(names) > _MOST_STRATA:
            raise ValueError(
                f"{len(names)} strata are too many to draw. Pass strata with "
                f"{_MOST_STRATA} values at most."
            )

        followed = -1 if is_classifier(model) else 0  # the last class, or first output
        epochs = []
        means = []

        def record(epoch: int, features: NDArray[Any]) -> None:
            # Of shape (rows, environments, classes or outputs).
            expected = expected_labels(features, y[rows], groups[rows], task=task)
            by_stratum = [
                np.nanmean(expected[stratum == i, :, followed], axis=0)
                for i in range(len(names))
            ]
            epochs.append(epoch)
            means.append(by_stratum)

        watched = take_rows(indexable(X)[0], rows)
        if sparse.issparse(watched):
            watched = watched.toarray()
        callbacks = list(model.callbacks or [])
        # After each epoch, this callback passes the watched rows' features to `record`.
        callbacks.append(WatchEncoder(np.asarray(watched), record))
        model.set_params(callbacks=callbacks).fit(X, y, groups)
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
        _draw_epoch_axis(ax, self.warmup_epochs, self.epochs[-1])
        if self.expected.shape[2] > _MOST_FOR_RANGE:
            span = "middle half of"
            percentiles = (25, 75)
        else:
            span = "range over"
            percentiles = (0, 100)
        by_stratum = self.expected.swapaxes(0, 1)
        for name, values, color, style in zip(
            self.strata, by_stratum, cycle(colors), cycle(linestyles)
        ):
            low, high = np.nanpercentile(values, percentiles, axis=1)
            ax.plot(self.epochs, low, color=color, linestyle=style, label=plain(name))
            ax.plot(self.epochs, high, color=color, linestyle=style)
            ax.fill_between(self.epochs, low, high, color=color, alpha=0.2, linewidth=0)
        ax.set_ylabel(f"Expected label $E_K$\n({span} environments)")
        legend_beside(ax)
        return self
