"""The two multi-layer perceptrons (MLPs) that are trained under a penalty.

`BaseInvariantModel` runs the fit, and calls the methods of `_BaseMLP` for whatever
depends on the architecture. A fitted MLP keeps its weights as NumPy arrays, in
``coefs_`` and ``intercepts_`` as scikit-learn's does, and predicts without torch.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import assert_all_finite, gen_batches
from sklearn.utils.validation import validate_data
from torch import nn

from .._core._sklearn import StrOptions
from .._core._types import Indices, MatrixLike
from ..exceptions import ColumnWarning
from ..penalties import Penalty
from ._base import BaseInvariantModel, Layer
from ._fit_state import FitState
from ._guard import penalty_has_signal
from ._inputs import erase_shortcuts, ignore_noise_columns, warn_about_feature_scales
from ._planning import DEFAULT_L2_WEIGHT, noise_matched_l2_weight
from ._tasks import ClassificationTask, RegressionTask, export_layer, import_layer
from ._training import (
    EncoderWithHead,
    TrainingPlan,
    make_mlp_encoder,
    suits_sparse_products,
    to_sparse_rows,
)

# Rows are predicted this many at a time, to save memory.
_CHUNK_ROWS = 4096
# Up to this many entries in X, a training step's time is all overhead, so the more
# precise float64 is no slower than float32.
_MAX_FLOAT64_ENTRIES = 4096
# A sparse batch is not made dense if it would take more than this, 4 GiB of float32.
_MAX_DENSE_ENTRIES = 2**30


def _hidden_layers(network: EncoderWithHead) -> list[nn.Linear]:
    modules = network.encoder.modules()
    return [module for module in modules if isinstance(module, nn.Linear)]


@dataclass(eq=False, repr=False)
class _BaseMLP(BaseInvariantModel):
    """The architecture that the MLP classifier and the MLP regressor share."""

    penalty: str | Penalty | None = "leir"
    _: KW_ONLY
    hidden_layer_sizes: Sequence[int] | int = (128,)
    encoder_bias: bool = True
    screening: bool | str = "auto"
    erasing: bool = False

    _parameter_constraints = {
        **BaseInvariantModel._parameter_constraints,
        "hidden_layer_sizes": ["array-like", Integral],
        "encoder_bias": ["boolean"],
        "screening": ["boolean", StrOptions({"auto"})],
        "erasing": ["boolean"],
    }

    def _validate_features(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        """Return X as a float32 array or CSR matrix, and warn if it is badly scaled."""
        X = validate_data(
            self, X, accept_sparse="csr", dtype=np.float32, order="C", reset=reset
        )
        names = getattr(self, "feature_names_in_", None)
        warn_about_feature_scales(X, names, stacklevel=6)
        return X

    def _make_encoder(
        self, X: MatrixLike, generator: torch.Generator, *, resume: bool
    ) -> tuple[nn.Module, int]:
        """Return new hidden layers and their output's width.

        `resume` means a warm start, whose layers must have the fitted widths.
        """
        hidden = np.ravel(self.hidden_layer_sizes).tolist()
        if not all(isinstance(width, int) and width > 0 for width in hidden):
            raise ValueError(
                "hidden_layer_sizes must hold positive integers, such as (128,), or "
                f"be () for a linear model; got {self.hidden_layer_sizes!r}."
            )
        # A hidden layer's width is the number of inputs of the next.
        if resume and hidden != [len(weight) for weight in self.coefs_[1:]]:
            raise ValueError(
                "hidden_layer_sizes has changed since the last fit, so warm_start "
                "can't continue from it. Set warm_start=False to start anew."
            )
        widths = [X.shape[1], *hidden]
        encoder = make_mlp_encoder(widths, generator, bias=self.encoder_bias)
        return encoder, widths[-1]

    def _auto_l2_weight(
        self, X: MatrixLike, rows: Indices, targets: NDArray[Any]
    ) -> float:
        """Return the value of ``l2_weight="auto"``, for training on those `rows`."""
        # Without the adjustment for label shift, a larger weight would only favour the
        # simplest shortcut.
        is_adjusted = self.label_shift is not None and self.penalty is not None
        is_classifier = self._n_classes is not None
        if is_classifier and is_adjusted:
            return noise_matched_l2_weight(X, rows, targets[rows])
        return DEFAULT_L2_WEIGHT

    def _choose_inputs(self, state: FitState) -> None:
        """Apply the parameters `screening` and `erasing`.

        `state` holds the network, the data and the settings (`plan`) of the coming fit.
        This method changes it, to hide noise columns and shortcuts from the network.
        """
        # A penalty is guarded if its weight is "auto" and it can fit sampling noise.
        is_guarded = self._is_guarded(state.penalty)
        should_screen = self.screening
        if self.screening == "auto":
            should_screen = is_guarded

        self.ignored_features_: Indices = np.arange(0)
        if should_screen:
            self.ignored_features_ = ignore_noise_columns(state)
        n_ignored = len(self.ignored_features_)
        if n_ignored > 0 and self.screening == "auto":
            warnings.warn(
                f"{n_ignored} of the {self.n_features_in_} columns show no association "
                "with the target, and are ignored; see ignored_features_. Set "
                "screening=False to keep them, or True to agree.",
                ColumnWarning,
                stacklevel=5,
            )

        self.erasures_: list[str] = []
        if self.erasing:
            names = [self._column_name(i) for i in range(self.n_features_in_)]
            self.erasures_, self.price_ = erase_shortcuts(
                state, self.ignored_features_, names
            )
        # After erasing, the environments may differ only by sampling noise. A strong
        # penalty would fit that noise, so an automatic weight is lowered to 1.
        may_lower_weight = is_guarded and state.plan.penalty_weight > 1
        if self.erasures_ and may_lower_weight and not penalty_has_signal(state):
            state.plan = replace(state.plan, penalty_weight=1.0)

    def _prepare_features(
        self,
        X: MatrixLike,
        network: EncoderWithHead,
        penalty: Penalty,
        plan: TrainingPlan,
        device: torch.device,
    ) -> tuple[MatrixLike, torch.dtype]:
        """Return X in the form that trains fastest, and the precision to train in."""
        n_rows, n_columns = X.shape
        if n_rows * n_columns <= _MAX_FLOAT64_ENTRIES:
            return X, torch.float64
        # A linear model's representation is its input, which some penalties need dense.
        is_linear = np.size(self.hidden_layer_sizes) == 0
        if is_linear and penalty.reads_representation:
            if sparse.issparse(X) and plan.batch_size * n_columns > _MAX_DENSE_ENTRIES:
                raise ValueError(
                    f"{penalty!r} needs a linear model's input dense, and a batch of "
                    f"{plan.batch_size:,} x {n_columns:,} is too large for that. Lower "
                    "batch_size, add a hidden layer, or use 'irm' or 'vrex'."
                )
            return X, torch.float32
        if device.type == "cpu" and suits_sparse_products(X, plan.batch_size):
            return to_sparse_rows(X), torch.float32
        return X, torch.float32

    def _store_network(self, network: EncoderWithHead) -> None:
        """Copy the trained weights into ``coefs_`` and ``intercepts_``."""
        layers = [export_layer(layer) for layer in _hidden_layers(network)]
        layers.append(self._export_head(network.head))
        self.coefs_ = [weight for weight, _ in layers]
        # A callback may have changed the weights of the ignored columns.
        self.coefs_[0][self.ignored_features_] = 0
        self.intercepts_ = [bias for _, bias in layers]

    def _restore_network(self, network: EncoderWithHead) -> None:
        """Load the fitted weights into the network, for a warm start."""
        for i, layer in enumerate(_hidden_layers(network)):
            import_layer(layer, self.coefs_[i], self.intercepts_[i])
        self._import_head(network.head)

    def _read_new_rows(self, X: MatrixLike) -> MatrixLike:
        """Check X against what `fit` saw, and return it as an array or CSR matrix."""
        return validate_data(
            self,
            X,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,  # `_check_finite` is quicker
            reset=False,
        )

    def _apply_layers(self, X: MatrixLike, layer: Layer) -> NDArray[Any]:
        """Return the rows' "representation" or "output", computed with NumPy."""
        n_rows = X.shape[0]
        head_weight = self.coefs_[-1]
        if layer == "output":
            dtype = np.result_type(X.dtype, head_weight.dtype)
            result = np.empty((n_rows, head_weight.shape[1]), dtype)
        else:
            result = np.empty((n_rows, self._n_features_out), X.dtype)

        for rows in gen_batches(n_rows, _CHUNK_ROWS):
            chunk = X[rows]
            self._check_finite(chunk)
            if layer == "output":
                result[rows] = self._encode(chunk) @ head_weight + self.intercepts_[-1]
            else:
                features = self._encode(chunk, buffer=result[rows])
                if sparse.issparse(features):  # a linear model passes its input on
                    features = features.toarray()
                result[rows] = features
        return result

    def _encode(self, X: MatrixLike, buffer: NDArray[Any] | None = None) -> MatrixLike:
        """Apply the hidden layers. The last may write into `buffer`, to save a copy."""
        n_hidden = len(self.coefs_) - 1
        for i in range(n_hidden):
            is_last = i == n_hidden - 1
            if is_last and buffer is not None and not sparse.issparse(X):
                X = np.matmul(X, self.coefs_[i], out=buffer)
            else:
                X = X @ self.coefs_[i]
            X += self.intercepts_[i]
            np.maximum(X, 0, out=X)  # ReLU
        return X

    def _check_finite(self, X: MatrixLike) -> None:
        """Raise if X holds NaN or infinity."""
        # The rows' sums reveal NaN and infinity. They are computed as a matrix product,
        # which uses all cores and loads X into the cache. A sum of finite values may
        # also overflow, so scikit-learn's exact check makes the decision.
        with np.errstate(invalid="ignore", over="ignore"):
            if not np.isfinite(X @ np.ones(X.shape[1], X.dtype)).all():
                assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")


@dataclass(eq=False, repr=False)
class InvariantMLPClassifier(ClassificationTask, _BaseMLP):
    """A multi-layer perceptron that is trained to work alike in all environments.

    A penalty on the differences between environments keeps it from relying on a
    shortcut: a feature whose association with the label changes from one to the next.
    The default is LEIR, which learns an environment-invariant representation.

    Adam minimises ``(risk + l2_weight * sum(w^2) + weight * penalty) / max(1,
    weight)``, where the risk is the mean of the environments' cross-entropies.
    `transform` returns the last hidden layer, which is called the representation. The
    values behind "auto" may improve between releases.

    Parameters
    ----------
    penalty : str, Penalty or None, default="leir"
        An object from `skinv.penalties`, or a name that stands for one with its
        defaults: "erm", "leir", "irm", "mmd-rep", "mmd-logit", "clove", "vrex",
        "groupdro", "eqrm", "coral", "fishr", "ib-irm" or "dann". All need ``groups``.
        None is an ordinary network, which ignores them.
    penalty_weight : float or "auto", default="auto"
        "auto" is the penalty's own default, lowered where a batch holds few rows of
        each environment. It is 0, with a warning, where the penalty would only fit
        noise. Otherwise a tenth of the rows, 1,000 at most, are held out to measure
        `price_`. 0 turns the penalty off.
    warmup_epochs : int, float or "auto", default="auto"
        Epochs at the start with the penalty off. A float below 1 is a share of
        `max_epochs`, and "auto" is the penalty's own share.
    hidden_layer_sizes : tuple of int, default=(128,)
        The widths of the ReLU layers. () is a linear model.
    encoder_bias : bool, default=True
        Whether the hidden layers have biases. Without them, scaling a row scales its
        representation alike.
    screening : bool or "auto", default="auto"
        Ignore the columns that show no association with the target, if there are at
        least ten and they make up half of all columns. A network would use them to
        memorise its rows. "auto" screens under a penalty whose weight is "auto".
    erasing : bool, default=False
        Hide the shortcuts that `skinv.shortcuts.ShortcutEraser` finds from the first
        layer, since a penalty only weakens them. A true cause whose strength varies is
        hidden too, so a warning names the columns and gives the price. The weight
        "auto" then falls to 1, unless the penalty still sees a difference.
    label_shift : "adjust" or None, default="adjust"
        "adjust" trains as if every environment had the same class shares, by logit
        adjustment, so that recognising the environment gains the network nothing.
        `predict_proba` then assumes the mean of the environments' shares, shrunk
        towards equal shares the more the environments disagree. Under LEIR, `transform`
        also removes the batch effect; see `signature_directions_`. None trains as the
        paper does, and so does ``penalty=None``.
    l2_weight : float or "auto", default="auto"
        The weight of the sum of squared weights; biases are exempt. "auto" is 0.001.
        For an MLP classifier that adjusts for label shift it rises, up to 0.015, where
        X has much variance for its number of rows and no class is rare.
    learning_rate : float or "auto", default="auto"
        Adam's step size. "auto" is 0.05 over the square root of the most inputs that
        any layer has.
    learning_rate_schedule : {"cosine", "constant"}, default="cosine"
        "cosine" lowers the rate to 0 after warm-up. skorch's ``LRScheduler`` takes its
        place.
    max_epochs : int or "auto", default="auto"
        An epoch is ceil(rows / batch size) steps. "auto" is enough epochs for 500
        steps (1,000 for a penalised linear model), and at least 10.
    batch_size : int or "auto", default="auto"
        Shared equally among the environments, as far as their sizes allow. "auto" is
        10,000 rows, or all if there are fewer.
    early_stopping : bool, default=False
        Hold out rows of each environment, stop when their risk plus weighted penalty
        no longer improves after warm-up, and restore the best weights.
    validation_fraction : float, default=0.1
        The share that `early_stopping` holds out.
    n_iter_no_change : int or "auto", default="auto"
        The epochs without improvement that `early_stopping` waits for. "auto" is
        enough for 50 steps, and at least 3.
    warm_start : bool, default=False
        Train `max_epochs` more from the last fit's weights, with a fresh optimiser.
        The warm-up is not repeated, and the same rows are held out. The learning rate
        starts where one cosine schedule over both fits would stand.
    class_weight : dict or "balanced", default=None
        Multiplies the rows' weights. "balanced" is inverse to the classes' frequencies
        over all environments.
    callbacks : list of skorch callbacks, default=None
        Used as they are, not copied.
    device : str or torch.device, default="auto"
        Where to train: "cpu", "cuda", "cuda:1". "auto" is CUDA where present.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights, the batches and the penalty's sampling.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    environments_ : ndarray of shape (n_environments,)
        The sorted values of ``groups``; ``[None]`` with ``penalty=None``.
    coefs_, intercepts_ : list of ndarray
        Each layer's weights, of shape (inputs, outputs), and biases. The head is last.
    history_ : list of dict
        Per epoch: ``epoch``, ``train_loss``, ``risk``, ``penalty`` (unweighted),
        ``penalty_weight``, ``learning_rate``, and lists in the order of
        `environments_`: ``environment_risks`` and ``environment_penalties`` (each
        one's share). Early stopping adds ``valid_loss`` and ``valid_risk``.
    penalty_weight_, l2_weight_, learning_rate_ : float
    warmup_epochs_, batch_size_ : int
        The values in force in the last fit.
    ignored_features_ : ndarray of int
        The columns that `screening` has given a weight of 0.
    erasures_ : list of str
        For each shortcut that `erasing` has hidden, "projected" or "aligned".
    price_ : dict or None
        What erasing has cost in the known environments, or without erasing, what a
        penalty of weight "auto" has. ``"columns"`` lists the columns that lost signal.
        ``"before"`` and ``"after"`` are the ``"metric"``, AUC or R2, on ``"n_rows"``
        held-out rows, and ``"loss"`` is the best estimate of the fall. It is None if
        neither acted. A penalty's price also needs a warm-up, 500 rows and one output.
    signature_directions_ : ndarray of shape (n_directions, n_features_out)
        The directions of the last hidden layer that reveal the environment, which
        `transform` projects out. Predictions don't depend on them.
    n_epochs_ : int
        The epochs that the last fit ran.
    best_epoch_ : int
        The epoch whose weights were kept: the last, unless early stopping or a
        checkpoint restored another.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only where X has string column names.

    See Also
    --------
    InvariantNetClassifier : The same around a torch encoder of your own.
    skinv.penalties.LEIR : The default penalty.
    skinv.inspection.compare_penalties : Tells whether a penalty helps on your data.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    The shortcut is reversed at site 2, where a network without a penalty gets about 30%
    of the rows right.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> X, y, site = make_spurious_classification(
    ...     1500, spurious_flips=(0, 0.4, 0.9), random_state=0
    ... )
    >>> old, new = site < 2, site == 2
    >>> model = InvariantMLPClassifier("irm", max_epochs=40, random_state=0)
    >>> model.fit(X[old], y[old], groups=site[old]).score(X[new], y[new]) > 0.6
    True
    """


@dataclass(eq=False, repr=False)
class InvariantMLPRegressor(RegressionTask, _BaseMLP):
    """A multi-layer perceptron regressor, trained to work alike in all environments.

    Its parameters and attributes are those of `InvariantMLPClassifier`, without
    ``class_weight`` and ``classes_``. The risk is the squared error of the
    standardised target, so results don't depend on the target's units; predictions,
    ``coefs_`` and ``intercepts_`` are in those units. ``label_shift="adjust"`` gives
    each environment an intercept in training, and predictions are at the mean of those.

    y may have the shape (n,), (n, 1) or (n, outputs). Penalties that need classes are
    refused: "clove", and the conditional and weighted forms of MMD and DANN.

    Attributes
    ----------
    n_outputs_ : int

    See Also
    --------
    InvariantMLPClassifier : The same for classes, with every parameter described.
    skinv.linear_model.AnchorRegressor : A linear model that needs no torch.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    The first column causes the target, and the second is its effect. Least squares
    gives them the weights 0.1 and 0.9; invariant risk minimisation finds the cause.

    >>> from skinv import InvariantMLPRegressor
    >>> from skinv.datasets import make_spurious_regression
    >>> X, y, site = make_spurious_regression(600, random_state=0)
    >>> model = InvariantMLPRegressor("irm", hidden_layer_sizes=(), random_state=0)
    >>> model = model.set_params(learning_rate=0.1, max_epochs=50)
    >>> cause, effect = model.fit(X, y, groups=site).coefs_[0].ravel()
    >>> round(cause), round(effect)
    (1, 0)
    """
