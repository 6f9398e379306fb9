"""Take the levels and n-grams that may be a person's out of an earlier format's model.

Such a model doesn't know how many subjects each one rests on. So a column that could
hold names, ids or notes loses all its levels, and an n-gram goes by its frequency.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ._core._subjects import MIN_CELL_SIZE
from ._core._text import format_names
from .exceptions import ColumnWarning
from .preprocessing import Column, _CategoryCoder, _TableEncoder, _TextCoder

# A column with more levels, or whose levels miss more rows, may name subjects.
_MOST_LEVELS, _LEAST_COVERAGE = 20, 0.9


def withhold_old_levels(parts: Iterable[Any]) -> None:
    """Change in place the objects that a copy of a model is made of."""
    parts = list(parts)
    old = [
        part
        for part in parts
        if isinstance(part, _TableEncoder) and getattr(part, "_may_hold_rare", False)
    ]
    changed = []
    for encoder in old:
        emptied = _withhold_in_encoder(encoder)
        for part in parts:
            if getattr(part, "encoder_", None) is encoder:
                _withhold_in_owner(part, encoder, emptied)
        changed += emptied
    if changed:
        warnings.warn(
            "This model is from a release that kept rare levels, which may be people's "
            f"names. It is saved without the levels of {format_names(changed)}, and so "
            "may predict otherwise. Fit it again to keep the common ones.",
            ColumnWarning,
            stacklevel=3,
        )


def _withhold_in_encoder(encoder: _TableEncoder) -> list[str]:
    """Return the names of the columns that have lost all their levels."""
    emptied = []
    for place, column in enumerate(encoder.columns_):
        if column.kind != "text":
            continue
        coders = [coder for i, coder in encoder.readers_ if i == place]
        is_emptied = _may_name_subjects(column, coders)
        repeated = {""}
        for coder in coders:
            if isinstance(coder, _TextCoder):
                _withhold_ngrams(coder.encoder.vectorizer_)
            elif is_emptied:
                _withhold_levels(coder)
            else:
                repeated |= set(coder.levels)
        levels = [level for level in column.levels if level in repeated]
        coverage = column.coverage
        if is_emptied:
            emptied.append(column.name)
            coverage = 0
        encoder.columns_[place] = replace(column, levels=levels, coverage=coverage)
    if encoder.columns is not None:  # a fit finds the levels anew
        encoder.columns = [replace(column, levels=()) for column in encoder.columns]
    encoder._may_hold_rare = False
    return emptied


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


def _withhold_ngrams(vectorizer: Any) -> None:
    # The idf is a constant less log(1 + texts), and the rarest is in at least one.
    n_texts = 2 * np.exp(vectorizer.idf_.max() - vectorizer.idf_) - 1
    is_rare = n_texts.round() < MIN_CELL_SIZE
    vocabulary = {}
    for i, ngram in enumerate(vectorizer.get_feature_names_out()):
        vocabulary[_stand_in(ngram, i) if is_rare[i] else ngram] = i
    vectorizer.vocabulary_ = vocabulary


def _withhold_in_owner(model: Any, encoder: _TableEncoder, emptied: list[str]) -> None:
    """Bring the reference profile and an equation's terms in line with the encoder."""
    kept = {column.name: set(column.levels) for column in encoder.columns_}
    if profile := getattr(model, "_usual", None):
        profile.levels = {
            name: [level for level in levels if level in kept[name]]
            for name, levels in profile.levels.items()
        }
    for place, terms in enumerate(getattr(model, "_terms", [])):
        if terms.name in emptied:
            levels = tuple(_stand_in(level, i) for i, level in enumerate(terms.levels))
            model._terms[place] = replace(terms, levels=levels)


def _stand_in(text: str, place: int) -> str:
    """Return a name that no cell or n-gram has. A gap names nobody, and stays."""
    if not text:
        return text
    return f"(withheld {place})"
