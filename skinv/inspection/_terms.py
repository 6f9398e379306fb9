"""The terms of a short equation, and the choice among them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize

from .._core._persistence import VersionedStateMixin
from .._core._text import in_words, printable
from .._core._types import Floats, Mask
from .._outcomes import Outcome
from ..preprocessing import Column

_MOST_LEVELS, _LEAST_ROWS = 10, 10
# A further term must add this share of what the best column explains.
_WORTH_A_TERM = 0.004


@dataclass(frozen=True)
class _Terms(VersionedStateMixin):
    """One column's terms: its `levels`, or a line within `bounds`, bent at `knots`.

    A missing number is taken as `fill`, and may have a term of its own. The `reference`
    level has no term. Any other value gets the levels' `shares` of the training rows,
    and so their average effect. An equation from an earlier format has neither.
    """

    name: str
    levels: tuple[str, ...] = ()
    bounds: tuple[float, ...] = ()
    knots: tuple[float, ...] = ()
    fill: float = 0
    marks_gaps: bool = False
    reference: str | None = None
    shares: tuple[float, ...] = ()

    @classmethod
    def choices(
        cls, name: str, values: NDArray[Any], common: Sequence[str]
    ) -> list[Self]:
        """Return the forms that a column may take. Dates and free text have none.

        Only the `common` levels rest on enough subjects to be named.
        """
        known, forms = values[~pd.isna(values)], []
        has_gaps = [False, True][
            : 1 + (_LEAST_ROWS <= len(values) - len(known) < len(values))
        ]
        if values.dtype == object:
            counts = pd.Series(known).value_counts()
            counts = counts[counts.index.isin(common) & (counts >= _LEAST_ROWS)]
            counts = counts[:_MOST_LEVELS]
            reference = next(iter(counts.index), None)
            levels = tuple(sorted(counts.index[1:]))
            shares = tuple(round(float(counts[v] / counts.sum()), 3) for v in levels)
            forms = [
                cls(name, levels, marks_gaps=gaps, reference=reference, shares=shares)
                for gaps in has_gaps
                if levels or gaps
            ]
        elif values.dtype.kind == "f" and len(known) and np.ptp(known):
            low, *knots, high = np.quantile(
                known, [0.005, 0.25, 0.5, 0.75, 0.995], method="nearest"
            )
            low, high = (low, high) if low < high else (known.min(), known.max())
            digits = 2 - math.floor(math.log10(high - low))
            low, high, *knots = (float(round(v, digits)) for v in (low, high, *knots))
            bends = [
                (),
                *((knot,) for knot in dict.fromkeys(knots) if low < knot < high),
            ]
            forms = [
                cls(name, (), (low, high), bend, knots[1], gaps)
                for bend in bends
                for gaps in has_gaps
            ]
        return forms

    def design(self, values: NDArray[Any]) -> Floats:
        gaps, parts = pd.isna(values), [values == level for level in self.levels]
        if self.shares:
            is_other = self.marks_others(values)
            parts = list(np.where(is_other, np.array(self.shares)[:, None], parts))
        if self.bounds:
            x = np.where(gaps, self.fill, values).astype(np.float64)
            x = x.clip(self.bounds[0], self.bounds[1])
            parts = [x, *(np.maximum(x - knot, 0) for knot in self.knots)]
        return np.column_stack(parts + [gaps] * self.marks_gaps).astype(np.float64)

    def marks_others(self, values: NDArray[Any]) -> Mask:
        """Mark the categories that are neither the reference nor have a term."""
        if not self.levels:
            return np.zeros(len(values), dtype=bool)
        gaps = pd.isna(values)
        is_other = gaps & (not self.marks_gaps)
        if self.reference is not None:
            is_named = pd.Index(values).isin([self.reference, *self.levels])
            is_other |= ~is_named & ~gaps
        return is_other

    def texts(self) -> list[str]:
        name = printable(self.name)
        parts = [f"[{name} is {printable(level)}]" for level in self.levels]
        if self.bounds:
            shifts = (f" {'-+'[k < 0]} {abs(k):.12g}" if k else "" for k in self.knots)
            parts = [name, *(f"max({name}{shift}, 0)" for shift in shifts)]
        return parts + [f"[{name} is missing]"] * self.marks_gaps

    def rule(self) -> list[str]:
        if self.shares:
            gap = "" if self.marks_gaps else "is missing or "
            shares = in_words(map(str, self.shares), _MOST_LEVELS)
            return [
                f"If {printable(self.name)} {gap}has a level that is neither "
                f"{printable(self.reference)} nor named above, take its levels' "
                f"brackets as {shares}."
            ]
        if not self.bounds:
            return []
        low, high = self.bounds
        return [
            f"Keep {printable(self.name)} between {low:.12g} and {high:.12g}, and take "
            f"it as {self.fill:.12g} if it is missing."
        ]


def choose_terms(
    outcome: Outcome,
    columns: dict[str, NDArray[Any]],
    reading: Sequence[Column],
    wanted: Floats,
    most: int,
) -> list[_Terms]:
    """Add the column that brings the equation nearest to `wanted`, one at a time.

    Each is judged by a score test, which needs no fit of its own.
    """
    common = {column.name: column.levels for column in reading}
    forms = [
        form
        for name, values in columns.items()
        for form in _Terms.choices(name, values, common.get(name, ()))
    ]
    chosen, design, price = list[_Terms](), np.ones((len(wanted), 1)), 0.0
    while forms and len(chosen) < most:
        gradient, weights = outcome.family.gradient_hessian(
            wanted, design @ fit_line(outcome, design, wanted)
        )
        roots = np.sqrt(weights.mean(axis=1, keepdims=True)).clip(1e-6)
        basis, gains, sizes = np.linalg.qr(roots * design)[0], [], []
        for form in forms:
            block = roots * _standardised(form.design(columns[form.name]))[0]
            block -= basis @ (basis.T @ block)
            scores = block.T @ (gradient / roots)
            information = block.T @ block + 1e-6 * np.sum(roots**2) * np.eye(
                len(scores)
            )
            gains.append(np.vdot(scores, np.linalg.solve(information, scores)))
            sizes.append(len(scores))
        price = price or _WORTH_A_TERM * max(gains)
        if not (merits := gains - price * np.array(sizes)).max() > 0:
            break
        chosen.append(best := forms[merits.argmax()])
        design = np.hstack([design, best.design(columns[best.name])])
        forms = [form for form in forms if form.name != best.name]
    return chosen


def fit_line(outcome: Outcome, design: Floats, wanted: Floats) -> Floats:
    """Return the coefficients of a design whose first column is 1, by raw score."""
    Z, means, spreads = _standardised(design)
    Z[:, 0], unit = 1, outcome.family.unit(wanted)
    start = outcome.family.intercept(wanted.mean(axis=0))

    def objective(flat: Floats) -> tuple[float, Floats]:
        raw = start + unit * Z @ flat.reshape(Z.shape[1], -1)
        slope = Z.T @ outcome.family.gradient_hessian(wanted, raw)[0] / (unit * len(Z))
        value = outcome.family.objective(wanted, raw).mean() / unit**2
        # A little ridge keeps it finite where the classes lie apart.
        return value + 1e-6 * flat @ flat, slope.ravel() + 2e-6 * flat

    flat = minimize(
        objective,
        np.zeros(Z.shape[1] * len(start)),
        jac=True,
        method="L-BFGS-B",
        tol=1e-10,
    ).x
    coef = unit * flat.reshape(Z.shape[1], -1) / spreads[:, None]
    coef[0] += start - means[1:] @ coef[1:]
    return coef


def _standardised(design: Floats) -> tuple[Floats, Floats, Floats]:
    means, spreads = design.mean(axis=0), design.std(axis=0)
    spreads[spreads == 0] = 1
    return (design - means) / spreads, means, spreads
