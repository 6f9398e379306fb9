"""`ImageEncoder`, which embeds images with a pretrained Hugging Face model.

Its base class has `fit`, `transform` and the cache. This file loads the model, prepares
the pixels for it, and runs it.

A `Source` identifies one version of one model, on the Hugging Face hub or in a folder.
The base class's `_source` returns the encoder's `Source`, and its `_device` returns the
torch device. `items` holds the images of X, and `rows` holds positions in `items`. An
`_ImageBackbone` is a torch module that maps a batch of pixels to embeddings.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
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
from .._core._types import Floats32, MatrixLike
from ._backbones import _ImageBackbone, unfreeze_last_blocks
from ._base import BaseEncoder, Items, one_column
from ._pixels import as_rgb, content_of
from ._source import Source, loading

# This number is part of the cache's keys. Increase it whenever a change in how images
# are read changes their pixels, so that older embeddings are not reused.
_PIXELS_VERSION = 2


@lru_cache(maxsize=2)  # enough to compare two models, without keeping many in memory
def _load(source: Source, device: torch.device) -> tuple[Any, _ImageBackbone]:
    """Return the model's image processor, which resizes and scales, and the model."""
    # `require` imports a module, or says that the extra "pretrained" must be installed.
    transformers = require("transformers", "pretrained", "ImageEncoder")
    processors = require(
        "transformers.models.auto.image_processing_auto", "pretrained", "ImageEncoder"
    )
    # Weights that were made in inference mode could never be fine-tuned. `loading` adds
    # advice to any error, and keeps progress bars out of logs.
    with loading(source.name), torch.inference_mode(False):
        # Always resize with Pillow. By default the processor would use torchvision if
        # that is installed, and the features would then differ between machines.
        processor = processors.AutoImageProcessor.from_pretrained(
            source.name, backend="pil", **source.loader_options
        )
        model, loading_info = transformers.AutoModel.from_pretrained(
            source.name, output_loading_info=True, **source.loader_options
        )
    # A classifier's checkpoint may lack the pooling layer. That layer then has random
    # weights, and must not be used.
    has_pooler = not any("pooler" in key for key in loading_info["missing_keys"])
    return processor, _ImageBackbone(model, has_pooler).float().eval().to(device)


def _resize_options(processor: Any, size: int | None) -> dict[str, dict[str, int]]:
    """Return the arguments that make an image processor give this size."""
    if size is None:
        return {}
    square = {"height": size, "width": size}
    options = {"size": square}
    if dict(processor.size).get("shortest_edge"):  # this processor keeps proportions
        options["size"] = {"shortest_edge": size}
    if processor.crop_size:
        options["crop_size"] = square
    return options


@dataclass(eq=False, repr=False)
class ImageEncoder(BaseEncoder):
    """Turn images into features with a pretrained model.

    Each image is prepared as the model's own configuration says.

    X holds paths, PIL images or arrays, of any sizes. An array has the shape (height,
    width), or a further first or last axis of up to four channels. Its values run from
    0 to 255, or to 1 as floats, or to 65,535 as uint16. Images are turned upright by
    their EXIF data, and transparent pixels become white. It needs the extra
    ``skinv[pretrained]``.

    Parameters
    ----------
    model : str or path-like, default="facebook/dinov2-small"
        A model's name on the Hugging Face hub, or a folder. The embedding is its pooled
        output, or else the output for its first token.
    size : int, default=None
        The side in pixels of the square that the model sees. None is the model's own.
        Half the size is about four times as fast, and less accurate.
    batch_size : int, default=32
    device : str, default="auto"
    cache : path-like, default=None
    revision : str, default=None
    trust_remote_code : bool, default=False
    verbose : bool, default=False
        As in `TextEncoder`, the last six parameters set the number of rows in a forward
        pass, the torch device, a folder in which to keep embeddings, the model's
        version on the hub, whether the model may run its own code, and a progress bar.

    Attributes
    ----------
    revision_ : str
        The exact version of the model: a commit on the hub, or a digest of the folder.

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

    def preprocess(self, X: MatrixLike) -> Floats32:
        """Return the pixels that `backbone` takes, as (rows, 3, height, width)."""
        items = self._read_items(X)
        source = self._source()
        rows = np.arange(len(items))
        batches = gen_batches(len(items), self.batch_size)
        pixels = [self._pixels(source, items, rows[batch]) for batch in batches]
        return np.concatenate(pixels)

    def backbone(self, n_blocks: int = 1) -> nn.Module:
        """Return a copy of the model to fine-tune, frozen but for its last blocks.

        Pass it as the encoder of `skinv.InvariantNetClassifier`, and train that on the
        output of `preprocess`.
        """
        _, network = _load(self._source(), self._device())
        return unfreeze_last_blocks(deepcopy(network).cpu(), n_blocks)

    def _pixels(self, source: Source, items: Items, rows: Iterable[int]) -> Tensor:
        """Read and prepare these rows' images, as (rows, 3, height, width)."""
        processor, _ = _load(source, self._device())
        options = _resize_options(processor, self.size)
        pixels = []
        # The images are prepared one at a time, so that no batch of large photographs
        # is held at full size.
        for row in rows:
            image = as_rgb(items[row], row)
            prepared = processor(image, return_tensors="pt", **options)
            pixels.append(prepared["pixel_values"])
        return torch.cat(pixels)

    def _read_items(self, X: MatrixLike) -> Items:
        """Check that X has one image in each row, and return the images."""
        return one_column(X, "image")

    def _content(self, items: Items, row: int) -> bytes:
        """Return the bytes by which the cache recognises a row's image."""
        return content_of(items[row], row)

    def _cache_namespace(self, source: Source) -> str:
        """Add the settings that affect the pixels to the text in the cache's keys."""
        return f"{super()._cache_namespace(source)} {self.size} {_PIXELS_VERSION}"

    def _embed(self, source: Source, items: Items, rows: Iterable[int]) -> Floats32:
        """Return these rows' embeddings, with the shape (rows, features)."""
        device = self._device()
        _, network = _load(source, device)
        pixels = self._pixels(source, items, rows).to(device)
        return network(pixels).cpu().numpy()

    def _n_features(self) -> int:
        """Return the length of an embedding."""
        # Models name this setting in many ways, so embed a black image and count.
        black = np.zeros((32, 32))  # any size will do, as the image is resized
        with torch.no_grad():
            return self._embed(self._source(), items=[black], rows=[0]).shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
