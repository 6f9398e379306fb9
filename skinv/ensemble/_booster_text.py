"""LightGBM's text format, checked before LightGBM reads it.

Its parser trusts every length and index that it is given, so a damaged model could
crash the process. A saved text is therefore read here, and LightGBM gets a new one that
holds only the fields that were checked. The boosting estimators call this on loading.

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
# A column's range, or its categories.
_FEATURE_INFO = re.compile(rf"none|\[{_REAL}:{_REAL}\]|{_INTEGER}(:{_INTEGER})*")
# The lowest bit of a split's type marks categories, and the next three handle gaps.
_CATEGORICAL = 1
_N_DECISION_TYPES = 16
# LightGBM counts in signed 32-bit integers.
_INT32_LIMIT = 2**31


def open_booster(text: str) -> "Booster":
    """Hand LightGBM a text that it has just written, or that has been checked."""
    import lightgbm

    # Told the trees' sizes, it would read them on a thread for each core.
    return lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))


def checked_text(text: str, n_features: int, n_outputs: int) -> str:
    """Write the model anew, or raise a ValueError if its trees are damaged."""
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
        """Require that many real numbers, and return them as they are written."""
        return self._words(name, count, _REALS)

    def integers(self, name: str, count: int, low: int, high: int) -> list[int]:
        """Require each to be at least `low`, and less than `high`."""
        values = list(map(int, self._words(name, count, _INTEGERS)))
        _require(all(low <= value < high for value in values), name)
        return values

    def _words(self, name: str, count: int, form: re.Pattern[str]) -> list[str]:
        words = self.fields.get(name, "").split()
        text = " ".join(words)
        _require(len(words) == count and bool(form.fullmatch(text)), name)
        self.lines.append(f"{name}={text}")
        return words


def _checked_tree(text: str, n_features: int) -> list[str]:
    """Return the lines of one tree, each with as many values as the tree needs."""
    tree = _TreeReader(text)
    (n_leaves,) = tree.integers("num_leaves", 1, 1, _INT32_LIMIT)
    n_splits = n_leaves - 1
    tree.reals("leaf_value", n_leaves)
    tree.reals("shrinkage", 1)
    tree.integers("split_feature", n_splits, 0, n_features)
    _check_children(tree, n_splits)
    _check_thresholds(tree, n_splits)
    (is_linear,) = tree.integers("is_linear", 1, 0, 2)
    if is_linear:  # each leaf holds a linear model
        n_terms = sum(tree.integers("num_features", n_leaves, 0, n_features + 1))
        tree.integers("leaf_features", n_terms, 0, n_features)
        tree.reals("leaf_coeff", n_terms)
        tree.reals("leaf_const", n_leaves)
    if n_splits:  # these serve only to inspect the splits
        for name in ("split_gain", "internal_value", "internal_weight"):
            tree.reals(name, n_splits)
        tree.integers("internal_count", n_splits, 0, _INT32_LIMIT)
        tree.reals("leaf_weight", n_leaves)
        tree.integers("leaf_count", n_leaves, 0, _INT32_LIMIT)
    return tree.lines


def _check_children(tree: _TreeReader, n_splits: int) -> None:
    """Require one parent for each node but the root. Leaves count down from -1."""
    children = []
    for name in ("left_child", "right_child"):
        side = tree.integers(name, n_splits, -n_splits - 1, n_splits)
        # A split comes after its parent, so that every path ends.
        _require(not any(0 <= child <= i for i, child in enumerate(side)), name)
        children += side
    _require(len(set(children)) == len(children), "children")


def _check_thresholds(tree: _TreeReader, n_splits: int) -> None:
    """Check that a split on categories has the number of a set as its threshold."""
    thresholds = tree.reals("threshold", n_splits)
    kinds = tree.integers("decision_type", n_splits, 0, _N_DECISION_TYPES)
    (n_sets,) = tree.integers("num_cat", 1, 0, n_splits + 1)
    for kind, threshold in zip(kinds, thresholds, strict=True):
        if kind & _CATEGORICAL:
            _require(threshold.isdigit() and int(threshold) < n_sets, "threshold")
    if n_sets:  # the sets are bit masks, joined in one list of 32-bit words
        ends = tree.integers("cat_boundaries", n_sets + 1, 0, _INT32_LIMIT)
        _require(all(a < b for a, b in pairwise(ends)), "cat_boundaries")
        tree.integers("cat_threshold", ends[-1], 0, 2**32)


def _fields(text: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in text.split("\n") if "=" in line)


def _require(is_valid: bool, name: str) -> None:
    if not is_valid:
        raise ValueError(
            f"The saved model's boosted trees are damaged, in their {name}. Copy the "
            "file again, or fit the model again."
        )
