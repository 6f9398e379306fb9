"""Penalties that are sums over a kernel matrix: LEIR, MMD and CLOvE.

At the start of a fit, the training loop calls a penalty's `build` to get a torch
module. The loop calls that module on each batch, and adds the weighted result to the
loss. The inherited `build` returns a module that simply calls the penalty's `forward`.
These classes hold the settings and choose the kernel's width, and the package
`_kernels` computes the sums. A *query* is a row whose term of a sum is computed, by
comparing that row with the whole batch.

A penalty's class attributes configure the training loop:

- `default_weight` is the penalty's weight in the loss, unless the user gives one.
- `default_warmup` is the share of the epochs that is trained without the penalty.
- `layer` names the layer of the network that the penalty acts on.
- `is_noisy` means that sampling noise inflates the penalty, so that small batches get a
  lower default weight.
- `needs_overlap` lowers the default weight on data with many columns, where few rows
  are similar to each other.
- `hides_environment` means that the directions which reveal the environment are
  projected out of the representation after training.
- `reads_representation` is false if the penalty needs only the network's output.
- `supports_regression` is false if the penalty needs classes.

`search_space` gives the distributions from which a hyperparameter search draws the
penalty's settings. The defaults and those distributions are round numbers from pilot
runs, mostly on CMNIST (see docs/reproduce.md).

A `Batch` holds the rows of one training step, sorted by environment. In a batch:

- `representation` holds the rows' features in the last hidden layer.
- `output` holds the rows' logits or predicted values.
- `targets` holds the labels, and `one_hot` is their one-hot encoding.
- `sizes` holds each environment's number of rows.
- `row_environments` holds the position of each row's environment within the batch.
- `weights` holds the rows' weights.
- `row_shares` holds the rows' weights, scaled to sum to 1 in each environment.
- `environment_sums` sums the rows' values in each environment.
- `total` takes one term for each environment, logs the terms in the training history,
  and returns their sum.
"""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import loguniform
from sklearn.base import clone
from torch import Tensor, nn

from .. import _kernels
from .._core._sklearn import Interval, StrOptions
from ._base import Penalty, StatelessPenalty, TrainingSetup
from ._batch import Batch

_POSITIVE = Interval(Real, 0, None, closed="neither")
_COUNT = Interval(Integral, 1, None, closed="left")

# The kernel's width comes from the median distance among at most this many rows, which
# form 8,128 pairs. More rows would make the width less noisy, but the time grows with
# the square of their number.
_MEDIAN_ROWS = 128
# The number of queries that LEIR's n_queries="auto" stands for. The time that it
# takes is in docs/results/performance.md.
_AUTO_QUERIES = 32
# LEIR's gamma_scale="auto" falls from the largest value, at up to 16 inputs, to the
# smallest, from 64 inputs. These are round numbers: a narrow kernel (a large scale)
# detects weaker shortcuts, but gives a noisier penalty, and an encoder with many inputs
# overfits that noise.
_MAX_AUTO_SCALE = 8.0
_MIN_AUTO_SCALE = 2.0
_AUTO_SCALE_TIMES_INPUTS = 128


def _segments(batch: Batch) -> _kernels.Segments:
    """Return which rows belong to each environment, in the form `_kernels` needs."""
    return _kernels.Segments(batch.sizes, batch.output.device)


class _GaussianKernelPenalty(Penalty):
    """What LEIR and MMD share: the kernel exp(-gamma |a - b|^2), and sums over it."""

    gamma: float | str
    gamma_scale: float | str
    n_queries: int | str | None

    _parameter_constraints = {
        "gamma": [StrOptions({"scale"}), _POSITIVE],
        "gamma_scale": [_POSITIVE],
        "n_queries": [_COUNT, None],
    }

    def _penalised_layer(self, batch: Batch) -> Tensor:
        """Return the rows' values in the layer that the penalty acts on."""
        if self.layer == "output":
            return batch.output
        return batch.representation

    def _gamma(self, z: Tensor) -> Tensor | float:
        """Return the kernel's gamma for the rows `z`.

        A number is used as given. For "scale", the median heuristic divides
        `gamma_scale` by the median squared distance between rows.
        """
        if not isinstance(self.gamma, str):
            return self.gamma
        scale = self.gamma_scale
        # `build` replaces "auto" by a number, so "auto" occurs only if `forward` was
        # called directly.
        if isinstance(scale, str):
            scale = _MIN_AUTO_SCALE
        stride = math.ceil(len(z) / _MEDIAN_ROWS)
        return _kernels.median_heuristic(z[::stride], scale)

    def _kernel_sum(self, term: _kernels.Term, batch: Batch) -> Tensor:
        """Estimate the sum of `term` over the batch's rows, from a sample of them.

        `term` is a function that computes each query's term from the kernel's values
        between that query and all rows.
        """
        z = self._penalised_layer(batch)
        n_queries = _AUTO_QUERIES if isinstance(self.n_queries, str) else self.n_queries
        queries = _kernels.sample_queries(len(z), n_queries, batch.generator)
        queries = _kernels.send(queries, z.device)  # copy them to the GPU, if any
        # `contributions` has each query's part of `value`. With `scale_free`, the
        # gradient allows for gamma's dependence on z, so that shrinking z gains
        # nothing.
        value, contributions = _kernels.kernel_sum(
            z, self._gamma(z), term, queries, scale_free=self.gamma == "scale"
        )
        # The environments' shares are for the history only: they have no gradient.
        shares = contributions.new_zeros(len(batch.sizes))
        shares.index_add_(0, batch.row_environments[queries], contributions)
        batch.total(shares)
        return value

    def search_space(self) -> dict[str, Any]:
        """Extend the search over the weight by a search over the kernel's width."""
        space = super().search_space()
        if isinstance(self.gamma, str):
            space["penalty__gamma_scale"] = loguniform(1.5, 4)
        else:
            space["penalty__gamma"] = loguniform(self.gamma / 3, self.gamma * 3)
        return space


class LEIR(_GaussianKernelPenalty):
    """Learn an environment-invariant representation (LEIR).

    The representation is the network's last hidden layer. It is invariant if rows that
    lie close together in it have the same expected label in every environment. Choose
    this penalty where those features must serve another task later.

    The penalty is the environment-invariant representation score, `skinv.metrics.eirs`,
    which says how much the environments disagree on the label near each row. Mapping
    all rows to one point would also lower that score, so `gram_weight` times the mean
    of the kernel matrix is added to keep the rows apart.

    Under the networks' default ``label_shift="adjust"``, environments are compared at
    equal class shares, and the directions in which their mean features differ are
    projected out after training.

    Parameters
    ----------
    gamma : "scale" or float, default="scale"
        The kernel is ``exp(-gamma |a - b|^2)``. "scale" is `gamma_scale` over the
        batch's median squared distance, so that shrinking the features gains nothing.
    gamma_scale : "auto" or float, default="auto"
        See `gamma`. Larger values make smaller neighbourhoods, which detect weaker
        shortcuts but make the penalty noisier. An encoder with many inputs overfits
        that noise. "auto" is 128 over the number of inputs, kept between 2 and 8.
    gram_weight : float, default=0.01
        The weight of the kernel's mean; the default is the paper's. Images do better
        with up to 1, but on tabular data such a weight also rewards the network for
        keeping a discrete shortcut, which spreads the rows apart.
    n_queries : "auto", int or None, default="auto"
        The number of rows, called queries, at which each step measures the
        disagreement. Each is compared with the whole batch, so the estimate is
        unbiased. None uses all rows, and takes quadratic time. "auto" is 32. With 64
        or more inputs and the default kernel, "auto" also applies the penalty on every
        second step only, with twice the weight, if an epoch has several steps.

    See Also
    --------
    IRM : Makes only the output invariant.
    skinv.metrics.eirs : The score that it lowers.
    skinv.make_transfer_pipeline : Reuses the features for another task.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    `spurious_flips` sets how often a shortcut column contradicts the label at each
    site. The shortcut is reversed at site 2, where `ERM` gets only about 30% right.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import LEIR
    >>> X, y, site = make_spurious_classification(
    ...     1500, spurious_flips=(0, 0.4, 0.9), random_state=0
    ... )
    >>> old, new = site < 2, site == 2
    >>> model = InvariantMLPClassifier(
    ...     LEIR(), learning_rate=0.05, max_epochs=40, random_state=0
    ... )
    >>> model.fit(X[old], y[old], groups=site[old]).score(X[new], y[new]) > 0.55
    True
    """

    default_weight = 1e4
    default_warmup = 0.5
    needs_overlap = True
    hides_environment = True
    layer = "representation"
    is_noisy = True
    _parameter_constraints = {
        **_GaussianKernelPenalty._parameter_constraints,
        "gamma_scale": [StrOptions({"auto"}), _POSITIVE],
        "gram_weight": [Interval(Real, 0, None, closed="left")],
        "n_queries": [StrOptions({"auto"}), _COUNT, None],
    }

    def __init__(
        self,
        gamma: float | str = "scale",
        gamma_scale: float | str = "auto",
        gram_weight: float = 0.01,
        n_queries: int | str | None = "auto",
    ):
        self.gamma = gamma
        self.gamma_scale = gamma_scale
        self.gram_weight = gram_weight
        self.n_queries = n_queries

    def build(self, setup: TrainingSetup) -> nn.Module:
        """Return the penalty's module, with a number in place of an "auto" scale."""
        if self.gamma_scale != "auto":
            return super().build(setup)
        scale = _AUTO_SCALE_TIMES_INPUTS / setup.n_inputs
        scale = float(np.clip(scale, _MIN_AUTO_SCALE, _MAX_AUTO_SCALE))
        resolved = clone(self).set_params(gamma_scale=scale)
        # The widest kernel gives the least noisy penalty. To save time, that penalty is
        # applied only on every second step, with twice the weight (`period=2`).
        is_widest = self.gamma == "scale" and scale == _MIN_AUTO_SCALE
        if self.n_queries == "auto" and is_widest:
            return StatelessPenalty(resolved.forward, period=2)
        return resolved.build(setup)

    def forward(self, batch: Batch) -> Tensor:
        """Return the batch's EIRS, plus `gram_weight` times the kernel's mean."""
        dtype = batch.representation.dtype
        # Encode the targets as columns of floats, so that they can be averaged.
        labels = _kernels.label_columns(batch.targets, batch.n_classes, dtype)
        term = _kernels.leir_term(
            labels, batch.weights, _segments(batch), gram_weight=self.gram_weight
        )
        return self._kernel_sum(term, batch)

    def search_space(self) -> dict[str, Any]:
        return {
            **super().search_space(),
            "penalty_weight": loguniform(0.1, 1e4),
            "penalty__gram_weight": loguniform(0.01, 1),
        }


class MMD(_GaussianKernelPenalty):
    """Match the environments' distributions by maximum mean discrepancy (MMD).

    It suits inputs that differ between environments, such as by a scanner's style. The
    penalty is the squared MMD between the empirical distributions under a Gaussian
    kernel, averaged over pairs of environments.

    Parameters
    ----------
    layer : {"representation", "output"}, default="representation"
        The layer whose distributions are matched.
    mode : {"marginal", "conditional", "weighted"}, default="marginal"
        "conditional" matches within each class and averages over the classes that two
        environments share (Veitch et al. 2021). "weighted" weighs rows by
        P(y) / P(y | environment), as estimated in the batch (Makar et al. 2022). Both
        tolerate label shift, and need classes.
    gamma : "scale" or float, default="scale"
        See `LEIR`.
    gamma_scale : float, default=1.0
        See `gamma`.
    n_queries : int or None, default=64
        The number of frequencies of the random Fourier features (Rahimi and Recht
        2007) that each step draws. They give an unbiased estimate from all rows. None
        computes the MMD exactly, and takes quadratic time.

    See Also
    --------
    CORAL : Matches only the means and covariances.
    LEIR : Matches the expected labels, and lets the distributions differ.

    References
    ----------
    Gretton et al., "A kernel two-sample test", Journal of Machine Learning Research 13,
    2012.

    Veitch, D'Amour, Yadlowsky and Eisenstein, "Counterfactual invariance to spurious
    correlations: why and how to pass stress tests", arXiv:2106.00545, 2021.

    Makar et al., "Causally motivated shortcut removal using auxiliary labels", AISTATS
    2022.

    Rahimi and Recht, "Random features for large-scale kernel machines", NeurIPS 2007.

    Examples
    --------
    A `spurious_flips` of 0.5 makes the last column pure noise, and the example replaces
    that column by the site. The site can still hardly be predicted from the features
    that the network learns.

    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import MMD
    >>> X, y, site = make_spurious_classification(
    ...     400, spurious_flips=(0.5, 0.5), random_state=0
    ... )
    >>> X[:, 2] = site
    >>> model = InvariantMLPClassifier(MMD(), hidden_layer_sizes=(8,), random_state=0)
    >>> model = model.set_params(learning_rate=0.05, max_epochs=50)
    >>> Z = model.fit(X, y, groups=site).transform(X)
    >>> LogisticRegression().fit(Z, site).score(Z, site) < 0.65  # 0.5 is guessing
    True
    """

    default_weight = 1e3
    is_noisy = True
    n_queries: int | None
    _parameter_constraints = {
        **_GaussianKernelPenalty._parameter_constraints,
        "layer": [StrOptions({"representation", "output"})],
        "mode": [StrOptions({"marginal", "conditional", "weighted"})],
    }

    def __init__(
        self,
        layer: str = "representation",
        mode: str = "marginal",
        gamma: float | str = "scale",
        gamma_scale: float = 1.0,
        n_queries: int | None = 64,
    ):
        self.layer = layer
        self.mode = mode
        self.gamma = gamma
        self.gamma_scale = gamma_scale
        self.n_queries = n_queries

    @property
    def supports_regression(self) -> bool:  # type: ignore[override]
        return self.mode == "marginal"

    def check_classes(
        self, classes: NDArray[np.integer], environments: NDArray[np.integer]
    ) -> None:
        """Refuse conditional MMD if no class occurs in more than one environment."""
        if self.mode != "conditional":
            return
        # If there are as many distinct (class, environment) pairs as classes, then each
        # class occurs in only one environment.
        pairs = np.unique(np.column_stack([classes, environments]), axis=0)
        if len(pairs) == len(np.unique(classes)):
            raise ValueError(
                "No class occurs in two environments, so conditional MMD has nothing "
                "to compare. Check that groups is not the label itself."
            )

    def search_space(self) -> dict[str, Any]:
        if self.mode != "marginal":
            return super().search_space()
        # Marginal distributions often differ in little but their means. To remove such
        # a difference, MMD needs a wide kernel (a small gamma) and a large weight,
        # especially in the representation, which has many features.
        if self.layer == "output":
            return {
                "penalty_weight": loguniform(1e3, 1e7),
                "penalty__gamma": loguniform(1e-3, 1),
            }
        return {
            "penalty_weight": loguniform(1e5, 1e9),
            "penalty__gamma": loguniform(1e-3, 3e-2),
        }

    @property
    def reads_representation(self) -> bool:  # type: ignore[override]
        return self.layer == "representation"

    def forward(self, batch: Batch) -> Tensor:
        """Return the squared MMD, averaged over the pairs of environments."""
        weights = self._weights_by_stratum(batch)
        z = self._penalised_layer(batch)
        segments = _segments(batch)
        # With as many frequencies as rows, sampling would save no time.
        if self.n_queries is None or self.n_queries >= len(z):
            return self._kernel_sum(_kernels.mmd_term(weights, segments), batch)
        features = _kernels.fourier_features(
            z,
            self._gamma(z),
            self.n_queries,
            batch.generator,
            scale_free=self.gamma == "scale",
        )
        return batch.total(_kernels.mmd_of_features(features, weights, segments))

    def _weights_by_stratum(self, batch: Batch) -> Tensor:
        """Return each row's weight in each stratum, with the shape (rows, strata).

        Environments are compared within each stratum. The "conditional" mode has one
        stratum for each class, and the other modes have a single stratum.
        """
        weights = batch.weights[:, None]
        if self.mode == "marginal":
            return weights
        by_class = weights * batch.one_hot
        if self.mode == "conditional":
            return by_class
        # In the "weighted" mode, a row of class y in environment e gets the factor
        # P(y) / P(y | e). `ratios` is that factor times a constant for each
        # environment. The constant cancels when `_kernels` scales each environment's
        # weights to sum to 1. `counts` and `ratios` have the shape (environments,
        # classes).
        counts = batch.environment_sums(by_class)
        ratios = counts.sum(dim=0) / counts.masked_fill(counts == 0, 1)
        return (by_class * ratios[batch.row_environments]).sum(dim=1, keepdim=True)


class CLOvE(Penalty):
    """Make the predicted probabilities calibrated in every environment (CLOvE).

    A model that takes a shortcut can't be calibrated in all environments at once. The
    penalty is the sum over environments of the squared maximum mean calibration error,
    mean_ij (c_i - r_i)(c_j - r_j) exp(-abs(r_i - r_j) / width), where r is the top
    class's probability and c is 1 where that class is right.

    Parameters
    ----------
    width : float, default=0.4
        The width of the kernel over probabilities.

    See Also
    --------
    IRM : Another penalty on the output, which also suits regression.
    skinv.inspection.EnvironmentCalibrationDisplay : Draws each environment's
        calibration.

    References
    ----------
    Wald, Feder, Greenfeld and Shalit, "On calibration and out-of-domain
    generalization", NeurIPS 2021.

    Kumar, Sarawagi and Jain, "Trainable calibration measures for neural networks from
    kernel mean embeddings", ICML 2018.

    Examples
    --------
    `spurious_flips` sets how often a shortcut column contradicts the label at each
    site. The shortcut is reversed at site 2, where `ERM` gets only about 30% right.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import CLOvE
    >>> X, y, site = make_spurious_classification(
    ...     1500, spurious_flips=(0, 0.4, 0.9), random_state=0
    ... )
    >>> old, new = site < 2, site == 2
    >>> model = InvariantMLPClassifier(
    ...     CLOvE(), learning_rate=0.05, max_epochs=40, random_state=0
    ... )
    >>> model.fit(X[old], y[old], groups=site[old]).score(X[new], y[new]) > 0.5
    True
    """

    reads_representation = False
    default_weight = 1e3
    supports_regression = False
    is_noisy = True
    _parameter_constraints = {"width": [_POSITIVE]}

    def __init__(self, width: float = 0.4):
        self.width = width

    def forward(self, batch: Batch) -> Tensor:
        """Return the sum of the environments' squared calibration errors."""
        confidence, predicted = batch.probabilities.max(dim=1)
        is_right = (predicted == batch.targets).to(confidence)
        errors = (is_right - confidence) * batch.row_shares
        # `blocks` stacks neighbouring environments of equal size into tensors of the
        # shape (environments, rows). For each environment, `laplace_quadratic_form`
        # returns sum_ij values_i values_j exp(-|positions_i - positions_j|).
        segments = _segments(batch)
        position_blocks = segments.blocks(confidence / self.width)
        error_blocks = segments.blocks(errors)
        shares = [
            _kernels.laplace_quadratic_form(positions, values)
            for positions, values in zip(position_blocks, error_blocks, strict=True)
        ]
        return batch.total(torch.cat(shares))

    def search_space(self) -> dict[str, Any]:
        return {
            "penalty_weight": loguniform(10, 1e6),
            "penalty__width": loguniform(0.1, 1.6),
        }
