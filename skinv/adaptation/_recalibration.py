"""Recalibration: a new intercept and slope for a model, from a few local labels.

The model's predictions on the scale of the link, its *raw* scores of shape (rows, k),
are the one predictor of a generalised linear model (Steyerberg et al. 2004). Here k is
the number of classes, or 1 for a continuous target. A few labels would overfit even so
small a model, so the intercept and the slope have a normal prior. `Prior.learn`
estimates that prior by empirical Bayes, from how much the held-out environments
differed. `Prior.update` gives the posterior by the Laplace approximation. `adapt` takes
this step whenever a classifier or a regressor has labels.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Target
from .._outcomes import Outcome
from ._original import HeldOutRows

# The usual rule of thumb, of ten labels for a coefficient.
MIN_LABELS_FOR_SLOPE = 10

# The constants below are set by judgement, with benchmarks/adaptation.py in view. A
# wider prior follows a real shift with fewer labels, and follows their noise too.
# For two logits, this is a standard deviation of 0.5 in the log-odds.
DEFAULT_INTERCEPT_VARIANCE = 0.125
_DEFAULT_SLOPE_VARIANCE = 0.05
# A few environments can't show how far off the next one may be, so the intercept's
# prior has heavy tails. It is a mixture of normals, with these multiples of the
# variance and these weights.
_VARIANCE_MULTIPLES = (0.1, 1.0, 10.0, 100.0)
_MIXTURE_WEIGHTS = (0.3, 0.55, 0.13, 0.02)
# The dispersion in other environments counts as this many local rows.
_DISPERSION_PRIOR_ROWS = 4
# The variances of the nearly flat prior, under which each held-out environment's own
# labels decide its recalibration. Logits need a narrower prior than least squares, to
# stay finite where an environment lacks a class.
_FLAT_LEAST_SQUARES_VARIANCE = 1e4
_FLAT_VARIANCE = 4.0
# A few environments may agree by chance. So the intercept's variance is at least this
# share of the default, divided by the number of environments.
_MIN_SHARE_OF_DEFAULT = 0.2

# Newton's method stops once a step would gain less than about this in log posterior.
_TOLERANCE = 1e-8
_MAX_ITERATIONS = 100


@dataclass(eq=False)
class _Recalibration(VersionedStateMixin):
    """Adds `intercept` to raw scores, and stretches them about their local mean."""

    intercept: Floats  # of shape (k,)
    slope_change: float = 0.0  # the calibration slope less 1
    centre: Floats | float = 0.0  # the mean raw scores of the labelled rows

    def apply(self, raw: Floats) -> Floats:
        return raw + self.intercept + self.slope_change * (raw - self.centre)


class _Posterior(NamedTuple):
    """The Laplace approximation: a normal distribution about the posterior's mode."""

    mode: _Recalibration
    intercept_variance: float  # summed over the k intercepts, in the prior's unit
    slope_variance: float
    log_evidence: float  # the log marginal likelihood of the labels


class _Objective(NamedTuple):
    """A negative log density, and its derivatives in the intercepts and the slope."""

    value: float
    gradient: Floats
    hessian: Floats


@dataclass(frozen=True)
class Prior:
    """How recalibrations differ between environments. The defaults need no data."""

    outcome: Outcome  # the kind of target, which has the link and the likelihood
    intercept_variance: float = DEFAULT_INTERCEPT_VARIANCE  # in squares of `unit`
    mean_slope_change: float = 0.0
    slope_variance: float = _DEFAULT_SLOPE_VARIANCE
    dispersion: float | None = None  # the noise's variance, if the likelihood has one
    n_environments: int = 0  # how many environments the prior was learnt from
    label_weight: float = 1.0  # 1 over the design effect, so under 1 for related rows

    @property
    def unit(self) -> float:
        """The intercept's unit: under least squares, the noise's standard deviation."""
        if self.outcome.family.constant_hessian and self.dispersion:
            return float(np.sqrt(self.dispersion))
        return 1.0

    @classmethod
    def learn(cls, outcome: Outcome, environments: list[HeldOutRows]) -> Self:
        """Recalibrate in each held-out environment, and see how the results spread."""
        if not environments:
            return cls(outcome)
        n_environments = len(environments)
        dispersion = _mean_dispersion(outcome, environments)

        flat_variance = _FLAT_VARIANCE
        if outcome.family.constant_hessian:  # as under least squares
            flat_variance = _FLAT_LEAST_SQUARES_VARIANCE
        flat = cls(
            outcome, flat_variance, slope_variance=_FLAT_VARIANCE, dispersion=dispersion
        )
        fits = [
            flat._posterior(raw, flat._columns(raw, y), has_slope=True)
            for raw, y, _ in environments
        ]

        squares = [np.sum((fit.mode.intercept / flat.unit) ** 2) for fit in fits]
        intercept_variance = _between_variance(
            np.array(squares), np.array([fit.intercept_variance for fit in fits])
        )
        # Logits matter only in their differences, so k logits have k - 1 degrees of
        # freedom.
        n_scores = len(fits[0].mode.intercept)
        intercept_variance /= max(1, n_scores - 1)
        least = _MIN_SHARE_OF_DEFAULT * DEFAULT_INTERCEPT_VARIANCE / n_environments
        intercept_variance = max(intercept_variance, least)

        mean_slope_change, slope_variance = _pool_slopes(fits)
        return cls(
            outcome,
            intercept_variance=intercept_variance,
            mean_slope_change=mean_slope_change,
            slope_variance=slope_variance,
            dispersion=dispersion,
            n_environments=n_environments,
        )

    def effective_size(self, n_labels: int) -> int:
        """Return how many independent labels hold as much information as these."""
        return round(n_labels * self.label_weight)

    def update(self, raw: Floats, y: Target) -> _Recalibration:
        """Return the posterior's recalibration, given rows' raw scores and labels."""
        columns = self._columns(raw, y)
        prior = self
        if self.outcome.family.has_dispersion:
            prior = self._with_local_dispersion(raw, columns)

        # Average over the mixture's components, by how well each explains the labels.
        has_slope = self.effective_size(len(y)) >= MIN_LABELS_FOR_SLOPE
        fits = [
            prior._posterior(raw, columns, multiple, has_slope=has_slope)
            for multiple in _VARIANCE_MULTIPLES
        ]
        log_evidences = [fit.log_evidence for fit in fits]
        weights = softmax(np.log(_MIXTURE_WEIGHTS) + log_evidences)
        intercept = weights @ [fit.mode.intercept for fit in fits]
        slope_change = float(weights @ [fit.mode.slope_change for fit in fits])
        # A negative slope would reverse the order of the rows.
        return _Recalibration(intercept, max(-1.0, slope_change), fits[0].mode.centre)

    def _columns(self, raw: Floats, y: Target) -> Floats:
        """Return the labels as numbers in the shape of `raw`, outliers winsorised."""
        columns = self.outcome.columns(y)
        return self.outcome.family.working_response(columns, raw, self.dispersion)

    def _with_local_dispersion(self, raw: Floats, columns: Floats) -> Self:
        """Return a prior whose dispersion is pooled with the local errors' variance."""
        family = self.outcome.family
        if self.dispersion:
            guess = self.dispersion
            n_guessed = _DISPERSION_PRIOR_ROWS
        else:
            # The mean squared error overstates the dispersion, as it includes the error
            # in the intercept. But it exists even for one label.
            guess = family.dispersion(columns, raw, centred=False)
            if guess == 0:
                guess = 1.0
            n_guessed = 1
        local = family.dispersion(columns, raw, centred=True)
        n_local = len(raw) * self.label_weight
        pooled = (n_guessed * guess + n_local * local) / (n_guessed + n_local - 1)

        prior = replace(self, dispersion=float(pooled))
        if not self.dispersion:
            return prior
        # The new dispersion changes `unit`. Rescale the intercept's variance, so that
        # it stays the same in the target's own unit.
        variance = self.intercept_variance * (self.unit / prior.unit) ** 2
        return replace(prior, intercept_variance=variance)

    @np.errstate(over="ignore", invalid="ignore")  # a trial step may overflow
    def _posterior(
        self, raw: Floats, columns: Floats, multiple: float = 1.0, *, has_slope: bool
    ) -> _Posterior:
        """Approximate the posterior, under that `multiple` of the intercept's variance.

        The parameters `theta` are the k intercepts, and then the slope's change.
        """
        n_scores = raw.shape[1]
        centre = raw.mean(axis=0)
        unit = self.unit
        means = np.zeros(n_scores + 1)
        variances = np.full(n_scores + 1, multiple * self.intercept_variance)
        variances[-1] = self.slope_variance
        deviations = np.zeros_like(raw)  # so the slope has no effect
        if has_slope:
            deviations = raw - centre
            means[-1] = self.mean_slope_change

        def negative_log_posterior(theta: Floats) -> _Objective:
            recalibrated = raw + unit * theta[:-1] + theta[-1] * deviations
            loss = self._negative_log_likelihood(recalibrated, deviations, columns)
            prior_gradient = (theta - means) / variances
            return _Objective(
                loss.value + float(prior_gradient @ (theta - means)) / 2,
                loss.gradient + prior_gradient,
                loss.hessian + np.diag(1 / variances),
            )

        # Newton's method, which backtracks where a step does not help.
        theta = means
        current = negative_log_posterior(theta)
        step_size = 1.0
        for _ in range(_MAX_ITERATIONS):
            step = step_size * np.linalg.solve(current.hessian, current.gradient)
            if step @ current.gradient < _TOLERANCE:
                break
            trial = negative_log_posterior(theta - step)
            if trial.value < current.value:
                theta = theta - step
                current = trial
                step_size = 1.0
            else:
                step_size /= 3

        covariance = np.linalg.inv(current.hessian)
        intercept_variance = np.trace(covariance[:-1, :-1])
        if n_scores > 1:
            # Adding one constant to all the logits changes no probability, so the
            # variance in that direction is taken out.
            intercept_variance -= covariance[:-1, :-1].sum() / n_scores
        _, log_determinant = np.linalg.slogdet(current.hessian)
        log_evidence = -current.value - (log_determinant + np.log(variances).sum()) / 2
        return _Posterior(
            _Recalibration(unit * theta[:-1], float(theta[-1]), centre),
            float(intercept_variance),
            float(covariance[-1, -1]),
            log_evidence,
        )

    def _negative_log_likelihood(
        self, raw: Floats, deviations: Floats, columns: Floats
    ) -> _Objective:
        """Return the labels' negative log-likelihood, and its derivatives in theta.

        `deviations` is the derivative of the raw scores with respect to the slope.
        """
        family = self.outcome.family
        value = float(family.objective(columns, raw).sum())

        # The chain rule, from the rows' raw scores to the intercepts and the slope.
        by_row, _ = family.gradient_hessian(columns, raw)
        gradient = np.append(by_row.sum(axis=0), np.sum(by_row * deviations))
        # The Hessian's blocks are for the intercepts, for the slope, and across the
        # two.
        product = family.hessian_times(raw, deviations)
        cross = product.sum(axis=0, keepdims=True)
        hessian = np.block(
            [[family.information(raw), cross.T], [cross, np.sum(product * deviations)]]
        )

        # As in a quasi-likelihood, related rows act like a larger dispersion.
        dispersion = self.dispersion if self.dispersion else 1.0
        dispersion /= self.label_weight
        units = np.append(np.full(raw.shape[1], self.unit), 1)
        return _Objective(
            value / dispersion,
            gradient * units / dispersion,
            hessian * np.outer(units, units) / dispersion,
        )


def _mean_dispersion(outcome: Outcome, environments: list[HeldOutRows]) -> float | None:
    """Return the noise's variance within an environment, or None if there is none."""
    family = outcome.family
    if not family.has_dispersion:
        return None
    dispersions = []
    for raw, y, _ in environments:
        columns = family.working_response(outcome.columns(y), raw, None)
        bessel = len(y) / (len(y) - 1)
        dispersions.append(family.dispersion(columns, raw, centred=True) * bessel)
    mean = float(np.mean(dispersions))
    return mean if mean != 0 else None


def _pool_slopes(fits: list[_Posterior]) -> tuple[float, float]:
    """Return the mean and the variance of the environments' true changes of slope."""
    changes = np.array([fit.mode.slope_change for fit in fits])
    sampling_variances = np.array([fit.slope_variance for fit in fits])
    # The mean is shrunk towards 0, and the variance towards its default. Each default
    # has the weight of one more environment. For the mean's weights, the variance
    # between environments is taken to be twice the default.
    weights = 1 / (sampling_variances + 2 * _DEFAULT_SLOPE_VARIANCE)
    mean = weights @ changes / (weights.sum() + 0.5 / _DEFAULT_SLOPE_VARIANCE)
    variance = _between_variance((changes - mean) ** 2, sampling_variances)
    variance = (len(fits) * variance + _DEFAULT_SLOPE_VARIANCE) / (len(fits) + 1)
    return float(mean), variance


def _between_variance(squares: Floats, sampling_variances: Floats) -> float:
    """Estimate the variance of true values from the `squares` of noisy estimates.

    This is the method of moments, as in a random-effects meta-analysis.
    """
    # A square's variance grows as the square of its mean. 1e-12 avoids a division by 0.
    weights = 1 / (squares.mean() + sampling_variances + 1e-12) ** 2
    return max(0.0, float(np.average(squares - sampling_variances, weights=weights)))
