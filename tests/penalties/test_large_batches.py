"""Penalties where the noise of an estimate, or its memory, decides."""

import numpy as np
import pytest
import torch

from skinv.penalties import CORAL, MMD, Batch, Fishr, TrainingSetup


def batch_of(h, sizes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(len(h)) % 2
    return Batch(h, h[:, :1], y, sizes, generator=generator)


def features(n_rows, width):
    return torch.tensor(np.random.default_rng(0).normal(size=(n_rows, width)))


def test_sampled_mmd_resolves_a_slight_difference():
    h = features(3000, 8)
    h[:1500, 3] += 0.1
    exact = MMD(n_queries=None).forward(batch_of(h, [1500, 1500]))
    for seed in range(5):
        assert MMD().forward(batch_of(h, [1500, 1500], seed)) / exact == pytest.approx(
            1, abs=0.5
        )


def test_coral_holds_no_covariance_for_each_of_many_environments():
    sizes = []
    h = features(2000, 64).requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(
        lambda saved: sizes.append(saved.numel()), lambda saved: saved
    ):
        value = CORAL().forward(batch_of(h, [2] * 1000))
    assert max(sizes) <= h.numel()
    parts = h.detach().numpy().reshape(1000, 2, 64)
    covariances = [np.cov(part.T, ddof=0) for part in parts]
    spread = np.var(covariances, axis=0, ddof=1).mean()
    spread += parts.mean(axis=1).var(axis=0, ddof=1).mean()
    assert value.item() == pytest.approx(2 * spread)


def test_smoothed_fishr_builds_up_as_a_moving_average():
    setup = TrainingSetup(
        n_environments=2, n_inputs=3, n_features=3, n_classes=2, generator=None
    )
    batch = batch_of(features(20, 3), [10, 10])
    module = Fishr(0.5).build(setup)
    values = [float(module(batch) / Fishr().forward(batch)) for _ in range(3)]
    assert values == pytest.approx([1, 1.5**2, 1.75**2])
    assert module.eval()(batch) == module(batch)
