"""The speed of the networks, each beside a baseline that does the same work.

    python -m benchmarks.training [fits] [epochs] [scaling] [prediction]

The data is CMNIST. It is mostly zeros, which skinv's first layer skips, so fits and
epochs are also timed on a copy without zeros.
"""

import time
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from skorch import NeuralNetBinaryClassifier
from skorch.callbacks import Callback
from torch import nn

from skinv import InvariantMLPClassifier
from skinv.datasets import make_cmnist, make_spurious_classification
from skinv.exceptions import PenaltyWarning

from .common import best_times, run_parts, show

WIDTH = 256
BATCH = 10_000
EPOCHS = 10
Rows = tuple[np.ndarray, ...]
# The work, its baseline, and the seconds that each takes.
Result = tuple[str, str, float, float]


def ours(penalty: str, data: Rows, **params: Any) -> InvariantMLPClassifier:
    """Fit skinv's network with the baselines' size and epochs."""
    defaults = {
        "hidden_layer_sizes": (WIDTH,),
        "max_epochs": EPOCHS,
        "warmup_epochs": 0,
        "device": "cpu",
    }
    model = InvariantMLPClassifier(penalty, random_state=0)
    return model.set_params(**defaults | params).fit(*data)


def network(n_features: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_features, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))


def plain_loop(
    data: Rows, irm: bool, epochs: int = EPOCHS, device: str = "cpu"
) -> None:
    """Train as a user would in plain torch, on equal halves of two environments."""
    X, y, groups = (torch.from_numpy(part).to(device) for part in data)
    model = network(X.shape[1]).to(device)
    adam = torch.optim.Adam(model.parameters(), weight_decay=2e-3)
    members = [torch.nonzero(groups == e)[:, 0] for e in (0, 1)]
    for _ in range(epochs):
        shuffled = (rows[torch.randperm(len(rows), device=device)] for rows in members)
        halves = (rows.split(BATCH // 2) for rows in shuffled)
        for rows in map(torch.cat, zip(*halves, strict=True)):
            z = model(X[rows])[:, 0]
            labels = y[rows].float()
            loss = nn.functional.binary_cross_entropy_with_logits(z, labels)
            if irm:
                slopes = (z * (z.sigmoid() - labels)).view(2, -1).mean(dim=1)
                loss = loss / 1e4 + slopes.square().mean()
            adam.zero_grad()
            loss.backward()
            adam.step()


def sklearn_mlp(data: Rows, width: int = WIDTH, epochs: int = EPOCHS) -> None:
    batch_size = min(BATCH, len(data[1]))
    MLPClassifier(
        (width,), batch_size=batch_size, max_iter=epochs, n_iter_no_change=epochs
    ).fit(*data[:2])


def stock_skorch(data: Rows) -> None:
    NeuralNetBinaryClassifier(
        network(data[0].shape[1]),
        optimizer=torch.optim.Adam,
        batch_size=BATCH,
        max_epochs=EPOCHS,
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
    ).fit(data[0], data[1].astype(np.float32))


class EpochTimes(Callback):
    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.stamps = [time.perf_counter()]

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        self.stamps.append(time.perf_counter())


def epoch_times(penalty: str, data: Rows, **params: Any) -> np.ndarray:
    # A given weight, as "auto" would turn the penalty off for made-up environments.
    timer = EpochTimes()
    ours(penalty, data, penalty_weight=1e4, callbacks=[timer], **params)
    return np.diff(timer.stamps)


def best_epochs(cases: dict[str, tuple[str, Rows]]) -> dict[str, float]:
    """Return each case's time for an epoch, taking turns so that drift hits all."""
    # LEIR skips every second step, so only two epochs together are typical.
    rounds = [
        [epoch_times(*case, max_epochs=3)[1:].mean() for case in cases.values()]
        for _ in range(4)
    ]
    return dict(zip(cases, np.min(rounds, axis=0), strict=True))


def against_baselines(name: str, data: Rows) -> Iterator[Result]:
    work = {}
    for penalty in ("erm", "irm"):
        work[penalty] = partial(ours, penalty, data)
        work[f"{penalty} loop"] = partial(plain_loop, data, penalty == "irm")
    libraries = {"scikit-learn's MLP": sklearn_mlp, "stock skorch": stock_skorch}
    times = best_times(work | {k: partial(fit, data) for k, fit in libraries.items()})
    for penalty in ("erm", "irm"):
        loop = times[f"{penalty} loop"]
        yield f"`fit`, `{penalty}`, {name}", "a plain torch loop", times[penalty], loop
    for library in libraries:
        yield f"`fit`, `erm`, {name}", library, times["erm"], times[library]


def against_erm(name: str, data: Rows) -> Iterator[Result]:
    times = best_epochs({p: (p, data) for p in ("erm", "leir", "mmd-rep", "clove")})
    erm = times.pop("erm")
    for penalty, own in times.items():
        yield f"An epoch of `{penalty}`, {name}", "`erm`", own, erm


def default_fit(data: Rows) -> Iterator[Result]:
    """Time whole fits, with the warm-up and the checks before and after training."""
    work = {
        penalty: partial(
            InvariantMLPClassifier(penalty, max_epochs=EPOCHS, random_state=0).fit,
            *data,
        )
        for penalty in ("leir", "erm")
    }
    yield "`fit`, default LEIR, CMNIST", "`erm`", *best_times(work, 7).values()


def larger_problems(data: Rows) -> Iterator[Result]:
    """Time epochs with more environments, with more rows, and late in a long fit."""
    many = *data[:2], np.arange(len(data[1])) % 1000
    for penalty in ("irm", "leir", "mmd-rep", "clove"):
        own, two = best_epochs(
            {"many": (penalty, many), "two": (penalty, data)}
        ).values()
        yield f"An epoch of `{penalty}`, 1,000 environments", "2 environments", own, two
    # Equally many steps on both sides, or the shorter would be luckier.
    tall = tuple(np.concatenate([part] * 10) for part in data)
    rounds = [
        [epoch_times("erm", tall, max_epochs=1)[0], epoch_times("erm", data).sum()]
        for _ in range(3)
    ]
    yield "An epoch of `erm`, 500,000 rows", "ten of 50,000", *np.min(rounds, axis=0)
    for penalty in ("irm", "leir"):
        params = {"hidden_layer_sizes": (32,), "l2_weight": 0.01, "warmup_epochs": 10}
        times = epoch_times(penalty, data, max_epochs=300, **params)
        work = f"The last 50 epochs of 300, `{penalty}`, 32 units"
        yield work, "epochs 11 to 60", times[-50:].min(), times[10:60].min()


def small_table() -> Iterator[Result]:
    X, y, groups = make_spurious_classification(900, n_noise=22, random_state=0)
    table = X.astype(np.float32), y, groups
    own, other = best_times(
        {
            "own": partial(
                ours, "irm", table, hidden_layer_sizes=(128,), max_epochs=500
            ),
            "other": partial(sklearn_mlp, table, 128, 500),
        },
        repeats=5,
    ).values()
    yield (
        "`fit`, `irm`, 900 x 25, 128 units, 500 steps",
        "scikit-learn's MLP",
        own,
        other,
    )


def inference(data: Rows) -> Iterator[Result]:
    model = ours("erm", data, max_epochs=1)
    X = data[0]
    first, head = model.coefs_
    for method, products in (
        (model.transform, lambda: X @ first),
        (model.predict, lambda: X @ first @ head),
    ):
        own, other = best_times(
            {"own": partial(method, X), "other": products}, 15
        ).values()
        yield f"`{method.__name__}`", "the matrix products", own, other


def cmnist() -> Rows:
    train = make_cmnist(random_state=0).train
    return train.X, train.y, train.groups


def without_zeros(data: Rows) -> Rows:
    X, y, groups = data
    return X - np.float32(0.01), y, groups


def show_results(results: Iterable[Result]) -> None:
    rows = [
        [work, baseline, f"{own:.3f} s", f"{other:.3f} s", f"{own / other:.2f}"]
        for work, baseline, own, other in results
    ]
    show(rows, ["Work", "Baseline", "skinv's time", "Baseline's time", "Ratio"])


def fits() -> None:
    data = cmnist()
    show_results(
        [
            *against_baselines("CMNIST", data),
            *default_fit(data),
            *against_baselines("no zeros", without_zeros(data)),
            *small_table(),
        ]
    )


def epochs() -> None:
    data = cmnist()
    show_results(
        [*against_erm("CMNIST", data), *against_erm("no zeros", without_zeros(data))]
    )


def scaling() -> None:
    show_results(larger_problems(cmnist()))


def prediction() -> None:
    show_results(inference(cmnist()))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.simplefilter("ignore", PenaltyWarning)
    run_parts(__doc__, fits, epochs, scaling, prediction)
