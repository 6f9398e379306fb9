"""Heads on pretrained text and image models, with and without a planted shortcut.

    python -m benchmarks.pretrained [domains] [planted] [transfer] [speed]

It reads $SKINV_DATA/text and $SKINV_DATA/images, and keeps the embeddings in
$SKINV_CACHE, or else in a folder in the home directory's cache.
"""

import os
import warnings
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.preprocessing import StandardScaler

from skinv import AutoClassifier, InvariantMLPClassifier, adapt, make_transfer_pipeline
from skinv.datasets._home import get_data_home
from skinv.penalties import LEIR
from skinv.pretrained import ImageEncoder, TextEncoder
from skinv.shortcuts import ShortcutBalancedClassifier

from .common import best_times, percent, run_parts, show, show_frame

CACHE = os.environ.get("SKINV_CACHE", "~/.cache/skinv")
TEXTS = TextEncoder(cache=CACHE)
IMAGES = ImageEncoder(cache=CACHE)
SEEDS = range(1, 4)
# How often the shortcut contradicts the label: in two training environments, and then
# in the test.
FLIPS = np.array([0.05, 0.2, 0.9])
N_LABELS = 20
PENALTIES = {"ERM": "erm", "IRM": "irm", "V-REx": "vrex", "LEIR": LEIR(n_queries=32)}
PHRASES = {
    "long": (
        "Verified purchase, submitted through the website on a weekday. ",
        "This review was sent from my mobile phone while travelling. ",
    ),
    "short": ("Posted on a weekday. ", "Sent from my phone. "),
}


def texts(name: str) -> tuple[np.ndarray, ...]:
    table = pd.read_csv(
        get_data_home() / "text" / f"{name}.csv.gz", keep_default_na=False
    )
    return tuple(table[key].to_numpy() for key in ("text", "target", "environment"))


def pacs() -> tuple[np.ndarray, ...]:
    data = np.load(get_data_home() / "images" / "pacs_64.npz")
    return data["X"], data["y"], data["groups"]


def network(penalty, seed: int) -> InvariantMLPClassifier:
    """Return the penalty alone. `benchmarks.eraser` measures erasing."""
    return InvariantMLPClassifier(penalty, random_state=seed)


def fit_heads(X, y, groups, seed: int) -> dict:
    warnings.simplefilter("ignore")
    logistic = LogisticRegression(max_iter=2000)
    grid = {"C": np.logspace(-3, 2, 11)}
    tuned = GridSearchCV(logistic, grid, cv=LeaveOneGroupOut())
    heads = {
        "Logistic regression": logistic.fit(X, y),
        "The same, C tuned on held-out domains": tuned.fit(X, y, groups=groups),
    }
    for name, penalty in PENALTIES.items():
        heads[name] = network(penalty, seed).fit(X, y, groups)
    heads["`AutoClassifier`"] = AutoClassifier(random_state=seed).fit(X, y, groups)
    heads["Balanced"] = ShortcutBalancedClassifier(random_state=seed).fit(X, y, groups)
    return heads


def score_heads(X, y, groups, new, seed: int) -> dict[str, float]:
    """Score every head on the same rows: those of `new` that gave no label."""
    heads = fit_heads(X[~new], y[~new], groups[~new], seed)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(new))
    few, rest = np.split(rows, [N_LABELS])
    heads["Balanced, adapted without labels"] = adapt(heads["Balanced"], X[rows])
    local = adapt(heads["`AutoClassifier`"], X[few], y[few])
    heads[f"`AutoClassifier`, adapted with {N_LABELS} labels"] = local
    return {name: head.score(X[rest], y[rest]) for name, head in heads.items()}


def domains() -> None:
    """Hold out each domain in turn, with no planted shortcut."""
    columns = {}
    for name, encoder, (X, y, groups) in [
        ("Sentences", TEXTS, texts("sentences")),
        ("Reviews", TEXTS, texts("reviews")),
        ("PACS", IMAGES, pacs()),
    ]:
        X = encoder.transform(X)
        scores = Parallel(-1)(
            delayed(score_heads)(X, y, groups, groups == each, 1)
            for each in np.unique(groups)
        )
        columns[name] = (100 * pd.DataFrame(scores).mean()).map("{:.1f}".format)
    show_frame(pd.DataFrame(columns), "Head")


def versions() -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each set's name, its embeddings, its labels, and those of a new task.

    The embeddings have the shape (2, rows, columns): each row under both values of the
    shortcut.
    """
    X, y, products = texts("reviews")
    for name, phrases in PHRASES.items():
        both = np.array([TEXTS.transform(phrase + X) for phrase in phrases])
        yield f"Reviews, {name} phrases", both, y, products == "books"
    X, y, _ = pacs()
    marked = X.copy()
    marked[:, 6:18, 6:18] = 255, 0, 0  # clear of the margin that is cropped
    both = np.array([IMAGES.transform(each) for each in (X, marked)])
    labels = np.isin(y, ["dog", "giraffe", "guitar"])
    new_labels = np.isin(y, ["dog", "horse", "house"])
    yield "PACS, red square", both, labels, new_labels


def plant(both, y, flips, rng) -> np.ndarray:
    """Pick each row's embedding by its label, flipped with the chance `flips`."""
    shortcut = y.astype(bool) ^ (rng.random(len(y)) < flips)
    return both[shortcut.astype(int), np.arange(len(y))]


class TransferSplit:
    """Three fifths of the rows train an encoder, a fifth a probe, and a fifth test."""

    def __init__(self, n_rows: int, seed: int):
        self.rng = np.random.default_rng(seed)
        self.tenth = self.rng.permutation(n_rows) % 10

    def source(self, both, y) -> tuple[np.ndarray, ...]:
        """Return the encoder's X, y and two environments, with the shortcut planted."""
        rows = self.tenth < 6
        groups = self.tenth[rows] % 2
        return plant(both[:, rows], y[rows], FLIPS[groups], self.rng), y[rows], groups

    def probe_rows(self, both, y) -> tuple[tuple, tuple]:
        """Return the probe's X and y, and those of the reversed test rows."""
        train = np.isin(self.tenth, [6, 7])
        test = self.tenth > 7
        X = plant(both, y, np.where(test, FLIPS[2], FLIPS[0]), self.rng)
        return (X[train], y[train]), (X[test], y[test])


def planted_once(both, y, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    groups = rng.permutation(len(y)) % 5 // 2  # two fifths, two fifths and one fifth
    return score_heads(plant(both, y, FLIPS[groups], rng), y, groups, groups == 2, seed)


def transfer_once(both, y, other, seed: int) -> dict[str, float]:
    """Return the balanced accuracy of a probe on each encoder, for each task."""
    warnings.simplefilter("ignore")
    split = TransferSplit(len(y), seed)
    rows = split.source(both, y)
    encoders = {"No encoder": StandardScaler().fit(rows[0])}
    for name, penalty in PENALTIES.items():
        encoders[name] = network(penalty, seed).fit(*rows)
    encoders["Balanced"] = ShortcutBalancedClassifier(random_state=seed).fit(*rows)
    scores = {}
    for task, labels in {"the same label": y, "a new label": other}.items():
        train, (X_test, y_test) = split.probe_rows(both, labels)
        head = LogisticRegression(class_weight="balanced", max_iter=1000)
        for name, encoder in encoders.items():
            model = make_transfer_pipeline(encoder, head, normalize=True)
            predicted = model.fit(*train).predict(X_test)
            scores[f"{name}, {task}"] = balanced_accuracy_score(y_test, predicted)
    return scores


def planted() -> None:
    columns = {}
    for name, both, y, _ in versions():
        runs = Parallel(-1)(delayed(planted_once)(both, y, seed) for seed in SEEDS)
        columns[name] = pd.DataFrame(runs).apply(percent)
    show_frame(pd.DataFrame(columns), "Head")


def transfer() -> None:
    columns = {}
    for name, *data in versions():
        runs = Parallel(-1)(delayed(transfer_once)(*data, seed) for seed in SEEDS)
        columns[name] = pd.DataFrame(runs).apply(percent)
    show_frame(pd.DataFrame(columns), "Encoder")


def speed() -> None:
    """Time the encoders beside the libraries' own code, and from their cache."""
    from sentence_transformers import SentenceTransformer
    from transformers import AutoModel, BitImageProcessorPil

    sentences = list(texts("sentences")[0])
    images = pacs()[0][:128]
    processor = BitImageProcessorPil.from_pretrained(IMAGES.model)
    backbone = AutoModel.from_pretrained(IMAGES.model)

    @torch.inference_mode()
    def embed_images(images: np.ndarray) -> np.ndarray:
        batches = (list(map(Image.fromarray, each)) for each in np.split(images, 4))
        inputs = (processor(batch, return_tensors="pt") for batch in batches)
        return torch.cat([backbone(**each).pooler_output for each in inputs]).numpy()

    rows = []
    for name, kind, reference, X in [
        (
            "3,000 sentences",
            TextEncoder,
            SentenceTransformer(TEXTS.model).encode,
            sentences,
        ),
        ("128 images", ImageEncoder, embed_images, images),
    ]:
        with TemporaryDirectory() as folder:
            cached = kind(device="cpu", cache=folder)
            error = np.abs(cached.fit_transform(X) - reference(X)).max()
            work = {
                "own": partial(kind(device="cpu").transform, X),
                "reference": partial(reference, X),
                "cached": partial(cached.transform, X),
            }
            own, other, again = best_times(work, 2).values()
        speeds = f"{other / own:.2f}x", f"{own / again:.0f}x"
        rows.append([name, f"{own:.1f} s", *speeds, f"{error:.0e}"])
    headers = (
        "Time",
        "Speed beside the reference",
        "From the cache",
        "Largest difference",
    )
    show(rows, ["Input", *headers])


if __name__ == "__main__":
    run_parts(__doc__, domains, planted, transfer, speed)
