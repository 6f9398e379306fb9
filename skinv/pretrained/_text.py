"""`TextEncoder`, which embeds texts with a model of sentence-transformers.

Its base class has `fit`, `transform` and the cache. This file loads the model, checks
and tokenises the texts, and runs the model.

A `Source` identifies one version of one model, on the Hugging Face hub or in a folder.
The base class's `_source` returns the encoder's `Source`, and its `_device` returns the
torch device. `items` holds the texts of X, and `rows` holds positions in `items`. A
*static* model only averages fixed word vectors, and has no transformer.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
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
from .._core._types import Floats32, Indices, MatrixLike
from ._backbones import PADDING, _TextBackbone, unfreeze_last_blocks
from ._base import BaseEncoder, Items, one_column
from ._source import Source, loading

# This alias stands for the class in sentence-transformers. That library is optional, so
# the class can't be imported here.
SentenceTransformer = Any

# A tokenizer reads all of a text before it cuts it. To save that time, a text is first
# cut to this many characters for each token that the model takes. An ordinary token has
# far fewer characters, so the cut removes nothing that the model would have read.
_CHARACTERS_PER_TOKEN = 100
# The number of tokens that is assumed for a static model, which has no limit of its
# own.
_MAX_TOKENS = 10**6
# A tokenizer stores the settings of each call in itself, so only one thread at a time
# may use it.
_LOCK = threading.Lock()


@lru_cache(maxsize=2)  # enough to compare two models, without keeping many in memory
def _load(source: Source, device: torch.device) -> SentenceTransformer:
    """Load the model onto the device, in float32 and in evaluation mode."""
    # `require` imports a module, or says that the extra "pretrained" must be installed.
    library = require("sentence_transformers", "pretrained", "TextEncoder")
    # Weights that were made in inference mode could never be fine-tuned. `loading` adds
    # advice to any error, and keeps progress bars out of logs.
    with loading(source.name), torch.inference_mode(False):
        model = library.SentenceTransformer(
            source.name, device=str(device), **source.loader_options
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
        The number of rows in one forward pass of the model.
    device : str, default="auto"
        "auto" takes a CUDA device if there is one.
    cache : path-like, default=None
        A folder in which to keep embeddings, by their row's content and the model's
        revision. A hyperparameter search then embeds each row once, and a killed run
        resumes.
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

    # A batch of texts is quick, so the cache is written only after several.
    _batches_per_chunk: ClassVar[int] = 8

    def preprocess(self, X: MatrixLike) -> NDArray[np.int64]:
        """Return the token ids that `backbone` takes, padded to the model's length."""
        model = self._model_to_fine_tune()
        texts = _truncate(model, self._read_items(X))
        result = np.full((len(texts), model.max_seq_length), PADDING)
        positions = np.arange(model.max_seq_length)
        for rows in gen_batches(len(texts), self.batch_size):
            with _LOCK:
                tokens = model.preprocess(texts[rows], prompt=_default_prompt(model))
            # A tokenizer may pad on either side. In the result the tokens always come
            # first, so each row's tokens are copied into its leftmost positions.
            is_token = tokens["attention_mask"].numpy() > 0
            is_filled = positions < is_token.sum(axis=1, keepdims=True)
            result[rows][is_filled] = tokens["input_ids"].numpy()[is_token]
        return result

    def backbone(self, n_blocks: int = 1) -> nn.Module:
        """Return a copy of the model to fine-tune, frozen but for its last blocks.

        Pass it as the encoder of `skinv.InvariantNetClassifier`, and train that on the
        output of `preprocess`.
        """
        model = deepcopy(self._model_to_fine_tune()).cpu()
        # The prompt is the same for every text, so tokenising an empty text gives the
        # prompt's length. The model needs that length to leave the prompt out when it
        # averages over the tokens.
        tokens = model.preprocess([""], prompt=_default_prompt(model))
        about_prompt = {}
        if "prompt_length" in tokens:
            about_prompt["prompt_length"] = tokens["prompt_length"]
        # `_TextBackbone` is a torch module from token ids to embeddings. `truncate_dim`
        # is the number of features that the model keeps, or None for all of them.
        backbone = _TextBackbone(model, about_prompt, width=model.truncate_dim)
        return unfreeze_last_blocks(backbone, n_blocks)

    def _model_to_fine_tune(self) -> SentenceTransformer:
        """Return the loaded model, or raise if it is static and can't be fine-tuned."""
        model = _load(self._source(), self._device())
        if _is_static(model):
            raise ValueError(
                f"{self.model} is a static model, which has no blocks to fine-tune. "
                "Train on the output of transform, or choose a transformer."
            )
        return model

    def _read_items(self, X: MatrixLike) -> list[str]:
        """Check that X has one text in each row, and return the texts as strings."""
        items = one_column(X, "text")
        # Unlike `np.array`, `np.fromiter` keeps a nested list as a single entry.
        values = np.fromiter(items, dtype=object, count=len(items))
        for row, value in enumerate(values):
            if isinstance(value, bytes) or np.ndim(value) > 0:
                raise TypeError(
                    f"Row {row} of X is of type {type(value).__name__}. Pass strings."
                )
        missing = is_missing(values)
        # One text may happen to be a number, but several numbers mean a wrong column.
        present = values[~missing]
        if len(present) > 1 and all(isinstance(value, Number) for value in present):
            raise TypeError("X holds only numbers. Pass the column of texts.")
        values[missing] = ""
        # A text that was cut in the middle of an emoji can hold half of a surrogate
        # pair, which UTF-8 can't encode. Such characters are replaced by "?".
        return [str(value).encode(errors="replace").decode() for value in values]

    def _embedding_order(self, items: Items) -> Indices:
        """Return the row numbers, from the longest text to the shortest."""
        # A batch is padded to its longest text, so batches of like lengths are faster.
        return np.argsort([-len(text) for text in items], kind="stable")

    def _content(self, items: Items, row: int) -> bytes:
        """Return the bytes by which the cache recognises a row's text."""
        return items[row].encode()

    def _embed(self, source: Source, items: Items, rows: Iterable[int]) -> Floats32:
        """Return these rows' embeddings, with the shape (rows, features)."""
        with _LOCK:
            model = _load(source, self._device())
            texts = _truncate(model, [items[row] for row in rows])
            return model.encode(
                texts, batch_size=self.batch_size, show_progress_bar=False
            )

    def _n_features(self) -> int:
        """Return the length of an embedding, by embedding row 0 of one empty text."""
        return self._embed(self._source(), [""], [0]).shape[1]


def _is_static(model: SentenceTransformer) -> bool:
    """Return whether the model only averages fixed word vectors, with no transformer.

    Such a model is recognised by having no limit on a text's length.
    """
    return not model.max_seq_length or not np.isfinite(model.max_seq_length)


def _truncate(model: SentenceTransformer, texts: list[str]) -> list[str]:
    """Drop the ends of very long texts, which the model would never reach."""
    n_tokens = _MAX_TOKENS
    if not _is_static(model):
        n_tokens = min(model.max_seq_length, _MAX_TOKENS)
    return [text[: _CHARACTERS_PER_TOKEN * n_tokens] for text in texts]


def _default_prompt(model: SentenceTransformer) -> str | None:
    """Return the text that the model puts before every input, if it has one."""
    return model.prompts.get(model.default_prompt_name)
