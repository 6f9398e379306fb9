"""What an evaluator answers: the metrics of one outcome, measured by environment."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ..._core._sites import Sites
from ..._core._types import Floats, Target
from .._base import Outcome
from .._responders import Responses
from ._estimates import Measures


class Metric(NamedTuple):
    # 1 where greater is better, -1 where less is, and 0 where one value is ideal.
    direction: int
    # How to read it, for a table in a report.
    reading: str = ""
    # The ideal value if there is one, and otherwise the value of guessing.
    reference: float | None = None


@dataclass
class Evaluator(ABC):
    """In its methods, `sites` says which environment each row of a target is from."""

    outcome: Outcome

    # The standard metrics, by name.
    metrics: ClassVar[dict[str, Metric]]
    # Those to forecast, and those to rank models by, each in order of preference. A
    # later one serves a model that lacks the first, such as one without probabilities.
    headlines: ClassVar[list[str]]
    criteria: ClassVar[list[str]]
    # The metrics of calibration in the large, and of the calibration slope.
    calibration: ClassVar[tuple[str, str]]
    # scikit-learn's name for the default scorer, or None if its scorers don't apply.
    scoring: ClassVar[str | None]
    # The least difference between environments' standardised mean targets that a report
    # mentions: five points of a share, or Cohen's small effect for a number.
    notable_shift: ClassVar[float]

    @property
    def scorer_defaults(self) -> dict[str, Any]:
        """What scikit-learn's metrics need to be told, if they take it."""
        return {}

    @abstractmethod
    def measure(self, target: Target, responses: Responses, sites: Sites) -> Measures:
        """Estimate those of the `metrics` that the model's responses allow."""

    @abstractmethod
    def influence(
        self, metric: str, target: Target, responses: Responses, sites: Sites
    ) -> Floats:
        """Return each row's part in its environment's error of one of the `criteria`.

        This is the influence function over the number of rows, so its squares sum to
        the variance. The difference of two models' gives that of a paired comparison.
        """

    @abstractmethod
    def observed_expected(
        self, target: Target, prediction: Floats
    ) -> tuple[Floats, Floats]:
        """Return two numbers for each row, whose means calibration compares."""

    @abstractmethod
    def level_errors(
        self, target: Target, prediction: Floats, sites: Sites
    ) -> tuple[Floats, Floats]:
        """Return how far each environment's mean prediction is too high, without units.

        The variance of one row's error there comes with it.
        """

    @abstractmethod
    def recentred(self, target: Target, prediction: Floats, sites: Sites) -> Floats:
        """Return the predictions after fitting an intercept for each environment."""


def influence_on_mean(values: Floats, sites: Sites) -> Floats:
    return sites.centre(values) / sites.sizes[sites.index]
