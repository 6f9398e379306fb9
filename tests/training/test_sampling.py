"""Batches are balanced over the environments, and hold no row twice."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skinv._neural._training._sampling import BalancedSampler
from skinv.metrics import expected_labels
from skinv.penalties import Penalty
from tests.helpers import small


def make_sampler(sizes, batch_size):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return BalancedSampler(np.arange(len(groups)), groups, batch_size, rng), groups


@given(st.lists(st.integers(1, 60), min_size=2, max_size=8), st.integers(16, 300))
def test_batches_are_balanced_and_repeat_no_row(sizes, batch_size):
    sampler, groups = make_sampler(sizes, batch_size)
    assert sampler.steps_per_epoch == np.ceil(sum(sizes) / batch_size)
    seen = np.zeros(len(groups))
    for _ in range(30):
        rows, counts, environments = sampler.draw()
        assert len(set(rows)) == len(rows) <= batch_size
        assert len(rows) > min(batch_size, sum(sizes)) - len(sizes)
        assert sorted(environments) == list(range(len(sizes)))
        assert (groups[rows] == np.repeat(environments, counts)).all()
        assert (counts == np.minimum(np.take(sizes, environments), max(counts))).all()
        seen[rows] += 1
    assert seen.all()


def test_many_environments_take_turns_with_enough_rows_each():
    sampler, _ = make_sampler([40] * 500, 3200)
    draws = [sampler.draw() for _ in range(5)]
    assert all(counts == [32] * 100 for _, counts, _ in draws)
    assert len({e for _, _, environments in draws for e in environments}) == 500


@pytest.mark.slow
def test_a_tiny_environment_does_not_leak_labels_into_expected_labels():
    own = []
    expected = []

    class Spy(Penalty):
        def forward(self, batch):
            # A row's expected label in its own environment involves those rows alone.
            assert batch.sizes == (30, 970)
            z = batch.representation.detach()[:32]
            y = batch.targets[:32]
            labels = expected_labels(z, y, np.arange(32) >= 30, gamma_scale=16)
            own.append(y[:30] - y[:30].float().mean())
            expected.append(labels[:30, 0, 1])
            return batch.risks.var()

    groups = np.arange(30_030) >= 30
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(30_030, 4))
        y = rng.integers(2, size=30_030)
        small(Spy(), batch_size=1000, max_epochs=1, random_state=seed).fit(X, y, groups)
    correlation = np.corrcoef(torch.cat(own), np.concatenate(expected))[0, 1]
    assert correlation == pytest.approx(0, abs=0.2)
