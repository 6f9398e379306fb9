"""Images as the embeddings of a vision model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils import Tags, gen_batches
from torch import Tensor, nn

from .._core._optional import require
from .._core._sklearn import Interval
from .._core._types import Floats32
from ._backbones import _ImageBackbone, thaw_last_blocks
from ._base import BaseEncoder, one_column
from ._pixels import as_rgb, content_of
from ._source import Source, loading


@lru_cache(maxsize=2)
def _load(source: Source, device: torch.device) -> tuple[Any, _ImageBackbone]:
    library = require("transformers", "pretrained", "ImageEncoder")
    processors = require(
        "transformers.models.auto.image_processing_auto", "pretrained", "ImageEncoder"
    )
    with loading(source.name), torch.inference_mode(False):
        # With Pillow always, so that installing torchvision changes no feature.
        processor = processors.AutoImageProcessor.from_pretrained(
            source.name, backend="pil", **source.options
        )
        model, loaded = library.AutoModel.from_pretrained(
            source.name, output_loading_info=True, **source.options
        )
    # A classifier's checkpoint may lack the pooling layer, which is then random.
    has_pooler = not any("pooler" in key for key in loaded["missing_keys"])
    return processor, _ImageBackbone(model, has_pooler).float().eval().to(device)


@dataclass(eq=False, repr=False)
class ImageEncoder(BaseEncoder):
    """Turn images into features with a pretrained model.

    Each image is prepared as the model's own configuration says.

    X holds paths, PIL images or arrays, of any sizes. An array is (height, width), with
    up to four channels before or after. It runs from 0 to 255, or to 1 as floats, or to
    65,535 as uint16. Images are turned upright by their EXIF data, and what is
    transparent becomes white. It needs the extra ``skinv[pretrained]``.

    Parameters
    ----------
    model : str or path-like, default="facebook/dinov2-small"
        A model's name on the Hugging Face hub, or a folder. The embedding is its pooled
        output, or else that of its first token.
    size : int, default=None
        The side in pixels of the square that the model sees. None is the model's own.
        Halving it is about four times as fast, and less accurate.
    batch_size : int, default=32
    device : str, default="auto"
    cache : path-like, default=None
    revision : str, default=None
    trust_remote_code : bool, default=False
    verbose : bool, default=False
        These are as in `TextEncoder`.

    Attributes
    ----------
    revision_ : str
        See `TextEncoder`.

    See Also
    --------
    TextEncoder : The same for texts.
    skinv.datasets.load_image_folders : Lists the files of several environments.

    References
    ----------
    Oquab et al., "DINOv2: learning robust visual features without supervision", 2024.

    Examples
    --------
    >>> from skinv.pretrained import ImageEncoder
    >>> ImageEncoder().fit_transform(["cat.jpg", "dog.png"]).shape  # doctest: +SKIP
    (2, 384)
    """

    model: str | os.PathLike[str] = "facebook/dinov2-small"
    size: int | None = field(default=None, kw_only=True)

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseEncoder._parameter_constraints,
        "size": [Interval(Integral, 16, 4096, closed="both"), None],
    }

    def preprocess(self, X: Any) -> Floats32:
        """Return the pixels that `backbone` takes, as (rows, 3, height, width)."""
        items, source = self._items(X), self._source()
        rows = np.arange(len(items))
        batches = gen_batches(len(items), self.batch_size)
        return np.concatenate([self._pixels(source, items, rows[b]) for b in batches])

    def backbone(self, n_blocks: int = 1) -> nn.Module:
        """Return a copy of the model to fine-tune, frozen but for its last blocks.

        It is an encoder for `skinv.InvariantNetClassifier`, of `preprocess`'s output.
        """
        _, network = _load(self._source(), self._device())
        return thaw_last_blocks(deepcopy(network).cpu(), n_blocks)

    def _pixels(self, source: Source, items: Any, rows: Any) -> Tensor:
        processor, _ = _load(source, self._device())
        options: dict[str, Any] = {}
        if self.size:
            square = {"height": self.size, "width": self.size}
            keeps_shape = dict(processor.size).get("shortest_edge")
            size = {"shortest_edge": self.size} if keeps_shape else square
            options = {"size": size} | (
                {"crop_size": square} if processor.crop_size else {}
            )
        # One at a time, so that no batch of large photographs is held at full size.
        images = (as_rgb(items[row], row) for row in rows)
        parts = [processor(each, return_tensors="pt", **options) for each in images]
        return torch.cat([part["pixel_values"] for part in parts])

    def _items(self, X: Any) -> Any:
        return one_column(X, "image")

    def _content(self, items: Any, row: int) -> bytes:
        return content_of(items[row], row)

    def _identity(self, source: Source) -> str:
        # The last part counts the changes in how pixels are read.
        return f"{super()._identity(source)} {self.size} 2"

    def _embed(self, source: Source, items: Any, rows: Sequence[int]) -> Any:
        _, network = _load(source, device := self._device())
        return network(self._pixels(source, items, rows).to(device)).cpu().numpy()

    def _width(self) -> int:
        with torch.no_grad():
            return self._embed(self._source(), np.zeros((1, 32, 32)), [0]).shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
