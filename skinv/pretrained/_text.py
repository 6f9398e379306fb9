"""Texts as the embeddings of a sentence model."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from numbers import Number
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import gen_batches
from torch import nn

from .._core._checks import is_missing
from .._core._optional import require
from .._core._types import Indices
from ._backbones import PADDING, _TextBackbone, thaw_last_blocks
from ._base import BaseEncoder, one_column
from ._source import Source, loading

# No more of a text is read than this for each token that the model takes.
_LETTERS_PER_TOKEN = 100
# A tokenizer keeps the settings of a call, so threads take turns.
_LOCK = threading.Lock()


@lru_cache(maxsize=2)
def _load(source: Source, device: torch.device) -> Any:
    library = require("sentence_transformers", "pretrained", "TextEncoder")
    with loading(source.name), torch.inference_mode(False):
        model = library.SentenceTransformer(
            source.name, device=str(device), **source.options
        )
    return model.float().eval()


@dataclass(eq=False, repr=False)
class TextEncoder(BaseEncoder):
    """Turn texts into features with a pretrained model, as sentence-transformers does.

    X is a list, a series or a table of one column. A missing text counts as empty, and
    a long one is cut where the model's input ends. It needs the extra
    ``skinv[pretrained]``.

    Parameters
    ----------
    model : str or path-like, default="sentence-transformers/all-MiniLM-L6-v2"
        A model's name on the Hugging Face hub, or a folder. The default is small, and
        knows English. For other languages, try
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2".
    batch_size : int, default=32
    device : str, default="auto"
        "auto" takes a CUDA device if there is one.
    cache : path-like, default=None
        A folder in which to keep embeddings, by their row's content and the model's
        revision. A search then embeds each row once, and a killed run resumes.
    revision : str, default=None
        A branch, tag or commit on the hub. None is the main branch.
    trust_remote_code : bool, default=False
        Let a model run code that it brings with it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    revision_ : str
        The hub's commit, or a digest of the folder. A saved encoder holds this in place
        of the weights, and loads no other version.

    See Also
    --------
    ImageEncoder : The same for images.

    References
    ----------
    Reimers and Gurevych, "Sentence-BERT: sentence embeddings using Siamese
    BERT-networks", EMNLP 2019.

    Examples
    --------
    >>> from skinv.pretrained import TextEncoder
    >>> TextEncoder().fit_transform(["It works.", "It broke."]).shape  # doctest: +SKIP
    (2, 384)
    """

    model: str | os.PathLike[str] = "sentence-transformers/all-MiniLM-L6-v2"

    _batches_at_once: ClassVar[int] = 8

    def preprocess(self, X: Any) -> NDArray[np.int64]:
        """Return the token ids that `backbone` takes, padded to the model's length."""
        model = self._tunable()
        texts = _shortened(model, self._items(X))
        result = np.full((len(texts), model.max_seq_length), PADDING)
        for rows in gen_batches(len(texts), self.batch_size):
            with _LOCK:
                tokens = model.preprocess(texts[rows], prompt=_prompt_of(model))
            is_used = tokens["attention_mask"].numpy() > 0
            is_first = np.arange(result.shape[1]) < is_used.sum(axis=1, keepdims=True)
            result[rows][is_first] = tokens["input_ids"].numpy()[is_used]
        return result

    def backbone(self, n_blocks: int = 1) -> nn.Module:
        """Return a copy of the model to fine-tune, frozen but for its last blocks.

        It is an encoder for `skinv.InvariantNetClassifier`, of `preprocess`'s output.
        """
        model = deepcopy(self._tunable()).cpu()
        return thaw_last_blocks(_TextBackbone(model, _prompt_of(model)), n_blocks)

    def _tunable(self) -> Any:
        model = _load(self._source(), self._device())
        if not np.isfinite(model.max_seq_length or np.inf):
            raise ValueError(
                f"{self.model} is a static model, which has no blocks to fine-tune. "
                "Train on the output of transform, or choose a transformer."
            )
        return model

    def _items(self, X: Any) -> list[str]:
        values = one_column(X, "text")
        values = np.fromiter(values, object, len(values))
        for row, value in enumerate(values):
            if isinstance(value, bytes) or np.ndim(value):
                raise TypeError(
                    f"Row {row} of X is of type {type(value).__name__}. Pass strings."
                )
        present = values[~(gaps := is_missing(values))]
        if len(present) > 1 and all(isinstance(value, Number) for value in present):
            raise TypeError("X holds only numbers. Pass the column of texts.")
        # Half of a surrogate pair, as a cut emoji leaves, has no encoding.
        texts = (str(value).encode(errors="replace").decode() for value in values)
        return ["" if gap else text for text, gap in zip(texts, gaps, strict=True)]

    def _order(self, items: Sequence[str]) -> Indices:
        return np.argsort([-len(text) for text in items], kind="stable")

    def _content(self, items: list[str], row: int) -> bytes:
        return items[row].encode()

    def _embed(self, source: Source, items: Any, rows: Sequence[int]) -> Any:
        with _LOCK:
            model = _load(source, self._device())
            texts = _shortened(model, [items[row] for row in rows])
            return model.encode(
                texts, batch_size=self.batch_size, show_progress_bar=False
            )

    def _width(self) -> int:
        return self._embed(self._source(), [""], [0]).shape[1]


def _shortened(model: Any, texts: list[str]) -> list[str]:
    n_tokens = min(model.max_seq_length or 10**6, 10**6)  # a static model has no end
    return [text[: _LETTERS_PER_TOKEN * n_tokens] for text in texts]


def _prompt_of(model: Any) -> str | None:
    return model.prompts.get(model.default_prompt_name)
