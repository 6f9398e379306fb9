"""A short tour: train on Colored MNIST, measure invariance, transfer and save."""

import os
from pathlib import Path

import joblib
from tabulate import tabulate

from .._core._files import atomically
from .._core._transfer import make_transfer_pipeline
from .._neural import InvariantMLPClassifier
from ..datasets import make_10cmnist, make_cmnist
from ..shortcuts import ShortcutEraser
from ._measure import first_rows, layer_eirs

_HEADERS = [
    "",
    "CMNIST train",
    "CMNIST test",
    "EIRS features",
    "EIRS logits",
    "10CMNIST test",
]
_LEGEND = """\
Colour predicts the label in training and misleads in the test; shape alone allows 75%.
EIRS sums how much the two training environments disagree: lower is more invariant.
10CMNIST is a new task without environment labels, learnt on the frozen features.
Erasing goes beyond the paper: it removes the colour, with or without a network."""


def demo(
    source: str | os.PathLike[str],
    out: Path,
    *,
    quick: bool,
    device: str,
    seed: int,
    verbose: bool,
) -> None:
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder. Name a file to save the model in.")
    n_rows = 2000 if quick else None
    data = first_rows(make_cmnist(source, random_state=seed), n_rows)
    ten = first_rows(make_10cmnist(source, random_state=seed), n_rows)
    train = data.train

    def network(penalty: str | None) -> InvariantMLPClassifier:
        return InvariantMLPClassifier(
            penalty,
            hidden_layer_sizes=(64,),
            encoder_bias=False,
            max_epochs=20 if quick else 70,
            device=device,
            verbose=verbose,
            random_state=seed,
        )

    models = {
        penalty.upper(): network(penalty).set_params(erasing=False)
        for penalty in ("erm", "irm", "leir")
    }
    rows, pipelines = [], {}
    for name, model in (models | {"LEIR, erasing": network("leir")}).items():
        model.fit(train.X, train.y, groups=train.groups)
        transfer = make_transfer_pipeline(model, normalize=True)
        pipelines[name] = transfer.fit(ten.train.X, ten.train.y)
        rows.append(
            [
                name,
                f"{model.score(train.X, train.y):.1%}",
                f"{model.score(data.test.X, data.test.y):.1%}",
                f"{layer_eirs(model, train, 'transform'):.0f}",
                f"{layer_eirs(model, train, 'decision_function'):.0f}",
                f"{transfer.score(ten.test.X, ten.test.y):.1%}",
            ]
        )
    eraser = ShortcutEraser(random_state=seed).fit(train.X, train.y, train.groups)
    transfer = make_transfer_pipeline(eraser, normalize=True).fit(
        ten.train.X, ten.train.y
    )
    rows.append(["Eraser", *[""] * 4, f"{transfer.score(ten.test.X, ten.test.y):.1%}"])
    scratch = network(None).fit(ten.train.X, ten.train.y)
    rows.append(
        ["From scratch", *[""] * 4, f"{scratch.score(ten.test.X, ten.test.y):.1%}"]
    )

    print(
        f"\n{tabulate(rows, _HEADERS, colalign=['left', *['right'] * 5])}\n\n{_LEGEND}"
    )
    if quick:
        print("With --quick the models are barely trained; the figures mean little.")
    with atomically(out) as scratch_path:
        joblib.dump(pipelines["LEIR, erasing"], scratch_path)
    print(f"\nSaved the LEIR transfer pipeline to {out}; joblib.load opens it.")
