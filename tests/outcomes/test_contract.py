"""The contract that every outcome keeps. A new kind adds one line to `CASES`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.preprocessing import FunctionTransformer

from skinv import _outcomes as kinds
from skinv._core._sites import Sites
from skinv._outcomes import evaluator_of, mean_loss, wording_of
from skinv.metrics import HeldOutPredictions, _ErrorSummary

N = 1200
SITES = Sites.of(np.arange(N) % 4)


def classes(p, rng):
    return (p.cumsum(axis=1) < rng.random((len(p), 1))).sum(axis=1)


def normal(mean, rng):
    return rng.normal(mean)


LOG = FunctionTransformer(np.log, np.exp, check_inverse=False)
# Each outcome, its number of raw scores, and how to draw targets around predictions.
CASES = {
    "binary": (kinds.Binary(np.array(["no", "yes"])), 1, classes),
    "two logits": (kinds.Multiclass(np.array([3, 7])), 2, classes),
    "multiclass": (kinds.Multiclass(np.array(["c", "a", "b"])), 3, classes),
    "continuous": (kinds.Continuous(), 1, normal),
    "heavy tails": (kinds.HeavyTailed(2.0), 1, normal),
    "median": (kinds.Median(), 1, normal),
    "poisson": (kinds.Positive(1), 1, lambda mean, rng: 1.0 * rng.poisson(mean)),
    "gamma": (kinds.Positive(2), 1, lambda mean, rng: rng.gamma(9, mean / 9)),
    "log": (kinds.Transformed(LOG), 1, lambda m, rng: rng.lognormal(np.log(m), 0.3)),
}


@pytest.fixture(params=CASES)
def case(request):
    """An outcome, the true raw scores, and a target that follows them."""
    (outcome, width, draw), rng = CASES[request.param], np.random.default_rng(0)
    raw = rng.normal(0.3, 0.8, (N, width))
    return outcome, raw, draw(outcome.family.inverse(raw), rng)


def record_of(outcome, raw, target):
    record = HeldOutPredictions.of(outcome, target, SITES, {})
    return record.with_prediction("model", outcome.family.inverse(raw))


def test_every_kind_has_a_case():
    def family(cls):
        return {cls}.union(*map(family, cls.__subclasses__()))

    tested = {type(outcome) for outcome, *_ in CASES.values()}
    # These have a target of several fields, and files of their own beside this one.
    tested |= {kinds.Counts, kinds.Survival, kinds.DiscreteTimeSurvival}
    assert family(kinds.Outcome) - tested == {
        kinds.Outcome,
        kinds.Classes,
        kinds.MultiOutput,
    }


def test_encoding_linking_and_saving_can_be_undone(case):
    outcome, raw, target = case
    outcome, prediction = (
        pickle.loads(pickle.dumps(outcome)),
        outcome.family.inverse(raw),
    )
    assert_array_equal(outcome.encode(outcome.decode(target)), target)
    assert (
        outcome.family.link(prediction).shape
        == outcome.columns(target).shape
        == raw.shape
    )
    assert_allclose(
        outcome.family.inverse(outcome.family.link(prediction)), prediction, atol=1e-5
    )
    assert len(wording_of(outcome).column_names()) == raw.shape[1]


def test_the_derivatives_are_those_of_the_objective(case):
    outcome, raw, target = case
    columns = outcome.family.working_response(outcome.columns(target), raw, None)
    step = 1e-5 * np.random.default_rng(1).normal(size=raw.shape)
    rise = outcome.family.objective(columns, raw + step) - outcome.family.objective(
        columns, raw - step
    )
    gradient, _ = outcome.family.gradient_hessian(columns, raw)
    assert_allclose(rise / 2, (gradient * step).sum(axis=1), atol=1e-10)
    # The Hessian is the expected one, so it is checked where the gradient is 0.
    means = columns + gradient / np.exp((1 - getattr(outcome, "power", 1)) * raw)
    moved, _ = outcome.family.gradient_hessian(means, raw + step)
    assert_allclose(moved, outcome.family.hessian_times(raw, step), atol=1e-8)
    same = np.broadcast_to(step[0], raw.shape)
    total = outcome.family.hessian_times(raw, same).sum(axis=0)
    assert_allclose(outcome.family.information(raw) @ step[0], total)


def test_the_slope_is_that_of_the_loss(case):
    outcome, raw, target = case
    values = outcome.loss.statistic(target, outcome.family.inverse(raw))
    (low, _), (_, slope), (high, _) = (
        outcome.loss.value_and_slope(target, values + step) for step in (-1e-7, 0, 1e-7)
    )
    assert_allclose((high - low) / 2e-7, slope, rtol=1e-4, atol=1e-5)


def test_the_truth_beats_a_constant_and_a_shift(case):
    outcome, raw, target = case
    constant = outcome.loss(target, outcome.baseline(target)).mean()
    shifted = mean_loss(outcome, target, raw + np.eye(raw.shape[1])[0])
    assert mean_loss(outcome, target, raw) < min(constant, shifted)


def test_every_metric_is_measured_within_its_interval(case):
    found = record_of(*case).measure("model")
    assert list(found) == list(evaluator_of(case[0]).metrics)
    assert {
        *evaluator_of(case[0]).headlines,
        *evaluator_of(case[0]).criteria,
    } <= found.keys()
    for each in found.values():
        assert np.all((each.low < each.values) & (each.values < each.high))


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_a_summary_covers_and_imitates_the_rows(case, coverage):
    outcome, raw, target = case
    summary = _ErrorSummary.of(record_of(*case), "model")
    region = summary.usual.region(
        outcome.family.inverse(raw), 1, coverage, by_class=False
    )
    if region.dtype == bool:
        is_held = region[np.arange(N), target]
    else:
        is_held = (region[:, 0] - 1e-9 <= target) & (target <= region[:, 1] + 1e-9)
    assert is_held.mean() == pytest.approx(coverage, abs=0.01)
    prediction, made_up, _ = map(
        np.concatenate, zip(*summary.simulate_rows(), strict=True)
    )
    assert outcome.loss(made_up, prediction).mean() == pytest.approx(
        mean_loss(outcome, target, raw), rel=0.25
    )


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_the_deviance_is_that_of_scikit_learn(power):
    y, mean = np.random.default_rng(0).gamma(2, size=(2, 50))
    expected = metrics.mean_tweedie_deviance(y, mean, power=power)
    assert kinds.Positive(power).loss(y, mean).mean() == pytest.approx(expected)
