"""Where the best model does badly, and what is different there."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ..._core._text import format_number, in_words, printable
from ..._reporting._page import Table
from ...metrics._calibration import ByEnvironment, match_prevalences, safe_logit
from ...metrics._measures import judged_event, log_losses
from ...metrics._names import everyday
from ...metrics._pooling import RandomEffects
from ._evidence import _Evidence

# A smaller error of level, in log odds or in the environment's RMSE, is not named.
_NOTABLE = 0.2


@np.errstate(divide="ignore", invalid="ignore")
def diagnose_levels(evidence: _Evidence) -> Table:
    """Say by environment whether predictions run too high or low, and what it costs."""
    if (predicted := evidence.predicted.get(evidence.best)) is None:
        return []
    each, y = ByEnvironment(evidence.index), evidence.y
    if evidence.n_classes:
        is_class = evidence.is_class
        loss, shifted = (
            each.mean(log_losses(p, is_class))
            for p in (predicted, match_prevalences(predicted, is_class, each))
        )
        predicted, y = judged_event(predicted, is_class)
        errors = predicted - y
        # The first holds if the probabilities are right, and the second if not.
        variance = np.maximum(
            each.mean(predicted * (1 - predicted)), each.mean(errors**2)
        )
        size = safe_logit(each.mean(predicted)) - safe_logit(each.mean(y))
    else:
        errors = predicted - y
        loss, shifted = each.mean(errors**2), each.mean(each.centre(errors) ** 2)
        variance, size = loss, each.mean(errors) / np.sqrt(loss)

    # The level that the model learnt from the other environments is noisy too.
    totals, n_others = variance * each.sizes, (len(y) - each.sizes).clip(1)
    noise = np.sqrt(variance / each.sizes + (totals.sum() - totals) / n_others**2)
    is_real = np.abs(each.mean(errors)) > stats.norm.isf(0.025 / len(loss)) * noise
    signs = np.sign(size) * (is_real & (np.abs(size) > _NOTABLE) & evidence.counts)
    columns = {
        "environment": evidence.environments,
        "observed": each.mean(y).tolist(),
        "predicted": each.mean(predicted).tolist(),
        "level": np.select(
            [signs > 0, signs < 0], ["too high", "too low"], ""
        ).tolist(),
        "removable": np.nan_to_num(1 - shifted / loss).clip(0, 1).tolist(),
    }
    return [
        dict(zip(columns, row, strict=True))
        for row in zip(*columns.values(), strict=True)
    ]


def describe_levels(evidence: _Evidence, levels: Table) -> list[str]:
    if not levels:
        return []
    what = "the target"
    if evidence.n_classes:
        what = "the risk" if evidence.n_classes == 2 else "its chance of being right"

    def place(i: int) -> str:
        predicted, observed = format_levels(evidence, levels[i])
        return f"{evidence.name(i)} ({predicted} predicted, {observed} observed)"

    sentences = []
    order = np.argsort([-abs(row["predicted"] - row["observed"]) for row in levels])
    for level, verb in [("too low", "underestimates"), ("too high", "overestimates")]:
        if places := [place(i) for i in order if levels[i]["level"] == level]:
            sentences.append(f"The model {verb} {what} in {in_words(places)}.")
    judged = "environment" + " of enough rows" * (not evidence.counts.all())
    return sentences or [f"In no {judged} does the model clearly misjudge {what}."]


def describe_worst(evidence: _Evidence, levels: Table, columns: Table) -> list[str]:
    metric, counts = evidence.criterion, evidence.counts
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
        judged = "environment" + " of enough rows" * (not known.all())
        return [f"No {judged} stands out: the {label} varies mostly by chance."]
    # A noisy score is drawn towards the rest, so that the worst is no mere fluke.
    own = pooled.tau**2 / (pooled.tau**2 + variances + 1e-300)
    rises = -1 if found.scale == "log of the rest" else 1
    merits = (
        evidence.direction(metric)
        * rises
        * (own + 1e-9)
        * (found.centres - pooled.mean)
    )
    worst = int(np.where(known, merits, np.inf).argmin())
    text = (
        f"The model does worst in {evidence.name(worst)}, where its {label} is "
        f"{format_number(found.values[worst])}."
    )
    if levels:
        loss = "log loss" if evidence.n_classes else "squared error"
        text += (
            " Shifting all its predictions there to the local level would remove "
            f"{levels[worst]['removable']:.0%} of the {loss}."
        )
    name = evidence.environments[worst]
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
    if evidence.n_classes or len(evidence.y) < 50:
        return ""
    y, predicted = evidence.y, evidence.predicted[evidence.best]
    row = (squares := (y - predicted) ** 2 * counts[evidence.index]).argmax()
    if squares[row] <= squares.sum() / 2:
        return ""
    return (
        f"A single row in {evidence.name(evidence.index[row])} "
        f"({format_number(predicted[row])} predicted, {format_number(y[row])} "
        "observed) makes up most of all the error. Check it for a mistake, as it blurs "
        "the rest."
    )


def format_levels(evidence: _Evidence, row: dict[str, Any]) -> list[str]:
    """Show the predicted and observed levels, in enough digits to tell them apart."""
    pair = row["predicted"], row["observed"]
    if evidence.n_classes:
        return [
            f"{p:.0%}" if 0.1 <= p <= 0.99 or p in (0, 1) else f"{p:.1%}" for p in pair
        ]
    gap = abs(pair[0] - pair[1])
    if row["level"] and 0 < gap < min(10, abs(pair[1]) / 20):
        return [f"{p:,.{1 - math.floor(math.log10(gap))}f}" for p in pair]
    return list(map(format_number, pair))
