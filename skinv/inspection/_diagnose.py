"""`environment_report`: a fitted model's scores by environment, and a diagnosis.

The diagnosis follows Eyre, Zemel and Creager (2022). It says whether the model's
features are invariant, or only its outputs, or neither. In this file, the *features*
are the representation that the model computes from X, and not the columns of X. The
features and the outputs are called the model's two *layers*.

The scores come from ``_scores.py``, and the permutation test of each layer from
``_invariance.py``. This file adds the probes for shortcuts and confounding, and writes
the findings.

A `Noun` is the word that the report uses for an environment, such as "hospital".
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, indexable

from .._core._checks import as_keys, as_seed
from .._core._nested import unwrap
from .._core._sampling import balanced_sample
from .._core._sites import Sites
from .._core._sklearn import take_rows
from .._core._subjects import MIN_CELL_SIZE
from .._core._text import printable
from .._core._types import Floats, MatrixLike
from .._erasure import Parts
from .._inputs import Inputs, Labels
from .._outcomes import for_penalties
from .._reporting._noun import Noun, column_name
from .._reporting._report import Report, Table, with_sign
from .._reporting._small_cells import check_min_cell_size
from ..metrics._layers import layer_values
from ..metrics._names import metric_label, score_sign
from ..metrics._subsets import Scoring
from ..preprocessing import _FeatureEncoder
from ..shift._confounding import describe_confounding, find_confounding
from ..shift._label_shift import describe_label_shift
from ..shift._search import Search
from ..shift._survey import Survey
from ._features import dense_numbers, features_of
from ._invariance import InvarianceTest, LayerResult
from ._scores import read_labels, score_environments

# EIRS is computed on a sample of at most this size. More would be slow, because EIRS
# compares every pair of rows, and is repeated for each shuffle.
_EIRS_ROWS = 10_000
_EIRS_ENVIRONMENTS = 200
# A probe's accuracy at reading a shortcut is scaled from 0 for guessing to 1 for
# certainty. A lower value than this is not reported. The threshold is set by judgement,
# to prevent false alarms on large tables, where even a trivial value is significant.
_NOTABLE_LEAKAGE = 0.2
# The value must also exceed this many standard errors, so that it is not due to chance.
_MIN_STANDARD_ERRORS = 3

_SCORE_COLUMNS = ["score", "low", "high"]


class _Diagnosis(Enum):
    """Which layers are invariant. The values are those of the public attribute."""

    REPRESENTATION = "invariant representation"
    CLASSIFIER_ONLY = "invariant classifier only"
    NEITHER = "neither"
    UNDETERMINED = "undetermined"


_MEANINGS = {
    _Diagnosis.REPRESENTATION: (
        "On features and outputs alike, the {plural} agree on the label about as "
        "well as shuffled ones do."
    ),
    _Diagnosis.CLASSIFIER_ONLY: (
        "The outputs mean the same everywhere, but the features still hold something "
        "that does not. A probe on them may pick it up."
    ),
    _Diagnosis.NEITHER: (
        "Rows with the same output have different labels in different {plural}."
    ),
    _Diagnosis.UNDETERMINED: (
        "The {plural} overlap too little, or have so few rows, that there are no "
        "similar rows to compare. Even a large disagreement could pass unseen."
    ),
}


@dataclass(repr=False, eq=False)
class EnvironmentReport(Report):
    """A fitted model's scores by environment, and whether it is invariant.

    `environment_report` returns it. Print it, or call `to_frame`.

    Attributes
    ----------
    findings : list of str
    tables : dict of list of dict
        ``"environments"`` and ``"invariance"``, whose column ``invariant`` decides the
        diagnosis. That column is None where the rows are too few, or the environments
        overlap too little, to decide.
    worst_environment : value of ``groups``
    diagnosis : str
        "invariant representation", "invariant classifier only", "neither" or
        "undetermined".
    overlap : float
        How often a row's neighbours in the features come from other environments,
        from 0 (never) to about 1 (as often as if the environments were shuffled).
    scoring : str
        The scorer's name. In `tables`, a greater score is better, so a loss is
        negative. The printed report shows a loss as positive.
    """

    worst_environment: Any
    diagnosis: str
    overlap: float
    scoring: str = "score"

    def _shown(self) -> dict[str, Table]:
        """Return the tables as printed: a loss is positive, under its metric's name."""
        metric = metric_label(self.scoring)
        sign = score_sign(self.scoring)
        rows = []
        # `_public` is `tables` with the small cells withheld. `sign` is -1 for a loss
        # and 1 otherwise, and `with_sign` multiplies the named columns by it.
        for row in with_sign(self._public["environments"], sign, _SCORE_COLUMNS):
            if sign < 0:  # negating an interval swaps its ends
                row = row | {"low": row["high"], "high": row["low"]}
            headings = [metric if column == "score" else column for column in row]
            rows.append(dict(zip(headings, row.values(), strict=True)))
        return self.tables | {"environments": rows}


def environment_report(
    fitted: BaseEstimator,
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    scoring: Scoring = None,
    min_cell_size: int = MIN_CELL_SIZE,
    random_state: int | np.random.RandomState | None = 0,
) -> EnvironmentReport:
    """Report a fitted model's score in each environment, and diagnose its invariance.

    Each environment gets its size, prevalence, score with a 95% interval, and
    calibration: the expected calibration error, or a regressor's mean error.

    The model's *features* are its representation of X, as given by ``transform``.
    The features and the model's outputs are then tested with `skinv.metrics.eirs`,
    which measures how much the environments disagree on the label of similar rows. The
    *noise floor* is its mean when the environments are shuffled. A layer is invariant
    if its EIRS exceeds the noise floor by at most three standard deviations, or by a
    margin that is too small to matter (0.03 for classes). Label shift alone is no fault
    of the model, so a layer that fails is tested again with the label shift removed.

    The features must pass two more tests. If `skinv.find_shortcuts` finds a shortcut in
    X, a probe must not be able to read that shortcut from the features. And if there is
    label shift, the features must not reveal the environment, which is confounding.
    Small environments are scored, but they are left out of all these tests if at least
    two environments are not small.

    Parameters
    ----------
    fitted : fitted classifier or regressor
        Any estimator or pipeline. If it has no ``transform``, its input serves as its
        features. They are then standardised, so that their units don't matter.
    X, y : array-like
        Preferably rows that it was not trained on. EIRS uses 10,000 at most.
    groups : array-like of shape (n_samples,)
        Each row's environment.
    scoring : str, scorer or None, default=None
        None is accuracy, or the negated root mean squared error.
    min_cell_size : int, default=5
        The page and the printed report withhold any figure that rests on fewer rows,
        and the figures from which it could be worked out. ``to_frame`` keeps them all.
    random_state : int, RandomState or None, default=0
        Seeds the resampling and the shuffles.

    Returns
    -------
    EnvironmentReport

    See Also
    --------
    EnvironmentReport : The result.
    skinv.validate : Scores a model in environments that it has not seen.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.inspection import environment_report
    >>> X, y, groups = make_spurious_classification(300, random_state=0)
    >>> report = environment_report(LogisticRegression().fit(X, y), X, y, groups)
    >>> report.worst_environment, report.diagnosis
    (2, 'neither')
    """
    min_cell_size = check_min_cell_size(min_cell_size)
    rng = check_random_state(random_state)
    labels = read_labels(fitted, Inputs(X, y, groups), "environment_report")
    sites = labels.sites
    scores, scorer_name = score_environments(
        fitted, X, labels, scoring, as_seed(random_state)
    )
    # `extremes` gives the positions of the environments with the lowest and the highest
    # score.
    worst, _ = sites.extremes(np.array([row["score"] for row in scores]))

    # Find the environments with a count below the minimum cell size. `of_classes=True`
    # checks the count of each class too, and not only the environment's size.
    small_cells = labels.small_cells(min_cell_size, of_classes=True)
    # `blank` returns the table with those environments' figures withheld. `harmless`
    # lists the columns that reveal no count, and so stay unless the whole environment
    # is below the minimum. A reader could work out the number of events from an
    # accuracy or a loss, but not from an AUC. If the target has no events, as in a
    # regression, every kind of score is harmless.
    has_events = labels.outcome.events(labels.target) is not None
    if has_events and scorer_name != "roc_auc":
        public_scores = small_cells.blank(scores, harmless=[])
    else:
        public_scores = small_cells.blank(scores, harmless=_SCORE_COLUMNS)

    # This is a sentence for the report, which is empty if there is no label shift.
    # `small_cells.outcomes` is the set of the environments whose figures on the target,
    # such as the prevalence, must be withheld.
    label_shift = describe_label_shift(labels, small_cells.outcomes)
    layers = _test_layers(fitted, X, labels, worst, bool(label_shift), rng)
    diagnosis = layers.diagnosis

    groups_name = column_name(groups)
    noun = Noun.of(groups_name)
    meaning = _MEANINGS[diagnosis].format(plural=noun.plural)
    findings = [
        _describe_worst(public_scores[worst], scorer_name, noun),
        f"Diagnosis: {diagnosis.value}. {meaning} (Overlap: {layers.overlap:.2f}.)",
        *layers.notes,
        *_describe_optimism(fitted, sites, noun),
    ]
    # `weights` is below 1 for a small environment, and is 1 for any other. `listed`
    # joins the names of the selected environments into a phrase.
    is_small = sites.weights < 1
    if is_small.any() and np.sum(~is_small) > 1:
        findings.append(
            f"The diagnosis leaves out {sites.listed(is_small)}, for too few rows."
        )
    if label_shift:
        findings.append(
            f"{label_shift} That alone raises EIRS, even for good features, so the "
            "diagnosis faults only what remains without it."
        )
    if diagnosis in (_Diagnosis.REPRESENTATION, _Diagnosis.CLASSIFIER_ONLY):
        findings.append(
            "A constant model is invariant too, and few rows hide much: read the "
            "diagnosis beside the scores and the noise floor."
        )
    invariance = [layers.features.as_row("features"), layers.outputs.as_row("outputs")]
    return EnvironmentReport(
        findings,
        {"environments": scores, "invariance": invariance},
        worst_environment=scores[worst]["environment"],
        diagnosis=diagnosis.value,
        overlap=layers.overlap,
        scoring=scorer_name,
        # These versions of the tables replace the full ones in print and on the page.
        _suppressed={"environments": public_scores} if small_cells.outcomes else {},
        _min_cell_size=min_cell_size,
        _groups_name=groups_name,
    )


@dataclass(frozen=True)
class _Layers:
    """The results for a model's two layers."""

    features: LayerResult
    outputs: LayerResult
    overlap: float  # of the environments, in the features
    notes: list[str]  # the findings of the probes

    @property
    def diagnosis(self) -> _Diagnosis:
        """Combine the two results. An `is_invariant` of None means undecided."""
        if self.outputs.is_invariant is False:
            return _Diagnosis.NEITHER
        if self.features.is_invariant is None or self.outputs.is_invariant is None:
            return _Diagnosis.UNDETERMINED
        if self.features.is_invariant:
            return _Diagnosis.REPRESENTATION
        return _Diagnosis.CLASSIFIER_ONLY


def _test_layers(
    fitted: BaseEstimator,
    X: MatrixLike,
    labels: Labels,
    worst: int,
    has_label_shift: bool,
    rng: np.random.RandomState,
) -> _Layers:
    """Test the features and the outputs for invariance, on a sample of the rows.

    `worst` is the position, among the environments, of the one with the worst score.
    """
    outcome = labels.outcome
    # Leave out the small environments, whose weight is below 1, if at least two others
    # remain. The noise of a small environment would hide any disagreement between the
    # others.
    n_not_small = np.sum(labels.sites.weights == 1)
    n_environments = np.clip(n_not_small, 2, _EIRS_ENVIRONMENTS)
    rows = balanced_sample(labels.sites, _EIRS_ROWS, n_environments, rng)
    X = take_rows(indexable(X)[0], rows)
    # `for_penalties` encodes the target as EIRS and the training penalties take it: as
    # class numbers, or else as columns of numbers, which are scaled to about unit size.
    y = outcome.family.standardise(for_penalties(outcome, labels.target))[rows]
    environments = labels.sites.index[rows]
    sample = labels.take(rows)

    # A grouping is a code for each row, which defines the groups that EIRS compares.
    groupings = {"all environments": environments}
    if n_not_small > 2 and worst in environments:
        # One environment that disagrees would hardly show in an average over many.
        groupings["worst against the rest"] = (environments == worst).astype(np.intp)
    outputs = dense_numbers(layer_values(fitted, X, "output"))
    outputs = outcome.family.standardise(outputs)
    features = features_of(fitted, X)
    test = InvarianceTest(sample, y, outputs, groupings, has_label_shift, rng)
    of_features = test.run(features)
    of_outputs = test.run(outputs)
    overlap = of_features.overlap

    # EIRS rests on distances between rows, so it overlooks a signal of small variance
    # in the features. A probe can find such a signal, so the features face two probes.
    notes = []
    # `compared` is text for the table "invariance", which says how the layer was
    # tested. This result replaces that of EIRS if the features fail a probe.
    failed_probe = replace(of_features, compared="by a probe", is_invariant=False)
    confounding = find_confounding(features, sample, rng)
    if confounding:
        # `unwrap` finds the final estimator inside any pipeline or search.
        _, model = unwrap(fitted)
        # The advice differs if the model already adjusts for label shift.
        is_remedied = getattr(model, "label_shift", None) == "adjust"
        notes.append(
            describe_confounding(confounding, outcome, is_remedied=is_remedied)
        )
        if of_features.is_invariant:
            of_features = failed_probe
    if of_features.is_invariant:
        leakage = _shortcut_leakage(X, features, sample, rng)
        if leakage is not None:
            of_features = failed_probe
            notes.append(_describe_leakage(leakage))

    # The outputs are a function of the features. So if the outputs are not invariant,
    # neither are the features, even where EIRS misses that among many other features.
    if of_outputs.is_invariant is False and of_features.is_invariant is not False:
        of_features = replace(of_outputs, compared="along the outputs")
    return _Layers(of_features, of_outputs, overlap, notes)


def _shortcut_leakage(
    X: MatrixLike, features: Floats, labels: Labels, rng: np.random.RandomState
) -> float | None:
    """Search X for shortcuts, and return how well a probe reads one from the features.

    The result runs from 0 for guessing to 1 for certainty, and is called a leakage here
    although the probe reads a shortcut, not the environment. It is None if no shortcut
    is clearly readable, or if X or the target is of a kind that can't be searched.
    """
    # The search needs an X that the table encoder can read, and a single target.
    if not _FeatureEncoder.reads(X) or labels.target.ndim > 1:
        return None
    survey = Survey.of(X, labels, rng)
    # `survey.rows` has the positions in X of the sampled rows, and `survey.Z` has those
    # rows encoded as standardised numbers. The probe may use every sampled row.
    rows_to_probe = np.arange(len(survey.rows))
    for shortcut in Search(survey).run():
        # Divide the rows into parts by the shortcut's value, such as red and green
        # images. The probe must distinguish those parts, among rows of the same label.
        parts = Parts.of(survey, shortcut, survey.Z)
        leakage, standard_error = parts.leakage(features[survey.rows], rows_to_probe)
        if leakage > max(_NOTABLE_LEAKAGE, _MIN_STANDARD_ERRORS * standard_error):
            return leakage
    return None


def _describe_leakage(leakage: float) -> str:
    return (
        "Among rows of the same label, a probe reads a shortcut from the standardised "
        f"features (a leakage of {leakage:.2f}, where 0 is guessing and 1 is "
        "certainty). ShortcutEraser in front of the model can remove it."
    )


def _describe_worst(row: dict[str, Any], scorer_name: str, noun: Noun) -> str:
    """Describe the worst environment's row of the table. A withheld score is NaN."""
    metric = metric_label(scorer_name)
    sign = score_sign(scorer_name)
    text = f"The worst {noun} is {printable(row['environment'])}"
    if np.isnan(row["score"]):
        return f"{text}, whose {metric} is withheld."
    low, high = sorted([sign * row["low"], sign * row["high"]])
    return (
        f"{text}, with {metric} {sign * row['score']:.3g} "
        f"(95% interval: {low:.3g} to {high:.3g})."
    )


def _describe_optimism(fitted: BaseEstimator, sites: Sites, noun: Noun) -> list[str]:
    """Return a finding that warns of scoring the model where it was trained.

    The list is empty if the model's training environments are known, and none of them
    is among the `sites`.
    """
    _, model = unwrap(fitted)
    # A model that was fitted without groups has one environment, whose name is None.
    trained_on = as_keys(getattr(model, "environments_", np.array([None])))
    is_seen = np.array([name in trained_on for name in sites.keys])
    if is_seen.any():
        cause = (
            f"The model was trained on {sites.listed(is_seen)}, so its scores there are"
        )
    elif trained_on == [None]:
        cause = (
            f"If the model was trained on these rows or {noun.plural}, its scores are"
        )
    else:
        return []
    return [
        f"{cause} optimistic. To learn how it does in a new one, score it on "
        f"{noun.plural} that were held out of training."
    ]
