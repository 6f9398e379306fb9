"""List images that are sorted into folders by environment and class.

Users pass the paths on to `skinv.pretrained.ImageEncoder`, which reads the files.
"""

import os
import re
import warnings
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from .._core._text import format_names

_IMAGE = re.compile(r"\.(avif|bmp|gif|jfif|jpe?g|p[gp]m|png|tiff?|webp)", re.IGNORECASE)
# What macOS and Windows leave in folders, besides names that start with a dot.
_SYSTEM_FILES = {"__MACOSX", "Thumbs.db", "desktop.ini"}


def load_image_folders(root: str | os.PathLike[str]) -> Bunch:
    """List the images in ``root/environment/class/file``, without reading them.

    That is the layout of PACS, VLCS and OfficeHome in DomainBed. Hidden files and those
    directly in `root` are ignored. Any other file that is left out gets a warning.

    Parameters
    ----------
    root : path-like
        The folder that holds one subfolder for each environment.

    Returns
    -------
    Bunch
        ``X`` holds the absolute paths in sorted order, ``y`` the names of their classes
        and ``groups`` those of their environments.

    See Also
    --------
    skinv.pretrained.ImageEncoder : Turns the paths into features.

    References
    ----------
    Gulrajani and Lopez-Paz, "In search of lost domain generalization", ICLR 2021.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from skinv.datasets import load_image_folders
    >>> with TemporaryDirectory() as root:
    ...     for folder in "photo/cat", "photo/dog", "sketch/dog":
    ...         Path(root, folder).mkdir(parents=True)
    ...         Path(root, folder, "1.png").touch()
    ...     data = load_image_folders(root)
    >>> data.groups.tolist(), data.y.tolist()
    (['photo', 'photo', 'sketch'], ['cat', 'dog', 'dog'])
    """
    root = Path(root).expanduser().absolute()
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder {root}. Check the path.")
    images: list[Path] = []
    others: list[Path] = []
    for path in _visible_files(root):
        # An image's path has exactly three parts: environment/class/file.
        if len(path.parts) == 3 and _IMAGE.fullmatch(path.suffix):
            images.append(path)
        else:
            others.append(path)

    examples = format_names(map(str, others), 3)  # lists at most three of the files
    if not images:
        problem = f"{root} holds no images as environment/class/file"
        if others:
            problem += f", but has {examples}"
        raise ValueError(
            f"{problem}. Pass the folder directly above those of the environments."
        )
    if others:
        warnings.warn(
            "These files are not images in environment/class/file, and are left out: "
            f"{examples}.",
            stacklevel=2,
        )
    return Bunch(
        X=np.array([str(root / path) for path in images], dtype=object),
        y=np.array([path.parts[1] for path in images]),
        groups=np.array([path.parts[0] for path in images]),
    )


def _visible_files(root: Path) -> list[Path]:
    """Return the files below `root` that are not hidden, as sorted relative paths."""
    files = []
    # Look one level too high and too deep as well, to report misplaced files.
    for pattern in ("*/*", "*/*/*", "*/*/*/*"):
        for path in root.glob(pattern):
            relative = path.relative_to(root)
            if not path.is_dir() and not any(map(_is_hidden, relative.parts)):
                files.append(relative)
    return sorted(files)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FILES
