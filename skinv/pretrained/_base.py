"""What the encoders share: pinning the model, and embedding through the cache."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, gen_batches
from tqdm.auto import tqdm

from .._core._persistence import VersionedStateMixin
from .._core._sklearn import Interval, check_params
from .._core._types import Floats32, Indices
from .._neural._training import resolve_device
from .._neural._training._modules import plain_torch
from ._cache import Cache, open_cache
from ._source import Source, find


@dataclass(eq=False, repr=False)
class BaseEncoder(VersionedStateMixin, TransformerMixin, BaseEstimator):
    """It holds no weights. Those are loaded once for the process, when first needed."""

    model: str | os.PathLike[str]
    _: KW_ONLY
    batch_size: int = 32
    device: str | torch.device = "auto"
    cache: str | os.PathLike[str] | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    verbose: bool = False

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "model": [str, os.PathLike],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "device": [str, torch.device],
        "cache": [str, os.PathLike, None],
        "revision": [str, None],
        "trust_remote_code": ["boolean"],
        "verbose": ["verbose"],
    }
    # This many batches are embedded between two writes to the cache.
    _batches_at_once: ClassVar[int] = 1

    def fit(self, X: Any, y: object = None) -> Self:
        """Record the model's exact revision. Nothing is learnt from the rows."""
        check_params(self)
        resolve_device(self.device)
        self._items(X)
        self.revision_ = find(self.model, self.revision, False).revision
        return self

    def transform(self, X: Any) -> Floats32:
        """Return the embeddings, as float32 of shape (n_samples, n_features)."""
        items, source = self._items(X), self._source()
        order, result = self._order(items), np.empty((len(items), 0), np.float32)
        with (
            open_cache(self.cache, self._identity(source)) as cache,
            tqdm(total=len(items), unit="row", disable=not self.verbose) as bar,
        ):
            for chunk in gen_batches(
                len(items), self.batch_size * self._batches_at_once
            ):
                vectors = self._recall_or_embed(source, items, order[chunk], cache)
                if not result.size:
                    result = np.empty((len(items), vectors.shape[1]), np.float32)
                result[order[chunk]] = vectors
                bar.update(len(vectors))
        return result

    def _recall_or_embed(
        self, source: Source, items: Any, rows: Indices, cache: Cache | None
    ) -> Floats32:
        def embed(rows: Any) -> Floats32:
            with plain_torch(), torch.no_grad():
                return self._embed(source, items, rows)

        if cache is None:
            return embed(rows)
        keys = [cache.key(self._content(items, row)) for row in rows]
        found = {key: cache.get(key) for key in keys}
        pairs = zip(keys, rows, strict=True)
        if new := {key: row for key, row in pairs if found[key] is None}:
            vectors = embed(list(new.values()))
            cache.put(list(new), vectors)
            found |= zip(new, vectors, strict=True)
        return np.array([found[key] for key in keys])

    def get_feature_names_out(self, input_features: object = None) -> NDArray[Any]:
        """Return names such as "textencoder0"."""
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(self._width())], dtype=object)

    def _source(self) -> Source:
        check_params(self)
        fitted = getattr(self, "revision_", None)
        return find(self.model, self.revision, self.trust_remote_code, fitted)

    def _device(self) -> torch.device:
        try:
            return resolve_device(self.device)
        except ValueError:  # once fitted, it has to work on machines without its GPU
            return resolve_device("auto" if hasattr(self, "revision_") else self.device)

    def _identity(self, source: Source) -> str:
        """Name all that decides a row's embedding, besides the row."""
        return f"{type(self).__name__} {source.revision}"

    def _order(self, items: Sequence[Any]) -> Indices:
        return np.arange(len(items))

    def _items(self, X: Any) -> Any:
        raise NotImplementedError

    def _content(self, items: Any, row: int) -> bytes:
        raise NotImplementedError

    def _embed(self, source: Source, items: Any, rows: Sequence[int]) -> Floats32:
        raise NotImplementedError

    def _width(self) -> int:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.input_tags.two_d_array = False
        tags.input_tags.one_d_array = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags


def one_column(X: Any, noun: str) -> Any:
    """Return the entries of a list, a series, an array or a table of one column."""
    if isinstance(X, str | bytes | os.PathLike) or not np.iterable(X):
        raise TypeError(
            f"X must hold one {noun} for each row. Put a single one in a list."
        )
    X = np.asarray(X) if hasattr(X, "shape") else list(X)
    if len(shape := getattr(X, "shape", [len(X)])) == 2:
        if shape[1] != 1:
            raise ValueError(
                f"X has {shape[1]} columns, but each row must be one {noun}. Select "
                "a column, for example with a ColumnTransformer; reshape flat pixels "
                "to (rows, height, width, channels)."
            )
        X = X[:, 0]
    if not len(X):
        raise ValueError(f"X has no rows. Pass at least one {noun}.")
    return X
