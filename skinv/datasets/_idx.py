"""Find and read IDX files, the format that MNIST and its look-alikes come in.

A file starts with a magic number of four bytes: 0, 0, a code for the values' type, and
the number of dimensions. The shape follows as big-endian 32-bit integers, and then the
values. `fetch_mnist` and the makers of coloured digits call this module.
"""

import gzip
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch

FILE_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_UNSIGNED_BYTE = 8  # the format's code for the only type that is read
_GZIP_MAGIC = b"\x1f\x8b"
# A header that declares more bytes than this is taken as damaged. MNIST's largest file
# has 47 MB.
_MAX_BYTES = 2**30
# The size of one read, and so the most that is read past a file's declared end.
_CHUNK_BYTES = 2**22


class _IdxFile(NamedTuple):
    path: Path
    shape: tuple[int, ...]  # as its header declares


def find_file(folder: Path, name: str, *, any_dataset: bool = False) -> Path | None:
    """Look for one of `FILE_NAMES` under its usual spellings and subfolders.

    torchvision keeps a data set in ``Name/raw``. With `any_dataset`, the name need not
    be MNIST, so long as there is only one such folder.
    """
    # Unzipping often puts a folder inside another of the same name.
    own_name = folder.resolve().name
    subfolders = ("", "mnist", "MNIST/raw", "raw", own_name, "mnist/mnist")
    places = [folder / subfolder for subfolder in subfolders]
    if any_dataset:
        raw_folders = list(folder.glob("*/raw"))
        if len(raw_folders) == 1:
            places += raw_folders
    for place in places:
        for path in _usual_paths(place, name):
            if path.is_file():
                return path
    return None


def _usual_paths(place: Path, name: str) -> Iterator[Path]:
    """Yield the paths that one file may have in one folder, the preferred first."""
    spellings = (name, name.replace("-idx", ".idx"))
    for spelling in spellings:
        yield place / spelling
        for folder_name in spellings:  # unpacked into a folder of its own
            yield place / folder_name / spelling
        yield place / f"{spelling}.gz"


def open_content(path: Path) -> BufferedIOBase:
    """Open a file for reading, and decompress it if it is gzipped."""
    # The first bytes decide, and not the suffix, because a browser may unpack a
    # download and keep its name.
    with path.open("rb") as file:
        is_gzipped = file.read(2) == _GZIP_MAGIC
    if is_gzipped:
        return gzip.open(path)
    return path.open("rb")


@contextmanager
def _reading(path: Path) -> Iterator[BufferedIOBase]:
    """Open a file, and add its name and the fix to any error about its content."""
    try:
        with open_content(path) as file:
            yield file
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is not a valid IDX file: {error}. Replace it with a fresh copy."
        ) from error


def _read_header(path: Path, n_dims: int) -> _IdxFile:
    """Check a file's magic number and read its shape, without reading its values.

    `n_dims` is 3 for a file of images, and 1 for a file of labels.
    """
    with _reading(path) as file:
        if file.read(4) != bytes([0, 0, _UNSIGNED_BYTE, n_dims]):
            kind = "labels" if n_dims == 1 else "images"
            raise ValueError(f"it does not start with the magic number of {kind}")
        header = file.read(4 * n_dims)
        if len(header) < 4 * n_dims:
            raise ValueError("it is truncated within its header")
        shape = struct.unpack(f">{n_dims}I", header)
        if not 0 < math.prod(shape) <= _MAX_BYTES:
            raise ValueError(f"its header declares shape {shape}: empty, or over 1 GiB")
        return _IdxFile(path, shape)


def _read_values(idx: _IdxFile) -> NDArray[np.uint8]:
    """Read the values after the header, and check that they fill its shape."""
    size = math.prod(idx.shape)
    # The content is read in chunks, so that a damaged header with a huge shape can't
    # cause a huge allocation.
    content = bytearray()
    with _reading(idx.path) as file:
        file.seek(4 + 4 * len(idx.shape))  # skip the magic number and the shape
        while len(content) <= size:
            chunk = file.read(_CHUNK_BYTES)
            if not chunk:
                break
            content += chunk
        if len(content) < size:
            raise ValueError(f"it is truncated to {len(content)} of {size} bytes")
        if len(content) > size:
            raise ValueError(f"it is longer than the {size} bytes its header declares")
    return np.frombuffer(content, dtype=np.uint8).reshape(idx.shape)


def _check_same_length(images: _IdxFile, labels: _IdxFile) -> None:
    if images.shape[0] != labels.shape[0]:
        raise ValueError(
            f"{images.path} declares {images.shape[0]} images, but {labels.path} "
            f"declares {labels.shape[0]} labels. One is damaged or truncated, or "
            "of another data set. Use files of one data set."
        )


def _read_split(images: _IdxFile, labels: _IdxFile) -> Bunch:
    """Return the `images` and `labels` of one split, whose labels must be 0 to 9."""
    digits = _read_values(labels)
    if digits.max() > 9:
        raise ValueError(
            f"{labels.path} holds labels up to {digits.max()}. Use a data set "
            "with the ten classes 0 to 9."
        )
    return Bunch(images=_read_values(images), labels=digits.astype(np.int64))


def read_digits(paths: list[Path]) -> Bunch:
    """Read the four files, given in the order of `FILE_NAMES`.

    Returns ``train`` and ``test``, each with ``images`` and ``labels``.
    """
    train_images = _read_header(paths[0], n_dims=3)
    train_labels = _read_header(paths[1], n_dims=1)
    test_images = _read_header(paths[2], n_dims=3)
    test_labels = _read_header(paths[3], n_dims=1)
    # Compare the headers first, so that no large file is read in vain.
    _check_same_length(train_images, train_labels)
    _check_same_length(test_images, test_labels)
    if train_images.shape[1:] != test_images.shape[1:]:
        raise ValueError(
            f"The images in {train_images.path} are {train_images.shape[1:]}, but "
            f"those in {test_images.path} are {test_images.shape[1:]}. Use files of "
            "one data set."
        )
    return Bunch(
        train=_read_split(train_images, train_labels),
        test=_read_split(test_images, test_labels),
    )


def read_folder(folder: Path) -> Bunch:
    """Find the four files in a folder, and read them as `read_digits` does."""
    paths = []
    missing = []
    for name in FILE_NAMES:
        path = find_file(folder, name, any_dataset=True)
        if path is None:
            missing.append(name)
        else:
            paths.append(path)
    if not missing:
        return read_digits(paths)

    datasets = [raw.parent.name for raw in sorted(folder.glob("*/raw"))]
    if len(datasets) > 1:
        raise FileNotFoundError(
            f"{folder} holds several data sets ({', '.join(datasets)}). Pass the "
            "folder of one."
        )
    raise FileNotFoundError(
        f"{folder} lacks {', '.join(missing)}. Put these IDX files there, "
        "gzipped or not."
    )
