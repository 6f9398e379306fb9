"""Training on a GPU, beside the same machine's CPU and beside plain torch there.

python -m benchmarks.cuda
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from skinv.datasets import make_cmnist
from skinv.experiments import tuned_estimator

from . import kernel
from .common import best_times, show
from .training import Result, Rows, ours, plain_loop

EPOCHS = 50


def finished(work: Callable[[], object]) -> Callable[[], object]:
    """Wait for the queued work, so that the clock sees it."""

    def work_and_wait() -> None:
        work()
        torch.cuda.synchronize()

    return work_and_wait


def compare(own: Callable[[], object], other: Callable[[], object]) -> list[float]:
    return list(best_times({"own": finished(own), "other": finished(other)}).values())


def against_a_loop(data: Rows) -> Iterator[Result]:
    for penalty in ("erm", "irm"):
        own = partial(ours, penalty, data, max_epochs=EPOCHS, device="cuda")
        loop = partial(plain_loop, data, penalty == "irm", EPOCHS, "cuda")
        yield f"`fit`, `{penalty}`", "a plain loop on the GPU", *compare(own, loop)


def against_the_cpu(data: Rows) -> Iterator[Result]:
    cases = {
        "`erm`": ("erm", {"max_epochs": EPOCHS}),
        "`leir`": ("leir", {"max_epochs": EPOCHS}),
        "exact `leir`, 2 epochs": (
            "leir",
            {"max_epochs": 2, "penalty__n_queries": None},
        ),
    }
    for name, (penalty, params) in cases.items():
        fit = partial(ours, penalty, data, penalty_weight=1e4, **params)
        times = compare(partial(fit, device="cuda"), partial(fit, device="cpu"))
        yield f"`fit`, {name}", "the CPU", *times


def against_dense_autograd() -> Iterator[Result]:
    inputs = [each.to("cuda") for each in kernel.make_inputs()]
    dense, exact, sampled = (partial(kernel.gradient, w, *inputs) for w in kernel.WAYS)
    for name, own in {"exact": exact, "sampled": sampled}.items():
        work = f"LEIR's gradient, {name}"
        yield work, "dense autograd on the GPU", *compare(own, dense)


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads\n")
    data = make_cmnist(random_state=11)
    rows = data.train.X, data.train.y, data.train.groups
    results = [*against_a_loop(rows), *against_the_cpu(rows), *against_dense_autograd()]
    show(
        [
            [work, baseline, f"{own:.4f} s", f"{other:.4f} s", f"{own / other:.2f}"]
            for work, baseline, own, other in results
        ],
        ["Work", "Beside", "skinv", "Baseline", "Time ratio"],
    )
    for device in ("cuda", "cpu"):
        model = tuned_estimator("leir").set_params(device=device, random_state=11)
        accuracy = model.fit(*rows).score(data.test.X, data.test.y)
        print(f"Tuned LEIR on {device}: {accuracy:.1%} on the test environment")


if __name__ == "__main__":
    main()
