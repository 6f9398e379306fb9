"""How often `check` fails a batch whose events are untouched, halved or doubled.

``python -m benchmarks.service events`` runs it.
"""

import sys
import warnings
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
import pandas as pd

from skinv import AutoClassifier, AutoRegressor, AutoSurvival, adapt
from skinv._core._nested import bind_to_rows
from skinv._outcomes import as_hazards, responder_of

from . import new_sites, outcomes
from .common import show

EXPECTED_EVENTS = 50
FACTORS = {"Untouched": 1, "Halved": 0.5, "Doubled": 2}
# The batches for each table and kind of site. At new sites, they come from this many
# random splits into rows for adapting and rows for batches.
N_BATCHES = 20
N_SPLITS = 5
# A site's level is right if its other rows have this many times the expected events.
RIGHT = 0.8, 1.25


class Events:
    """A table, and a model of half of the rows of three of its four folds.

    A subclass for each kind of target counts a batch's `observed` and `expected`
    events, and returns its labels `changed` so that they have `factor` times the
    events.
    """

    def __init__(self, X, y, groups, folds):
        self.X = X
        self.y = y
        self.sites = groups.to_numpy()
        self.is_new = (folds == 0).to_numpy()
        is_drawn = np.random.default_rng(0).random(len(y)) < 0.5
        self.is_trained = ~self.is_new & is_drawn

    def fit(self, model) -> None:
        rows = self.is_trained
        labels, given = self.arguments(self.y[rows])
        self.model = model.fit(self.X[rows], labels, self.sites[rows], **given)

    def arguments(self, y) -> tuple[object, dict]:
        """Return what `fit` and `check` take as y, and their other arguments."""
        return y, {}

    def weights(self, model, rows, y) -> np.ndarray:
        """Return how much each row adds to the 50 events that make a batch."""
        return self.expected(model, rows, y)


class Classes(Events):
    def __init__(self, name: str):
        super().__init__(*new_sites.read(name))
        shares = self.y.value_counts(normalize=True)
        # The commonest class that can double.
        self.event = shares.index[shares < 0.5][0]
        self.fit(AutoClassifier(effort="quick", random_state=0))

    def observed(self, y) -> int:
        return np.sum(y == self.event)

    def expected(self, model, rows, y) -> np.ndarray:
        chances = model.predict_proba(self.X.iloc[rows], self.sites[rows])
        return chances[:, list(model.classes_).index(self.event)]

    def changed(self, rows, factor: float, rng):
        """Relabel random rows."""
        y = self.y.iloc[rows].copy()
        is_event = (y == self.event).to_numpy()
        if factor < 1:
            is_lost = is_event & (np.cumsum(is_event) % 2 == rng.integers(2))
            y[is_lost] = rng.choice(self.y[self.y != self.event], is_lost.sum())
        if factor > 1:
            y[~is_event & (np.cumsum(~is_event) <= is_event.sum())] = self.event
        return y


class Counts(Events):
    def __init__(self, name: str):
        super().__init__(*outcomes.read(name))
        self.fit(AutoRegressor(loss="poisson", effort="quick", random_state=0))

    def arguments(self, y) -> tuple[object, dict]:
        return y["target"], {"exposure": y.get("exposure")}

    def observed(self, y) -> int:
        return y["target"].sum()

    def expected(self, model, rows, y) -> np.ndarray:
        X = self.X.iloc[rows]
        return model.predict(X, groups=self.sites[rows], exposure=y.get("exposure"))

    def changed(self, rows, factor: float, rng):
        """Lose each event with a chance of a half, or count it twice."""
        y = self.y.iloc[rows]
        if factor < 1:
            return y.assign(target=rng.binomial(y["target"].astype(int), factor))
        return y.assign(target=factor * y["target"])


class RowsOfCounts(Counts):
    """One row's events are not independent, so here a batch has 50 rows."""

    def weights(self, model, rows, y) -> np.ndarray:
        return np.ones(len(rows))


class Times(Events):
    """The events are those of the first cause, within the model's follow-up."""

    def __init__(self, name: str):
        super().__init__(*outcomes.read(name))
        horizon = outcomes.tables().loc[name, "horizon"]
        self.fit(AutoSurvival(horizon=horizon, effort="quick", random_state=0))
        self.risks = self.model.predict(self.X, self.sites)

    def observed(self, y) -> int:
        course = self.model._outcome
        return course.grid.events(course.read_labelled(y, len(y))[1])[:, 0].sum()

    def expected(self, model, rows, y) -> np.ndarray:
        course = self.model._outcome
        risks = responder_of(course).predict(
            *bind_to_rows(model, self.X.iloc[rows], self.sites[rows])
        )
        target = course.read_labelled(y, len(y))[1]
        return course.grid.cumulative_hazards(as_hazards(risks), target)[:, 0]

    def changed(self, rows, factor: float, rng):
        """Censor every other event, or end a row with that of the next in risk.

        The first of two like rows' events comes at twice the hazard of either.
        """
        time = self.y["time"].to_numpy()[rows]
        event = self.y["event"].to_numpy()[rows]
        if factor < 1:
            is_lost = (event == 1) & (np.cumsum(event == 1) % 2 == rng.integers(2))
            event = np.where(is_lost, 0, event)
        if factor > 1:
            order = np.argsort(self.risks[rows], kind="stable")
            other = np.roll(order, 1)[order.argsort()]
            is_struck = (event[other] == 1) & (time[other] <= time)
            event = np.where(time[other] < time, 0, event)
            event[is_struck] = 1
            time = np.minimum(time, time[other])
        return pd.DataFrame({"time": time, "event": event})


def large_pools(table, is_meant, least: float) -> list[np.ndarray]:
    """Return the rows of each site that is large enough, or else of all together."""
    rows = np.flatnonzero(is_meant)
    weights = table.weights(table.model, rows, table.y.iloc[rows])
    sites = table.sites[rows]
    for parts in ([sites == site for site in np.unique(sites)], [slice(None)]):
        pools = [rows[part] for part in parts if weights[part].sum() >= least]
        if pools:
            return pools
    return []


def check_batch(table, model, pool, rng) -> Iterator[dict]:
    """Draw rows until 50 events are expected, and check them with each change."""
    rows = rng.permutation(pool)
    for change, factor in FACTORS.items():
        y = table.changed(rows, factor, rng)
        totals = table.weights(model, rows, y).cumsum()
        if totals[-1] < EXPECTED_EVENTS:
            continue
        size = 1 + np.searchsorted(totals, EXPECTED_EVENTS)
        batch = rows[:size]
        y = y.iloc[:size]
        if isinstance(table, Classes):  # just the batch's own events are changed
            y = table.changed(batch, factor, rng)
        labels, given = table.arguments(y)
        report = model.check(table.X.iloc[batch], labels, table.sites[batch], **given)
        found = report.tables["scores"] + report.tables["levels"]
        verdicts = {row["verdict"] for row in found}
        yield {
            "change": change,
            "failed": bool(verdicts & {"worse", "too low", "too high"}),
            "passed": report.ok,
            "rows": size,
            "tables": report.tables,
        }


def check_table(table, seed: int = 1) -> Iterator[dict]:
    """At a new site, half of the rows tell its level and adapt the model."""
    rng = np.random.default_rng(seed)
    is_known = ~table.is_new & ~table.is_trained
    pools = large_pools(table, is_known, EXPECTED_EVENTS)
    for draw in range(N_BATCHES if pools else 0):
        for found in check_batch(table, table.model, pools[draw % len(pools)], rng):
            yield found | {"site": "Known"}

    pools = large_pools(table, table.is_new, 2 * EXPECTED_EVENTS)
    for split in range(N_SPLITS if pools else 0):
        others, pool = np.array_split(rng.permutation(pools[split % len(pools)]), 2)
        y = table.y.iloc[others]
        ratio = table.observed(y) / table.expected(table.model, others, y).sum()
        site = "New, level right" if RIGHT[0] < ratio < RIGHT[1] else "New, level off"
        labels, given = table.arguments(y)
        X = table.X.iloc[others]
        local = adapt(table.model, X, labels, table.sites[others], **given)
        for _ in range(N_BATCHES // N_SPLITS):
            for kind, model in {site: table.model, "New, adapted": local}.items():
                for found in check_batch(table, model, pool, rng):
                    yield found | {"site": kind, "ratio": ratio}


def all_tables() -> Iterator[tuple[str, type[Events], str]]:
    for name, is_classes in new_sites.tables().items():
        if is_classes:
            yield "Classes", Classes, name
    for name, task in outcomes.tables()["task"].items():
        if task == "counts":
            yield "Counts", Counts, name
            yield "Counts, 50 rows", RowsOfCounts, name
        else:
            yield "Times", Times, name


def show_failures(batches: pd.DataFrame, keys: list[str]) -> None:
    rows = []
    for key, own in batches.groupby(keys):
        failed = [own.loc[own["change"] == change, "failed"] for change in FACTORS]
        rows.append([*key, *(f"{each.sum()} of {len(each)}" for each in failed)])
    show(rows, [*map(str.capitalize, keys), *FACTORS])


# What adapting would gain takes most of the time, and decides nothing.
@patch("skinv._auto._check._LabelledRows.describe_gain", lambda *_: "")
def events() -> None:
    """Count the batches that fail by their labels. `checks` is about the columns."""
    warnings.simplefilter("ignore")
    found = []
    for target, kind, name in all_tables():
        print(name, file=sys.stderr)
        found += [
            b | {"target": target, "table": name} for b in check_table(kind(name))
        ]
    batches = pd.DataFrame(found)
    show_failures(batches, ["target", "site", "table"])
    show_failures(batches, ["target", "site"])
