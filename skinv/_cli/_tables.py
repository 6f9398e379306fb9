"""The commands that work on a user's table. Each is one call of the Python API."""

import gc
import json
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from tqdm import tqdm

from .. import _auto, adaptation, inspection
from .._auto._check import check_batch
from .._auto._frame import served_frame
from .._core._files import atomically
from .._core._nested import serve, unwrap
from .._core._text import format_names, printable
from .._outcomes import estimator_task
from .._reporting._page import text_table
from .._reporting._report import Report
from .._reporting._small_cells import without_cells
from .._saving import load_model, save_model
from .._withholding import withhold_old_levels
from ..model_selection import ForwardEnvironmentSplit
from ..preprocessing import _TableEncoder
from ._datasets import (
    Training,
    names_by_kind,
    read_local,
    read_new,
    read_training,
)
from ._notes import note
from ._writing import WRITERS, check_out, write_table

_PAGE = (".html", ".htm")
_STATUSES = {"passed": 0, "failed": 3, "not checked": 4}


def describe(args: Namespace) -> None:
    check_out(args.out, [args.data], _PAGE)
    data = read_training(args)
    if args.exposure or args.horizon:
        raise ValueError(
            "describe takes no --exposure and no --horizon. validate does."
        )
    report = inspection.describe_shift(
        data.X,
        data.y,
        data.groups,
        subjects=data.about["subjects"],
        task=data.task,
        min_cell_size=args.min_cell_size,
        random_state=args.seed,
    )
    _show_report(args, data, report)


def validate(args: Namespace) -> None:
    check_out(args.out, [args.data], _PAGE)
    data = read_training(args)
    of_the_file, n_sites = list(args.notes), len(data.groups.drop_duplicates())
    forward = ForwardEnvironmentSplit(min(10, n_sites - 1))
    report = _inspect(
        inspection.validate,
        args,
        data,
        baseline=data.baseline,
        subgroups=data.subgroups,
        thresholds=args.thresholds,
        min_cell_size=args.min_cell_size,
        cv={"time": forward, "none": 10}.get(args.order),
    )
    report._warn_of([without_cells(text, [*data.names, "NA"]) for text in of_the_file])
    _show_report(args, data, report)


def explain(args: Namespace) -> None:
    check_out(args.out, [args.data], _PAGE)
    data = read_training(args)
    if args.row is not None and args.row >= len(data.y):
        raise ValueError(f"--row counts from 0, and there are {len(data.y):,} rows.")
    report = _inspect(inspection.explain, args, data, min_cell_size=args.min_cell_size)
    if args.row is not None:
        reasons = report.reasons(data.X.iloc[[args.row]])
        report.tables["reasons"] = reasons.reset_index().to_dict("records")
        report.findings.append(
            "Row {row} gets {prediction:.4g}, against {usual:.4g} for a usual one, and "
            "its reasons add up to that gap.".format(row=args.row, **reasons.attrs)
        )
    _show_report(args, data, report)


def simplify(args: Namespace) -> None:
    check_out(args.out, [args.data])
    data = read_training(args)
    short = _inspect(inspection.simplify, args, data, max_columns=args.max_columns)
    if args.out:
        short.file_layout_ = data.layout
        _save(short, args.out)
    lost = short.comparison_.reset_index().to_dict("records")
    summary, about = _summary(data)
    text = (
        f"{summary}\n\n{short.equation_}\n\nWhat it loses in held-out environments, "
        f"with a 95% interval:\n{text_table(lost)}"
    )
    _show(args, text, **about, equation=short.equation_, comparison=lost)


def _inspect(tool: Any, args: Namespace, data: Training, **options: Any) -> Any:
    return tool(
        _model(args, data),
        data.X,
        data.y,
        data.groups,
        horizon=args.horizon,
        pos_label=data.pos_label,
        n_jobs=args.n_jobs,
        verbose=args.verbose,
        random_state=args.seed,
        **data.about,
        **options,
    )


def fit(args: Namespace) -> None:
    check_out(args.out, [args.data])
    data = read_training(args)
    model = _model(args, data).set_params(n_jobs=args.n_jobs, verbose=args.verbose)
    model.fit(data.X, data.y, groups=data.groups, **data.about)
    model.file_layout_ = data.layout
    _save(model.set_params(verbose=False), args.out)
    candidates = model.leaderboard_.reset_index()
    blend = candidates[candidates["weight"] > 0][["candidate", "weight", "mean_loss"]]
    summary, about = _summary(data)
    text = (
        f"{summary}\n\nThe model blends these, chosen by their loss in held-out "
        f"environments:\n{text_table(blend.to_dict('records'))}\n\nThose losses "
        "flatter it a little. skinv validate forecasts how it will do."
    )
    about["dropped_columns"] = model.dropped_columns_
    _show(args, text, **about, leaderboard=candidates.to_dict("records"))


def predict(args: Namespace) -> None:
    check_out(args.out, [args.data, args.model], WRITERS)
    model, written, known = _load(args.model), Counter[str](), list[int]()

    inner = unwrap(model, transparent=True)[1]
    if estimator_task(model) == "survival" and not hasattr(inner, "causes_"):
        raise ValueError(f"{type(inner).__name__} gives its risks only in Python.")
    if args.horizon and estimator_task(model) != "survival":
        raise ValueError("--horizon takes a model that was fitted with --time.")
    if args.model_id and not hasattr(inner, "model_id_"):
        raise ValueError(f"{args.model} has no id. Use a model from skinv fit.")

    def blocks() -> Iterator[pd.DataFrame]:
        with tqdm(unit="row", disable=not args.verbose) as bar:
            for ids, X, about in read_new(args, model):
                served, inputs = serve(model, X, about.get("groups"))
                if hasattr(served, "_warn_of_rows"):
                    served._warn_of_rows()
                predicted = served_frame(
                    served, inputs, about.get("exposure"), args.coverage, args.horizon
                )
                if args.model_id:
                    predicted["model_id"] = inner.model_id_
                batch = getattr(served, "_batch", None)
                if batch and batch.model._known and about.get("groups") is not None:
                    known.append(int(np.sum(batch.places >= 0)))
                if both := [name for name in ids if name in predicted]:
                    raise ValueError(
                        f"The output has a column {both[0]!r} of its own. Rename that "
                        "column in the file, or leave it out of --id."
                    )
                block = ids.join(predicted, how="right")
                written.update(dict.fromkeys(block, len(block)))
                bar.update(len(block))
                yield block

    usual = gc.get_threshold()
    gc.set_threshold(500_000)  # or a block's rows are searched for cycles many times
    try:
        write_table(args.out, blocks())
    finally:
        gc.set_threshold(*usual)
    n_rows = max(written.values(), default=0)
    rows = "1 row" if n_rows == 1 else f"{n_rows:,} rows"
    text = f"Predicted {rows}: {format_names(written)}."
    if known:
        text += (
            f" Rows from known environments: {sum(known):,}. Any others were predicted "
            "as from a new one."
        )
    _show(args, text, n_rows=n_rows, n_known=sum(known), columns=list(written))


def check(args: Namespace) -> int:
    check_out(args.out, [args.data, args.model], _PAGE)
    model = _load(args.model)
    if not hasattr(unwrap(model, transparent=True)[1], "_check_batch"):
        raise ValueError(
            f"{args.model} keeps no summary of its rows. Use one from skinv fit."
        )
    X, y, given = read_local(args, model)
    report = check_batch(model, X, y, given.get("groups"), given.get("exposure"))
    if args.out:
        report.save(args.out)
    about = {name: getattr(report, name) for name in ("ok", "verdict", "findings")}
    _show(args, repr(report), **about, tables=report.tables)
    return _STATUSES[report.verdict]


def adapt(args: Namespace) -> None:
    check_out(args.out, [args.data, args.model])
    model = _load(args.model)
    if hasattr(model, "adaptation_"):
        note(f"{args.model} was adapted before, so this starts from its original.")
    X, y, given = read_local(args, model)
    local = adaptation.adapt(model, X, y, **given)
    _save(local, args.out)
    done = local.adaptation_
    about = {name: getattr(done, name) for name in ("n_rows", "n_labels", "steps")}
    _show(args, repr(done), **about, findings=done.findings, tables=done.tables)


def _model(args: Namespace, data: Training) -> Any:
    kind: Any = {
        "classification": _auto.AutoClassifier,
        "regression": _auto.AutoRegressor,
        "counts": partial(_auto.AutoRegressor, loss="poisson"),
        "survival": partial(_auto.AutoSurvival, horizon=args.horizon),
    }[data.task]
    return kind(
        effort=args.effort,
        encoder=_TableEncoder(columns=data.features),
        keep=data.keep,
        time_limit=args.time_limit,
        random_state=args.seed,
    )


def _save(model: BaseEstimator, out: Path) -> None:
    if _is_skops(out):
        return save_model(model, out)
    model = deepcopy(model, parts := dict[int, Any]())
    withhold_old_levels(parts.values())
    with atomically(out) as scratch:
        joblib.dump(model, scratch)
    return None


def _is_skops(path: Path) -> bool:
    """The ending alone decides, so that no such file is ever unpickled."""
    return path.suffix.lower() == ".skops"


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return joblib.load(file)
        except Exception as error:  # a damaged pickle can raise anything
            file.seek(0)
            advice = "It may be cut off or damaged, so copy it again."
            if file.read(1) not in (b"\x80", b""):  # with which every pickle starts
                advice = "Name the file that skinv fit saved first, and then the table."
            raise ValueError(
                f"{path} can't be loaded as a model ({error!r:.200}). {advice}"
            ) from error


def _load(path: Path) -> Any:
    model = load_model(path) if _is_skops(path) else _unpickle(path)
    if not (
        isinstance(model, BaseEstimator)
        and estimator_task(model) != "auto"
        and hasattr(model, "feature_names_in_")
    ):
        raise ValueError(
            f"{path} holds no model that was fitted on named columns. Make one with "
            "skinv fit, or fit it on a data frame."
        )
    return model


def _summary(data: Training) -> tuple[str, dict[str, Any]]:
    """Say how the file was read, in words and for a script."""
    kinds = {column.name: column.kind for column in data.features}
    n_environments = len(data.groups.drop_duplicates())
    target = {"counts": "a count", "survival": "an event in time"}.get(
        data.task, "an amount"
    )
    if data.task == "classification":
        target = f"one of {format_names(np.unique(data.y))}"
    lines = [
        f"Read {len(data.y):,} rows from {n_environments:,} environments. The target "
        f"{data.layout['target'].name!r} is {target}.",
        *(f"{kind.title()}: {names}." for kind, names in names_by_kind(data.features)),
    ]
    about = {"n_rows": len(data.y), "n_environments": n_environments}
    return "\n".join(lines), {**about, "task": data.task, "columns": kinds}


def _show_report(args: Namespace, data: Training, report: Report) -> None:
    if args.out:
        report.save(args.out)
    summary, about = _summary(data)
    text = f"{summary}\n\n{report!r}"
    _show(args, text, **about, findings=report.findings, tables=report.tables)


def _show(args: Namespace, text: str, **result: Any) -> None:
    if args.json:
        result |= {"notes": args.notes, "out": args.out}
        print(json.dumps(_plain(result), allow_nan=False))
    else:
        print(f"{text}\n\nSaved {printable(args.out)}" if args.out else text)


def _plain(value: Any) -> Any:
    """Return what strict JSON can hold, which has no NaN and no infinity."""
    if isinstance(value, dict):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(_plain, value))
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
