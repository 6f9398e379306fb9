"""Write two paragraphs on what a validation did, for the methods section of a paper.

The first paragraph covers the data, the design and the models, and the second covers
the statistics. `validate` calls `describe_models`, and `summarise` calls the rest.

`evidence` holds the held-out predictions (``record``) and their metrics. `study`
describes the user's arguments, and has collected sentences on the design in
``methods``. ``wording_of(outcome)`` supplies the phrases that depend on the kind of
target.
"""

import platform
from importlib.metadata import version

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from .. import __version__
from .._auto._base import _BaseAuto
from .._core._fingerprints import stable_repr
from .._core._nested import unwrap
from .._core._text import in_words, printable
from .._outcomes import wording_of
from .._reporting._noun import Noun
from .._reporting._small_cells import is_small
from ..metrics._bias_corrections import PRIOR_SCALE
from ..metrics._names import metric_label
from ..model_selection._held_out import CrossFit
from ..preprocessing._cells import Columns
from ._evidence import COVERAGE, HeldOutResults
from ._models import Models, as_automatic, encoder_of
from ._study import Study

_ENCODING = (
    "Within each training set, numbers were centred and scaled, with their outliers "
    "drawn in. A missing number was imputed by the median, with an indicator. The 30 "
    "commonest levels of a category were one-hot encoded, and a column with more was "
    "target encoded too."
)
# A longer list of columns would swamp the paragraph.
_MOST_NAMED = 30
# A learner with a lower weight is not listed, because its weight would be shown as 0%.
_LEAST_WEIGHT = 0.005


def describe_subject(evidence: HeldOutResults, study: Study) -> str:
    """Write the report's opening: what was predicted, and which rows were tested.

    "Subject" in this function's name means the topic of the report. The text uses the
    names of the user's columns, where they have names.
    """
    record = evidence.record
    # The wording's `subject` is a phrase for what is predicted, given the target's
    # name.
    target = None if study.target_name is None else printable(study.target_name)
    text = (
        f"{evidence.best} predicts {wording_of(record.outcome).subject(target)}. It "
        f"was tested on {len(record.rows):,} rows"
    )
    if record.sites.subjects is not None:
        text += f" of {len(np.unique(record.sites.subjects)):,} subjects"
    if record.events is not None:
        counts = np.bincount(record.events.is_case, minlength=2)
        # The number of events is left out if it, or the rest of the rows, is a small
        # cell.
        if not is_small(counts, study.min_cell_size):
            text += f" with {counts[1]:,} events"
    # A score that was computed elsewhere may be missing in some rows.
    # `known` says for each held-out row whether the model has a value there.
    has_value = record.known(evidence.best)
    if not has_value.all():
        text += f" (though it has a value for only {has_value.sum():,} of the rows)"

    noun = study.noun
    if len(record.sites) == 1:
        return f"{text} from one {noun}."
    text += f" from {noun.count(len(record.sites))}"
    # `Noun()` is the default word, "environment". If the groups column has a name that
    # is no known noun, such as "zip", quote that name to say what an environment is.
    if noun == Noun() and study.groups_name not in (None, noun.singular):
        text += f", one for each {printable(study.groups_name)}"
    return f"{text}."


def describe_models(fits: CrossFit, models: Models, study: Study) -> list[str]:
    """Return sentences on the columns, on each model and on the encoding."""
    sentences = _describe_columns(study.predictors)
    uses_our_encoder = False
    for name, model in models.items():
        # `as_automatic` gives None unless the model is an automatic estimator.
        if as_automatic(model) is not None:
            uses_our_encoder = True
            # Take each fold's automatic estimator out of any pipeline or search around
            # it.
            fitted = [unwrap(each)[1] for each in fits.models[name]]
            sentences.append(_describe_automatic(name, fitted, study.noun))
            continue
        estimator = model.estimator if isinstance(model, FrozenEstimator) else model
        text = f"{name} was {stable_repr(estimator)}"
        # `encoder_of` gives None if the model has no table encoder in front of it.
        if encoder_of(model) is None:
            text += ", which got the columns as they were"
        else:
            uses_our_encoder = True
        sentences.append(f"{text}.")
    if uses_our_encoder:
        sentences.append(_ENCODING)
    return sentences


def _describe_columns(columns: Columns) -> list[str]:
    """Return sentences that list the columns and say how many values were missing."""
    if not columns:
        return []
    names = in_words(map(printable, columns), _MOST_NAMED)
    offered = f"The {len(columns):,} columns on offer were {names}."
    if len(columns) == 1:
        offered = f"The one column on offer was {names}."
    # This has the shape (n_columns, n_rows).
    is_gap = np.array([pd.isna(values) for values in columns.values()])
    if not is_gap.any():
        return [offered, "No value was missing."]
    missing = (
        f"Values were missing in {is_gap.any(axis=1).sum():,} of them, and in "
        f"{is_gap.any(axis=0).mean():.1%} of the rows, none of which was dropped."
    )
    return [offered, missing]


def _describe_automatic(name: str, fitted: list[_BaseAuto], noun: Noun) -> str:
    """Describe an automatic estimator, from its fit on each training set."""
    first = fitted[0]
    # Average each learner's weight in the blend over the folds.
    weights = pd.DataFrame([model.weights_ for model in fitted]).fillna(0).mean()
    shares = [
        f"{learner} ({weight:.0%})"
        for learner, weight in weights.sort_values(ascending=False).items()
        if weight >= _LEAST_WEIGHT
    ]
    if hasattr(first, "causes_"):  # it was fitted to competing risks
        name += ", a model of each cause's hazard,"
    held_out = f"whole {noun.plural}"
    if first.cv is not None:
        held_out = f"rows by {stable_repr(first.cv)}"
    return (
        f"{name} was a weighted average of up to {len(first.leaderboard_)} learners "
        f"with fixed settings (effort {first.effort!r}). Its weights were chosen "
        f"inside each training set, by holding out {held_out}, and their means were: "
        f"{'; '.join(shares)}."
    )


def describe_methods(evidence: HeldOutResults, study: Study) -> str:
    """Return the two paragraphs, with a blank line between them."""
    design = [describe_subject(evidence, study), *study.methods]
    # `existing` names the scores in use already, which the user passed as `baseline`.
    if evidence.existing:
        design.append(
            f"{evidence.best} was compared with {in_words(evidence.existing)} on the "
            "rows that had both."
        )
    statistics = [
        *_describe_metrics(evidence),
        *_describe_pooling(evidence),
        *_describe_comparisons(evidence),
    ]
    if study.subgroups:
        statistics.append(
            f"Results by {in_words(study.subgroups, _MOST_NAMED)} are over the rows of "
            f"all {study.noun.plural} together."
        )
    libraries = [f"{n} {version(n)}" for n in ("scikit-learn", "scipy", "numpy")]
    statistics.append(
        f"The software was skinv {__version__}, {', '.join(libraries)} and Python "
        f"{platform.python_version()}."
    )
    return f"{' '.join(design)}\n\n{' '.join(statistics)}"


def _describe_metrics(evidence: HeldOutResults) -> list[str]:
    """Return sentences on the metrics, and on how their intervals were computed."""
    sentences = ["Measures have 95% intervals.", wording_of(evidence.outcome).methods]
    if evidence.sites.subjects is not None:
        sentences.append(
            "No split trained on a subject whom it tested, and variances were "
            "cluster-robust by subject."
        )
    if evidence.asked:  # the user passed scorers of their own
        sentences.append("Added scorers have bootstrap intervals.")
    return sentences


def _describe_pooling(evidence: HeldOutResults) -> list[str]:
    """Return sentences on the meta-analysis, which needs several environments."""
    if len(evidence.sites) == 1:
        return []
    noun = evidence.noun
    intervals = f"We report posterior medians and {COVERAGE:.0%} prediction intervals"
    # `refitted` names the models that will be fitted again on all environments.
    if evidence.best in evidence.refitted:
        intervals += ", widened because the final model will be fitted anew"
    return [
        f"The results of the {noun.plural} were pooled by a Bayesian random-effects "
        "meta-analysis (Debray et al., BMJ 2017). The mean had a flat prior, and the "
        f"standard deviation between {noun.plural} a half-Cauchy prior of scale "
        f"{PRIOR_SCALE} (Röver et al., Research Synthesis Methods 2021).",
        wording_of(evidence.outcome).pooling,
        f"{intervals}.",
        f"{noun.with_article.capitalize()} is named only where a test against the "
        "others finds a fault, with Bonferroni's correction for their number.",
    ]


def _describe_comparisons(evidence: HeldOutResults) -> list[str]:
    """Return sentences on the tests between models, and on the choice of the best."""
    best = evidence.best
    others = [model for model in evidence.measures if model != best]
    # `criterion_of` gives the metric by which two models are compared.
    metric_names = [
        metric_label(evidence.criterion_of(best, other)) for other in others
    ]
    test = "a paired z-test over the rows"
    if len(evidence.sites) > 1:
        test = (
            f"a paired t-test over the {evidence.noun.plural} or, for a gain in each "
            f"of them, {test}"
        )
    sentences = [
        f"Models were compared by {in_words(dict.fromkeys(metric_names))}, with {test}."
    ]
    # Count the user's models that were ranked by the same metric as the best model.
    n_models = evidence.count_competitors(best)
    if n_models > 1:
        sentences.append(
            f"{best} was chosen from {n_models} models on these same results, which "
            "flatters it a little, and the comparisons carry Bonferroni's correction."
        )
    return sentences
