"""Keep out of a model the texts that could identify a person.

A saved model holds its categories' levels and its free text's n-grams. Each must be
shared by several subjects, which is the minimum cell size rule of statistical
disclosure control. The table encoder applies it in `fit`.

`subjects` has a code for each row. Where it is None, each row is its own subject.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from .._core._subjects import MIN_CELL_SIZE, count_subjects
from .._core._types import Indices
from ._cells import Column


def least_subjects(n_rows: int) -> int:
    """Return how many subjects must share a level or an n-gram."""
    # A table this small is a toy example, which couldn't have two levels of the usual
    # minimum size.
    if n_rows < 2 * MIN_CELL_SIZE:
        return 2
    return MIN_CELL_SIZE


def without_rare_levels(
    column: Column, values: NDArray[Any], subjects: Indices | None
) -> Column:
    """Return a copy of the column with only the levels that enough subjects have.

    `values` has the column's parsed cells. The copy's `coverage` is the share of the
    rows that have one of the remaining levels.
    """
    if column.kind != "text":
        return column
    codes, texts = pd.factorize(np.where(pd.isna(values), "", values))
    is_common = count_subjects(codes, subjects) >= least_subjects(len(values))
    is_kept = is_common & pd.Index(texts).isin(column.levels)
    kept = set(texts[is_kept])
    levels = [level for level in column.levels if level in kept]
    return replace(column, levels=levels, coverage=float(is_kept[codes].mean()))


def common_ngrams(
    texts: pd.Series, text_of_row: Indices, subjects: Indices | None, **options: Any
) -> list[str]:
    """Return the n-grams that enough subjects have, in alphabetical order.

    `text_of_row` has each row's index in the distinct `texts`, or -1 if the row's text
    is not among them. The `options` define an n-gram, as in `CountVectorizer`.
    """
    least = least_subjects(len(text_of_row))
    if subjects is None:
        subjects = np.arange(len(text_of_row))
    pairs = pd.DataFrame({"text": text_of_row, "subject": subjects})
    pairs = pairs[text_of_row >= 0].drop_duplicates()
    # Once a text has enough subjects, all its n-grams pass, so the rest can be skipped.
    pairs = pairs.groupby("text").head(least)

    # (subjects x texts) @ (texts x n-grams) tells which subject has which n-gram.
    subject_codes = pd.factorize(pairs["subject"])[0]
    has_text = sparse.csr_array(
        (np.ones(len(pairs)), (subject_codes, pairs["text"])),
        shape=(subject_codes.max() + 1, len(texts)),
    )
    counter = CountVectorizer(**options)
    ngram_counts = sparse.csr_array(counter.fit_transform(texts))
    has_ngram = (has_text @ ngram_counts) > 0
    is_common = has_ngram.sum(axis=0) >= least
    return counter.get_feature_names_out()[is_common].tolist()
