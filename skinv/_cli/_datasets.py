"""Read the rows that a model learns from, and later read others in the same way."""

import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier

from .._core._text import format_names, in_words
from ..exceptions import ColumnWarning
from ._reading import Block, Column, Converter, Options, Table, open_table

MOST_CLASSES, _FEW_VALUES = 1000, 20
_TRUTH = {"true", "false"}


@dataclass
class Training:
    X: pd.DataFrame
    y: pd.Series
    groups: pd.Series | pd.DataFrame
    task: str
    features: list[Column]
    # In plain types, to be stored with a model as its `file_layout_`.
    layout: dict[str, Any]


def read_training(args: Namespace) -> Training:
    options = _options(args)
    with open_table(args.data, options, [args.target, *args.groups]) as table:
        target, groups = table.find(args.target), table.find_all(args.groups)
        if target in groups:
            raise ValueError(f"{target!r} can't be both --target and --groups.")
        left_out = {target, *groups, *table.find_all(args.drop)}
        names = [name for name in table.names if name not in left_out]
        kinds = _kinds(args, table)
        block, converter = table.read([*names, target, *groups]), Converter(table)

        for name in groups:
            has_site = converter.environments(block, name) != ""
            block = _having(table, block, name, has_site)
        kind = kinds.get(target, "numbers" if args.task == "regression" else None)
        label = _choose_target(table, converter, block, target, kind)
        chosen = {
            name: converter.choose(block, name, kinds.get(name)) for name in names
        }
        if not (features := [column for column in chosen.values() if column]):
            raise ValueError(
                f"{args.data} has no other column to predict {target!r} from."
            )
        if empty := [name for name in names if not chosen[name]]:
            note(f"Columns without values are left out: {format_names(empty)}.")
        X = converter.convert(block, [*features, label])
        has_target = X[target].notna().to_numpy()
        block = _having(table, block, target, has_target)
        X = X[has_target].reset_index(drop=True)
        sites = pd.DataFrame({n: _labels(converter.typed(block, n)) for n in groups})

    if len(sites.drop_duplicates()) < 2:
        raise ValueError(
            f"All rows have the same {format_names(groups)}. skinv compares "
            "environments, so --groups must name a column with at least two values."
        )
    y, task = _target(X.pop(target), converter.typed(block, target), args.task)
    layout = {
        "features": list(map(asdict, features)),
        "target": asdict(label),
        "groups": groups,
        "habits": converter.habits,
        "missing": list(options.missing),
        "duplicates": options.duplicates,
    }
    return Training(X, y, sites.squeeze(axis="columns"), task, features, layout)


def read_new(
    args: Namespace, model: Any
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield the id columns and the features of each block of rows."""
    layout, names = layout_of(model), list(model.feature_names_in_)
    with open_table(args.data, _options(args, layout), names) as table:
        converter, ids = Converter(table, layout.get("habits")), table.find_all(args.id)
        features, empty = None, names
        for block in table.blocks([*names, *ids]):
            features = features or _features(args, model, table, converter, block)
            copied = pd.DataFrame({name: converter.typed(block, name) for name in ids})
            X = converter.convert(block, features)
            empty = [name for name in empty if X[name].isna().all()]
            yield copied, X
        if empty:
            note(f"No row of {args.data} has a value for {format_names(empty)}.")


def read_local(args: Namespace, model: Any) -> tuple[pd.DataFrame, Any]:
    """Return the features, and the labels with gaps, or None if the file has none."""
    layout, names = layout_of(model), list(model.feature_names_in_)
    with open_table(args.data, _options(args, layout), names) as table:
        target = args.target or layout.get("target", {}).get("name")
        if not (args.target or (target and table.has(target))):
            lack = f"has no column {target!r}" if target else "has no known target"
            note(f"{args.data} {lack}, so no labels are used. --target names one.")
            target = None
        groups = [name for name in layout.get("groups", []) if table.has(name)]
        block = table.read([*names, *groups, *filter(None, [target])])
        converter = Converter(table, layout.get("habits"))
        for name in groups:
            if len(sites := set(converter.environments(block, name)) - {""}) > 1:
                note(
                    f"The rows have {len(sites)} values of {name!r}, and are taken as "
                    "one environment. To adapt to one of them, pass only its rows."
                )
        features = _features(args, model, table, converter, block)
        if target is None:
            return converter.convert(block, features), None
        label = Column(**layout["target"]) if layout else _label_of(model)
        X = converter.convert(block, [*features, replace(label, name=target)])
        y = X.pop(target)
        table.count(
            f"Rows without {target!r} count as unlabelled", block.numbers[y.isna()]
        )
    if _has_text_classes(model):  # which a class such as 0.5 is, too
        return X, y.astype(object).map(str, na_action="ignore").to_numpy(object)
    return X, y.to_numpy()


def layout_of(model: Any) -> dict[str, Any]:
    """Return what `fit` stored, unless the model comes from Python or was refitted."""
    layout = getattr(model, "file_layout_", {})
    names = [column["name"] for column in layout.get("features", [])]
    return layout if names == list(model.feature_names_in_) else {}


def _options(args: Namespace, layout: dict[str, Any] | None = None) -> Options:
    given = Options(
        **{field.name: getattr(args, field.name) for field in fields(Options)}
    )
    if not layout:
        return given
    return replace(
        given,
        missing=[*layout["missing"], *given.missing],
        duplicates=given.duplicates or layout["duplicates"],
    )


def _kinds(args: Namespace, table: Table) -> dict[str, str]:
    """Return what the user has said of the columns."""
    numbers = dict.fromkeys(table.find_all(args.numbers), "numbers")
    return numbers | dict.fromkeys(table.find_all(args.text), "text")


def _features(
    args: Namespace, model: Any, table: Table, converter: Converter, block: Block
) -> list[Column]:
    """Read the columns as `fit` did, or for a model from Python, as they look here."""
    found: dict[str, str] = {}
    for name in model.feature_names_in_:
        if (other := found.setdefault(table.find(name), name)) != name:
            raise ValueError(
                f"The model needs both {other!r} and {name!r}, but {table.path} has "
                "only one of them."
            )
    if layout := layout_of(model):
        return [Column(**column) for column in layout["features"]]
    kinds = _kinds(args, table)
    chosen = [
        converter.choose(block, name, kinds.get(spelt)) or Column(name, "numbers")
        for spelt, name in found.items()
    ]
    said = in_words(f"{kind} in {names}" for kind, names in names_by_kind(chosen))
    note(
        f"{args.model} was not made by skinv fit, so the columns are read as they look "
        f"here: {said}. If it was fitted otherwise, pass --text or --numbers."
    )
    return [replace(column, levels=None) for column in chosen]


def names_by_kind(columns: Sequence[Column]) -> Iterator[tuple[str, str]]:
    for kind in sorted({column.kind for column in columns}):
        yield kind, format_names(each.name for each in columns if each.kind == kind)


def _has_text_classes(model: Any) -> bool:
    return is_classifier(model) and isinstance(model.classes_[0], str)


def _label_of(model: Any) -> Column:
    if _has_text_classes(model):
        return Column("", "text", list(map(str, model.classes_)))
    return Column("", "numbers")


def _having(table: Table, block: Block, name: str, has: NDArray[np.bool_]) -> Block:
    if not has.any():
        raise ValueError(f"The column {name!r} of {table.path} has no values to use.")
    table.count(f"Rows without {name!r} are left out", block.numbers[~has])
    return block if has.all() else block.take(has)


def _choose_target(
    table: Table, converter: Converter, block: Block, name: str, kind: str | None
) -> Column:
    column = converter.choose(block, name, kind) or Column(name, "numbers")
    if column.kind == "dates":
        raise ValueError(
            f"The target {name!r} holds dates. Predict a number of days instead, or "
            "pass --text to take them as classes."
        )
    if column.levels is None or column.as_typed:
        return column
    spellings = {level.casefold(): level for level in reversed(column.levels)}
    if merged := [each for each in column.levels if each not in spellings.values()]:
        note(
            f"The classes {format_names(merged)} differ from others in letter case "
            f"alone, and are joined with them. --text {name!r} would keep them apart."
        )
    return replace(
        column, levels=[each for each in column.levels if each not in merged]
    )


def _labels(texts: NDArray[np.object_]) -> NDArray[Any]:
    """Let years and site numbers sort as numbers, where that changes no spelling."""
    distinct = pd.unique(texts)
    numbers = pd.to_numeric(distinct, errors="coerce")
    is_same = list(map(str, numbers)) == list(distinct) and np.isfinite(numbers).all()
    return pd.to_numeric(texts) if is_same else texts


def _target(
    y: pd.Series, typed: NDArray[np.object_], task: str | None
) -> tuple[pd.Series, str]:
    """Return the target in the type that its cells suggest, and the task."""
    n_values, is_text = y.nunique(), y.dtype == "category"
    if n_values < 2:
        raise ValueError(
            f"All rows have the same {y.name!r}, so there is nothing to learn."
        )
    is_whole = not is_text and bool(((y % 1 == 0) & (y.abs() < 2**53)).all())
    if task is None:
        is_few = is_whole and n_values <= _FEW_VALUES
        task = "classification" if is_text or is_few else "regression"
        if is_whole and n_values > 2:
            taken, other = (
                ("classes", "regression") if is_few else ("amounts", "classification")
            )
            note(
                f"The {n_values:,} whole numbers in {y.name!r} are taken as {taken}. "
                f"If that is wrong, pass --task {other}."
            )
    if task == "regression":
        if is_text:
            raise ValueError(
                "A target under --text has classes, so drop --task regression."
            )
        return y, task
    if n_values > min(MOST_CLASSES, max(_FEW_VALUES, len(y) / 2)):
        raise ValueError(
            f"The target {y.name!r} has {n_values:,} classes in {len(y):,} rows. The "
            f"limit is {MOST_CLASSES:,} classes, and half the rows. If it holds "
            "amounts, pass --task regression."
        )
    if not is_whole:
        return y.astype(object).map(str), task
    return y.astype(bool if {t.lower() for t in set(typed)} <= _TRUTH else int), task


def note(message: str) -> None:
    warnings.warn(message, ColumnWarning, stacklevel=2)
