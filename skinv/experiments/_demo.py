"""The command ``skinv demo``, which trains a few networks and prints two tables.

The first table compares penalties on CMNIST, whose shortcut is planted, and on transfer
to 10CMNIST. The second table shows a real site effect: the different handwritings in
scikit-learn's digits.
"""

import os
import warnings
from pathlib import Path

import joblib
import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from tabulate import tabulate

from .._core._files import atomically
from .._neural import InvariantMLPClassifier
from ..datasets import make_10cmnist, make_cmnist
from ..exceptions import PenaltyWarning, ShortcutWarning
from ..shortcuts import ShortcutEraser
from ._handwriting import make_confounded_digits
from ._measure import accuracy, first_rows, fit_unit_length_probe, summed_eirs

# The rows and epochs with --quick, which only shows that the command runs.
_QUICK_ROWS = 2000
_QUICK_EPOCHS = 20
# The number of epochs on CMNIST, which is the same as in `reproduce --preset cpu`.
_CMNIST_EPOCHS = 70
# The handwriting has few test rows, so its scores are averaged over several seeds.
_HANDWRITING_SEEDS = 5

# The networks of the first table, with their parameters. The last network is saved,
# together with its probe for 10CMNIST.
_NETWORKS: dict[str, dict[str, str | bool]] = {
    "ERM": {"penalty": "erm"},
    "IRM": {"penalty": "irm"},
    "LEIR": {"penalty": "leir"},
    "LEIR, erasing": {"penalty": "leir", "erasing": True},
}
_COLOUR_HEADERS = [
    "",
    "CMNIST train",
    "CMNIST test",
    "EIRS features",
    "EIRS logits",
    "10CMNIST test",
]
_COLOUR_LEGEND = """\
Colour predicts the label in training and misleads in the test; shape alone allows 75%.
EIRS sums how much the two training environments disagree: lower is more invariant.
10CMNIST is a new task without environment labels, learnt on the frozen features.
Erasing goes beyond the paper: it removes the colour, with or without a network."""
_HANDWRITING_HEADERS = ["", "The site's usual class", "The other class"]
_HANDWRITING_LEGEND = """\
Here the site effect is real: a site is one person's sheet of scikit-learn's digits.
In training, each site gives mostly one class, so the handwriting predicts the label.
A quarter of the labels are flipped, so shape alone allows 75% on both sides."""


def demo(
    source: str | os.PathLike[str],
    out: Path,
    *,
    quick: bool,
    device: str,
    seed: int,
    verbose: bool,
) -> None:
    """Print both tables, and save LEIR's model of 10CMNIST to the file `out`."""
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder. Name a file to save the model in.")
    network = InvariantMLPClassifier(device=device, verbose=verbose, random_state=seed)
    # These warnings would only repeat what the tables show.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PenaltyWarning)
        warnings.simplefilter("ignore", ShortcutWarning)
        pipeline = _show_colour(network, source, quick=quick, seed=seed)
        _show_handwriting(network, quick=quick, seed=seed)
    if quick:
        print("With --quick the models are barely trained; the figures mean little.")
    with atomically(out) as scratch_path:
        joblib.dump(pipeline, scratch_path)
    print(f"\nSaved the LEIR transfer pipeline to {out}; joblib.load opens it.")


def _show_colour(
    network: InvariantMLPClassifier,
    source: str | os.PathLike[str],
    *,
    quick: bool,
    seed: int,
) -> Pipeline:
    """Print the table of CMNIST, and return the last network's model of 10CMNIST."""
    n_rows = _QUICK_ROWS if quick else None
    cmnist = first_rows(make_cmnist(source, random_state=seed), n_rows)
    ten_cmnist = first_rows(make_10cmnist(source, random_state=seed), n_rows)
    train = cmnist.train
    network = clone(network).set_params(
        hidden_layer_sizes=(64,),
        encoder_bias=False,
        max_epochs=_QUICK_EPOCHS if quick else _CMNIST_EPOCHS,
    )

    def new_task_score(model: BaseEstimator) -> str:
        return f"{accuracy(model, ten_cmnist.test):.1%}"

    rows = []
    for name, params in _NETWORKS.items():
        model = clone(network).set_params(**params)
        model.fit(train.X, train.y, groups=train.groups)
        # Freeze the network, scale each row's features to unit length, and fit a linear
        # model of 10CMNIST to them.
        pipeline = fit_unit_length_probe(model, ten_cmnist.train)
        rows.append(
            [
                name,
                f"{accuracy(model, train):.1%}",
                f"{accuracy(model, cmnist.test):.1%}",
                f"{summed_eirs(model.transform, train):.0f}",
                f"{summed_eirs(model.decision_function, train):.0f}",
                new_task_score(pipeline),
            ]
        )

    # The two baselines below predict only 10CMNIST, so their other cells stay empty.
    eraser = ShortcutEraser(random_state=seed).fit(train.X, train.y, train.groups)
    on_erased_pixels = fit_unit_length_probe(eraser, ten_cmnist.train)
    rows.append(["Eraser", "", "", "", "", new_task_score(on_erased_pixels)])
    from_scratch = network.set_params(penalty=None)
    from_scratch.fit(ten_cmnist.train.X, ten_cmnist.train.y)
    rows.append(["From scratch", "", "", "", "", new_task_score(from_scratch)])
    _print_table(rows, _COLOUR_HEADERS, _COLOUR_LEGEND)
    return pipeline


def _show_handwriting(
    network: InvariantMLPClassifier, *, quick: bool, seed: int
) -> None:
    """Print the table of the handwriting, for a plain network and for LEIR.

    In training, each site has mostly one class, its *usual* class. The table gives the
    test accuracy on the rows that have their site's usual class, and on the others.
    """
    n_seeds = 1 if quick else _HANDWRITING_SEEDS
    datasets = [make_confounded_digits(seed + i) for i in range(n_seeds)]
    network = clone(network).set_params(max_epochs=_QUICK_EPOCHS if quick else "auto")
    rows = []
    for name, penalty in [("Plain network", None), ("Default LEIR", "leir")]:
        network.set_params(penalty=penalty)
        scores = []
        for data in datasets:
            network.fit(data.train.X, data.train.y, groups=data.train.groups)
            is_right = network.predict(data.test.X) == data.test.y
            is_usual = data.test.is_usual
            scores.append([is_right[is_usual].mean(), is_right[~is_usual].mean()])
        on_usual, on_other = np.mean(scores, axis=0)
        rows.append([name, f"{on_usual:.1%}", f"{on_other:.1%}"])
    _print_table(rows, _HANDWRITING_HEADERS, _HANDWRITING_LEGEND)


def _print_table(rows: list[list[str]], headers: list[str], legend: str) -> None:
    alignment = ["left"] + ["right"] * (len(headers) - 1)
    print(f"\n{tabulate(rows, headers, colalign=alignment)}\n\n{legend}")
