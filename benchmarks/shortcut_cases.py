"""Data with planted shortcuts, whose last environment reverses them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.stats import ortho_group

from skinv.datasets import make_cmnist

# X, y, and each row's environment. The one with the highest number is for testing.
Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


def table(
    seed: int,
    flips: Sequence[float] = (0.1, 0.2),
    n_rows: int = 4000,
    n_idle: int = 30,
    n_classes: int = 2,
    kind: str = "binary",
) -> Rows:
    """The stable columns allow 85%, and the shortcut is wrong in 90% of test rows."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(len(flips) + 1), n_rows)
    n, rates = len(groups), np.array([*flips, 0.9])[groups]

    def flipped(labels: np.ndarray, rate: np.ndarray | float) -> np.ndarray:
        others = (labels + rng.integers(1, n_classes, n)) % n_classes
        return np.where(rng.random(n) < rate, others, labels)

    stable = rng.normal(size=(n, n_classes))
    y = flipped(stable.argmax(axis=1), 0.15)
    hint = flipped(y, rates)
    sign = 2.0 * hint - 1
    shortcut = {
        "binary": lambda: np.eye(n_classes)[hint][:, n_classes == 2 :],
        "continuous": lambda: (
            2 * (1 - 2 * rates) ** 2 * np.sign(0.5 - rates) * (2 * y - 1)
            + rng.normal(size=n)
        ),
        "two": lambda: np.column_stack([hint, flipped(y, rates)]),
        "spread": lambda: sign,
        "product": lambda: np.column_stack([(a := rng.choice([-1, 1], n)), a * sign]),
    }[kind]()
    X = np.column_stack([stable, rng.normal(size=(n, n_idle)), shortcut])
    if kind == "spread":
        X = X @ ortho_group.rvs(X.shape[1], random_state=seed)
    return X, y, groups


def digits(seed: int, source: str = "mnist", mark: str = "colour") -> Rows:
    """CMNIST, or its grey digits with a mark in place of the colour."""
    data = make_cmnist(source, grayscale=mark != "colour", random_state=seed)
    X, y, groups, colour = (
        np.concatenate([data.train[name], data.test[name]])
        for name in ("X", "y", "groups", "color")
    )
    if mark != "colour":
        X = add_mark(X.reshape(-1, *data.image_shape)[:, 0], colour, mark)
    return X, y, groups


def add_mark(images: np.ndarray, is_marked: np.ndarray, mark: str) -> np.ndarray:
    """Return the flattened images, some with a white corner or a lighter ground."""
    marks = np.zeros_like(images)
    if mark == "corner":
        marks[is_marked == 1, :2, :2] = 1
    else:
        marks[is_marked == 1] = 0.15
    return np.maximum(images, marks).reshape(len(images), -1)


def rotated_table(seed: int, n_rows: int = 2000) -> tuple[Rows, tuple, tuple]:
    """Two environments of one task, and the training and test rows of a related one.

    Of ten rotated columns, three are causes, one copies the label, and six are idle. A
    label is the sign of two causes' sum, with 20% flipped.
    """
    rng, rotation = np.random.default_rng(seed), ortho_group.rvs(10, random_state=seed)

    def draw(causes: list[int], flips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(size=(len(flips), 10))
        y = (X[:, causes].sum(axis=1) > 0) ^ (rng.random(len(X)) < 0.2)
        X[:, 3] = y ^ (rng.random(len(X)) < flips)
        return X @ rotation, 1 * y

    groups = np.repeat([0, 1], n_rows)
    source = *draw([0, 1], np.array([0.05, 0.25])[groups]), groups
    return source, *(draw([1, 2], np.full(n_rows, flip)) for flip in (0.05, 0.9))


CASES: dict[str, Callable[[int], Rows]] = {
    "CMNIST (75% at best)": digits,
    "Coloured 8 x 8 digits (75%)": partial(digits, source="digits"),
    "Grey digits with a corner mark (75%)": partial(digits, mark="corner"),
    "Grey digits on a lighter ground (75%)": partial(digits, mark="ground"),
    "The table (85%)": table,
    "Flips 0.05 and 0.25": partial(table, flips=(0.05, 0.25)),
    "Flips 0.2 and 0.4": partial(table, flips=(0.2, 0.4)),
    "Flips 0 and 0.05": partial(table, flips=(0, 0.05)),
    "Three environments": partial(table, flips=(0.05, 0.15, 0.25)),
    "A continuous shortcut": partial(table, kind="continuous"),
    "Two shortcuts": partial(table, kind="two"),
    "Five classes": partial(table, n_classes=5),
    "300 idle columns": partial(table, n_idle=300),
    "All columns mixed by a rotation": partial(table, kind="spread"),
    "500 rows each": partial(table, n_rows=500),
    "Flips 0.1 and 0.12": partial(table, flips=(0.1, 0.12)),
    "The shortcut is a product of two columns": partial(
        table, n_idle=2, kind="product"
    ),
}
