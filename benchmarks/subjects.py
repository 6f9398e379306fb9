"""Coverage and false findings where each subject has several rows, by simulation.

    python -m benchmarks.subjects [N_RUNS]

A site has 60 subjects with 12 nearly equal rows each, and a subject's random intercept
is the main noise. Each figure is measured with `subjects`, without it, and on data that
has one row for each subject.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression, Ridge

from skinv import AutoRegressor, adapt, find_shortcuts, validate

from .common import show_frame
from .new_sites import is_covered
from .verdicts import alarms

# Each column's rows for one subject, and whether `subjects` is passed.
DESIGNS = {
    "With `subjects`": (12, True),
    "Without": (12, False),
    "One row each": (1, False),
}
N_SITES = 6
# Coverage takes longer to measure, so only every fourth run does.
COVERAGE_EVERY = 4


def visits(rng, intercepts: np.ndarray, n_subjects: int = 60, n_rows: int = 12):
    """Return X, y and each row's site and subject, for sites with these intercepts."""
    n_all = len(intercepts) * n_subjects
    subject = np.repeat(np.arange(n_all), n_rows)
    site = subject // n_subjects
    X = rng.normal(size=(n_all, 5))[subject] + rng.normal(0, 0.05, (len(subject), 5))
    y = X[:, 0] + X[:, 1] / 2 + intercepts[site] + rng.normal(size=n_all)[subject]
    return X, y + rng.normal(0, 0.2, len(y)), site, subject


def false_findings(rng, n_rows: int, pass_subjects: bool) -> dict[str, bool]:
    """Run the reports on sites that don't differ."""
    X, y, site, subject = visits(rng, np.zeros(N_SITES), n_rows=n_rows)
    subjects = subject if pass_subjects else None
    on_numbers = validate(Ridge(), X, y, site, subjects=subjects)
    on_classes = validate(LogisticRegression(), X, y > 0, site, subjects=subjects)
    shortcuts = find_shortcuts(X, y, site, subjects=subjects)
    return {
        "A report on numbers has a false finding": bool(alarms(on_numbers)),
        "A report on classes has a false finding": bool(alarms(on_classes)),
        "A false shortcut is found": shortcuts.found,
    }


def coverages(rng, n_rows: int, pass_subjects: bool) -> dict[str, float]:
    """Measure the 90% intervals on new subjects, at sites whose intercepts differ."""
    intercepts = rng.normal(0, 0.5, N_SITES)
    X, y, site, subject = visits(rng, intercepts, n_rows=n_rows)
    model = AutoRegressor(effort="quick", random_state=0)
    model.fit(X, y, site, subjects=subject if pass_subjects else None)
    X, y, site, _ = visits(rng, intercepts, n_subjects=200, n_rows=1)
    at_known_sites = is_covered(model, X, y, groups=site).mean()

    intercepts = rng.normal(0, 0.5, 10)
    X, y, site, _ = visits(rng, intercepts, n_subjects=200, n_rows=1)
    after_adapting = []
    for i in range(len(intercepts)):
        X_local, y_local, _, subject = visits(rng, intercepts[[i]], 20, n_rows)
        subjects = subject if pass_subjects else None
        adapted = adapt(model, X_local, y_local, subjects=subjects)
        after_adapting.append(is_covered(adapted, X[site == i], y[site == i]).mean())
    return {
        "Intervals cover, at known sites": at_known_sites,
        "Intervals cover, at new sites": is_covered(model, X, y).mean(),
        "Intervals cover, after `adapt` on 20 subjects": np.mean(after_adapting),
    }


def run(seed: int, n_rows: int, pass_subjects: bool) -> dict[str, float]:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    results = false_findings(rng, n_rows, pass_subjects)
    if seed % COVERAGE_EVERY == 0:
        results |= coverages(rng, n_rows, pass_subjects)
    return results


def main(n_runs: int = 40) -> None:
    means = {}
    for heading, design in DESIGNS.items():
        runs = Parallel(-1)(delayed(run)(seed, *design) for seed in range(n_runs))
        means[heading] = pd.DataFrame(runs).mean()
    show_frame(pd.DataFrame(means).map("{:.0%}".format), "How often")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
