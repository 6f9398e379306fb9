import gzip
import struct

import numpy as np
from distributed import LocalCluster

from skinv import InvariantMLPClassifier
from skinv.datasets._idx import FILE_NAMES


def small(penalty="leir", model=InvariantMLPClassifier, **params):
    """An estimator that fits in a few milliseconds."""
    defaults = {"hidden_layer_sizes": (8,), "max_epochs": 6, "random_state": 0}
    return model(penalty, **{**defaults, **params})


def weights_of(model):
    return np.concatenate([w.ravel() for w in model.coefs_ + model.intercepts_])


def local_cluster(n_workers=2):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


def idx_bytes(array):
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
        (folder / rename(name)).write_bytes(
            gzip.compress(content) if compress else content
        )
    return arrays


def text_of(report):
    return " ".join(str(report).split())
