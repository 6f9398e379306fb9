"""Penalties that match moments: of the features (CORAL), and of gradients (Fishr).

The training loop calls a penalty's `forward` on each batch, and adds it to the loss.

The default weights and the search ranges are round numbers from pilot runs, mostly on
CMNIST (see docs/reproduce.md).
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
    """Return the mean of (C_e - C)^2 over entries, without holding every C_e.

    C_e is environment e's covariance matrix, and C is their mean. `centered` holds the
    features minus their environment's mean. The sum of the squares is expanded as
    |C_e|^2 - 2 <C_e, C> + |C|^2.
    """
    # An environment's block A of these rows has A.T @ A = C_e.
    rows = centered * batch.row_shares.sqrt()[:, None]
    mean_covariance = rows.T @ rows / len(batch.sizes)
    squared_norms = []
    for block in Segments(batch.sizes, rows.device).blocks(rows):
        # A.T @ A and A @ A.T have the same norm, so the smaller will do.
        _, n_rows, n_features = block.shape
        gram = block @ block.mT if n_rows < n_features else block.mT @ block
        squared_norms.append(gram.square().sum(dim=(1, 2)))
    own = torch.cat(squared_norms)
    cross = batch.environment_sums((rows @ mean_covariance * rows).sum(dim=1))
    return (own - 2 * cross + mean_covariance.square().sum()) / mean_covariance.numel()


class CORAL(Penalty):
    """Correlation alignment (CORAL): match the features' means and covariances.

    It suits inputs that differ between environments, such as by a scanner's style.

    The penalty is the mean squared difference between the means' entries plus that
    between the (population) covariances' entries, averaged over pairs of environments.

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
    One column gives the site away, but the learnt features hardly do.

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
    h is its representation. The penalty is the squared distance between an
    environment's variances of those entries and their mean over environments, averaged
    over environments.

    Parameters
    ----------
    ema : float in [0, 1), default=0
        The decay of an exponential moving average of the variances over steps. The
        average is divided by 1 - ema, so that the gradient keeps its size. DomainBed's
        small batches need 0.95.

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
    The shortcut is reversed at site 2, where `ERM` gets about 30% of the rows right.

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
        if not self.ema:
            return super().build(setup)
        return _SmoothedFishr(setup.n_environments, self.ema)

    def forward(self, batch: Batch) -> Tensor:
        return _fishr_penalty(batch, _gradient_variances(batch))


class _SmoothedFishr(nn.Module):
    """Fishr on a moving average of each environment's gradient variances."""

    def __init__(self, n_environments: int, ema: float):
        super().__init__()
        self.n_environments = n_environments
        self.ema = ema
        self.averages: Tensor | None = None  # the first batch gives its shape

    def forward(self, batch: Batch) -> Tensor:
        variances = _gradient_variances(batch)
        if self.averages is None:
            shape = (self.n_environments, *variances.shape[1:])
            self.averages = variances.new_zeros(shape)
        previous = self.averages[batch.environments]
        smoothed = self.ema * previous + (1 - self.ema) * variances
        if self.training:
            self.averages[batch.environments] = smoothed.detach()
        return _fishr_penalty(batch, smoothed / (1 - self.ema))


def _gradient_variances(batch: Batch) -> Tensor:
    """Return each environment's variances of the rows' gradients for the last layer.

    The shape is (environments, outputs, features + 1), where the last is the bias.
    """

    def mean_gradients(residuals: Tensor, features: Tensor) -> Tensor:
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
