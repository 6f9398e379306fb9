"""Write the results of ``skinv reproduce`` as Markdown tables, beside the paper's.

The input is a record for each method, such as "irm". A record is a dict, in which
"draws" lists the random settings that a search tried, "selected" has the chosen
settings, and "runs" has their scores on each seed. Every run has a *role*, which names
how its settings were selected. For example, "cmnist" selects by accuracy on CMNIST, and
"validation" selects by a probe's accuracy on 10CMNIST's validation rows, which have new
colours.

A row of a table gives the mean and the standard deviation over the runs of one method
and role. The tables' titles and notes below say what each table shows.
"""

from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch
from tabulate import tabulate

from .._core._files import atomically
from ..penalties._registry import PENALTIES
from ._figures import plot_curves, plot_datasets
from ._presets import METHODS, PRESETS
from ._protocol import SELECTION_SEED
from ._store import Record
from ._untuned import FEW_ROWS

_LABELS = {
    "leir": "LEIR",
    "irm": "IRM",
    "erm": "ERM",
    "mmd-rep": "MMD-Rep",
    "mmd-logit": "MMD-Logit",
    "clove": "CLOvE",
    "scratch": "From scratch",
    "leir-transfer": "LEIR, tuned for transfer",
    "vrex": "V-REx",
    "groupdro": "GroupDRO",
    "eqrm": "EQRM",
    "coral": "CORAL",
    "fishr": "Fishr",
    "ib-irm": "IB-IRM",
    "dann": "DANN",
}
# The heading of each score's column.
_HEADERS = {
    "logit_eirs": "EIRS, logits",
    "feature_eirs": "EIRS, features",
    "cmnist_train": "CMNIST train",
    "cmnist_test": "CMNIST test",
    "probe_train": "10CMNIST train",
    "probe_test": "10CMNIST test",
    "converged_test": "10CMNIST test, converged",
    "unit_test": "10CMNIST test, unit length",
}
# All other scores are accuracies.
_EIRS_COLUMNS = ("logit_eirs", "feature_eirs")

# The paper's own results, by role in Table 1 and by method in Tables 2 and 3. Each
# tuple follows the `columns` of its table in `_tables_of_the_paper`.
_PAPER_TABLE_1 = {
    "erm": ("943 ± 27", "944 ± 48", "19.66 ± 0.88"),
    "high-eirs": ("210 ± 34", "1292 ± 134", "65.49 ± 1.22"),
    "low-eirs": ("243 ± 33", "593 ± 145", "64.74 ± 0.65"),
    "oracle": ("196 ± 34", "161 ± 47", "71.61 ± 0.23"),
    "leir": ("182 ± 22", "154 ± 38", "64.43 ± 2.1"),
}
_PAPER_TABLE_2 = {
    "scratch": ("", "", "99.34 ± 0.05", "12.18 ± 0.35"),
    "erm": ("97.48 ± 1.69", "30.44 ± 2.41", "88.46 ± 0.87", "31.8 ± 3.57"),
    "irm": ("74.47 ± 0.83", "65.49 ± 1.22", "87.06 ± 0.54", "27.48 ± 1.42"),
    "mmd-rep": ("62.09 ± 9.91", "60.05 ± 8.59", "24.81 ± 3.0", "15.72 ± 3.28"),
    "mmd-logit": ("62.94 ± 5.38", "60.43 ± 6.69", "46.23 ± 6.11", "17.72 ± 2.42"),
    "clove": ("61.27 ± 3.38", "56.92 ± 1.05", "61.78 ± 9.53", "19.67 ± 2.95"),
    "leir": ("71.49 ± 1.48", "64.43 ± 2.1", "74.52 ± 1.5", "42.63 ± 3.39"),
}
_PAPER_TABLE_3 = {
    "scratch": ("99.34 ± 0.05", "12.18 ± 0.35"),
    "erm": ("82.93 ± 10.01", "24.6 ± 10.49"),
    "irm": ("88.64 ± 7.18", "36.76 ± 4.35"),
    "mmd-rep": ("88.69 ± 0.99", "43.68 ± 4.06"),
    "mmd-logit": ("86.45 ± 3.4", "31.01 ± 9.18"),
    "clove": ("78.88 ± 6.92", "21.14 ± 2.43"),
    "leir": ("78.21 ± 1.3", "48.17 ± 2.93"),
}
_SAW_TEST = (
    "Selected by min(training accuracy, test accuracy) on CMNIST, as in the paper: "
    "**this selection saw the CMNIST test environment**."
)


class _Row(NamedTuple):
    """One row of a table: which runs it averages, and its name for the reader."""

    label: str
    method: str
    role: str
    paper: tuple[str, ...] = ()  # the paper's figures, for the first columns


class _Table(NamedTuple):
    title: str
    note: str  # the paragraph above the table
    columns: list[str]  # the names of scores
    rows: list[_Row]


def _method_row(method: str, role: str, paper: tuple[str, ...] = ()) -> _Row:
    """Return a row that has the method's own name as its label."""
    if method in ("scratch", "leir-transfer"):  # these methods have only this role
        role = "validation"
    return _Row(_LABELS[method], method, role, paper)


def _tables_of_the_paper() -> list[_Table]:
    """Return the layouts of the paper's Tables 1 to 3."""
    table_1 = _Table(
        "Table 1: where the invariance sits",
        "EIRS is summed over the first 10,000 training rows, with the default "
        "gamma. ERM and the oracle use IRM's settings. The two kinds of IRM are "
        f"the extremes among its draws within 5 points of the best. {_SAW_TEST}",
        ["logit_eirs", "feature_eirs", "cmnist_test"],
        [
            _Row("ERM", "irm", "erm", _PAPER_TABLE_1["erm"]),
            _Row("IRM, highest EIRS", "irm", "high-eirs", _PAPER_TABLE_1["high-eirs"]),
            _Row("IRM, lowest EIRS", "irm", "low-eirs", _PAPER_TABLE_1["low-eirs"]),
            _Row("Grayscale oracle", "irm", "oracle", _PAPER_TABLE_1["oracle"]),
            _Row("LEIR", "leir", "cmnist", _PAPER_TABLE_1["leir"]),
        ],
    )
    table_2 = _Table(
        "Table 2: transfer, selected on CMNIST",
        f"{_SAW_TEST} The network trained from scratch is selected as in Table 3. "
        "The last column trains the same probe to convergence.",
        ["cmnist_train", "cmnist_test", "probe_train", "probe_test", "converged_test"],
        [
            _method_row(method, "cmnist", paper)
            for method, paper in _PAPER_TABLE_2.items()
        ],
    )
    table_3 = _Table(
        "Table 3: transfer, selected on the validation colours",
        "Selected by the probe's accuracy on 10CMNIST's validation colours.",
        ["probe_train", "probe_test", "converged_test"],
        [
            _method_row(method, "validation", paper)
            for method, paper in _PAPER_TABLE_3.items()
        ],
    )
    return [table_1, table_2, table_3]


def _tables_beyond_the_paper() -> list[_Table]:
    """Return the layouts of the tables for skinv's own methods and probe."""
    transferred = [method for method in _PAPER_TABLE_3 if method != "scratch"]
    transferred.append("leir-transfer")
    unit_length = _Table(
        "Beyond the paper: unit-length features",
        "The probe is `make_transfer_pipeline(model, normalize=True)`. The paper's "
        "methods are selected as in Table 3, and the one tuned for transfer by "
        "this probe on the validation colours. The oracle is Table 1's, whose "
        "selection saw the CMNIST test environment.",
        ["cmnist_test", "unit_test"],
        [
            *(_method_row(method, "validation") for method in transferred),
            _Row("Grayscale oracle", "irm", "oracle"),
        ],
    )
    every_penalty = _Table(
        "Every penalty on CMNIST",
        _SAW_TEST,
        ["cmnist_train", "cmnist_test"],
        [_method_row(method, "cmnist") for method in METHODS if method in PENALTIES],
    )
    balanced = _Table(
        "Without selection: the balanced classifier",
        "`ShortcutBalancedClassifier` around a network, and `adapt`. **No label "
        "or score of the test environment was used.** Each row says which of its "
        "images the method saw. The probe is the unit-length one.",
        ["cmnist_test", "unit_test"],
        [
            _Row("Balanced, having seen none", "balanced", "balanced"),
            _Row(
                f"Adapted on {FEW_ROWS}, without labels", "balanced", "adapted on few"
            ),
            _Row("Adapted on all, without labels", "balanced", "adapted"),
        ],
    )
    eraser = _Table(
        "Beyond the paper: the eraser",
        "`ShortcutEraser` with its defaults, alone and in front of a LEIR network "
        "without biases. **Nothing was selected, and no test row was seen.** The "
        "probe is the unit-length one.",
        ["cmnist_test", "unit_test"],
        [
            _Row("Eraser", "eraser", "eraser"),
            _Row("Eraser, then LEIR", "eraser", "with leir"),
        ],
    )
    return [unit_length, every_penalty, balanced, eraser]


def _format_cell(runs: list[Record], column: str, paper: str) -> str:
    """Return "mean ± standard deviation (the paper's figure)" of one score."""
    values = np.array([run[column] for run in runs if column in run])
    if values.size == 0:
        return ""
    mean = values.mean()
    std = values.std(ddof=1)
    if column in _EIRS_COLUMNS:
        text = f"{mean:.0f} ± {std:.0f}"
    else:
        text = f"{100 * mean:.1f} ± {100 * std:.1f}"
    if paper:
        text += f" ({paper})"
    return text


def _format_table(table: _Table, records: dict[str, Record]) -> list[str]:
    """Return the table's heading, note and body, or [] if no method of it has run."""
    body = []
    for row in table.rows:
        if row.method not in records:
            continue
        runs = [run for run in records[row.method]["runs"] if run["role"] == row.role]
        cells = [
            _format_cell(runs, column, paper)
            for column, paper in zip_longest(table.columns, row.paper, fillvalue="")
        ]
        body.append([row.label, len(runs), *cells])
    if not body:
        return []
    headers = ["Method", "Seeds", *(_HEADERS[column] for column in table.columns)]
    return [f"## {table.title}", table.note, tabulate(body, headers, "github")]


def _format_setting(name: str, value: object) -> str:
    if isinstance(value, float):
        return f"{name}={value:.3g}"
    return f"{name}={value}"


def _format_selected_settings(records: dict[str, Record]) -> str:
    """Return a table of what each search selected, without what all draws shared."""
    body = []
    for method in METHODS:
        if method not in records:
            continue
        record = records[method]
        shared = PRESETS[record["preset"]].settings(method)
        for role, settings in record["selected"].items():
            if settings["penalty"] != shared["penalty"]:
                continue  # a baseline, which repeats another role's settings as ERM
            drawn = [
                _format_setting(name, value)
                for name, value in settings.items()
                if name not in shared
            ]
            body.append([_LABELS[method], role, f"`{', '.join(drawn)}`"])
    return tabulate(body, ["Method", "Rule", "Settings"], "github")


def format_tables(records: dict[str, Record]) -> str:
    """Return the Markdown report of whichever methods have a record."""
    first = next(iter(records.values()))  # all have the same preset and data
    machines = " / ".join(sorted({record["machine"] for record in records.values()}))
    n_draws = max(len(record["draws"]) for record in records.values())
    legend = (
        "Cells give the mean ± standard deviation over other seeds, each with its "
        "own data and palette, and the paper's figure in parentheses. Accuracies are "
        "in percent. Nothing was selected on 10CMNIST's test set."
    )
    if n_draws > 0:
        searches = f"Each search had {n_draws} random draws on seed {SELECTION_SEED}."
        legend = f"{searches} {legend}"

    paragraphs = [
        f"# Results of the {first['preset']} preset",
        f"Written by `skinv reproduce --preset {first['preset']} --source "
        f"{first['source']} --out DIR`, on {machines}.",
        legend,
    ]
    for table in _tables_of_the_paper() + _tables_beyond_the_paper():
        paragraphs += _format_table(table, records)
    if n_draws > 0:
        paragraphs += ["## Selected settings", _format_selected_settings(records)]
    return "\n\n".join(paragraphs) + "\n"


def write_report(
    folder: Path, records: dict[str, Record], cmnist: Bunch, ten_cmnist: Bunch
) -> Path:
    """Write the tables and the figures, and return the tables' path."""
    tables_path = folder / "tables.md"
    with atomically(tables_path) as scratch:
        scratch.write_text(format_tables(records), "utf-8")
    figures = {
        "figure1.png": plot_curves(records),
        "figure2.png": plot_datasets(cmnist, ten_cmnist),
    }
    for name, figure in figures.items():
        if figure is None:
            # Remove any figure from an earlier call, which would show other results.
            (folder / name).unlink(missing_ok=True)
        else:
            with atomically(folder / name) as scratch:
                figure.savefig(scratch, format="png", dpi=110)
    return tables_path
