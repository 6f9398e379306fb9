"""Read an image file, a PIL image or an array as an upright, 8-bit RGB image.

`ImageEncoder` calls this for each row of X. The functions take the row's number only to
name it in an error.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._core._optional import require

if TYPE_CHECKING:
    from PIL.Image import Image

# A path, a PIL image, or anything that NumPy can turn into an array of pixels.
ImageLike = Any

_MAX_CHANNELS = 4  # red, green, blue and alpha


def _pillow(module: str) -> ModuleType:
    """Import a module of Pillow, or ask the user to install ``skinv[pretrained]``."""
    return require(f"PIL.{module}", "pretrained", "ImageEncoder")


def as_rgb(item: ImageLike, row: int) -> Image:
    """Return the item as an upright RGB image."""
    pillow = _pillow("Image")
    with _errors_name_the_row(item, row):
        # Given a file's name, Pillow maps a rotated TIFF into memory with the wrong
        # shape. So Pillow is always given an open file instead. A TIFF that the user
        # has opened but not yet decoded is opened again in that way.
        if _is_unread_tiff(item) and item.filename:
            item = item.filename
        if isinstance(item, str | os.PathLike):
            with Path(item).expanduser().open("rb") as file:
                return _upright_rgb(pillow.open(file))
        if not isinstance(item, pillow.Image):
            item = pillow.fromarray(_as_uint8(np.asarray(item)))
        return _upright_rgb(item)


def content_of(item: ImageLike, row: int) -> bytes:
    """Return bytes that identify the image in the cache. A file is not decoded."""
    if isinstance(item, str | os.PathLike):
        with _errors_name_the_row(item, row):
            return b"file" + Path(item).expanduser().read_bytes()
    image = as_rgb(item, row)
    return str(image.size).encode() + image.tobytes()


def _is_unread_tiff(item: ImageLike) -> bool:
    """Return whether this is the first page of a TIFF that Pillow has yet to decode."""
    if getattr(item, "format", None) != "TIFF":
        return False
    # Pillow's `tile` lists the data still to decode, and `tell` gives the page's
    # number.
    return bool(item.tile) and item.tell() == 0


@contextmanager
def _errors_name_the_row(item: ImageLike, row: int) -> Iterator[None]:
    """Add the row, and the file's name if there is one, to any error in reading."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # a decoder may raise nearly anything
        name = getattr(item, "filename", "")
        if isinstance(item, str | os.PathLike):
            name = item
        subject = f"The image {str(name)!r} in row {row}" if name else f"Row {row}"
        message = f"{subject} of X can't be read: {error}. Mend it, or drop that row."
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(message) from error
        raise ValueError(message) from error


def _upright_rgb(image: Image) -> Image:
    """Rotate as the EXIF data says, scale to 8 bits, and lay the image on white."""
    pillow = _pillow("Image")
    image = _pillow("ImageOps").exif_transpose(image)
    # Pillow's modes "I" (integer) and "F" (float) have 16 or 32 bits for each pixel.
    # Pillow's own conversion to RGB would clip their values at 255.
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
        # Pillow opens some files of 16 bits in its 32-bit mode.
        if image.mode == "I" and pixels.min() >= 0 and 255 < pixels.max() < 2**16:
            pixels = pixels.astype(np.uint16)
        image = pillow.fromarray(_as_uint8(pixels))
    if image.has_transparency_data:
        white = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _as_uint8(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Return values of 0 to 255, as (height, width) or (height, width, channels)."""
    if pixels.ndim == 3 and pixels.shape[0] <= _MAX_CHANNELS < pixels.shape[2]:
        pixels = np.moveaxis(pixels, 0, 2)  # the channels came first, as in torch
    has_channels = pixels.ndim == 3 and pixels.shape[2] <= _MAX_CHANNELS
    has_image_shape = pixels.size > 0 and (pixels.ndim == 2 or has_channels)
    is_numeric = pixels.dtype.kind in "biuf"  # boolean, integer, unsigned or float
    if not has_image_shape or not is_numeric:
        raise ValueError(
            "it is no path, no PIL image and no array of pixels with up to 4 channels"
        )
    if has_channels and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if pixels.dtype == np.uint8:
        return pixels

    white = _white_level(pixels)
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise ValueError(
            f"its values run from {pixels.min()} to {pixels.max()}, but must lie "
            "within 0 to 255, or 0 to 1 as floats, or be of the type uint16"
        )
    return np.rint(pixels.astype(np.float32) * (255 / white)).astype(np.uint8)


def _white_level(pixels: NDArray[Any]) -> int:
    """Guess the value that stands for white, from the type and the largest value."""
    brightest = pixels.max()
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:  # uint16
        # Cameras and scanners often use only 12 or 14 of the 16 bits.
        for n_bits in (12, 14):
            if brightest < 2**n_bits:
                return 2**n_bits - 1
        return 2**16 - 1
    if pixels.dtype.kind in "bf" and brightest <= 1:  # booleans, or floats up to 1
        return 1
    return 255
