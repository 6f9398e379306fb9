"""Adapt a model of counts or of times to an event, by a factor on its rates."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import indexable
from sklearn.utils.validation import check_is_fitted

from .._core._checks import count_rows
from .._core._nested import unwrap
from .._core._persistence import fitted_aside
from .._core._quiet import warn
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._text import format_number
from .._core._types import Floats, Indices, MatrixLike
from .._outcomes import (
    Counts,
    DiscreteTimeSurvival,
    as_hazards,
    as_risks,
    explained_deviance,
    exposure_for,
    nonconformity_of,
    responder_of,
)
from ..exceptions import EnvironmentWarning
from ..metrics import _Conformal
from ..metrics._summary import LEVEL_VARIANCE
from ..preprocessing import read_amounts
from ._base import _BaseAdapted
from ._errors import BORROWED_ROWS
from ._steps import Adaptation, describe_sample, has_small_cell, is_tiny

# As many local rows are as telling of the dispersion as a Poisson count's is usual.
_USUAL_ROWS = 3
# Sites seldom differ by this factor, and units always do: a week has seven days.
_SUSPECT_FACTOR = 5


class _ByFactor(_BaseAdapted):
    _unit_of: ClassVar[str]

    def _known_errors(self) -> Any:
        """Return the errors that the original has made in new environments, if any."""
        return self._validated or getattr(unwrap(self.estimator)[1], "_errors", None)

    def _weigh(
        self,
        observed: Floats,
        expected: Floats,
        site: Sites,
        errors: Any,
        dispersion: float = 1,
        *,
        is_withheld: bool,
    ) -> float:
        """Return the mean of a gamma posterior, and note what it rests on."""
        variance = getattr(errors, "level_variance", None)
        noise = dispersion * site.design_effect(observed - expected)[0]
        borrowed = noise / (variance or LEVEL_VARIANCE)
        factor = float((observed.sum() + borrowed) / (expected.sum() + borrowed))
        source = "how much the held-out environments differed"
        if variance is None:
            source = "a default spread between environments, as the model has none"
        change = (
            f"{factor:.2f}, as {observed.sum():,.0f} events were seen where "
            f"{format_number(expected.sum())} were expected"
        )
        if is_withheld:
            change = "a factor, from the events that were seen and expected"
        reason = f"is multiplied by {change}. They were weighed against {source}."
        if max(factor, 1 / factor) > _SUSPECT_FACTOR:
            doubt = (
                "is more than sites usually differ by. Check that "
                f"{self._unit_of} in the same unit as in training."
            )
            reason += f" That factor {doubt}"
            warn(f"A factor of {factor:.2g} {doubt}", EnvironmentWarning, stacklevel=5)
        self._reasons.append(reason)
        return factor

    def _report(
        self, n_rows: int, site: Sites, what: list[str], *, is_withheld: bool
    ) -> None:
        n_labels = len(site.index)
        reasons = [f"{a} {b}" for a, b in zip(what, self._reasons, strict=False)]
        headline = f"The model was adapted on {describe_sample(n_rows, site)}."
        if not n_labels:
            headline = "A rate can't be adapted without labels, so it stays as it was."
        notes = [{"step": "factor", "taken": True, "reason": text} for text in reasons]
        self.adaptation_ = Adaptation(
            [headline, *reasons],
            {"steps": notes},
            steps=["factor"] * bool(n_labels),
            n_rows=n_rows,
            n_labels=n_labels,
            _suppressed={"steps": notes} if is_withheld else {},
        )
        del self._reasons


class AdaptedRate(RegressorMixin, _ByFactor):
    """A fitted model of counts, whose rates `skinv.adapt` has multiplied by a factor.

    Its parameters are those of `AdaptedClassifier`.

    Attributes
    ----------
    factor_ : float
    adaptation_ : Adaptation

    See Also
    --------
    skinv.adapt : Makes it.
    AdaptedSurvival : The same for times to an event.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.dummy import DummyRegressor
    >>> from skinv import adapt
    >>> one_a_year = DummyRegressor().fit([[0]], [1])
    >>> local = adapt(one_a_year, np.zeros((50, 1)), [30] * 50, exposure=[10] * 50)
    >>> local.predict([[0]], exposure=2).round()
    array([6.])
    """

    __metadata_request__fit = {"subjects": True, "exposure": True, "groups": True}
    __metadata_request__predict = {"exposure": True, "groups": True}
    __metadata_request__score = {"sample_weight": True, "exposure": True}
    _takes_exposure = True
    _unit_of = "the counts and any exposure are"

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Adapt the original model anew, as `skinv.adapt` does."""
        with fitted_aside(self) as model:
            model._fit(X, y, subjects, exposure, groups)
        return self

    def _fit(
        self, X: MatrixLike, y: Any, subjects: Any, exposure: Any, groups: Any
    ) -> None:
        model, inputs = self._start(X, groups)
        errors = self._known_errors()
        n_rows = count_rows(X)
        self._reasons: list[str] = []
        own = getattr(unwrap(self.estimator)[1], "_outcome", None)
        needs_one = exposure is not None or getattr(own, "has_exposure", False)
        self._outcome = outcome = Counts(has_exposure=needs_one)
        y = read_amounts(y, outcome.task)
        rows, target = outcome.read_labelled(y, n_rows, exposure)
        self.factor_, self._errors = 1.0, errors and errors.usual
        if self._as_known:
            self._errors = model._known.errors
        site = Sites.single(0)
        is_withheld = False
        if len(rows):
            responder_of(outcome).check_model(self.estimator)
            site = _labelled(X, rows, subjects, target)
            rates = responder_of(outcome).predict(model, inputs)[rows]
            expected = responder_of(outcome).exposed(rates, target).clip(1e-30)
            observed = target["count"]
            level = expected * (observed.sum() + 0.5) / expected.sum()
            spread = np.sum((observed - level) ** 2) / level.mean()
            dispersion = (spread + _USUAL_ROWS) / (len(rows) - 1 + _USUAL_ROWS)
            # A sum of counts doesn't tell how many subjects have none.
            is_withheld = is_tiny(site) or is_tiny(site.take(observed > 0))
            self.factor_ = self._weigh(
                observed, expected, site, errors, dispersion, is_withheld=is_withheld
            )
            self._calibrate(target, self.factor_ * expected, site)
        self._report(n_rows, site, ["The rate"], is_withheld=is_withheld)

    def _calibrate(self, target: NDArray[Any], expected: Floats, site: Sites) -> None:
        """Join the local errors with those elsewhere, which count as a few rows."""
        known = (
            self._errors
            if self._errors and isinstance(self._errors.outcome, Counts)
            else None
        )
        outcome = (
            known.outcome
            if known
            else nonconformity_of(Counts()).fitted_outcome(target, expected)
        )
        scores = nonconformity_of(outcome).scores(target, expected)
        weights = np.full(
            len(scores), 1 / site.design_effect(target["count"] - expected)[0]
        )
        if known:
            scores = np.r_[scores, known.scores]
            weights = np.r_[weights, BORROWED_ROWS * np.diff(known.levels, prepend=0)]
        self._errors = _Conformal.of(outcome, scores, weights, 0)

    def _learnt(self) -> list[Any]:
        return [self.factor_]

    def predict(
        self,
        X: MatrixLike,
        exposure: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Floats:
        """Return the expected counts. If it learnt from an exposure, it needs one."""
        served = self._bound(X, groups)._served
        rates = self.factor_ * responder_of(self._outcome).predict(*served)
        return rates * exposure_for(
            type(self).__name__, self._outcome, exposure, len(rates)
        )

    def predict_interval(
        self,
        X: MatrixLike,
        coverage: float = 0.9,
        *,
        groups: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Floats:
        """Return whole numbers between which that share of the counts here lie."""
        expected = self.predict(X, exposure, groups=groups)
        return self._conformal().region(expected, 1, coverage)

    def score(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> float:
        """Return the share of the Poisson deviance that is explained."""
        return explained_deviance(y, self.predict(X, exposure), exposure, sample_weight)


class AdaptedSurvival(_ByFactor):
    """A fitted survival model, whose hazards `skinv.adapt` has multiplied by a factor.

    Its parameters are those of `AdaptedClassifier`.

    Attributes
    ----------
    factors_ : dict of float by cause
    horizon_ : float
        The original's, or else the middle one of the times that it knows.
    causes_ : tuple of int
    adaptation_ : Adaptation

    See Also
    --------
    skinv.adapt : Makes it.
    AdaptedRate : The same for counts.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skinv import AutoSurvival, adapt
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(900, 1))
    >>> y = pd.DataFrame({"time": rng.exponential(size=900), "event": 1})
    >>> model = AutoSurvival(effort="quick").fit(X, y, groups=np.arange(900) % 3)
    >>> round(adapt(model, X, y.assign(time=y["time"] / 2)).factors_[1])
    2
    """

    _unit_of = "the times are"

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Adapt the original model anew, as `skinv.adapt` does."""
        with fitted_aside(self) as model:
            model._fit(X, y, subjects, groups)
        return self

    def _fit(self, X: MatrixLike, y: Any, subjects: Any, groups: Any) -> None:
        served = self._start(X, groups)
        errors = self._known_errors()
        n_rows = count_rows(X)
        self._reasons: list[str] = []
        self._course = course = _course_of(unwrap(self.estimator)[1])
        self.horizon_, self.causes_ = course.horizon, course.causes
        self.factors_, rows = dict.fromkeys(course.causes, 1.0), np.arange(0)
        if y is not None:
            rows, target = course.read_labelled(y, n_rows)
        site = Sites.single(0)
        is_withheld = False
        if len(rows):
            site = _labelled(X, rows, subjects, target)
            events = course.grid.events(target)
            causes = events @ np.array(course.causes)  # 0 for none
            # One cause's count would give another's away, so all go together.
            is_withheld = has_small_cell(site, causes)
            hazards = as_hazards(responder_of(course).predict(*served)[rows])
            expected = course.grid.cumulative_hazards(hazards, target)
            for cause, seen, accrued in zip(
                course.causes, events.T, expected.T, strict=True
            ):
                self.factors_[cause] = self._weigh(
                    seen, accrued, site, errors, is_withheld=is_withheld
                )
        names = [f"The hazard of cause {cause}" for cause in course.causes]
        if len(names) == 1:
            names = ["The hazard"]
        self._report(n_rows, site, names, is_withheld=is_withheld)
        if len(rows):
            self._tell_of_late_rows(target["time"], causes, site)

    def _tell_of_late_rows(self, times: Floats, causes: Indices, site: Sites) -> None:
        end = self._course.times[-1]
        is_late = times > end
        if not is_late.any():
            return
        number = f"{is_late.sum():,}"
        # With the events, their number also gives that of the rows censored earlier.
        if has_small_cell(site, np.where(is_late, 0, 1 + causes)):
            number = "Some"
        text = (
            f"{number} rows go on beyond the model's follow-up, and count as censored "
            f"at {end:g}."
        )
        self.adaptation_.findings.append(text)
        if is_late.mean() > 0.5:
            warn(f"{text} Is the time in its unit?", EnvironmentWarning, 6)

    def _learnt(self) -> list[Any]:
        return [*self.factors_.values()]

    def predict_risk(
        self,
        X: MatrixLike,
        times: ArrayLike,
        cause: int = 1,
        groups: ArrayLike | None = None,
    ) -> Floats:
        """Return the chance of that cause by each time, as `AutoSurvival` does."""
        check_is_fitted(self)
        times = self._course.grid.check_times(times, cause)
        hazards = as_hazards(
            responder_of(self._course).predict(*self._bound(X, groups)._served)
        )
        hazards *= np.array([*self.factors_.values()])[:, None]
        return self._course.grid.risks_at(as_risks(hazards), times, cause)

    def predict(self, X: MatrixLike, groups: ArrayLike | None = None) -> Floats:
        """Return the risk of the first cause by ``horizon_``."""
        check_is_fitted(self)
        return self.predict_risk(X, self.horizon_, self.causes_[0], groups)[:, 0]


def _labelled(
    X: MatrixLike, rows: Indices, subjects: Any, target: NDArray[Any]
) -> Sites:
    site = Sites.single(count_rows(X), subjects).take(rows)
    return site.with_duplicates(take_rows(indexable(X)[0], rows), target)


def _course_of(model: BaseEstimator) -> DiscreteTimeSurvival:
    """Return the times at which the model's risks are known."""
    if hasattr(model, "follow_up_"):
        return model._outcome
    if not hasattr(model, "predict_survival_function"):
        raise TypeError(
            f"adapt needs a model's risks over time, which {type(model).__name__} "
            "doesn't give. Adapt an AutoSurvival, or a model with a survival function."
        )
    times = np.quantile(model.unique_times_, np.linspace(0, 1, 201), method="nearest")
    return DiscreteTimeSurvival(
        horizon=float(times[100]), times=np.unique(np.r_[0, times])
    )
