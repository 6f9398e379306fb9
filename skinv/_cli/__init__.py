"""The ``skinv`` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import __version__
from ..exceptions import DivergenceError
from ..experiments import reproduce
from ..experiments._demo import demo
from ..experiments._presets import METHODS, PRESETS


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="skinv", description="Models that keep working in a new environment."
    )
    parser.add_argument("--version", action="version", version=f"skinv {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    tour = commands.add_parser(
        "demo", help="train ERM, IRM and LEIR on coloured digits, and transfer them"
    )
    tour.add_argument(
        "--source",
        default="digits",
        metavar="digits|mnist|FOLDER",
        help="bundled digits (the default), MNIST, or a folder of IDX files",
    )
    tour.add_argument(
        "--out",
        type=Path,
        default=Path("leir-transfer.joblib"),
        metavar="FILE",
        help="where to save the LEIR transfer pipeline (default: %(default)s)",
    )
    tour.add_argument("--seed", type=int, default=0, help="seeds data and models")
    tour.add_argument(
        "--quick", action="store_true", help="only check that it runs, in seconds"
    )

    paper = commands.add_parser(
        "reproduce", help="reproduce the paper's tables and figures; resumes when rerun"
    )
    paper.add_argument(
        "--preset",
        choices=PRESETS,
        required=True,
        help="quick: a check; cpu: for two cores; paper: appendix D, for a GPU",
    )
    paper.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder for fits, records, tables and figures",
    )
    paper.add_argument(
        "--methods",
        nargs="+",
        metavar="NAME",
        help=f"any of {', '.join(METHODS)} (default: the preset's)",
    )
    paper.add_argument(
        "--source", metavar="digits|mnist|FOLDER", help="default: the preset's"
    )
    paper.add_argument(
        "--n-jobs", type=int, metavar="N", help="fits in parallel; -1 is every core"
    )
    paper.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="a Dask scheduler whose workers share DIR",
    )

    for command in (tour, paper):
        command.add_argument(
            "--device", default="auto", help="auto (the default), cpu, cuda or cuda:N"
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _make_parser().parse_args(argv)
    try:
        if args.command == "demo":
            demo(
                args.source,
                args.out,
                quick=args.quick,
                device=args.device,
                seed=args.seed,
            )
        else:
            methods = [name for word in args.methods or [] for name in word.split(",")]
            tables = reproduce(
                args.out,
                preset=args.preset,
                methods=methods,
                source=args.source,
                n_jobs=args.n_jobs,
                device=args.device,
                scheduler=args.scheduler,
            )
            print(f"{tables.read_text('utf-8')}\nWritten to {tables}")
    except (ValueError, OSError, ImportError, DivergenceError) as error:
        print(f"skinv: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        hint = " Run the same command to resume." if args.command == "reproduce" else ""
        print(f"\nskinv: interrupted.{hint}", file=sys.stderr)
        return 130
    return 0
