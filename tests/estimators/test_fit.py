"""What a network's fit does with its parameters, and how it fails."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from skorch.callbacks import Callback

from skinv import InvariantMLPClassifier
from skinv.datasets import make_spurious_classification
from skinv.exceptions import DivergenceError
from skinv.penalties import IRM, LEIR, MMD, GroupDRO
from skinv.penalties._registry import PENALTIES
from tests.helpers import small, weights_of


@pytest.mark.parametrize("penalty", [name for name in PENALTIES if name != "erm"])
def test_every_penalty_acts_with_many_classes_and_environments(penalty):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    y = rng.choice(list("abcd"), 200)
    groups = np.repeat(range(5), [1, 3, 26, 70, 100])
    model = small(penalty, warmup_epochs=2, batch_size=90, penalty_weight=1)
    model.fit(X, y, groups)
    plain = clone(model).set_params(penalty_weight=0).fit(X, y, groups)
    assert model.history_[1]["risk"] == plain.history_[1]["risk"]
    assert np.abs(weights_of(model) - weights_of(plain)).max() > 1e-3
    assert_allclose(model.decision_function(X).sum(axis=1), 0, atol=1e-5)
    assert np.isfinite(
        [record["environment_penalties"] for record in model.history_]
    ).all()


@pytest.mark.parametrize(("n_inputs", "scale"), [(5, 8), (32, 4), (100, 2)])
def test_the_kernel_of_leir_widens_with_the_inputs(n_inputs, scale):
    table = make_spurious_classification(60, n_noise=n_inputs - 3, random_state=0)

    def weights(gamma_scale):
        penalty = LEIR(gamma_scale=gamma_scale, n_queries=9)
        return weights_of(small(penalty, penalty_weight=100).fit(*table))

    auto = weights("auto")
    assert_array_equal(auto, weights(scale))
    assert not np.allclose(auto, weights(3))


@pytest.mark.parametrize("penalty", ["irm", "vrex", "leir"])
@pytest.mark.slow
def test_penalties_drop_the_shortcut(penalty):
    X, y, groups = make_spurious_classification(12_000, random_state=1)
    seen = groups < 2
    model = InvariantMLPClassifier(penalty, hidden_layer_sizes=(32,), random_state=1)
    assert model.fit(X[seen], y[seen], groups[seen]).score(X[~seen], y[~seen]) > 0.65
    model.set_params(penalty="erm", max_epochs=100).fit(X[seen], y[seen], groups[seen])
    assert model.score(X[~seen], y[~seen]) < 0.4


def test_the_weights_describe_the_network(table):
    X = table[0]
    model = small(hidden_layer_sizes=(8, 3), encoder_bias=False).fit(*table)
    W, V, head = model.coefs_
    features = np.maximum(np.maximum(X @ W, 0) @ V, 0)
    assert_allclose(model.transform(X), features)
    assert_allclose(
        model.decision_function(X), (features @ head + model.intercepts_[2])[:, 0]
    )
    linear = small("irm", hidden_layer_sizes=()).fit(*table)
    assert_array_equal(linear.transform(X), X)


@pytest.mark.slow
def test_auto_values_follow_the_data():
    X, y, groups = make_spurious_classification(900, random_state=0)
    model = InvariantMLPClassifier("irm", hidden_layer_sizes=4, batch_size=300).fit(
        X, y, groups
    )
    assert (model.n_epochs_, model.warmup_epochs_, model.batch_size_) == (167, 50, 300)
    assert model.penalty_weight_ == pytest.approx(IRM().auto_weight(100), rel=1e-3)
    assert IRM().auto_weight(100) < IRM().auto_weight(5000) == IRM.default_weight


def test_no_penalty_ignores_groups_and_erm_ignores_the_weight(table):
    X, y, _ = table
    assert_array_equal(
        weights_of(small(None).fit(X, y, groups="junk")),
        weights_of(small(None).fit(X, y)),
    )
    assert_array_equal(
        weights_of(small("erm", penalty_weight=1e4).fit(*table)),
        weights_of(small("erm").fit(*table)),
    )


def test_nested_penalty_parameters():
    model = InvariantMLPClassifier("leir")
    assert model.get_params()["penalty__gamma"] == "scale"
    model.set_params(penalty__gamma=0.5, penalty="mmd-logit")
    assert repr(model.penalty) == repr(MMD("output", gamma=0.5))
    shared = LEIR(gram_weight=1.0)
    model.set_params(penalty=shared, penalty__gamma=2.0)
    assert (shared.gamma, model.penalty.gamma, model.penalty.gram_weight) == (
        "scale",
        2.0,
        1.0,
    )
    for penalty in ("irm", None):
        with pytest.raises(ValueError, match="gamma"):
            model.set_params(penalty=penalty, penalty__gamma=1.0)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["leir", "dann", GroupDRO()], ids=str)
def test_a_seed_reproduces_in_threads_and_spares_global_state(table, penalty):
    def states():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    def fit(seed):
        return weights_of(small(penalty, batch_size=100, random_state=seed).fit(*table))

    before = states()
    with torch.no_grad():
        expected = fit(0)
    with ThreadPoolExecutor(4) as pool:
        *same, other = pool.map(fit, [0, 0, 0, 1])
    assert states() == before
    assert_array_equal(same, [expected] * 3)
    assert not np.allclose(other, expected)


def with_one(values, value):
    return [*values[:7], value, *values[8:]]


SITES = ["a", "b"] * 150


@pytest.mark.parametrize(
    ("params", "data", "message"),
    [
        ({}, {"groups": None}, "needs groups.*enable_metadata_routing=True.*freeze"),
        ({"penalty": "erm"}, {"groups": None}, "needs groups.*penalty=None"),
        ({}, {"groups": ["a"] * 300}, "only one environment.*at least two"),
        ({}, {"groups": [0, 1]}, "2 values.*300 rows"),
        ({}, {"groups": "site"}, "not its name"),
        ({}, {"groups": with_one([0.0, 1.0] * 150, np.nan)}, "NaN.*position 7"),
        ({}, {"groups": with_one(SITES, np.nan)}, "NaN.*position 7"),
        ({}, {"groups": with_one(SITES, None)}, "missing.*position 7"),
        ({}, {"groups": with_one(SITES, 1)}, "mixes strings"),
        ({}, {"groups": np.linspace(0, 1, 300)}, "row id or a measurement"),
        ({}, {"groups": SITES, "sample_weight": [1, 0] * 150}, "only one environment"),
        ({}, {"sample_weight": [-1] * 300}, "Negative"),
        ({}, {"X": np.full((300, 5), np.nan)}, "(?s)NaN.*imputer"),
        ({}, {"y": [1] * 300}, "one class"),
        ({}, {"y": with_one(SITES, None)}, "y contains NaN"),
        ({"penalty": "LEIR"}, {}, "Unknown penalty 'LEIR'.*'leir'"),
        ({"penalty": LEIR}, {}, "Unknown penalty.*instance"),
        ({"penalty": LEIR(n_queries=0)}, {}, "n_queries"),
        (
            {"penalty": MMD(mode="conditional")},
            {"y": SITES, "groups": SITES},
            "No class",
        ),
        ({"penalty": "groupdro", "penalty_weight": 2}, {}, r"\[0, 1\]"),
        ({"warmup_epochs": 6}, {}, "never act.*warmup_epochs"),
        ({"hidden_layer_sizes": ()}, {}, "never act.*hidden layer"),
        ({"hidden_layer_sizes": (4, 0)}, {}, "positive integers"),
        ({"batch_size": 2}, {}, "two rows of two environments"),
        ({"class_weight": {"sick": 2}}, {}, "class_weight names 'sick'"),
        ({"early_stopping": True, "validation_fraction": 1e-3}, {}, "too few"),
        ({"device": "cuda:99"}, {}, "not available.*device='auto'"),
        ({"device": "gpu"}, {}, "not supported"),
    ],
)
def test_bad_input_names_the_cause_and_leaves_no_trace(table, params, data, message):
    model = small(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(**dict(zip(("X", "y", "groups"), table, strict=True)) | data)
    assert [name for name in vars(model) if name.endswith("_")] == []
    with pytest.raises(NotFittedError):
        model.predict(table[0])


@pytest.mark.parametrize("learning_rate", [1e5, 1e30, 1e300])
@pytest.mark.parametrize("penalty", [None, "leir", "irm", "clove", "mmd-rep"])
@pytest.mark.parametrize("size", ["table", "float32_table"])
def test_divergence(request, size, penalty, learning_rate):
    data = request.getfixturevalue(size)
    with pytest.raises(DivergenceError, match=r"diverged.*Lower learning_rate"):
        small(penalty, learning_rate=learning_rate).fit(*data)


class Interrupt(Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt


@pytest.mark.parametrize("warm_start", [False, True])
def test_an_interrupted_fit_leaves_the_earlier_model(table, warm_start):
    X, y, groups = table
    model = small(warm_start=warm_start).fit(*table)
    before = model.predict_proba(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[Interrupt()]).fit(X, 1 - y, groups + 5)
    assert_array_equal(model.predict_proba(X), before)
    assert (len(model.history_), model.environments_.tolist()) == (6, [0, 1, 2])


def test_warm_start_continues(table):
    X, y, groups = table
    model = small("vrex", warm_start=True, max_epochs=10, warmup_epochs=4)
    model.set_params(label_shift=None).fit(*table)
    p = model.predict_proba(X)[np.arange(len(y)), y]
    model.set_params(max_epochs=2).fit(*table)
    assert [record["epoch"] for record in model.history_] == list(range(1, 13))
    assert model.history_[10]["risk"] == pytest.approx(-np.log(p).mean(), rel=1e-5)
    assert model.history_[10]["penalty_weight"] > 0
    with pytest.raises(ValueError, match="can't add classes"):
        model.fit(X, y + 1, groups)
    with pytest.raises(ValueError, match="hidden_layer_sizes has changed"):
        model.set_params(hidden_layer_sizes=(9,)).fit(*table)


@pytest.mark.cuda
@pytest.mark.parametrize("penalty", list(PENALTIES))
def test_training_on_cuda_agrees_with_the_cpu(float32_table, penalty):
    on_cpu = small(penalty, device="cpu").fit(*float32_table)
    on_gpu = small(penalty, device="cuda").fit(*float32_table)
    assert_allclose(weights_of(on_gpu), weights_of(on_cpu), atol=1e-4)


class ForbidWaiting(Callback):
    """Makes torch raise if anything within a training step waits for the GPU."""

    def on_batch_begin(self, net, **kwargs):
        torch.cuda.set_sync_debug_mode("error")

    def on_batch_end(self, net, **kwargs):
        if len(net.history[-1]["batches"]) == 3:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
@pytest.mark.parametrize("penalty", list(PENALTIES))
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_no_step_waits_for_the_gpu(float32_table, penalty, form):
    X, y, groups = float32_table
    model = small(penalty, device="cuda", batch_size=300, callbacks=[ForbidWaiting()])
    try:
        model.fit(form(X), y, groups)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert model.n_epochs_ == 6
