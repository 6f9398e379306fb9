"""The commands ``demo`` and ``reproduce``, which run the paper's experiments.

They only hand their flags to `skinv.experiments`. They are apart from the other
commands because they import torch.
"""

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
    methods = []
    for word in args.methods or []:
        methods += word.split(",")
    tables = experiments.reproduce(
        args.out,
        preset=args.preset,
        methods=methods,
        source=args.source,
        n_jobs=args.n_jobs,
        device=args.device,
        scheduler=args.scheduler,
        verbose=args.verbose,
    )
    print(f"{tables.read_text('utf-8')}\nWritten to {tables}")
