"""Families of generalised linear models: a link function with its likelihood.

The linear models, the boosted trees and `adapt` all fit *raw* scores, of shape (rows,
k), by the gradient and the Hessian that a family gives. The link maps a prediction to
raw scores, as the logit does a probability. *Columns*, of the same shape, are the
target as the numbers whose mean is fitted, such as an indicator for each class.

`Family` documents every method. Its subclasses below supply the formulas.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax
from sklearn.base import TransformerMixin

from .._core._scaling import clip_outliers, standardise
from .._core._text import format_names
from .._core._types import Floats, Target

# Trees and rounding give probabilities of 0, which have no logarithm. Losses and logits
# use this floor instead. A higher floor would blur the risks of rare events.
FLOOR = 1e-6
# The floor for a predicted count or amount. It is far lower, since a true mean may be
# tiny in the user's unit.
LEAST_MEAN = 1e-30
# Class shares are kept this far from 0 and 1, so that every intercept is finite.
_LEAST_SHARE = 1e-12


class Family(ABC):
    """A link function, and the negative log-likelihood of raw scores."""

    # Whether the objective is quadratic, so that one Newton step minimises it. Raw
    # scores then have the unit of the target.
    constant_hessian: ClassVar[bool] = False
    # True if the noise has a scale that must be estimated, as for a measured number.
    # False if the variance follows from the mean, as for classes.
    has_dispersion: ClassVar[bool] = False

    @abstractmethod
    def link(self, prediction: Floats) -> Floats:
        """Turn predictions into raw scores."""

    @abstractmethod
    def inverse(self, raw: Floats) -> Floats:
        """Turn raw scores into predictions."""

    @abstractmethod
    def objective(self, columns: Floats, raw: Floats) -> Floats:
        """Return each row's negative log-likelihood, up to a constant."""

    @abstractmethod
    def gradient_hessian(self, columns: Floats, raw: Floats) -> tuple[Floats, Floats]:
        """Return the objective's gradient, and the diagonal of its Hessian."""

    def hessian_times(self, raw: Floats, vectors: Floats) -> Floats:
        """Multiply each row's Hessian by that row's vector.

        The Hessian doesn't depend on the columns, so zeros are passed for them.
        """
        _, hessian = self.gradient_hessian(0 * raw, raw)
        return hessian * vectors

    def information(self, raw: Floats) -> Floats:
        """Return the Fisher information of an intercept: the rows' summed Hessians."""
        _, hessian = self.gradient_hessian(0 * raw, raw)
        return np.diag(hessian.sum(axis=0))

    @abstractmethod
    def intercept(self, mean: Floats) -> Floats:
        """Return the raw scores that fit that mean of the columns."""

    def unit(self, columns: Floats, weights: Floats | None = None) -> float:
        """Return the typical size of a change in raw scores, to scale penalties by."""
        return 1.0

    def dispersion(self, columns: Floats, raw: Floats, *, centred: bool) -> float:
        """Estimate the variance of the noise, relative to what the family implies.

        With `centred`, an error that all rows share is removed first, as by fitting an
        intercept. The result is 1 for a family without `has_dispersion`.
        """
        return 1.0

    def working_response(
        self, columns: Floats, raw: Floats, dispersion: float | None
    ) -> Floats:
        """Return the columns with extreme errors from `raw` clipped.

        `adapt` fits its correction to these, since among a site's few labels one
        outlier could decide the fit. `dispersion` is the errors' usual variance, or
        None if that is unknown. Classes have no outliers, and stay as they are.
        """
        return columns

    @property
    def marginal(self) -> "Family":
        """The family for one of the columns alone, such as one class against others."""
        return self

    def standardise(self, columns: Floats) -> Floats:
        """Bring columns to about unit size, and winsorise any outliers."""
        return columns

    def basis(self, columns: Floats) -> Floats:
        """Expand the columns so that a linear fit can follow a curve in the target."""
        return columns

    def lower_bound(self, *values: NDArray[Any]) -> float:
        """Return 0 if these targets or predictions can't be negative, or else -inf."""
        return -np.inf

    def winsorise(self, target: Target, prediction: Floats) -> Target:
        """Return the target with the few most extreme errors of prediction clipped."""
        return target

    @abstractmethod
    def simulate(self, mean: Floats, deviations: Floats, lower_bound: float) -> Target:
        """Make up a target whose columns have the given `mean`.

        It has a row for each of the `deviations`. A numeric target is the mean plus
        those deviations, kept above `lower_bound`. Classes use only their number.
        """


@dataclass(frozen=True)
class Multinomial(Family):
    """Several classes under the softmax, with a logit for each."""

    floor: float = FLOOR

    def link(self, prediction: Floats) -> Floats:
        return self.from_logits(np.log(prediction + self.floor))

    def from_logits(self, logits: Floats) -> Floats:
        """Turn a logit for each class into raw scores."""
        return logits

    def inverse(self, raw: Floats) -> Floats:
        return softmax(raw, axis=1)

    def objective(self, columns: Floats, raw: Floats) -> Floats:
        """Return the cross-entropy: logsumexp of the logits minus the true class's."""
        # SciPy's logsumexp takes several times as long, which matters for many classes.
        raw = raw - raw.max(axis=1, keepdims=True)
        return np.log(np.exp(raw).sum(axis=1)) - np.einsum("ij,ij->i", columns, raw)

    def gradient_hessian(self, columns: Floats, raw: Floats) -> tuple[Floats, Floats]:
        p = softmax(raw, axis=1)
        return p - columns, p * (1 - p)

    def hessian_times(self, raw: Floats, vectors: Floats) -> Floats:
        """Multiply by the full Hessian, diag(p) - p p', which is not diagonal here."""
        p = softmax(raw, axis=1)
        return p * (vectors - (p * vectors).sum(axis=1, keepdims=True))

    def information(self, raw: Floats) -> Floats:
        """Sum the rows' full Hessians, diag(p) - p p'."""
        p = softmax(raw, axis=1)
        return np.diag(p.sum(axis=0)) - p.T @ p

    def intercept(self, mean: Floats) -> Floats:
        return np.log(mean.clip(_LEAST_SHARE, 1 - _LEAST_SHARE))

    @property
    def marginal(self) -> Family:
        return Binomial()

    def simulate(self, mean: Floats, deviations: Floats, lower_bound: float) -> Target:
        return _classes_in_proportion(mean, len(deviations))


@dataclass(frozen=True)
class Binomial(Family):
    """Two classes, whose one raw score is the log-odds of the event.

    A prediction has a column for each class. `event` is the event's column, 0 or 1.
    """

    floor: float = FLOOR
    event: int = 1

    def pair(self, of_others: Floats, of_event: Floats) -> Floats:
        """Put a column for each class side by side, in the order of the classes."""
        if self.event == 0:
            return np.column_stack([of_event, of_others])
        return np.column_stack([of_others, of_event])

    def from_risks(self, risks: Floats) -> Floats:
        """Turn the event's risks into predictions."""
        return self.pair(1 - risks, risks).clip(0, 1)

    def link(self, prediction: Floats) -> Floats:
        return self.from_logits(np.log(prediction + self.floor))

    def from_logits(self, logits: Floats) -> Floats:
        """Turn a logit for each class into raw scores."""
        return logits[:, [self.event]] - logits[:, [1 - self.event]]

    def inverse(self, raw: Floats) -> Floats:
        return expit(self.pair(-raw, raw))

    def objective(self, columns: Floats, raw: Floats) -> Floats:
        return (np.logaddexp(0, raw) - columns * raw)[:, 0]

    def gradient_hessian(self, columns: Floats, raw: Floats) -> tuple[Floats, Floats]:
        p = expit(raw)
        return p - columns, p * (1 - p)

    def intercept(self, mean: Floats) -> Floats:
        return logit(mean.clip(_LEAST_SHARE, 1 - _LEAST_SHARE))

    def simulate(self, mean: Floats, deviations: Floats, lower_bound: float) -> Target:
        (shares,) = self.from_risks(mean)
        return _classes_in_proportion(shares, len(deviations))


def _classes_in_proportion(shares: Floats, n_rows: int) -> Target:
    """Return sorted class numbers for `n_rows`, in about the given shares."""
    quantiles = (np.arange(n_rows) + 0.5) / n_rows
    return np.searchsorted(shares.cumsum()[:-1], quantiles)


class _Numeric(Family):
    """The base of the families of a numeric target, whatever their link."""

    has_dispersion = True

    def standardise(self, columns: Floats) -> Floats:
        return standardise(columns)

    def basis(self, columns: Floats) -> Floats:
        """Return a linear spline, with knots at the quantiles."""
        knots = np.quantile(columns, [0, 0.1, 0.3, 0.5, 0.7, 0.9], axis=0)
        return np.hstack([np.maximum(columns, knot) for knot in knots])

    def winsorise(self, target: Target, prediction: Floats) -> Target:
        """Clip the extreme errors, and keep the result within the target's range."""
        errors = _winsorise_errors((target - prediction)[:, None])[:, 0]
        return (prediction + errors).clip(target.min(), target.max())

    def simulate(self, mean: Floats, deviations: Floats, lower_bound: float) -> Target:
        """Return the `mean` plus the centred `deviations`, kept above the bound."""
        values = mean + deviations - deviations.mean()
        if values.min() > lower_bound:
            return values
        # Keep the values a little above the bound, since a logarithm would fail at the
        # bound itself. Then rescale their heights above it, to restore the mean.
        heights = (values - lower_bound).clip(0.01 * (mean - lower_bound))
        if heights.mean() == 0:
            return lower_bound + heights
        return lower_bound + heights * (mean - lower_bound) / heights.mean()


class Gaussian(_Numeric):
    """Least squares, with the identity link."""

    constant_hessian = True

    def link(self, prediction: Floats) -> Floats:
        return prediction.reshape(len(prediction), -1)

    def inverse(self, raw: Floats) -> Floats:
        return raw[:, 0]

    def objective(self, columns: Floats, raw: Floats) -> Floats:
        return ((raw - columns) ** 2).sum(axis=1) / 2

    def gradient_hessian(self, columns: Floats, raw: Floats) -> tuple[Floats, Floats]:
        return raw - columns, np.ones_like(raw)

    def intercept(self, mean: Floats) -> Floats:
        return mean

    def unit(self, columns: Floats, weights: Floats | None = None) -> float:
        """Return the target's standard deviation, or 1 if it is constant."""
        deviations = columns - np.average(columns, axis=0, weights=weights)
        variances = np.average(deviations**2, axis=0, weights=weights)
        spread = float(np.sqrt(variances).mean())
        return spread if spread != 0 else 1.0

    def dispersion(self, columns: Floats, raw: Floats, *, centred: bool) -> float:
        """Return the mean squared error, or with `centred` the errors' variance."""
        errors = columns - raw
        if centred:
            return float(errors.var())
        return float(np.mean(errors**2))

    def working_response(
        self, columns: Floats, raw: Floats, dispersion: float | None
    ) -> Floats:
        """Return the target on the scale of the link, with extreme errors clipped."""
        errors = self.link(columns[:, 0]) - raw
        return raw + _winsorise_errors(errors, dispersion)

    def lower_bound(self, *values: NDArray[Any]) -> float:
        """Return 0 if none of the values is negative, and otherwise -inf."""
        if all(each.min() >= 0 for each in values):
            return 0.0
        return -np.inf


class GaussianForMedian(Gaussian):
    """Least squares on a working response whose mean is the target's median."""

    def working_response(
        self, columns: Floats, raw: Floats, dispersion: float | None
    ) -> Floats:
        """Return the median's recentred influence function (Firpo et al. 2009).

        The mean of its errors equals the median of the real errors, and has about that
        median's standard error. So least squares on it corrects the median.
        """
        errors = columns - raw
        low, median, high = np.quantile(errors, [0.25, 0.5, 0.75])
        signs = np.sign(errors - median)
        # The interquartile range approximates 1 / (2 * the density at the median).
        return raw + median + (high - low) * (signs - signs.mean())


@dataclass(frozen=True)
class TransformedGaussian(Gaussian):
    """Least squares, whose link is a user's fitted `transformer`, such as a log."""

    transformer: TransformerMixin

    def link(self, prediction: Floats) -> Floats:
        """Apply the transformer, and raise where it is undefined, as for log(-1)."""
        with np.errstate(all="ignore"):
            raw = np.asarray(self.transformer.transform(prediction[:, None]))
        is_finite = np.isfinite(raw[:, 0])
        if not is_finite.all():
            raise ValueError(
                "The model's transformer of the target has no value for "
                f"{format_names(prediction[~is_finite], 3)}. Drop those rows."
            )
        return raw

    def inverse(self, raw: Floats) -> Floats:
        return np.asarray(self.transformer.inverse_transform(raw))[:, 0]


@dataclass(frozen=True)
class Tweedie(_Numeric):
    """The log link, with a variance that grows as the mean to a `power`.

    A power of 1 gives the Poisson family, and one of 2 the gamma family.
    """

    power: float

    def link(self, prediction: Floats) -> Floats:
        return np.log(prediction.clip(LEAST_MEAN))[:, None]

    def inverse(self, raw: Floats) -> Floats:
        return np.exp(raw[:, 0])

    def objective(self, columns: Floats, raw: Floats) -> Floats:
        """Return the Tweedie negative log-likelihood. The raw score is log(mean)."""

        def box_cox(order: float) -> Floats:
            """Return (mean**order - 1) / order, whose limit at 0 is the logarithm."""
            if order == 0:
                return raw
            return np.expm1(order * raw) / order

        return (box_cox(2 - self.power) - columns * box_cox(1 - self.power))[:, 0]

    def gradient_hessian(self, columns: Floats, raw: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and the expected Hessian, which is never negative."""
        hessian = np.exp((2 - self.power) * raw)
        gradient = hessian - columns * np.exp((1 - self.power) * raw)
        return gradient, hessian

    def intercept(self, mean: Floats) -> Floats:
        return self.link(mean)[:, 0]

    def noise_scale(self, means: Floats) -> Floats:
        """Return the standard deviation at each mean, for a dispersion of 1."""
        return means.clip(LEAST_MEAN) ** (self.power / 2)

    def dispersion(self, columns: Floats, raw: Floats, *, centred: bool) -> float:
        """Return the mean square of the Pearson residuals."""
        means = np.exp(raw)
        if centred:
            means *= columns.sum() / means.sum()
        return float(np.mean(((columns - means) / self.noise_scale(means)) ** 2))

    def working_response(
        self, columns: Floats, raw: Floats, dispersion: float | None
    ) -> Floats:
        """Return the columns with their extreme Pearson residuals clipped."""
        means = np.exp(raw)
        scales = self.noise_scale(means)
        residuals = _winsorise_errors((columns - means) / scales, dispersion)
        return (means + scales * residuals).clip(0)

    def lower_bound(self, *values: NDArray[Any]) -> float:
        return 0.0


def _winsorise_errors(errors: Floats, variance: float | None = None) -> Floats:
    """Clip the few most extreme errors, in an array of shape (rows, 1).

    `variance` is the errors' usual variance, if that is known. An error is clipped only
    if it exceeds all three limits below. Where many errors are large, they are the
    target's true tail, as with costs that are mostly zero, and must be kept.
    """
    # First, the error must be an outlier among these errors.
    inliers = clip_outliers(errors)
    # Second, it must be among the most extreme one in 500 on its side.
    ordered = np.sort(errors[:, 0])
    n_extreme = min(1 + len(errors) // 500, (len(errors) - 1) // 2)
    # Third, it must lie over ten usual standard deviations from the median.
    half_width = 0.0 if variance is None else 10 * np.sqrt(variance)
    median = np.median(errors)

    low = min(inliers.min(), ordered[n_extreme], median - half_width)
    high = max(inliers.max(), ordered[-1 - n_extreme], median + half_width)
    return errors.clip(low, high)
