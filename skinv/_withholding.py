"""Remove what could identify a person from a model of an earlier format.

Today's models store no category, n-gram or environment that rests on fewer subjects
than the minimum cell size. Earlier ones did, so `save_model` and the commands pass a
model through here before they write it again.

Such a model doesn't record how many subjects each of those rests on. So a column that
could hold names, ids or notes loses all its levels (its categories). For anything else,
the number of rows is worked out from what the model does store.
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

# A column may name subjects if it has more levels than this, or if its levels cover a
# smaller share of the rows. Round numbers: stricter ones would empty harmless columns.
_MOST_LEVELS = 20
_LEAST_COVERAGE = 0.9
# Earlier formats gave a level an indicator if it was in more than one row of so many.
_ROWS_PER_INDICATOR = 2000
# Earlier formats gave this many environments an indicator at most.
_MOST_INDICATORS = 100


def withhold_old_levels(parts: Iterable[Any]) -> None:
    """Change a model in place. `parts` are all the objects within a deep copy of it."""
    parts = list(parts)
    for part in parts:
        if isinstance(part, _BaseAuto) and hasattr(part, "environments_"):
            _withhold_small_sites(part)
        if isinstance(part, ShortcutReport):
            _withhold_small_associations(part)

    old_encoders = [
        part
        for part in parts
        if isinstance(part, _TableEncoder) and getattr(part, "_may_hold_rare", False)
    ]
    changed = []
    for encoder in old_encoders:
        # An automatic estimator or a simplified model repeats its encoder's levels.
        owners = [part for part in parts if getattr(part, "encoder_", None) is encoder]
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
    """Remove the name, the mean target and the scores of each tiny environment."""
    is_small = _small_sites(model)
    known = model._known
    for scores in _held_out_scores(model):
        for of_cause in [scores, *scores.other_causes]:
            _withhold_scores(of_cause)
    if not is_small.any():
        return
    model.environments_ = model.environments_[~is_small]
    if known:
        positions = np.cumsum(~is_small) - 1
        known.codes.levels = known.codes.levels[: len(is_small)][~is_small]
        known.codes.with_indicator = positions[known.codes.with_indicator]
    warnings.warn(
        "This model is from a release that kept environments of under "
        f"{MIN_CELL_SIZE} rows. It is saved without them, and predicts their rows as "
        "from a new one.",
        EnvironmentWarning,
        stacklevel=4,
    )


def _held_out_scores(model: _BaseAuto) -> list[_HeldOutScores]:
    """Return those of the blends for new and for known environments, if it has them."""
    found = [model._scores]
    if model._known:
        found.append(model._known.scores)
    return [scores for scores in found if scores is not None]


def _small_sites(model: _BaseAuto) -> Mask:
    """Mark those of ``environments_`` that are known to have had too few rows."""
    n_sites = len(model.environments_)
    # The blend for known environments gave only large ones an indicator column.
    has_indicator = np.zeros(n_sites, dtype=bool)
    if model._known:
        with_indicator = model._known.codes.with_indicator
        has_indicator = np.isin(np.arange(n_sites), with_indicator)
        if len(with_indicator) < _MOST_INDICATORS:  # then every large one has one
            return ~has_indicator

    # The scores tell each environment's size, if all of them were held out.
    is_small = np.zeros(n_sites, dtype=bool)
    for scores in _held_out_scores(model):
        if n_sites > 1 and len(scores.is_counted) == n_sites:
            is_small |= _sizes(scores) < MIN_CELL_SIZE
    return is_small & ~has_indicator


def _sizes(scores: _HeldOutScores) -> Indices:
    """Return each environment's number of held-out rows, which every metric stores."""
    return next(iter(scores.measures.values())).sizes


def _withhold_small_associations(report: ShortcutReport) -> None:
    """Drop the rows about tiny environments from the table of associations."""
    is_kept = [row["rows"] >= MIN_CELL_SIZE for row in report.tables["links"]]
    for tables in (report.tables, report._suppressed):
        if "links" in tables:
            tables["links"] = list(compress(tables["links"], is_kept))


def _withhold_scores(scores: _HeldOutScores) -> None:
    for found in scores.measures.values():
        is_small = found.sizes < MIN_CELL_SIZE
        for name in ("values", "low", "high", "centres", "variances"):
            setattr(found, name, np.where(is_small, np.nan, getattr(found, name)))


def _rare_levels(model: Any, encoder: _TableEncoder) -> set[tuple[str, str]]:
    """Return the column and the name of each level that only a few rows had."""
    imputer = getattr(model, "_imputer", None)
    scores = getattr(model, "_scores", None)
    if not (imputer and scores and scores.measures):
        return set()
    # These are only the held-out rows, so a count errs on the low side.
    n_rows = _sizes(scores).sum()
    if n_rows < 2 * MIN_CELL_SIZE:  # a toy example, as in `least_subjects`
        return set()
    # The imputer has each indicator's mean, whose place in its range is the share of
    # the rows that have the level.
    low, high = imputer.ranges
    shares = (imputer.mean - low) / (high - low).clip(1e-30)
    counts = dict(zip(encoder.get_feature_names_out(), shares * n_rows, strict=True))
    rare = set()
    for _, coder in encoder.coders_:
        if isinstance(coder, _CategoryCoder):
            for place, level in enumerate(coder.levels):
                # The most rows that a level without an indicator can have had.
                count = n_rows / _ROWS_PER_INDICATOR
                if place < coder.n_indicators:
                    count = counts.get(coder.feature_names()[place], n_rows)
                if level and round(count) < MIN_CELL_SIZE:
                    rare.add((coder.name, level))
    return rare


def _withhold_in_encoder(
    encoder: _TableEncoder, rare: set[tuple[str, str]]
) -> list[str]:
    """Withhold levels and n-grams. Return the names of the columns that lost any."""
    reduced = []
    for place, column in enumerate(encoder.columns_):
        if column.kind != "text":
            continue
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
    if encoder.columns is not None:  # a fit finds the levels anew
        encoder.columns = [replace(column, levels=()) for column in encoder.columns]
    encoder._may_hold_rare = False
    return reduced


def _may_name_subjects(column: Column, coders: list[object]) -> bool:
    if any(isinstance(coder, _TextCoder) for coder in coders):
        return True
    # The first formats kept no coverage, which they give as 0.
    return len(column.levels) > _MOST_LEVELS or 0 < column.coverage < _LEAST_COVERAGE


def _withhold_levels(coder: _CategoryCoder) -> None:
    """Make every level an unseen one, but keep the width of the coder's output."""
    indicated = list(coder.levels)[: coder.n_indicators]
    coder.levels = {_placeholder(level, i): i for i, level in enumerate(indicated)}
    if coder.means is not None:
        coder.means = np.zeros((len(indicated) + 1, coder.means.shape[1]))


def _withhold_rare_levels(coder: _CategoryCoder, rare: set[str]) -> None:
    """Replace those levels' names, and set their target encoding to the mean."""
    if coder.means is not None:
        coder.means[[coder.levels[level] for level in rare]] = 0
    coder.levels = {
        _placeholder(level, i) if level in rare else level: i
        for level, i in coder.levels.items()
    }


def _withhold_ngrams(vectorizer: TfidfVectorizer) -> None:
    """Replace the n-grams that only a few texts had."""
    # The inverse document frequency is a constant less log(1 + texts), and the rarest
    # is in at least one.
    n_texts = 2 * np.exp(vectorizer.idf_.max() - vectorizer.idf_) - 1
    is_rare = n_texts.round() < MIN_CELL_SIZE
    vocabulary = {}
    for i, ngram in enumerate(vectorizer.get_feature_names_out()):
        vocabulary[_placeholder(ngram, i) if is_rare[i] else ngram] = i
    vectorizer.vocabulary_ = vocabulary


def _withhold_in_owner(model: Any, encoder: _TableEncoder, reduced: list[str]) -> None:
    """Withhold the same levels in a reference profile, or a simplified model."""
    kept = {column.name: set(column.levels) for column in encoder.columns_}
    if profile := getattr(model, "_reference_profile", None):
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
    """Return a name that no cell or n-gram has. A gap names nobody, and stays."""
    if not text:
        return text
    return f"(withheld {place})"
