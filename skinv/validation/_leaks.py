"""Signs that the held-out scores are too good to be true."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata

from .._core._sites import Sites
from .._core._text import format_number
from ..preprocessing._suspects import sample_rows
from ..shift._labels import Labels
from ._evidence import _Evidence
from ._findings import Finding

# Of an AUC, or of a correlation of ranks.
_GIVES_AWAY, _PERFECT = 0.98, 0.995
_LEAST_EVENTS, _NOTABLE_TWINS = 10, 0.05


def leak(cause: str) -> Finding:
    return Finding("leak", f"Do not trust the scores on this page: {cause}.")


def telltale_feature(encoded: NDArray[Any], labels: Labels) -> int | None:
    """Return a feature that alone all but gives the target away."""
    rows = sample_rows(*encoded.shape)
    target, *others = labels.outcome.contrasts(labels.target[rows]).T
    ranks, has_risks = rankdata(encoded[rows], axis=0), labels.outcome.has_risks
    if others or (has_risks and min(target.sum(), (1 - target).sum()) < _LEAST_EVENTS):
        return None
    if has_risks:
        lead = ranks[target > 0].mean(axis=0) - ranks[target == 0].mean(axis=0)
        links = 0.5 + np.abs(lead) / len(rows) - _GIVES_AWAY
    else:
        with np.errstate(all="ignore"):
            links = pd.DataFrame(ranks).corrwith(pd.Series(rankdata(target)))
        links = links.abs().fillna(0).to_numpy() - _PERFECT
    return int(links.argmax()) if links.max() > 0 else None


def describe_twins(columns: dict[str, Any], labels: Labels) -> list[Finding]:
    """Find rows that recur in another environment, target and all.

    Few columns of few values make twins by chance, but those often differ in target.
    """
    rng, sites = np.random.default_rng(0), labels.sites
    codes = [pd.factorize(values)[0] for values in columns.values()]
    if not codes:
        return []
    share, by_chance, with_target = (
        _twin_share(each, sites)
        for each in (
            codes,
            [rng.permutation(c) for c in codes],
            [*codes, labels.target],
        )
    )
    # With a rare event, most twins agree in any case.
    agreement = np.sum(
        (np.unique(labels.target, return_counts=True)[1] / len(codes[0])) ** 2
    )
    is_copied = with_target >= share * (1 - (1 - agreement) / 10)
    if share < _NOTABLE_TWINS + 3 * by_chance or not is_copied:
        return []
    return [
        leak(
            f"{with_target:.0%} of the rows are duplicates of rows in another "
            "environment, so a model is tested on what it was trained on; keep each "
            "row once"
        )
    ]


def _twin_share(columns: list[NDArray[Any]], sites: Sites) -> float:
    frame = pd.DataFrame(dict(enumerate(columns)))
    rows = Sites.of(pd.util.hash_pandas_object(frame, index=False).to_numpy())
    first, last = rows.range(sites.index.astype(np.float64))
    return float(np.mean((first < last)[rows.index]))


def describe_perfection(evidence: _Evidence) -> list[Finding]:
    """Doubt a model that hardly errs, where no column shows why."""
    outcome, target = evidence.outcome, evidence.record.target
    if not outcome.has_risks or np.bincount(target).min() < 5 * _LEAST_EVENTS:
        return []
    auc = evidence.forecast(evidence.best, "roc_auc").estimate
    if not auc > _PERFECT:
        return []
    return [
        Finding(
            "copy",
            f"An AUC of {format_number(auc)} is rare without a leak, so check that "
            f"{evidence.best} uses nothing that is known only after the outcome.",
        )
    ]
