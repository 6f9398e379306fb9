"""The commands that show the paper's experiments."""

from argparse import Namespace

from .. import experiments
from ..experiments import _demo


def demo(args: Namespace) -> None:
    _demo.demo(
        args.source,
        args.out,
        quick=args.quick,
        device=args.device,
        seed=args.seed,
        verbose=args.verbose,
    )


def reproduce(args: Namespace) -> None:
    tables = experiments.reproduce(
        args.out,
        preset=args.preset,
        methods=[name for word in args.methods or [] for name in word.split(",")],
        source=args.source,
        n_jobs=args.n_jobs,
        device=args.device,
        scheduler=args.scheduler,
        verbose=args.verbose,
    )
    print(f"{tables.read_text('utf-8')}\nWritten to {tables}")
