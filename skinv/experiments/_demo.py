"""A short tour: a planted shortcut, transfer to a new task, and a real site effect."""

import os
import warnings
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from tabulate import tabulate

from .._core._files import atomically
from .._core._transfer import make_transfer_pipeline
from .._neural import InvariantMLPClassifier
from ..datasets import make_10cmnist, make_cmnist
from ..exceptions import PenaltyWarning, ShortcutWarning
from ..shortcuts import ShortcutEraser
from ._handwriting import make_confounded_digits
from ._measure import first_rows, layer_eirs

# The last one's pipeline is saved.
_NETWORKS: dict[str, dict[str, Any]] = {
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
Here the mark is real: a site is one form of scikit-learn's digits, in one handwriting.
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
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder. Name a file to save the model in.")
    network = InvariantMLPClassifier(device=device, verbose=verbose, random_state=seed)
    with warnings.catch_warnings():  # the tables show what these would tell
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
    """Print the table of a planted shortcut, and return the pipeline that erases it."""
    n_rows = 2000 if quick else None
    data = first_rows(make_cmnist(source, random_state=seed), n_rows)
    ten = first_rows(make_10cmnist(source, random_state=seed), n_rows)
    train = data.train
    network = clone(network).set_params(
        hidden_layer_sizes=(64,), encoder_bias=False, max_epochs=20 if quick else 70
    )

    def transfer(encoder: BaseEstimator) -> Pipeline:
        pipeline = make_transfer_pipeline(encoder, normalize=True)
        return pipeline.fit(ten.train.X, ten.train.y)

    def new_task_score(model: BaseEstimator) -> str:
        return f"{model.score(ten.test.X, ten.test.y):.1%}"

    rows = []
    for name, params in _NETWORKS.items():
        model = clone(network).set_params(**params)
        model.fit(train.X, train.y, groups=train.groups)
        pipeline = transfer(model)
        rows.append(
            [
                name,
                f"{model.score(train.X, train.y):.1%}",
                f"{model.score(data.test.X, data.test.y):.1%}",
                f"{layer_eirs(model, train, 'transform'):.0f}",
                f"{layer_eirs(model, train, 'decision_function'):.0f}",
                new_task_score(pipeline),
            ]
        )
    eraser = ShortcutEraser(random_state=seed).fit(train.X, train.y, train.groups)
    scratch = network.set_params(penalty=None).fit(ten.train.X, ten.train.y)
    rows.append(["Eraser", "", "", "", "", new_task_score(transfer(eraser))])
    rows.append(["From scratch", "", "", "", "", new_task_score(scratch)])
    _print_table(rows, _COLOUR_HEADERS, _COLOUR_LEGEND)
    return pipeline


def _show_handwriting(
    network: InvariantMLPClassifier, *, quick: bool, seed: int
) -> None:
    """Print the table of a real site effect, averaged over draws of its few rows."""
    draws = [make_confounded_digits(seed + i) for i in range(1 if quick else 5)]
    network = clone(network).set_params(max_epochs=20 if quick else "auto")
    rows = []
    for name, penalty in ("Plain network", None), ("Default LEIR", "leir"):
        network.set_params(penalty=penalty)
        scores = []
        for data in draws:
            network.fit(data.train.X, data.train.y, groups=data.train.groups)
            is_right = network.predict(data.test.X) == data.test.y
            is_usual = data.test.is_usual
            scores.append([is_right[is_usual].mean(), is_right[~is_usual].mean()])
        rows.append([name, *(f"{score:.1%}" for score in np.mean(scores, axis=0))])
    _print_table(rows, _HANDWRITING_HEADERS, _HANDWRITING_LEGEND)


def _print_table(rows: list[list[str]], headers: list[str], legend: str) -> None:
    alignment = ["left"] + ["right"] * (len(headers) - 1)
    print(f"\n{tabulate(rows, headers, colalign=alignment)}\n\n{legend}")
