"""How often a validation report is wrong, on the real tables of benchmarks.new_sites.

    python -m benchmarks.verdicts [N_SHUFFLES [N_PLANTED]]

The sites are shuffled, so that they differ by chance alone, and any alarm is false.
In the first N_PLANTED shuffles, faults are then planted one at a time. A fault counts
as found if one of the report's first three findings names it.
"""

import sys
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

from skinv import validate, validate_predictions
from skinv.preprocessing import make_table_encoder
from skinv.validation._findings import ALARMS

from .common import show
from .new_sites import read, tables, task_of

# That a few rows make up most of the loss stays true when the sites are shuffled.
FALSE = {*ALARMS, "leak", "copy"} - {"rows"}


class Planted(NamedTuple):
    """A report on a planted fault, and how to recognise the finding that names it."""

    report: object
    kind: str  # a part of the finding's kind
    clue: object  # a site that it is about, or a part of its text


class Case:
    """A table with shuffled sites, and a linear model's held-out predictions on it.

    `site` is the site at which faults are planted, and `here` marks its rows. `band` is
    a random subgroup, and `clean` is the report without any fault.
    """

    def __init__(self, X, y, groups, is_classes: bool, seed: int):
        self.rng = np.random.default_rng(seed)
        self.X = X
        self.y = np.asarray(y)
        self.is_classes = is_classes
        self.groups = self.rng.permutation(np.asarray(groups))
        sizes = pd.Series(self.groups).value_counts()
        large_sites = sizes.index[sizes >= min(100, sizes.max())]
        self.site = self.rng.choice(large_sites.tolist())
        self.here = self.groups == self.site
        self.band = pd.Series(self.rng.choice(list("abcd"), len(y)), name="band")
        self.clean = self.validate()
        self.predicted = self.clean.predictions[self.clean.best_model]
        self.is_multiclass = is_classes and self.predicted.shape[1] > 2
        # The target as a number: itself, or 1 for the commonest class and else 0.
        self.signal = self.y
        if is_classes:
            self.signal = (self.y == pd.Series(self.y).mode()[0]).astype(float)

    def model(self):
        """Return a linear model, regularised so that it is about calibrated."""
        if self.is_classes:
            C = 0.1 if len(set(self.y)) == 2 else 3
            linear = LogisticRegression(C=C, max_iter=300)
        else:
            linear = Ridge(10)
        return make_pipeline(make_table_encoder(), linear)

    def validate(self, X=None):
        """Validate the model on these features, or else on the table's own."""
        if X is None:
            X = self.X
        return validate(self.model(), X, self.y, self.groups, subgroups=self.band, cv=3)

    def judge(self, predicted, y=None):
        """Validate given predictions against this target, or else the table's own."""
        if y is None:
            y = self.y
        task = task_of(self.is_classes)
        return validate_predictions(
            y, predicted, self.groups, subgroups=self.band, task=task
        )

    def logits(self) -> np.ndarray:
        return np.log(self.predicted.clip(1e-9))

    def stretched(self, factor: float):
        """Multiply the spread of the predictions, or of their logits."""
        if not self.is_classes:
            centre = self.predicted.mean()
            return self.judge(centre + factor * (self.predicted - centre))
        logits = self.logits()
        centre = 0 if self.is_multiclass else logits.mean(axis=0)
        return self.judge(softmax(centre + factor * (logits - centre), axis=1))

    def raised(self, rows: np.ndarray, size: float):
        """Add that many log odds to the rarer class, or that many RMSEs, in `rows`."""
        shift = np.where(rows, size, 0)
        if not self.is_classes:
            rmse = np.sqrt(np.mean((self.predicted - self.y) ** 2))
            return self.judge(self.predicted + shift * rmse)
        logits = self.logits()
        logits[:, self.predicted.mean(axis=0).argmin()] += shift
        return self.judge(softmax(logits, axis=1))

    def permuted(self, rows: np.ndarray):
        """Make the predictions of these rows useless, by permuting them."""
        predicted = self.predicted.copy()
        predicted[rows] = self.rng.permutation(predicted[rows])
        return self.judge(predicted)


# Each function below plants one fault. It returns None for a table that can't have it.


def too_high(case: Case) -> Planted | None:
    if case.is_multiclass:
        return None
    everywhere = np.ones(len(case.y), bool)
    return Planted(case.raised(everywhere, 0.5), "calibration", "observed)")


def too_extreme(case: Case) -> Planted:
    return Planted(case.stretched(2), "calibration", "too extreme")


def too_close_to_the_mean(case: Case) -> Planted:
    return Planted(case.stretched(0.4), "calibration", "too close")


def too_high_at_a_site(case: Case) -> Planted | None:
    if case.is_multiclass:
        return None
    return Planted(case.raised(case.here, 1.5), "level", case.site)


def useless_at_a_site(case: Case) -> Planted:
    return Planted(case.permuted(case.here), "score", case.site)


def useless_in_a_subgroup(case: Case) -> Planted:
    rows = (case.band == "a").to_numpy()
    return Planted(case.permuted(rows), "subgroup", "band is a")


def outliers(case: Case) -> Planted:
    """Make three targets extreme, or 1% of the predicted classes certain and wrong."""
    if not case.is_classes:
        y = case.y.astype(float)
        y[:3] = y.mean() - 100 * y.std()
        return Planted(case.judge(case.predicted, y), "rows", "rows make")
    predicted = case.predicted.copy()
    n_wrong = len(case.y) // 100
    n_classes = predicted.shape[1]
    true_columns = np.unique(case.y, return_inverse=True)[1][:n_wrong]
    predicted[:n_wrong] = np.eye(n_classes)[(true_columns + 1) % n_classes]
    return Planted(case.judge(predicted), "rows", "mistake")


def copy_of_the_target(case: Case) -> Planted:
    return Planted(case.validate(case.X.assign(planted=case.y)), "leak", "planted")


def filled_for_one_outcome(case: Case) -> Planted:
    threshold = 0 if case.is_classes else np.median(case.signal)
    noise = case.rng.normal(size=len(case.y))
    values = np.where(case.signal > threshold, noise, np.nan)
    return Planted(case.validate(case.X.assign(planted=values)), "leak", "planted")


def rows_at_every_site(case: Case) -> Planted:
    rows = np.tile(case.rng.permutation(len(case.y))[:200], 5)
    groups = np.repeat(np.arange(5), 200)
    report = validate(case.model(), case.X.iloc[rows], case.y[rows], groups, cv=3)
    return Planted(report, "leak", "duplicates")


def reversed_association(case: Case) -> Planted:
    """Add a column whose correlation is 0.5, but -0.5 at a third of the sites."""
    signs = np.where(pd.factorize(case.groups)[0] % 3 == 0, -1, 1)
    signal = (case.signal - case.signal.mean()) / case.signal.std()
    values = signs * signal + case.rng.normal(0, np.sqrt(3), len(signal))
    return Planted(case.validate(case.X.assign(planted=values)), "shortcut", "planted")


def another_unit_at_a_site(case: Case) -> Planted | None:
    """Multiply the positive measurement that best predicts the target by 1,000."""
    numbers = case.X.select_dtypes("number")
    numbers = numbers.loc[:, (numbers.nunique() > 10) & ((numbers > 0).mean() > 0.8)]
    if numbers.empty:
        return None
    name = numbers.corrwith(pd.Series(case.signal)).abs().idxmax()
    X = case.X.assign(**{name: case.X[name] * np.where(case.here, 1000, 1)})
    return Planted(case.validate(X), "", f"{name} is above")


FAULTS = {
    "Predictions too high everywhere, by 0.5 log odds or RMSEs": too_high,
    "Predictions too extreme: a calibration slope of 0.5": too_extreme,
    "Predictions too close to their mean: a slope of 2.5": too_close_to_the_mean,
    "Predictions too high at one site, by 1.5 log odds or RMSEs": too_high_at_a_site,
    "Predictions permuted at one site": useless_at_a_site,
    "Predictions permuted in a subgroup of a quarter": useless_in_a_subgroup,
    "Three outlying targets, or 1% of classes certain and wrong": outliers,
    "A copy of the target": copy_of_the_target,
    "A column that is filled for one outcome only": filled_for_one_outcome,
    "The same 200 rows at five sites": rows_at_every_site,
    "An association that reverses at a third of the sites": reversed_association,
    "A column in another unit at one site": another_unit_at_a_site,
}


def alarms(report) -> list[str]:
    """Return the kinds of those findings that are false where all sites are alike."""
    return [row["kind"] for row in report.tables["findings"] if row["kind"] in FALSE]


def is_named(report, kind: str, clue) -> bool:
    return any(
        kind in row["kind"] and (clue in row["about"] or str(clue) in row["finding"])
        for row in report.tables["findings"][:3]
    )


def run(
    name: str, is_classes: bool, seed: int, with_faults: bool
) -> tuple[list[str], dict[str, bool]]:
    """Return one shuffle's false alarms, and whether each planted fault was named."""
    warnings.simplefilter("ignore")
    X, y, groups, _ = read(name)
    case = Case(X, y, groups, is_classes, seed)
    named = {}
    if with_faults:
        for label, plant in FAULTS.items():
            planted = plant(case)
            if planted is not None:
                named[label] = is_named(*planted)
    return alarms(case.clean), named


def main(n_shuffles: int = 20, n_planted: int = 3) -> None:
    rows = []
    hits = []
    for name, is_classes in tables().items():
        runs = Parallel(-1)(
            delayed(run)(name, is_classes, 100 + i, i < n_planted)
            for i in range(n_shuffles)
        )
        kinds = Counter()
        n_false = 0
        missed = []
        for false_alarms, named in runs:
            kinds.update(false_alarms)
            if false_alarms:
                n_false += 1
            hits.append(named)
            missed += [label for label, is_hit in named.items() if not is_hit]
        rows.append([name, n_false, ", ".join(kinds)])
        print(name, n_false, dict(kinds), missed, file=sys.stderr, flush=True)

    total = sum(n_false for _, n_false, _ in rows)
    rows.append(["All", f"{total} of {n_shuffles * len(rows)}", ""])
    show(rows, ["Table", f"Runs of {n_shuffles} with a false finding", "Of the kind"])
    hits = pd.DataFrame(hits, columns=list(FAULTS), dtype=float)
    show(
        [[label, f"{own.sum():.0f} of {own.count()}"] for label, own in hits.items()],
        ["Planted fault", "Named in the first three findings"],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
