"""How often a validation report is wrong, on the real tables of benchmarks.new_sites.

    python -m benchmarks.verdicts [N_SHUFFLES [N_PLANTED]]

The sites are shuffled, so that they differ by chance alone, and any alarm is false.
Faults are then planted one at a time, and must be named in the first three sentences.
"""

import sys
import warnings
from collections import Counter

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
from .new_sites import read, tables

# That a few rows make up most of the loss is true however the sites are dealt.
FALSE = {*ALARMS, "leak", "copy"} - {"rows"}


class Case:
    """A table with shuffled sites, one `site` to spoil, and a subgroup by chance."""

    def __init__(self, X, y, groups, is_classes: bool, seed: int):
        self.rng = rng = np.random.default_rng(seed)
        self.X, self.y, self.is_classes = X, np.asarray(y), is_classes
        self.groups = rng.permutation(np.asarray(groups))
        sizes = pd.Series(self.groups).value_counts()
        self.site = rng.choice(sizes.index[sizes >= min(100, sizes.max())].tolist())
        self.here = self.groups == self.site
        self.band = pd.Series(rng.choice(list("abcd"), len(y)), name="band")
        self.clean = self.validate()
        self.predicted = self.clean.predictions[self.clean.best_model]
        self.n_classes = self.predicted.shape[1] if is_classes else 0
        # One number for each row that goes with the target.
        self.signal = self.y
        if is_classes:
            self.signal = 1.0 * (self.y == pd.Series(self.y).mode()[0])

    def validate(self, X=None, y=None, groups=None):
        model = Ridge(10)
        if self.is_classes:  # shrunk so as to be about calibrated
            model = LogisticRegression(
                C=0.1 if len(set(self.y)) == 2 else 3, max_iter=300
            )
        rows = (self.y, self.groups) if y is None else (y, groups)
        return validate(
            make_pipeline(make_table_encoder(), model),
            self.X if X is None else X,
            *rows,
            subgroups=self.band if y is None else None,
            cv=3,
        )

    def judge(self, predicted, y=None):
        return validate_predictions(
            self.y if y is None else y,
            predicted,
            self.groups,
            subgroups=self.band,
            task="classification" if self.is_classes else "regression",
        )

    def stretched(self, factor: float):
        raw = np.log(self.predicted.clip(1e-9)) if self.is_classes else self.predicted
        centre = raw.mean(axis=0) * (self.n_classes <= 2)
        raw = centre + factor * (raw - centre)
        return self.judge(softmax(raw, axis=1) if self.is_classes else raw)

    def raised(self, rows, size: float):
        """Add that many log odds to the rarer class, or that many RMSEs."""
        if not self.is_classes:
            rmse = np.sqrt(np.mean((self.predicted - self.y) ** 2))
            return self.judge(self.predicted + size * rmse * rows)
        raw = np.log(self.predicted.clip(1e-9))
        raw[:, self.predicted.mean(axis=0).argmin()] += size * rows
        return self.judge(softmax(raw, axis=1))

    def scrambled(self, rows):
        predicted = self.predicted.copy()
        predicted[rows] = self.rng.permutation(predicted[rows])
        return self.judge(predicted)


def too_high(case):
    return case.n_classes <= 2 and (case.raised(1, 0.5), "calibration", "observed)")


def too_extreme(case):
    return case.stretched(2), "calibration", "too extreme"


def too_timid(case):
    return case.stretched(0.4), "calibration", "too close"


def level_at_a_site(case):
    return case.n_classes <= 2 and (case.raised(case.here, 1.5), "level", case.site)


def useless_at_a_site(case):
    return case.scrambled(case.here), "score", case.site


def useless_in_a_subgroup(case):
    return case.scrambled((case.band == "a").to_numpy()), "subgroup", "band is a"


def wild_rows(case):
    if not case.is_classes:
        y = case.y.astype(float)
        y[:3] = y.mean() - 100 * y.std()
        return case.judge(case.predicted, y), "rows", "rows make"
    predicted, n = case.predicted.copy(), len(case.y) // 100
    places = np.unique(case.y, return_inverse=True)[1][:n]
    predicted[:n] = np.eye(case.n_classes)[(places + 1) % case.n_classes]
    return case.judge(predicted), "rows", "mistake"


def copy_of_the_target(case):
    return case.validate(case.X.assign(planted=case.y)), "leak", "planted"


def filled_for_one_outcome(case):
    is_filled = case.signal > (0 if case.is_classes else np.median(case.signal))
    values = np.where(is_filled, case.rng.normal(size=len(case.y)), np.nan)
    return case.validate(case.X.assign(planted=values)), "leak", "planted"


def rows_at_every_site(case):
    rows = np.tile(case.rng.permutation(len(case.y))[:200], 5)
    report = case.validate(case.X.iloc[rows], case.y[rows], np.arange(1000) // 200)
    return report, "leak", "duplicates"


def reversed_link(case):
    """Add a column whose correlation is 0.5, but -0.5 at a third of the sites."""
    signs = np.where(pd.factorize(case.groups)[0] % 3, 1, -1)
    signal = (case.signal - case.signal.mean()) / case.signal.std()
    values = signs * signal + case.rng.normal(0, 3**0.5, len(signal))
    return case.validate(case.X.assign(planted=values)), "shortcut", "planted"


def another_unit_at_a_site(case):
    numbers = case.X.select_dtypes("number")
    numbers = numbers.loc[:, (numbers.nunique() > 10) & ((numbers > 0).mean() > 0.8)]
    if numbers.empty:
        return None
    name = numbers.corrwith(pd.Series(case.signal)).abs().idxmax()
    X = case.X.assign(**{name: case.X[name] * np.where(case.here, 1000, 1)})
    return case.validate(X), "", f"{name} is above"


FAULTS = {
    "Too high everywhere, by 0.5 log odds or RMSEs": too_high,
    "Too extreme: a slope of 0.5": too_extreme,
    "Too timid: a slope of 2.5": too_timid,
    "Too high at one site, by 1.5 log odds or RMSEs": level_at_a_site,
    "Useless at one site": useless_at_a_site,
    "Useless in a quarter of the rows, a subgroup": useless_in_a_subgroup,
    "Three wild targets, or 1% certain and wrong": wild_rows,
    "A copy of the target": copy_of_the_target,
    "A column that is filled for one outcome": filled_for_one_outcome,
    "The same 200 rows at five sites": rows_at_every_site,
    "A link that reverses at a third of the sites": reversed_link,
    "A column in another unit at one site": another_unit_at_a_site,
}


def alarms(report) -> list[str]:
    return [row["kind"] for row in report.tables["findings"] if row["kind"] in FALSE]


def is_named(report, kind: str, clue) -> bool:
    return any(
        kind in row["kind"] and (clue in row["about"] or str(clue) in row["finding"])
        for row in report.tables["findings"][:3]
    )


def run(name: str, is_classes: bool, seed: int, plants: bool):
    warnings.simplefilter("ignore")
    case = Case(*read(name)[:3], is_classes, seed)
    planted = {label: plant(case) for label, plant in FAULTS.items() if plants}
    return alarms(case.clean), {k: is_named(*v) for k, v in planted.items() if v}


def main(n_shuffles: int = 20, n_planted: int = 3) -> None:
    rows, kinds, hits = [], Counter(), []
    for name, is_classes in tables().items():
        runs = Parallel(-1)(
            delayed(run)(name, is_classes, 100 + i, i < n_planted)
            for i in range(n_shuffles)
        )
        own = Counter(kind for found, _ in runs for kind in found)
        hits, kinds = hits + [named for _, named in runs if named], kinds + own
        rows.append([name, sum(bool(found) for found, _ in runs), ", ".join(own)])
        missed = [k for _, named in runs for k, is_hit in named.items() if not is_hit]
        print(name, rows[-1][1], dict(own), missed, file=sys.stderr, flush=True)
    n_false, n_runs = sum(row[1] for row in rows), n_shuffles * len(rows)
    rows.append(["all", f"{n_false} of {n_runs}", ""])
    show(rows, ["Table", f"Runs of {n_shuffles} with a false finding", "Of the kind"])
    hits = pd.DataFrame(hits, columns=list(FAULTS), dtype=float)
    show(
        [[k, f"{hits[k].sum():.0f} of {hits[k].count()}"] for k in hits],
        ["Planted fault", "Named in the first three sentences"],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
