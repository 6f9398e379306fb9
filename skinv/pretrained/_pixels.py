"""Bring files, PIL images and arrays to upright, 8-bit RGB."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .._core._optional import require


def as_rgb(item: Any, row: int) -> Any:
    pillow = require("PIL.Image", "pretrained", "ImageEncoder")
    with _naming(item, row):
        if getattr(item, "format", "") == "TIFF" and item.tile and not item.tell():
            item = item.filename or item  # it is still unread
        if isinstance(item, str | os.PathLike):
            # Given a name, Pillow maps a turned TIFF into memory with the wrong shape.
            with Path(item).expanduser().open("rb") as file:
                return _converted(pillow.open(file), pillow)
        if not isinstance(item, pillow.Image):
            item = pillow.fromarray(_eight_bits(np.asarray(item)))
        return _converted(item, pillow)


def content_of(item: Any, row: int) -> bytes:
    """Return bytes that tell images apart. A file is not decoded for that."""
    if isinstance(item, str | os.PathLike):
        with _naming(item, row):
            return b"file" + Path(item).expanduser().read_bytes()
    image = as_rgb(item, row)
    return str(image.size).encode() + image.tobytes()


@contextmanager
def _naming(item: Any, row: int) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # a decoder may raise nearly anything
        name = (
            item
            if isinstance(item, str | os.PathLike)
            else getattr(item, "filename", "")
        )
        subject = f"The image {str(name)!r} in row {row}" if name else f"Row {row}"
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else ValueError
        raise kind(
            f"{subject} of X can't be read: {error}. Mend it, or drop that row."
        ) from error


def _converted(image: Any, pillow: Any) -> Any:
    image = require("PIL.ImageOps", "pretrained", "").exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        pixels = np.asarray(image)
        # It opens some files of 16 bits as 32.
        is_deep = image.mode == "I" and pixels.min() >= 0 and 255 < pixels.max() < 2**16
        image = pillow.fromarray(
            _eight_bits(pixels.astype("u2") if is_deep else pixels)
        )
    if image.has_transparency_data:
        white = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _eight_bits(pixels: Any) -> Any:
    if pixels.ndim == 3 and pixels.shape[2] > 4 and pixels.shape[0] <= 4:
        pixels = np.moveaxis(pixels, 0, 2)
    is_grid = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    if not (is_grid and pixels.size and pixels.dtype.kind in "biuf"):
        raise ValueError(
            "it is no path, no PIL image and no array of pixels with up to 4 channels"
        )
    pixels = pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.dtype == np.uint8:
        return pixels
    white = 255
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        # Cameras and scanners store 12 or 14 bits in 16.
        white = next(2**n - 1 for n in (12, 14, 16) if pixels.max() < 2**n)
    elif pixels.dtype.kind in "bf" and pixels.max() <= 1:
        white = 1
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise ValueError(
            f"its values run from {pixels.min()} to {pixels.max()}, but must lie "
            "within 0 to 255, or 0 to 1 as floats, or be of the type uint16"
        )
    return np.rint(pixels.astype(np.float32) * (255 / white)).astype(np.uint8)
