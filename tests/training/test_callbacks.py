"""Each of skorch's callbacks works, or is refused by name."""

import sys
from collections import defaultdict
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import skorch
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skorch import callbacks as sk
from torch import nn

from skinv import InvariantNetClassifier
from tests.helpers import small, weights_of


def irm(*callbacks, **params):
    defaults = {"max_epochs": 12, "warmup_epochs": 5, "penalty_weight": 1e3}
    return small("irm", callbacks=list(callbacks), **defaults | params)


def held_out(*callbacks, **params):
    return irm(*callbacks, early_stopping=True, n_iter_no_change=99, **params)


def test_every_callback_is_tried_here():
    source = Path(__file__).read_text("utf-8")
    assert [n for n in skorch.callbacks.__all__ if f"sk.{n}" not in source] == []


def test_a_checkpoint_never_restores_an_epoch_of_the_warmup(table, tmp_path):
    # The score falls from the first epoch on.
    falling = sk.EpochScoring(
        lambda net, *_: -len(net.history), False, on_train=True, name="score"
    )
    checkpoint = sk.Checkpoint("score_best", dirname=tmp_path, load_best=True)
    model = irm(falling, checkpoint, learning_rate_schedule="constant").fit(*table)
    assert (model.best_epoch_, model.n_epochs_) == (6, 12)
    shorter = irm(max_epochs=6, learning_rate_schedule="constant").fit(*table)
    assert_array_equal(weights_of(model), weights_of(shorter))


def test_the_default_checkpoint_follows_the_held_out_loss(table, tmp_path):
    model = held_out(sk.Checkpoint(dirname=tmp_path, load_best=True)).fit(*table)
    losses = [epoch["valid_loss"] for epoch in model.history_[5:]]
    assert model.best_epoch_ == 6 + np.argmin(losses)
    assert_array_equal(weights_of(model), weights_of(held_out().fit(*table)))


class Interrupt(sk.Callback):
    def on_epoch_begin(self, net, **kwargs):
        if len(net.history) == 9:
            raise KeyboardInterrupt


def test_an_interrupted_run_resumes(table, tmp_path):
    checkpoint = sk.Checkpoint(None, dirname=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        irm(sk.LoadInitState(checkpoint), checkpoint, Interrupt()).fit(*table)
    resumed = irm(sk.LoadInitState(checkpoint)).fit(*table)
    whole = irm().fit(*table)
    for key in ("epoch", "penalty_weight", "learning_rate"):
        assert [e[key] for e in resumed.history_] == [e[key] for e in whole.history_]
    assert_allclose(weights_of(resumed), weights_of(whole), atol=1e-4)


def test_a_finished_run_loads(table, tmp_path):
    final = sk.TrainEndCheckpoint(dirname=tmp_path)
    first = irm(final).fit(*table)
    loaded = irm(sk.LoadInitState(final), random_state=5).fit(*table)
    assert_array_equal(weights_of(loaded), weights_of(first))
    with pytest.raises(ValueError, match="LoadInitState would replace"):
        loaded.set_params(warm_start=True).fit(*table)


@pytest.mark.parametrize("penalty", ["irm", "leir", "dann"])
def test_freezing_and_thawing(table, penalty):
    encoder = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Tanh())

    def changed(*callbacks):
        model = InvariantNetClassifier(encoder, penalty, penalty_weight=9, max_epochs=4)
        state = model.set_params(callbacks=callbacks).fit(*table).encoder_.state_dict()
        return any(
            not torch.equal(v, state[k]) for k, v in encoder.state_dict().items()
        )

    assert not changed(sk.Freezer("encoder.*"))
    assert changed(sk.Freezer("encoder.*"), sk.Unfreezer("encoder.*", at=3))
    encoder.requires_grad_(False)
    assert changed(sk.Unfreezer("encoder.*", at=2))


def test_initialising(table):
    fill = sk.Initializer("encoder.*.bias", lambda bias: bias.data.fill_(7))
    seen = []
    watch = sk.ParamMapper("head.weight", seen.append, at=2)
    assert irm(fill, watch).fit(*table).intercepts_[0].min() > 6
    assert len(seen) == 1


@pytest.mark.parametrize("on_train", [True, False])
@pytest.mark.parametrize("kind", [sk.EpochScoring, sk.BatchScoring])
def test_scoring_with_and_without_the_cache(table, kind, on_train):
    scorers = [
        kind("neg_log_loss", False, on_train, name=str(cached), use_caching=cached)
        for cached in (True, False)
    ]
    passed = sk.PassthroughScoring("train_risk", on_train=True)
    history = held_out(*scorers, passed).fit(*table).history_
    fresh = [epoch["False"] for epoch in history]
    cached = [epoch["True"] for epoch in history]
    if on_train:  # a cached score on training rows is from before the step
        assert_allclose(fresh[:-1], cached[1:], rtol=1e-4)
    else:
        assert_allclose(fresh, cached, rtol=1e-4)
    assert history[0]["train_risk"] == pytest.approx(history[0]["risk"])


def test_a_scheduler_takes_the_place_of_the_cosine(table):
    for scheduler, expected in [
        (sk.LRScheduler("StepLR", step_size=1, gamma=0.5), 0.1 / 2**11),
        (sk.LRScheduler(sk.WarmRestartLR, max_lr=0.02), 0.02),
    ]:
        model = irm(scheduler, learning_rate=0.1).fit(*table)
        assert model.history_[-1]["learning_rate"] == pytest.approx(expected)
    assert irm(sk.LRScheduler("ReduceLROnPlateau")).fit(*table).n_epochs_ == 12


def test_watching_changes_nothing(table, capsys, monkeypatch):
    for name in ("neptune", "neptune.types"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    writer, run, experiment, wandb, client = (MagicMock() for _ in range(5))
    neptune = defaultdict(MagicMock)
    lines = []
    callbacks = [
        sk.PrintLog(sink=lines.append),
        sk.ProgressBar(),
        ("timer", sk.EpochTimer()),
        sk.GradientNormClipping(1e9),
        sk.EarlyStopping("train_loss", patience=99),
        sk.TensorBoard(writer),
        sk.SacredLogger(experiment),
        sk.WandbLogger(wandb, save_model=False),
        sk.MlflowLogger(run, client, create_artifact=False),
        sk.NeptuneLogger(neptune, close_after_train=False),
    ]
    assert_array_equal(
        weights_of(irm(*callbacks).fit(*table)), weights_of(irm().fit(*table))
    )
    for log in (writer.add_scalar, experiment.log_scalar, wandb.log, client.log_metric):
        assert log.called
    assert neptune
    assert "risk" in lines[0]
    assert "0/1" in capsys.readouterr().err


@pytest.mark.parametrize(
    "callback", [sk.InputShapeSetter(), sk.Checkpoint(), sk.EarlyStopping()]
)
def test_those_that_cannot_work_are_refused_by_name(table, callback):
    with pytest.raises(ValueError, match=f"callback {type(callback).__name__} "):
        irm(callback).fit(*table)


def test_a_score_of_no_rows_is_not_left_out_in_silence(table):
    with pytest.warns(UserWarning, match="EpochScoring reads held-out rows"):
        irm(sk.EpochScoring("accuracy")).fit(*table)
