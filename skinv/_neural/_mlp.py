"""Multi-layer perceptrons."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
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
from ._base import BaseInvariantModel
from ._guard import Draft
from ._planning import DEFAULT_L2_WEIGHT, noise_matched_l2_weight
from ._scales import warn_about_feature_scales
from ._tasks import ClassificationTask, RegressionTask, export_layer, import_layer
from ._training import (
    EncoderWithHead,
    SparseRows,
    TrainingPlan,
    make_mlp_encoder,
    suits_sparse_products,
)

_CHUNK_ROWS = 4096
# Up to this many entries in X, double precision costs nothing.
_TINY_DATA = 4096
_MOST_DENSE = 2**30


def _hidden_layers(network: EncoderWithHead) -> list[nn.Linear]:
    return [m for m in network.encoder.modules() if isinstance(m, nn.Linear)]


@dataclass(eq=False, repr=False)
class _BaseMLP(BaseInvariantModel):
    """Trains with torch; keeps its weights, and predicts, with NumPy alone."""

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
        X = validate_data(
            self, X, accept_sparse="csr", dtype=np.float32, order="C", reset=reset
        )
        warn_about_feature_scales(X, getattr(self, "feature_names_in_", None))
        return X

    def _make_encoder(
        self, X: MatrixLike, generator: torch.Generator, *, resume: bool
    ) -> tuple[nn.Module, int]:
        hidden = np.ravel(self.hidden_layer_sizes).tolist()
        if not all(isinstance(width, int) and width > 0 for width in hidden):
            raise ValueError(
                "hidden_layer_sizes must hold positive integers, such as (128,), or "
                f"be () for a linear model; got {self.hidden_layer_sizes!r}."
            )
        if resume and hidden != [len(weight) for weight in self.coefs_[1:]]:
            raise ValueError(
                "hidden_layer_sizes has changed since the last fit, so warm_start "
                "can't continue from it. Set warm_start=False to start anew."
            )
        widths = [X.shape[1], *hidden]
        return make_mlp_encoder(widths, generator, bias=self.encoder_bias), widths[-1]

    def _auto_l2_weight(self, X: MatrixLike, rows: Indices, targets: Any) -> float:
        # Without the adjustment, a larger weight only favours the simplest shortcut.
        is_adjusted = self.label_shift and self.penalty is not None
        if self._n_classes is None or not is_adjusted:
            return DEFAULT_L2_WEIGHT
        return noise_matched_l2_weight(X, rows, targets[rows])

    def _choose_inputs(self, draft: Draft, *, is_guarded: bool) -> None:
        ignored: Indices = np.arange(0)
        if is_guarded if self.screening == "auto" else self.screening:
            ignored = draft.idle_columns()
        if len(ignored) and self.screening == "auto":
            warnings.warn(
                f"{len(ignored)} of the {self.n_features_in_} columns show no link to "
                "the target, and are ignored; see ignored_features_. Set "
                "screening=False to keep them, or True to agree.",
                ColumnWarning,
                stacklevel=5,
            )
        draft.ignore(ignored)
        self.ignored_features_: Indices = ignored
        self.erasures_: list[str] = []
        if self.erasing:
            names = [self._name_column(i) for i in range(self.n_features_in_)]
            self.erasures_, self.price_ = draft.erase(
                ignored, names, may_ease=is_guarded
            )

    def _prepare_features(
        self,
        X: MatrixLike,
        network: EncoderWithHead,
        penalty: Penalty,
        plan: TrainingPlan,
        device: torch.device,
    ) -> tuple[MatrixLike, torch.dtype]:
        if X.shape[0] * X.shape[1] <= _TINY_DATA:
            return X, torch.float64
        # A linear model's representation is its input, which some penalties need dense.
        is_read = penalty.reads_representation and not np.size(self.hidden_layer_sizes)
        if (
            is_read
            and sparse.issparse(X)
            and plan.batch_size * X.shape[1] > _MOST_DENSE
        ):
            raise ValueError(
                f"{penalty!r} needs a linear model's input dense, and a batch of "
                f"{plan.batch_size:,} x {X.shape[1]:,} is too large for that. Lower "
                "batch_size, add a hidden layer, or use 'irm' or 'vrex'."
            )
        may_be_sparse = device.type == "cpu" and not is_read
        if may_be_sparse and suits_sparse_products(X, plan.batch_size):
            return SparseRows(X), torch.float32
        return X, torch.float32

    def _store_network(self, network: EncoderWithHead) -> None:
        layers = [*map(export_layer, _hidden_layers(network))]
        layers.append(self._export_head(network.head))
        self.coefs_ = [weight for weight, _ in layers]
        self.coefs_[0][self.ignored_features_] = 0  # a callback may have set them
        self.intercepts_ = [bias for _, bias in layers]

    def _restore_network(self, network: EncoderWithHead) -> None:
        for i, layer in enumerate(_hidden_layers(network)):
            import_layer(layer, self.coefs_[i], self.intercepts_[i])
        self._import_head(network.head)

    def _read_new_rows(self, X: MatrixLike) -> MatrixLike:
        return validate_data(
            self,
            X,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            reset=False,
        )

    def _apply_layers(self, X: MatrixLike, layer: str) -> NDArray[Any]:
        *hidden, head = zip(self.coefs_, self.intercepts_, strict=True)
        if layer == "output":
            width, dtype = len(head[1]), np.result_type(X.dtype, head[0].dtype)
        else:
            width, dtype = self._n_features_out, X.dtype
        result = np.empty((X.shape[0], width), dtype=dtype)
        for rows in gen_batches(X.shape[0], _CHUNK_ROWS):
            values = X[rows]
            self._check_finite(values)
            for i, (weight, bias) in enumerate(hidden, 1):
                is_result = i == len(hidden) and layer == "representation"
                if is_result and not sparse.issparse(values):
                    values = np.matmul(values, weight, out=result[rows])  # no copy
                else:
                    values = values @ weight
                values += bias
                np.maximum(values, 0, out=values)
            if layer == "output":
                values = values @ head[0] + head[1]
            result[rows] = values.toarray() if sparse.issparse(values) else values
        return result

    def _check_finite(self, X: MatrixLike) -> None:
        # A product finds NaN and infinity on all cores, and warms the cache too.
        with np.errstate(invalid="ignore", over="ignore"):
            if not np.isfinite(X @ np.ones(X.shape[1], X.dtype)).all():
                assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")


@dataclass(eq=False, repr=False)
class InvariantMLPClassifier(ClassificationTask, _BaseMLP):
    """A multi-layer perceptron that is trained to work alike in all environments.

    A penalty on the differences between environments keeps it from relying on a
    shortcut: a feature whose link to the label changes from one to the next. The
    default is LEIR, which learns an environment-invariant representation.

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
        Ignore the columns that show no link to the target, if they are at least ten
        and half of all. A network would use them to memorise its way around a penalty.
        "auto" does so under a penalty whose weight is "auto".
    erasing : bool, default=False
        Hide the shortcuts that `skinv.shortcuts.ShortcutEraser` finds from the first
        layer, since a penalty only makes them faint. A true cause whose strength varies
        goes too, so a warning names the columns and gives the price. The weight "auto"
        then falls to 1, unless the penalty still sees a difference.
    label_shift : "adjust" or None, default="adjust"
        "adjust" trains, and compares environments, as if each had the same class
        shares, so that recognising the environment gains the network nothing.
        `predict_proba` then refers to the mean of the environments' shares, drawn
        towards equal shares as far as the environments disagree.
        LEIR also projects the environments' signature out of `transform`. None trains
        as the paper does, and so does ``penalty=None``.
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
        The warm-up is not repeated, the cosine goes on from where one over both fits
        would stand, and the same rows are held out.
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
        What erasing, or else a penalty of weight "auto", has cost in the known
        environments: the ``"columns"`` that lost signal, the ``"metric"`` (AUC or R2)
        ``"before"`` and ``"after"`` on ``"n_rows"`` held-out rows, and the best
        estimate of the ``"loss"``. It is None where neither acted, and for a penalty
        also without a warm-up, under 500 rows or with several outputs.
    signature_directions_ : ndarray of shape (n_directions, n_features_out)
        What `transform` projects out of the last hidden layer. Predictions don't
        depend on these directions.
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
    y may have the shape (n,),
    (n, 1) or (n, outputs). Penalties that need classes are refused: "clove", and the
    conditional and weighted forms of MMD and DANN.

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
