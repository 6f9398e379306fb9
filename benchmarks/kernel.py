"""The time and memory of LEIR's value and gradient, for one batch of the paper's size.

    python -m benchmarks.kernel

The baseline has torch differentiate the whole matrix of the rows' similarities.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from skinv.penalties import LEIR, Batch

from .common import best_times, in_fresh_process, peak_megabytes, show

N_ROWS = 10_000
N_FEATURES = 256
GAMMA = 0.02
GRAM_WEIGHT = 0.01


def dense(z: Tensor, y: Tensor) -> Tensor:
    """Return LEIR's penalty, where each half of the rows is one environment."""
    kernel = torch.exp(-GAMMA * torch.cdist(z, z) ** 2)
    others = kernel * (1 - torch.eye(len(z), device=z.device))
    # Slices and products, which is the cheapest way to write this densely.
    first, second = (
        part @ labels.to(z) / part.sum(dim=1)
        for part, labels in zip(others.chunk(2, dim=1), y.chunk(2), strict=True)
    )
    return (first - second).abs().mean() + GRAM_WEIGHT * kernel.mean()


def tiled(penalty: LEIR, z: Tensor, y: Tensor) -> Tensor:
    return penalty.forward(Batch(z, z[:, :1], y, [len(z) // 2] * 2))


WAYS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Dense autograd": dense,
    "Exact, in tiles": partial(
        tiled, LEIR(GAMMA, gram_weight=GRAM_WEIGHT, n_queries=None)
    ),
    "Default, sampled": partial(tiled, LEIR()),
}


def make_inputs(n_rows: int = N_ROWS) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    z = torch.randn(n_rows, N_FEATURES, generator=generator).relu_().requires_grad_()
    return z, torch.randint(2, (n_rows,), generator=generator)


def gradient(way: str, z: Tensor, y: Tensor) -> Tensor:
    return torch.autograd.grad(WAYS[way](z, y), z)[0]


def extra_megabytes(way: str) -> float:
    inputs = make_inputs()
    gradient(way, *make_inputs(100))  # loads the libraries' own code and buffers
    before = peak_megabytes()
    gradient(way, *inputs)
    return peak_megabytes() - before


def main() -> None:
    memory = {way: in_fresh_process(extra_megabytes, way) for way in WAYS}
    inputs = make_inputs()
    expected = gradient("Dense autograd", *inputs)
    got = gradient("Exact, in tiles", *inputs)
    error = (got - expected).norm() / expected.norm()
    print(
        f"The exact gradient differs from the dense one by {error:.1e} of its norm.\n"
    )
    times = best_times({way: partial(gradient, way, *inputs) for way in WAYS})
    show(
        [
            [
                way,
                f"{t:.3f} s",
                f"{times['Dense autograd'] / t:.1f}x",
                f"{memory[way]:.0f} MB",
            ]
            for way, t in times.items()
        ],
        ["Way", "Time", "Speed", "Extra memory"],
    )


if __name__ == "__main__":
    main()
