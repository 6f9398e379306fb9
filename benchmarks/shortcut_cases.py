"""Data with planted shortcuts, for the benchmarks of shortcuts and for the tests.

A shortcut *flips* in a row where it contradicts the label. It flips rarely in the
training environments, at a different rate in each, and mostly in the last environment.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.stats import ortho_group

from skinv.datasets import make_cmnist

# X, y, and each row's environment. The one with the highest number is for testing.
Rows = tuple[np.ndarray, np.ndarray, np.ndarray]
LABEL_NOISE = 0.15
TEST_FLIPS = 0.9


def table(
    seed: int,
    flips: Sequence[float] = (0.1, 0.2),
    n_rows: int = 4000,
    n_idle: int = 30,
    n_classes: int = 2,
    kind: str = "binary",
) -> Rows:
    """Return a table of stable columns, `n_idle` noise columns and then the shortcut.

    The stable columns allow an accuracy of 85%. Each environment has `n_rows` rows, and
    `flips` has the training environments' rates. The shortcut's `kind` is one of:

    - "binary": the flipped label, one-hot.
    - "continuous": a noisy number whose mean depends on the label and the environment.
    - "two": two independently flipped labels.
    - "spread": one flipped label, after which a rotation mixes all columns.
    - "product": two columns whose product is the flipped label.
    """
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(len(flips) + 1), n_rows)
    n = len(groups)
    rates = np.array([*flips, TEST_FLIPS])[groups]

    def flipped(labels: np.ndarray, rate: np.ndarray | float) -> np.ndarray:
        others = (labels + rng.integers(1, n_classes, n)) % n_classes
        return np.where(rng.random(n) < rate, others, labels)

    stable = rng.normal(size=(n, n_classes))
    y = flipped(stable.argmax(axis=1), LABEL_NOISE)
    hint = flipped(y, rates)
    sign = 2.0 * hint - 1
    if kind == "binary":
        shortcut = np.eye(n_classes)[hint]
        if n_classes == 2:
            shortcut = shortcut[:, 1:]
    elif kind == "continuous":
        strength = 2 * (1 - 2 * rates) ** 2 * np.sign(0.5 - rates)
        shortcut = strength * (2 * y - 1) + rng.normal(size=n)
    elif kind == "two":
        shortcut = np.column_stack([hint, flipped(y, rates)])
    elif kind == "spread":
        shortcut = sign
    elif kind == "product":
        factor = rng.choice([-1, 1], n)
        shortcut = np.column_stack([factor, factor * sign])
    else:
        raise ValueError(f"There is no shortcut of the kind {kind!r}.")

    X = np.column_stack([stable, rng.normal(size=(n, n_idle)), shortcut])
    if kind == "spread":
        X = X @ ortho_group.rvs(X.shape[1], random_state=seed)
    return X, y, groups


def digits(seed: int, source: str = "mnist", mark: str = "colour") -> Rows:
    """Return CMNIST, or its grey digits with a "corner" or "ground" for the colour."""
    data = make_cmnist(source, grayscale=mark != "colour", random_state=seed)
    X, y, groups, colour = (
        np.concatenate([data.train[name], data.test[name]])
        for name in ("X", "y", "groups", "color")
    )
    if mark != "colour":
        X = add_mark(X.reshape(-1, *data.image_shape)[:, 0], colour, mark)
    return X, y, groups


def add_mark(images: np.ndarray, is_marked: np.ndarray, mark: str) -> np.ndarray:
    """Return the flattened images, some with a white corner or a lighter background."""
    marks = np.zeros_like(images)
    if mark == "corner":
        marks[is_marked == 1, :2, :2] = 1
    else:
        marks[is_marked == 1] = 0.15
    return np.maximum(images, marks).reshape(len(images), -1)


def rotated_table(seed: int, n_rows: int = 2000) -> tuple[Rows, tuple, tuple]:
    """Return two environments of one task, and training and test rows of a related one.

    Of ten columns, three are causes, one copies the label, and six are noise. A
    rotation then mixes them. A label is the sign of two causes' sum, flipped in 20% of
    the rows.
    """
    rng = np.random.default_rng(seed)
    rotation = ortho_group.rvs(10, random_state=seed)

    def draw(causes: list[int], flips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(size=(len(flips), 10))
        y = (X[:, causes].sum(axis=1) > 0) ^ (rng.random(len(X)) < 0.2)
        X[:, 3] = y ^ (rng.random(len(X)) < flips)
        return X @ rotation, y.astype(int)

    groups = np.repeat([0, 1], n_rows)
    X, y = draw([0, 1], np.array([0.05, 0.25])[groups])
    train = draw([1, 2], np.full(n_rows, 0.05))
    test = draw([1, 2], np.full(n_rows, TEST_FLIPS))
    return (X, y, groups), train, test


IMAGE_CASES: dict[str, Callable[[int], Rows]] = {
    "CMNIST": digits,
    "Coloured 8 x 8 digits": partial(digits, source="digits"),
    "Grey digits with a white corner": partial(digits, mark="corner"),
    "Grey digits on a lighter background": partial(digits, mark="ground"),
}
TABLE_CASES: dict[str, Callable[[int], Rows]] = {
    "The basic table": table,
    "Flips of 5% and 25%": partial(table, flips=(0.05, 0.25)),
    "Flips of 20% and 40%": partial(table, flips=(0.2, 0.4)),
    "Flips of 0% and 5%": partial(table, flips=(0, 0.05)),
    "Three environments": partial(table, flips=(0.05, 0.15, 0.25)),
    "A continuous shortcut": partial(table, kind="continuous"),
    "Two shortcuts": partial(table, kind="two"),
    "Five classes": partial(table, n_classes=5),
    "300 noise columns": partial(table, n_idle=300),
    "All columns mixed by a rotation": partial(table, kind="spread"),
    "500 rows in each environment": partial(table, n_rows=500),
    "Flips of 10% and 12%": partial(table, flips=(0.1, 0.12)),
    "A product of two columns": partial(table, n_idle=2, kind="product"),
}
