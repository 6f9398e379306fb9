"""Download, check and tidy the UCI heart disease data of four hospitals.

It is the manual's example of a real table with several sites.
"""

import hashlib
import io
import os
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from sklearn.utils import Bunch

from .._core._files import atomically
from ._home import TIMEOUT, get_data_home

_ARCHIVE = "https://archive.ics.uci.edu/ml/machine-learning-databases/heart-disease/"
_MAX_BYTES = 100_000  # the most to download of one file; all four have 40 kB
# Each hospital's checksum is computed with all whitespace normalised, so that line
# endings don't matter.
_SHA256 = {
    "cleveland": "98ca8c7aed74b46ccb4083ad771f1208bb5a5ed0a9eb35bb93c93829211d1baf",
    "hungarian": "a9a3a5fd4043d71ffbca4fe3bff9db88047055f5e957a7c2067a7e45b824a902",
    "switzerland": "72128cc67210967606a85939e48b707c6dc5df22984681f000440bbbbc237bb8",
    "va": "0ff096ebdf39b0a1cd109040ea0c836a5eae5abdcb8e820e7cf837bc2ca2f28d",
}
# The files have no header. These names and codes are from the archive's description.
_COLUMNS = (
    "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num"
)
_CATEGORIES = {
    "cp": {1: "typical angina", 2: "atypical angina", 3: "not angina", 4: "no pain"},
    "restecg": {0: "normal", 1: "ST-T abnormality", 2: "hypertrophy"},
    "slope": {1: "rising", 2: "flat", 3: "falling"},
    "thal": {3: "normal", 6: "fixed defect", 7: "reversible defect"},
}
_READABLE_NAMES = {
    "sex": "male",
    "cp": "chest_pain",
    "trestbps": "blood_pressure",
    "chol": "cholesterol",
    "fbs": "high_blood_sugar",
    "restecg": "resting_ecg",
    "thalach": "max_heart_rate",
    "exang": "exercise_angina",
    "oldpeak": "st_depression",
    "slope": "st_slope",
    "ca": "vessels",
    "thal": "thallium_scan",
}


def fetch_heart_disease(
    *, data_home: str | os.PathLike[str] | None = None, download_if_missing: bool = True
) -> Bunch:
    """Load 920 patients of four hospitals, with or without heart disease.

    The hospitals differ in whom they saw and in what they measured: between 36% and
    93% of their patients are ill, and one has no cholesterol values at all.

    Parameters
    ----------
    data_home : path-like, default=None
        The files live in its subfolder ``heart``. The default is ``$SKINV_DATA``, or
        else ``~/skinv_data``.
    download_if_missing : bool, default=True
        Whether to download files that are not there from the UCI archive (40 kB).

    Returns
    -------
    Bunch
        ``X`` is a data frame of 13 columns, four of them categorical, with NaN for
        missing values. A blood pressure or a cholesterol of 0 counts as missing. ``y``
        is the series "disease", of 0 or 1, and ``groups`` is the series "hospital".
        ``frame`` has all of them together.

    Raises
    ------
    OSError
        If a file is missing and cannot be downloaded, or has other content.

    See Also
    --------
    make_spurious_classification : A synthetic table, which needs no download.

    References
    ----------
    Janosi, Steinbrunn, Pfisterer and Detrano, "Heart Disease", UCI Machine Learning
    Repository, 1988. CC BY 4.0.

    Examples
    --------
    >>> from skinv.datasets import fetch_heart_disease
    >>> heart = fetch_heart_disease()  # doctest: +SKIP
    >>> heart.X.shape  # doctest: +SKIP
    (920, 13)
    """
    import pandas as pd  # slow to load

    folder = get_data_home(data_home) / "heart"
    tables = []
    for hospital in _SHA256:
        content = _read_or_download(folder, hospital, download_if_missing)
        table = pd.read_csv(io.BytesIO(content), names=_COLUMNS.split(), na_values="?")
        tables.append(table.assign(hospital=hospital))
    frame = pd.concat(tables, ignore_index=True)
    frame = frame.replace({"chol": 0, "trestbps": 0}, np.nan)
    for name, levels in _CATEGORIES.items():
        frame[name] = pd.Categorical(frame[name].map(levels), list(levels.values()))
    groups = frame.pop("hospital")
    # The diagnosis is 0 for no disease, and 1 to 4 for disease.
    y = (frame.pop("num") > 0).astype(np.int64).rename("disease")
    X = frame.rename(columns=_READABLE_NAMES)
    return Bunch(X=X, y=y, groups=groups, frame=pd.concat([groups, X, y], axis=1))


def _read_or_download(folder: Path, hospital: str, may_download: bool) -> bytes:
    """Return the checked content of a hospital's file. A download is also stored."""
    path = folder / f"processed.{hospital}.data"
    remedy = (
        f"Put {path.name} from {_ARCHIVE} into {folder}, or point SKINV_DATA at a "
        "folder whose subfolder heart holds it."
    )

    def check(content: bytes, origin: str) -> None:
        values = b" ".join(content.split())
        if hashlib.sha256(values).hexdigest() != _SHA256[hospital]:
            raise OSError(
                f"{origin} is damaged: its SHA-256 checksum is wrong. {remedy}"
            )

    if path.exists():
        content = path.read_bytes()
        check(content, str(path))
        return content
    if not may_download:
        raise FileNotFoundError(
            f"{path} is missing and download_if_missing=False. {remedy}"
        )
    try:
        with urlopen(_ARCHIVE + path.name, timeout=TIMEOUT) as reply:
            content = reply.read(_MAX_BYTES)
    except (OSError, HTTPException) as error:
        raise OSError(f"Could not download {path.name} ({error}). {remedy}") from error
    check(content, "The download")
    with atomically(path) as scratch:
        scratch.write_bytes(content)
    return content
