"""The time of one search of a network's settings, on one process and on two.

python -m benchmarks.search
"""

from functools import partial

from skinv import InvariantMLPClassifier
from skinv.datasets import make_spurious_classification
from skinv.metrics import extrapolation_scorer
from skinv.model_selection import EnvironmentSearchCV

from .common import best_times, show


def sweep(n_jobs: int) -> None:
    model = InvariantMLPClassifier("irm", max_epochs=200, random_state=0)
    search = EnvironmentSearchCV(
        model,
        scoring=extrapolation_scorer(),
        n_iter=8,
        cv=2,
        refit=False,
        n_jobs=n_jobs,
        verbose=False,
        random_state=0,
    )
    search.fit(*make_spurious_classification(random_state=0))


def main() -> None:
    # Once only, so that starting the processes counts.
    times = best_times({f"n_jobs={n}": partial(sweep, n) for n in (1, 2)}, repeats=1)
    rows = [
        [name, f"{t:.1f} s", f"{times['n_jobs=1'] / t:.2f}x"]
        for name, t in times.items()
    ]
    show(rows, ["16 fits", "Time", "Speed"])


if __name__ == "__main__":
    main()
