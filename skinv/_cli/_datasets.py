"""Read the rows that a model learns from, and later read others in the same way."""

import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier

from .._core._text import format_names, in_words
from .._outcomes import guess_task
from ..exceptions import ColumnWarning
from ..preprocessing import Column, reading_of
from ..preprocessing._cells import count_levels
from ._reading import Block, Converter, Options, Table, open_table

MOST_CLASSES, _FEW_VALUES = 1000, 20
_OTHER_TASK = {
    "classification": ("classes", "regression"),
    "regression": ("amounts", "classification"),
}
_TRUTH = {"true", "false"}


@dataclass
class Training:
    X: pd.DataFrame
    y: pd.Series
    groups: pd.Series | pd.DataFrame
    task: str
    features: list[Column]
    keep: list[str]
    # What a model stores as its `file_layout_`: all that is not about its features.
    layout: dict[str, Any]
    subjects: pd.DataFrame | None
    baseline: pd.DataFrame | None
    subgroups: pd.DataFrame | None


def read_training(args: Namespace) -> Training:
    options = _options(args)
    with open_table(args.data, options, [args.target, *args.groups]) as table:
        target, groups = table.find(args.target), table.find_all(args.groups)
        if target in groups:
            raise ValueError(f"{target!r} can't be both --target and --groups.")
        scores, subgroups = map(table.find_all, (args.baseline, args.subgroups))
        if target in (asides := [*dict.fromkeys(scores + subgroups)]):
            raise ValueError(
                f"{target!r} is the target, and so no --baseline or --subgroups."
            )
        if target in (subjects := table.find_all(args.subjects)):
            raise ValueError(f"{target!r} can't be both --target and --subjects.")
        left_out = {target, *groups, *subjects, *scores, *table.find_all(args.drop)}
        names = [name for name in table.names if name not in left_out]
        kinds, keep = _kinds(args, table), table.find_all(args.keep)
        if both := [name for name in keep if name in left_out]:
            raise ValueError(
                f"--keep names {format_names(both)}, but so does --target, --groups, "
                "--subjects, --baseline or --drop."
            )
        block = table.read(
            [*dict.fromkeys([*names, target, *groups, *subjects, *asides])]
        )
        converter = Converter(table)

        for name in groups:
            has_site = converter.environments(block, name) != ""
            block = _having(table, block, name, has_site)
        kind = kinds.get(target, "numbers" if args.task == "regression" else None)
        label = _choose_target(table, converter, block, target, kind)
        chosen = [converter.choose(block, name, kinds.get(name)) for name in names]
        if not (features := [column for column in chosen if column.kind != "empty"]):
            raise ValueError(
                f"{args.data} has no other column to predict {target!r} from."
            )
        if empty := [column.name for column in chosen if column.kind == "empty"]:
            note(f"Columns without values are left out: {format_names(empty)}.")
        others = [
            converter.choose(block, n, kinds.get(n)) for n in asides if n not in names
        ]
        unused = [column for column in chosen if column.name in {*empty} & {*asides}]
        X = converter.convert(block, [*features, label, *others, *unused])
        has_target = X[target].notna().to_numpy()
        block = _having(table, block, target, has_target)
        X = X[has_target].reset_index(drop=True)
        sites = pd.DataFrame({n: _labels(converter.typed(block, n)) for n in groups})
        who = _subjects(converter, block, subjects)

    if len(sites.drop_duplicates()) < 2:
        raise ValueError(
            f"All rows have the same {format_names(groups)}. skinv compares "
            "environments, so --groups must name a column with at least two values."
        )
    y, task = _target(X.pop(target), converter.typed(block, target), args.task)
    *features, label = map(converter.reader.learnt, [*features, label])
    layout = {
        "target": label,
        "groups": groups,
        "subjects": subjects,
        "separator": table.separator,
        "duplicates": options.duplicates,
    }
    asked = [X[columns] if columns else None for columns in (scores, subgroups)]
    X, sites = X[[column.name for column in features]], sites.squeeze(axis="columns")
    keep = [name for name in keep if name in X]
    return Training(X, y, sites, task, features, keep, layout, who, *asked)


def read_new(
    args: Namespace, model: Any
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame | None]]:
    """Yield each block's ids, features and, if the model can use them, environments."""
    names = _needed(model)
    with open_table(args.data, _options(args, model), names) as table:
        converter, ids = Converter(table), table.find_all(args.id)
        features: list[Column] = []
        filled: set[str] = set()
        groups = (
            _layout_of(model).get("groups", [])
            if getattr(model, "_known", None)
            else []
        )
        groups = table.find_all(groups) if all(map(table.has, groups)) else []
        for block in table.blocks([*names, *ids, *groups]):
            features = features or _features(args, model, table, converter, block)
            copied = pd.DataFrame({name: converter.typed(block, name) for name in ids})
            X = converter.convert(block, features)
            filled.update(n for n in names if n not in filled and X[n].notna().any())
            sites = pd.DataFrame(
                {name: converter.typed(block, name) for name in groups}
            )
            yield copied, _whole(X, model), sites if groups else None
        if empty := [
            c.name for c in features if c.name not in filled and c.kind != "empty"
        ]:
            note(f"No row of {args.data} has a value for {format_names(empty)}.")


def read_local(args: Namespace, model: Any) -> tuple[pd.DataFrame, Any, Any]:
    """Return the features, and if the file has them, the labels and the subjects."""
    layout, names = _layout_of(model), _needed(model)
    with open_table(args.data, _options(args, model), names) as table:
        target = args.target or (layout["target"].name if layout else None)
        if not (args.target or (target and table.has(target))):
            lack = f"has no column {target!r}" if target else "has no known target"
            note(f"{args.data} {lack}, so no labels are used. --target names one.")
            target = None
        groups = [name for name in layout.get("groups", []) if table.has(name)]
        usual = layout.get("subjects", [])
        subjects = table.find_all(args.subjects or usual * all(map(table.has, usual)))
        wanted = [*names, *groups, *subjects, *filter(None, [target])]
        block, converter = table.read([*dict.fromkeys(wanted)]), Converter(table)
        who = _subjects(converter, block, subjects)
        for name in groups:
            if len(sites := set(converter.environments(block, name)) - {""}) > 1:
                note(
                    f"The rows have {len(sites)} values of {name!r}, and are taken as "
                    "one environment. To adapt to one of them, pass only its rows."
                )
        features = _features(args, model, table, converter, block)
        if target is None:
            return _whole(converter.convert(block, features), model), None, who
        label = _here(layout["target"], layout, table) if layout else _label_of(model)
        X = converter.convert(block, [*features, replace(label, name=target)])
        y, X = X[target], _whole(X.drop(columns=target), model)
        table.count(
            f"Rows without {target!r} count as unlabelled", block.numbers[y.isna()]
        )
    if _has_text_classes(model):  # which a class such as 0.5 is, too
        return X, y.astype(object).map(str, na_action="ignore").to_numpy(object), who
    return X, y.to_numpy(), who


def _subjects(converter: Converter, block: Block, names: list[str]) -> Any:
    ids = pd.DataFrame({name: converter.environments(block, name) for name in names})
    return ids.mask(ids == "") if names else None


def _layout_of(model: Any) -> dict[str, Any]:
    """Return what `fit` stored, unless the model comes from Python."""
    if hasattr(model, "adaptation_"):
        return _layout_of(model.estimator)
    return getattr(model, "file_layout_", {})


def _needed(model: Any) -> list[str]:
    if reading := reading_of(model):
        return [column.name for column in reading if column.kind != "dropped"]
    return list(model.feature_names_in_)


def _whole(X: pd.DataFrame, model: Any) -> pd.DataFrame:
    """Add the dropped columns without values, as a wrapper may still ask for them."""
    return X.reindex(columns=model.feature_names_in_)


def _here(column: Column, layout: dict[str, Any], table: Table) -> Column:
    """Under another separator the file comes from elsewhere, and so may its habits."""
    is_alike = layout.get("separator", table.separator) == table.separator
    return column if is_alike else replace(column, habit=None)


def _options(args: Namespace, model: Any = None) -> Options:
    given = {field.name: getattr(args, field.name) for field in fields(Options)}
    given["duplicates"] = args.duplicates or _layout_of(model).get("duplicates")
    return Options(**given)


def _kinds(args: Namespace, table: Table) -> dict[str, str]:
    """Return what the user has said of the columns."""
    numbers = dict.fromkeys(table.find_all(args.numbers), "numbers")
    return numbers | dict.fromkeys(table.find_all(args.text), "text")


def _features(
    args: Namespace, model: Any, table: Table, converter: Converter, block: Block
) -> list[Column]:
    """Read the columns as the model does, or else as they look here."""
    found: dict[str, str] = {}
    for name in _needed(model):
        if (other := found.setdefault(table.find(name), name)) != name:
            raise ValueError(
                f"The model needs both {other!r} and {name!r}, but {table.path} has "
                "only one of them."
            )
    if reading := reading_of(model):
        layout = _layout_of(model)
        return [_here(c, layout, table) for c in reading if c.kind != "dropped"]
    kinds, chosen = _kinds(args, table), []
    for spelt, name in found.items():
        column = converter.choose(block, name, kinds.get(spelt))
        kind = "numbers" if column.kind == "empty" else column.kind
        chosen.append(replace(column, kind=kind))
    said = in_words(f"{kind} in {names}" for kind, names in names_by_kind(chosen))
    note(
        f"{args.model} has no table encoder of skinv's, so the columns are read as "
        f"they look here: {said}. If it was fitted otherwise, pass --text or --numbers."
    )
    return chosen


def names_by_kind(columns: Sequence[Column]) -> Iterator[tuple[str, str]]:
    for kind in sorted({column.kind for column in columns}):
        yield kind, format_names(each.name for each in columns if each.kind == kind)


def _has_text_classes(model: Any) -> bool:
    return is_classifier(model) and isinstance(model.classes_[0], str)


def _label_of(model: Any) -> Column:
    if _has_text_classes(model):
        return Column("", "text", levels=list(map(str, model.classes_)), coverage=1)
    return Column("", "numbers")


def _having(table: Table, block: Block, name: str, has: NDArray[np.bool_]) -> Block:
    if not has.any():
        raise ValueError(f"The column {name!r} of {table.path} has no values to use.")
    table.count(f"Rows without {name!r} are left out", block.numbers[~has])
    return block if has.all() else block.take(has)


def _choose_target(
    table: Table, converter: Converter, block: Block, name: str, kind: str | None
) -> Column:
    column = converter.choose(block, name, kind)
    if column.kind == "dates":
        raise ValueError(
            f"The target {name!r} holds dates. Predict a number of days instead, or "
            "pass --text to take them as classes."
        )
    if column.kind != "text":
        return column
    levels = count_levels(column, block.cells[name]).index
    is_merged = (levels if column.as_typed else levels.str.casefold()).duplicated()
    if is_merged.any():
        note(
            f"The classes {format_names(levels[is_merged])} differ from others in "
            f"letter case alone, and are joined with them. --text {name!r} would keep "
            "them apart."
        )
    return replace(column, levels=list(levels[~is_merged]), coverage=1)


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
        task, n_whole = guess_task(y)
        if n_whole > 2:
            taken, other = _OTHER_TASK[task]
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
