"""The time and accuracy of skinv's tuned networks on CMNIST, beside IRM as published.

    python -m benchmarks.time_to_accuracy [--steps N]

The published set-up takes minutes. Its steps all do the same work, so `--steps` times
only the first few and scales their time up. Its accuracy is then not measured.
"""

import argparse
import time

import torch
from sklearn.utils import Bunch
from torch import nn

from skinv.datasets import make_cmnist
from skinv.experiments import tuned_estimator

from .common import show

# The search for the tuned settings saw none of these.
SEEDS = (11, 12, 13)
PUBLISHED_STEPS = 501


def published(data: Bunch, n_steps: int) -> tuple[float, float]:
    """Train with the settings of Arjovsky et al. (2019); return seconds and accuracy.

    That is two layers of 390 units and full batches, on the two colour channels in use.
    """
    torch.manual_seed(0)
    n_inputs = data.train.X.shape[1] * 2 // 3
    start = time.perf_counter()
    model = nn.Sequential(
        nn.Linear(n_inputs, 390),
        nn.ReLU(),
        nn.Linear(390, 390),
        nn.ReLU(),
        nn.Linear(390, 1),
    )
    for layer in model[::2]:
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    environments = [
        (
            torch.tensor(data.train.X[rows, :n_inputs]),
            torch.tensor(data.train.y[rows]).float(),
        )
        for rows in (data.train.groups == 0, data.train.groups == 1)
    ]
    adam = torch.optim.Adam(model.parameters(), lr=4.9e-4)
    for step in range(n_steps):
        weight = 91_257 if step >= 190 else 1
        loss = 1.1e-3 * sum(p.square().sum() for p in model.parameters())
        for X, y in environments:
            z = model(X)[:, 0]
            risk = nn.functional.binary_cross_entropy_with_logits(z, y)
            loss = loss + (risk + weight * (z * (z.sigmoid() - y)).mean() ** 2) / 2
        adam.zero_grad()
        (loss / weight).backward()
        adam.step()
    seconds = time.perf_counter() - start
    predicted = model(torch.tensor(data.test.X[:, :n_inputs]))[:, 0] > 0
    return seconds, (predicted.numpy() == data.test.y).mean()


def ours(name: str, seed: int) -> tuple[float, float]:
    data = make_cmnist(random_state=seed)
    model = tuned_estimator(name).set_params(random_state=seed)
    start = time.perf_counter()
    model.fit(data.train.X, data.train.y, data.train.groups)
    return time.perf_counter() - start, model.score(data.test.X, data.test.y)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=PUBLISHED_STEPS)
    n_steps = parser.parse_args().steps
    seconds, accuracy = published(make_cmnist(random_state=SEEDS[0]), n_steps)
    baseline = seconds * PUBLISHED_STEPS / n_steps
    if n_steps == PUBLISHED_STEPS:
        rows = [
            ["IRM as published", f"{100 * accuracy:.1f}", f"{baseline:.0f} s", "1x"]
        ]
    else:
        label = f"IRM as published, scaled up from {n_steps} steps"
        rows = [[label, "", f"{baseline:.0f} s", "1x"]]
    for name in ("irm", "leir"):
        times, accuracies = zip(*(ours(name, seed) for seed in SEEDS), strict=True)
        seconds = sum(times) / len(times)
        rows.append(
            [
                f'`tuned_estimator("{name}")`',
                ", ".join(f"{100 * each:.1f}" for each in accuracies),
                f"{seconds:.1f} s",
                f"{baseline / seconds:.0f}x",
            ]
        )
    show(rows, ["Training", "CMNIST test, by seed", "Time", "Speed"])


if __name__ == "__main__":
    main()
