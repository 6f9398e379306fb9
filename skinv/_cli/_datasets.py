"""Read the rows that a model learns from, and later read others in the same way."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier

from .._core._nested import wrapped
from .._core._text import format_names, in_words
from .._core._types import Mask
from .._outcomes import estimator_task, holds_amounts, read_target
from ..preprocessing import Column, reading_of
from ..preprocessing._cells import count_levels
from ..preprocessing._spelling import Labelled
from ._notes import note
from ._reading import Block, Converter, Options, Table, open_table
from ._targets import as_events, as_target, event_codes


@dataclass
class Training:
    X: pd.DataFrame
    y: pd.Series | pd.DataFrame
    groups: pd.Series | pd.DataFrame
    task: str
    features: list[Column]
    keep: list[str]
    # What a model stores as its `file_layout_`: all that is not about its features.
    layout: dict[str, Any]
    # The subjects and any exposure, by the names of their arguments.
    about: dict[str, Any]
    pos_label: str | None
    names: list[str]  # of all the file's columns
    baseline: pd.DataFrame | None
    subgroups: pd.DataFrame | None


def read_training(args: Namespace) -> Training:
    options, task = _options(args), _task(args)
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
        spans = table.find_all(filter(None, [args.time, args.exposure]))
        if {target, *groups} & {*spans}:
            raise ValueError(f"{spans[0]!r} can't also be the --target or --groups.")
        left_out = {
            target,
            *groups,
            *subjects,
            *spans,
            *scores,
            *table.find_all(args.drop),
        }
        names = [name for name in table.names if name not in left_out]
        kinds, keep = _kinds(args, table), table.find_all(args.keep)
        if both := [name for name in keep if name in left_out]:
            raise ValueError(
                f"--keep names {format_names(both)}, but so does --target, --groups, "
                "--subjects, --baseline or --drop."
            )
        block = table.read(
            [*dict.fromkeys([*names, target, *groups, *subjects, *spans, *asides])]
        )
        converter = Converter(table)

        for name in groups:
            has_site = converter.typed(block, name, gaps=True) != ""
            block = _having(table, block, name, has_site)
        is_coded = (
            args.time and not args.event and Labelled in map(type, block.cells[target])
        )
        is_amount = is_coded or holds_amounts(task or "")
        kind = kinds.get(target, "numbers" if is_amount else None)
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
        lengths = [_choose_span(converter, block, name) for name in spans]
        X = converter.convert(block, [*features, label, *lengths, *others, *unused])
        for name in (target, *spans):
            has_value = X[name].notna().to_numpy()
            block = _having(table, block, name, has_value)
            X = X[has_value].reset_index(drop=True)
        sites = pd.DataFrame({n: _labels(converter.typed(block, n)) for n in groups})
        who = _labels_or_gaps(converter, block, subjects)

    if len(sites.drop_duplicates()) < 2:
        raise ValueError(
            f"All rows have the same {format_names(groups)}. skinv compares "
            "environments, so --groups must name a column with at least two values."
        )
    y, codes, about = X.pop(target), None, {"subjects": who}
    if task == "survival":
        y = as_events(y, X[spans[0]], codes := event_codes(y, args.event))
        if args.event and not codes:  # to refuse a cause that there isn't
            read_target(y, len(y))[0].with_event(args.event)
    elif task != "counts":
        y, task = as_target(y, converter.typed(block, target), task)
    elif spans:
        about["exposure"] = X[spans[0]]
    *features, label = map(converter.reader.learnt, [*features, label])
    layout = {
        "target": label,
        "groups": groups,
        "subjects": subjects,
        "span": converter.reader.learnt(lengths[0]) if spans else None,
        "codes": codes,
        "separator": table.separator,
        "duplicates": options.duplicates,
    }
    asked = [X[columns] if columns else None for columns in (scores, subgroups)]
    X, sites = X[[column.name for column in features]], sites.squeeze(axis="columns")
    keep = [name for name in keep if name in X]
    event = None if codes else args.event
    return Training(
        X,
        y,
        sites,
        task,
        features,
        keep,
        layout,
        about,
        event,
        table.names,
        *asked,
    )


def _task(args: Namespace) -> Any:
    """Return the task that the flags name, if they do."""
    named = [
        args.task,
        args.time and "survival",
        (args.counts or args.exposure) and "counts",
    ]
    task, *others = [*filter(None, named)] or [None]
    if others:
        raise ValueError("Pass only one of --task, --time and --counts.")
    if args.horizon and not args.time:
        raise ValueError("--horizon needs --time, the column of each row's follow-up.")
    return task


def _choose_span(converter: Converter, block: Block, name: str) -> Column:
    """Read a time or an exposure."""
    if converter.choose(block, name, None).kind == "dates":
        raise ValueError(
            f"{name!r} holds dates, but must be a length, such as the days from the "
            "start of each row's follow-up."
        )
    return converter.choose(block, name, "numbers")


def _span_of(model: Any, table: Table) -> list[Column]:
    """Return the model's column of the time or the exposure, if it has one."""
    layout = _layout_of(model)
    return [_here(layout["span"], layout, table)] if layout.get("span") else []


def read_new(
    args: Namespace, model: Any
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]]:
    """Yield each block's ids and features, and any groups and exposure of `predict`."""
    names = _needed(model)
    with open_table(args.data, _options(args, model), names) as table:
        converter, ids = Converter(table), table.find_all(args.id)
        features: list[Column] = []
        filled: set[str] = set()
        groups = _group_columns(args, model, table)
        spans = _span_of(model, table) if estimator_task(model) == "counts" else []
        for block in table.blocks([*names, *ids, *groups, *(c.name for c in spans)]):
            features = features or _features(args, model, table, converter, block)
            copied = pd.DataFrame({n: _copied(converter, block, n) for n in ids})
            X = converter.convert(block, features + spans)
            filled.update(n for n in names if n not in filled and X[n].notna().any())
            is_blank = X[names].isna().all(axis="columns")
            table.count(
                "Rows with nothing to predict from get an average",
                block.numbers[is_blank],
            )
            about = (
                {"groups": _labels_or_gaps(converter, block, groups)} if groups else {}
            )
            about |= {"exposure": X[spans[0].name]} if spans else {}
            yield copied, _whole(X, model), about
        if empty := [
            c.name for c in features if c.name not in filled and c.kind != "empty"
        ]:
            note(f"No row of {args.data} has a value for {format_names(empty)}.")


def _group_columns(args: Namespace, model: Any, table: Table) -> list[str]:
    """Return the columns that name each row's environment, if the file has them."""
    usual = _layout_of(model).get("groups", [])
    return table.find_all(args.groups or usual * all(map(table.has, usual)))


def _copied(converter: Converter, block: Block, name: str) -> list[str]:
    """Respell no id, so that it still joins."""
    cells = block.cells[name]
    if pd.api.types.infer_dtype(cells, skipna=False) == "string":
        return [cell.strip(" ") for cell in cells]
    texts = converter.typed(block, name)
    return [
        c.strip(" ") if type(c) is str else t for c, t in zip(cells, texts, strict=True)
    ]


def read_local(args: Namespace, model: Any) -> tuple[pd.DataFrame, Any, dict[str, Any]]:
    """Return the features, any labels, and what else `adapt` takes."""
    layout, names = _layout_of(model), _needed(model)
    with open_table(args.data, _options(args, model), names) as table:
        target = args.target or (layout["target"].name if layout else None)
        if not (args.target or (target and table.has(target))):
            lack = f"has no column {target!r}" if target else "has no known target"
            note(f"{args.data} {lack}, so no labels are used. --target names one.")
            target = None
        groups = _group_columns(args, model, table)
        usual = layout.get("subjects", [])
        subjects = table.find_all(args.subjects or usual * all(map(table.has, usual)))
        wanted = [*names, *groups, *subjects, *filter(None, [target])]
        spans = _span_of(model, table) if target else []
        periods = table.find_all(filter(None, [args.periods]))
        wanted += [*periods, *(column.name for column in spans)]
        block, converter = table.read([*dict.fromkeys(wanted)]), Converter(table)
        about = {
            "subjects": _labels_or_gaps(converter, block, subjects),
            "groups": _labels_or_gaps(converter, block, groups),
        }
        for name in periods:
            column = converter.choose(block, name)
            about["periods"] = converter.convert(block, [column])[name].to_numpy()
        for name in set(groups).difference(periods) if args.command == "adapt" else []:
            if len(sites := set(converter.typed(block, name, gaps=True)) - {""}) > 1:
                note(
                    f"The rows have {len(sites)} values of {name!r}, and are taken as "
                    "one environment. To adapt to one of them, pass only its rows."
                )
        features = _features(args, model, table, converter, block)
        if target is None:
            return _whole(converter.convert(block, features), model), None, about
        label = _here(layout["target"], layout, table) if layout else _label_of(model)
        X = converter.convert(block, [*features, *spans, replace(label, name=target)])
        y, span = X[target], X[spans[0].name] if spans else None
        X = _whole(X, model)
        table.count(
            f"Rows without {target!r} count as unlabelled", block.numbers[y.isna()]
        )
    if estimator_task(model) == "survival":
        if span is None:
            raise ValueError(
                f"{args.model} names no column of times. Adapt it in Python."
            )
        return X, as_events(y, span, layout["codes"]), about
    if span is not None:
        y, about["exposure"] = y.mask(span.isna()), span.fillna(1)
    if _has_text_classes(model):  # which a class such as 0.5 is, too
        return X, y.astype(object).map(str, na_action="ignore").to_numpy(object), about
    return X, y.to_numpy(), about


def _labels_or_gaps(converter: Converter, block: Block, names: list[str]) -> Any:
    ids = pd.DataFrame(
        {name: converter.typed(block, name, gaps=True) for name in names}
    )
    return ids.mask(ids == "") if names else None


def _layout_of(model: Any) -> dict[str, Any]:
    """Return what `fit` stored, unless the model comes from Python."""
    layouts = (getattr(part, "file_layout_", None) for part in wrapped(model))
    return next(filter(None, layouts), {})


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


def _having(table: Table, block: Block, name: str, has: Mask) -> Block:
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
