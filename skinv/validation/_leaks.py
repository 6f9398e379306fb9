"""Signs that held-out scores are too good to be true, because the target has leaked.

There are three: one column predicts the target almost perfectly, the same rows occur in
several environments, or the model hardly errs. `validate` looks for all of them, and
`validate_predictions`, which has no columns, for the last. Exact copies of the target
are found earlier, by the screening of columns in `skinv.preprocessing`.
"""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from .._core._columns import fields_of
from .._core._subjects import row_keys
from .._core._text import format_number
from .._core._types import Floats32, Indices
from .._inputs import Labels
from .._reporting._noun import Noun
from ..metrics._names import metric_label
from ..preprocessing._cells import Columns
from ..preprocessing._screening import sample_rows
from ._evidence import HeldOutResults
from ._findings import Finding, Kind

# The values below are round numbers. The figures beside them were measured on the
# benchmarks' 29 real tables, which have no known leak, and on variants of those tables.
# One column's AUC, or its rank correlation with the target. No real column passes 0.82.
# At 0.995, a copy of the classes with 1% of errors is found in 1 of 14 tables, not all.
_NEAR_COPY = 0.98
# With fewer rows of a class, a column separates it by chance: without this rule, one is
# flagged in 10 of 806 samples of 30 to 120 rows.
_LEAST_EVENTS = 10
# A model's AUC or R2. A ridge regression reaches 0.89 at most on the real tables.
_NEAR_PERFECT = 0.995
# The share of rows that must be duplicates, beyond those that chance explains. Without
# it, 2 of the real tables are flagged, and 39 of 308 sets of a few of their columns.
_LEAST_DUPLICATES = 0.05
# Shuffling a column also breaks its correlation with the others, and so understates
# chance. Without this factor, 2 of 25 tables of just the coarse columns are flagged.
_SHUFFLED_COLUMN_FACTOR = 3


def leak(cause: str) -> Finding:
    """Return the finding that replaces all others. `cause` continues its sentence."""
    return Finding(Kind.LEAK, f"Do not trust the scores on this page{cause}.")


def find_near_copy(features: Floats32, labels: Labels) -> int | None:
    """Return the index of a feature that alone all but gives the target away."""
    rows = sample_rows(*features.shape)
    features = features[rows]
    contrasts = labels.outcome.contrasts(labels.target[rows])
    if contrasts.shape[1] > 1:  # over two classes, which one ranking can't all separate
        return None

    events = labels.outcome.events(labels.target[rows])
    if events is None:
        ranks = pd.DataFrame(rankdata(features, axis=0))
        with np.errstate(all="ignore"):
            spearman = ranks.corrwith(pd.Series(rankdata(contrasts[:, 0])))
        strengths = spearman.abs().fillna(0).to_numpy()
    else:
        # A row that was censored before the horizon is neither a case nor a control.
        is_case = events.case_weights > 0
        is_control = events.control_weights > 0
        if min(is_case.sum(), is_control.sum()) < _LEAST_EVENTS:
            return None
        is_known = is_case | is_control
        ranks = rankdata(features[is_known], axis=0)
        is_case = is_case[is_known]
        # Each feature's AUC, or that of its negative, from the Mann-Whitney statistic.
        gaps = ranks[is_case].mean(axis=0) - ranks[~is_case].mean(axis=0)
        strengths = 0.5 + np.abs(gaps) / len(ranks)
    return int(strengths.argmax()) if strengths.max() > _NEAR_COPY else None


def describe_duplicates(columns: Columns, labels: Labels, noun: Noun) -> list[Finding]:
    """Find rows that recur in another environment, target and all, beyond chance."""
    if not columns:
        return []
    # A subject's own repeats do no harm, as no split has them on both of its sides.
    rows: Indices | slice = slice(None)
    if labels.sites.subjects is not None:
        _, rows = np.unique(labels.sites.subjects, return_index=True)
    labels = labels.take(rows)
    sites = labels.sites.index

    # The column with the most distinct values is kept apart, to be shuffled below.
    codes = [pd.factorize(values[rows])[0] for values in columns.values()]
    *coarser, finest = sorted(codes, key=np.max)
    y = labels.outcome.decode(labels.target)
    rest = row_keys([*coarser, *fields_of(y)])
    keys = row_keys([rest, finest])
    share = _share_across_sites(keys, sites)

    # Where columns take few values, rows are equal by coincidence. Unlike copies, such
    # rows are still equal after a column is shuffled, and lie within an environment as
    # readily as across two. So either shuffle estimates their share, and the lower is
    # taken. Without the first, copies of a tenth of the rows are found in none of the
    # real tables, not in 27. Without the second, 200 rows that all of five environments
    # have are found in 27, not in 29.
    rng = np.random.default_rng(0)
    shuffled_keys = row_keys([rest, rng.permutation(finest)])
    by_chance = min(
        _SHUFFLED_COLUMN_FACTOR * _share_across_sites(shuffled_keys, sites),
        _share_across_sites(keys, rng.permutation(sites)),
    )
    if share < by_chance + _LEAST_DUPLICATES:
        return []
    cause = (
        f": {share:.0%} of the rows are duplicates of rows in another {noun}, so a "
        "model is tested on what it was trained on; keep each row once"
    )
    return [leak(cause)]


def _share_across_sites(keys: Indices, sites: Indices) -> float:
    """Return the share of rows that have equals, all in different environments.

    Equal rows have the same key. A row that also recurs within one environment is more
    likely a common combination of values than a copy.
    """
    n_rows = np.bincount(keys)
    _, one_per_site = np.unique(row_keys([keys, sites]), return_index=True)
    n_sites = np.bincount(keys[one_per_site])
    is_spread = (n_rows > 1) & (n_sites == n_rows)
    return float(n_rows[is_spread].sum() / len(keys))


def describe_perfection(evidence: HeldOutResults) -> list[Finding]:
    """Question a model that hardly errs, where no column shows why."""
    best = evidence.best
    metric = "roc_auc" if "roc_auc" in evidence.measures[best] else "r2"
    if metric not in evidence.measures[best]:
        return []
    score = evidence.forecast(best, metric).estimate
    if np.isnan(score) or score <= _NEAR_PERFECT:
        return []
    text = (
        f"An {metric_label(metric)} of {format_number(score)} is rare without a leak, "
        f"so check that {best} uses nothing that is known only after the outcome."
    )
    return [Finding(Kind.COPY, text)]
