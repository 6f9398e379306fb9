"""The base class of `TextEncoder` and `ImageEncoder`.

`fit` records the exact version of the pretrained model, and `transform` embeds the rows
in chunks, through an optional cache on disk. A subclass reads its own kind of rows, and
runs the model on them.

A `Source` identifies one version of one model, by the model's name and its revision.
The revision is a commit on the Hugging Face hub, or a digest of a local folder.
`resolve_device` turns a setting such as "auto" into a torch device, and raises a
ValueError if that device is not available.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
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
from .._core._types import Floats32, Indices, MatrixLike
from .._neural._training import resolve_device
from .._neural._training._modules import plain_torch
from ._cache import Cache, open_cache
from ._source import Source, find_source

# The texts or the images of X, one for each row.
Items = list[Any] | NDArray[Any]


@dataclass(eq=False, repr=False)
class BaseEncoder(VersionedStateMixin, TransformerMixin, BaseEstimator):
    """A transformer that embeds each row with a pretrained Hugging Face model.

    The transformer holds no weights, so it is cheap to clone and to save. The weights
    are loaded once in each process, when first needed. `TextEncoder` describes the
    parameters.
    """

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
    _batches_per_chunk: ClassVar[int] = 1

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Record the model's exact revision. Nothing is learnt from the rows."""
        check_params(self)
        # Report a wrong device or wrong rows here, rather than in `transform`.
        resolve_device(self.device)
        self._read_items(X)
        source = find_source(self.model, self.revision, trust_remote_code=False)
        self.revision_ = source.revision
        return self

    def transform(self, X: MatrixLike) -> Floats32:
        """Return the embeddings, as float32 of shape (n_samples, n_features)."""
        items = self._read_items(X)
        source = self._source()
        order = self._embedding_order(items)
        chunk_size = self.batch_size * self._batches_per_chunk
        result = np.empty((len(items), 0), np.float32)
        with (
            open_cache(self.cache, self._cache_namespace(source)) as cache,
            tqdm(total=len(items), unit="row", disable=not self.verbose) as bar,
        ):
            for chunk in gen_batches(len(items), chunk_size):
                rows = order[chunk]
                vectors = self._embed_with_cache(source, items, rows, cache)
                if result.size == 0:  # the first chunk gives the number of features
                    result = np.empty((len(items), vectors.shape[1]), np.float32)
                result[rows] = vectors
                bar.update(len(rows))
        return result

    def _embed_with_cache(
        self, source: Source, items: Items, rows: Indices, cache: Cache | None
    ) -> Floats32:
        """Return the rows' embeddings, and compute only those that the cache lacks."""

        def embed(rows: Iterable[int]) -> Floats32:
            # The caller's torch settings, such as autocast, must not change the result.
            # `plain_torch` suspends those settings.
            with plain_torch(), torch.no_grad():
                return self._embed(source, items, rows)

        if cache is None:
            return embed(rows)
        keys = [cache.key(self._content(items, row)) for row in rows]
        vectors = {key: cache.get(key) for key in keys}
        # Rows with the same content share a key, and so are embedded once.
        missing = {
            key: row
            for key, row in zip(keys, rows, strict=True)
            if vectors[key] is None
        }
        if missing:
            new_vectors = embed(missing.values())
            cache.put(list(missing), new_vectors)
            vectors.update(zip(missing, new_vectors, strict=True))
        return np.array([vectors[key] for key in keys])

    def get_feature_names_out(
        self, input_features: object = None
    ) -> NDArray[np.object_]:
        """Return names such as "textencoder0"."""
        prefix = type(self).__name__.lower()
        names = [f"{prefix}{i}" for i in range(self._n_features())]
        return np.array(names, dtype=object)

    def _source(self) -> Source:
        """Return the model to load. After a fit, it is the revision in `revision_`."""
        check_params(self)
        return find_source(
            self.model,
            self.revision,
            trust_remote_code=self.trust_remote_code,
            fitted_revision=getattr(self, "revision_", None),
        )

    def _device(self) -> torch.device:
        """Return the device to run on. A fitted encoder falls back on any device."""
        try:
            return resolve_device(self.device)
        except ValueError:
            if not hasattr(self, "revision_"):
                raise
            # A fitted encoder has to work on a machine without its GPU.
            return resolve_device("auto")

    def _cache_namespace(self, source: Source) -> str:
        """Return a text that names the model and every setting that affects embeddings.

        The text is part of each key in the cache, so that different models share no
        keys.
        """
        return f"{type(self).__name__} {source.revision}"

    def _embedding_order(self, items: Items) -> Indices:
        """Return the row numbers, in the order in which to embed them."""
        return np.arange(len(items))

    def _read_items(self, X: MatrixLike) -> Items:
        """Check X, and return its texts or images."""
        raise NotImplementedError

    def _content(self, items: Items, row: int) -> bytes:
        """Return the bytes by which the cache recognises a row."""
        raise NotImplementedError

    def _embed(self, source: Source, items: Items, rows: Iterable[int]) -> Floats32:
        """Run the model on these rows, and return (rows, features)."""
        raise NotImplementedError

    def _n_features(self) -> int:
        """Return the length of an embedding."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags


def one_column(X: MatrixLike, noun: str) -> Items:
    """Return the entries of a list, a series, an array or a table of one column.

    `noun` is what error messages call an entry, such as "text".
    """
    if isinstance(X, str | bytes | os.PathLike) or not np.iterable(X):
        raise TypeError(
            f"X must hold one {noun} for each row. Put a single one in a list."
        )
    # A list stays a list, since its images may differ in size.
    items = np.asarray(X) if hasattr(X, "shape") else list(X)
    if isinstance(items, np.ndarray) and items.ndim == 2:
        n_columns = items.shape[1]
        if n_columns != 1:
            raise ValueError(
                f"X has {n_columns} columns, but each row must be one {noun}. Select "
                "a column, for example with a ColumnTransformer; reshape flat pixels "
                "to (rows, height, width, channels)."
            )
        items = items[:, 0]
    if len(items) == 0:
        raise ValueError(f"X has no rows. Pass at least one {noun}.")
    return items
