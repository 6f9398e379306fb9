"""Find and read IDX files, the format that MNIST and its look-alikes come in."""

import gzip
import math
import struct
import zlib
from io import BufferedIOBase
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


def find_file(folder: Path, name: str) -> Path | None:
    """Look for one of `FILE_NAMES` under its usual spellings and subfolders."""
    candidates = (
        folder / subfolder / (spelling + suffix)
        for subfolder in _SUBFOLDERS
        for spelling in (name, name.replace("-idx", ".idx"))
        for suffix in ("", ".gz")
    )
    return next((path for path in candidates if path.is_file()), None)


def open_content(path: Path) -> BufferedIOBase:
    # By content, not by suffix: browsers unpack a download and keep its name.
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzipped else path.open("rb")


def read_idx(path: Path, n_dims: int) -> NDArray[np.uint8]:
    """Read an array of unsigned bytes, never allocating on the header's word."""
    try:
        with open_content(path) as file:
            return _parse(file, n_dims)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is not a valid IDX file: {error}. Replace it with a fresh copy."
        ) from error


def _parse(file: BufferedIOBase, n_dims: int) -> NDArray[np.uint8]:
    if file.read(4) != bytes([0, 0, 8, n_dims]):
        kind = "labels" if n_dims == 1 else "images"
        raise ValueError(f"it does not start with the magic number of {kind}")
    header = file.read(4 * n_dims)
    if len(header) < 4 * n_dims:
        raise ValueError("it is truncated within its header")
    shape = struct.unpack(f">{n_dims}I", header)
    size = math.prod(shape)
    if not 0 < size <= _MAX_BYTES:
        raise ValueError(f"its header declares shape {shape}: empty, or over 1 GiB")
    content = bytearray()
    while len(content) <= size and (chunk := file.read(_CHUNK_BYTES)):
        content += chunk
    if len(content) < size:
        raise ValueError(f"it is truncated to {len(content)} of {size} bytes")
    if len(content) > size:
        raise ValueError(f"it is longer than the {size} bytes its header declares")
    return np.frombuffer(content, dtype=np.uint8).reshape(shape)


def read_digits(paths: list[Path]) -> Bunch:
    """Read the four files, given in the order of `FILE_NAMES`."""
    train, test = _read_part(*paths[:2]), _read_part(*paths[2:])
    if train.images.shape[1:] != test.images.shape[1:]:
        raise ValueError(
            f"The images in {paths[0]} are {train.images.shape[1:]}, but those in "
            f"{paths[2]} are {test.images.shape[1:]}. Use files of one data set."
        )
    return Bunch(train=train, test=test)


def _read_part(images_path: Path, labels_path: Path) -> Bunch:
    labels, images = read_idx(labels_path, 1), read_idx(images_path, 3)
    if len(images) != len(labels):
        raise ValueError(
            f"{images_path} holds {len(images)} images, but {labels_path} holds "
            f"{len(labels)} labels. Use files of one data set."
        )
    if labels.max() > 9:
        raise ValueError(
            f"{labels_path} holds labels up to {labels.max()}. Use a data set with "
            "the ten classes 0 to 9."
        )
    return Bunch(images=images, labels=labels.astype(np.int64))


def read_folder(folder: Path) -> Bunch:
    found = {name: find_file(folder, name) for name in FILE_NAMES}
    if missing := [name for name, path in found.items() if path is None]:
        raise FileNotFoundError(
            f"{folder} lacks {', '.join(missing)}. Put these IDX files there, "
            "gzipped or not."
        )
    return read_digits([path for path in found.values() if path is not None])
