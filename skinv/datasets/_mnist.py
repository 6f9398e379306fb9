"""Download the MNIST digits, and verify their checksums on every load.

`make_cmnist` and `make_10cmnist` call this for their default source.
"""

import gzip
import hashlib
import os
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from sklearn.utils import Bunch

from .._core._files import atomically
from ._home import TIMEOUT, get_data_home
from ._idx import FILE_NAMES, find_file, open_content, read_digits

_MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
# Checksums of the decompressed content, since copies differ in their compression.
_SHA256 = {
    "train-images-idx3-ubyte": (
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"
    ),
    "train-labels-idx1-ubyte": (
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"
    ),
    "t10k-images-idx3-ubyte": (
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"
    ),
    "t10k-labels-idx1-ubyte": (
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"
    ),
}
_MAX_BYTES = 50_000_000  # the most that is read of a file; the largest has 47 MB


def fetch_mnist(
    *, data_home: str | os.PathLike[str] | None = None, download_if_missing: bool = True
) -> Bunch:
    """Load the MNIST handwritten digits, and download them if they are missing.

    They are by LeCun, Cortes and Burges, under the licence CC BY-SA 3.0.

    Parameters
    ----------
    data_home : path-like, default=None
        The files live in its subfolder ``mnist``. The default is ``$SKINV_DATA``,
        or else ``~/skinv_data``.
    download_if_missing : bool, default=True
        Whether to download files that are not there (11 MB in all).

    Returns
    -------
    Bunch
        ``train`` (60,000 digits) and ``test`` (10,000), each with ``images``, uint8
        of shape (n, 28, 28), and ``labels``.

    Raises
    ------
    OSError
        If a file is missing and cannot be downloaded, or its content is not MNIST's.

    See Also
    --------
    make_cmnist : Colours them, for a task with a shortcut.
    make_10cmnist : Colours them, for the transfer task.

    References
    ----------
    LeCun, Bottou, Bengio and Haffner, "Gradient-based learning applied to document
    recognition", Proceedings of the IEEE 86, 1998.

    Examples
    --------
    >>> from skinv.datasets import fetch_mnist
    >>> fetch_mnist().train.images.shape  # doctest: +SKIP
    (60000, 28, 28)
    """
    home = get_data_home(data_home)
    paths = []
    for name in FILE_NAMES:
        path = find_file(home, name)
        if path is None:
            if not download_if_missing:
                raise FileNotFoundError(
                    f"MNIST is missing and download_if_missing=False. {_remedy(home)}"
                )
            path = _download(name, home)
        elif not _matches_checksum(path, name):
            raise OSError(
                f"{path} is damaged or is not MNIST: its SHA-256 checksum is wrong. "
                "Delete it to download it anew. To use other digits, pass their "
                "folder as the source of make_cmnist."
            )
        paths.append(path)
    return read_digits(paths)


def _matches_checksum(path: Path, name: str) -> bool:
    """Tell whether the file, gzipped or not, is MNIST's file of that name."""
    try:
        with open_content(path) as file:
            return hashlib.sha256(file.read(_MAX_BYTES)).hexdigest() == _SHA256[name]
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return False


def _download(name: str, home: Path) -> Path:
    """Store one file from the first mirror that serves it whole; return its path."""
    target = home / "mnist" / f"{name}.gz"
    failures = []
    for mirror in _MIRRORS:
        url = mirror + target.name
        try:
            # Only a whole, checked file gets the name that later calls look for.
            with urlopen(url, timeout=TIMEOUT) as reply, atomically(target) as scratch:
                scratch.write_bytes(reply.read(_MAX_BYTES))
                if not _matches_checksum(scratch, name):
                    raise OSError("wrong SHA-256 checksum")
            return target
        except (OSError, HTTPException) as error:
            failures.append(f"{url}: {error}")
    raise OSError(f"Could not download MNIST ({'; '.join(failures)}). {_remedy(home)}")


def _remedy(home: Path) -> str:
    """Say how to supply the missing files by hand, for an error message."""
    missing = [f"{name}.gz" for name in FILE_NAMES if find_file(home, name) is None]
    return (
        f"Put {', '.join(missing)} from {_MIRRORS[0]} into {home / 'mnist'}, or "
        "point SKINV_DATA at a folder whose subfolder mnist holds them. The source "
        "'digits' needs no download."
    )
