"""The questions that every kind of target answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core._checks import labelled_rows
from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._types import Floats, Indices, Mask, MatrixLike, Split
from ._estimates import Measures

Target = NDArray[Any]
# What a model's methods return for some rows, by the method's name.
Responses = Mapping[str, NDArray[Any]]


class Metric(NamedTuple):
    """`direction` is 1 where greater is better, -1 where less is, and else 0.

    The `reference` is then the ideal value, and otherwise that of guessing.
    """

    direction: int
    reading: str = ""
    reference: float | None = None


class Words(NamedTuple):
    """What a report calls things. `methods` and `pooling` tell how it measures."""

    loss: str
    level: str
    quantity: str
    methods: str
    pooling: str = ""
    predictions: str = "predictions"


class Outcome(VersionedStateMixin, ABC):
    """A kind of target: how it is read, modelled, scored and spoken of.

    Its methods pass four kinds of array, each with a first axis of rows.

    - A *target* is the user's y once it is encoded, such as class numbers.
    - A *prediction* is what the estimator's `method` returns, such as probabilities.
    - *Raw* scores, of shape (rows, k), are predictions on a scale where they add up.
    - *Columns*, of the same shape, are the numbers whose mean a model of them fits.
    """

    # As the argument ``task`` names it.
    task: ClassVar[str]
    method: ClassVar[str]
    # The default scorer, and the standard measures with those to prefer for a forecast
    # and for ranking models.
    scoring: ClassVar[str]
    metrics: ClassVar[dict[str, Metric]]
    headlines: ClassVar[list[str]]
    criteria: ClassVar[list[str]]
    # The measures of calibration: of the level, and of the slope.
    calibration: ClassVar[tuple[str, str]]
    # Whether the loss is a square of the raw scores, which then have the target's unit.
    constant_hessian: ClassVar[bool] = False
    # Whether the size of the noise is free, or follows from the mean.
    has_dispersion: ClassVar[bool] = False
    # Whether `observed_expected` gives events and their risks, which one may act on.
    has_risks: ClassVar[bool] = False
    # Whether sites differ by a factor on a rate, which is then all that adapts.
    has_rates: ClassVar[bool] = False
    # Whether rows have a follow-up. They then get no intervals, and no other scorers.
    is_timed: ClassVar[bool] = False
    # The output or the class to show, where there is room for one.
    chief_column: ClassVar[int] = 0
    # The least difference between two means `without_units` that is worth a word.
    notable_shift: ClassVar[float]

    # The target

    @abstractmethod
    def encode(self, y: Any) -> Target:
        """Turn the user's values into a target."""

    def read_labelled(
        self, y: Any, n_rows: int, exposure: Any = None
    ) -> tuple[Indices, Target]:
        """Return the rows that have a label, and their target, as one environment's."""
        rows, labels = labelled_rows(y, n_rows)
        return rows, self.encode(labels)

    def decode(self, target: Target) -> NDArray[Any]:
        """Return the values that an estimator is fitted on."""
        return target

    def metadata(self, target: Target) -> dict[str, Any]:
        """Return what else an estimator is fitted on, by its argument's name."""
        return {}

    def for_encoder(self, target: Target) -> NDArray[Any]:
        """Return what no column may copy. Of several fields, the last is averaged."""
        return self.decode(target)

    def in_sites(self, target: Target, sites: Sites) -> Target:
        """Complete a target with what follows from its environment's other rows."""
        return target

    def judged(self, target: Target) -> Mask:
        """Mark the rows of the environments in which predictions can be scored."""
        return np.ones(len(target), dtype=bool)

    def is_case(self, target: Target) -> Mask:
        """Mark the rows that are seen to have the event, if it `has_risks`."""
        return self.columns(target)[:, 0] > 0

    def cases(self, target: Target) -> tuple[Floats, Floats]:
        """Return each row's weight as an event, and as none."""
        events = self.is_case(target).astype(np.float64)
        return events, 1 - events

    @abstractmethod
    def columns(self, target: Target) -> Floats: ...

    def exposures(self, target: Target) -> Floats:
        """Return what each row is counted over. A level is a total over their total."""
        return np.ones(len(target))

    def for_tensors(self, target: Target) -> NDArray[Any]:
        """Return the target as `skinv.penalties.Batch` holds it."""
        return self.columns(target)

    def without_units(self, columns: Floats) -> Floats:
        """Bring columns to about unit size, with no wild values."""
        return columns

    def contrasts(self, target: Target) -> Floats:
        """Return a few such columns, to test links with."""
        return self.without_units(self.columns(target))

    def basis(self, contrasts: Floats) -> Floats:
        """Return columns that span the functions of the target that matter."""
        return contrasts

    @property
    def marginal(self) -> "Outcome":
        """The outcome of one of the `contrasts` alone."""
        return self

    def strata(self, target: Target) -> Indices:
        """Number the sets of rows of which a sample or a fold needs some each."""
        return np.zeros(len(target), dtype=np.intp)

    def is_learnable(self, target: Target) -> bool:
        return len(target) > 0

    def learnable_splits(self, target: Target, splits: Iterable[Split]) -> list[Split]:
        return [split for split in splits if self.is_learnable(target[split[0]])]

    def check_learnable(self, target: Target) -> None:
        if not self.is_learnable(target):
            raise ValueError(
                "y holds only one class among the rows of non-zero weight. A "
                "classifier needs at least two classes."
            )

    def with_event(self, label: Any, target: Target | None = None) -> "Outcome":
        """Return the outcome that speaks of that class, or by default the target's."""
        if label is not None:
            raise ValueError(
                "pos_label (--event) names the event among two classes, but the target "
                "doesn't have just two. Leave it out."
            )
        return self

    def for_choosing(self, target: Target) -> "Outcome":
        """Return the outcome whose loss tells models of this target apart best."""
        return self

    def for_reports(self, prediction: Floats) -> tuple["Outcome", Floats]:
        """Undo `for_choosing`, where that has changed what a prediction is."""
        return self, prediction

    def lowest(self, *values: NDArray[Any]) -> float:
        """Return a bound that these targets or predictions show to be natural."""
        return -np.inf

    # Predictions

    def suits(self, model: Any) -> bool:
        """Tell whether a fitted model is one of this very target."""
        return not hasattr(model, "classes_")

    def check_model(self, model: Any) -> None:
        """Refuse a model that can't learn this target."""
        return

    def known_to(self, model: Any) -> "Outcome":
        """Return the outcome that spans this target and a model fitted elsewhere."""
        return self

    def responses(self, model: Any, X: MatrixLike, methods: Any = None) -> Responses:
        """Call those of the `methods` that the model has; by default, all of use."""
        return {"predict": np.asarray(model.predict(X)).ravel()}

    def as_responses(self, prediction: Floats) -> Responses:
        return {
            "predict": self.decode(self.decide(prediction)),
            self.method: prediction,
        }

    def exposed(self, prediction: Floats, target: Target) -> Floats:
        """Turn what `responses` gave for one unit of exposure into the rows' own."""
        return prediction

    def for_users(self, prediction: NDArray[Any]) -> NDArray[Any]:
        return prediction

    def response(self, model: Any, X: MatrixLike) -> Floats:
        """Return the model's prediction."""
        return self.responses(model, X, [self.method])[self.method].astype(np.float64)

    @abstractmethod
    def read(self, given: NDArray[Any], name: str) -> Responses:
        """Check predictions that were made elsewhere, of shape (rows, columns)."""

    def read_score(self, given: NDArray[Any], name: str) -> Responses:
        """Check one column of an existing score or rule, such as clinical points."""
        return self.read(given[:, None], name)

    def unrounded(self, prediction: Floats) -> tuple[Floats, float]:
        """Undo what rounding has made absurd, and give its step, or else 0."""
        return prediction, 0.0

    def raw_scores(self, model: Any, X: MatrixLike) -> Floats:
        return self.link(self.response(model, X))

    @abstractmethod
    def link(self, prediction: Floats) -> Floats: ...

    @abstractmethod
    def inverse(self, raw: Floats) -> Floats: ...

    def decide(self, prediction: Floats) -> Target:
        """Return the target that each prediction stands for."""
        return prediction

    def confine(self, prediction: Floats, target: Target) -> Floats:
        """Keep predictions among the values that the target has taken."""
        return prediction

    @abstractmethod
    def baseline(self, target: Target) -> Floats:
        """Return the best constant prediction, once for each row."""

    # The loss that judges predictions

    def loss(self, target: Target, prediction: Floats) -> Floats:
        return self.loss_and_slope(target, self.relevant(target, prediction))[0]

    def mean_loss(self, target: Target, raw: Floats) -> float:
        return float(self.loss(target, self.inverse(raw)).mean())

    @abstractmethod
    def relevant(self, target: Target, prediction: Floats) -> Floats:
        """Return all that a row's loss depends on: a number, linear in `prediction`."""

    @abstractmethod
    def loss_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        """Return the loss of `relevant` values, and its derivative in them."""

    # The loss that fits raw scores

    @abstractmethod
    def objective(self, columns: Floats, raw: Floats) -> Floats:
        """Return each row's negative log-likelihood, up to a constant."""

    @abstractmethod
    def gradient_hessian(self, columns: Floats, raw: Floats) -> tuple[Floats, Floats]:
        """Return the objective's gradient, and the diagonal of its Hessian."""

    def hessian_times(self, raw: Floats, vectors: Floats) -> Floats:
        """Multiply each row's Hessian by that row's vector."""
        return self.gradient_hessian(0 * raw, raw)[1] * vectors

    def information(self, raw: Floats) -> Floats:
        """Return the sum of the rows' Hessians."""
        return np.diag(self.gradient_hessian(0 * raw, raw)[1].sum(axis=0))

    @abstractmethod
    def intercept(self, mean: Floats) -> Floats:
        """Return the raw scores that fit the columns' `mean`."""

    def unit(self, columns: Floats, weights: Floats | None = None) -> float:
        """Return the typical size of a raw score's changes."""
        return 1.0

    def working(self, target: Target, raw: Floats, noise: float | None) -> Floats:
        """Return the columns that a few labels should move `raw` towards."""
        return self.columns(target)

    def dispersion(self, columns: Floats, raw: Floats, *, centred: bool) -> float:
        """Return the variance of the noise; if `centred`, around the local level."""
        return 1.0

    # Measures

    @property
    def scorer_defaults(self) -> dict[str, Any]:
        """What scikit-learn's metrics need to be told, if they take it."""
        return {}

    @abstractmethod
    def measure(self, target: Target, responses: Responses, sites: Sites) -> Measures:
        """Return those of the `metrics` that the responses allow."""

    @abstractmethod
    def influence(
        self, metric: str, target: Target, responses: Responses, sites: Sites
    ) -> Floats:
        """Return each row's part in its environment's sampling error of a criterion."""

    @abstractmethod
    def wild_rows(self, losses: Floats) -> Indices:
        """Return the few rows whose losses are beyond reason, worst first."""

    @abstractmethod
    def observed_expected(
        self, target: Target, prediction: Floats
    ) -> tuple[Floats, Floats]:
        """Return two numbers for each row, whose means calibration compares."""

    @abstractmethod
    def miscalibration(
        self, target: Target, prediction: Floats, sites: Sites
    ) -> dict[str, Floats]:
        """Sum up each environment's calibration in a number, under its name."""

    @abstractmethod
    def level_errors(
        self, target: Target, prediction: Floats, sites: Sites
    ) -> tuple[Floats, Floats]:
        """Return how far each level is off, without units, and a row's variance."""

    @abstractmethod
    def releveled(self, target: Target, prediction: Floats, sites: Sites) -> Floats:
        """Move the predictions to each environment's own level."""

    def for_regions(self, target: Target, prediction: Floats) -> "Outcome":
        """Return the outcome whose `nonconformity` suits those held-out errors."""
        return self

    @abstractmethod
    def nonconformity(self, target: Target, prediction: Floats) -> Floats:
        """Return how surprising each target is."""

    @abstractmethod
    def region(self, prediction: Floats, limits: Any, lowest: float) -> NDArray[Any]:
        """Return the targets whose nonconformity is within the `limits`."""

    def without_wild(self, target: Target, prediction: Floats) -> Target:
        """Bring in the few targets that would decide a mean by themselves."""
        return target

    @abstractmethod
    def imitate(self, mean: Floats, deviations: Floats, lowest: float) -> Target:
        """Make up a target for each of the `deviations`, with that mean of columns."""

    # Words

    @property
    @abstractmethod
    def words(self) -> Words: ...

    @abstractmethod
    def column_names(self, *, short: bool = False) -> list[str]:
        """Say what the mean of each of the `columns` is."""

    def levels(self, target: Target) -> NDArray[Any]:
        """Give each row one of a few names, to draw it by."""
        first = self.columns(target)[:, 0]
        return np.where(first > np.median(first), "high y", "low y")

    def shown_prediction(self, target: Target) -> tuple[int, str]:
        """Return the one column of the predictions to draw, and what it is."""
        return 0, "Prediction"

    def subject(self, name: str | None) -> str:
        """Say what is predicted, given the name of the user's column."""
        return name or "the target"

    @abstractmethod
    def format(self, *levels: float) -> list[str]:
        """Show means of the target, in enough digits to tell them apart."""

    @abstractmethod
    def moved(self, before: Floats, after: Floats) -> tuple[str, float, float]:
        """Name the mean prediction that differs most, and give its two values."""


def numbers_in(given: NDArray[Any], name: str) -> Floats:
    try:
        values = given.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold numbers, or else classes that y has: {error}"
        ) from error
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds infinity. Drop those rows, or bound them.")
    return values
