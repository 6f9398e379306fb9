"""The output folder of ``skinv reproduce``, which lets an interrupted run resume.

- ``fits/`` holds each fitted network, and ``measurements/`` each of its scores. Both
  are caches, whose files are named by a hash of all that determines their content.
- ``records/`` holds one JSON file for each method, from which the tables are made.

Every file is written whole or not at all. Later releases must still read the records,
so a change to what they hold needs a new `FOLDER_FORMAT_VERSION`.
"""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

import joblib
import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from .. import __version__
from .._core._files import atomically
from .._neural import InvariantMLPClassifier

FOLDER_FORMAT_VERSION = 1

# A JSON object. It is either all the results of one method, or one item within them,
# such as the scores of a single fit.
Record = dict[str, Any]

_Json = TypeVar("_Json")


def write_json(path: Path, value: object) -> None:
    """Write a JSON file, by way of a temporary file that is renamed when complete."""
    with atomically(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n", "utf-8")


def read_records(folder: Path) -> dict[str, Record]:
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


def digest(*values: object) -> str:
    """Return a hash of arrays and JSON values, which is the same on every machine."""
    sha = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            sha.update(f"{value.dtype}{value.shape}".encode())
            sha.update(np.ascontiguousarray(value).data)
        else:
            sha.update(json.dumps(value, sort_keys=True).encode())
    return sha.hexdigest()[:32]  # 128 bits are unique enough, and keep file names short


def fit_key(estimator: InvariantMLPClassifier, *data: NDArray[Any] | None) -> str:
    """Return a hash of skinv's version, the estimator's settings and the data."""
    params = estimator.get_params(deep=True)
    # These change where a fit runs and what it prints, but not what it learns.
    for name in ("callbacks", "device", "verbose"):
        del params[name]
    if isinstance(params["penalty"], BaseEstimator):
        # The penalty's settings are listed already, as penalty__gamma and the like.
        params["penalty"] = type(params["penalty"]).__name__
    return digest(__version__, params, *data)


def load_or_compute(folder: Path, key: str, compute: Callable[[], _Json]) -> _Json:
    """Return the measurement stored under `key`, or else compute and store it."""
    path = folder / "measurements" / f"{key}.json"
    try:
        return json.loads(path.read_text("utf-8"))
    except (FileNotFoundError, ValueError):  # missing or damaged
        value = compute()
        write_json(path, value)
        return value


class CachedFit(ClassifierMixin, BaseEstimator):
    """Fit an estimator, or load it if the folder already holds the same fit.

    Attributes
    ----------
    estimator_ : InvariantMLPClassifier
        The fitted estimator.
    key_ : str
        The `fit_key` under which it is stored.
    """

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
