"""Heads on pretrained text and image models, with and without a planted shortcut.

    python -m benchmarks.pretrained [domains] [planted] [transfer] [speed]

It reads $SKINV_DATA/text and $SKINV_DATA/images, and keeps the embeddings in
$SKINV_CACHE, or else in a folder in the home directory's cache.
"""

import os
import sys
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
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.preprocessing import StandardScaler

from skinv import AutoClassifier, InvariantMLPClassifier, adapt, make_transfer_pipeline
from skinv.datasets._home import get_data_home
from skinv.penalties import LEIR
from skinv.pretrained import ImageEncoder, TextEncoder
from skinv.shortcuts import ShortcutBalancedClassifier

from .common import best_times, percent, show

CACHE = os.environ.get("SKINV_CACHE", "~/.cache/skinv")
TEXTS, IMAGES = TextEncoder(cache=CACHE), ImageEncoder(cache=CACHE)
SEEDS, FLIPS, N_LABELS = range(1, 4), np.array([0.05, 0.2, 0.9]), 20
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
    logistic, grid = LogisticRegression(max_iter=2000), {"C": np.logspace(-3, 2, 11)}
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
    few, rest = rows[:N_LABELS], rows[N_LABELS:]
    heads["Balanced, adapted without labels"] = adapt(heads["Balanced"], X[rows])
    local = adapt(heads["`AutoClassifier`"], X[few], y[few])
    heads[f"`AutoClassifier`, adapted with {N_LABELS} labels"] = local
    return {name: head.score(X[rest], y[rest]) for name, head in heads.items()}


def domains() -> None:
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
        columns[name] = pd.DataFrame(scores).mean().map("{:.1%}".format).str[:-1]
    show(pd.DataFrame(columns).reset_index().to_numpy().tolist(), ["Head", *columns])


def versions() -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each row's embedding under both marks, its label, and one of a new task."""
    X, y, products = texts("reviews")
    for name, phrases in PHRASES.items():
        both = np.array([TEXTS.transform(phrase + X) for phrase in phrases])
        yield f"Reviews, {name} phrases", both, y, products == "books"
    X, y, _ = pacs()
    marked = X.copy()
    marked[:, 6:18, 6:18] = 255, 0, 0  # clear of the margin that is cropped
    both = np.array([IMAGES.transform(each) for each in (X, marked)])
    labels = (
        np.isin(y, names)
        for names in (["dog", "giraffe", "guitar"], ["dog", "horse", "house"])
    )
    yield "PACS, corner mark", both, *labels


def plant(both, y, flips, rng) -> np.ndarray:
    return both[1 * (y.astype(bool) ^ (rng.random(len(y)) < flips)), np.arange(len(y))]


def planted_once(both, y, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    groups = rng.permutation(len(y)) % 5 // 2
    return score_heads(plant(both, y, FLIPS[groups], rng), y, groups, groups == 2, seed)


def transfer_once(both, y, other, seed: int) -> dict[str, float]:
    """Train encoders on three fifths, and a probe on a fifth, for the last fifth."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    part = rng.permutation(len(y)) % 10
    old, probe, test = part < 6, np.isin(part, [6, 7]), part > 7
    groups = part[old] % 2
    rows = plant(both[:, old], y[old], FLIPS[groups], rng), y[old], groups
    encoders = {"No encoder": StandardScaler().fit(rows[0])}
    for name, penalty in PENALTIES.items():
        encoders[name] = network(penalty, seed).fit(*rows)
    encoders["Balanced"] = ShortcutBalancedClassifier(random_state=seed).fit(*rows)
    scores = {}
    for task, labels in {"the same label": y, "a new label": other}.items():
        X = plant(both, labels, np.where(test, FLIPS[2], FLIPS[0]), rng)
        head = LogisticRegression(class_weight="balanced", max_iter=1000)
        for name, encoder in encoders.items():
            model = make_transfer_pipeline(encoder, head, normalize=True)
            predicted = model.fit(X[probe], labels[probe]).predict(X[test])
            hits = pd.Series(predicted == labels[test]).groupby(labels[test])
            scores[f"{name}, {task}"] = hits.mean().mean()
    return scores


def over_seeds(is_transfer: bool) -> None:
    columns = {}
    for name, both, y, other in versions():
        once = partial(transfer_once, both, y, other)
        once = once if is_transfer else partial(planted_once, both, y)
        scores = pd.DataFrame(Parallel(-1)(map(delayed(once), SEEDS)))
        columns[name] = scores.apply(percent)
    show(pd.DataFrame(columns).reset_index().to_numpy().tolist(), ["Method", *columns])


def speed() -> None:
    from sentence_transformers import SentenceTransformer
    from transformers import AutoModel, BitImageProcessorPil

    sentences, images = list(texts("sentences")[0]), pacs()[0][:128]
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
            ways = kind(device="cpu").transform, reference, cached.transform
            work = {str(i): partial(way, X) for i, way in enumerate(ways)}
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


PARTS = {
    "domains": domains,
    "planted": partial(over_seeds, False),
    "transfer": partial(over_seeds, True),
    "speed": speed,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
