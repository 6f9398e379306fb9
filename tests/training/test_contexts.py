"""Fits that continue, overlap, or run inside other settings of torch."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from skorch.callbacks import Callback
from torch import nn

from skinv import InvariantNetClassifier
from skinv._neural._training import resolve_device
from tests.helpers import small, weights_of


def test_a_warm_start_repeats_neither_warmup_nor_schedule(table):
    model = small("irm", max_epochs=10, warm_start=True).fit(*table)
    later = model.set_params(max_epochs=60).fit(*table).history_[10:]
    assert all(epoch["penalty_weight"] for epoch in later)
    later = model.set_params(max_epochs=70).fit(*table).history_[70:]
    assert later[0]["learning_rate"] == pytest.approx(model.learning_rate_ / 2)
    last = model.set_params(max_epochs=1).fit(*table).history_[-1]
    assert last["learning_rate"] == pytest.approx(model.learning_rate_ / 4)


class HeldOutRows(Callback):
    def on_epoch_end(self, net, dataset_valid, **kwargs):
        if dataset_valid is not None:
            self.rows = dataset_valid._rows


def test_a_warm_start_holds_out_the_same_rows(table):
    watch = HeldOutRows()
    model = small(random_state=None, warm_start=True, callbacks=[watch])
    model.set_params(early_stopping=True).fit(*table)
    first = watch.rows
    model.fit(*table)
    assert_array_equal(watch.rows, first)
    model.set_params(early_stopping=False).fit(*table)
    with pytest.warns(UserWarning, match="rows that an earlier fit trained on"):
        model.set_params(early_stopping=True).fit(*table)


def test_a_refit_does_not_show_until_it_is_done(table):
    X, y, groups = table
    model = small().fit(X, np.array(["a", "b"])[y], groups)
    seen = []
    before = model.predict(X)

    class Predict(Callback):
        def on_epoch_end(self, net, **kwargs):
            seen.append(model.predict(X))

    model.set_params(callbacks=[Predict()]).fit(X[:, :3], y + 5 * groups, groups)
    assert_array_equal(seen, [before] * 6)
    assert model.n_features_in_ == 3


@pytest.mark.parametrize("affine", [True, False])
def test_frozen_batch_norm_keeps_its_statistics(table, affine):
    frozen = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4, affine=affine))
    encoder = nn.Sequential(
        frozen.requires_grad_(False), nn.Linear(4, 4), nn.BatchNorm1d(4)
    )
    trained = InvariantNetClassifier(encoder, "irm", max_epochs=3).fit(*table).encoder_
    assert trained[0][1].num_batches_tracked == 0
    assert trained[2].num_batches_tracked == 3


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_nothing(float32_table, context):
    table = float32_table  # autocast leaves float64 alone
    encoder = nn.Sequential(nn.Linear(5, 4), nn.Tanh())
    results = []
    for each in (nullcontext, context):
        with each():
            net = InvariantNetClassifier(encoder, max_epochs=3, random_state=0)
            results.append(
                [m.fit(*table).predict_proba(table[0]) for m in (net, small())]
            )
    assert_array_equal(*results)


def test_sparse_embeddings_train(table):
    _, y, groups = table
    encoder = nn.Embedding(2, 3, sparse=True)
    model = InvariantNetClassifier(encoder, "erm", max_epochs=40, learning_rate=0.1)
    assert model.fit(y[:, None], y, groups).score(y[:, None], y) == 1
    assert encoder.sparse


def test_a_gpu_is_always_named_by_its_index(monkeypatch, table):
    model = InvariantNetClassifier(nn.Linear(5, 3), max_epochs=2).fit(*table)
    expected = model.predict(table[0])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert_array_equal(model.set_params(device="cuda:1").predict(table[0]), expected)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert resolve_device("auto") == resolve_device("cuda") == torch.device("cuda", 0)


@pytest.mark.cuda
def test_leir_runs_under_deterministic_algorithms(float32_table, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    try:
        first = small(device="cuda").fit(*float32_table)
        second = small(device="cuda").fit(*float32_table)
        assert_array_equal(weights_of(first), weights_of(second))
    finally:
        torch.use_deterministic_algorithms(False)


def wide(n_rows, n_columns):
    """Return a sparse X with five entries in a row, random classes, and groups."""
    rng = np.random.default_rng(0)
    columns = rng.integers(n_columns, size=5 * n_rows)
    X = sparse.csr_array(
        (np.ones(5 * n_rows, "f"), (np.repeat(np.arange(n_rows), 5), columns)),
        shape=(n_rows, n_columns),
    )
    return X, rng.integers(3, size=n_rows), np.arange(n_rows) % 2


@pytest.mark.parametrize("penalty", [None, "irm", "clove"])
def test_a_linear_model_keeps_sparse_rows_sparse(penalty, monkeypatch):
    model = small(penalty, hidden_layer_sizes=(), max_epochs=3, penalty_weight=2)
    expected = weights_of(model.fit(*wide(300, 2000)))
    tracemalloc.start()
    model.fit(*wide(8000, 200_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e8
    monkeypatch.setattr("skinv._neural._mlp.suits_sparse_products", lambda *_: False)
    assert_allclose(weights_of(model.fit(*wide(300, 2000))), expected, atol=1e-4)
    with pytest.raises(ValueError, match=r"Fishr\(\) needs.*too large"):
        model.set_params(penalty="fishr").fit(*wide(8000, 200_000))
