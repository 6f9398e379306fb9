"""Check the saved text of boosted trees before LightGBM reads it.

LightGBM's parser trusts every length and index that it is given, so a damaged model
could crash the process. A saved text is therefore read here, and LightGBM gets a new
text that holds only the fields that were checked. The boosting estimators call this
module when they are loaded.

The text is a header and then the trees. Each is made of lines ``name=value value ...``.
"""

import re
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lightgbm import Booster

_END = "end of trees\n"
_INTEGER = r"-?[0-9]{1,10}"
_REAL = r"-?([0-9]{1,30}(\.[0-9]{1,30})?(e[-+][0-9]{1,3})?|inf|nan)"
_INTEGERS = re.compile(rf"({_INTEGER}( {_INTEGER})*)?")
_REALS = re.compile(rf"({_REAL}( {_REAL})*)?")
# The header describes each column by its range, by its categories, or as "none".
_FEATURE_INFO = re.compile(rf"none|\[{_REAL}:{_REAL}\]|{_INTEGER}(:{_INTEGER})*")
# A split's "decision_type" has four bits. The lowest is set for a split on categories,
# and the other three say how missing values are treated.
_CATEGORICAL = 1
_N_DECISION_TYPES = 16
# LightGBM counts in signed 32-bit integers.
_INT32_LIMIT = 2**31


def open_booster(text: str) -> "Booster":
    """Hand LightGBM a text that it has just written, or that has been checked."""
    import lightgbm

    # Remove the line "tree_sizes", which makes LightGBM start a thread on every core.
    return lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))


def checked_text(text: str, n_features: int, n_outputs: int) -> str:
    """Return a text of only the checked fields, or raise a ValueError for damage.

    `n_outputs` is the number of trees in each round of boosting.
    """
    _require(isinstance(text, str) and _END in text, "end")
    header, *trees = re.split(r"\nTree=[0-9]+\n", text.partition(_END)[0])
    _require(n_outputs > 0 and len(trees) % n_outputs == 0, "number")
    infos = _fields(header).get("feature_infos", "").split()
    _require(len(infos) == n_features, "feature_infos")
    _require(all(map(_FEATURE_INFO.fullmatch, infos)), "feature_infos")
    lines = [
        "tree",
        "version=v4",
        f"num_class={n_outputs}",
        f"num_tree_per_iteration={n_outputs}",
        "label_index=0",
        f"max_feature_idx={len(infos) - 1}",
        "feature_names=" + " ".join(f"Column_{i}" for i in range(len(infos))),
        "feature_infos=" + " ".join(infos),
        "",
    ]
    for number, tree in enumerate(trees):
        lines += [f"Tree={number}", *_checked_tree(tree, n_features), "", ""]
    return "\n".join([*lines, _END, "pandas_categorical:null\n"])


class _TreeReader:
    """Reads one tree's fields, and keeps the `lines` of those that are valid."""

    def __init__(self, text: str):
        self.fields = _fields(text)
        self.lines: list[str] = []

    def reals(self, name: str, count: int) -> list[str]:
        """Check that the field holds `count` real numbers, and return them as text."""
        return self._words(name, count, _REALS)

    def integers(self, name: str, count: int, low: int, high: int) -> list[int]:
        """Check that the field holds `count` integers in [low, high). Return them."""
        values = list(map(int, self._words(name, count, _INTEGERS)))
        _require(all(low <= value < high for value in values), name)
        return values

    def _words(self, name: str, count: int, form: re.Pattern[str]) -> list[str]:
        """Check the number and the `form` of a field's values, and keep its line."""
        words = self.fields.get(name, "").split()
        text = " ".join(words)
        _require(len(words) == count and bool(form.fullmatch(text)), name)
        self.lines.append(f"{name}={text}")
        return words


def _checked_tree(text: str, n_features: int) -> list[str]:
    """Return the lines of one tree, each with as many values as the tree needs."""
    tree = _TreeReader(text)
    (n_leaves,) = tree.integers("num_leaves", count=1, low=1, high=_INT32_LIMIT)
    n_splits = n_leaves - 1
    tree.reals("leaf_value", n_leaves)
    tree.reals("shrinkage", count=1)
    tree.integers("split_feature", n_splits, 0, n_features)
    _check_children(tree, n_splits)
    _check_thresholds(tree, n_splits)
    (is_linear,) = tree.integers("is_linear", count=1, low=0, high=2)
    if is_linear:  # each leaf holds a linear model
        n_terms = sum(tree.integers("num_features", n_leaves, 0, n_features + 1))
        tree.integers("leaf_features", n_terms, 0, n_features)
        tree.reals("leaf_coeff", n_terms)
        tree.reals("leaf_const", n_leaves)
    # Predictions don't use the remaining fields, but feature importances and plots do.
    if n_splits:
        for name in ("split_gain", "internal_value", "internal_weight"):
            tree.reals(name, n_splits)
        tree.integers("internal_count", n_splits, 0, _INT32_LIMIT)
        tree.reals("leaf_weight", n_leaves)
        tree.integers("leaf_count", n_leaves, 0, _INT32_LIMIT)
    return tree.lines


def _check_children(tree: _TreeReader, n_splits: int) -> None:
    """Check that every node but the root has exactly one parent.

    Splits are numbered 0, 1, 2 and so on, and leaves are numbered -1, -2 and so on.
    """
    children = []
    for name in ("left_child", "right_child"):
        side = tree.integers(name, n_splits, -n_splits - 1, n_splits)
        # A split comes after its parent, so that every path ends.
        _require(not any(0 <= child <= i for i, child in enumerate(side)), name)
        children += side
    _require(len(set(children)) == len(children), "children")


def _check_thresholds(tree: _TreeReader, n_splits: int) -> None:
    """Check the splits' thresholds, and the sets of categories that they refer to.

    In a split on categories, the threshold is the index of one of those sets.
    """
    thresholds = tree.reals("threshold", n_splits)
    kinds = tree.integers("decision_type", n_splits, 0, _N_DECISION_TYPES)
    (n_sets,) = tree.integers("num_cat", count=1, low=0, high=n_splits + 1)
    for kind, threshold in zip(kinds, thresholds, strict=True):
        if kind & _CATEGORICAL:
            _require(threshold.isdigit() and int(threshold) < n_sets, "threshold")
    if n_sets:  # the sets are bit masks, joined in one list of 32-bit words
        ends = tree.integers("cat_boundaries", n_sets + 1, 0, _INT32_LIMIT)
        _require(all(a < b for a, b in pairwise(ends)), "cat_boundaries")
        tree.integers("cat_threshold", ends[-1], 0, 2**32)


def _fields(text: str) -> dict[str, str]:
    """Return the lines ``name=values`` as a dict, with the values still as text."""
    return dict(line.split("=", 1) for line in text.split("\n") if "=" in line)


def _require(is_valid: bool, name: str) -> None:
    """Raise a ValueError that names the damaged field, unless it `is_valid`."""
    if not is_valid:
        raise ValueError(
            f"The saved model's boosted trees are damaged, in their {name}. Copy the "
            "file again, or fit the model again."
        )
