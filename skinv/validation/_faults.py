"""Where the best model does badly, and what is different there."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from .._core._text import format_number, in_words, printable
from .._reporting._page import Table
from ..metrics._names import everyday
from ..metrics._pooling import RandomEffects
from ._evidence import _Evidence

# A smaller error of level, in log odds or in the environment's RMSE, is not named.
_NOTABLE = 0.2


@np.errstate(divide="ignore", invalid="ignore")
def diagnose_levels(evidence: _Evidence) -> Table:
    """Say by environment whether predictions run too high or low, and what it costs."""
    record, best, sites = evidence.record, evidence.best, evidence.sites
    if not record.predicts(best):
        return []
    outcome, target, prediction = record.outcome, record.target, record.prediction(best)
    observed, expected = map(sites.mean, record.observed_expected(best))
    size, variance = outcome.level_errors(target, prediction, sites)
    releveled = sites.mean(
        outcome.loss(target, outcome.releveled(target, prediction, sites))
    )

    # The level that the model learnt from the other environments is noisy too.
    totals, n_others = variance * sites.sizes, (len(target) - sites.sizes).clip(1)
    noise = np.sqrt(variance / sites.sizes + (totals.sum() - totals) / n_others**2)
    is_real = np.abs(expected - observed) > stats.norm.isf(0.025 / len(sites)) * noise
    is_named = is_real & (np.abs(size) > _NOTABLE) & sites.counts
    columns = {
        "environment": sites.keys,
        "observed": observed.tolist(),
        "predicted": expected.tolist(),
        "level": np.where(
            is_named, np.where(size > 0, "too high", "too low"), ""
        ).tolist(),
        "removable": np.nan_to_num(1 - releveled / record.loss(best))
        .clip(0, 1)
        .tolist(),
    }
    return [
        dict(zip(columns, row, strict=True))
        for row in zip(*columns.values(), strict=True)
    ]


def describe_levels(evidence: _Evidence, levels: Table) -> list[str]:
    if not levels:
        return []
    what = evidence.outcome.words.level

    def place(i: int) -> str:
        return _place(evidence, i, levels[i]["predicted"], levels[i]["observed"])

    sentences = []
    order = np.argsort([-abs(row["predicted"] - row["observed"]) for row in levels])
    for level, verb in [("too low", "underestimates"), ("too high", "overestimates")]:
        if places := [place(i) for i in order if levels[i]["level"] == level]:
            sentences.append(f"The model {verb} {what} in {in_words(places)}.")
    judged = _judged(evidence.sites.counts)
    return sentences or [f"In no {judged} does the model clearly misjudge {what}."]


def describe_worst(evidence: _Evidence, levels: Table, columns: Table) -> list[str]:
    metric, counts = evidence.criterion, evidence.sites.counts
    found, label = evidence.measures[evidence.best][metric], everyday(metric)[0]
    known = found.known(counts)
    if known.sum() < 2:
        return []
    # An environment that has been spared a rare, large loss looks surer than it is.
    usual = np.mean((found.variances * found.sizes)[known]) / found.sizes
    variances = np.maximum(found.variances, usual)
    pooled = RandomEffects.fit(found.centres[known], variances[known])
    if lone := _describe_lone_row(evidence, known):
        return [lone]
    # Among very many environments, the test finds even the faults of its own theory.
    if pooled.p_alike > 0.01 or pooled.tau**2 < np.median(variances[known]) / 2:
        return [f"No {_judged(known)} stands out: the {label} varies mostly by chance."]
    # A noisy score is drawn towards the rest, so that the worst is no mere fluke.
    own = pooled.tau**2 / (pooled.tau**2 + variances + 1e-300)
    rises = -1 if found.scale == "log of the rest" else 1
    merits = rises * (own + 1e-9) * (found.centres - pooled.mean)
    merits *= evidence.about(metric).direction
    worst = int(np.where(known, merits, np.inf).argmin())
    text = (
        f"The model does worst in {evidence.name(worst)}, where its {label} is "
        f"{format_number(found.values[worst])}."
    )
    if levels:
        text += (
            " Shifting all its predictions there to the local level would remove "
            f"{levels[worst]['removable']:.0%} of the {evidence.outcome.words.loss}."
        )
    name = evidence.sites.keys[worst]
    problems = [
        f"{printable(row['column'])} is {row['problem']} in {row['share']:.0%} of rows"
        for row in columns
        if row["environment"] == name
    ]
    if problems:
        text += f" Unlike elsewhere, {in_words(problems[:3])}."
    return [text]


def _describe_lone_row(evidence: _Evidence, counts: NDArray[np.bool_]) -> str:
    """Blame a wild value rather than its environment."""
    record, best, index = evidence.record, evidence.best, evidence.sites.index
    if not record.predicts(best) or len(index) < 50:
        return ""
    losses = record.outcome.loss(record.target, record.prediction(best))
    row = (losses := np.where(counts[index], losses, 0)).argmax()
    if losses[row] <= losses.sum() / 2:
        return ""
    observed, expected = record.observed_expected(best)
    return (
        f"A single row in {_place(evidence, index[row], expected[row], observed[row])} "
        "makes up most of all the error. Check it for a mistake, as it blurs the rest."
    )


def _place(evidence: _Evidence, i: int, predicted: float, observed: float) -> str:
    said, seen = evidence.outcome.format(predicted, observed)
    return f"{evidence.name(i)} ({said} predicted, {seen} observed)"


def _judged(counts: NDArray[np.bool_]) -> str:
    return "environment" if counts.all() else "environment of enough rows"
