"""The paragraph that says what was done, for a paper."""

import platform
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from .. import __version__
from .._auto._base import _BaseAuto
from .._core._nested import brief, unwrap
from .._core._text import in_words, printable
from .._outcomes import wording_of
from .._reporting._small_cells import is_small
from ..metrics._estimates import PRIOR_SCALE
from ..metrics._names import everyday
from ..model_selection._held_out import CrossFit
from ..preprocessing._cells import Columns
from ._evidence import HeldOutResults
from ._study import Study
from ._table import encoder_of

_ENCODING = (
    "Within each training set, numbers were centred and scaled with their tails drawn "
    "in, and a missing one was set to the median, with an indicator. Categories became "
    "indicators of their 30 commonest levels, with the mean target for any more."
)
_MOST_NAMED = 30


def is_blend(model: Any) -> bool:
    """Tell whether it is an automatic estimator that gets X as it is."""
    steps, model = unwrap(model, transparent=True)
    return not steps and isinstance(model, _BaseAuto)


def describe_models(
    fits: CrossFit, models: Mapping[str, Any], columns: Columns
) -> Iterator[str]:
    if columns:
        gaps = np.array([pd.isna(values) for values in columns.values()])
        names = in_words(map(printable, columns), _MOST_NAMED)
        yield f"The {len(columns):,} columns on offer were {names}."
        yield (
            f"Values were missing in {gaps.any(axis=1).sum():,} of them, and in "
            f"{gaps.any(axis=0).mean():.1%} of the rows, none of which was dropped."
            if gaps.any()
            else "None of their values was missing."
        )
    encoded = [n for n, model in models.items() if is_blend(model) or encoder_of(model)]
    for name, model in models.items():
        if is_blend(model):
            yield _describe_blend(name, [unwrap(m)[1] for m in fits.models[name]])
        else:
            own = model.estimator if isinstance(model, FrozenEstimator) else model
            given = "" if name in encoded else ", which got the columns as they were"
            yield f"{name} was {brief(own)}{given}."
    if encoded:
        yield _ENCODING


def _describe_blend(name: str, fitted: list[Any]) -> str:
    first, weights = fitted[0], pd.DataFrame([model.weights_ for model in fitted])
    weights = weights.fillna(0).mean().sort_values(ascending=False)
    shares = (
        f"{learner} ({share:.0%})"
        for learner, share in weights.items()
        if share >= 0.005
    )
    if hasattr(first, "causes_"):
        name += ", a model of each cause's hazard,"
    how = "whole environments" if first.cv is None else f"rows by {brief(first.cv)}"
    return (
        f"{name} was a weighted average of up to {len(first.leaderboard_)} learners "
        f"with fixed settings (effort {first.effort!r}). Its weights were chosen "
        f"inside each training set, by holding out {how}, and their means were: "
        f"{'; '.join(shares)}."
    )


def describe_methods(evidence: HeldOutResults, study: Study) -> str:
    outcome, sites, best = evidence.outcome, evidence.sites, evidence.best
    parts = [describe_subject(evidence, study), *study.methods]
    if evidence.existing:
        parts.append(
            f"{best} was compared with {in_words(evidence.existing)} on the rows that "
            "had both."
        )
    parts.append(f"\nMeasures have 95% intervals. {wording_of(outcome).methods}")
    if sites.subjects is not None:
        parts.append(
            "No split trained on a subject whom it tested, and variances were "
            "cluster-robust by subject."
        )
    if evidence.asked:
        parts.append("Added scorers have bootstrap intervals.")
    if len(sites) > 1:
        parts.append(
            f"{wording_of(outcome).pooling} The environments' results were pooled by a "
            "Bayesian random-effects meta-analysis (Debray et al., BMJ 2017), with a "
            "flat prior on the mean and a half-Cauchy prior of scale "
            f"{PRIOR_SCALE} on the spread (Röver et al., Research Synthesis Methods "
            "2021). It gives posterior medians and 90% prediction intervals"
            + ", widened for the final model's refit"
            * (best in evidence.refitted)
            + ". An environment is named only where a test finds a fault, with "
            "Bonferroni's correction for their number."
        )
    others = (model for model in evidence.measures if model != best)
    labels = dict.fromkeys(everyday(evidence.criterion_of(best, m))[0] for m in others)
    test = "a normal test over the rows"
    if len(sites) > 1:
        test = f"a t-test over the environments or, for a gain in each of them, {test}"
    parts.append(f"Models were compared in pairs by {in_words(labels)}, with {test}.")
    if (
        n_models := sum(
            evidence.merit(m)[0] == evidence.merit(best)[0] for m in evidence.own
        )
    ) > 1:
        parts.append(
            f"{best} was chosen from {n_models} models on these same results, which "
            "flatters it a little, and the comparisons carry Bonferroni's correction."
        )
    if study.subgroups:
        parts.append(
            f"Results by {in_words(study.subgroups, _MOST_NAMED)} are over the rows of "
            "all environments together."
        )
    libraries = (
        f"{name} {version(name)}" for name in ("scikit-learn", "scipy", "numpy")
    )
    parts.append(
        f"The software was skinv {__version__}, {', '.join(libraries)} and Python "
        f"{platform.python_version()}."
    )
    return " ".join(parts).replace(" \n", "\n\n")


def describe_subject(evidence: HeldOutResults, study: Study) -> str:
    """Say what was predicted, in the user's own words where the columns have names."""
    target, place = (None if name is None else printable(name) for name in study.names)
    record, outcome, n_sites = evidence.record, evidence.outcome, len(evidence.sites)
    text = (
        f"{evidence.best} predicts {wording_of(outcome).subject(target)}. It was "
        f"tested on {len(record.rows):,} rows"
    )
    if record.sites.subjects is not None:
        text += f" of {len(np.unique(record.sites.subjects)):,} subjects"
    events = outcome.events(record.target)
    if events is not None:
        counts = np.bincount(events.is_case, minlength=2)
        if not is_small(counts, study.min_cell_size):
            text += f" with {counts[1]:,} events"
    if not (known := record.known(evidence.best)).all():
        text += f" (though it has a value for only {known.sum():,} of the rows)"
    if n_sites == 1:
        return f"{text} from one environment."
    is_named = place and place != "environment"
    return f"{text} from {n_sites:,} environments" + (
        f", one for each {place}." if is_named else "."
    )
