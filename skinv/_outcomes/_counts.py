"""A count of events over an exposure, under the Poisson deviance."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, stats
from sklearn.utils import check_array

from .._core._checks import check_labels, labelled_rows
from .._core._columns import as_fields, clip_outliers
from .._core._nested import takes_exposure, through, wrapped
from .._core._sites import Sites
from .._core._sklearn import take_params
from .._core._text import format_names
from .._core._types import Floats, Indices, MatrixLike
from ._base import Metric, Outcome, Responses, Target, Words
from ._estimates import Measures, _Estimates, event_losses, steadied
from ._positive import Positive

_STEPS = 30


@dataclass(eq=False)
class Counts(Positive):
    """A target has a "count" and an "exposure", and a prediction is the expected count.

    Models respond with rates. A count's variance is its mean, plus `excess` times the
    square of that.
    """

    power: float = 1
    excess: float = 0.0
    has_exposure: bool = False

    task, scoring, has_rates = "counts", "neg_mean_poisson_deviance", True
    metrics = {
        "mean_poisson_deviance": Metric(-1, "error of the counts; less is better"),
        "observed_over_expected": Metric(0, "above 1, predictions run too low", 1),
        "slope": Metric(0, "below 1, predictions are too extreme", 1),
    }
    headlines = criteria = ["mean_poisson_deviance"]
    calibration = "observed_over_expected", "slope"

    def encode(self, y: Any, exposure: Any = None) -> Target:
        counts = super().encode(y)
        exposure = read_exposure(exposure, len(counts))
        if np.any(is_absurd := (exposure == 0) & (counts > 0)):
            raise ValueError(
                f"The exposure is 0 in {is_absurd.sum():,} rows whose count is above "
                f"0, first at position {is_absurd.argmax()}. Correct or drop those "
                "rows."
            )
        least = 1e-12 * (exposure.mean() or 1)
        return as_fields(count=counts, exposure=exposure.clip(least))

    def read_labelled(
        self, y: Any, n_rows: int, exposure: Any = None
    ) -> tuple[Indices, Target]:
        rows, counts = labelled_rows(y, n_rows)
        exposure = take_params(np.arange(n_rows), {"exposure": exposure}, rows)[
            "exposure"
        ]
        if not len(rows):
            return rows, rows
        return rows, self.encode(
            counts, exposure_for("model", self, exposure, len(rows))
        )

    def decode(self, target: Target) -> Floats:
        return target["count"]

    def metadata(self, target: Target) -> dict[str, Any]:
        return {"exposure": target["exposure"]} if self.has_exposure else {}

    def for_encoder(self, target: Target) -> Target:
        return as_fields(count=target["count"], rate=rates(target))

    def columns(self, target: Target) -> Floats:
        return target["count"][:, None]

    def exposures(self, target: Target) -> Floats:
        return target["exposure"]

    def contrasts(self, target: Target) -> Floats:
        tamed = clip_outliers(rates(target))
        return tamed[:, None] / (tamed.std() or 1)

    @property
    def marginal(self) -> Outcome:
        return Positive(1)

    def is_learnable(self, target: Target) -> bool:
        return bool(target["count"].any())

    def check_learnable(self, target: Target) -> None:
        if not self.is_learnable(target):
            raise ValueError("Every count in y is 0, so there is no rate to learn.")

    def for_choosing(self, target: Target) -> Outcome:
        return self

    def check_model(self, model: Any) -> None:
        for part in wrapped(model):
            own = getattr(vars(part).get("_outcome"), "has_exposure", self.has_exposure)
            if own != self.has_exposure:
                raise _mismatch(part, own)

    def responses(self, model: Any, X: MatrixLike, methods: Any = None) -> Responses:
        if takes_exposure(model):
            model, X = through(model, X)
            return {"predict": model.predict(X, exposure=1)}
        return super().responses(model, X)

    def as_responses(self, prediction: Floats) -> Responses:
        return {"predict": prediction}

    def exposed(self, prediction: Floats, target: Target) -> Floats:
        return prediction * target["exposure"]

    def read(self, given: Any, name: str) -> Responses:
        found = super().read(given, name)
        if found["predict"].min() < 0:
            raise ValueError(f"{name} must be expected counts, but some are negative.")
        return found

    def bounds(self, target: Target) -> tuple[float, float]:
        """Return the least and the greatest rate that it makes sense to predict."""
        return 1e-3 * mean_rate(target), rates(target).max()

    def confine(self, prediction: Floats, target: Target) -> Floats:
        return prediction.clip(1e-30, target["count"].max() * 10)

    def baseline(self, target: Target) -> Floats:
        return mean_rate(target) * target["exposure"]

    def loss_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        return Positive(1).loss_and_slope(target["count"], values)

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def measure(self, target: Target, responses: Responses, sites: Sites) -> Measures:
        expected = responses["predict"].astype(np.float64).clip(1e-30)
        losses = self.loss(target, expected).clip(0)
        return {
            "mean_poisson_deviance": event_losses(losses, sites),
            "observed_over_expected": _ratios(target["count"], expected, sites),
            "slope": _slopes(target, expected, sites),
        }

    def influence(
        self, metric: str, target: Target, responses: Responses, sites: Sites
    ) -> Floats:
        losses = self.loss(target, responses["predict"])
        return sites.centre(losses) / sites.sizes[sites.index]

    def observed_expected(
        self, target: Target, prediction: Floats
    ) -> tuple[Floats, Floats]:
        return target["count"], prediction

    def level_errors(
        self, target: Target, prediction: Floats, sites: Sites
    ) -> tuple[Floats, Floats]:
        counts = target["count"]
        ratios = sites.sum(prediction) / sites.sum(counts).clip(0.5)
        means = np.maximum(sites.mean(prediction), sites.mean(counts))
        return np.log(ratios), means * _dispersion(counts, prediction, sites)

    def releveled(self, target: Target, prediction: Floats, sites: Sites) -> Floats:
        ratios = sites.sum(target["count"]) / sites.sum(prediction)
        return prediction * ratios[sites.index]

    def for_regions(self, target: Target, prediction: Floats) -> Outcome:
        """Find the negative binomial distribution that fits best."""
        counts, means = target["count"].round(), prediction.clip(1e-9)

        def misfit(log_excess: float) -> float:
            size = np.exp(-log_excess)
            return -stats.nbinom.logpmf(counts, size, size / (size + means)).sum()

        best = optimize.minimize_scalar(misfit, bounds=(-12, 4), method="bounded").x
        return replace(self, excess=float(np.exp(best)))

    def _steadied(self, counts: Floats) -> Floats:
        """Take counts to the scale on which their noise is alike at every mean."""
        return np.arcsinh(np.sqrt(self.excess * counts))

    def nonconformity(self, target: Target, prediction: Floats) -> Floats:
        return np.abs(self._steadied(target["count"]) - self._steadied(prediction))

    def region(self, prediction: Floats, limits: Any, lowest: float) -> Floats:
        low, high = (
            np.sinh((self._steadied(prediction) + side * limits).clip(0)) ** 2
            / self.excess
            for side in (-1, 1)
        )
        # The slack keeps a count that lies on the limit.
        low, high = np.ceil(low - 1e-9) + 0.0, np.floor(high + 1e-9)
        nearest = prediction.round()
        return np.column_stack([np.minimum(low, nearest), np.maximum(high, nearest)])

    @property
    def words(self) -> Words:
        methods = (
            "The deviance is Poisson's. Observed/expected has a quasi-Poisson "
            "interval, and the slope, that of a Poisson regression on the predicted "
            "log rate, a robust one."
        )
        pooling = "The deviance and observed/expected were pooled as logarithms."
        if self.has_exposure:
            return Words("deviance", "the rate", "count", methods, pooling, "rates")
        return Words("deviance", "the count", "count", methods, pooling, "counts")

    def column_names(self, *, short: bool = False) -> list[str]:
        if self.has_exposure:
            return ["rate"]
        return ["mean" if short else "mean count"]

    def shown_prediction(self, target: Target) -> tuple[int, str]:
        return 0, "Rate per unit of exposure" if self.has_exposure else "Expected count"

    def subject(self, name: str | None) -> str:
        over = " over each row's exposure" * self.has_exposure
        return f"the count of {name or 'events'}{over}"


def read_exposure(exposure: Any, n_rows: int) -> Floats:
    """Return one for each row. None is 1, and one number stands for all."""
    if exposure is None or isinstance(exposure, int | float | np.number):
        exposure = np.full(n_rows, 1 if exposure is None else exposure)
    exposure = check_labels(exposure, "exposure", n_rows)
    values = check_array(exposure, ensure_2d=False, dtype=float, input_name="exposure")
    if values.min() < 0:
        raise ValueError(
            f"The exposure holds {format_names(np.unique(values[values < 0]), 3)}, but "
            "can't be negative. Pass it as it is, and not its logarithm."
        )
    return values


def exposure_for(model: Any, outcome: Outcome, exposure: Any, n_rows: int) -> Floats:
    """Read the exposure of new rows, which a model that learnt from one must get."""
    is_needed, values = (
        getattr(outcome, "has_exposure", False),
        read_exposure(exposure, n_rows),
    )
    if exposure is None if is_needed else np.any(values != 1):
        raise _mismatch(model, is_needed)
    return values


def _mismatch(model: Any, had_exposure: bool) -> ValueError:
    name = model if isinstance(model, str) else type(model).__name__
    if not had_exposure:
        return ValueError(f"This {name} was fitted without an exposure, so takes none.")
    return ValueError(
        f"This {name} was fitted with an exposure, so pass each row's, or exposure=1 "
        "for the rates. Inside a search or a Pipeline, scikit-learn hands it on only "
        "after sklearn.set_config(enable_metadata_routing=True)."
    )


def explained_deviance(y: Any, expected: Floats, exposure: Any, weights: Any) -> float:
    """Return the share of the deviance of one common rate that is gone."""
    target = (outcome := Counts()).encode(y, exposure)
    rate = np.average(target["count"], weights=weights)
    rate /= np.average(target["exposure"], weights=weights)
    ours, common = (
        np.average(outcome.loss(target, each), weights=weights)
        for each in (expected, rate * target["exposure"])
    )
    return float(1 - ours / common)


def rates(target: Target) -> Floats:
    return target["count"] / target["exposure"]


def mean_rate(target: Target) -> float:
    return target["count"].sum() / target["exposure"].sum()


def _own_errors(counts: Floats, expected: Floats, sites: Sites) -> Floats:
    """Return the errors about each environment's own level."""
    return counts - expected * (sites.sum(counts) / sites.sum(expected))[sites.index]


def _dispersion(
    counts: Floats, expected: Floats, sites: Sites, inflation: Any = 1
) -> Floats:
    """Return the variance of each environment's total count over its mean."""
    observed = sites.sum(counts)
    sizes = sites.sizes
    squares = sites.sum(_own_errors(counts, expected, sites) ** 2)
    own = squares * inflation / observed / (sizes - 1)
    return np.fmax(1, steadied(own, sizes, np.minimum(sizes - 1, observed)) * sizes)


def _ratios(counts: Floats, expected: Floats, sites: Sites) -> _Estimates:
    observed, total, sizes = sites.sum(counts), sites.sum(expected), sites.sizes
    inflation = sites.inflation(_own_errors(counts, expected, sites))
    dispersion = _dispersion(counts, expected, sites, inflation)
    events = observed / dispersion
    low, high = stats.gamma.ppf([[0.025], [0.975]], [events, events + 1])
    low, high = (np.nan_to_num(end) * dispersion / total for end in (low, high))
    centres, variances = np.log((observed + 0.5) / total), dispersion / (observed + 0.5)
    parts = observed / total, low, high, centres, variances
    return _Estimates(*parts, sizes, "log of a count")


def _slopes(target: Target, expected: Floats, sites: Sites) -> _Estimates:
    """Regress on the log rate by Newton's method, with the intercept profiled out."""
    counts, x = target["count"], sites.centre(np.log(expected / target["exposure"]))
    slope, observed, index = np.ones(len(sites)), sites.sum(counts), sites.index
    for _ in range(_STEPS):
        means = target["exposure"] * np.exp(slope[index] * x)
        means *= (observed / sites.sum(means))[index]
        deviations = x - (sites.sum(means * x) / observed)[index]
        information = sites.sum(means * deviations**2)
        scores = (counts - means) * deviations
        step = np.nan_to_num(sites.sum(scores) / information)
        slope += step.clip(-0.5, 0.5)
    is_defined = (np.abs(step) < 1e-6) & (information > 1e-12 * observed)
    variances = sites.sum(scores**2) * sites.inflation(scores) / information**2
    variances = np.maximum(variances * sites.sizes / (sites.sizes - 2), 1 / information)
    slope, variances = (np.where(is_defined, v, np.nan) for v in (slope, variances))
    freedom = (sites.sizes - 2).clip(0)
    found = _Estimates.of_normals(slope, variances, sites.sizes, freedom=freedom)
    return replace(found, is_linear=True)
