"""The commands that work on a user's table.

Each public function is the command of its name, and gets the parsed flags as `args`. It
checks that --out can be written, reads the file, makes one call of the Python API,
saves the result, and prints it as text or as JSON. Besides the flags, `args.notes`
lists the warnings that have been printed so far.
"""

import gc
import json
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from tqdm import tqdm

from .. import _auto, adaptation, inspection
from .._auto._check import check_batch
from .._auto._frame import served_frame
from .._core._nested import bind_to_rows, unwrap
from .._core._text import format_names, printable
from .._outcomes import estimator_task
from .._reporting._report import Report
from .._reporting._small_cells import without_cells
from .._reporting._tables import text_table
from ..model_selection import ForwardEnvironmentSplit
from ..preprocessing import _TableEncoder
from . import _model_files
from ._new_data import RowsToPredict, read_local, read_to_predict
from ._notes import names_by_kind, note
from ._training_data import TrainingData, read_training
from ._writing import WRITERS, check_out, write_table

_PAGE_SUFFIXES = (".html", ".htm")
# The exit status of `check`, by its verdict. The status 1 is taken by errors, and 2 by
# wrong flags.
_EXIT_STATUSES = {"passed": 0, "failed": 3, "not checked": 4}
# The largest number of folds with --order. It equals the default of `validate`.
_MOST_FOLDS = 10
# While predicting, the garbage collector runs only after this many new objects. With
# Python's default of 700, it would waste time scanning each block's rows many times.
_GC_THRESHOLD = 500_000


def describe(args: Namespace) -> None:
    """Report how the file's environments differ."""
    check_out(args.out, [args.data], _PAGE_SUFFIXES)
    data = read_training(args)
    if args.exposure or args.horizon:
        raise ValueError(
            "describe takes no --exposure and no --horizon. validate does."
        )
    report = inspection.describe_shift(
        data.X,
        data.y,
        data.groups,
        subjects=data.fit_params["subjects"],
        task=data.task,
        min_cell_size=args.min_cell_size,
        random_state=args.seed,
    )
    _show_report(args, data, report)


def validate(args: Namespace) -> None:
    """Forecast how an automatic estimator will do in a new environment."""
    check_out(args.out, [args.data], _PAGE_SUFFIXES)
    data = read_training(args)
    # The report repeats the warnings about the file. A report may be shared, so the
    # cells that those warnings quote are withheld. Names of columns may stay.
    may_be_quoted = [*data.file_columns, "NA"]
    file_notes = [without_cells(text, may_be_quoted) for text in args.notes]

    cv: ForwardEnvironmentSplit | int | None = None
    if args.order == "time":
        n_environments = len(data.groups.drop_duplicates())
        cv = ForwardEnvironmentSplit(min(_MOST_FOLDS, n_environments - 1))
    elif args.order == "none":
        cv = _MOST_FOLDS
    report = _inspect(
        inspection.validate,
        args,
        data,
        baseline=data.baseline,
        subgroups=data.subgroups,
        thresholds=args.thresholds,
        min_cell_size=args.min_cell_size,
        cv=cv,
    )
    report._warn_of(file_notes)  # appends them to the report's findings
    _show_report(args, data, report)


def explain(args: Namespace) -> None:
    """Report which columns a model needs, and explain the prediction for any --row."""
    check_out(args.out, [args.data], _PAGE_SUFFIXES)
    data = read_training(args)
    if args.row is not None and args.row >= len(data.y):
        raise ValueError(f"--row counts from 0, and there are {len(data.y):,} rows.")
    report = _inspect(inspection.explain, args, data, min_cell_size=args.min_cell_size)
    if args.row is not None:
        reasons = report.reasons(data.X.iloc[[args.row]])
        report.tables["reasons"] = reasons.reset_index().to_dict("records")
        report.findings.append(
            f"Row {args.row} gets {reasons.attrs['prediction']:.4g}, against "
            f"{reasons.attrs['usual']:.4g} for a usual one, and its reasons add up to "
            "that gap."
        )
    _show_report(args, data, report)


def simplify(args: Namespace) -> None:
    """Print a short equation that imitates the model, and save it if --out is given."""
    check_out(args.out, [args.data])
    data = read_training(args)
    model = _inspect(inspection.simplify, args, data, max_columns=args.max_columns)
    if args.out:
        model.file_layout_ = data.layout
        _model_files.save(model, args.out)

    comparison = model.comparison_.reset_index().to_dict("records")
    summary, result = _summarise(data)
    text = (
        f"{summary}\n\n{model.equation_}\n\nWhat it loses in held-out environments, "
        f"with a 95% interval:\n{text_table(comparison)}"
    )
    _show(args, text, **result, equation=model.equation_, comparison=comparison)


def fit(args: Namespace) -> None:
    """Fit an automatic estimator, save it, and print the members of its blend."""
    check_out(args.out, [args.data])
    data = read_training(args)
    model = _make_model(args, data)
    model.set_params(n_jobs=args.n_jobs, verbose=args.verbose)
    model.fit(data.X, data.y, groups=data.groups, **data.fit_params)
    # The layout names the columns of the target, the sites and so on, for later
    # commands.
    model.file_layout_ = data.layout
    _model_files.save(model.set_params(verbose=False), args.out)

    leaderboard = model.leaderboard_.reset_index()
    blend = leaderboard[leaderboard["weight"] > 0][["candidate", "weight", "mean_loss"]]
    summary, result = _summarise(data)
    text = (
        f"{summary}\n\nThe model blends these, chosen by their loss in held-out "
        f"environments:\n{text_table(blend.to_dict('records'))}\n\nThose losses "
        "flatter it a little. skinv validate forecasts how it will do."
    )
    result["dropped_columns"] = model.dropped_columns_
    _show(args, text, **result, leaderboard=leaderboard.to_dict("records"))


@dataclass
class _Totals:
    """What `predict` has written so far."""

    columns: list[str] = field(default_factory=list)
    n_rows: int = 0
    n_known: int = 0  # the rows from environments that the model was trained on
    used_environments: bool = False  # whether predictions depended on the rows' sites


def predict(args: Namespace) -> None:
    """Write a saved model's predictions to --out, one block of rows at a time."""
    check_out(args.out, [args.data, args.model], WRITERS)
    model = _model_files.load(args.model)
    _check_predict_flags(args, model)
    totals = _Totals()

    def blocks() -> Iterator[pd.DataFrame]:
        with tqdm(unit="row", disable=not args.verbose) as progress:
            for rows in read_to_predict(args, model):
                block = _predict_block(args, model, rows, totals)
                progress.update(len(block))
                yield block

    with _rare_garbage_collection():
        write_table(args.out, blocks())

    n_rows = "1 row" if totals.n_rows == 1 else f"{totals.n_rows:,} rows"
    text = f"Predicted {n_rows}: {format_names(totals.columns)}."
    if totals.used_environments:
        text += (
            f" Rows from known environments: {totals.n_known:,}. Any others were "
            "predicted as from a new one."
        )
    _show(
        args, text, n_rows=totals.n_rows, n_known=totals.n_known, columns=totals.columns
    )


def _check_predict_flags(args: Namespace, model: BaseEstimator) -> None:
    """Refuse a model that can't give what the flags ask for."""
    inner = _innermost(model)
    is_survival = estimator_task(model) == "survival"
    if is_survival and not hasattr(inner, "causes_"):  # as in another library's model
        raise ValueError(f"{type(inner).__name__} gives its risks only in Python.")
    if args.horizon and not is_survival:
        raise ValueError("--horizon takes a model that was fitted with --time.")
    if args.model_id and not hasattr(inner, "model_id_"):
        raise ValueError(f"{args.model} has no id. Use a model from skinv fit.")


def _predict_block(
    args: Namespace, model: BaseEstimator, rows: RowsToPredict, totals: _Totals
) -> pd.DataFrame:
    """Return the ids beside the predictions, and add the rows to the `totals`."""
    # `bound` is the model inside any pipeline, and `inputs` is X as that model receives
    # it. An automatic estimator comes back as a copy that has already encoded and
    # predicted these rows, so that all columns of the output share that work.
    bound, inputs = bind_to_rows(model, rows.X, rows.groups)
    if hasattr(bound, "_warn_of_rows"):
        bound._warn_of_rows()  # gives the warnings about these rows, held back so far
    # A frame of the predictions, with any probabilities, intervals or risks.
    predicted = served_frame(bound, inputs, rows.exposure, args.coverage, args.horizon)
    if args.model_id:
        predicted["model_id"] = _innermost(model).model_id_
    for name in rows.ids:
        if name in predicted:
            raise ValueError(
                f"The output has a column {name!r} of its own. Rename that "
                "column in the file, or leave it out of --id."
            )
    block = rows.ids.join(predicted, how="right")

    totals.columns = list(block)
    totals.n_rows += len(block)
    # The copy's `_batch` describes the rows. Its `places` has each row's index among
    # the training environments, or -1 for a new environment. `_known` is set if the
    # model predicts differently in the environments that it was trained on.
    batch = getattr(bound, "_batch", None)
    if batch and batch.model._known and rows.groups is not None:
        totals.used_environments = True
        totals.n_known += int(np.sum(batch.places >= 0))
    return block


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Make the garbage collector run seldom within the `with` block, to save time."""
    previous = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*previous)


def check(args: Namespace) -> int:
    """Report whether a saved model can be trusted on the file's rows.

    Return the exit status that goes with the verdict.
    """
    check_out(args.out, [args.data, args.model], _PAGE_SUFFIXES)
    model = _model_files.load(args.model)
    if not hasattr(_innermost(model), "_check_batch"):
        raise ValueError(
            f"{args.model} keeps no summary of its rows. Use one from skinv fit."
        )
    X, y, params = read_local(args, model)
    report = check_batch(model, X, y, params["groups"], params.get("exposure"))
    if args.out:
        report.save(args.out)
    _show(
        args,
        repr(report),
        ok=report.ok,
        verdict=report.verdict,
        findings=report.findings,
        tables=report.tables,
    )
    return _EXIT_STATUSES[report.verdict]


def adapt(args: Namespace) -> None:
    """Adapt a saved model to the file's rows, and save the adapted model."""
    check_out(args.out, [args.data, args.model])
    model = _model_files.load(args.model)
    if hasattr(model, "adaptation_"):
        note(f"{args.model} was adapted before, so this starts from its original.")
    X, y, params = read_local(args, model)
    adapted = adaptation.adapt(model, X, y, **params)
    _model_files.save(adapted, args.out)
    report = adapted.adaptation_
    _show(
        args,
        repr(report),
        n_rows=report.n_rows,
        n_labels=report.n_labels,
        steps=report.steps,
        findings=report.findings,
        tables=report.tables,
    )


def _innermost(model: BaseEstimator) -> BaseEstimator:
    """Return the estimator inside any pipeline or search."""
    # `transparent` opens only the wrappers that pass predictions on unchanged.
    return unwrap(model, transparent=True)[1]


def _make_model(args: Namespace, data: TrainingData) -> BaseEstimator:
    """Return the task's automatic estimator, told how the file was parsed."""
    params: dict[str, Any] = {
        "effort": args.effort,
        "encoder": _TableEncoder(columns=data.features),
        "keep": data.keep,
        "time_limit": args.time_limit,
        "random_state": args.seed,
    }
    if data.task == "classification":
        return _auto.AutoClassifier(**params)
    if data.task == "counts":
        return _auto.AutoRegressor(loss="poisson", **params)
    if data.task == "survival":
        return _auto.AutoSurvival(horizon=args.horizon, **params)
    return _auto.AutoRegressor(**params)


def _inspect(
    function: Callable[..., Any], args: Namespace, data: TrainingData, **options: Any
) -> Any:
    """Call `validate`, `explain` or `simplify`, which share these arguments."""
    return function(
        _make_model(args, data),
        data.X,
        data.y,
        data.groups,
        horizon=args.horizon,
        pos_label=data.pos_label,
        n_jobs=args.n_jobs,
        verbose=args.verbose,
        random_state=args.seed,
        **data.fit_params,
        **options,
    )


def _summarise(data: TrainingData) -> tuple[str, dict[str, object]]:
    """Describe how the file was read, both as text and as a dict for --json."""
    n_environments = len(data.groups.drop_duplicates())
    if data.task == "classification":
        target = f"one of {format_names(np.unique(data.y))}"
    elif data.task == "counts":
        target = "a count"
    elif data.task == "survival":
        target = "an event in time"
    else:
        target = "an amount"
    lines = [
        f"Read {len(data.y):,} rows from {n_environments:,} environments. The target "
        f"{data.layout['target'].name!r} is {target}."
    ]
    for kind, names in names_by_kind(data.features).items():
        lines.append(f"{kind.title()}: {names}.")
    result = {
        "n_rows": len(data.y),
        "n_environments": n_environments,
        "task": data.task,
        "columns": {column.name: column.kind for column in data.features},
    }
    return "\n".join(lines), result


def _show_report(args: Namespace, data: TrainingData, report: Report) -> None:
    """Save a report if --out is given, and print it after a summary of the file."""
    if args.out:
        report.save(args.out)
    summary, result = _summarise(data)
    text = f"{summary}\n\n{report!r}"
    _show(args, text, **result, findings=report.findings, tables=report.tables)


def _show(args: Namespace, text: str, **result: object) -> None:
    """Print the text, or with --json the result."""
    if args.json:
        result |= {"notes": args.notes, "out": args.out}
        print(json.dumps(_for_json(result), allow_nan=False))
    elif args.out:
        print(f"{text}\n\nSaved {printable(args.out)}")
    else:
        print(text)


def _for_json(value: object) -> object:
    """Convert to what strict JSON can hold, which has no NaN and no infinity."""
    if isinstance(value, dict):
        return {str(name): _for_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_for_json(each) for each in value]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return None
    if isinstance(value, str | int | float | None):
        return value
    return str(value)
