"""The constructor parameters that the four neural estimators share, and their checks.

`InvariantMLPClassifier` documents each of them. This file also lets a search reach
inside the penalty, as in ``penalty__gamma``, even if the penalty is given by name.

`resolve_penalty` turns such a name into a `Penalty` object, and `is_penalty` returns
whether a value is such a name or object. The base class `InvariantModel` is a
scikit-learn estimator.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import clone, is_regressor

from .._core._nested import InvariantModel
from .._core._sklearn import Interval, RealNotInt, StrOptions, check_params
from ..penalties import ERM, Penalty
from ..penalties._registry import is_penalty, resolve_penalty
from ._training import UserCallback

_AUTO = StrOptions({"auto"})
_COUNT = Interval(Integral, 1, None, closed="left")


@dataclass(eq=False, repr=False, kw_only=True)
class SharedParameters(InvariantModel):
    """A dataclass, so that a parameter is declared once for the four constructors.

    Each architecture declares `penalty` itself, to set its place among the positional
    parameters, and the classifiers add `class_weight`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "penalty": "no_validation",  # resolve_penalty has the better message
        "penalty_weight": [_AUTO, Interval(Real, 0, None, closed="left")],
        "warmup_epochs": [
            _AUTO,
            Interval(Integral, 0, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="left"),
        ],
        "label_shift": [StrOptions({"adjust"}), None],
        "l2_weight": [_AUTO, Interval(Real, 0, None, closed="left")],
        "learning_rate": [_AUTO, Interval(Real, 0, None, closed="neither")],
        "learning_rate_schedule": [StrOptions({"cosine", "constant"})],
        "max_epochs": [_AUTO, _COUNT],
        "batch_size": [_AUTO, _COUNT],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [_AUTO, _COUNT],
        "warm_start": ["boolean"],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "callbacks": [list, tuple, None],
        "device": [str, torch.device],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    penalty_weight: float | str = "auto"
    warmup_epochs: int | float | str = "auto"
    label_shift: str | None = "adjust"
    l2_weight: float | str = "auto"
    learning_rate: float | str = "auto"
    learning_rate_schedule: str = "cosine"
    max_epochs: int | str = "auto"
    batch_size: int | str = "auto"
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int | str = "auto"
    warm_start: bool = False
    callbacks: Sequence[UserCallback] | None = None
    device: str | torch.device = "auto"
    verbose: bool | int = False
    random_state: int | np.random.RandomState | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; with `deep`, also the penalty's, even for a name."""
        params = super().get_params(deep=deep)
        if deep and is_penalty(self.penalty):
            nested = resolve_penalty(self.penalty).get_params()
            params.update({f"penalty__{key}": value for key, value in nested.items()})
        return params

    def set_params(self, **params: Any) -> Self:
        """Set the parameters. ``penalty__<name>`` configures a copy of the penalty."""
        nested = pop_nested(params, "penalty")
        if nested:
            penalty = params.get("penalty", self.penalty)
            if penalty is None:
                raise ValueError(
                    f"Can't set penalty__{next(iter(nested))}, as penalty is None. "
                    "Choose a penalty that has this parameter."
                )
            params["penalty"] = clone(resolve_penalty(penalty)).set_params(**nested)
        return super().set_params(**params)

    def _check_penalty(self) -> Penalty:
        """Return the penalty as an object, or raise if it doesn't suit the task."""
        penalty = ERM() if self.penalty is None else resolve_penalty(self.penalty)
        check_params(penalty)
        if is_regressor(self) and not penalty.supports_regression:
            raise ValueError(
                f"{penalty!r} needs class labels, and has no meaning for regression. "
                "Use another penalty, such as 'irm', 'vrex' or 'leir'."
            )
        return penalty


def pop_nested(params: dict[str, Any], owner: str) -> dict[str, Any]:
    """Remove the ``<owner>__<name>`` entries, and return them by name."""
    prefix = f"{owner}__"
    keys = [key for key in params if key.startswith(prefix)]
    return {key.removeprefix(prefix): params.pop(key) for key in keys}
