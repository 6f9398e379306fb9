"""A target of numbers, under the squared error."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._columns import clip_outliers, standardise
from .._core._sites import Sites
from .._core._text import format_names, format_number
from .._core._types import Floats, Indices, Mask, MatrixLike
from ._base import Metric, Outcome, Responses, Target, Words, numbers_in
from ._estimates import Measures, _Estimates


class Continuous(Outcome):
    """Targets and predictions are the values, and raw scores a column of them."""

    task, method, scoring = "regression", "predict", "neg_root_mean_squared_error"
    metrics = {
        "root_mean_squared_error": Metric(-1, "root of the mean squared error"),
        "mean_absolute_error": Metric(-1, "mean absolute error"),
        "r2": Metric(1, "below 0, the local mean would do better"),
        "bias": Metric(0, "above 0, predictions run too high", 0),
        "slope": Metric(0, "below 1, predictions are too extreme", 1),
    }
    # R^2 would judge each environment against its own mean, which no model knows.
    headlines = criteria = ["root_mean_squared_error"]
    calibration = "bias", "slope"
    constant_hessian = has_dispersion = True
    notable_shift = 0.2

    def encode(self, y: Any) -> Target:
        return np.asarray(y, dtype=np.float64).ravel()

    def columns(self, target: Target) -> Floats:
        return target.reshape(len(target), -1)

    def without_units(self, columns: Floats) -> Floats:
        return standardise(columns)

    def basis(self, contrasts: Floats) -> Floats:
        knots = np.quantile(contrasts, [0, 0.1, 0.3, 0.5, 0.7, 0.9], axis=0)
        return np.hstack([np.maximum(contrasts, knot) for knot in knots])

    def for_choosing(self, target: Target) -> Outcome:
        low, high = np.quantile(target, [0.1, 0.9])
        tame = target.clip(2 * low - high, 2 * high - low)
        fewer, more = sorted([np.sum(target < tame), np.sum(target > tame)])
        # A tail on one side is skew, which belongs to the mean.
        if high > low and fewer >= max(1, more / 6) and target.var() > 1.5 * tame.var():
            return HeavyTailed(float(high - low) / 3)
        return self

    def lowest(self, *values: NDArray[Any]) -> float:
        return 0.0 if all(each.min() >= 0 for each in values) else -np.inf

    def read(self, given: NDArray[Any], name: str) -> Responses:
        if given.shape[1] > 1:
            raise ValueError(
                f"{name} has several columns. Pass several models as a dict."
            )
        return {"predict": numbers_in(given, name)[:, 0]}

    def link(self, prediction: Floats) -> Floats:
        return prediction.reshape(len(prediction), -1)

    def inverse(self, raw: Floats) -> Floats:
        return raw[:, 0]

    def confine(self, prediction: Floats, target: Target) -> Floats:
        return prediction.clip(target.min(), target.max())

    def baseline(self, target: Target) -> Floats:
        return np.full(target.shape, target.mean(axis=0))

    def relevant(self, target: Target, prediction: Floats) -> Floats:
        return prediction - target

    def loss_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        return values**2, 2 * values

    def objective(self, columns: Floats, raw: Floats) -> Floats:
        return ((raw - columns) ** 2).sum(axis=1) / 2

    def gradient_hessian(self, columns: Floats, raw: Floats) -> tuple[Floats, Floats]:
        return raw - columns, np.ones_like(raw)

    def intercept(self, mean: Floats) -> Floats:
        return mean

    def unit(self, columns: Floats, weights: Floats | None = None) -> float:
        deviations = columns - np.average(columns, 0, weights)
        return float(np.sqrt(np.average(deviations**2, 0, weights)).mean()) or 1.0

    def working(self, target: Target, raw: Floats, noise: float | None) -> Floats:
        return raw + tamed(self.link(target) - raw, noise)

    def dispersion(self, columns: Floats, raw: Floats, *, centred: bool) -> float:
        errors = columns - raw
        return float(errors.var() if centred else np.mean(errors**2))

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def measure(self, target: Target, responses: Responses, sites: Sites) -> Measures:
        predicted = responses["predict"].astype(np.float64)
        errors, sizes = predicted - target, sites.sizes
        squared, deviations = sites.mean(errors**2), sites.centre(target)
        variance = np.where(_varies(target, sites), sites.mean(deviations**2), np.nan)
        relative = errors**2 / squared[sites.index]
        unexplained = relative - deviations**2 / variance[sites.index]

        x = sites.centre(predicted)
        spread = np.where(_varies(predicted, sites), sites.sum(x**2), np.nan)
        slope = sites.sum(x * deviations) / spread
        misfit = x * (deviations - slope[sites.index] * x)
        slope_variance = sites.sum(misfit**2) / spread**2 * sizes / (sizes - 2)
        slope_variance *= sites.inflation(misfit)
        normal = _Estimates.of_normals
        bias = normal(sites.mean(errors), sites.variance_of_mean(errors), sizes)
        line = normal(slope, slope_variance, sizes, freedom=(sizes - 2).clip(0))
        return {
            "root_mean_squared_error": _Estimates.of_losses(errors**2, sites, 0.5),
            "mean_absolute_error": _Estimates.of_losses(np.abs(errors), sites),
            "r2": normal(
                1 - squared / variance,
                sites.variance_of_mean(unexplained),
                sizes,
                "log of the rest",
            ),
            "bias": replace(bias, is_linear=True),
            "slope": replace(line, is_linear=True),
        }

    def influence(
        self, metric: str, target: Target, responses: Responses, sites: Sites
    ) -> Floats:
        squares = (responses["predict"] - target) ** 2
        divisors = 2 * np.sqrt(sites.mean(squares)).clip(1e-300) * sites.sizes
        return sites.centre(squares) / divisors[sites.index]

    def wild_rows(self, losses: Floats) -> Indices:
        worst = np.argsort(-losses)[: min(20, len(losses) // 50) + 1]
        is_apart = losses[worst[:-1]] > 4 * losses[worst[1:]]
        is_most = losses[worst[:-1]].cumsum() > losses.sum() / 2
        return worst[: 1 + np.flatnonzero(is_apart & is_most).max(initial=-1)]

    def observed_expected(
        self, target: Target, prediction: Floats
    ) -> tuple[Floats, Floats]:
        return target, prediction

    def miscalibration(
        self, target: Target, prediction: Floats, sites: Sites
    ) -> dict[str, Floats]:
        return {"mean error": sites.mean(self.link(prediction - target)).mean(axis=1)}

    def level_errors(
        self, target: Target, prediction: Floats, sites: Sites
    ) -> tuple[Floats, Floats]:
        variance = sites.mean((prediction - target) ** 2)
        return sites.mean(prediction - target) / np.sqrt(variance), variance

    def releveled(self, target: Target, prediction: Floats, sites: Sites) -> Floats:
        return target + sites.centre(prediction - target)

    def nonconformity(self, target: Target, prediction: Floats) -> Floats:
        return np.abs(self.link(target) - self.link(prediction))[:, 0]

    def region(self, prediction: Floats, limits: Any, lowest: float) -> NDArray[Any]:
        raw, reach = self.link(prediction), np.reshape(limits, (-1, 1))
        ends = np.column_stack([self.inverse(raw - reach), self.inverse(raw + reach)])
        # A prediction below the bound shows that it is none, for that row at least.
        bounds = np.where(prediction < lowest, -np.inf, lowest)
        return np.sort(ends, axis=1).clip(bounds[:, None])

    def without_wild(self, target: Target, prediction: Floats) -> Target:
        errors = tamed((target - prediction)[:, None])[:, 0]
        return self.confine(prediction + errors, target)

    def imitate(self, mean: Floats, deviations: Floats, lowest: float) -> Target:
        values = mean + deviations - deviations.mean()
        if values.min() > lowest:
            return values
        # Short of the bound, where a logarithm would fail.
        room = (values - lowest).clip(0.01 * (mean - lowest))
        return lowest + room * (mean - lowest) / (room.mean() or 1)

    @property
    def words(self) -> Words:
        methods = "Standard errors are by the delta method."
        pooling = "RMSE, MAE and 1 - R2 were pooled as logarithms."
        return Words("squared error", "the target", "value", methods, pooling)

    def column_names(self, *, short: bool = False) -> list[str]:
        return ["mean" if short else "mean of y"]

    def format(self, *levels: float) -> list[str]:
        gap = float(np.ptp(levels))
        if 1e-9 * abs(levels[-1]) < gap < min(10, abs(levels[-1]) / 20):
            return [f"{p:,.{1 - math.floor(math.log10(gap))}f}" for p in levels]
        return list(map(format_number, levels))

    def moved(self, before: Floats, after: Floats) -> tuple[str, float, float]:
        return "prediction", before.mean(), after.mean()


@dataclass(eq=False)
class MultiOutput(Continuous):
    """Several values in each row. Only a scorer can measure them."""

    n_outputs: int

    def encode(self, y: Any) -> Target:
        return np.asarray(y, dtype=np.float64)

    def responses(self, model: Any, X: MatrixLike, methods: Any = None) -> Responses:
        return {"predict": np.asarray(model.predict(X))}

    def measure(self, target: Target, responses: Responses, sites: Sites) -> Measures:
        return {}

    def column_names(self, *, short: bool = False) -> list[str]:
        return [f"mean of y{i}" for i in range(self.n_outputs)]


@dataclass(eq=False)
class HeavyTailed(Continuous):
    """Values with wild ones on both sides, which would decide any squared error.

    The loss is the square up to about `scale`, and then grows as a logarithm.
    """

    scale: float

    def loss_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        squares = (values / self.scale) ** 2
        return self.scale**2 * np.log1p(squares), 2 * values / (1 + squares)


class Median(Continuous):
    """The values of a model of the median, under the absolute error."""

    def loss_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        return np.abs(values), np.sign(values)

    def working(self, target: Target, raw: Floats, noise: float | None) -> Floats:
        """Return values whose mean error is the median one, and as uncertain as that.

        This is the median's recentred influence function (Firpo et al. 2009).
        """
        errors = self.link(target) - raw
        low, middle, high = np.quantile(errors, [0.25, 0.5, 0.75])
        sides = np.sign(errors - middle)
        return raw + middle + (high - low) * (sides - sides.mean())


@dataclass(eq=False)
class Transformed(Continuous):
    """The values of a model that was fitted to their `transformer`, such as a log."""

    transformer: Any

    def link(self, prediction: Floats) -> Floats:
        with np.errstate(all="ignore"):
            raw = np.asarray(self.transformer.transform(prediction[:, None]))
        if not (is_finite := np.isfinite(raw[:, 0])).all():
            raise ValueError(
                "The model's transformer of the target has no value for "
                f"{format_names(prediction[~is_finite], 3)}. Drop those rows."
            )
        return raw

    def inverse(self, raw: Floats) -> Floats:
        return np.asarray(self.transformer.inverse_transform(raw))[:, 0]

    def relevant(self, target: Target, prediction: Floats) -> Floats:
        return (self.link(prediction) - self.link(target))[:, 0]


def tamed(errors: Floats, noise: float | None = None) -> Floats:
    """Bring in the few wildest of a column of errors, whose usual variance is `noise`.

    Many large ones are the target's true tail, as with costs that are mostly zero.
    """
    clipped, ordered = clip_outliers(errors), np.sort(errors[:, 0])
    n_wild = min(1 + len(errors) // 500, (len(errors) - 1) // 2)
    reach = np.median(errors) + 10 * np.sqrt(noise or 0) * np.array([-1, 1])
    low = min(clipped.min(), ordered[n_wild], reach[0])
    return errors.clip(low, max(clipped.max(), ordered[-1 - n_wild], reach[1]))


def _varies(values: Floats, sites: Sites) -> Mask:
    low, high = sites.range(values)
    return high - low > 1e-13 * np.abs(high)
