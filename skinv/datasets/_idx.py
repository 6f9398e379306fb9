"""Find and read IDX files, the format that MNIST and its look-alikes come in."""

import gzip
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch

FILE_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_SUBFOLDERS = ("", "mnist", "MNIST/raw", "raw")
_MAX_BYTES = 2**30
_CHUNK_BYTES = 2**22


def find_file(folder: Path, name: str, *, search: bool = False) -> Path | None:
    """Look for one of `FILE_NAMES` under its usual spellings and subfolders.

    With `search`, torchvision's folder of any data set will do, if there is only one.
    """
    # torchvision leaves Name/raw, and unzipping puts a folder inside one of its name.
    subfolders = (*_SUBFOLDERS, folder.resolve().name, "mnist/mnist")
    places = [folder / subfolder for subfolder in subfolders]
    if search and len(raws := list(folder.glob("*/raw"))) == 1:
        places += raws
    spellings = name, name.replace("-idx", ".idx")
    candidates = (
        path
        for place in places
        for spelling, suffix in product(spellings, ("", ".gz"))
        for path in (
            place / f"{spelling}{suffix}",
            *(place / s / spelling for s in spellings),
        )
    )
    return next((path for path in candidates if path.is_file()), None)


def open_content(path: Path) -> BufferedIOBase:
    # By content, not by suffix: browsers unpack a download and keep its name.
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzipped else path.open("rb")


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    try:
        with open_content(path) as file:
            yield file
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is not a valid IDX file: {error}. Replace it with a fresh copy."
        ) from error


def _read_shape(path: Path, n_dims: int) -> tuple[int, ...]:
    with _opened(path) as file:
        if file.read(4) != bytes([0, 0, 8, n_dims]):
            kind = "labels" if n_dims == 1 else "images"
            raise ValueError(f"it does not start with the magic number of {kind}")
        header = file.read(4 * n_dims)
        if len(header) < 4 * n_dims:
            raise ValueError("it is truncated within its header")
        shape = struct.unpack(f">{n_dims}I", header)
        if not 0 < math.prod(shape) <= _MAX_BYTES:
            raise ValueError(f"its header declares shape {shape}: empty, or over 1 GiB")
        return shape


def _read_values(path: Path, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Read the unsigned bytes after the header, never allocating on its word."""
    size, content = math.prod(shape), bytearray()
    with _opened(path) as file:
        file.seek(4 + 4 * len(shape))
        while len(content) <= size and (chunk := file.read(_CHUNK_BYTES)):
            content += chunk
        if len(content) < size:
            raise ValueError(f"it is truncated to {len(content)} of {size} bytes")
        if len(content) > size:
            raise ValueError(f"it is longer than the {size} bytes its header declares")
    return np.frombuffer(content, dtype=np.uint8).reshape(shape)


def read_digits(paths: list[Path]) -> Bunch:
    """Read the four files, given in the order of `FILE_NAMES`."""
    # The headers must agree before any content is read.
    shapes = list(map(_read_shape, paths, (3, 1, 3, 1)))
    for i in (0, 2):
        if shapes[i][0] != shapes[i + 1][0]:
            raise ValueError(
                f"{paths[i]} declares {shapes[i][0]} images, but {paths[i + 1]} "
                f"declares {shapes[i + 1][0]} labels. One is damaged or truncated, or "
                "of another data set. Use files of one data set."
            )
    if shapes[0][1:] != shapes[2][1:]:
        raise ValueError(
            f"The images in {paths[0]} are {shapes[0][1:]}, but those in {paths[2]} "
            f"are {shapes[2][1:]}. Use files of one data set."
        )
    parts = Bunch()
    for name, i in ("train", 0), ("test", 2):
        labels = _read_values(paths[i + 1], shapes[i + 1])
        if labels.max() > 9:
            raise ValueError(
                f"{paths[i + 1]} holds labels up to {labels.max()}. Use a data set "
                "with the ten classes 0 to 9."
            )
        images = _read_values(paths[i], shapes[i])
        parts[name] = Bunch(images=images, labels=labels.astype(np.int64))
    return parts


def read_folder(folder: Path) -> Bunch:
    found = {name: find_file(folder, name, search=True) for name in FILE_NAMES}
    if missing := [name for name, path in found.items() if path is None]:
        if len(raws := sorted(folder.glob("*/raw"))) > 1:
            names = ", ".join(raw.parent.name for raw in raws)
            raise FileNotFoundError(
                f"{folder} holds several data sets ({names}). Pass the folder of one."
            )
        raise FileNotFoundError(
            f"{folder} lacks {', '.join(missing)}. Put these IDX files there, "
            "gzipped or not."
        )
    return read_digits([path for path in found.values() if path is not None])
