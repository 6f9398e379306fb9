"""Define the commands and their flags, for argparse.

Each command has a function of its name, such as `_fit`, that adds its flags. The
`_add_*` functions add groups of flags that several commands share. In the parsed
arguments, `command` is the command's name, and `module` is the module that runs it.
Nothing here imports a large library, so that --help is instant.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__

_TRUST = (
    "Unless it ends in .skops, a model file runs code when it is loaded, so use only "
    "files that you trust."
)
_FILE = "a CSV, TSV, Excel, Parquet, Stata, SPSS or SAS file"
# The options of a flag that takes any number of columns, and may be repeated.
_COLUMNS: dict[str, Any] = {
    "nargs": "+",
    "action": "extend",
    "default": [],
    "metavar": "COLUMN",
}


class _Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, without the usage."""

    def error(self, message: str) -> NoReturn:
        text = message if message.isprintable() else ascii(message)
        self.exit(2, f"skinv: error: {text}. See {self.prog} --help.\n")


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of the whole command line."""
    parser = _Parser(
        prog="skinv",
        description="Models that keep working in a new environment, such as a "
        "hospital, a site or a year.",
        epilog=_TRUST,
    )
    parser.add_argument("--version", action="version", version=f"skinv {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    on_tables = [
        ("describe", "show how the environments of a table differ", _describe),
        ("validate", "forecast how a model will do in a new environment", _validate),
        ("explain", "show which columns a model needs, and how they act", _explain),
        ("simplify", "print a short equation, and what it loses", _simplify),
        ("fit", "fit the best model for a new environment, and save it", _fit),
        ("predict", "predict the rows of a file with a saved model", _predict),
        ("check", "tell whether a saved model can be trusted on new rows", _check),
        ("adapt", "adapt a saved model to the rows of one environment", _adapt),
    ]
    on_the_paper = [
        ("demo", "train networks against a misleading colour, and a real mark", _demo),
        ("reproduce", "reproduce the paper's results; resumes when rerun", _reproduce),
    ]
    by_module = {"._table_commands": on_tables, "._paper_commands": on_the_paper}
    for module, entries in by_module.items():
        for name, summary, add_arguments in entries:
            description = f"{summary[0].upper()}{summary[1:]}."
            command = commands.add_parser(name, help=summary, description=description)
            command.set_defaults(module=module)
            add_arguments(command)
    return parser


def _describe(parser: argparse.ArgumentParser) -> None:
    # describe has no --keep, but the code that reads a training file looks it up.
    parser.set_defaults(keep=[])
    _add_training_table(parser)
    _add_event(parser)
    _add_report(parser)
    _add_min_cell_size(parser)
    _add_reading(parser)


def _validate(parser: argparse.ArgumentParser) -> None:
    _add_training_table(parser)
    _add_report(parser)
    _add_min_cell_size(parser)
    _add_event(parser)
    add = parser.add_argument
    add(
        "--order",
        choices=("time", "none"),
        help="train only on earlier environments, or not (default: if years or dates)",
    )
    add("--baseline", **_COLUMNS, help="existing scores to beat; the model gets none")
    add("--subgroups", **_COLUMNS, help="columns to break the results down by")
    add(
        "--thresholds",
        nargs="+",
        type=_number(float, "between 0 and 1", lambda risk: 0 < risk < 1),
        metavar="RISK",
        help="risks at which you would act, such as 0.1",
    )
    _add_fitting(parser)
    _add_reading(parser)


def _explain(parser: argparse.ArgumentParser) -> None:
    _add_training_table(parser)
    _add_report(parser)
    _add_min_cell_size(parser)
    _add_event(parser)
    parser.add_argument(
        "--row",
        type=_number(int, "0 or more", lambda place: place >= 0),
        metavar="N",
        help="also give the reasons for this row's prediction, counting from 0",
    )
    _add_fitting(parser)
    _add_reading(parser)


def _simplify(parser: argparse.ArgumentParser) -> None:
    _add_training_table(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="a model to save")
    _add_event(parser)
    parser.add_argument(
        "--max-columns",
        type=_number(int, "1 or more", lambda n: n > 0),
        default=5,
        metavar="N",
        help="the most columns in the equation (default: 5)",
    )
    _add_fitting(parser)
    _add_reading(parser)


def _fit(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _TRUST
    _add_training_table(parser)
    _add_event(parser)
    _add_out(parser, "the model, such as model.skops")
    _add_fitting(parser)
    _add_reading(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    _add_out(parser, "the predictions, as a CSV, TSV, Parquet or xlsx file")
    parser.add_argument("--id", **_COLUMNS, help="columns to copy into the output")
    parser.add_argument(
        "--model-id", action="store_true", help="add a column with the model's id"
    )
    parser.add_argument(
        "--coverage",
        type=_number(float, "between 0 and 1", lambda share: 0 < share < 1),
        default=0.9,
        metavar="SHARE",
        help="the share of true values that the intervals hold (default: 0.9)",
    )
    _add_horizon(
        parser, "the times by which to give risks (default: the model's)", nargs="+"
    )
    _add_reading(parser)


def _adapt(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    _add_out(parser, "the adapted model, such as local.skops")
    _add_labels(parser)
    _add_subjects(parser)
    parser.add_argument(
        "--periods",
        metavar="COLUMN",
        help="each row's batch or month, as a number or a date",
    )
    _add_reading(parser)


def _check(parser: argparse.ArgumentParser) -> None:
    # check lacks these flags, but reads its file with adapt's code, which looks them
    # up.
    parser.set_defaults(subjects=[], periods=None)
    _add_model(parser)
    _add_report(parser)
    _add_labels(parser)
    _add_reading(parser)


def _demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source",
        default="digits",
        metavar="digits|mnist|FOLDER",
        help="bundled digits (the default), MNIST, or a folder of IDX files",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("leir-transfer.joblib"),
        metavar="FILE",
        help="where to save the LEIR transfer pipeline (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0, help="seeds data and models")
    parser.add_argument(
        "--quick", action="store_true", help="only check that it runs, in seconds"
    )
    _add_device(parser)


def _reproduce(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--preset",
        choices=("quick", "cpu", "paper"),
        required=True,
        help="quick: a check; cpu: for two cores; paper: appendix D, for a GPU",
    )
    _add_out(parser, "the folder for fits, records, tables and figures", "DIR")
    parser.add_argument(
        "--methods",
        nargs="+",
        metavar="NAME",
        help="penalties such as leir and irm, or scratch, leir-transfer, "
        "balanced or eraser "
        "(default: the preset's)",
    )
    parser.add_argument(
        "--source", metavar="digits|mnist|FOLDER", help="default: the preset's"
    )
    _add_jobs(parser)
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="a Dask scheduler whose workers share DIR",
    )
    _add_device(parser)


# Flags that several commands share.


def _add_min_cell_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--min-cell-size",
        type=_number(int, "1 or more", lambda n: n > 0),
        default=5,
        metavar="N",
        help="withhold from the report what rests on fewer subjects (default: 5)",
    )


def _add_event(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--event",
        metavar="CLASS",
        help="the class or the cause whose risk is meant (default: 1, true or yes, or "
        "the rarer class)",
    )


def _add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        metavar="COLUMN",
        help="the column of labels (default: the model's, if the file has it)",
    )


def _add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="an .html report")


def _add_out(parser: argparse.ArgumentParser, what: str, name: str = "FILE") -> None:
    """Add a required --out, with the help text `what` and the placeholder `name`."""
    parser.add_argument("--out", type=Path, required=True, metavar=name, help=what)


def _add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--n-jobs",
        type=_number(int, "other than 0", lambda n: n != 0),
        metavar="N",
        help="fits in parallel; -1 is every core",
    )


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="auto (the default), cpu, cuda or cuda:N"
    )


def _add_model(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of a command that applies a saved model to a data file."""
    parser.epilog = _TRUST
    parser.add_argument("model", type=Path, help="a file that fit or adapt has saved")
    parser.add_argument("data", type=Path, help=_FILE)
    parser.add_argument(
        "--groups",
        action="append",
        metavar="COLUMN",
        help="each row's environment (default: the model's, if the file has it)",
    )


def _add_training_table(parser: argparse.ArgumentParser) -> None:
    """Add the data file to learn from, and the flags that give its columns roles."""
    # Only validate has these flags, but the code that reads the file looks them up.
    parser.set_defaults(baseline=[], subgroups=[])
    add = parser.add_argument
    add("data", type=Path, help=_FILE)
    add("--target", required=True, metavar="COLUMN", help="what to predict")
    add(
        "--groups",
        required=True,
        action="append",
        metavar="COLUMN",
        help="each row's environment; repeat it to combine columns",
    )
    _add_subjects(parser)
    add(
        "--time",
        metavar="COLUMN",
        help="each row's time to the target's event, or to its censoring",
    )
    _add_horizon(
        parser, "the time by which risks matter most (default: the events' median)"
    )
    add("--counts", action="store_true", help="the target counts events")
    add(
        "--exposure",
        metavar="COLUMN",
        help="what each count is counted over, such as years",
    )
    add("--drop", **_COLUMNS, help="columns to leave out, such as ids")
    add(
        "--task",
        choices=("classification", "regression"),
        help="default: classification for text, and for up to 20 whole numbers",
    )
    add(
        "--seed",
        type=_number(int, "from 0 to 4294967295", lambda seed: 0 <= seed < 2**32),
        default=0,
        help="default: 0",
    )


def _add_horizon(parser: argparse.ArgumentParser, what: str, **options: Any) -> None:
    time = _number(float, "above 0", lambda value: 0 < value < float("inf"))
    parser.add_argument("--horizon", type=time, metavar="TIME", help=what, **options)


def _add_subjects(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--subjects",
        action="append",
        default=[],
        metavar="COLUMN",
        help="who each row is about, such as a patient; repeat it to combine columns",
    )


def _add_fitting(parser: argparse.ArgumentParser) -> None:
    """Add the flags that control the automatic estimator."""
    parser.add_argument(
        "--keep",
        **_COLUMNS,
        help="columns to use even if they look like an id or copy the target",
    )
    parser.add_argument(
        "--effort",
        choices=("quick", "standard", "thorough"),
        default="standard",
        help="how many models to try (default: standard)",
    )
    parser.add_argument(
        "--time-limit",
        type=_number(float, "above 0", lambda seconds: 0 < seconds < float("inf")),
        metavar="SECONDS",
        help="the most that one fit may take",
    )
    _add_jobs(parser)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    """Add --json, and the flags that say how to read an ambiguous file."""
    parser.add_argument(
        "--json", action="store_true", help="print the result as one JSON object"
    )
    add = parser.add_argument_group("where the file is ambiguous").add_argument
    add(
        "--encoding",
        type=_encoding,
        metavar="NAME",
        help="such as cp1252 or utf-16 (default: UTF-8)",
    )
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--decimal", choices=(".", ","), metavar=".|,", help="the decimal mark")
    add("--dates", choices=("dmy", "mdy", "ymd"), help="the order of a date's parts")
    add("--text", **_COLUMNS, help="columns to keep as typed, as categories or text")
    add("--numbers", **_COLUMNS, help="columns to read as numbers, whatever they hold")
    add(
        "--missing",
        nargs="+",
        action="extend",
        default=[],
        metavar="TEXT",
        help="further ways to write a missing value, such as -999",
    )
    add(
        "--duplicates",
        choices=("first", "both"),
        help="which to keep of two columns that have one name",
    )
    add(
        "--ragged",
        choices=("skip", "fill"),
        help="leave out rows with too few or too many cells, or fill and cut them",
    )
    add("--no-quotes", action="store_true", help='read " as an ordinary character')


def _number(
    kind: type, requirement: str, is_valid: Callable[[float], bool]
) -> Callable[[str], float]:
    """Return an argparse type for an int or a float that must meet a requirement."""

    def number(text: str) -> float:
        value = kind(text)
        if not is_valid(value):
            raise argparse.ArgumentTypeError(f"must be {requirement}, not {text}")
        return value

    return number


def _encoding(name: str) -> str:
    """Check the name of a text encoding, as an argparse type."""
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name} is unknown. Try cp1252") from None
    return name
