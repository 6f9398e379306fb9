"""Signs that the held-out scores are too good to be true."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata

from .._core._columns import fields_of
from .._core._text import format_number
from .._core._types import Indices
from .._inputs import Labels
from ..metrics._names import everyday
from ..preprocessing._screening import sample_rows
from ._evidence import HeldOutResults
from ._findings import Finding

# Of an AUC, or of a correlation of ranks.
_GIVES_AWAY, _PERFECT = 0.98, 0.995
_LEAST_EVENTS, _NOTABLE_TWINS = 10, 0.05


def leak(cause: str) -> Finding:
    return Finding("leak", f"Do not trust the scores on this page{cause}.")


def telltale_feature(encoded: NDArray[Any], labels: Labels) -> int | None:
    """Return a feature that alone all but gives the target away."""
    rows = sample_rows(*encoded.shape)
    target, *others = labels.outcome.contrasts(labels.target[rows]).T
    if others:
        return None
    events = labels.outcome.events(labels.target[rows])
    if events is not None:
        cases = events.case_weights > 0
        controls = events.control_weights > 0
        if min(cases.sum(), controls.sum()) < _LEAST_EVENTS:
            return None
        ranks = rankdata(encoded[rows := rows[cases | controls]], axis=0)
        cases = cases[cases | controls]
        lead = ranks[cases].mean(axis=0) - ranks[~cases].mean(axis=0)
        links = 0.5 + np.abs(lead) / len(rows) - _GIVES_AWAY
    else:
        with np.errstate(all="ignore"):
            ranks = pd.DataFrame(rankdata(encoded[rows], axis=0))
            links = ranks.corrwith(pd.Series(rankdata(target)))
        links = links.abs().fillna(0).to_numpy() - _PERFECT
    return int(links.argmax()) if links.max() > 0 else None


def describe_twins(columns: dict[str, Any], labels: Labels) -> list[Finding]:
    """Find rows that recur in another environment, target and all, beyond chance.

    Rows of few values have twins by nature. Those lie within environments as readily as
    across them, and survive a shuffle of any one column.
    """
    firsts: Any = slice(None)
    if labels.sites.subjects is not None:  # no split tests and trains on one of those
        firsts = np.unique(labels.sites.subjects, return_index=True)[1]
    rng, labels = np.random.default_rng(0), labels.take(firsts)
    codes = sorted((pd.factorize(v[firsts])[0] for v in columns.values()), key=np.max)
    index, target = labels.sites.index, fields_of(labels.outcome.decode(labels.target))
    if not codes:
        return []
    rows, whole = _alike(codes), _alike([*codes, *target])
    share = _spread(whole, index)
    by_chance = min(
        3 * _spread(_alike([*codes[:-1], rng.permutation(codes[-1]), *target]), index),
        1.5 * _spread(whole, rng.permutation(index)),
    )
    # Twins by nature often differ in their target.
    if share < _NOTABLE_TWINS + by_chance or share < 0.98 * _spread(rows, index):
        return []
    return [
        leak(
            f": {share:.0%} of the rows are duplicates of rows in another environment, "
            "so a model is tested on what it was trained on; keep each row once"
        )
    ]


def _alike(columns: list[NDArray[Any]]) -> Indices:
    frame = pd.DataFrame(dict(enumerate(columns)))
    return pd.factorize(pd.util.hash_pandas_object(frame, index=False))[0]


def _spread(rows: Indices, sites: Indices) -> float:
    """Return the share of rows that have twins, of which no two share a site."""
    sizes = np.bincount(rows)
    n_sites = np.bincount(
        np.unique(rows * (sites.max() + 1) + sites) // (sites.max() + 1)
    )
    return float(sizes[(sizes > 1) & (n_sites == sizes)].sum() / len(rows))


def describe_perfection(evidence: HeldOutResults) -> list[Finding]:
    """Doubt a model that hardly errs, where no column shows why."""
    outcome, best = evidence.outcome, evidence.best
    metric = "roc_auc" if "roc_auc" in evidence.measures[best] else "r2"
    if metric not in evidence.measures[best]:
        return []
    score = evidence.forecast(best, metric).estimate
    n_rarest = np.bincount(outcome.strata(evidence.record.target)).min()
    if n_rarest < 5 * _LEAST_EVENTS or not score > (
        0.999 if evidence.record.events is None else _PERFECT
    ):
        return []
    text = (
        f"An {everyday(metric)[0]} of {format_number(score)} is rare without a leak, "
        f"so check that {best} uses nothing that is known only after the outcome."
    )
    return [Finding("copy", text)]
