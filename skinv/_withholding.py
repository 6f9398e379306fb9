"""Remove what could identify a person from a model that an old release saved.

The *minimum cell size*, `MIN_CELL_SIZE`, is five. A fit stores no level (a category of
a column), no n-gram of free text and no environment that fewer than five subjects
share. Old releases did store them. So `save_model` and the commands pass a model
through this module before they write it to a file again.

An old model doesn't record its numbers of subjects, so this module counts rows in their
place. A level or an n-gram is *rare*, and an environment is *small*, if it had fewer
rows than the minimum cell size. The numbers of rows are inferred from what the model
does store. A column that could hold names, ids or notes loses all its levels, because
one subject may have had many rows.

The *encoder* turns a whole table into numbers, and holds a *coder* for each column. A
coder of categories gives each common level an indicator column, and may add a target
encoding. A coder of free text computes TF-IDF features of n-grams.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from ._auto._base import _BaseAuto
from ._auto._summaries import _HeldOutScores
from ._core._subjects import MIN_CELL_SIZE
from ._core._text import format_names
from ._core._types import Indices, Mask
from .exceptions import ColumnWarning, EnvironmentWarning
from .preprocessing import Column, _CategoryCoder, _TableEncoder, _TextCoder
from .shortcuts import ShortcutReport

# A column may name subjects if it has more levels than the first limit, or if its
# stored levels cover a smaller share of the rows than the second. Both limits are round
# numbers. Stricter limits would remove the levels of harmless columns.
_MOST_LEVELS = 20
_LEAST_COVERAGE = 0.9
# Old releases gave a level an indicator only if more than 1 row in this many had it.
_ROWS_PER_INDICATOR = 2000
# Old releases gave an indicator column to at most this many environments.
_MOST_INDICATORS = 100


def withhold_old_levels(objects: Iterable[Any]) -> None:
    """Remove a model's rare levels, rare n-grams and small environments, in place.

    The caller makes a deep copy of the model, and passes every object in that copy as
    `objects`. Nested estimators and reports are therefore among them.
    """
    objects = list(objects)
    for item in objects:
        # An automatic estimator has `environments_` only if it is fitted.
        if isinstance(item, _BaseAuto) and hasattr(item, "environments_"):
            _withhold_small_sites(item)
        if isinstance(item, ShortcutReport):
            _withhold_small_associations(item)

    # Loading an old file sets `_may_hold_rare` on each of its fitted encoders.
    old_encoders = [
        item
        for item in objects
        if isinstance(item, _TableEncoder) and getattr(item, "_may_hold_rare", False)
    ]
    changed = []
    for encoder in old_encoders:
        # An owner is a model that uses this encoder: an automatic estimator, or the
        # result of `simplify`. An owner keeps its own copy of the levels.
        owners = [
            item for item in objects if getattr(item, "encoder_", None) is encoder
        ]
        rare: set[tuple[str, str]] = set()
        for owner in owners:
            rare |= _rare_levels(owner, encoder)
        reduced = _withhold_in_encoder(encoder, rare)
        for owner in owners:
            _withhold_in_owner(owner, encoder, reduced)
        changed += reduced
    if changed:
        warnings.warn(
            "This model is from a release that kept rare levels, which may be people's "
            f"names. It is saved without the levels of {format_names(changed)} that "
            "may be rare, and so may predict otherwise. Fit it again to keep all the "
            "common ones.",
            ColumnWarning,
            stacklevel=3,
        )


def _withhold_small_sites(model: _BaseAuto) -> None:
    """Remove the name, the mean target and the scores of each small environment."""
    is_small = _small_sites(model)
    known_blend = model._known  # the blend for known environments, or None
    for scores in _held_out_scores(model):
        # With competing risks, each further cause has its own scores.
        for of_cause in [scores, *scores.other_causes]:
            _withhold_scores(of_cause)
    if not is_small.any():
        return
    model.environments_ = model.environments_[~is_small]
    if known_blend:
        codes = known_blend.codes
        # Here `levels` are not categories, but each environment's mean target. A last,
        # extra row may stand for merged environments, which have no name.
        site_means = codes.levels[: len(is_small)]
        codes.levels = site_means[~is_small]
        # `with_indicator` holds positions in `environments_`, which have just changed.
        new_positions = np.cumsum(~is_small) - 1
        codes.with_indicator = new_positions[codes.with_indicator]
    warnings.warn(
        "This model is from a release that kept environments of under "
        f"{MIN_CELL_SIZE} rows. It is saved without them, and predicts their rows as "
        "from a new one.",
        EnvironmentWarning,
        stacklevel=4,
    )


def _held_out_scores(model: _BaseAuto) -> list[_HeldOutScores]:
    """Return the stored scores by environment of each of the model's blends.

    A model has a blend for new environments, and may have another for known ones.
    """
    found = [model._scores]
    if model._known:
        found.append(model._known.scores)
    return [scores for scores in found if scores is not None]


def _small_sites(model: _BaseAuto) -> Mask:
    """Mark each of ``environments_`` that the stored values show to be small."""
    n_sites = len(model.environments_)
    # The blend for known environments never gave a small environment an indicator.
    has_indicator = np.zeros(n_sites, dtype=bool)
    if model._known:
        with_indicator = model._known.codes.with_indicator
        has_indicator = np.isin(np.arange(n_sites), with_indicator)
        # Below the maximum, every environment that was not small got an indicator.
        if len(with_indicator) < _MOST_INDICATORS:
            return ~has_indicator

    # Otherwise use the sizes that are stored with the scores. They line up with
    # `environments_` only if every environment was held out and has an entry.
    is_small = np.zeros(n_sites, dtype=bool)
    for scores in _held_out_scores(model):
        if n_sites > 1 and len(scores.is_counted) == n_sites:
            is_small |= _sizes(scores) < MIN_CELL_SIZE
    return is_small & ~has_indicator


def _sizes(scores: _HeldOutScores) -> Indices:
    """Return each environment's number of held-out rows, which every metric stores."""
    return next(iter(scores.measures.values())).sizes


def _withhold_small_associations(report: ShortcutReport) -> None:
    """Drop small environments from a report's table of associations, "links".

    Each row of that table is about one environment, whose size is under "rows".
    """
    is_kept = [row["rows"] >= MIN_CELL_SIZE for row in report.tables["links"]]
    # `_suppressed` holds copies of the tables for display, with small cells blanked.
    for tables in (report.tables, report._suppressed):
        if "links" in tables:
            tables["links"] = list(compress(tables["links"], is_kept))


def _withhold_scores(scores: _HeldOutScores) -> None:
    """Set each metric's value, interval and variance to NaN in small environments."""
    for estimates in scores.measures.values():
        is_small = estimates.sizes < MIN_CELL_SIZE
        for name in ("values", "low", "high", "centres", "variances"):
            setattr(
                estimates, name, np.where(is_small, np.nan, getattr(estimates, name))
            )


def _rare_levels(model: Any, encoder: _TableEncoder) -> set[tuple[str, str]]:
    """Return a pair (column name, level) for each level that is rare.

    The set is empty if the model stores too little to infer the numbers of rows.
    """
    imputer = getattr(model, "_imputer", None)
    scores = getattr(model, "_scores", None)
    if not (imputer and scores and scores.measures):
        return set()
    # The scores may cover only some of the training rows. The counts below may then be
    # too low, which withholds more levels than necessary, and never fewer.
    n_rows = _sizes(scores).sum()
    # So few rows leave no room for two common levels. Such a table is a toy example.
    if n_rows < 2 * MIN_CELL_SIZE:
        return set()
    # The imputer stores the mean and the range of each encoded column. An indicator has
    # only two values, so the place of its mean between them is the share of the rows
    # that have the level.
    low, high = imputer.ranges
    shares = (imputer.mean - low) / (high - low).clip(1e-30)
    counts = dict(zip(encoder.get_feature_names_out(), shares * n_rows, strict=True))
    rare = set()
    for _, coder in encoder.coders_:
        if isinstance(coder, _CategoryCoder):
            for place, level in enumerate(coder.levels):
                # The most rows that a level without an indicator can have had.
                count = n_rows / _ROWS_PER_INDICATOR
                if place < coder.n_indicators:  # levels with an indicator come first
                    count = counts.get(coder.feature_names()[place], n_rows)
                # The level "" stands for a missing value, which names nobody.
                if level and round(count) < MIN_CELL_SIZE:
                    rare.add((coder.name, level))
    return rare


def _withhold_in_encoder(
    encoder: _TableEncoder, rare: set[tuple[str, str]]
) -> list[str]:
    """Remove levels and n-grams from the encoder, in place.

    `rare` holds pairs (column name, level). The result lists the names of the columns
    that lost all their levels, or some rare ones.
    """
    reduced = []
    for place, column in enumerate(encoder.columns_):
        # The kind "text" covers both categories and free text.
        if column.kind != "text":
            continue
        # `coders_` holds pairs of a column's position and a coder of that column.
        coders = [coder for i, coder in encoder.coders_ if i == place]
        is_emptied = _may_name_subjects(column, coders)
        own_rare = {level for name, level in rare if name == column.name}
        kept = {""}  # a missing value names nobody
        for coder in coders:
            if isinstance(coder, _TextCoder):
                _withhold_ngrams(coder.encoder.vectorizer_)
            elif is_emptied:
                _withhold_levels(coder)
            else:
                _withhold_rare_levels(coder, own_rare)
                kept |= set(coder.levels)
        levels = [level for level in column.levels if level in kept]
        coverage = column.coverage
        if is_emptied:
            coverage = 0
        if is_emptied or own_rare:
            reduced.append(column.name)
        encoder.columns_[place] = replace(column, levels=levels, coverage=coverage)
    # The parameter `columns` may repeat the levels. They can all go, since only `fit`
    # reads the parameter, and `fit` finds the levels again.
    if encoder.columns is not None:
        encoder.columns = [replace(column, levels=()) for column in encoder.columns]
    encoder._may_hold_rare = False
    return reduced


def _may_name_subjects(column: Column, coders: list[object]) -> bool:
    """Return whether the column could hold names, ids or notes."""
    if any(isinstance(coder, _TextCoder) for coder in coders):
        return True
    # `coverage` is the share of the training rows that have one of the stored levels.
    # It is 0 if the model is too old to have recorded it.
    return len(column.levels) > _MOST_LEVELS or 0 < column.coverage < _LEAST_COVERAGE


def _withhold_levels(coder: _CategoryCoder) -> None:
    """Make the coder treat every level as unseen, with as many outputs as before."""
    indicated = list(coder.levels)[: coder.n_indicators]
    coder.levels = {_placeholder(level, i): i for i, level in enumerate(indicated)}
    if coder.means is not None:
        # The target encoding has a row for each level, and a last row for any unseen
        # level. It is centred, so 0 stands for the overall mean of the target.
        coder.means = np.zeros((len(indicated) + 1, coder.means.shape[1]))


def _withhold_rare_levels(coder: _CategoryCoder, rare: set[str]) -> None:
    """Rename the `rare` levels, and encode them as 0, the target's overall mean."""
    if coder.means is not None:
        coder.means[[coder.levels[level] for level in rare]] = 0
    coder.levels = {
        _placeholder(level, i) if level in rare else level: i
        for level, i in coder.levels.items()
    }


def _withhold_ngrams(vectorizer: TfidfVectorizer) -> None:
    """Replace each rare n-gram in the vocabulary by a placeholder."""
    # For an n-gram in n texts, scikit-learn's inverse document frequency is idf = c -
    # log(1 + n), with the same c for all n-grams. Assume that the rarest n-gram was in
    # one text, so that max(idf) = c - log(2). Subtracting gives n = 2 * exp(max(idf) -
    # idf) - 1. If the assumption is wrong, n is too low, which errs on the safe side.
    n_texts = 2 * np.exp(vectorizer.idf_.max() - vectorizer.idf_) - 1
    is_rare = n_texts.round() < MIN_CELL_SIZE
    vocabulary = {}
    for i, ngram in enumerate(vectorizer.get_feature_names_out()):
        vocabulary[_placeholder(ngram, i) if is_rare[i] else ngram] = i
    vectorizer.vocabulary_ = vocabulary


def _withhold_in_owner(model: Any, encoder: _TableEncoder, reduced: list[str]) -> None:
    """Remove the levels that the encoder has lost from the model's own copies.

    An automatic estimator has a copy in its reference profile. A simplified model has a
    copy in `_terms`, which holds each column's part of its equation. `reduced` names
    the columns that lost levels.
    """
    kept = {column.name: set(column.levels) for column in encoder.columns_}
    profile = getattr(model, "_reference_profile", None)
    if profile:
        profile.levels = {
            name: [level for level in levels if level in kept[name]]
            for name, levels in profile.levels.items()
        }
    for place, terms in enumerate(getattr(model, "_terms", [])):
        if terms.name in reduced:
            levels = tuple(
                level if level in kept[terms.name] else _placeholder(level, i)
                for i, level in enumerate(terms.levels)
            )
            model._terms[place] = replace(terms, levels=levels)


def _placeholder(text: str, place: int) -> str:
    """Return a stand-in for a level or an n-gram, which no real value will match.

    The empty text stands for a missing value. It names nobody, so it is kept.
    """
    if not text:
        return text
    return f"(withheld {place})"
