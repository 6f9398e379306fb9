"""Fit one network of the paper's experiments, and measure it.

A network is trained on CMNIST. It is then measured there, by its accuracy and its EIRS,
and on 10CMNIST, by the accuracy of a probe on its frozen features. `reproduce` does all
this through a `Trial`, which caches every fit and score in the output folder.
"""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch

from .._core._transfer import make_transfer_pipeline
from .._neural import InvariantMLPClassifier
from ..datasets import make_10cmnist, make_cmnist
from ..exceptions import FeatureScaleWarning
from ..inspection import ExpectedLabelsDisplay
from ..metrics import eirs
from ._store import CachedFit, Record, digest, fit_key, load_or_compute
from ._tuned import Settings, make_estimator

# One batch of the paper, over which its Table 1 sums.
_EIRS_ROWS = 10_000
# The probe's L2 weight, from the paper's appendix D.2.
_PROBE_L2 = 1e-3


class Dataset(Enum):
    """What a network is trained on."""

    CMNIST = auto()
    GRAYSCALE = auto()  # CMNIST without colour, for the oracle
    TEN_CMNIST = auto()  # for the baseline that learns the new task from scratch


class Probe(StrEnum):
    """The linear models that learn 10CMNIST. A value starts the names of its scores."""

    PAPER = "probe"  # the paper's, which stops before it converges
    CONVERGED = "converged"  # the same, trained to convergence
    UNIT_LENGTH = "unit"  # skinv's default, on features scaled to unit length


class Measure(StrEnum):
    """What can be measured of a network. The values are stored, and must not change."""

    CMNIST = "cmnist"  # the accuracy on the training and on the test environments
    FEATURE_EIRS = "feature_eirs"
    LOGIT_EIRS = "logit_eirs"
    # A probe's accuracy on 10CMNIST's training rows, and on one other split.
    PROBE_VALIDATION = "probe_validation"
    PROBE_TEST = "probe_test"
    CONVERGED_TEST = "converged_test"
    UNIT_VALIDATION = "unit_validation"
    UNIT_TEST = "unit_test"


_PROBE_AND_SPLIT = {
    Measure.PROBE_VALIDATION: (Probe.PAPER, "validation"),
    Measure.PROBE_TEST: (Probe.PAPER, "test"),
    Measure.CONVERGED_TEST: (Probe.CONVERGED, "test"),
    Measure.UNIT_VALIDATION: (Probe.UNIT_LENGTH, "validation"),
    Measure.UNIT_TEST: (Probe.UNIT_LENGTH, "test"),
}


def accuracy(model: BaseEstimator, split: Bunch) -> float:
    return float(model.score(split.X, split.y))


def summed_eirs(layer: Callable[[NDArray[Any]], NDArray[Any]], train: Bunch) -> float:
    """Return a layer's EIRS, summed over the first training rows as in the paper.

    `layer` is a network's `transform` or its `decision_function`.
    """
    rows = slice(_EIRS_ROWS)
    values = layer(train.X[rows])
    return eirs(values, train.y[rows], train.groups[rows], reduction="sum")


def fit_unit_length_probe(encoder: BaseEstimator, train: Bunch) -> Pipeline:
    """Fit skinv's default probe on a fitted encoder's features, at unit length."""
    return make_transfer_pipeline(encoder, normalize=True).fit(train.X, train.y)


def first_rows(data: Bunch, n_rows: int | None) -> Bunch:
    """Cut every split of a data set to at most that many rows, in place."""
    for split in data.values():
        if isinstance(split, Bunch):
            split.update({name: values[:n_rows] for name, values in split.items()})
    return data


@dataclass(frozen=True)
class _SeedData:
    """The data sets of one seed, each made when first needed."""

    source: str
    seed: int
    max_rows: int | None

    @cached_property
    def cmnist(self) -> Bunch:
        data = make_cmnist(self.source, random_state=self.seed)
        return first_rows(data, self.max_rows)

    @cached_property
    def grayscale(self) -> Bunch:
        data = make_cmnist(self.source, grayscale=True, random_state=self.seed)
        return first_rows(data, self.max_rows)

    @cached_property
    def ten_cmnist(self) -> Bunch:
        data = make_10cmnist(self.source, random_state=self.seed)
        return first_rows(data, self.max_rows)

    @cached_property
    def key(self) -> str:
        """A hash of 10CMNIST, which changes with the source, the seed and the rows."""
        arrays = []
        for name in ("train", "validation", "test"):
            split = self.ten_cmnist[name]
            arrays += [split.X, split.y]
        return digest(*arrays)


# Each process keeps two seeds' data. From MNIST, one seed takes up to 450 MB.
load_data = lru_cache(maxsize=2)(_SeedData)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """All that determines a fit and its scores, apart from the network's settings.

    It holds no data, and so is cheap to send to a worker, which makes the data itself.
    """

    folder: Path  # the output folder
    source: str  # the digits, as `make_cmnist` takes them
    seed: int  # of both the data and the network
    max_rows: int | None  # in each split
    probe_epochs: int
    device: str
    dataset: Dataset = Dataset.CMNIST

    @property
    def data(self) -> _SeedData:
        return load_data(self.source, self.seed, self.max_rows)

    @property
    def training_data(self) -> Bunch:
        """All splits of the data set that the network is trained on."""
        if self.dataset is Dataset.GRAYSCALE:
            return self.data.grayscale
        if self.dataset is Dataset.TEN_CMNIST:
            return self.data.ten_cmnist
        return self.data.cmnist

    def training_rows(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Return the training rows' X, y and groups."""
        train = self.training_data.train
        if self.dataset is Dataset.TEN_CMNIST:  # it has no environments
            return train.X, train.y, np.zeros_like(train.y)
        return train.X, train.y, train.groups

    def estimator(self, settings: Settings) -> InvariantMLPClassifier:
        """Return an unfitted network with these settings, on this seed and device."""
        return make_estimator(
            {**settings, "random_state": self.seed, "device": self.device}
        )

    def run(self, settings: Settings, measures: Iterable[Measure]) -> dict[str, float]:
        """Fit a network with these settings, and return its scores by name."""
        fit = CachedFit(self.estimator(settings), self.folder)
        fit.fit(*self.training_rows())
        return self.measure(measures, fit)

    def measure(
        self, measures: Iterable[Measure], fit: CachedFit, *held_out: object
    ) -> dict[str, float]:
        """Return a fitted network's scores by name.

        With `measures` bound, this is a scorer for a search. It ignores the rows that
        the search has `held_out`, since each measure has rows of its own.
        """
        scores = {}
        for measure in measures:
            key = digest(fit.key_, measure.value, self.probe_epochs, self.data.key)
            compute = partial(self._compute_scores, measure, fit.estimator_)
            scores.update(load_or_compute(self.folder, key, compute))
        return scores

    def _compute_scores(
        self, measure: Measure, network: InvariantMLPClassifier
    ) -> dict[str, float]:
        data = self.training_data
        if measure is Measure.CMNIST:
            return {
                "cmnist_train": accuracy(network, data.train),
                "cmnist_test": accuracy(network, data.test),
            }
        if measure is Measure.FEATURE_EIRS:
            return {measure.value: summed_eirs(network.transform, data.train)}
        if measure is Measure.LOGIT_EIRS:
            return {measure.value: summed_eirs(network.decision_function, data.train)}

        probe, split = _PROBE_AND_SPLIT[measure]
        model = self._fit_probe(probe, network)
        return {
            f"{probe}_train": accuracy(model, self.data.ten_cmnist.train),
            f"{probe}_{split}": accuracy(model, self.data.ten_cmnist[split]),
        }

    def _fit_probe(
        self, probe: Probe, network: InvariantMLPClassifier
    ) -> BaseEstimator:
        """Return a model of 10CMNIST, trained on the network's frozen features."""
        train = self.data.ten_cmnist.train
        if probe is Probe.UNIT_LENGTH:
            return fit_unit_length_probe(network, train)
        if probe is Probe.CONVERGED:
            # This C gives scikit-learn's loss the same minimum as the paper's probe's.
            C = 1 / (2 * _PROBE_L2 * len(train.y))
            head = LogisticRegression(C=C, max_iter=2000)
            return make_transfer_pipeline(network, head).fit(train.X, train.y)
        if self.dataset is Dataset.TEN_CMNIST:
            return network  # it has learnt 10CMNIST itself, and needs no probe
        pipeline = make_transfer_pipeline(network, self._paper_probe())
        with warnings.catch_warnings():  # the paper takes the features unscaled
            warnings.simplefilter("ignore", FeatureScaleWarning)
            return pipeline.fit(train.X, train.y)

    def _paper_probe(self) -> InvariantMLPClassifier:
        """Return the unfitted linear probe of the paper's appendix D.2."""
        return InvariantMLPClassifier(
            None,
            hidden_layer_sizes=(),
            learning_rate=1e-3,
            learning_rate_schedule="constant",
            l2_weight=_PROBE_L2,
            max_epochs=self.probe_epochs,
            batch_size=10_000,  # the paper gives none, so it is that of its networks
            device=self.device,
            random_state=self.seed,
        )

    def curve(self, settings: Settings) -> Record:
        """Train a network, and record its mean expected labels on the way.

        A row's expected label in an environment is the mean label of that environment's
        rows with similar features. The curves are the paper's Figure 1.
        """
        estimator = self.estimator(settings)
        key = digest(fit_key(estimator, *self.training_rows()), "curve")
        compute = partial(self._compute_curve, estimator)
        return load_or_compute(self.folder, key, compute)

    def _compute_curve(self, estimator: InvariantMLPClassifier) -> Record:
        train = self.training_data.train
        # The strata 0 to 3 are red 0-4, red 5-9, green 0-4 and green 5-9.
        strata = 2 * train.color + (train.digit >= 5).astype(int)
        display = ExpectedLabelsDisplay._train_and_watch(
            estimator, *self.training_rows(), strata
        )
        return {
            "epochs": display.epochs.tolist(),
            "warmup_epochs": display.warmup_epochs,
            # One list for each epoch, of four strata by two environments.
            "expected_labels": display.expected.round(4).reshape(-1, 8).tolist(),
        }
