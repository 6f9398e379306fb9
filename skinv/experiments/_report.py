"""Markdown tables from the records, beside the paper's figures."""

from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import Bunch
from tabulate import tabulate

from .._core._files import atomically
from ..penalties._registry import PENALTIES
from ._figures import plot_curves, plot_datasets
from ._presets import METHODS, PRESETS
from ._protocol import SELECTION_SEED, Record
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
# A row is (label, method, role, the paper's figures by column).
_Row = tuple[str, str, str, tuple[str, ...]]

_TABLE_1: list[_Row] = [
    ("ERM", "irm", "erm", ("943 ± 27", "944 ± 48", "19.66 ± 0.88")),
    (
        "IRM, highest EIRS",
        "irm",
        "high-eirs",
        ("210 ± 34", "1292 ± 134", "65.49 ± 1.22"),
    ),
    ("IRM, lowest EIRS", "irm", "low-eirs", ("243 ± 33", "593 ± 145", "64.74 ± 0.65")),
    ("Grayscale oracle", "irm", "oracle", ("196 ± 34", "161 ± 47", "71.61 ± 0.23")),
    ("LEIR", "leir", "cmnist", ("182 ± 22", "154 ± 38", "64.43 ± 2.1")),
]
_TABLE_2 = {
    "scratch": ("", "", "99.34 ± 0.05", "12.18 ± 0.35"),
    "erm": ("97.48 ± 1.69", "30.44 ± 2.41", "88.46 ± 0.87", "31.8 ± 3.57"),
    "irm": ("74.47 ± 0.83", "65.49 ± 1.22", "87.06 ± 0.54", "27.48 ± 1.42"),
    "mmd-rep": ("62.09 ± 9.91", "60.05 ± 8.59", "24.81 ± 3.0", "15.72 ± 3.28"),
    "mmd-logit": ("62.94 ± 5.38", "60.43 ± 6.69", "46.23 ± 6.11", "17.72 ± 2.42"),
    "clove": ("61.27 ± 3.38", "56.92 ± 1.05", "61.78 ± 9.53", "19.67 ± 2.95"),
    "leir": ("71.49 ± 1.48", "64.43 ± 2.1", "74.52 ± 1.5", "42.63 ± 3.39"),
}
_TABLE_3 = {
    "scratch": ("99.34 ± 0.05", "12.18 ± 0.35"),
    "erm": ("82.93 ± 10.01", "24.6 ± 10.49"),
    "irm": ("88.64 ± 7.18", "36.76 ± 4.35"),
    "mmd-rep": ("88.69 ± 0.99", "43.68 ± 4.06"),
    "mmd-logit": ("86.45 ± 3.4", "31.01 ± 9.18"),
    "clove": ("78.88 ± 6.92", "21.14 ± 2.43"),
    "leir": ("78.21 ± 1.3", "48.17 ± 2.93"),
}
_BALANCED = {
    "balanced": "Balanced, having seen none",
    "adapted on few": f"Adapted on {FEW_ROWS}, without labels",
    "adapted": "Adapted on all, without labels",
}
_ERASED = {"eraser": "Eraser", "with leir": "Eraser, then LEIR"}
_SAW_TEST = (
    "Selected by min(training accuracy, test accuracy) on CMNIST, as in the paper: "
    "**this selection saw the CMNIST test environment**."
)


def _row(method: str, role: str, paper: tuple[str, ...] = ()) -> _Row:
    has_one_role = method in ("scratch", "leir-transfer")
    return _LABELS[method], method, "validation" if has_one_role else role, paper


def _cell(runs: list[Record], column: str, paper: str) -> str:
    values = np.array([run[column] for run in runs if column in run])
    if not len(values):
        return ""
    scale, digits = (1, 0) if column.endswith("eirs") else (100, 1)
    mean, spread = scale * values.mean(), scale * values.std(ddof=1)
    return f"{mean:.{digits}f} ± {spread:.{digits}f}" + (f" ({paper})" if paper else "")


def _table(
    records: dict[str, Record],
    title: str,
    note: str,
    columns: list[str],
    rows: Iterable[_Row],
) -> list[str]:
    body = []
    for label, method, role, paper in rows:
        if method in records:
            runs = [run for run in records[method]["runs"] if run["role"] == role]
            pairs = zip_longest(columns, paper, fillvalue="")
            body.append([label, len(runs), *(_cell(runs, *pair) for pair in pairs)])
    headers = ["Method", "Seeds", *(_HEADERS[column] for column in columns)]
    return [f"## {title}", note, tabulate(body, headers, "github")] if body else []


def _settings_table(records: dict[str, Record]) -> str:
    def show(value: Any) -> str:
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    body = []
    for method in (method for method in METHODS if method in records):
        record = records[method]
        shared = PRESETS[record["preset"]].settings(method)
        for role, settings in record["selected"].items():
            if role not in ("erm", "oracle"):
                drawn = (
                    f"{k}={show(v)}" for k, v in settings.items() if k not in shared
                )
                body.append([_LABELS[method], role, f"`{', '.join(drawn)}`"])
    return tabulate(body, ["Method", "Rule", "Settings"], "github")


def format_tables(records: dict[str, Record]) -> str:
    """Return the Markdown report of whichever methods have a record."""
    first = next(iter(records.values()))
    machines = " / ".join(sorted({record["machine"] for record in records.values()}))
    penalties = [m for m in METHODS if m in PENALTIES]
    n_draws = max(len(record["draws"]) for record in records.values())
    searches = f"Each search had {n_draws} random draws on seed {SELECTION_SEED}. "
    parts = [
        f"# Results of the {first['preset']} preset",
        f"Written by `skinv reproduce --preset {first['preset']} --source "
        f"{first['source']} --out DIR`, on {machines}.",
        f"{searches if n_draws else ''}"
        "Cells give the mean ± standard deviation over other seeds, each with its "
        "own data and palette, and the paper's figure in parentheses. Accuracies are "
        "in percent. Nothing was selected on 10CMNIST's test set.",
        *_table(
            records,
            "Table 1: where the invariance sits",
            "EIRS is summed over the first 10,000 training rows, with the default "
            "gamma. ERM and the oracle use IRM's settings. The two kinds of IRM are "
            f"the extremes among its draws within 5 points of the best. {_SAW_TEST}",
            ["logit_eirs", "feature_eirs", "cmnist_test"],
            _TABLE_1,
        ),
        *_table(
            records,
            "Table 2: transfer, selected on CMNIST",
            f"{_SAW_TEST} The network trained from scratch is selected as in Table 3. "
            "The last column trains the same probe to convergence.",
            [
                "cmnist_train",
                "cmnist_test",
                "probe_train",
                "probe_test",
                "converged_test",
            ],
            (_row(method, "cmnist", paper) for method, paper in _TABLE_2.items()),
        ),
        *_table(
            records,
            "Table 3: transfer, selected on the validation colours",
            "Selected by the probe's accuracy on 10CMNIST's validation colours.",
            ["probe_train", "probe_test", "converged_test"],
            (_row(method, "validation", paper) for method, paper in _TABLE_3.items()),
        ),
        *_table(
            records,
            "Beyond the paper: unit-length features",
            "The probe is `make_transfer_pipeline(model, normalize=True)`. The paper's "
            "methods are selected as in Table 3, and the one tuned for transfer by "
            "this probe on the validation colours. The oracle is Table 1's, whose "
            "selection saw the CMNIST test environment.",
            ["cmnist_test", "unit_test"],
            [
                *(
                    _row(method, "validation")
                    for method in _TABLE_3
                    if method != "scratch"
                ),
                _row("leir-transfer", "validation"),
                ("Grayscale oracle", "irm", "oracle", ()),
            ],
        ),
        *_table(
            records,
            "Every penalty on CMNIST",
            _SAW_TEST,
            ["cmnist_train", "cmnist_test"],
            (_row(method, "cmnist") for method in penalties),
        ),
        *_table(
            records,
            "Without selection: the balanced classifier",
            "`ShortcutBalancedClassifier` around a network, and `adapt`. **No label "
            "or score of the test environment was used.** Each row says which of its "
            "images the method saw. The probe is the unit-length one.",
            ["cmnist_test", "unit_test"],
            [(label, "balanced", role, ()) for role, label in _BALANCED.items()],
        ),
        *_table(
            records,
            "Beyond the paper: the eraser",
            "`ShortcutEraser` with its defaults, alone and in front of a LEIR network "
            "without biases. **Nothing was selected, and no test row was seen.** The "
            "probe is the unit-length one.",
            ["cmnist_test", "unit_test"],
            [(label, "eraser", role, ()) for role, label in _ERASED.items()],
        ),
        *(["## Selected settings", _settings_table(records)] if n_draws else []),
    ]
    return "\n\n".join(parts) + "\n"


def write_report(
    folder: Path, records: dict[str, Record], cmnist: Bunch, ten: Bunch
) -> Path:
    """Write the tables and the figures."""
    with atomically(folder / "tables.md") as scratch:
        scratch.write_text(format_tables(records), "utf-8")
    figures = {
        "figure1.png": plot_curves(records),
        "figure2.png": plot_datasets(cmnist, ten),
    }
    for name, figure in figures.items():
        if figure is None:
            (folder / name).unlink(missing_ok=True)  # it would be of other records
        else:
            with atomically(folder / name) as scratch:
                figure.savefig(scratch, format="png", dpi=110)
    return folder / "tables.md"
