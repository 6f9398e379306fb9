"""Penalties that match moments: of the features (CORAL), of gradients (Fishr)."""

from numbers import Real

import torch
from torch import Tensor, nn

from .._core._sklearn import Interval
from .._kernels import Segments
from ._base import Penalty, TrainingSetup
from ._batch import Batch


def _squared_deviations(statistics: Tensor) -> Tensor:
    """Square each environment's deviation from the mean, one row per environment."""
    return (statistics - statistics.mean(dim=0)).square().flatten(1)


def _covariance_spread(batch: Batch, deviations: Tensor) -> Tensor:
    """Square each covariance's deviation from the mean one, without forming them all.

    The squares of A.T @ A and of A @ A.T have the same sum, so the smaller will do.
    """
    rows = deviations * batch.row_shares.sqrt()[:, None]
    mean = rows.T @ rows / len(batch.sizes)
    grams = (
        a @ a.mT if a.shape[1] < a.shape[2] else a.mT @ a
        for a in Segments(batch.sizes, rows.device).blocks(rows)
    )
    own = torch.cat([gram.square().sum(dim=(1, 2)) for gram in grams])
    shared = batch.environment_sums((rows @ mean * rows).sum(dim=1))
    return (own - 2 * shared + mean.square().sum()) / mean.numel()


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
        deviations = batch.center(batch.representation, means)
        spread = _squared_deviations(means).mean(dim=1)
        if len(means) * means.shape[1] <= len(deviations):
            covariances = batch.outer_means(deviations, deviations)
            spread = spread + _squared_deviations(covariances).mean(dim=1)
        else:
            spread = spread + _covariance_spread(batch, deviations)
        # The mean over m (m - 1) / 2 pairs, without visiting them.
        return batch.total(2 * spread / (len(means) - 1))


class Fishr(Penalty):
    """Make the loss's gradients vary alike in all environments (Fishr).

    A row's gradient with respect to the last layer is its residual times [h, 1], where
    h is its representation. The penalty is the squared distance between an
    environment's variances of those entries and their mean over environments, averaged
    over environments.

    Parameters
    ----------
    ema : float in [0, 1), default=0
        Smooth the variances over steps, keeping this share of the past, and divide them
        by 1 - ema so that the gradient keeps its size. DomainBed's small batches need
        0.95.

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
        return _mismatch(batch, _gradient_variances(batch))


class _SmoothedFishr(nn.Module):
    def __init__(self, n_environments: int, ema: float):
        super().__init__()
        self.n_environments, self.ema = n_environments, ema
        self.past: Tensor | None = None

    def forward(self, batch: Batch) -> Tensor:
        variances = _gradient_variances(batch)
        if self.past is None:
            self.past = variances.new_zeros(self.n_environments, *variances.shape[1:])
        smoothed = self.ema * self.past[batch.environments] + (1 - self.ema) * variances
        if self.training:
            self.past[batch.environments] = smoothed.detach()
        return _mismatch(batch, smoothed / (1 - self.ema))


def _gradient_variances(batch: Batch) -> Tensor:
    def head_means(residuals: Tensor, features: Tensor) -> Tensor:
        by_bias = batch.environment_means(residuals)[:, :, None]
        return torch.cat([batch.outer_means(residuals, features), by_bias], dim=2)

    residuals, features = batch.residuals, batch.representation
    squares = head_means(residuals.square(), features.square())
    return squares - head_means(residuals, features).square()


def _mismatch(batch: Batch, variances: Tensor) -> Tensor:
    return batch.total(_squared_deviations(variances).sum(dim=1) / len(variances))
