"""Check the predictions, or the existing scores, that a user gives instead of a model.

Both come back as `Responses`: a dictionary from the name of a model's method, such as
"predict_proba", to what that method would have returned. A validation can then treat
them like any model's. The reader is chosen by the class of the outcome, which is the
kind of target. In each function, `name` is what an error message calls the values.
"""

from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._text import format_names
from .._core._types import Floats
from ._base import Outcome
from ._classes import Binary, Classes, read_yes_no
from ._counts import Counts
from ._responders import Responses, responder_of
from ._survival import Survival

# A probability that is rounded to two decimals is off by at most this much.
_ROUNDING = 0.0051


@singledispatch
def read_predictions(outcome: Outcome, given: NDArray[Any], name: str) -> Responses:
    """Check predictions of shape (rows, columns) that were made elsewhere.

    This default reads a regression's predictions, which must be one numeric column.
    """
    return {"predict": _one_column(given, name)}


@read_predictions.register
def _read_counts(outcome: Counts, given: NDArray[Any], name: str) -> Responses:
    """Read one column of expected counts."""
    expected = _one_column(given, name)
    if expected.min() < 0:
        raise ValueError(f"{name} must be expected counts, but some are negative.")
    return {"predict": expected}


@read_predictions.register
def _read_classes(outcome: Classes, given: NDArray[Any], name: str) -> Responses:
    """Read a column of labels, a column of risks, or a probability for each class."""
    classes = outcome.classes
    is_one_column = given.shape[1] == 1
    if is_one_column and np.isin(given, classes).all():
        return {"predict": given[:, 0]}

    probabilities = _as_numbers(given, name)
    low = probabilities.min()
    high = probabilities.max()
    if low < 0 or high > 1 + 1e-6:
        raise ValueError(
            f"{name} runs from {low:.3g} to {high:.3g}, but probabilities lie between "
            "0 and 1. Divide percentages by 100, turn logits into probabilities, or "
            "pass task='regression'."
        )
    if is_one_column and isinstance(outcome, Binary):
        # Add the other class's column, which is 1 minus the event's risk.
        probabilities = outcome.family.from_risks(probabilities)
    if probabilities.shape[1] != len(classes):
        raise ValueError(
            f"{name} has {probabilities.shape[1]} columns, but y has {len(classes)} "
            f"classes ({format_names(classes)}). Pass a probability for each, in that "
            "order."
        )
    sums = probabilities.sum(axis=1, keepdims=True)
    # Each class may add a rounding error, but the sum may never be off by over 0.1.
    if np.abs(sums - 1).max() > min(0.1, _ROUNDING * len(classes)):
        raise ValueError(
            f"The rows of {name} don't sum to 1, as the classes' probabilities must. "
            "If its columns are several models, pass them as a dict."
        )
    # `as_responses` also adds each row's likeliest class, under "predict".
    return responder_of(outcome).as_responses(probabilities / sums)


@read_predictions.register
def _read_risks(outcome: Survival, given: NDArray[Any], name: str) -> Responses:
    """Read one column of risks by the horizon, and add a column of 1 minus the risk."""
    risks = _as_numbers(given, name)
    if risks.shape[1] > 1 or risks.min() < 0 or risks.max() > 1:
        raise ValueError(
            f"{name} must be one column: each row's risk by the horizon, from 0 to 1. "
            "Pass any other score as baseline."
        )
    return responder_of(outcome).as_responses(outcome.family.from_risks(risks))


@singledispatch
def read_score(outcome: Outcome, given: NDArray[Any], name: str) -> Responses:
    """Check one column of an existing score or rule, such as clinical points."""
    return read_predictions(outcome, given[:, None], name)


@read_score.register
def _read_rule(outcome: Classes, given: NDArray[Any], name: str) -> Responses:
    """Read a rule that names each row's class, or points if there are two classes."""
    unknown = set(given.tolist()) - set(outcome.classes.tolist())
    if not unknown:
        return {"predict": given}
    if isinstance(outcome, Binary):
        return _read_points(outcome, given, name)
    raise ValueError(
        f"{name} must name one of y's classes in each row, but holds "
        f"{format_names(unknown, 3)}."
    )


@read_score.register(Survival)
def _read_points(
    outcome: Binary | Survival, given: NDArray[Any], name: str
) -> Responses:
    """Read numbers, or yes and no, that only rank the rows by their risk."""
    says_yes = read_yes_no(given)
    if says_yes is not None:
        given = says_yes
    points = _as_numbers(given, name)
    # `pair` makes a column for each class, with the points in the event's column.
    return {"decision_function": outcome.family.pair(-points, points)}


def _one_column(given: NDArray[Any], name: str) -> Floats:
    if given.shape[1] > 1:
        raise ValueError(f"{name} has several columns. Pass several models as a dict.")
    return _as_numbers(given, name)[:, 0]


def _as_numbers(given: NDArray[Any], name: str) -> Floats:
    try:
        values = given.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold numbers, or else classes that y has: {error}"
        ) from error
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds infinity. Drop those rows, or bound them.")
    return values
