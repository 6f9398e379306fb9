"""Small models, data and files that several test modules use."""

import gzip
import hashlib
import struct

import numpy as np
import pandas as pd
from scipy.special import expit

from skinv import InvariantMLPClassifier
from skinv.datasets import _heart
from skinv.datasets._idx import FILE_NAMES


def small(penalty="leir", model=InvariantMLPClassifier, **params):
    """An estimator that fits in a few milliseconds."""
    defaults = {"hidden_layer_sizes": (8,), "max_epochs": 6, "random_state": 0}
    return model(penalty, **{**defaults, **params})


def weights_of(model):
    """Return all weights and biases of a fitted network, as one vector."""
    return np.concatenate([w.ravel() for w in model.coefs_ + model.intercepts_])


def local_cluster(n_workers=2):
    from distributed import LocalCluster  # the tests of a GPU go without Dask

    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


def idx_bytes(array):
    """Encode an array of bytes in IDX, the format of the MNIST files."""
    shape = struct.pack(f">{array.ndim}I", *array.shape)
    return bytes([0, 0, 8, array.ndim]) + shape + array.astype(np.uint8).tobytes()


def write_idx_folder(folder, *, n_train=60, rename=str, compress=False):
    """Write four small IDX files, and return their arrays."""
    rng = np.random.default_rng(0)
    arrays = []
    for n in (n_train, 20):
        arrays += [rng.integers(256, size=(n, 6, 6)), np.arange(n) % 10]
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in zip(FILE_NAMES, arrays, strict=True):
        content = idx_bytes(array)
        if compress:
            content = gzip.compress(content)
        (folder / rename(name)).write_bytes(content)
    return arrays


def text_of(report):
    """Return a report's text without its line breaks."""
    return " ".join(str(report).split())


def messy_table(n=300):
    """A frame with every kind of column, whose label follows the dose."""
    rng = np.random.default_rng(0)
    dose = rng.normal(size=n)
    days = pd.to_timedelta(rng.integers(5000, size=n), "D")
    words = ["pain", "fever", "rest", "cough", "dizzy", "well", "tired"]
    X = pd.DataFrame(
        {
            "dose": np.where(np.arange(n) % 11 == 1, np.nan, dose),
            "smoker": pd.array(rng.choice([True, False, None], n), "boolean"),
            "ward": rng.choice(["east", "west", None], n),
            "code": [f"c{i}" for i in rng.integers(45, size=n)],
            "seen": pd.Timestamp("2020", tz="UTC") + days,
            "born": (pd.Timestamp("1980") + days[::-1]).strftime("%d/%m/%Y"),
            "stay": days / 100,
            "note": [" ".join(rng.choice(words, 5)) for _ in range(n)],
            "unit": "mg",
            "empty": None,
        }
    )
    return X, dose + rng.normal(0, 0.3, n) > 0, np.arange(n) % 4


def write_heart_files(folder, monkeypatch):
    """Write synthetic patients in the UCI's format, and let them pass its checksums."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    codes = [
        range(30, 75),  # age
        [0, 1],  # sex
        [1, 2, 3, 4],  # kind of chest pain
        [0, *range(100, 180)],  # blood pressure, with 0 for unknown
        [0, *range(150, 300, 10)],  # cholesterol, likewise
        [0, 1],  # high blood sugar
        [0, 1, 2],  # resting ECG
        range(90, 200),  # highest heart rate
        [0, 1],  # angina under exercise
        range(4),  # ST depression, which the diagnosis follows
        [1, 2, 3, "?"],  # ST slope
        [0, 1, 2, "?"],  # vessels
        [3, 6, 7, "?"],  # thallium scan
    ]
    for name in _heart._SHA256:
        columns = [rng.choice(each, 120) for each in codes]
        columns.append((columns[9] + rng.integers(-2, 2, 120)).clip(0))
        lines = [",".join(map(str, row)) for row in zip(*columns, strict=True)]
        (folder / f"processed.{name}.data").write_text("\n".join(lines))
        digest = hashlib.sha256(" ".join(lines).encode()).hexdigest()
        monkeypatch.setitem(_heart._SHA256, name, digest)


def trial(n_rows=6000, n_sites=16, seed=0):
    """Return events in 8% of the rows, their true risks, and sites."""
    rng = np.random.default_rng(seed)
    risk = expit(rng.normal(-3.1, 1.4, n_rows))
    return rng.random(n_rows) < risk, risk, np.arange(n_rows) % n_sites


def of_kind(report, kind):
    """Return a report's findings of one kind."""
    return [row for row in report.tables["findings"] if row["kind"] == kind]
