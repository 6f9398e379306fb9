"""A new intercept and slope for a model's logits, from few labels and a prior."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from .._core._columns import clip_outliers
from .._core._persistence import VersionedStateMixin

_Floats = NDArray[np.float64]

LEAST_SLOPE_LABELS = 10
# Few known environments say little of the next. So the intercept's variance is also
# tried at these multiples, with these chances, and the labels weigh the results.
_MULTIPLES = {0.1: 0.3, 1.0: 0.55, 10.0: 0.13, 100.0: 0.02}
# The known noise counts as this many local rows.
_NOISE_ROWS = 4


@dataclass(eq=False)
class _Shift(VersionedStateMixin):
    """Adds `intercept`, and `tilt` times the distance from `centre`, to the logits.

    A regressor's predictions count as logits with one column.
    """

    intercept: _Floats
    tilt: float = 0.0
    centre: Any = 0.0

    def apply(self, logits: _Floats) -> _Floats:
        return logits + self.intercept + self.tilt * (logits - self.centre)


@dataclass(frozen=True)
class Prior:
    """How environments differ. The defaults are for a user who can't say.

    `noise` is a regression's squared error within an environment. `level` is the
    variance of each intercept, in regression as a multiple of the noise.
    """

    level: float = 0.125
    tilt: float = 0.0
    tilt_variance: float = 0.05
    noise: float | None = None
    n_environments: int = 0

    @classmethod
    def learn(cls, environments: list[tuple[_Floats, NDArray[Any]]]) -> Self:
        """Take the spread of their own best shifts, less what their noise explains."""
        environments = [(logits, y) for logits, y in environments if len(y) > 2]
        if not environments:
            return cls()
        noise, default = None, cls()
        if environments[0][0].shape[1] == 1:
            spreads = [
                tamed_errors(logits, y).var(ddof=1) for logits, y in environments
            ]
            noise = float(np.mean(spreads)) or None
            environments = [
                (z, z[:, 0] + tamed_errors(z, y, noise)) for z, y in environments
            ]
        vague = cls(level=1e4 if noise else 4.0, tilt_variance=4.0, noise=noise)
        fits = [
            vague._mode(logits, y, 1.0, has_slope=True) for logits, y in environments
        ]
        width = len(fits[0].shift.intercept)
        squares = [np.sum(f.shift.intercept**2) / (noise or 1) for f in fits]
        errors = [f.level_variance / (noise or 1) for f in fits]
        level = _excess(np.array(squares), np.array(errors)) / max(1, width - 1)

        tilts = np.array([f.shift.tilt for f in fits])
        errors = [f.tilt_variance for f in fits]
        weights = 1 / (np.array(errors) + 2 * default.tilt_variance)
        # Pulled towards no tilt by as much as one exact environment would.
        tilt = weights @ tilts / (weights.sum() + 0.5 / default.tilt_variance)
        variance = _excess((tilts - tilt) ** 2, np.array(errors))
        variance = (len(fits) * variance + default.tilt_variance) / (len(fits) + 1)
        level = max(level, 0.2 * default.level / len(fits))
        return cls(level, float(tilt), variance, noise, len(fits))

    def update(self, logits: _Floats, y: NDArray[Any]) -> _Shift:
        """Return the posterior's shift. `y` holds class indices, or values."""
        prior = self
        if logits.shape[1] == 1:
            residuals = tamed_errors(logits, y, self.noise)
            known = self.noise or np.mean(residuals**2) or 1.0
            n_known = _NOISE_ROWS if self.noise else 1
            noise = (n_known * known + len(y) * residuals.var()) / (
                n_known + len(y) - 1
            )
            level = self.level * (self.noise or noise) / noise
            prior = replace(self, noise=float(noise), level=level)
            y = logits[:, 0] + residuals
        has_slope = len(y) >= LEAST_SLOPE_LABELS
        fits = [prior._mode(logits, y, m, has_slope=has_slope) for m in _MULTIPLES]
        weights = softmax(np.log([*_MULTIPLES.values()]) + [f.evidence for f in fits])
        intercept = weights @ [fit.shift.intercept for fit in fits]
        tilt = float(weights @ [fit.shift.tilt for fit in fits])
        return _Shift(intercept, max(-1.0, tilt), fits[0].shift.centre)

    def _mode(
        self, logits: _Floats, y: NDArray[Any], multiple: float, *, has_slope: bool
    ) -> "_Mode":
        """Find the posterior's mode by Newton's method, and its curvature there."""
        width, centre = logits.shape[1], logits.mean(axis=0)
        unit = np.sqrt(self.noise or 1.0)
        along = has_slope * (logits - centre) / unit
        if width == 1:
            start, y = np.zeros_like(logits), (y - logits[:, 0]) / unit
        else:
            start = logits
        means = np.append(np.zeros(width), has_slope * self.tilt)
        variances = np.append(np.full(width, multiple * self.level), self.tilt_variance)

        def objective(theta: _Floats) -> tuple[float, _Floats, _Floats]:
            loss, slope, curvature = _loss(
                start + theta[:-1] + theta[-1] * along, along, y
            )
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
            _Shift(unit * theta[:-1], float(theta[-1]), centre),
            float(unit**2 * (np.trace(levels) - common)),
            float(covariance[-1, -1]),
            -total - (np.linalg.slogdet(curvature)[1] + np.log(variances).sum()) / 2,
        )


class _Mode(NamedTuple):
    shift: _Shift
    level_variance: float
    tilt_variance: float
    evidence: float  # the log of the labels' chance, by Laplace's approximation


def _loss(
    logits: _Floats, along: _Floats, y: NDArray[Any]
) -> tuple[float, _Floats, _Floats]:
    """Return the loss, with its two derivatives in the intercepts and the tilt."""
    if logits.shape[1] == 1:
        errors, design = logits[:, 0] - y, np.hstack([np.ones_like(along), along])
        return errors @ errors / 2, errors @ design, design.T @ design
    logs, rows = log_softmax(logits, axis=1), np.arange(len(y))
    p, errors = np.exp(logs), np.exp(logs)
    errors[rows, y] -= 1
    along = along - (p * along).sum(axis=1, keepdims=True)
    mixed = (p * along).sum(axis=0)
    curvature = np.diag(np.append(p.sum(axis=0), (p * along**2).sum()))
    curvature[:-1, :-1] -= p.T @ p
    curvature[-1, :-1] = curvature[:-1, -1] = mixed
    slope = np.append(errors.sum(axis=0), (errors * along).sum())
    return -logs[rows, y].sum(), slope, curvature


def tamed_errors(
    logits: _Floats, y: NDArray[Any], noise: float | None = None
) -> _Floats:
    """Return a regression's errors, with the few wildest brought in.

    Many large ones are the target's true tail, as with costs that are mostly zero.
    """
    errors = y - logits[:, 0]
    clipped, ordered = clip_outliers(errors), np.sort(errors)
    n_wild = min(1 + len(y) // 500, (len(y) - 1) // 2)
    reach = np.median(errors) + 10 * np.sqrt(noise or 0) * np.array([-1, 1])
    low = min(clipped.min(), ordered[n_wild], reach[0])
    return errors.clip(low, max(clipped.max(), ordered[-1 - n_wild], reach[1]))


def _excess(squares: _Floats, errors: _Floats) -> float:
    """Estimate a variance from squared values that each carry their own error."""
    weights = 1 / (squares.mean() + errors + 1e-12) ** 2
    return max(0.0, float(np.average(squares - errors, weights=weights)))
