"""The models that `adapt` returns for counts and for times to an event.

The *original* is the fitted model that the user passed to `adapt`. Both classes
multiply the original's rate of events by a factor: the site's observed events over its
expected events, shrunk towards 1. `FactorStep` computes that factor. The classes differ
in how they count the events, and in their predict methods.

The base class's `_fit` reads the rows and labels, and then calls `_outcome_of` and
`_take_steps`. It hands over a `LocalSample` of the site's labelled rows, and a
`Recorder`, which collects the sentences of ``adaptation_``.

To predict, ``self._bound(X, groups)._served`` gives a pair: the model inside the
original, and the rows as they reach that model after any transformers. The call also
warns if the rows come from another site.
"""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from .._core._nested import unwrap
from .._core._persistence import fitted_aside
from .._core._types import Floats, Indices, MatrixLike
from .._outcomes import (
    Counts,
    DiscreteTimeSurvival,
    Outcome,
    as_hazards,
    as_risks,
    explained_deviance,
    exposure_for,
    nonconformity_of,
    responder_of,
)
from ..metrics import _Conformal
from ._base import _BaseAdapted
from ._conformal import borrow_quantiles, calibrate, score_rows
from ._factor import FactorStep, errors_at_new_sites, estimate_dispersion
from ._original import Original
from ._record import Recorder, has_few_subjects, has_small_cell
from ._sample import LocalSample

# The first sentence of ``adaptation_`` if there were no labels.
_NEEDS_LABELS = "A rate can't be adapted without labels, so it stays as it was."
# Another library's survival curves have a step at every distinct time in the training
# rows, which would take too much memory. So the curves are read only at the ends of
# this many intervals.
_N_INTERVALS = 200
# Another library's regressor may predict a rate of 0 or less. Expected counts are
# raised to this tiny number, which makes it safe to divide by them.
_MIN_EXPECTED_COUNT = 1e-30


class AdaptedRate(RegressorMixin, _BaseAdapted):
    """A fitted model of counts, whose rates `skinv.adapt` has multiplied by a factor.

    The factor is the site's observed events over its expected ones, shrunk towards 1 by
    a gamma-Poisson model. The parameters are those of `AdaptedClassifier`.

    Attributes
    ----------
    factor_ : float
        What every rate is multiplied by.
    adaptation_ : Adaptation
        What was changed, and why.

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

    _takes_exposure = True  # so callers pass an exposure to `predict`
    _headline_if_unchanged = _NEEDS_LABELS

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
            model._fit(X, y, groups, subjects=subjects, exposure=exposure)
        return self

    def _outcome_of(self, model: BaseEstimator, exposure: ArrayLike | None) -> Counts:
        """Return counts, with an exposure if this fit or the original's had one."""
        _, innermost = unwrap(model)
        trained_on = getattr(innermost, "_outcome", None)
        had_exposure = getattr(trained_on, "has_exposure", False)
        return Counts(has_exposure=exposure is not None or had_exposure)

    def _take_steps(
        self, original: Original, sample: LocalSample, recorder: Recorder
    ) -> None:
        """Set ``factor_``, and `_errors`, the intervals' conformal calibration."""
        self.factor_ = 1.0
        self._errors = _original_calibration(original)
        if sample.n_labels == 0:
            return

        responder = responder_of(self._outcome)
        responder.check_model(self.estimator)
        rates = responder.predict(original.model, original.inputs)[sample.rows]
        # `exposed` multiplies each rate by its row's exposure, if there is one.
        expected = responder.exposed(rates, sample.target).clip(_MIN_EXPECTED_COUNT)
        observed = sample.target["count"]

        # The record quotes the total of the counts, unless that total is a small cell.
        # A total doesn't reveal how many subjects had no event. So it is withheld only
        # if there are few subjects in all, or few subjects with an event.
        site = sample.site
        with_events = site.take(observed > 0)
        is_small_cell = has_few_subjects(site) or has_few_subjects(with_events)
        recorder.withholds_figures = is_small_cell
        step = FactorStep(
            original, site, recorder, quantities="the counts and any exposure"
        )
        dispersion = estimate_dispersion(observed, expected)
        self.factor_ = step.estimate("The rate", observed, expected, dispersion)
        self._errors = _calibrate_counts(sample, self.factor_ * expected, self._errors)

    def _learnt_numbers(self) -> list[ArrayLike]:
        """Return the fitted numbers that go into ``model_id_``."""
        return [self.factor_]

    def predict(
        self,
        X: MatrixLike,
        exposure: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Floats:
        """Return the expected counts.

        `exposure` is required if the model was fitted or adapted with an exposure.
        """
        model, inputs = self._bound(X, groups)._served
        rates = self.factor_ * responder_of(self._outcome).predict(model, inputs)
        name = type(self).__name__
        return rates * exposure_for(name, self._outcome, exposure, len(rates))

    def predict_interval(
        self,
        X: MatrixLike,
        coverage: float = 0.9,
        *,
        groups: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Floats:
        """Return conformal intervals, in whole numbers, for the counts at this site."""
        expected = self.predict(X, exposure, groups=groups)
        # A scale of 1 means that the nonconformity scores are not rescaled by row.
        return self._conformal().region(expected, scales=1, coverage=coverage)

    def score(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> float:
        """Return the share of the Poisson deviance that is explained."""
        return explained_deviance(y, self.predict(X, exposure), exposure, sample_weight)


def _original_calibration(original: Original) -> _Conformal | None:
    """Return the conformal calibration of the original's intervals, or else None."""
    if original.is_known_site:
        # An automatic estimator has a separate calibration for the sites that it knows.
        return original.model._known.errors
    errors = errors_at_new_sites(original)
    # `usual` is the calibration for one new row, as opposed to a whole new site.
    return None if errors is None else errors.usual


def _calibrate_counts(
    sample: LocalSample, expected: Floats, elsewhere: _Conformal | None
) -> _Conformal:
    """Return a conformal calibration for the adapted `expected` counts.

    It pools the local nonconformity scores with the scores in `elsewhere`, the
    original's calibration. Those *borrowed* scores get a small weight, and steady the
    quantiles while there are few labels. One factor overfits so little that the local
    scores are not cross-validated.
    """
    target = sample.target
    outcome: Outcome
    if elsewhere is not None and isinstance(elsewhere.outcome, Counts):
        # A score depends on the overdispersion, which the outcome holds. So the local
        # scores must use the same outcome as the borrowed scores.
        outcome = elsewhere.outcome
        borrowed = [borrow_quantiles(elsewhere)]
    else:
        # There is nothing to borrow: a plain regressor's scores are on another scale.
        # The overdispersion is then estimated from the local counts.
        outcome = nonconformity_of(Counts()).fitted_outcome(target, expected)
        borrowed = []
    (design_effect,) = sample.site.design_effect(target["count"] - expected)
    local = score_rows(outcome, target, expected, weight=1 / design_effect)
    return calibrate(outcome, lower_bound=0, sources=[local, *borrowed])


class AdaptedSurvival(_BaseAdapted):
    """A fitted survival model, whose hazards `skinv.adapt` has multiplied by a factor.

    Each cause's factor is the site's observed events over its expected ones, shrunk
    towards 1 by a gamma-Poisson model. The parameters are those of `AdaptedClassifier`.

    Attributes
    ----------
    factors_ : dict of float by cause
        What each cause's hazard is multiplied by, at all times.
    horizon_ : float
        The original's horizon, or else the median of the distinct times in its training
        rows.
    causes_ : tuple of int
        The codes of the events.
    adaptation_ : Adaptation
        What was changed, and why.

    See Also
    --------
    skinv.adapt : Makes it.
    AdaptedRate : The same for counts.

    Examples
    --------
    Events come twice as fast at the new site.

    >>> import numpy as np
    >>> import pandas as pd
    >>> from skinv import AutoSurvival, adapt
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1))
    >>> y = pd.DataFrame({"time": rng.exponential(size=300), "event": 1})
    >>> model = AutoSurvival(effort="quick").fit(X, y, groups=np.arange(300) % 2)
    >>> round(adapt(model, X, y.assign(time=y["time"] / 2)).factors_[1])
    2
    """

    _outcome: DiscreteTimeSurvival

    _headline_if_unchanged = _NEEDS_LABELS

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Adapt the original model anew, as `skinv.adapt` does."""
        with fitted_aside(self) as model:
            model._fit(X, y, groups, subjects=subjects)
        return self

    def _outcome_of(
        self, model: BaseEstimator, exposure: ArrayLike | None
    ) -> DiscreteTimeSurvival:
        """Return an outcome with the grid of times on which the risks are read."""
        _, model = unwrap(model)
        # Only `AutoSurvival` has this attribute, and its outcome already has a grid.
        is_auto_survival = hasattr(model, "follow_up_")
        if is_auto_survival:
            return model._outcome
        if not hasattr(model, "predict_survival_function"):
            raise TypeError(
                f"adapt needs a model's risks over time, which {type(model).__name__} "
                "doesn't give. Adapt an AutoSurvival, or a model with a survival "
                "function."
            )
        # scikit-survival's models list their distinct training times in
        # `unique_times_`. The grid is 0 and evenly spaced quantiles of those times.
        probabilities = np.linspace(0, 1, _N_INTERVALS + 1)
        times = np.quantile(model.unique_times_, probabilities, method="nearest")
        median_time = float(times[_N_INTERVALS // 2])
        grid_times = np.unique(np.r_[0, times])
        return DiscreteTimeSurvival(horizon=median_time, times=grid_times)

    def _take_steps(
        self, original: Original, sample: LocalSample, recorder: Recorder
    ) -> None:
        """Estimate a factor for each cause. Without labels, every factor is 1."""
        outcome = self._outcome
        self.horizon_ = outcome.horizon
        self.causes_ = outcome.causes
        self.factors_ = dict.fromkeys(outcome.causes, 1.0)
        if sample.n_labels == 0:
            return

        # A row's expected number of events is its cumulative hazard over its time at
        # risk. `expected` and `observed` have the shape (rows, causes).
        risks = responder_of(outcome).predict(original.model, original.inputs)
        hazards = as_hazards(risks[sample.rows])
        expected = outcome.grid.cumulative_hazards(hazards, sample.target)
        observed = outcome.grid.events(sample.target)

        # If any cause's count is a small cell, the record withholds the counts of all
        # causes, since the others would reveal that count by subtraction.
        row_causes = observed @ np.array(outcome.causes)  # 0 for no event
        recorder.withholds_figures = has_small_cell(sample.site, row_causes)
        step = FactorStep(original, sample.site, recorder, quantities="the times")
        for i, cause in enumerate(outcome.causes):
            name = "The hazard"
            if len(outcome.causes) > 1:
                name += f" of cause {cause}"
            self.factors_[cause] = step.estimate(name, observed[:, i], expected[:, i])
        _record_late_rows(sample, row_causes, outcome.times[-1], recorder)

    def _learnt_numbers(self) -> list[ArrayLike]:
        """Return the fitted numbers that go into ``model_id_``."""
        return list(self.factors_.values())

    def predict_risk(
        self,
        X: MatrixLike,
        times: ArrayLike,
        cause: int = 1,
        groups: ArrayLike | None = None,
    ) -> Floats:
        """Return the chance of that cause by each time, as `AutoSurvival` does."""
        check_is_fitted(self)
        grid = self._outcome.grid
        times = grid.check_times(times, cause)
        model, inputs = self._bound(X, groups)._served
        hazards = as_hazards(responder_of(self._outcome).predict(model, inputs))
        factors = np.array(list(self.factors_.values()))
        hazards *= factors[:, None]  # the hazards' shape is (rows, causes, intervals)
        return grid.risks_at(as_risks(hazards), times, cause)

    def predict(self, X: MatrixLike, groups: ArrayLike | None = None) -> Floats:
        """Return the risk of the first cause by ``horizon_``."""
        check_is_fitted(self)
        return self.predict_risk(X, self.horizon_, self.causes_[0], groups)[:, 0]


def _record_late_rows(
    sample: LocalSample, row_causes: Indices, end: float, recorder: Recorder
) -> None:
    """Record how many rows outlast the model's follow-up, which stops at `end`.

    `row_causes` has the cause of each row's event, or 0 if the row has no event.
    """
    is_late = sample.target["time"] > end
    if not is_late.any():
        return
    number = f"{is_late.sum():,}"
    # The numbers of late rows and of events together reveal how many rows were censored
    # earlier. So none of these may be a small cell: the late rows (code 0), the rows
    # censored earlier (code 1), and the rows of each cause (codes from 2).
    cell_codes = np.where(is_late, 0, 1 + row_causes)
    if has_small_cell(sample.site, cell_codes):
        number = "Some"
    text = (
        f"{number} rows go on beyond the model's follow-up, and count as censored at "
        f"{end:g}."
    )
    recorder.remarks.append(text)
    # If most rows are late, the times are probably in another unit than in training.
    if is_late.mean() > 0.5:
        recorder.warnings.append(f"{text} Is the time in its unit?")
