"""The folder of a reproduction: finished fits, their measurements and the records."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from .. import __version__
from .._core._files import atomically
from .._neural import InvariantMLPClassifier

FOLDER_FORMAT_VERSION = 1


def write_json(path: Path, value: Any) -> None:
    with atomically(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n", "utf-8")


def read_records(folder: Path) -> dict[str, dict[str, Any]]:
    """Return the record of each method that has run in this folder."""
    records = {}
    for path in sorted((folder / "records").glob("*.json")):
        try:
            record = json.loads(path.read_text("utf-8"))
            version = record["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{path} is damaged or is no record of skinv. Remove it: a record is "
                "written anew from the stored fits."
            ) from error
        if version > FOLDER_FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {version}, but this release of skinv reads "
                f"up to {FOLDER_FORMAT_VERSION}. Upgrade skinv, or use another folder."
            )
        records[path.stem] = record
    return records


def digest(*parts: Any) -> str:
    """Return a key for arrays and JSON values, the same on every machine."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            sha.update(f"{part.dtype}{part.shape}".encode())
            sha.update(np.ascontiguousarray(part).data)
        else:
            sha.update(json.dumps(part, sort_keys=True).encode())
    return sha.hexdigest()[:32]


def fit_key(estimator: InvariantMLPClassifier, *data: NDArray[Any] | None) -> str:
    """Return a key of all that determines a fit; where it runs does not."""
    params = estimator.get_params(deep=True)
    for name in ("callbacks", "device", "verbose"):
        del params[name]
    if isinstance(params["penalty"], BaseEstimator):
        params["penalty"] = type(params["penalty"]).__name__
    return digest(__version__, params, *data)


def remembered(folder: Path, key: str, compute: Callable[[], Any]) -> Any:
    """Return the JSON value stored under `key`, computing it if there is none."""
    path = folder / "measurements" / f"{key}.json"
    try:
        return json.loads(path.read_text("utf-8"))
    except (FileNotFoundError, ValueError):
        write_json(path, value := compute())
        return value


class CachedFit(ClassifierMixin, BaseEstimator):
    """Fit an estimator, unless the folder holds that very fit already."""

    __metadata_request__fit = {"groups": True}

    def __init__(self, estimator: InvariantMLPClassifier, folder: Path):
        self.estimator = estimator
        self.folder = folder

    def fit(
        self, X: NDArray[Any], y: NDArray[Any], groups: NDArray[Any] | None = None
    ) -> Self:
        self.key_ = fit_key(self.estimator, X, y, groups)
        path = self.folder / "fits" / f"{self.key_}.joblib"
        try:
            self.estimator_ = joblib.load(path)
        except Exception:  # missing or damaged, which pickle reports in many ways
            self.estimator_ = clone(self.estimator).fit(X, y, groups=groups)
            with atomically(path) as scratch:
                joblib.dump(self.estimator_, scratch)
        return self
