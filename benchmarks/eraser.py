"""Transfer to a new task through the frozen eraser, and through LEIR with erasing.

    python -m benchmarks.eraser [images] [networks] [tables] [texts] [speed]

A probe is a logistic regression. It learns a task in which the shortcut helps, and is
scored where the shortcut misleads. The baselines are probes on the raw features, and on
features that never had the shortcut.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import ortho_group
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skinv import InvariantMLPClassifier, make_transfer_pipeline
from skinv.datasets import make_10cmnist, make_cmnist
from skinv.inspection import environment_report
from skinv.shortcuts import ShortcutEraser

from .common import percent, run_parts, show
from .shortcut_cases import add_mark, digits, rotated_table

SEEDS = range(101, 106)
# The probe's training rows, fewer than 10CMNIST has so that it is quick to fit.
PROBE_ROWS = 20_000


def erase(X, y, groups, seed: int) -> ShortcutEraser:
    with warnings.catch_warnings(action="ignore"):
        return ShortcutEraser(random_state=seed).fit(X, y, groups)


def leir(source, seed: int, **params) -> InvariantMLPClassifier:
    with warnings.catch_warnings(action="ignore"):
        model = InvariantMLPClassifier("leir", erasing=True, random_state=seed)
        return model.set_params(**params).fit(*source)


def transfer(encoder, train, test, *, normalize: bool = True, probe=None) -> float:
    """Return a probe's balanced accuracy. Without an encoder, it gets the raw rows."""
    if encoder is None:
        encoder = FunctionTransformer().fit(train[0])
    model = make_transfer_pipeline(encoder, probe, normalize=normalize).fit(*train)
    return balanced_accuracy_score(test[1], model.predict(test[0]))


def over_seeds(cases: dict, columns: list[str]) -> None:
    """Show each case's mean scores, and what the eraser did.

    A case maps a seed to a fitted eraser and the scores, of which the eraser's is
    first.
    """
    rows = []
    for name, case in cases.items():
        runs = Parallel(-1)(delayed(case)(seed) for seed in SEEDS)
        erasers, scores = zip(*runs, strict=True)
        by_column = np.transpose(scores)
        methods = {" and ".join(each.methods_) or "nothing" for each in erasers}
        leak = np.mean([each.leaks_.max(initial=0) for each in erasers])
        cells = [*map(percent, by_column), f"{100 * by_column[0].min():.1f}"]
        rows.append([name, *cells, " or ".join(sorted(methods)), f"{leak:.2f}"])
        print(rows[-1], file=sys.stderr, flush=True)
    show(rows, ["Data", *columns, "The eraser's worst seed", "Method", "Leak"])


def colours(seed: int, source: str = "mnist", rotate: bool = False):
    """Erase CMNIST's colour, and name the digits of 10CMNIST."""
    old = make_cmnist(source, random_state=seed).train
    ten = make_10cmnist(source, random_state=seed)
    X = old.X
    train = ten.train.X[:PROBE_ROWS]
    test = ten.test.X
    grey = [x.reshape(len(x), 3, -1).sum(axis=1) for x in (train, test)]
    if rotate:
        rotation = ortho_group.rvs(X.shape[1], random_state=seed).astype(np.float32)
        X = X @ rotation
        train = train @ rotation
        test = test @ rotation
    return score_images(
        (X, old.y, old.groups),
        [train, test],
        grey,
        [ten.train.y[:PROBE_ROWS], ten.test.y],
        seed,
    )


def marks(seed: int, mark: str):
    """Tell even digits from odd. The mark is wrong in 5% of rows, and then in 90%."""
    X, y, groups = digits(seed, mark=mark)
    data = make_cmnist(grayscale=True, random_state=seed + 1)
    rng = np.random.default_rng(seed)
    grey = [data.train.X[:PROBE_ROWS, :196], data.test.X[:, :196]]
    labels = [data.train.digit[:PROBE_ROWS] % 2, data.test.digit % 2]
    marked = [
        add_mark(x.reshape(-1, 14, 14), label ^ (rng.random(len(x)) < flip), mark)
        for x, label, flip in zip(grey, labels, (0.05, 0.9), strict=True)
    ]
    old = groups < 2
    return score_images((X[old], y[old], groups[old]), marked, grey, labels, seed)


def score_images(source, marked, grey, labels, seed: int):
    """`marked`, `grey` and `labels` each hold the probe's training and test rows."""
    eraser = erase(*source, seed)
    tasks = list(zip(marked, labels, strict=True))
    plain = list(zip(grey, labels, strict=True))
    return eraser, [
        transfer(eraser, *tasks),
        transfer(eraser, *tasks, normalize=False),
        transfer(None, *tasks),
        transfer(None, *plain),
    ]


def images() -> None:
    over_seeds(
        {
            "10CMNIST": colours,
            "The same, with rotated columns": partial(colours, rotate=True),
            "Coloured 8 x 8 digits": partial(colours, source="digits"),
            "Grey digits with a white corner": partial(marks, mark="corner"),
            "Grey digits on a lighter background": partial(marks, mark="ground"),
        },
        ["Eraser", "Without unit length", "No encoder", "Unmarked"],
    )


def rotated(seed: int):
    source, train, test = rotated_table(seed)
    eraser = erase(*source, seed)
    network = leir(source, seed)
    alone = leir(source, seed, erasing=False)
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    score = partial(transfer, train=train, test=test, normalize=False)
    scores = [score(each, probe=p) for each in (eraser, network) for p in (None, probe)]
    diagnoses = [environment_report(m, *source).diagnosis for m in (network, alone)]
    print(seed, diagnoses, file=sys.stderr)
    return eraser, [*scores, score(alone), score(None)]


def tables() -> None:
    scaled = "Then standardised"
    over_seeds(
        {"The rotated table": rotated},
        ["Eraser", scaled, "LEIR, erasing", scaled, "Default LEIR", "No encoder"],
    )


def network(seed: int) -> list[float]:
    """Score LEIR on CMNIST, and probes of 10CMNIST with and without unit length."""
    old = make_cmnist(random_state=seed)
    ten = make_10cmnist(random_state=seed)
    model = leir((old.train.X, old.train.y, old.train.groups), seed, encoder_bias=False)
    train = ten.train.X[:PROBE_ROWS], ten.train.y[:PROBE_ROWS]
    test = ten.test.X, ten.test.y
    return [
        model.score(old.test.X, old.test.y),
        transfer(model, train, test),
        transfer(model, train, test, normalize=False),
    ]


def networks() -> None:
    scores = np.transpose(Parallel(-1)(map(delayed(network), SEEDS)))
    show(
        [["LEIR, erasing, without biases", *map(percent, scores)]],
        ["Encoder", "CMNIST", "10CMNIST", "Without unit length"],
    )


def reviews(seed: int, both, y, task):
    from .pretrained import TransferSplit

    split = TransferSplit(len(y), seed)
    source = split.source(both, y)
    eraser = erase(*source, seed)
    probe = LogisticRegression(class_weight="balanced", max_iter=1000)
    rows = split.probe_rows(both, task)
    encoders = eraser, leir(source, seed), None
    return eraser, [transfer(each, *rows, probe=probe) for each in encoders]


def texts() -> None:
    from . import pretrained

    X, y, products = pretrained.texts("reviews")
    tasks = {"the same label": y, "a new label": products == "books"}
    cases = {}
    for name, phrases in {
        "Long phrases": pretrained.PHRASES["long"],
        "No phrase": ("", ""),
    }.items():
        both = np.array([pretrained.TEXTS.transform(phrase + X) for phrase in phrases])
        for label, task in tasks.items():
            cases[f"{name}, {label}"] = partial(reviews, both=both, y=y, task=task)
    over_seeds(cases, ["Eraser", "LEIR, erasing", "No encoder"])


def speed() -> None:
    data = make_cmnist(random_state=0).train
    rows = []
    for n_rows in 12_500, 25_000, 50_000:
        seconds = []
        for model in ShortcutEraser(), InvariantMLPClassifier("leir"):
            start = time.perf_counter()
            model.set_params(random_state=0).fit(
                data.X[:n_rows], data.y[:n_rows], data.groups[:n_rows]
            )
            seconds.append(time.perf_counter() - start)
        rows.append(
            [f"{n_rows:,}", f"{seconds[0]:.1f}", f"{seconds[0] / seconds[1]:.2f}"]
        )
    show(rows, ["Rows of CMNIST", "Seconds", "Over those of LEIR alone"])


if __name__ == "__main__":
    run_parts(__doc__, images, networks, tables, texts, speed)
