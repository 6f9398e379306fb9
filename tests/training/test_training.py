"""The training loop minimises the documented loss, on every path and precision."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    LRScheduler,
)
from torch.nn import functional

from skinv._neural._training._sparse import SparseProduct
from skinv.datasets import make_spurious_classification
from skinv.penalties import DANN, LEIR, Penalty
from tests.helpers import small, weights_of


class Snapshots(Callback):
    """Copies the parameters of the network and the penalty, at first and each epoch."""

    def on_train_begin(self, net, **kwargs):
        self.module = []
        self.criterion = []
        self.on_epoch_end(net)

    def on_epoch_end(self, net, **kwargs):
        self.module.append([p.detach().clone() for p in net.module_.parameters()])
        self.criterion.append([p.detach().clone() for p in net.criterion_.parameters()])


@pytest.mark.parametrize("weight", [0.5, 40.0])
def test_training_equals_a_plain_loop_on_the_documented_loss(weight):
    X, y, groups = make_spurious_classification(90, random_state=0)
    groups[:20] = 0  # unequal sizes must not change an environment's say
    X = X.astype(np.float32)
    snapshots = Snapshots()
    model = small(
        "vrex",
        penalty_weight=weight,
        warmup_epochs=2,
        l2_weight=0.01,
        learning_rate=0.02,
        callbacks=[snapshots],
    ).fit(X, y, groups)

    params = [p.requires_grad_() for p in snapshots.module[0]]
    W, b, V, c = params
    inputs = torch.tensor(X).double()
    labels = torch.tensor(y).double()
    for step, record in enumerate(model.history_):
        if step in (0, 2):  # Adam restarts when the warm-up ends
            adam = torch.optim.Adam(params, betas=(0.9, 0.98))
        adam.param_groups[0]["lr"] = 0.01 * (1 + np.cos(np.pi * max(0, step - 2) / 4))
        logits = ((inputs @ W.T + b).relu() @ V.T + c)[:, 0]
        losses = functional.binary_cross_entropy_with_logits(
            logits, labels, reduction="none"
        )
        risks = torch.stack([losses[groups == e].mean() for e in range(3)])
        w = weight if step >= 2 else 0
        penalty = risks.var(correction=0)
        l2 = W.square().sum() + V.square().sum()
        loss = (risks.mean() + 0.01 * l2 + w * penalty) / max(1, w)
        adam.zero_grad()
        loss.backward()
        adam.step()
        assert (record["epoch"], record["penalty_weight"]) == (step + 1, w)
        assert record["train_loss"] == pytest.approx(loss.item())
        assert record["risk"] == pytest.approx(risks.mean().item())
        assert record["penalty"] == pytest.approx(penalty.item())
        assert_allclose(record["environment_risks"], risks.detach())
        shares = (risks - risks.mean()).square() / 3
        assert_allclose(record["environment_penalties"], shares.detach())
    assert_allclose(model.coefs_[0], W.detach().T, atol=1e-6)


def test_only_small_data_trains_in_float64(table, float32_table):
    for data, dtype in [(table, torch.float64), (float32_table, torch.float32)]:
        snapshots = Snapshots()
        small(callbacks=[snapshots]).fit(*data)
        assert snapshots.module[-1][0].dtype == dtype


@pytest.mark.parametrize("shape", [(7, 5, 3), (3000, 40, 128)])
def test_sparse_product_equals_the_dense_one(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape[:2]) * (rng.random(shape[:2]) < 0.1)
    weight = torch.tensor(rng.normal(size=shape[:0:-1]), requires_grad=True)
    products = (
        SparseProduct.apply(sparse.csr_array(X), weight),
        torch.tensor(X) @ weight.T,
    )
    assert_allclose(*(p.detach() for p in products), atol=1e-12)
    assert_allclose(
        *(torch.autograd.grad(p.sin().sum(), weight)[0] for p in products), atol=1e-9
    )


def test_the_sparse_path_trains_the_same_model(monkeypatch):
    monkeypatch.setattr("skinv._neural._training._sparse._CHUNK_ENTRIES", 70_000)
    rng = np.random.default_rng(0)
    X = rng.random((2000, 300)) * (rng.random((2000, 300)) < 0.05)
    y, groups = rng.integers(2, size=(2, 2000))
    fast = weights_of(small("irm").fit(X, y, groups))
    assert_array_equal(
        weights_of(small("irm").fit(sparse.coo_matrix(X), y, groups)), fast
    )
    monkeypatch.setattr("skinv._neural._training._sparse._MAX_DENSITY", 0)
    dense = weights_of(small("irm").fit(X, y, groups))
    assert 0 < np.abs(dense - fast).max() < 1e-3


def test_tiny_weights_are_flushed_before_they_become_denormal(float32_table):
    X, y, _ = float32_table
    X[:, 2] = 0
    model = small(None, l2_weight=0, warm_start=True).fit(X, y)
    model.coefs_[0][2] = 1e-30
    assert not model.set_params(max_epochs=50).fit(X, y).coefs_[0][2].any()


class DecayedMoments(Callback):
    """Makes Adam's moments for the third column tiny, and keeps a view of them."""

    def on_batch_end(self, net, **kwargs):
        state = net.optimizer_.state[net.module_.head.weight]
        self.idle = [state[name][0, 2] for name in ("exp_avg", "exp_avg_sq")]
        if net.n_steps_ == 1:
            for moment in self.idle:
                moment.fill_(1e-31)


def test_tiny_moments_are_flushed_too(float32_table):
    X, y, _ = float32_table
    X[:, 2] = 0
    model = small(None, hidden_layer_sizes=(), l2_weight=0, warm_start=True).fit(X, y)
    model.coefs_[0][2] = 1
    moments = DecayedMoments()
    model.set_params(max_epochs=50, callbacks=[moments]).fit(X, y)
    assert moments.idle == [0, 0]


def test_the_discriminator_learns_during_warmup_whatever_the_weight(table):
    steps = []
    for weight in (0.01, 1e4):
        snapshots = Snapshots()
        small(
            DANN(), penalty_weight=weight, warmup_epochs=3, callbacks=[snapshots]
        ).fit(*table)
        steps.append(snapshots.criterion[3][0] - snapshots.criterion[0][0])
        erm = Snapshots()
        small("erm", warmup_epochs=3, callbacks=[erm]).fit(*table)
        assert_allclose(snapshots.module[3][0], erm.module[3][0])
    assert steps[0].abs().max() > 0.01
    assert_array_equal(*steps)


def test_early_stopping_counts_after_warmup_and_restores_the_best(table):
    snapshots = Snapshots()
    model = small(
        "vrex",
        hidden_layer_sizes=(64,),
        penalty_weight=0.5,
        learning_rate=0.05,
        l2_weight=0,
        early_stopping=True,
        validation_fraction=0.3,
        n_iter_no_change=4,
        warmup_epochs=40,
        max_epochs=300,
        callbacks=[snapshots],
    ).fit(*table)
    losses = [record["valid_loss"] for record in model.history_]
    assert np.argmin(losses) < 40, "the warm-up should hold the lowest loss of all"
    assert model.best_epoch_ == 41 + np.argmin(losses[40:])
    assert model.n_epochs_ == len(losses) == model.best_epoch_ + 4
    assert model.batch_size_ == 210
    assert_allclose(
        model.coefs_[0], snapshots.module[model.best_epoch_][0].T, atol=1e-6
    )


def test_skorch_callbacks(table, tmp_path):
    X, y, _ = table
    callbacks = [
        EpochScoring("accuracy", on_train=True, name="train_accuracy"),
        (
            "elsewhere",
            EpochScoring(
                lambda net, *_: np.mean(net.predict(X) == y),
                on_train=True,
                use_caching=False,
                name="outside",
            ),
        ),
        LRScheduler("StepLR", step_size=1, gamma=0.5),
        EarlyStopping("epoch", patience=2),
        Checkpoint(monitor=None, dirname=tmp_path),
    ]
    model = small(
        warmup_epochs=2,
        max_epochs=20,
        learning_rate=0.1,
        learning_rate_schedule="constant",
        callbacks=callbacks,
    ).fit(*table)
    last = model.history_[-1]
    assert model.n_epochs_ == 5
    assert last["outside"] == model.score(X, y)
    assert last["train_accuracy"] == model.history_[-2]["outside"]
    assert last["learning_rate"] == pytest.approx(0.1 / 16)
    assert (tmp_path / "params.pt").exists()


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_bar(table, capsys, verbose):
    small(verbose=verbose).fit(*table)
    out, err = capsys.readouterr()
    assert out == ""
    if verbose:
        assert "6/6" in err
        assert "penalty=" in err
    else:
        assert err == ""


@pytest.mark.parametrize(
    ("forward", "error", "message"),
    [
        (lambda self, batch: batch.risks, TypeError, "scalar tensor"),
        (lambda self, batch: batch.risks.sum().detach(), ValueError, "no gradient"),
        (Penalty.forward, NotImplementedError, "must implement"),
    ],
)
def test_a_faulty_penalty_is_reported(table, forward, error, message):
    with pytest.raises(error, match=message):
        small(type("Faulty", (Penalty,), {"forward": forward})()).fit(*table)


@pytest.mark.parametrize(("n_inputs", "n_calls"), [(5, 12), (64, 6)])
def test_leir_skips_every_second_step_of_wide_inputs(monkeypatch, n_inputs, n_calls):
    calls = []
    forward = LEIR.forward

    def counted_forward(*args):
        calls.append(1)
        return forward(*args)

    monkeypatch.setattr(LEIR, "forward", counted_forward)
    X = np.random.default_rng(0).normal(size=(300, n_inputs))
    model = small(penalty_weight=10, warmup_epochs=0, batch_size=100, max_epochs=4)
    model.fit(X, X[:, 0] > 0, np.arange(300) % 2)
    assert len(calls) == n_calls
    assert all(epoch["penalty"] > 0 for epoch in model.history_)
