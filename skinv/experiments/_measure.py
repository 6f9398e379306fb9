"""One seed's data, and what is measured of a model trained on it."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Bunch

from .._core._transfer import make_transfer_pipeline
from .._neural import InvariantMLPClassifier
from ..datasets import make_10cmnist, make_cmnist
from ..exceptions import FeatureScaleWarning
from ..inspection import ExpectedLabelsDisplay
from ..metrics import eirs
from ._store import CachedFit, digest, fit_key, remembered
from ._tuned import Settings, make_estimator

# One batch of the paper, over which its Table 1 sums.
EIRS_ROWS = 10_000
_PROBE_L2 = 1e-3


def paper_probe(
    epochs: int, seed: int | None, device: str = "auto"
) -> InvariantMLPClassifier:
    """Return the linear probe of appendix D.2, which has 100 epochs."""
    return InvariantMLPClassifier(
        None,
        hidden_layer_sizes=(),
        learning_rate=1e-3,
        learning_rate_schedule="constant",
        l2_weight=_PROBE_L2,
        max_epochs=epochs,
        batch_size=10_000,
        device=device,
        random_state=seed,
    )


def converged_probe(n_rows: int) -> LogisticRegression:
    """Return a probe that reaches the minimum of `paper_probe`'s loss."""
    return LogisticRegression(C=1 / (2 * _PROBE_L2 * n_rows), max_iter=2000)


def layer_eirs(model: InvariantMLPClassifier, train: Bunch, method: str) -> float:
    """Sum EIRS over the first training rows, for "transform" or "decision_function"."""
    X, y, groups = (train[name][:EIRS_ROWS] for name in ("X", "y", "groups"))
    return eirs(getattr(model, method)(X), y, groups, reduction="sum")


def first_rows(data: Bunch, n_rows: int | None) -> Bunch:
    """Cut every part of a data set to at most that many rows."""
    for part in data.values():
        if isinstance(part, Bunch):
            part.update({name: values[:n_rows] for name, values in part.items()})
    return data


class _Data:
    """The data sets of one seed, each made when first needed."""

    def __init__(self, source: str, seed: int, max_rows: int | None):
        self._source, self._seed, self._max_rows = source, seed, max_rows

    def _make(self, make: Callable[..., Bunch], **options: bool) -> Bunch:
        return first_rows(
            make(self._source, random_state=self._seed, **options), self._max_rows
        )

    @cached_property
    def cmnist(self) -> Bunch:
        return self._make(make_cmnist)

    @cached_property
    def grayscale(self) -> Bunch:
        return self._make(make_cmnist, grayscale=True)

    @cached_property
    def ten(self) -> Bunch:
        return self._make(make_10cmnist)

    @cached_property
    def ten_key(self) -> str:
        parts = self.ten.train, self.ten.validation, self.ten.test
        return digest(*(part[name] for part in parts for name in "Xy"))


load_data = lru_cache(maxsize=2)(_Data)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """All about a run but the estimator's settings. Small enough to send to workers."""

    folder: Path
    source: str
    seed: int
    max_rows: int | None
    probe_epochs: int
    device: str
    dataset: str = "cmnist"  # or "grayscale", or "ten" for training from scratch

    @property
    def data(self) -> _Data:
        return load_data(self.source, self.seed, self.max_rows)

    @property
    def training_data(self) -> Bunch:
        return getattr(self.data, self.dataset)

    def estimator(self, settings: Settings) -> InvariantMLPClassifier:
        return make_estimator(
            {**settings, "random_state": self.seed, "device": self.device}
        )

    def rows(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Return the training rows' X, y and groups."""
        train = self.training_data.train
        return train.X, train.y, train.get("groups", np.zeros_like(train.y))

    def run(self, settings: Settings, measures: Iterable[str]) -> dict[str, float]:
        fit = CachedFit(self.estimator(settings), self.folder).fit(*self.rows())
        return self.measure(measures, fit)

    def measure(
        self, measures: Iterable[str], fit: CachedFit, *fold: object
    ) -> dict[str, float]:
        """Take the named measures; with those bound, this is a scorer."""
        values = {}
        for name in measures:
            key = digest(fit.key_, name, self.probe_epochs, self.data.ten_key)
            compute = partial(self._compute, name, fit.estimator_)
            values.update(remembered(self.folder, key, compute))
        return values

    def _compute(self, name: str, model: InvariantMLPClassifier) -> dict[str, float]:
        """Take one measure: "cmnist", "<layer>_eirs", or "<probe>_<10CMNIST part>"."""
        data = self.training_data
        if name == "cmnist":
            return {
                f"cmnist_{part}": float(model.score(data[part].X, data[part].y))
                for part in ("train", "test")
            }
        kind, part = name.split("_")
        if part == "eirs":
            method = "transform" if kind == "feature" else "decision_function"
            return {name: layer_eirs(model, data.train, method)}

        ten = self.data.ten
        if kind == "unit":
            model = make_transfer_pipeline(model, normalize=True).fit(
                ten.train.X, ten.train.y
            )
        elif kind == "converged":
            probe = converged_probe(len(ten.train.y))
            model = make_transfer_pipeline(model, probe).fit(ten.train.X, ten.train.y)
        elif self.dataset != "ten":
            probe = paper_probe(self.probe_epochs, self.seed, self.device)
            model = make_transfer_pipeline(model, probe)
            with warnings.catch_warnings():  # the protocol takes the features unscaled
                warnings.simplefilter("ignore", FeatureScaleWarning)
                model.fit(ten.train.X, ten.train.y)
        return {
            f"{kind}_{each}": float(model.score(ten[each].X, ten[each].y))
            for each in ("train", part)
        }

    def curve(self, settings: Settings) -> dict[str, Any]:
        """Follow E_K through training, by colour, digit class and environment."""
        estimator = self.estimator(settings)
        key = digest(fit_key(estimator, *self.rows()), "curve")
        return remembered(self.folder, key, partial(self._follow, estimator))

    def _follow(self, estimator: InvariantMLPClassifier) -> dict[str, Any]:
        train = self.training_data.train
        strata = 2 * train.color + (train.digit >= 5)
        display = ExpectedLabelsDisplay._follow(estimator, *self.rows(), strata)
        return {
            "epochs": display.epochs.tolist(),
            "warmup_epochs": display.warmup_epochs,
            "expected_labels": display.expected.round(4).reshape(-1, 8).tolist(),
        }
