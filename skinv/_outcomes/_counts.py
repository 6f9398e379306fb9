"""The outcome of counts: a number of events over an exposure, such as years at risk.

An outcome reads the user's y into an array, the *target*, and answers the questions
that estimators and reports have about it. Models of counts are fitted by the Poisson
likelihood, which is the Tweedie family of power 1, and are judged by its deviance.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from .._core._checks import check_labels, check_sample_weight, labelled_rows
from .._core._columns import as_fields
from .._core._scaling import clip_outliers
from .._core._sklearn import take_params
from .._core._text import format_names
from .._core._types import Floats, Indices, Target
from ._base import Outcome
from ._continuous import read_non_negative
from ._families import Tweedie
from ._losses import CountDeviance


@dataclass(eq=False, kw_only=True)
class Counts(Outcome):
    """Counts of events. A prediction is a row's expected count.

    A target is a structured array with the fields "count" and "exposure". If the user
    gave no exposure, `has_exposure` is False and every row's exposure is 1.
    """

    has_exposure: bool = False
    # A count's variance is mean + overdispersion * mean**2, as under the negative
    # binomial distribution. Fits ignore this. Only prediction intervals and the check
    # of a new batch allow for it.
    overdispersion: float = 0.0

    task = "counts"

    @property
    def family(self) -> Tweedie:
        return Tweedie(1)

    @property
    def loss(self) -> CountDeviance:
        return CountDeviance(self.family)

    def encode(self, y: ArrayLike, exposure: ArrayLike | None = None) -> Target:
        """Check the user's counts and exposure, and join them into a target."""
        counts = read_non_negative(y)
        exposure = read_exposure(exposure, len(counts))
        is_impossible = (exposure == 0) & (counts > 0)
        if is_impossible.any():
            raise ValueError(
                f"The exposure is 0 in {is_impossible.sum():,} rows whose count is "
                f"above 0, first at position {is_impossible.argmax()}. Correct or drop "
                "those rows."
            )
        # A rate divides by the exposure, so an exposure of 0 is replaced by a tiny one.
        typical = exposure.mean() if exposure.any() else 1.0
        return as_fields(count=counts, exposure=exposure.clip(1e-12 * typical))

    def read_labelled(
        self, y: ArrayLike, n_rows: int, exposure: ArrayLike | None = None
    ) -> tuple[Indices, Target]:
        """Read the y of new rows, in which counts may be missing.

        Return the positions of the rows that have a count, and those rows' target.
        """
        rows, counts = labelled_rows(y, n_rows)
        # Select those rows of the exposure. None or a single number stays as it is.
        of_rows = take_params(np.arange(n_rows), {"exposure": exposure}, rows)
        if len(rows) == 0:
            return rows, np.empty(0, dtype=np.intp)
        exposure = exposure_for("model", self, of_rows["exposure"], len(rows))
        return rows, self.encode(counts, exposure)

    def decode(self, target: Target) -> Floats:
        """Return the y for an estimator's ``fit``, which is the counts."""
        return target["count"]

    def metadata(self, target: Target) -> dict[str, NDArray[Any]]:
        """Return the keyword arguments that an estimator's ``fit`` needs beside y."""
        if self.has_exposure:
            return {"exposure": target["exposure"]}
        return {}

    def for_encoder(self, target: Target) -> Target:
        """Return the y for the table encoder, which averages the last field."""
        return as_fields(count=target["count"], rate=rates(target))

    def columns(self, target: Target) -> Floats:
        """Return the counts in the shape (rows, 1), in which models fit them."""
        return target["count"][:, None]

    def exposures(self, target: Target) -> Floats:
        return target["exposure"]

    def contrasts(self, target: Target) -> Floats:
        """Return the winsorised and scaled rates, to test associations with.

        They are not centred, because the tests use a log link, which needs values of at
        least 0.
        """
        winsorised = clip_outliers(rates(target))[:, None]
        if winsorised.std() == 0:
            return winsorised
        return winsorised / winsorised.std()

    def baseline(self, target: Target) -> Floats:
        """Return each row's expected count if all rows had the same rate."""
        return mean_rate(target) * target["exposure"]

    def is_learnable(self, target: Target) -> bool:
        """Return whether these rows, such as a fold's, have a count above 0."""
        return bool(target["count"].any())

    def check_learnable(self, target: Target) -> None:
        if not self.is_learnable(target):
            raise ValueError("Every count in y is 0, so there is no rate to learn.")

    def rate_bounds(self, target: Target) -> tuple[float, float]:
        """Return the limits to which a model's predicted rates are clipped.

        They are a thousandth of the mean rate, and the highest rate that was observed.
        """
        return 1e-3 * mean_rate(target), rates(target).max()


def rates(target: Target) -> Floats:
    return target["count"] / target["exposure"]


def mean_rate(target: Target) -> float:
    return target["count"].sum() / target["exposure"].sum()


def read_exposure(exposure: ArrayLike | None, n_rows: int) -> Floats:
    """Return an exposure for each row. None is 1, and one number stands for all."""
    if exposure is None:
        exposure = 1
    if isinstance(exposure, int | float | np.number):
        exposure = np.full(n_rows, exposure)
    exposure = check_labels(exposure, "exposure", n_rows)
    values = check_array(exposure, ensure_2d=False, dtype=float, input_name="exposure")
    if values.min() < 0:
        raise ValueError(
            f"The exposure holds {format_names(np.unique(values[values < 0]), 3)}, but "
            "can't be negative. Pass it as it is, and not its logarithm."
        )
    return values


def exposure_for(
    name: str, outcome: Outcome, exposure: ArrayLike | None, n_rows: int
) -> Floats:
    """Read the exposure of new rows, for the model of that `name` and `outcome`.

    A model that has learnt from an exposure must get one, and any other must not.
    """
    values = read_exposure(exposure, n_rows)
    is_needed = isinstance(outcome, Counts) and outcome.has_exposure
    if is_needed and exposure is None:
        raise exposure_mismatch(name, fitted_with_one=True)
    if not is_needed and np.any(values != 1):
        raise exposure_mismatch(name, fitted_with_one=False)
    return values


def exposure_mismatch(name: str, *, fitted_with_one: bool) -> ValueError:
    """Return the error for a model that lacks an exposure, or gets an unwanted one."""
    if not fitted_with_one:
        return ValueError(f"This {name} was fitted without an exposure, so takes none.")
    return ValueError(
        f"This {name} was fitted with an exposure, so pass each row's, or exposure=1 "
        "for the rates. Inside a search or a Pipeline, scikit-learn hands it on only "
        "after sklearn.set_config(enable_metadata_routing=True)."
    )


def explained_deviance(
    y: ArrayLike,
    expected: Floats,
    exposure: ArrayLike | None,
    sample_weight: ArrayLike | None,
) -> float:
    """Return D2: the share of one common rate's deviance that a model explains."""
    outcome = Counts()
    target = outcome.encode(y, exposure)
    weights = check_sample_weight(sample_weight, len(target))

    def mean(values: Floats) -> float:
        return float(np.average(values, weights=weights))

    common_rate = mean(target["count"]) / mean(target["exposure"])
    of_model = mean(outcome.loss(target, expected))
    of_common_rate = mean(outcome.loss(target, common_rate * target["exposure"]))
    return float(1 - np.divide(of_model, of_common_rate))
