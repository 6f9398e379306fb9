"""The steps that local labels allow a classifier or a regressor.

In order: a recalibration of the intercept and the slope, a correction by the features,
and the level of the most recent periods. The steps are also cross-validated on the
local labels, and the held-out errors calibrate the conformal intervals and sets.

*Raw* scores are predictions on the scale of the link, of shape (rows, k).

The *original* is the model that is being adapted. A `Prior` says how much the intercept
and the slope differ between environments, and its `update` fits both to some labels.
The `Recorder` collects a sentence on each step, for the user to read.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.utils import indexable

from .._core._folds import assign_folds
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._text import format_names, format_number, printable
from .._core._types import Floats, Indices, Target
from .._outcomes import Outcome, evaluator_of, wording_of
from ..preprocessing import _FeatureEncoder, schema_of
from ._conformal import WeightedScores, borrow_after_update, score_rows
from ._correction import _LocalCorrection
from ._drift import drift_noise, has_serial_correlation, smoothed_levels, time_blocks
from ._original import HeldOutRows, Original
from ._recalibration import (
    DEFAULT_INTERCEPT_VARIANCE,
    MIN_LABELS_FOR_SLOPE,
    Prior,
    _Recalibration,
)
from ._record import Recorder, Step, has_small_cell
from ._runs import count_draws
from ._sample import LocalSample

_N_FOLDS = 5
# A correction needs this many independent labels, and this many outside the commonest
# class. These are round numbers. With fewer labels, cross-validation can hardly
# distinguish a true gain from chance.
_MIN_LABELS_FOR_CORRECTION = 40
_MIN_MINORITY_LABELS = 20
# A correction must also cut the held-out loss by this share, to justify its extra
# models.
_MIN_GAIN = 0.01
# The features' encoding is learnt from at most this many rows, to keep the fit fast.
_MAX_ENCODER_ROWS = 5000
# Among fewer labels than this, an outlier can't be recognised, and so is not
# winsorised.
_FEW_LABELS = 5
# So few labels get a warning if their errors span this many of the usual standard
# deviations. It is set high by judgement, so that only a sentinel value such as 999
# reaches it.
_OUTLIER_SPAN = 50


class Correction(NamedTuple):
    """A fitted change to the raw scores that depends on each row's features."""

    encoder: _FeatureEncoder  # turns rows into the model's features
    model: _LocalCorrection
    held_out_steps: Floats  # its out-of-fold change to the labelled rows' raw scores


class LabelledUpdate(NamedTuple):
    """The result of all the steps that use labels."""

    recalibration: _Recalibration
    correction: Correction | None
    recent_level: Floats  # a further intercept, for the period to come
    scores: list[WeightedScores]  # nonconformity scores, for intervals and sets


@dataclass
class LabelledSteps:
    """Takes the steps for one site's labels, when `run` is called."""

    original: Original
    outcome: Outcome  # the original's, with any classes that only this site has
    sample: LocalSample
    raw: Floats  # of all local rows, after any earlier steps
    scales: Floats  # how large an error the original expects in each local row
    environments: list[HeldOutRows]  # the original's held-out environments, if any
    recorder: Recorder

    def run(self) -> LabelledUpdate:
        """Take the steps in order, and score their cross-validated predictions."""
        sample = self.sample
        periods = sample.periods
        y = sample.target
        raw = self.raw[sample.rows]
        family = self.outcome.family
        observed, expected = evaluator_of(self.outcome).observed_expected(
            y, family.inverse(raw)
        )
        errors = observed - expected

        prior = self._learn_prior(errors)
        if family.has_dispersion:
            self._warn_of_outlier(family.inverse(raw))
        recalibration = prior.update(raw, y)
        self._record_recalibration(recalibration, prior)

        # From here on, `held_out` has each labelled row's raw scores after steps that
        # never saw its label. Rows that are close in time are alike, so they share a
        # fold. But if the rows belong to several subjects (`clusters` is not None), the
        # folds keep each subject's rows together instead.
        is_time_series = periods is not None or has_serial_correlation(
            errors, sample.site
        )
        if is_time_series and sample.site.clusters is None:
            folds = time_blocks(periods, len(y))
        else:
            folds = assign_folds(sample.site, _N_FOLDS, np.random.RandomState(0))
        held_out = _cross_validate(prior, raw, y, folds)

        correction = self._correct(prior, recalibration.apply(raw), held_out, folds)
        if correction is not None:
            held_out += correction.held_out_steps

        # `levels` has a further intercept for each period, and one for the period to
        # come. Without periods, all rows form one period and both intercepts are 0.
        levels = np.zeros((2, 1))
        if periods is not None and len(periods) > 1:
            levels = smoothed_levels(prior, held_out, y, periods)
            held_out += levels[periods.index]
            self._record_recent_level(recalibration, levels[-1], periods)
        if is_time_series or self.original.spans_time:
            # This changes no prediction, so it is not listed among the steps taken.
            self.recorder.skipped(
                Step.DRIFT, "Intervals and sets keep room for a drift."
            )
            held_out += drift_noise(prior, raw, held_out, y, levels)

        local_scores = score_rows(
            self.outcome,
            y,
            family.inverse(held_out),
            prior.label_weight,
            self.scales[sample.rows],
        )
        scores = [*self._borrow_scores(prior), local_scores]
        return LabelledUpdate(recalibration, correction, levels[-1], scores)

    # The recalibration

    def _learn_prior(self, errors: Floats) -> Prior:
        """Return the prior, with the weight that each of these labels deserves."""
        n_labels = self.sample.n_labels
        prior = Prior.learn(self.original.outcome, self.environments)
        variance = prior.intercept_variance
        if self.original.is_known_site:
            # The model has fitted each known site's level, so the known sites' mean
            # errors are all near 0. Their small variance says nothing of how far this
            # site has drifted since.
            variance = max(variance, DEFAULT_INTERCEPT_VARIANCE)
        (design_effect,) = self.sample.site.design_effect(errors)
        prior = replace(
            prior,
            outcome=self.outcome,
            intercept_variance=variance,
            label_weight=1 / design_effect,
        )
        cause = "a subject's rows are alike"

        if not self.outcome.family.has_dispersion:  # so the labels are classes
            n_draws = count_draws(self.sample.target, self.raw.shape[1])
            if n_draws < prior.effective_size(n_labels):
                prior = self._allow_for_runs(prior, n_draws)
                cause = "they come in runs of one class"

        n_effective = prior.effective_size(n_labels)
        if n_effective < n_labels:
            self.recorder.dependence = f"worth {n_effective:,}, as {cause}"
        return prior

    def _allow_for_runs(self, prior: Prior, n_draws: int) -> Prior:
        """Warn of labels in runs of one class, and weight them as `n_draws` labels."""
        n_labels = self.sample.n_labels
        self.recorder.warnings.append(
            f"The {n_labels:,} labels come in runs of one class and lack some classes, "
            f"so they count as {n_draws:,}. Label rows drawn at random from the whole "
            "site. If these are such rows and were sorted, shuffle them."
        )
        # Under a wide prior, even one run would rule out all other classes.
        variance = min(prior.intercept_variance, DEFAULT_INTERCEPT_VARIANCE)
        return replace(
            prior, label_weight=n_draws / n_labels, intercept_variance=variance
        )

    def _warn_of_outlier(self, predicted: Floats) -> None:
        """Warn of an outlier among a few numeric labels, as it would dominate."""
        y = self.sample.target
        if len(y) >= _FEW_LABELS:
            return
        inverse = self.outcome.family.inverse
        usual_spread = inverse(self.raw).std()
        if self.environments:
            variances = [
                np.var(each.target - inverse(each.raw)) for each in self.environments
            ]
            usual_spread = max(usual_spread, np.sqrt(np.mean(variances)))
        if 0 < _OUTLIER_SPAN * usual_spread < np.ptp(y - predicted):
            self.recorder.warnings.append(
                f"The labels {format_names(y)} lie far further apart than the model "
                "can explain, and are too few to tell which is wrong. If one stands "
                "for an unknown target, replace it by NaN."
            )

    def _borrow_scores(self, prior: Prior) -> list[WeightedScores]:
        """Return nonconformity scores from the other environments.

        Each environment is first recalibrated on as many labels as this site has, so
        that its errors resemble those to expect here.
        """
        has_new_classes = self.outcome is not self.original.outcome
        if has_new_classes:  # the other environments have no scores for those classes
            return []
        independent = replace(prior, label_weight=1)

        def recalibrate(raw: Floats, first_labels: Target) -> Floats:
            first_raw = raw[: len(first_labels)]
            return independent.update(first_raw, first_labels).apply(raw)

        n_labels = prior.effective_size(self.sample.n_labels)
        return borrow_after_update(
            self.outcome, self.environments, recalibrate, n_labels
        )

    # The correction by the features

    def _correct(
        self, prior: Prior, recalibrated: Floats, held_out: Floats, folds: Indices
    ) -> Correction | None:
        """Fit a correction to the `recalibrated` scores, and return it if it helps."""
        obstacle = self._why_no_correction(prior)
        if obstacle is None:
            correction = self._fit_correction(prior, recalibrated, folds)
            gain, standard_error = self._gain(held_out, correction.held_out_steps)
            if max(_MIN_GAIN, standard_error) < gain < 1:
                self.recorder.took(
                    Step.CORRECTION,
                    "A correction by the features is added, as it cut the loss on "
                    f"held-out local rows by {gain:.0%}.",
                )
                return correction
            obstacle = "it gained nothing clear on held-out local rows"
        reason = f"No correction uses the features: {obstacle}."
        self.recorder.skipped(Step.CORRECTION, reason)
        return None

    def _why_no_correction(self, prior: Prior) -> str | None:
        """Return the reason why no correction can be tried, or None if one can."""
        y = self.sample.target
        if prior.effective_size(len(y)) < _MIN_LABELS_FOR_CORRECTION:
            return f"that takes {_MIN_LABELS_FOR_CORRECTION} labels"
        if not self.outcome.family.has_dispersion:  # so the labels are classes
            n_minority = len(y) - np.bincount(y).max()
            if prior.label_weight * n_minority < _MIN_MINORITY_LABELS:
                return (
                    f"that takes {_MIN_MINORITY_LABELS} labels outside the commonest "
                    "class"
                )
        if not _FeatureEncoder.reads(self.original.inputs):
            return "the model's input is neither a table nor an array of numbers"
        return None

    def _fit_correction(
        self, prior: Prior, recalibrated: Floats, folds: Indices
    ) -> Correction:
        """Encode the features, and cross-fit the local models on those `folds`."""
        sample = self.sample
        # Some sparse formats can't be indexed by row.
        (inputs,) = indexable(self.original.inputs)
        # The encoding needs no labels, so it is learnt from the unlabelled rows too.
        stride = 1 + sample.n_rows // _MAX_ENCODER_ROWS
        rows = np.arange(0, sample.n_rows, stride)
        # Subjects are known only for labelled rows. All other rows count as one more.
        subjects_of_all_rows = sample.site.spread_over(sample.rows, sample.n_rows)
        subjects = subjects_of_all_rows.take(rows)
        schema = schema_of(self.original.model)
        # The target is None. The schema makes the encoder read cells as the original
        # does.
        encoder = _FeatureEncoder().fit(take_rows(inputs, rows), None, schema, subjects)

        Z = encoder.transform(take_rows(inputs, sample.rows))
        model, held_out_steps = _LocalCorrection.cross_fit(
            self.outcome, Z, recalibrated, sample.target, folds, prior.label_weight
        )
        return Correction(encoder, model, held_out_steps)

    def _gain(self, held_out: Floats, steps: Floats) -> tuple[float, float]:
        """Return the share of the loss that the `steps` cut, and its standard error."""
        y = self.sample.target
        inverse = self.outcome.family.inverse
        before = self.outcome.loss(y, inverse(held_out))
        after = self.outcome.loss(y, inverse(held_out + steps))
        if before.mean() == 0:
            return 0.0, 0.0
        (variance,) = self.sample.site.variance_of_mean(before - after)
        return 1 - after.mean() / before.mean(), np.sqrt(variance) / before.mean()

    # The record

    def _record_recalibration(
        self, recalibration: _Recalibration, prior: Prior
    ) -> None:
        """Record how the intercept and the slope have changed."""
        site = self.sample.site
        move = self._describe_move(self.raw, recalibration.apply(self.raw), site)
        if self.original.is_known_site:
            source = "the level that the model had learnt for this environment"
        elif prior.n_environments > 0:
            source = f"how much {prior.n_environments} held-out environments differed"
        else:
            source = "a default spread between environments, as the model has none"
        self.recorder.took(
            Step.INTERCEPT,
            f"The intercept {move}. The labels were weighed against {source}.",
        )

        if prior.effective_size(self.sample.n_labels) < MIN_LABELS_FOR_SLOPE:
            reason = f"The slope stays, as that takes {MIN_LABELS_FOR_SLOPE} labels."
            self.recorder.skipped(Step.SLOPE, reason)
            return
        reason = "The slope scales differences between rows"
        if not self._has_small_cell(site):
            reason += f" by {1 + recalibration.slope_change:.2f}"
        self.recorder.took(Step.SLOPE, f"{reason}.")

    def _record_recent_level(
        self, recalibration: _Recalibration, level: Floats, periods: Sites
    ) -> None:
        """Record the further intercept, `level`, that follows the latest periods."""
        before = recalibration.apply(self.raw)
        by_period = replace(periods, subjects=self.sample.site.subjects)
        move = self._describe_move(before, before + level, by_period)
        self.recorder.took(
            Step.RECENT_LEVEL,
            f"Of the {len(periods):,} periods, the level follows the latest most, "
            f"{printable(periods.names[-1])}. That {move}.",
        )

    def _describe_move(self, before: Floats, after: Floats, groups: Sites) -> str:
        """Say how far the mean moves, unless that would reveal a few labels."""
        if self._has_small_cell(groups):
            self.recorder.withholds_figures = True
            return "moves the predictions"
        inverse = self.outcome.family.inverse
        what, start, end = wording_of(self.outcome).largest_change(
            inverse(before), inverse(after)
        )
        return (
            f"moves the mean {what} from {format_number(start)} to {format_number(end)}"
        )

    def _has_small_cell(self, groups: Sites) -> bool:
        """Return whether only a few subjects have some class in one of the `groups`."""
        return has_small_cell(groups, self.outcome.strata(self.sample.target))


def _cross_validate(prior: Prior, raw: Floats, y: Target, folds: Indices) -> Floats:
    """Return each row's raw scores after a recalibration on the other folds."""
    held_out = raw.copy()
    if len(y) < 2:
        return held_out
    for fold in np.unique(folds):
        test = folds == fold
        held_out[test] = prior.update(raw[~test], y[~test]).apply(raw[test])
    return held_out
