"""The speed of fit and predict, each beside a baseline that does the same work."""

import time
import warnings
from collections.abc import Callable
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

from .common import best_times, show

WIDTH, BATCH, EPOCHS = 256, 10_000, 10
Rows = tuple[np.ndarray, ...]


def ours(penalty: str, data: Rows, **params: Any) -> InvariantMLPClassifier:
    defaults = {
        "hidden_layer_sizes": (WIDTH,),
        "max_epochs": EPOCHS,
        "warmup_epochs": 0,
    }
    return InvariantMLPClassifier(penalty, random_state=0, **defaults | params).fit(
        *data
    )


def network(n_features: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_features, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))


def plain_loop(data: Rows, irm: bool) -> None:
    X, y, groups = (torch.from_numpy(part) for part in data)
    model = network(X.shape[1])
    adam = torch.optim.Adam(model.parameters(), weight_decay=2e-3)
    members = [torch.nonzero(groups == e)[:, 0] for e in (0, 1)]
    for _ in range(EPOCHS):
        halves = (rows[torch.randperm(len(rows))].split(BATCH // 2) for rows in members)
        for rows in map(torch.cat, zip(*halves, strict=True)):
            z, labels = model(X[rows])[:, 0], y[rows].float()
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
    ours(penalty, data, callbacks=[timer := EpochTimes()], **params)
    return np.diff(timer.stamps)


def epoch_time(penalty: str, data: Rows) -> float:
    return float(np.median(epoch_times(penalty, data, max_epochs=5)))


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    rows = []

    def add(work: str, baseline: str, own: float, other: float) -> None:
        rows.append(
            [work, baseline, f"{own:.3f} s", f"{other:.3f} s", f"{own / other:.2f}"]
        )

    def race(
        work: str, baseline: str, own: Callable[[], Any], other: Callable[[], Any]
    ) -> None:
        add(work, baseline, *best_times({"own": own, "other": other}).values())

    train = make_cmnist(random_state=0).train
    data = train.X, train.y, train.groups
    # CMNIST is mostly zeros, which skinv exploits. Centred, it has none.
    dense = train.X - np.float32(0.01), train.y, train.groups
    for name, each in ("CMNIST", data), ("CMNIST without zeros", dense):
        times = best_times(
            {
                "erm": partial(ours, "erm", each),
                "irm": partial(ours, "irm", each),
                "erm loop": partial(plain_loop, each, False),
                "irm loop": partial(plain_loop, each, True),
            },
            repeats=2,
        )
        for penalty in ("erm", "irm"):
            add(
                f"`fit`, `{penalty}`, {name}",
                "a plain torch loop",
                times[penalty],
                times[f"{penalty} loop"],
            )
    libraries = {
        "scikit-learn's MLP": partial(sklearn_mlp, dense),
        "stock skorch": partial(stock_skorch, dense),
    }
    for name, seconds in best_times(libraries, repeats=1).items():
        add("`fit`, `erm`, CMNIST without zeros", name, times["erm"], seconds)

    erm = epoch_time("erm", data)
    for penalty in ("leir", "mmd-rep", "clove"):
        add(f"An epoch of `{penalty}`", "`erm`", epoch_time(penalty, data), erm)
    many = train.X, train.y, np.arange(len(train.y)) % 1000
    for penalty in ("irm", "leir"):
        add(
            f"An epoch of `{penalty}`, 1,000 environments",
            "2 environments",
            epoch_time(penalty, many),
            epoch_time(penalty, data),
        )
    tall = tuple(np.concatenate([part] * 10) for part in data)
    add(
        "An epoch of `erm`, 500,000 rows",
        "50,000 rows",
        np.min(epoch_times("erm", tall, max_epochs=2)),
        erm,
    )
    seconds = epoch_times(
        "irm",
        data,
        max_epochs=400,
        hidden_layer_sizes=(32,),
        l2_weight=1e-2,
        warmup_epochs=10,
    )
    add(
        "The last epochs of 400, `irm`, 32 units",
        "epochs 11 to 30",
        np.median(seconds[-20:]),
        np.median(seconds[10:30]),
    )

    table = make_spurious_classification(900, n_noise=22, random_state=0)
    race(
        "`fit`, `irm`, 900 x 25, 500 steps",
        "scikit-learn's MLP",
        partial(ours, "irm", table, hidden_layer_sizes=(128,), max_epochs=500),
        partial(sklearn_mlp, table, 128, 500),
    )
    model = ours("erm", data, max_epochs=1)
    first, head = model.coefs_
    race(
        "`transform`",
        "the matrix product",
        partial(model.transform, train.X),
        lambda: train.X @ first,
    )
    race(
        "`predict`",
        "the matrix products",
        partial(model.predict, train.X),
        lambda: train.X @ first @ head,
    )
    show(rows, ["Work", "Beside", "skinv", "Baseline", "Time ratio"])


if __name__ == "__main__":
    main()
