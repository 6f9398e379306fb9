"""Which texts are shared by enough subjects to be kept in a model."""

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
    """Return how many subjects a level or an n-gram must rest on."""
    if n_rows < 2 * MIN_CELL_SIZE:  # a toy example, with no room for two such levels
        return 2
    return MIN_CELL_SIZE


def without_rare_levels(
    column: Column, values: NDArray[Any], subjects: Indices | None
) -> Column:
    """Keep the levels that enough subjects have. The `values` are read already."""
    if column.kind != "text":
        return column
    codes, texts = pd.factorize(np.where(pd.isna(values), "", values))
    is_common = count_subjects(codes, subjects) >= least_subjects(len(values))
    is_kept = is_common & pd.Index(texts).isin(column.levels)
    kept = set(texts[is_kept])
    levels = [level for level in column.levels if level in kept]
    return replace(column, levels=levels, coverage=float(is_kept[codes].mean()))


def common_ngrams(
    texts: pd.Series, places: Indices, subjects: Indices | None, **options: Any
) -> list[str]:
    """Return the n-grams that enough subjects have, in alphabetical order.

    `places` has each row's place among the `texts`, or -1. The `options` define an
    n-gram, as in `CountVectorizer`.
    """
    least = least_subjects(len(places))
    if subjects is None:
        subjects = np.arange(len(places))
    pairs = pd.DataFrame({"text": places, "subject": subjects})[places >= 0]
    # Further subjects of a text can't change the answer.
    pairs = pairs.drop_duplicates().groupby("text").head(least)
    owners = pd.factorize(pairs["subject"])[0]
    has_text = sparse.csr_array(
        (np.ones(len(pairs)), (owners, pairs["text"])),
        shape=(owners.max() + 1, len(texts)),
    )
    counter = CountVectorizer(**options)
    has_ngram = has_text @ sparse.csr_array(counter.fit_transform(texts)) > 0
    return counter.get_feature_names_out()[has_ngram.sum(axis=0) >= least].tolist()
