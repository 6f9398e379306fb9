"""Penalties that match moments: of the features (CORAL), and of gradients (Fishr).

At the start of a fit, the training loop calls a penalty's `build` to get a torch
module. The loop calls that module on each batch, and adds the weighted result to the
loss. The inherited `build` returns a module that simply calls the penalty's `forward`.
Fishr overrides `build` because its moving average must be kept between batches.

A penalty's class attributes configure the training loop:

- `default_weight` is the penalty's weight in the loss, unless the user gives one.
- `layer` names the layer of the network that the penalty acts on.
- `is_noisy` means that sampling noise inflates the penalty, so that small batches get a
  lower default weight.

The default weights are round numbers from pilot runs, mostly on CMNIST (see
docs/reproduce.md).

A `Batch` holds the rows of one training step, sorted by environment. In a batch:

- `representation` holds the rows' features in the last hidden layer.
- `residuals` holds the derivative of each row's loss with respect to its output.
- `sizes` holds each environment's number of rows.
- `environments` holds the index of each of the batch's environments among all training
  environments.
- `row_shares` holds the rows' weights, scaled to sum to 1 in each environment.
- `environment_sums` sums the rows' values in each environment.
- `environment_means` takes the weighted mean of the rows' values in each environment.
- `outer_means(a, b)` takes each environment's weighted mean of the outer products of
  the rows of a and b.
- `center` subtracts from each row the mean of its environment.
- `total` takes one term for each environment, logs the terms in the training history,
  and returns their sum.
"""

from numbers import Real

import torch
from torch import Tensor, nn

from .._core._sklearn import Interval
from .._kernels import Segments
from ._base import Penalty, TrainingSetup
from ._batch import Batch


def _squared_deviations(statistics: Tensor) -> Tensor:
    """Square the environments' deviations from their mean, entry by entry.

    The shape (environments, ...) gives (environments, entries).
    """
    return (statistics - statistics.mean(dim=0)).square().flatten(1)


def _covariance_deviations(batch: Batch, centered: Tensor) -> Tensor:
    """Return each environment's mean of (C_e - C)^2 over the matrices' entries.

    C_e is environment e's covariance matrix, and C is their mean. `centered` holds the
    features minus their environment's mean. The sum of the squares is expanded as
    |C_e|^2 - 2 <C_e, C> + |C|^2, so that the matrices C_e need not all be in memory.
    """
    # Scale the rows so that the matrix A of one environment's rows has A.T @ A = C_e.
    rows = centered * batch.row_shares.sqrt()[:, None]
    mean_covariance = rows.T @ rows / len(batch.sizes)
    squared_norms = []
    # `blocks` stacks neighbouring environments of equal size into tensors of the shape
    # (environments, rows, features), so that one product handles several environments.
    for block in Segments(batch.sizes, rows.device).blocks(rows):
        # A.T @ A and A @ A.T have the same norm, so form the smaller of the two.
        _, n_rows, n_features = block.shape
        gram = block @ block.mT if n_rows < n_features else block.mT @ block
        squared_norms.append(gram.square().sum(dim=(1, 2)))
    own_terms = torch.cat(squared_norms)  # |C_e|^2
    # <C_e, C> is the sum of the quadratic form a.T @ C @ a over e's rows a.
    rows_times_mean = rows @ mean_covariance
    quadratic_forms = (rows_times_mean * rows).sum(dim=1)
    cross_terms = batch.environment_sums(quadratic_forms)
    mean_term = mean_covariance.square().sum()  # |C|^2
    return (own_terms - 2 * cross_terms + mean_term) / mean_covariance.numel()


class CORAL(Penalty):
    """Correlation alignment (CORAL): match the features' means and covariances.

    It suits inputs that differ between environments, such as by a scanner's style.

    For two environments, take the mean squared difference between their mean vectors,
    and add the mean squared difference between their (population) covariance matrices.
    The penalty is the average of that sum over all pairs of environments.

    See Also
    --------
    MMD : Matches the whole distributions.
    DANN : Matches them with an adversary.

    References
    ----------
    Sun and Saenko, "Deep CORAL: correlation alignment for deep domain adaptation", ECCV
    Workshops 2016.

    Examples
    --------
    A `spurious_flips` of 0.5 makes the last column pure noise, and the example replaces
    that column by the site. The site can still hardly be predicted from the features
    that the network learns.

    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import CORAL
    >>> X, y, site = make_spurious_classification(
    ...     400, spurious_flips=(0.5, 0.5), random_state=0
    ... )
    >>> X[:, 2] = site
    >>> model = InvariantMLPClassifier(CORAL(), hidden_layer_sizes=(8,), random_state=0)
    >>> model = model.set_params(learning_rate=0.05, max_epochs=50)
    >>> Z = model.fit(X, y, groups=site).transform(X)
    >>> LogisticRegression().fit(Z, site).score(Z, site) < 0.65  # 0.5 is guessing
    True
    """

    default_weight = 1e3
    layer = "representation"
    is_noisy = True

    def forward(self, batch: Batch) -> Tensor:
        """Return the differences in means and covariances, averaged over pairs."""
        means = batch.environment_means(batch.representation)
        n_environments, n_features = means.shape
        centered = batch.center(batch.representation, means)
        mean_term = _squared_deviations(means).mean(dim=1)
        # Form all covariance matrices only if they take no more memory than the batch.
        if n_environments * n_features <= len(centered):
            covariances = batch.outer_means(centered, centered)
            covariance_term = _squared_deviations(covariances).mean(dim=1)
        else:
            covariance_term = _covariance_deviations(batch, centered)
        # The mean squared difference over all pairs is twice the sample variance.
        return batch.total(2 * (mean_term + covariance_term) / (n_environments - 1))


class Fishr(Penalty):
    """Make the loss's gradients vary alike in all environments (Fishr).

    A row's gradient with respect to the last layer is its residual times [h, 1], where
    h is its representation. Each entry of that gradient has a variance over an
    environment's rows, which gives one vector of variances for each environment. The
    penalty is the mean squared distance of those vectors from their mean.

    Parameters
    ----------
    ema : float in [0, 1), default=0
        The decay of an exponential moving average of the variances over steps. The
        average is divided by 1 - ema, so that the gradient keeps its size. 0 takes no
        average. For small batches use 0.95, as the benchmark suite DomainBed does.

    See Also
    --------
    VREx : Compares the losses themselves.
    CORAL : Compares the moments of the features.

    References
    ----------
    Ramé, Dancette and Cord, "Fishr: invariant gradient variances for
    out-of-distribution generalization", ICML 2022.

    Examples
    --------
    `spurious_flips` sets how often a shortcut column contradicts the label at each
    site. The shortcut is reversed at site 2, where `ERM` gets only about 30% right.

    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.penalties import Fishr
    >>> X, y, site = make_spurious_classification(
    ...     1500, spurious_flips=(0, 0.4, 0.9), random_state=0
    ... )
    >>> old, new = site < 2, site == 2
    >>> model = InvariantMLPClassifier(Fishr(), max_epochs=30, random_state=0)
    >>> model.fit(X[old], y[old], groups=site[old]).score(X[new], y[new]) > 0.6
    True
    """

    default_weight = 1e4
    is_noisy = True
    _parameter_constraints = {"ema": [Interval(Real, 0, 1, closed="left")]}

    def __init__(self, ema: float = 0.0):
        self.ema = ema

    def build(self, setup: TrainingSetup) -> nn.Module:
        """Return a module that keeps the moving average, if `ema` asks for one."""
        if not self.ema:
            return super().build(setup)
        return _SmoothedFishr(setup.n_environments, self.ema)

    def forward(self, batch: Batch) -> Tensor:
        """Return the penalty of one batch, without a moving average."""
        return _fishr_penalty(batch, _gradient_variances(batch))


class _SmoothedFishr(nn.Module):
    """Fishr on a moving average of each environment's gradient variances."""

    def __init__(self, n_environments: int, ema: float):
        super().__init__()
        self.n_environments = n_environments
        self.ema = ema
        self.averages: Tensor | None = None  # the first batch gives its shape

    def forward(self, batch: Batch) -> Tensor:
        """Update the averages of the batch's environments, and return the penalty."""
        variances = _gradient_variances(batch)
        if self.averages is None:
            shape = (self.n_environments, *variances.shape[1:])
            self.averages = variances.new_zeros(shape)
        previous = self.averages[batch.environments]
        smoothed = self.ema * previous + (1 - self.ema) * variances
        if self.training:  # a call that only monitors the penalty changes no state
            self.averages[batch.environments] = smoothed.detach()
        return _fishr_penalty(batch, smoothed / (1 - self.ema))


def _gradient_variances(batch: Batch) -> Tensor:
    """Return each environment's variances of the rows' gradients for the last layer.

    The shape is (environments, outputs, features + 1), where the last entry on the
    third axis is for the bias.
    """

    def mean_gradients(residuals: Tensor, features: Tensor) -> Tensor:
        """Average residual times [features, 1] over each environment's rows."""
        for_bias = batch.environment_means(residuals)[:, :, None]
        for_weights = batch.outer_means(residuals, features)
        return torch.cat([for_weights, for_bias], dim=2)

    # Var(g) = E(g^2) - E(g)^2, and the square of a product is the product of squares.
    # So no gradient of a single row is ever formed.
    residuals = batch.residuals
    features = batch.representation
    mean_squares = mean_gradients(residuals.square(), features.square())
    return mean_squares - mean_gradients(residuals, features).square()


def _fishr_penalty(batch: Batch, variances: Tensor) -> Tensor:
    """Return the mean squared distance of the environments' variances to their mean."""
    distances = _squared_deviations(variances).sum(dim=1)
    return batch.total(distances / len(variances))
