"""What `adapt` gains from the rows and labels of a new site, on the real tables.

    python -m benchmarks.adaptation

The sites of each fold are new to a default automatic estimator that was fitted on the
other three. At each site, random rows are labelled, and the loss on the other rows is
compared before and after adapting. The tables are those of benchmarks.new_sites.
"""

import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from skinv import adapt

from .common import cell, geometric_mean, show_frame
from .new_sites import (
    FOLDS,
    fit_without_fold,
    is_covered,
    read,
    row_losses,
    tables,
)

# The draws of the labelled rows at each site.
SEEDS = range(5)
FEW = 20
MANY = 200
# A site takes part if this many rows are left to measure the loss on.
MIN_ROWS_AFTER_FEW = 20
MIN_ROWS_AFTER_MANY = 100
NO_LABELS = "No labels"
FEW_LABELS = f"{FEW} labels"
FEW_AT_LARGE_SITES = f"Large sites: {FEW} labels"
MANY_LABELS = f"Large sites: {MANY} labels"
CASES = [NO_LABELS, FEW_LABELS, FEW_AT_LARGE_SITES, MANY_LABELS]


def adapt_at_site(model, is_classes: bool, X, y) -> list[dict]:
    """Return a record of the losses and coverage for each draw and number of labels."""
    before = row_losses(model, is_classes, X, y)
    after = row_losses(adapt(model, X), is_classes, X, y)
    records = [{"case": NO_LABELS, "before": before.mean(), "after": after.mean()}]

    def record(case: str, adapted, rows: np.ndarray) -> None:
        X_test = X.iloc[rows]
        y_test = y.iloc[rows]
        records.append(
            {
                "case": case,
                "before": before[rows].mean(),
                "after": row_losses(adapted, is_classes, X_test, y_test).mean(),
                "coverage": is_covered(adapted, X_test, y_test).mean(),
            }
        )

    if len(y) < FEW + MIN_ROWS_AFTER_FEW:
        return records
    for seed in SEEDS:
        order = np.random.default_rng(seed).permutation(len(y))
        few = order[:FEW]
        on_few = adapt(model, X.iloc[few], y.iloc[few])
        record(FEW_LABELS, on_few, order[FEW:])

        many = order[:MANY]
        if len(y) >= MANY + MIN_ROWS_AFTER_MANY and y.iloc[many].nunique() > 1:
            on_many = adapt(model, X.iloc[many], y.iloc[many])
            record(FEW_AT_LARGE_SITES, on_few, order[MANY:])
            record(MANY_LABELS, on_many, order[MANY:])
    return records


def run_table(name: str, is_classes: bool) -> pd.DataFrame:
    """Return each case's losses and coverage, averaged over the sites and draws."""
    warnings.simplefilter("ignore")
    X, y, groups, folds = read(name)
    records = []
    for fold in FOLDS:
        model = fit_without_fold("standard", name, fold)
        for site in groups[folds == fold].unique():
            here = groups == site
            records += adapt_at_site(model, is_classes, X[here], y[here])
    return pd.DataFrame(records).groupby("case").mean()


def report(results: dict[str, pd.DataFrame]) -> None:
    means = pd.concat(results).unstack().reindex(list(results))
    ratios = (means["after"] / means["before"])[CASES]
    ratios.loc["Geometric mean"] = geometric_mean(ratios)
    show_frame(ratios.map(cell), "Table")
    for case in FEW_LABELS, MANY_LABELS:
        coverage = means["coverage"][case]
        print(f"{case}: covers {coverage.mean():.1%}, at least {coverage.min():.1%}")


def main() -> None:
    results = Parallel(-1)(delayed(run_table)(*each) for each in tables().items())
    report(dict(zip(tables(), results, strict=True)))


if __name__ == "__main__":
    main()
