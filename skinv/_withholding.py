"""Take the levels and n-grams that may be a person's out of an earlier format's model.

Such a model doesn't know how many subjects each one rests on. So a column that could
hold names, ids or notes loses all its levels. Any other level, an n-gram and an
environment go by what the model still tells of their number of rows.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from ._core._subjects import MIN_CELL_SIZE
from ._core._text import format_names
from ._core._types import Mask
from .exceptions import ColumnWarning, EnvironmentWarning
from .preprocessing import Column, _CategoryCoder, _TableEncoder, _TextCoder
from .shortcuts import ShortcutReport

# A column with more levels, or whose levels miss more rows, may name subjects.
_MOST_LEVELS, _LEAST_COVERAGE = 20, 0.9
# Earlier formats gave this many environments an indicator at most.
_MOST_INDICATORS = 100


def withhold_old_levels(parts: Iterable[Any]) -> None:
    """Change in place the objects that a copy of a model is made of."""
    parts = list(parts)
    for part in parts:
        if hasattr(part, "_known") and hasattr(part, "environments_"):
            _withhold_small_sites(part)
        if isinstance(part, ShortcutReport):
            _withhold_small_links(part)
    old = [
        part
        for part in parts
        if isinstance(part, _TableEncoder) and getattr(part, "_may_hold_rare", False)
    ]
    changed = []
    for encoder in old:
        owners = [part for part in parts if getattr(part, "encoder_", None) is encoder]
        rare = set[tuple[str, str]]()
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


def _withhold_small_sites(model: Any) -> None:
    """Take out the name, the level and the scores of each environment of a few rows."""
    is_small = _small_sites(model)
    known = model._known
    for scores in (model._scores, known and known.scores):
        for cause in [scores, *scores.other_causes] if scores else []:
            _withhold_scores(cause)
    if not is_small.any():
        return
    model.environments_ = model.environments_[~is_small]
    if known:
        places = np.cumsum(~is_small) - 1
        known.codes.levels = known.codes.levels[: len(is_small)][~is_small]
        known.codes.marked = places[known.codes.marked]
    warnings.warn(
        "This model is from a release that kept environments of under "
        f"{MIN_CELL_SIZE} rows. It is saved without them, and predicts their rows as "
        "from a new one.",
        EnvironmentWarning,
        stacklevel=4,
    )


def _small_sites(model: Any) -> Mask:
    """Mark those of ``environments_`` that are known to have had too few rows."""
    n_sites = len(model.environments_)
    known = model._known
    is_small = np.zeros(n_sites, dtype=bool)
    if known and len(known.codes.marked) < _MOST_INDICATORS:
        # Then only a small one lacks an indicator.
        return ~np.isin(np.arange(n_sites), known.codes.marked)
    for scores in (model._scores, known and known.scores):
        if scores and len(scores.counts) == n_sites > 1:
            is_small |= next(iter(scores.measures.values())).sizes < MIN_CELL_SIZE
    if known:
        is_small &= ~np.isin(np.arange(n_sites), known.codes.marked)
    return is_small


def _withhold_small_links(report: ShortcutReport) -> None:
    is_kept = [row["rows"] >= MIN_CELL_SIZE for row in report.tables["links"]]
    for tables in (report.tables, report._suppressed):
        if "links" in tables:
            tables["links"] = list(compress(tables["links"], is_kept))


def _withhold_scores(scores: Any) -> None:
    for found in scores.measures.values():
        is_small = found.sizes < MIN_CELL_SIZE
        for name in ("values", "low", "high", "centres", "variances"):
            setattr(found, name, np.where(is_small, np.nan, getattr(found, name)))


def _rare_levels(model: Any, encoder: _TableEncoder) -> set[tuple[str, str]]:
    """Find the levels of a few rows, by the mean that a model has of each indicator."""
    filler = getattr(model, "_filler", None)
    scores = getattr(model, "_scores", None)
    if not (filler and scores and scores.measures):
        return set()
    # These are only the held-out rows, so a count errs on the low side.
    n_rows = next(iter(scores.measures.values())).sizes.sum()
    if n_rows < 2 * MIN_CELL_SIZE:  # a toy example, as in `least_subjects`
        return set()
    low, high = filler.ends
    shares = (filler.mean - low) / (high - low).clip(1e-30)
    counts = dict(zip(encoder.get_feature_names_out(), shares * n_rows, strict=True))
    rare = set()
    for _, coder in encoder.coders_:
        if isinstance(coder, _CategoryCoder):
            for place, level in enumerate(coder.levels):
                # A level without an indicator was in a row of every 2,000 at most.
                count = n_rows / 2000
                if place < coder.n_indicators:
                    count = counts.get(coder.feature_names()[place], n_rows)
                if level and round(count) < MIN_CELL_SIZE:
                    rare.add((coder.name, level))
    return rare


def _withhold_in_encoder(
    encoder: _TableEncoder, rare: set[tuple[str, str]]
) -> list[str]:
    """Return the names of the columns that have lost levels."""
    reduced = []
    for place, column in enumerate(encoder.columns_):
        if column.kind != "text":
            continue
        coders = [coder for i, coder in encoder.coders_ if i == place]
        is_emptied = _may_name_subjects(column, coders)
        own_rare = {level for name, level in rare if name == column.name}
        repeated = {""}
        for coder in coders:
            if isinstance(coder, _TextCoder):
                _withhold_ngrams(coder.encoder.vectorizer_)
            elif is_emptied:
                _withhold_levels(coder)
            else:
                _withhold_rare_levels(coder, own_rare)
                repeated |= set(coder.levels)
        levels = [level for level in column.levels if level in repeated]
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


def _may_name_subjects(column: Column, coders: list[Any]) -> bool:
    if any(isinstance(coder, _TextCoder) for coder in coders):
        return True
    # The first formats kept no coverage, which they give as 0.
    return len(column.levels) > _MOST_LEVELS or 0 < column.coverage < _LEAST_COVERAGE


def _withhold_levels(coder: _CategoryCoder) -> None:
    """Keep the width of the output, so that each level is read as an unseen one."""
    marked = list(coder.levels)[: coder.n_indicators]
    coder.levels = {_stand_in(level, i): i for i, level in enumerate(marked)}
    if coder.means is not None:
        coder.means = np.zeros((len(marked) + 1, coder.means.shape[1]))


def _withhold_rare_levels(coder: _CategoryCoder, rare: set[str]) -> None:
    if coder.means is not None:
        coder.means[[coder.levels[level] for level in rare]] = 0
    coder.levels = {
        _stand_in(level, i) if level in rare else level: i
        for level, i in coder.levels.items()
    }


def _withhold_ngrams(vectorizer: Any) -> None:
    # The idf is a constant less log(1 + texts), and the rarest is in at least one.
    n_texts = 2 * np.exp(vectorizer.idf_.max() - vectorizer.idf_) - 1
    is_rare = n_texts.round() < MIN_CELL_SIZE
    vocabulary = {}
    for i, ngram in enumerate(vectorizer.get_feature_names_out()):
        vocabulary[_stand_in(ngram, i) if is_rare[i] else ngram] = i
    vectorizer.vocabulary_ = vocabulary


def _withhold_in_owner(model: Any, encoder: _TableEncoder, reduced: list[str]) -> None:
    """Bring the reference profile and an equation's terms in line with the encoder."""
    kept = {column.name: set(column.levels) for column in encoder.columns_}
    if profile := getattr(model, "_usual", None):
        profile.levels = {
            name: [level for level in levels if level in kept[name]]
            for name, levels in profile.levels.items()
        }
    for place, terms in enumerate(getattr(model, "_terms", [])):
        if terms.name in reduced:
            levels = tuple(
                level if level in kept[terms.name] else _stand_in(level, i)
                for i, level in enumerate(terms.levels)
            )
            model._terms[place] = replace(terms, levels=levels)


def _stand_in(text: str, place: int) -> str:
    """Return a name that no cell or n-gram has. A gap names nobody, and stays."""
    if not text:
        return text
    return f"(withheld {place})"
