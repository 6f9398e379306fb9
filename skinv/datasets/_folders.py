"""Images that are sorted into folders by environment and class."""

import os
import re
import warnings
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from .._core._text import format_names

_IMAGE = re.compile(r"\.(avif|bmp|gif|jfif|jpe?g|p[gp]m|png|tiff?|webp)", re.IGNORECASE)
_LITTER = {"__MACOSX", "Thumbs.db", "desktop.ini"}


def load_image_folders(root: str | os.PathLike[str]) -> Bunch:
    """List the images in ``root/environment/class/file``, without reading them.

    That is the layout of PACS, VLCS and OfficeHome in DomainBed. Hidden files and those
    directly in `root` are passed over. Any other that is left out gets a warning.

    Parameters
    ----------
    root : path-like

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
    found = [
        path.relative_to(root)
        for pattern in ("*/*", "*/*/*", "*/*/*/*")
        for path in root.glob(pattern)
        if not path.is_dir()
    ]
    images: list[Path] = []
    others: list[Path] = []
    for path in sorted(found):
        if not any(part.startswith(".") or part in _LITTER for part in path.parts):
            is_listed = len(path.parts) == 3 and _IMAGE.fullmatch(path.suffix)
            (images if is_listed else others).append(path)
    examples = format_names(map(str, others), 3)
    if not images:
        raise ValueError(
            f"{root} holds no images as environment/class/file"
            f"{examples and f', but has {examples}'}. Pass the folder directly above "
            "those of the environments."
        )
    if others:
        warnings.warn(
            f"These are no images in environment/class/file, and are left out: "
            f"{examples}.",
            stacklevel=2,
        )
    groups, y = (np.array([path.parts[i] for path in images]) for i in (0, 1))
    X = np.array([str(root / path) for path in images]).astype(object)
    return Bunch(X=X, y=y, groups=groups)
