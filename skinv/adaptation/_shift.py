"""A new intercept and slope for a model's raw scores, from few labels and a prior."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats
from .._outcomes import Outcome
from ._original import Environment

LEAST_SLOPE_LABELS = 10
# Few known environments say little of the next. So the intercept's variance is also
# tried at these multiples, with these chances, and the labels weigh the results.
_MULTIPLES = {0.1: 0.3, 1.0: 0.55, 10.0: 0.13, 100.0: 0.02}
# The known noise counts as this many local rows.
_NOISE_ROWS = 4


@dataclass(eq=False)
class _Recalibration(VersionedStateMixin):
    """Adds `intercept`, and `tilt` times the distance from `centre`, to raw scores."""

    intercept: Floats
    tilt: float = 0.0
    centre: Any = 0.0

    def apply(self, raw: Floats) -> Floats:
        return raw + self.intercept + self.tilt * (raw - self.centre)


@dataclass(frozen=True)
class Prior:
    """How environments differ. The defaults are for a user who can't say.

    `noise` is the dispersion within an environment, where the outcome has one. `level`
    is the variance of each intercept, in the square of `unit`. A label is `worth` that
    share of an independent one.
    """

    outcome: Outcome
    level: float = 0.125
    tilt: float = 0.0
    tilt_variance: float = 0.05
    noise: float | None = None
    n_environments: int = 0
    worth: float = 1.0

    @property
    def unit(self) -> float:
        """A raw score that has the target's unit is measured against the noise."""
        return (
            float(np.sqrt(self.noise or 1))
            if self.outcome.family.constant_hessian
            else 1.0
        )

    @classmethod
    def learn(cls, outcome: Outcome, known: list[Environment]) -> Self:
        """Take the spread of their own best shifts, less what their noise explains."""
        noise, default = None, cls(outcome)
        if not known:
            return default
        if outcome.family.has_dispersion:
            spreads = [
                outcome.family.dispersion(
                    outcome.family.working_response(outcome.columns(y), raw, None),
                    raw,
                    centred=True,
                )
                * (len(y) / (len(y) - 1))
                for raw, y, _ in known
            ]
            noise = float(np.mean(spreads)) or None
        level = 1e4 if outcome.family.constant_hessian else 4.0
        vague = cls(outcome, level, tilt_variance=4.0, noise=noise)
        fits = [
            vague._mode(
                raw,
                outcome.family.working_response(outcome.columns(y), raw, noise),
                1.0,
                has_slope=True,
            )
            for raw, y, _ in known
        ]
        width = len(fits[0].shift.intercept)
        squares = [np.sum((f.shift.intercept / vague.unit) ** 2) for f in fits]
        errors = [f.level_variance for f in fits]
        level = _excess(np.array(squares), np.array(errors)) / max(1, width - 1)

        tilts = np.array([f.shift.tilt for f in fits])
        errors = [f.tilt_variance for f in fits]
        weights = 1 / (np.array(errors) + 2 * default.tilt_variance)
        # Pulled towards no tilt by as much as one exact environment would.
        tilt = weights @ tilts / (weights.sum() + 0.5 / default.tilt_variance)
        variance = _excess((tilts - tilt) ** 2, np.array(errors))
        variance = (len(fits) * variance + default.tilt_variance) / (len(fits) + 1)
        level = max(level, 0.2 * default.level / len(fits))
        return cls(outcome, level, float(tilt), variance, noise, len(fits))

    def update(self, raw: Floats, y: NDArray[Any]) -> _Recalibration:
        """Return the posterior's shift."""
        columns = self.outcome.family.working_response(
            self.outcome.columns(y), raw, self.noise
        )
        prior = (
            self._with_local_noise(raw, columns)
            if self.outcome.family.has_dispersion
            else self
        )
        has_slope = round(len(y) * self.worth) >= LEAST_SLOPE_LABELS
        fits = [prior._mode(raw, columns, m, has_slope=has_slope) for m in _MULTIPLES]
        weights = softmax(np.log([*_MULTIPLES.values()]) + [f.evidence for f in fits])
        intercept = weights @ [fit.shift.intercept for fit in fits]
        tilt = float(weights @ [fit.shift.tilt for fit in fits])
        return _Recalibration(intercept, max(-1.0, tilt), fits[0].shift.centre)

    def _with_local_noise(self, raw: Floats, columns: Floats) -> Self:
        total, within = (
            self.outcome.family.dispersion(columns, raw, centred=centred)
            for centred in (False, True)
        )
        known, n_known = self.noise or total or 1.0, _NOISE_ROWS if self.noise else 1
        n = len(raw) * self.worth
        noise = (n_known * known + n * within) / (n_known + n - 1)
        local = replace(self, noise=float(noise))
        if self.noise:  # the known environments' levels differ as much as before
            return replace(local, level=self.level * (self.unit / local.unit) ** 2)
        return local

    @np.errstate(over="ignore", invalid="ignore")  # of steps that are then refused
    def _mode(
        self, raw: Floats, columns: Floats, multiple: float, *, has_slope: bool
    ) -> "_Mode":
        """Find the posterior's mode by Newton's method, and its curvature there."""
        width, centre, unit = raw.shape[1], raw.mean(axis=0), self.unit
        along = raw - centre if has_slope else np.zeros_like(raw)
        means = np.append(np.zeros(width), self.tilt if has_slope else 0)
        variances = np.append(np.full(width, multiple * self.level), self.tilt_variance)

        def objective(theta: Floats) -> tuple[float, Floats, Floats]:
            moved = raw + unit * theta[:-1] + theta[-1] * along
            loss, slope, curvature = self._loss(moved, along, columns)
            pull = (theta - means) / variances
            total = loss + pull @ (theta - means) / 2
            return total, slope + pull, curvature + np.diag(1 / variances)

        theta, share = means, 1.0
        total, slope, curvature = objective(theta)
        for _ in range(100):
            step = share * np.linalg.solve(curvature, slope)
            if step @ slope < 1e-8:
                break
            if (trial := objective(theta - step))[0] < total:
                theta, share, (total, slope, curvature) = theta - step, 1.0, trial
            else:
                share /= 3
        covariance = np.linalg.inv(curvature)
        levels = covariance[:-1, :-1]
        # Adding the same to every class's logit changes nothing, and is no error.
        common = levels.sum() / width if width > 1 else 0
        return _Mode(
            _Recalibration(unit * theta[:-1], float(theta[-1]), centre),
            float(np.trace(levels) - common),
            float(covariance[-1, -1]),
            -total - (np.linalg.slogdet(curvature)[1] + np.log(variances).sum()) / 2,
        )

    def _loss(
        self, raw: Floats, along: Floats, columns: Floats
    ) -> tuple[float, Floats, Floats]:
        """Return the loss, with its two derivatives in the intercepts and the tilt."""
        outcome, noise = self.outcome, (self.noise or 1.0) / self.worth
        gradient = outcome.family.gradient_hessian(columns, raw)[0]
        bent = outcome.family.hessian_times(raw, along)
        mixed = bent.sum(axis=0, keepdims=True)
        slope = np.append(gradient.sum(axis=0), np.sum(gradient * along))
        curvature = np.block(
            [[outcome.family.information(raw), mixed.T], [mixed, np.sum(bent * along)]]
        )
        units = np.append(np.full(raw.shape[1], self.unit), 1)
        loss = float(outcome.family.objective(columns, raw).sum())
        return (
            loss / noise,
            slope * units / noise,
            curvature * np.outer(units, units) / noise,
        )


class _Mode(NamedTuple):
    shift: _Recalibration
    level_variance: float
    tilt_variance: float
    evidence: float  # the log of the labels' chance, by Laplace's approximation


def _excess(squares: Floats, errors: Floats) -> float:
    """Estimate a variance from squared values that each carry their own error."""
    weights = 1 / (squares.mean() + errors + 1e-12) ** 2
    return max(0.0, float(np.average(squares - errors, weights=weights)))
