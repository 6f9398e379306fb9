"""Fit one network of the paper's experiments, and measure it.

A network is trained on CMNIST. It is then measured there, by its accuracy and its EIRS,
and on 10CMNIST, by the accuracy of a probe on its frozen features. `reproduce` does all
this through a `Trial`, which caches every fit and score in the output folder.

The caches are files that are named by a `digest`, a hash of all that determines their
content. `CachedFit` fits a network unless the cache has it, and `load_or_compute` does
the same for a score. A data set is a `Bunch` of splits, such as `train` and `test`.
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

# The paper sums EIRS over one training batch, which has this many rows.
_EIRS_ROWS = 10_000
# The probe's L2 weight, from the paper's appendix D.2.
_PROBE_L2 = 1e-3


class Dataset(Enum):
    """What a network is trained on."""

    CMNIST = auto()
    GRAYSCALE = auto()  # CMNIST without colour, for a baseline that has no shortcut
    TEN_CMNIST = auto()  # for the baseline that learns the new task from scratch


class Probe(StrEnum):
    """The linear models that learn 10CMNIST.

    Each value is the prefix of the probe's scores, as in "probe_test" and "unit_train".
    """

    PAPER = "probe"  # the paper's probe, whose training stops before it converges
    CONVERGED = "converged"  # the same model, trained to convergence
    UNIT_LENGTH = "unit"  # skinv's default, on features scaled to unit length


class Measure(StrEnum):
    """What can be measured of a network. The values are stored, and must not change."""

    CMNIST = "cmnist"  # the accuracy on the training and on the test environments
    FEATURE_EIRS = "feature_eirs"
    LOGIT_EIRS = "logit_eirs"
    # Each of these gives two accuracies of a probe: on 10CMNIST's training rows, and on
    # the split that its name ends in.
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


# Call this as load_data(source, seed, max_rows). Each process keeps the data of only
# two seeds, since one seed's data from MNIST take up to 450 MB.
load_data = lru_cache(maxsize=2)(_SeedData)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """All that determines a fit and its scores, apart from the network's settings.

    It holds no data, and so is cheap to send to a worker, which makes the data itself.
    """

    folder: Path  # the output folder
    source: str  # "mnist", "digits" or a folder of images, as in `make_cmnist`
    seed: int  # seeds both the data and the network
    max_rows: int | None  # the most rows to use of each split, or None for all
    probe_epochs: int  # how long the paper's probe is trained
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

        Once `measures` is fixed with `partial`, this is a scorer for a search. The
        search passes its `held_out` X and y, which are ignored, since each measure
        loads the rows that it needs.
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
        """Compute one measure, without the cache. It gives one or two named scores."""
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
            # scikit-learn minimises C * (sum of the losses) + |w|^2 / 2. With this C,
            # the minimum is that of the paper's (mean loss) + _PROBE_L2 * |w|^2.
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
            penalty=None,
            hidden_layer_sizes=(),
            learning_rate=1e-3,
            learning_rate_schedule="constant",
            l2_weight=_PROBE_L2,
            max_epochs=self.probe_epochs,
            # The paper gives no batch size for the probe, so it gets the networks'.
            batch_size=10_000,
            device=self.device,
            random_state=self.seed,
        )

    def curve(self, settings: Settings) -> Record:
        """Train a network, and record its mean expected labels on the way.

        A row's expected label in an environment is the mean label of that environment's
        rows with similar features. The result has the keys "epochs", "warmup_epochs"
        and "expected_labels", which the paper's Figure 1 plots.
        """
        estimator = self.estimator(settings)
        key = digest(fit_key(estimator, *self.training_rows()), "curve")
        compute = partial(self._compute_curve, estimator)
        return load_or_compute(self.folder, key, compute)

    def _compute_curve(self, estimator: InvariantMLPClassifier) -> Record:
        train = self.training_data.train
        # The strata 0 to 3 are red 0-4, red 5-9, green 0-4 and green 5-9.
        strata = 2 * train.color + (train.digit >= 5).astype(int)
        # This fits the network, and records each stratum's mean expected labels as it
        # goes.
        display = ExpectedLabelsDisplay._train_and_watch(
            estimator, *self.training_rows(), strata
        )
        return {
            "epochs": display.epochs.tolist(),
            "warmup_epochs": display.warmup_epochs,
            # One list for each epoch, of four strata by two environments.
            "expected_labels": display.expected.round(4).reshape(-1, 8).tolist(),
        }
